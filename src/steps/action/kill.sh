#!/bin/sh
# shellcheck disable=SC2086
# Ends the shell $1 and what it has started, but only if that still is the shell of the task $2.
#
# runc gives an exec a process group of its own, and crun does not. So the group's members are looked at one by one. What has
# left the group, such as a server that the command has started, is spared.
case $(cat "/proc/$1/cmdline") in *"$2") ;; *) exit 0 ;; esac
shell=$1 mark="LOCKSTEP_SHELL=$1;" known=" $1 "
look_at() {
  read -r line <"/proc/$1/stat" || return
  set -- ${line##*) }
  state=$1 parent=$2 group=$3
}
is_its_own() {
  case $known in *" $1 "* | *" $parent "*) return ;; esac
  [ "$own_group" = "$shell" ] || case $(cat "/proc/$1/environ") in *"$mark"*) ;; *) false ;; esac
}
find_all() {
  found=
  for folder in /proc/[0-9]*; do
    id=${folder#/proc/}
    if look_at "$id" && [ "$group" = "$own_group" ] && [ "$state" != Z ] && is_its_own "$id"; then
      known="$known$id " found="$found $id"
    fi
  done
  [ -n "$found" ]
}
look_at "$shell" || exit 0
own_group=$group
# A child may be listed before its parent.
find_all && find_all && kill -TERM $found
for _ in 1 2 3 4 5; do
  find_all || exit 0
  sleep 1
done
find_all && kill -KILL $found
exit 0
