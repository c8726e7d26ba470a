//! One project on a forge.

use super::dialect::{Dialect, Pull, Status, commit_id};
use super::http::Http;
use super::{Error, Result};
use crate::api::PullRequest;
use crate::model::{Commit, CommitId, Json};
use crate::source::git::Remote;
use http::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most commits of a rebased pull request that can be told to belong to it.
const LOOKAHEAD: usize = 250;

pub struct Forge {
    pub http: Arc<Http>,
    pub dialect: &'static dyn Dialect,
    /// Its path in the API.
    pub project: String,
}

pub struct Comment {
    pub id: u64,
    pub body: String,
}

impl Forge {
    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.http.list(&format!("{}{path}", self.project)).await
    }

    async fn write(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.http.write(method, &format!("{}{path}", self.project), body).await
    }

    pub async fn open_pulls(&self, branch: &str) -> Result<Vec<Pull>> {
        let listed = self.list(&self.dialect.open_pulls(branch)).await?;
        Ok(listed.iter().map(|pull| self.dialect.pull(pull)).filter(|pull| pull.base == branch).collect())
    }

    /// Without its author, and without those who have since changed their minds.
    pub async fn approvers(&self, pull: &Pull) -> Result<Vec<String>> {
        let reviews = self.list(&self.dialect.reviews(pull.number)).await?;
        let latest: BTreeMap<_, _> = self.dialect.verdicts(&reviews, pull).into_iter().collect();
        Ok(latest
            .into_iter()
            .filter(|(name, approves)| *approves && *name != pull.author && !name.is_empty())
            .map(|(name, _)| name.into())
            .collect())
    }

    /// The pull request whose merge, squash or rebase put this commit on the branch.
    pub async fn merged_pull(&self, remote: &Remote, branch: Option<&str>, commit: CommitId) -> Result<Option<Pull>> {
        let refs = remote.snapshots().borrow().refs.clone().unwrap_or_default();
        let base = branch.or(refs.default_branch.as_deref()).unwrap_or_default();
        let is_it = |pull: &Pull| pull.is_merged && pull.base == base;
        let listed = match self.list(&self.dialect.pulls_of(commit)).await {
            // A project that is missing, or hidden from the token, is not one without pull requests.
            Err(Error::Answered { code: 404 | 422, .. }) => self.http.get(&self.project).await.map(|_| Vec::new())?,
            listed => listed?,
        };
        let found = listed.iter().map(|pull| self.dialect.pull(pull)).find(is_it);
        let (None, Some(closed), Some(tip)) = (&found, self.dialect.closed_pulls(), refs.tip(branch)) else {
            return Ok(found);
        };

        let line = remote.read(|history| {
            let later = if history.has(commit) { history.after(Some(commit), tip)? } else { None };
            later
                .into_iter()
                .flat_map(|later| [commit].into_iter().chain(later))
                .take(LOOKAHEAD)
                .map(|id| history.commit(id))
                .collect()
        });
        let line: Vec<Commit> = line.await?;
        if line.len() < 2 {
            return Ok(None);
        }
        let closed = self.http.get(&format!("{}{closed}", self.project)).await?;
        let end_of = |pull: &Value| line.iter().position(|it| Some(it.id) == commit_id(pull.text("merge_commit_sha")));
        let ends =
            closed.as_array().into_iter().flatten().filter_map(|pull| Some((end_of(pull)?, self.dialect.pull(pull))));
        let Some((end, pull)) = ends.filter(|(_, pull)| is_it(pull)).min_by_key(|(end, _)| *end) else {
            return Ok(None);
        };
        let originals =
            self.list(&format!("/pulls/{}/commits?limit=50&verification=false&files=false", pull.number)).await?;
        Ok(is_rebase_of(&line[..=end], originals).then_some(pull))
    }

    pub async fn provenance(&self, pull: Pull) -> Result<PullRequest> {
        Ok(PullRequest {
            reviewers: self.approvers(&pull).await?,
            number: pull.number,
            url: pull.url,
            author: pull.author,
        })
    }

    /// The token's own comment that starts with `marker`.
    pub async fn comment(&self, number: u64, marker: &str) -> Result<Option<Comment>> {
        let mut comments = self.list(&format!("{}?per_page=100", self.dialect.comments(number))).await?;
        comments.retain(|comment| comment.text("body").starts_with(marker));
        if comments.is_empty() {
            return Ok(None);
        }
        // A GitHub App's token has no user to ask for.
        let own = match self.http.get("/user").await {
            Err(error) if error.is_refusal() && self.dialect.has_apps() => None,
            user => Some(user?["id"].take()),
        };
        let is_own = |it: &&Value| {
            own.as_ref().map_or(it.at("user.type") == "Bot", |own| self.dialect.comment_author(it) == own)
        };
        Ok(comments
            .iter()
            .find(is_own)
            .and_then(|it| Some(Comment { id: it["id"].as_u64()?, body: it.text("body").replace("\r\n", "\n") })))
    }

    pub async fn write_comment(&self, number: u64, id: Option<u64>, body: &str) -> Result<()> {
        let (method, path) =
            id.map_or((Method::POST, self.dialect.comments(number)), |id| self.dialect.edit_comment(number, id));
        self.write(method, &path, &json!({"body": body})).await.map(drop)
    }

    /// Whether a refusal is of this one report, and not of the token.
    pub async fn is_lost_cause(&self, error: &Error) -> bool {
        match error {
            Error::Answered { code: 403, said, .. } => said.contains("locked"),
            Error::Answered { code: 404, .. } => self.http.get(&self.project).await.is_ok(),
            error => error.is_refusal(),
        }
    }

    pub async fn set_status(&self, commit: CommitId, context: &str, status: &Status) -> Result<()> {
        // GitHub takes 140 characters, and none of four bytes.
        let description =
            status.description.chars().filter(|c| c.len_utf8() < 4 && !c.is_control()).take(140).collect();
        let body = self.dialect.status(context, &Status { description, ..*status });
        match self.write(Method::POST, &format!("/statuses/{commit}"), &body).await {
            // GitLab's word for a pending status that stays pending.
            Err(Error::Answered { code: 400, said, .. }) if said.contains("Cannot transition") => Ok(()),
            answer => answer.map(drop),
        }
    }
}

/// A rebase keeps each commit's author, date and subject. Each original answers for one commit only.
fn is_rebase_of(commits: &[Commit], mut originals: Vec<Value>) -> bool {
    commits.iter().all(|commit| {
        let is_it = |original: &Value| {
            original
                .text("commit.author.date")
                .parse::<jiff::Timestamp>()
                .is_ok_and(|date| date.as_second() == commit.authored_at)
                && commit.author.ends_with(&format!("<{}>", original.text("commit.author.email")))
                && original
                    .text("commit.message")
                    .lines()
                    .next()
                    .is_some_and(|first| commit.subject.starts_with(&first[..first.floor_char_boundary(150)]))
        };
        originals.iter().position(is_it).map(|index| originals.swap_remove(index)).is_some()
    })
}
