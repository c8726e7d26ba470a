//! All that differs between forges. A dialect only names requests and reads answers; the defaults are GitHub's, which Gitea follows.

use crate::model::text::escape;
use crate::model::{CommitId, Json, Time};
use crate::source::git::Endpoint;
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
    /// As the forge calls itself.
    fn name(&self) -> &'static str;

    fn api_root(&self, repo: &Endpoint) -> String;

    /// `root` is the API's, if the GitSync names one.
    fn project_name(&self, repo: &Endpoint, _root: Option<&str>) -> String {
        repo.owner_and_name()
    }

    fn project(&self, name: &str) -> String {
        format!("/repos/{}", name.split('/').map(escape).collect::<Vec<_>>().join("/"))
    }

    fn open_pulls(&self, branch: &str) -> String;

    /// Lists the pull requests that a commit is part of, or gives the one.
    fn pulls_of(&self, commit: CommitId) -> String;

    /// Where [`Self::pulls_of`] may miss one: the closed pull requests, the last to have changed first.
    fn closed_pulls(&self, _branch: &str, _is_default: bool) -> Option<String> {
        None
    }

    fn one_pull(&self, number: u64) -> String {
        format!("/pulls/{number}")
    }

    /// Lists the refs of a merge queue's temporary commits.
    fn merge_queue(&self, _branch: &str) -> Option<String> {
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

    /// The lists that the verdicts are read from.
    fn reviews(&self, number: u64) -> Vec<String>;

    /// Each verdict in order: whose it is, and whether it approves the pull request as it is now. One that was given while it
    /// was for another branch was of another diff.
    fn verdicts<'a>(&self, lists: &'a [Vec<Value>], pull: &Pull) -> Vec<(&'a Value, bool)>;

    /// Whether a review says nothing of its author's rights.
    fn lets_anyone_review(&self) -> bool {
        false
    }

    fn login<'a>(&self, user: &'a Value) -> &'a str {
        user.text("login")
    }

    fn rights(&self, user: &Value) -> String {
        format!("/collaborators/{}/permission", escape(self.login(user)))
    }

    fn may_write(&self, rights: &Value) -> bool {
        matches!(rights.text("permission"), "write" | "admin" | "owner")
    }

    fn comments(&self, number: u64) -> String {
        format!("/issues/{number}/comments")
    }

    fn edit_comment(&self, _number: u64, id: u64) -> (Method, String) {
        (Method::PATCH, format!("/issues/comments/{id}"))
    }

    fn comment_author<'a>(&self, comment: &'a Value) -> &'a Value {
        &comment["user"]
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

    /// Whether a commit status becomes a job of a pipeline.
    fn has_pipelines(&self) -> bool {
        false
    }

    /// Lists a commit's statuses, those that were replaced too.
    fn statuses(&self, commit: CommitId) -> String {
        format!("/commits/{commit}/statuses?per_page=100&limit=50")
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

pub fn time_at(object: &Value, path: &str) -> Option<Time> {
    object.text(path).parse().ok().map(Time)
}

pub fn last_made<'a>(items: impl Iterator<Item = &'a Value>) -> Option<Time> {
    items.filter_map(|it| time_at(it, "created_at")).max()
}

pub fn hmac(key: &[u8], body: &[u8]) -> Option<Vec<u8>> {
    let key = PKey::hmac(key).ok()?;
    Signer::new(MessageDigest::sha256(), &key).ok()?.sign_oneshot_to_vec(body).ok()
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// In a time that tells nothing of `expected`.
pub fn is_same(given: &str, expected: &str) -> bool {
    memcmp::eq(&sha256(given.as_bytes()), &sha256(expected.as_bytes()))
}
