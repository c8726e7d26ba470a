//! What a stand-in holds, whichever forge it stands in for.

use jiff::Timestamp;
use serde_json::Value;
use std::collections::HashMap;
use std::time::Instant;

pub const TOKEN: &str = "hunter2-token";
pub const BOT: &str = "bot";

pub type Answer = Result<Value, (u16, &'static str)>;

pub struct Call<'a> {
    pub method: &'a str,
    /// From the project.
    pub path: &'a [&'a str],
    pub query: HashMap<String, String>,
    pub body: &'a Value,
}

impl Call<'_> {
    pub fn wants(&self, parameter: &str, value: &str) -> bool {
        self.query.get(parameter).is_none_or(|it| it == value)
    }
}

pub struct Comment {
    pub id: u64,
    pub user: String,
    pub body: String,
    pub created: Timestamp,
    pub updated: Timestamp,
}

#[derive(Default)]
pub struct Pull {
    pub number: usize,
    pub branch: String,
    pub base: String,
    /// Each head that it has had, and since when.
    pub heads: Vec<(String, Timestamp)>,
    /// As GitHub lists them.
    pub commits: Vec<Value>,
    pub is_fork: bool,
    pub retargeted: Option<Timestamp>,
    /// What its merge put on the branch, the last first.
    pub landed: Vec<String>,
    /// Its commit in the merge queue.
    pub queued: Option<String>,
    /// Who, at which head, and when.
    pub approvals: Vec<(String, String, Timestamp)>,
    pub comments: Vec<Comment>,
}

impl Pull {
    pub fn head(&self) -> &str {
        self.heads.last().map_or("", |(head, _)| head)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Primary,
    Secondary,
}

#[derive(Default)]
pub struct State {
    pub is_gitlab: bool,
    pub pulls: Vec<Pull>,
    /// Commit, context, state and description.
    pub statuses: Vec<[String; 4]>,
    pub last_id: u64,
    pub webhook: Option<String>,
    pub is_down: bool,
    /// Of 100 items.
    pub has_real_pages: bool,
    /// Has the next request meet this rate limit.
    pub exhausted: Option<Limit>,
    pub limited_until: Option<Instant>,
    /// Requests that came while the limit lasted.
    pub too_early: usize,
    pub not_modified: usize,
    /// The codes that the next statuses are refused with, the last first.
    pub status_refusals: Vec<u16>,
    pub app: Option<super::github::App>,
    pub ci: super::gitlab::Ci,
}

/// The stranger may only read.
pub fn id_of(user: &str) -> u64 {
    ["author", "reviewer", "stranger", BOT].iter().position(|it| *it == user).unwrap() as u64 + 1
}

impl State {
    pub fn pull(&mut self, number: &str) -> Result<&mut Pull, (u16, &'static str)> {
        self.pulls.iter_mut().find(|it| it.number.to_string() == number).ok_or((404, "Not Found"))
    }

    pub fn add_comment(&mut self, number: &str, user: &str, body: &str) -> &Comment {
        self.last_id += 1;
        let (id, now) = (self.last_id, Timestamp::now());
        let comments = &mut self.pull(number).unwrap().comments;
        comments.push(Comment { id, user: user.into(), body: body.into(), created: now, updated: now });
        comments.last().unwrap()
    }

    pub fn edit_comment(&mut self, id: &str, body: &str) -> Result<&Comment, (u16, &'static str)> {
        let mut comments = self.pulls.iter_mut().flat_map(|pull| &mut pull.comments);
        let comment = comments.find(|it| it.id.to_string() == id && it.user == BOT).ok_or((403, "Forbidden"))?;
        (comment.body, comment.updated) = (body.into(), Timestamp::now());
        Ok(comment)
    }
}
