# Copy to .gitlab-ci.yml. It plans each merge request and applies each merge, with no daemon.
#
# It needs these CI/CD variables. Whoever can push a branch can use those that are not protected.
#   LOCKSTEP_IMAGE
#   LOCKSTEP_FORGE_TOKEN  a masked token with the scope api, since a job's own token cannot write comments
#   KUBECONFIG            of the type File: one for the environment "plan", and a protected one for "production"
#
# A maintainer can run a fork's pipeline in this project, with the fork's own copy of this file and the variables that are
# not protected. Rule that out: set ci_allow_fork_pipelines_to_run_in_parent_project to false in the project's settings.
default:
  image: {name: $LOCKSTEP_IMAGE, entrypoint: [""]}
variables:
  ARGUMENTS: shop --namespace shop --forge GitLab

# This is all that a fork's merge request gets. It needs no cluster and no secret.
validate:
  rules: [{if: $CI_PIPELINE_SOURCE == "merge_request_event"}]
  script: [lockstep validate apps/shop]

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  environment: {name: plan, action: verify}
  variables: {GIT_STRATEGY: none}
  script: [lockstep plan $ARGUMENTS --pull-request $CI_MERGE_REQUEST_IID]

# A comment starts no pipeline, so run this job again after writing a command.
sync:
  rules: [{if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH}]
  environment: production
  resource_group: lockstep-sync
  variables: {GIT_STRATEGY: none}
  script: [lockstep sync $ARGUMENTS]
  # A commit waits for a person, which the merge request now shows.
  allow_failure: {exit_codes: [3]}
