//! Rule F: only a batch changes a member, and never while another is down.

use super::objects::stamp_of;
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cluster::{Actor, Write, is_ready, is_terminating, number, text};
use crate::simulation::manifests::{MEMBERS, has_batches, read_version};
use crate::simulation::story::Story;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Members {
    pods: BTreeMap<String, Member>,
    pub approvals: usize,
    /// What a commit has closed with, since it was last made. A first creation needs no batches.
    pub settled: BTreeSet<String>,
    /// The gated rollout of each workload.
    rollouts: BTreeMap<String, Rollout>,
    /// The versions at which all members of a workload have been ready. A way back to one has no gates.
    completed: BTreeSet<(String, usize)>,
}

struct Member {
    workload: String,
    stamp: usize,
    is_there: bool,
    /// How many writes the log had when it was last ready.
    down_since: Option<usize>,
}

struct Rollout {
    stamp: usize,
    /// How many members may have it before any gate has opened.
    first_batch: usize,
    approvals_before: usize,
    /// It is in one of the two cases that a partition cannot hold.
    is_irregular: bool,
}

pub fn is_held(workload: &Value) -> bool {
    let (spec, strategy) = (&workload["spec"], &workload["spec"]["updateStrategy"]);
    number(&spec["minReadySeconds"]) + number(&strategy["rollingUpdate"]["partition"]) > 0
        || strategy["type"] == "OnDelete"
}

impl Members {
    fn of<'a>(&'a self, workload: &'a str) -> impl Iterator<Item = &'a Member> {
        self.pods.values().filter(move |member| member.workload == workload)
    }

    fn count_at(&self, workload: &str, stamp: usize) -> usize {
        self.of(workload).filter(|member| member.is_there && member.stamp == stamp).count()
    }

    pub fn ready_at(&self, workload: &str, stamp: usize) -> usize {
        self.of(workload).filter(|member| member.down_since.is_none() && member.stamp == stamp).count()
    }
}

impl Observer {
    pub(super) fn begin_rollout(&mut self, write: &Write, story: &Story) -> Verdict {
        let (name, members) = (&write.name, &mut self.members);
        members.rollouts.remove(name);
        let Some(workload) = write.before.as_ref().and(write.after.as_ref()) else {
            members.settled.remove(name);
            return Ok(());
        };
        if !has_batches(name, story.style) || !members.settled.contains(name) {
            return Ok(());
        }
        let stamp = stamp_of(workload);
        if story.style.has_gates && !members.completed.contains(&(name.clone(), stamp)) {
            let (first_batch, approvals_before) = (members.count_at(name, stamp) + 1, members.approvals);
            members
                .rollouts
                .insert(name.clone(), Rollout { stamp, first_batch, approvals_before, is_irregular: false });
        }
        require(is_held(workload), || format!("rule F: {name} gets a new template, and Kubernetes is left to roll it"))
    }

    pub(super) fn note_strategy(&mut self, write: &Write, scene: &mut Scene) {
        let (members, is_on_delete) = (
            &mut self.members,
            write.after.as_ref().is_some_and(|it| it["spec"]["updateStrategy"]["type"] == "OnDelete"),
        );
        let Some(stamp) = members.rollouts.get(&write.name).map(|it| it.stamp).filter(|_| is_on_delete) else { return };
        let previous = self.head.previous(scene.story).get(&write.name).copied().flatten().map(|it| it.stamp);
        let is_odd =
            |member: &Member| member.down_since.is_some() || ![Some(stamp), previous].contains(&Some(member.stamp));
        let is_irregular = members.of(&write.name).any(is_odd);
        members.rollouts.entry(write.name.clone()).and_modify(|rollout| rollout.is_irregular |= is_irregular);
    }

    pub(super) fn note_ready_members(&mut self, workload: &str) {
        let Some(known) = self.objects.get_mut(workload) else { return };
        if let Some(stamp) = known.stamp.filter(|stamp| self.members.ready_at(workload, *stamp) >= MEMBERS) {
            known.was_healthy = true;
            self.members.completed.insert((workload.into(), stamp));
        }
    }

    pub(super) fn see_pod(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let (name, pod) = (&write.name, write.after.as_ref().or(write.before.as_ref()).unwrap());
        let Some((workload, item)) = read_version(text(&pod["spec"]["containers"][0]["image"])) else { return Ok(()) };
        let (is_there, members) = (write.after.is_some() && !is_terminating(pod), &mut self.members);
        if let Actor::Daemon { number, looked, is_late } = write.by {
            scene.journal.say(format!("daemon {number} takes {name} down{}", if is_late { ", late" } else { "" }));
            let is_down = |(other, it): &(&String, &Member)| {
                *other != name && it.workload == workload && it.down_since.is_some_and(|since| since < looked)
            };
            let down =
                members.pods.iter().find(is_down).filter(|_| write.before.as_ref().is_some_and(|it| is_ready(it)));
            require(down.is_none(), || format!("rule F: {name} is evicted while {} is down", down.unwrap().0))?;
        }
        let down_since = members
            .pods
            .get(name)
            .and_then(|it| it.down_since)
            .or(Some(self.read))
            .filter(|_| !is_there || !is_ready(pod));
        members
            .pods
            .insert(name.clone(), Member { workload: workload.into(), stamp: item.stamp, is_there, down_since });
        // Only a StatefulSet's members come back under their names.
        members.pods.retain(|_, member| member.is_there || member.workload == "db");
        if let Some(rollout) = members.rollouts.get(workload).filter(|it| !it.is_irregular) {
            let (count, opened) =
                (members.count_at(workload, rollout.stamp), members.approvals - rollout.approvals_before);
            require(count <= rollout.first_batch + opened, || {
                format!("rule F: {count} members of {workload} are new after {opened} gates")
            })?;
            scene
                .journal
                .reach_if(write.by == Actor::Other && !is_there && count < MEMBERS - 1, "a member dies in a rollout");
            scene.journal.reach_if(write.before.is_none() && item.stamp == rollout.stamp && count == 2, "a gate opens");
        }
        self.note_ready_members(workload);
        Ok(())
    }
}
