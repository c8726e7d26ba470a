//! The rules of GitLab's free tier. A source is a file of the repository gitlab-org/gitlab.

use super::state::{Answer, BOT, Call, Comment, Pull, State, id_of};
use crate::support::Json;
use serde_json::{Value, json};
use std::collections::HashMap;

#[derive(Default)]
pub struct Ci {
    /// The state of the one job of a commit's pipeline, or `none`. Default: `success`.
    pub jobs: HashMap<String, &'static str>,
    /// Whether merge requests go by pipelines on a merge with their branch: doc/ci/pipelines/merged_results_pipelines.md
    pub runs_on_merges: bool,
    /// The commits that a status has given a passing pipeline, although no CI has run.
    pub feigned: Vec<String>,
}

/// Stands for the merge of a head with its branch, and the other way round.
pub fn merge_of(commit: &str) -> String {
    commit.chars().rev().collect()
}

fn pipeline_id(commit: &str) -> u64 {
    u64::from_str_radix(&commit[..8], 16).unwrap()
}

fn job(state: &State, commit: &str) -> Option<&'static str> {
    // A fork's pipelines run in the fork: doc/ci/pipelines/merge_request_pipelines.md
    let is_elsewhere = |it: &Pull| it.head() == commit && (it.is_fork || state.ci.runs_on_merges);
    Some(*state.ci.jobs.get(commit).unwrap_or(&"success"))
        .filter(|it| *it != "none" && !state.pulls.iter().any(is_elsewhere))
}

fn pipeline(state: &State, commit: &str) -> Option<Value> {
    job(state, commit).map(|_| json!({"id": pipeline_id(commit), "sha": commit, "project_id": 1}))
}

fn user(name: &str) -> Value {
    json!({"username": name, "id": id_of(name)})
}

fn pull(pull: &Pull) -> Value {
    json!({
        "id": 900 + pull.number, "iid": pull.number, "web_url": format!("https://example.com/pulls/{}", pull.number),
        "state": if pull.landed.is_empty() { "opened" } else { "merged" }, "sha": pull.head(), "author": user("author"),
        "target_branch": pull.base, "source_project_id": 1 + u64::from(pull.is_fork), "target_project_id": 1,
    })
}

fn note(it: &Comment) -> Value {
    json!({"id": it.id, "author": user(&it.user), "body": it.body, "system": false, "created_at": it.created, "updated_at": it.updated})
}

/// app/services/ci/create_commit_status_service.rb
fn set_status(state: &mut State, commit: &str, body: &Value) -> Answer {
    let is_unknown = state.pulls.iter().any(|it| it.is_fork && it.head() == commit);
    let is_other =
        body["pipeline_id"].as_u64().is_some_and(|id| job(state, commit).is_none() || id != pipeline_id(commit));
    if is_unknown || is_other {
        return Err((404, "404 Not Found"));
    }
    if !["pending", "success", "failed"].contains(&body.text("state")) {
        return Err((400, "state does not have a valid value"));
    }
    let new = [commit, body.text("name"), &body.text("state").replace("failed", "failure"), body.text("description")];
    let last = state.statuses.iter().rfind(|old| old[..2] == new[..2]);
    if new[2] == "pending" && last.is_some_and(|old| old[2] == "pending") {
        return Err((400, "Cannot transition status via :enqueue from :pending"));
    }
    // With no pipeline it makes one. A success outweighs jobs that are skipped or manual: lib/gitlab/ci/status/composite.rb
    if new[2] == "success" && matches!(job(state, commit), None | Some("manual" | "skipped")) {
        state.ci.feigned.push(commit.into());
    }
    state.statuses.push(new.map(String::from));
    Ok(json!({}))
}

