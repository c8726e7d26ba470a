# Copy to .github/workflows/lockstep.yml. It plans each pull request and applies each merge, with no daemon.
#
# It needs the variable LOCKSTEP_IMAGE, and two environments, "plan" and "production", each with the secret KUBECONFIG_TEXT.
# Limit "production" to the main branch. Whoever can push a branch can use the secret of "plan".
name: lockstep
on:
  pull_request: {branches: [main]}
  pull_request_review:
  merge_group:
  push: {branches: [main]}
  issue_comment: {types: [created]}
permissions: {contents: read}
env:
  KUBECONFIG: /tmp/kubeconfig
jobs:
  # This is all that a fork's pull request gets. It needs no cluster and no secret.
  validate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    container: {image: "${{ vars.LOCKSTEP_IMAGE }}", options: --user root}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: lockstep validate apps/shop
  plan:
    if: github.event.pull_request.head.repo.full_name == github.repository || github.event_name == 'merge_group'
    runs-on: ubuntu-latest
    environment: plan
    container: {image: "${{ vars.LOCKSTEP_IMAGE }}", options: --user root}
    permissions: {contents: read, pull-requests: write, statuses: write}
    env:
      KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
      LOCKSTEP_FORGE_TOKEN: ${{ github.token }}
      # A merge queue's branch has the number in its name.
      NUMBER: ${{ github.event.pull_request.number || github.event.merge_group.head_ref }}
    steps:
      - run: |
          (umask 077; printf '%s' "$KUBECONFIG_TEXT" >"$KUBECONFIG")
          NUMBER=${NUMBER##*/pr-}
          lockstep plan shop --namespace shop --forge GitHub --pull-request "${NUMBER%%-*}"
  sync:
    # A comment only starts the job. lockstep reads it from the forge, and checks who wrote it.
    if: github.event_name == 'push' || (github.event.issue.pull_request && startsWith(github.event.comment.body, '/lockstep '))
    runs-on: ubuntu-latest
    environment: production
    concurrency: lockstep-sync
    container: {image: "${{ vars.LOCKSTEP_IMAGE }}", options: --user root}
    permissions: {contents: read, pull-requests: write, statuses: write}
    env:
      KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
      LOCKSTEP_FORGE_TOKEN: ${{ github.token }}
    steps:
      # Exit status 3 means that a commit waits for a person, which the pull request now shows.
      - run: |
          (umask 077; printf '%s' "$KUBECONFIG_TEXT" >"$KUBECONFIG")
          lockstep sync shop --namespace shop --forge GitHub || [ $? = 3 ]
