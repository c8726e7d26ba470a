use super::dialect::{Dialect, Pull, header, hmac, is_same};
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

    fn verdicts<'a>(&self, lists: &'a [Vec<Value>], _: &Pull) -> Vec<(&'a Value, bool)> {
        let counts = |review: &&Value| matches!(review.text("state"), "APPROVED" | "REQUEST_CHANGES");
        let approves = |it: &Value| {
            it["state"] == "APPROVED" && it["official"] == true && it["stale"] != true && it["dismissed"] != true
        };
        lists.iter().flatten().filter(counts).map(|review| (&review["user"], approves(review))).collect()
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        let is_signed = |hmac: String| {
            ["x-gitea-signature", "x-forgejo-signature"].iter().any(|name| is_same(header(headers, name), &hmac))
        };
        hmac(secret.as_bytes(), body).map(hex::encode).is_some_and(is_signed)
    }
}