pub fn route(state: &mut State, call: &Call) -> Answer {
    let Call { body, .. } = call;
    let pulls =
        |is_wanted: &dyn Fn(&Pull) -> bool| state.pulls.iter().rev().filter(|it| is_wanted(it)).map(pull).collect();
    // doc/administration/instance_limits.md
    if body.text("body").chars().count() > 1_000_000 {
        return Err((400, "Note is too long"));
    }
    // lib/gitlab/quick_actions/extractor.rb
    assert!(!body.text("body").contains("\n/"), "GitLab would take a line for a quick action");
    Ok(match (call.method, call.path) {
        ("GET", [""]) => json!({"default_branch": "main"}),
        ("GET", ["merge_requests"]) => pulls(&|it| it.landed.is_empty() && call.wants("target_branch", &it.base)),
        // In any state, and for any branch: lib/api/commits.rb
        ("GET", ["repository", "commits", id, "merge_requests"]) => {
            pulls(&|it| it.head() == *id || it.landed.iter().any(|it| it == id))
        }
        ("GET", ["merge_requests", number]) => {
            let mut shown = pull(state.pull(number)?);
            let commit = if state.ci.runs_on_merges { merge_of(shown.text("sha")) } else { shown.text("sha").into() };
            shown["head_pipeline"] = pipeline(state, &commit).into();
            shown
        }
        // A push takes no approval back, since that setting is of a paid tier: doc/user/project/merge_requests/approvals/settings.md
        // Only a member who may write can give one: app/policies/merge_request_policy.rb
        ("GET", ["merge_requests", number, "approvals"]) => {
            let given = state.pull(number)?.approvals.iter().map(|it| &*it.0).filter(|it| *it != "stranger");
            let given: std::collections::BTreeSet<_> = given.collect();
            json!({"approved_by": given.into_iter().map(|it| json!({"user": user(it)})).collect::<Value>()})
        }
        // The newest first: doc/api/merge_requests.md, "Get merge request diff versions"
        ("GET", ["merge_requests", number, "versions"]) => {
            let heads = state.pull(number)?.heads.iter().enumerate().rev();
            heads.map(|(id, (head, at))| json!({"id": id, "head_commit_sha": head, "created_at": at})).collect()
        }
        // The newest first: doc/api/notes.md. Each approval leaves one: app/services/system_notes/merge_requests_service.rb
        ("GET", ["merge_requests", number, "notes"]) => {
            let pull = state.pull(number)?;
            let approval = |(name, _, at): &(String, String, _)| json!({"id": 0, "author": user(name), "body": "approved this merge request", "system": true, "created_at": at});
            let retargeting = pull.retargeted.map(|at| json!({"id": 0, "body": "changed target branch from `a` to `b`", "system": true, "created_at": at}));
            pull.approvals.iter().map(approval).chain(retargeting).chain(pull.comments.iter().map(note)).rev().collect()
        }
        ("POST", ["merge_requests", number, "notes"]) => note(state.add_comment(number, BOT, body.text("body"))),
        ("PUT", ["merge_requests", _, "notes", id]) => note(state.edit_comment(id, body.text("body"))?),
        // 20 is a reporter, and 30 a developer: doc/api/members.md
        ("GET", ["members", "all", id]) => {
            json!({"access_level": if *id == id_of("stranger").to_string() { 20 } else { 30 }})
        }
        ("GET", ["pipelines"]) => pipeline(state, &call.query["sha"]).into_iter().collect(),
        ("GET", ["repository", "commits", id]) => json!({"id": id, "parent_ids": [merge_of(id)]}),
        ("GET", ["repository", "commits", id, "statuses"]) => {
            let ours = state.statuses.iter().filter(|it| it[0] == *id).map(|it| (&*it[1], &*it[2], &*it[3]));
            let all = ours.chain(job(state, id).map(|status| ("test", status, "")));
            all.map(|(name, status, text)| json!({"name": name, "status": status, "description": text, "pipeline_id": pipeline_id(id)})).collect()
        }
        ("POST", ["statuses", id]) => set_status(state, id, body)?,
        _ => return Err((404, "404 Not Found")),
    })
}
