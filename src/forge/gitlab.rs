use super::dialect::{Dialect, Pull, State, Status, commit_id, header, hmac, is_same, last_made, time_at};
use crate::model::text::escape;
use crate::model::{CommitId, Json};
use crate::source::git::Endpoint;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Method};
use serde_json::{Value, json};

const DEVELOPER: u64 = 30;

pub struct GitLab;

/// A signing token signs the delivery's id, its time and its body.
fn is_signed(headers: &HeaderMap, body: &[u8], secret: &str) -> Option<bool> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    let start = format!("{}.{}.", header(headers, "webhook-id"), header(headers, "webhook-timestamp"));
    let expected = format!("v1,{}", BASE64_STANDARD.encode(hmac(&key, &[start.as_bytes(), body].concat())?));
    Some(header(headers, "webhook-signature").split(' ').any(|given| is_same(given, &expected)))
}

impl Dialect for GitLab {
    fn name(&self) -> &'static str {
        "GitLab"
    }

    fn api_root(&self, repo: &Endpoint) -> String {
        format!("{}/api/v4", repo.web_origin().replace("//altssh.gitlab.com", "//gitlab.com"))
    }

    /// Groups nest, so only the API's root tells them from a folder that GitLab is served from.
    fn project_name(&self, repo: &Endpoint, root: Option<&str>) -> String {
        let site = root.and_then(|it| it.rsplit_once("api/v4")).map_or("", |(site, _)| site);
        let (path, folder) = (repo.path(), site.splitn(4, '/').nth(3).filter(|_| repo.scheme() != "ssh"));
        folder.and_then(|folder| path.strip_prefix(folder)).unwrap_or(&path).into()
    }

    fn project(&self, name: &str) -> String {
        format!("/projects/{}", escape(name))
    }

    fn open_pulls(&self, branch: &str) -> String {
        format!("/merge_requests?state=opened&target_branch={}&per_page=100", escape(branch))
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/repository/commits/{commit}/merge_requests?per_page=100")
    }

    fn one_pull(&self, number: u64) -> String {
        format!("/merge_requests/{number}")
    }

    fn pull(&self, pull: &Value) -> Pull {
        Pull {
            number: pull["iid"].as_u64().unwrap_or(0),
            url: pull.text("web_url").into(),
            author: pull.text("author.username").into(),
            head: commit_id(pull.text("sha")),
            base: pull.text("target_branch").into(),
            is_fork: pull["source_project_id"].is_null() || pull["source_project_id"] != pull["target_project_id"],
            is_merged: pull["state"] == "merged",
        }
    }

    fn head_ref(&self, number: u64) -> String {
        format!("refs/merge-requests/{number}/head")
    }

    /// Versions come last, so that a push between two of the requests voids approvals and lets none in.
    fn reviews(&self, number: u64) -> Vec<String> {
        ["approvals", "notes?per_page=100", "versions?per_page=100"]
            .map(|list| format!("/merge_requests/{number}/{list}"))
            .into()
    }

    /// An approval may outlive a push, and names no commit. It counts if it was given after the head was pushed.
    fn verdicts<'a>(&self, lists: &'a [Vec<Value>], pull: &Pull) -> Vec<(&'a Value, bool)> {
        let [approvals, notes, versions] = lists else { return Vec::new() };
        let is_of_head = |it: &&Value| pull.head.is_some() && commit_id(it.text("head_commit_sha")) == pull.head;
        let id = |it: &Value| it["id"].as_u64();
        let last_other = versions.iter().filter(|it| !is_of_head(it)).map(id).max().flatten();
        let pushed = versions.iter().filter(|it| id(it) > last_other).filter_map(|it| time_at(it, "created_at")).min();
        let is_retargeting = |it: &&Value| it["system"] == true && it.text("body").contains("target branch");
        let changed = pushed.map(|it| it.max(last_made(notes.iter().filter(is_retargeting)).unwrap_or_default()));
        let given_at = |approval: &Value| {
            // Older releases tell the time only in a note.
            let is_it = |it: &&Value| {
                it["system"] == true
                    && it["body"] == "approved this merge request"
                    && it.at("author.id") == approval.at("user.id")
            };
            let noted = || last_made(notes.iter().filter(is_it));
            time_at(approval, "approved_at").or_else(noted)
        };
        let approvals = approvals.iter().flat_map(|it| it.list("approved_by"));
        approvals.map(|it| (&it["user"], changed.is_some() && given_at(it) > changed)).collect()
    }

    fn login<'a>(&self, user: &'a Value) -> &'a str {
        user.text("username")
    }

    fn rights(&self, user: &Value) -> String {
        format!("/members/all/{}", user["id"].as_u64().unwrap_or(0))
    }

    fn may_write(&self, rights: &Value) -> bool {
        rights["access_level"].as_u64() >= Some(DEVELOPER) && rights["membership_state"] != "awaiting"
    }

    fn statuses(&self, commit: CommitId) -> String {
        format!("/repository/commits/{commit}/statuses?all=true&per_page=100")
    }

    fn has_pipelines(&self) -> bool {
        true
    }

    fn comments(&self, number: u64) -> String {
        format!("/merge_requests/{number}/notes")
    }

    fn edit_comment(&self, number: u64, id: u64) -> (Method, String) {
        (Method::PUT, format!("/merge_requests/{number}/notes/{id}"))
    }

    fn comment_author<'a>(&self, comment: &'a Value) -> &'a Value {
        &comment["author"]
    }

    fn comment_limit(&self) -> usize {
        1_000_000
    }

    fn status(&self, context: &str, status: &Status) -> Value {
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failed",
        };
        json!({"name": context, "state": state, "description": status.description})
    }

    fn webhook_project<'a>(&self, payload: &'a Value) -> &'a str {
        payload.text("project.path_with_namespace")
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        is_signed(headers, body, secret) == Some(true) || is_same(header(headers, "x-gitlab-token"), secret)
    }
}
