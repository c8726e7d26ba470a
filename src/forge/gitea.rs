use super::dialect::{Dialect, Pull, commit_id, header, hmac, is_same, last_made, time_at};
use crate::model::{CommitId, Json};
use crate::source::git::Endpoint;
use http::HeaderMap;
use serde_json::Value;

/// Forgejo too.
pub struct Gitea;

impl Dialect for Gitea {
    fn name(&self) -> &'static str {
        "Gitea"
    }

    fn api_root(&self, repo: &Endpoint) -> String {
        format!("{}/api/v1", repo.web_root())
    }

    fn open_pulls(&self, _branch: &str) -> String {
        "/pulls?state=open&limit=50".into()
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/commits/{commit}/pull")
    }

    /// It knows only the last commit of a rebase.
    fn closed_pulls(&self, _branch: &str, _is_default: bool) -> Option<String> {
        Some("/pulls?state=closed&sort=recentupdate&limit=50".into())
    }

    fn reviews(&self, number: u64) -> Vec<String> {
        vec![
            format!("/pulls/{number}/reviews?limit=50"),
            format!("/issues/{number}/timeline"),
            format!("/git/{}", self.head_ref(number)),
        ]
    }

    /// It marks a review as stale late or not at all, and the head that it shows follows the branch even after the merge.
    fn verdicts<'a>(&self, lists: &'a [Vec<Value>], pull: &Pull) -> Vec<(&'a Value, bool)> {
        let [reviews, timeline, refs] = lists else { return Vec::new() };
        let head = refs
            .iter()
            .find(|it| it["ref"] == self.head_ref(pull.number))
            .and_then(|it| commit_id(it.text("object.sha")));
        let retargeted = last_made(timeline.iter().filter(|it| it["type"] == "change_target_branch"));
        let counts = |review: &&Value| matches!(review.text("state"), "APPROVED" | "REQUEST_CHANGES");
        let approves = |it: &Value| {
            (it["state"] == "APPROVED" && it["official"] == true && it["dismissed"] != true)
                && head.is_some_and(|head| commit_id(it.text("commit_id")) == Some(head))
                && time_at(it, "submitted_at") > retargeted
        };
        reviews.iter().filter(counts).map(|review| (&review["user"], approves(review))).collect()
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        let is_signed = |hmac: String| {
            ["x-gitea-signature", "x-forgejo-signature"].iter().any(|name| is_same(header(headers, name), &hmac))
        };
        hmac(secret.as_bytes(), body).map(hex::encode).is_some_and(is_signed)
    }
}
