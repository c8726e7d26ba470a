//! All that differs between forges. A dialect only names requests and reads answers; the defaults are GitHub's, which Gitea follows.

use crate::model::text::escape;
use crate::model::{CommitId, Json};
use http::{HeaderMap, Method};
use openssl::hash::MessageDigest;
use openssl::memcmp;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use serde_json::{Value, json};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub author: String,
    pub head: Option<CommitId>,
    /// The branch that it is for.
    pub base: String,
    pub is_fork: bool,
    pub is_merged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending,
    Success,
    Failure,
}

/// A commit status.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub state: State,
    pub description: String,
}

/// Paths are from the API's root for the project, and from the project for the rest.
pub trait Dialect: Sync {
    fn api_root(&self, origin: &str) -> String;

    fn project(&self, name: &str) -> String {
        format!("/repos/{}", name.split('/').map(escape).collect::<Vec<_>>().join("/"))
    }

    fn open_pulls(&self, branch: &str) -> String;

    /// Lists the pull requests that a commit is part of, or gives the one.
    fn pulls_of(&self, commit: CommitId) -> String;

    /// For a forge that knows only the last commit of a rebase: the latest closed pull requests.
    fn closed_pulls(&self) -> Option<&'static str> {
        None
    }

    fn pull(&self, pull: &Value) -> Pull {
        Pull {
            number: pull["number"].as_u64().unwrap_or(0),
            url: pull.text("html_url").into(),
            author: pull.text("user.login").into(),
            head: commit_id(pull.text("head.sha")),
            base: pull.text("base.ref").into(),
            is_fork: pull.at("head.repo.id").is_null() || pull.at("head.repo.id") != pull.at("base.repo.id"),
            is_merged: !pull["merged_at"].is_null(),
        }
    }

    fn head_ref(&self, number: u64) -> String {
        format!("refs/pull/{number}/head")
    }

    fn reviews(&self, number: u64) -> String {
        format!("/pulls/{number}/reviews?per_page=100&limit=50")
    }

    /// Each verdict in order: whose it is, and whether it approves the pull request as it is now.
    fn verdicts<'a>(&self, reviews: &'a [Value], pull: &Pull) -> Vec<(&'a str, bool)>;

    fn comments(&self, number: u64) -> String {
        format!("/issues/{number}/comments")
    }

    fn edit_comment(&self, _number: u64, id: u64) -> (Method, String) {
        (Method::PATCH, format!("/issues/comments/{id}"))
    }

    fn comment_author<'a>(&self, comment: &'a Value) -> &'a Value {
        comment.at("user.id")
    }

    /// Whether a token may be an app's, which has no user.
    fn has_apps(&self) -> bool {
        false
    }

    /// In bytes.
    fn comment_limit(&self) -> usize {
        65_000
    }

    fn status(&self, context: &str, status: &Status) -> Value {
        json!({"context": context, "state": format!("{:?}", status.state).to_lowercase(), "description": status.description})
    }

    fn pause_between_writes(&self) -> Duration {
        Duration::ZERO
    }

    fn webhook_project<'a>(&self, payload: &'a Value) -> &'a str {
        payload.text("repository.full_name")
    }

    fn is_authentic(&self, headers: &HeaderMap, body: &[u8], secret: &str) -> bool;
}

pub fn commit_id(text: &str) -> Option<CommitId> {
    CommitId::try_from(text.to_string()).ok().filter(|_| text.len() == 40)
}

pub fn hmac(secret: &str, body: &[u8]) -> Option<String> {
    let key = PKey::hmac(secret.as_bytes()).ok()?;
    Signer::new(MessageDigest::sha256(), &key).ok()?.sign_oneshot_to_vec(body).ok().map(hex::encode)
}

/// In a time that tells nothing of `expected`.
pub fn has_header(headers: &HeaderMap, name: &str, expected: &str) -> bool {
    headers.get(name).is_some_and(|given| memcmp::eq(&sha256(given.as_bytes()), &sha256(expected.as_bytes())))
}
