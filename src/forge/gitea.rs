use super::dialect::{Dialect, Pull, has_header, hmac};
use crate::model::{CommitId, Json};
use http::HeaderMap;
use serde_json::Value;

/// Forgejo too.
pub struct Gitea;

impl Dialect for Gitea {
    fn api_root(&self, origin: &str) -> String {
        format!("{origin}/api/v1")
    }

    fn open_pulls(&self, _branch: &str) -> String {
        "/pulls?state=open&limit=50".into()
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/commits/{commit}/pull")
    }

    fn closed_pulls(&self) -> Option<&'static str> {
        Some("/pulls?state=closed&sort=recentupdate&limit=50")
    }

    fn verdicts<'a>(&self, reviews: &'a [Value], _: &Pull) -> Vec<(&'a str, bool)> {
        let counts = |review: &&Value| matches!(review.text("state"), "APPROVED" | "REQUEST_CHANGES");
        let approves = |it: &Value| {
            it["state"] == "APPROVED" && it["official"] == true && it["stale"] != true && it["dismissed"] != true
        };
        reviews.iter().filter(counts).map(|review| (review.text("user.login"), approves(review))).collect()
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        let is_signed = |hmac: String| {
            ["x-gitea-signature", "x-forgejo-signature"].iter().any(|name| has_header(headers, name, &hmac))
        };
        hmac(secret, body).is_some_and(is_signed)
    }
}
