use super::dialect::{Dialect, Pull, commit_id, has_header, hmac};
use crate::model::text::escape;
use crate::model::{CommitId, Json};
use http::HeaderMap;
use serde_json::Value;
use std::time::Duration;

pub struct GitHub;

impl Dialect for GitHub {
    fn api_root(&self, origin: &str) -> String {
        if origin == "https://github.com" { "https://api.github.com".into() } else { format!("{origin}/api/v3") }
    }

    fn open_pulls(&self, branch: &str) -> String {
        format!("/pulls?state=open&base={}&per_page=100", escape(branch))
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/commits/{commit}/pulls?per_page=100")
    }

    fn verdicts<'a>(&self, reviews: &'a [Value], pull: &Pull) -> Vec<(&'a str, bool)> {
        // Anyone may review in a public repository.
        let counts = |review: &&Value| {
            matches!(review.text("author_association"), "OWNER" | "MEMBER" | "COLLABORATOR")
                && matches!(review.text("state"), "APPROVED" | "CHANGES_REQUESTED" | "DISMISSED")
        };
        let approves =
            |review: &Value| review["state"] == "APPROVED" && commit_id(review.text("commit_id")) == pull.head;
        reviews.iter().filter(counts).map(|review| (review.text("user.login"), approves(review))).collect()
    }

    fn has_apps(&self) -> bool {
        true
    }

    fn pause_between_writes(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
        hmac(secret, body).is_some_and(|hmac| has_header(headers, "x-hub-signature-256", &format!("sha256={hmac}")))
    }
}
