use super::dialect::{Dialect, Pull, commit_id, header, hmac, is_same, last_made, time_at};
use crate::model::text::escape;
use crate::model::{CommitId, Json};
use crate::source::git::Endpoint;
use http::HeaderMap;
use serde_json::Value;
use std::time::Duration;

pub struct GitHub;

impl Dialect for GitHub {
    fn name(&self) -> &'static str {
        "GitHub"
    }

    fn api_root(&self, repo: &Endpoint) -> String {
        repo.github_api()
    }

    fn open_pulls(&self, branch: &str) -> String {
        format!("/pulls?state=open&base={}&per_page=100", escape(branch))
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/commits/{commit}/pulls?per_page=100")
    }

    /// For a commit that the default branch lacks, it may name only open pull requests.
    fn closed_pulls(&self, branch: &str, is_default: bool) -> Option<String> {
        let order = "sort=updated&direction=desc&per_page=100";
        (!is_default).then(|| format!("/pulls?state=closed&base={}&{order}", escape(branch)))
    }

    fn merge_queue(&self, branch: &str) -> Option<String> {
        let branch: Vec<_> = branch.split('/').map(escape).collect();
        Some(format!("/git/matching-refs/heads/gh-readonly-queue/{}/pr-", branch.join("/")))
    }

    fn reviews(&self, number: u64) -> Vec<String> {
        vec![format!("/pulls/{number}/reviews?per_page=100"), format!("/issues/{number}/timeline?per_page=100")]
    }

    fn verdicts<'a>(&self, lists: &'a [Vec<Value>], pull: &Pull) -> Vec<(&'a Value, bool)> {
        let [reviews, timeline] = lists else { return Vec::new() };
        let is_retargeting =
            |it: &&Value| matches!(it.text("event"), "base_ref_changed" | "automatic_base_change_succeeded");
        let retargeted = last_made(timeline.iter().filter(is_retargeting));
        let counts = |review: &&Value| matches!(review.text("state"), "APPROVED" | "CHANGES_REQUESTED" | "DISMISSED");
        let approves = |it: &Value| {
            it["state"] == "APPROVED"
                && pull.head.is_some_and(|head| commit_id(it.text("commit_id")) == Some(head))
                && time_at(it, "submitted_at") > retargeted
        };
        reviews.iter().filter(counts).map(|review| (&review["user"], approves(review))).collect()
    }

    /// `author_association` counts members who may only read, and hides those whose membership is private.
    fn lets_anyone_review(&self) -> bool {
        true
    }

    fn has_apps(&self) -> bool {
        true
    }

    fn pause_between_writes(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        let given = header(headers, "x-hub-signature-256");
        hmac(secret.as_bytes(), body).is_some_and(|hmac| is_same(given, &format!("sha256={}", hex::encode(hmac))))
    }
}
