//! Which pull request brought a commit, and who approved it.

use super::Result;
use super::client::Forge;
use super::dialect::{Pull, commit_id, time_at};
use crate::api::PullRequest;
use crate::model::{Commit, CommitId, Json};
use crate::source::git::Remote;
use serde_json::Value;
use std::collections::BTreeMap;

/// The most commits of a rebased pull request that can be told to belong to it.
const LOOKAHEAD: usize = 250;
/// How far the clock of a commit's maker may be ahead of the forge's.
const SKEW_SECONDS: i64 = 3600;

impl Forge {
    /// Without its author, without those who have since changed their minds, and without those who may only read.
    pub async fn approvers(&self, pull: &Pull) -> Result<Vec<String>> {
        let (mut lists, mut approvers) = (Vec::new(), Vec::new());
        for path in self.dialect.reviews(pull.number) {
            lists.push(self.list(&path).await?);
        }
        let verdicts = self.dialect.verdicts(&lists, pull).into_iter();
        let latest: BTreeMap<_, _> = verdicts.map(|it| (self.dialect.login(it.0), it)).collect();
        for (name, (user, approves)) in latest {
            let counts = approves && name != pull.author && !name.is_empty();
            if counts && (!self.dialect.lets_anyone_review() || self.may_write(user).await?) {
                approvers.push(name.into());
            }
        }
        Ok(approvers)
    }

    /// The pull request whose merge, squash or rebase put this commit on the branch.
    pub async fn merged_pull(&self, remote: &Remote, branch: Option<&str>, commit: CommitId) -> Result<Option<Pull>> {
        let refs = remote.snapshots().borrow().refs.clone().unwrap_or_default();
        let base = branch.or(refs.default_branch.as_deref()).unwrap_or_default().trim_start_matches("refs/heads/");
        let is_it = |pull: &Pull| pull.is_merged && pull.base == base;
        let listed = self.unless_missing(self.list(&self.dialect.pulls_of(commit)).await).await?;
        let found = listed.iter().flatten().map(|pull| self.dialect.pull(pull)).find(is_it);
        let closed = self.dialect.closed_pulls(base, branch.is_none() || branch == refs.default_branch.as_deref());
        let (None, Some(closed), Some(tip)) = (&found, closed, refs.tip(branch)) else { return Ok(found) };

        let line = remote.read(|history| {
            let later = if history.has(commit) { history.after(Some(commit), tip)? } else { None };
            let ids = later.into_iter().flat_map(|later| [commit].into_iter().chain(later));
            ids.take(LOOKAHEAD).map(|id| history.commit(id)).collect()
        });
        let line: Vec<Commit> = line.await?;
        let Some(made) = line.first().map(|it| it.committed_at.0.as_second()) else { return Ok(None) };
        let is_too_old = |it: &Value| time_at(it, "updated_at").is_none_or(|it| it.0.as_second() < made - SKEW_SECONDS);
        let closed = self.http.list_until(&format!("{}{closed}", self.project), is_too_old).await?;
        let end_of = |pull: &Value| line.iter().position(|it| Some(it.id) == commit_id(pull.text("merge_commit_sha")));
        let ends = closed.iter().filter_map(|pull| Some((end_of(pull)?, self.dialect.pull(pull))));
        match ends.filter(|(_, pull)| is_it(pull)).min_by_key(|(end, _)| *end) {
            None => Ok(None),
            Some((0, pull)) => Ok(Some(pull)),
            Some((end, pull)) => {
                let path =
                    format!("/pulls/{}/commits?per_page=100&limit=50&verification=false&files=false", pull.number);
                Ok(is_rebase_of(&line[..=end], self.list(&path).await?).then_some(pull))
            }
        }
    }

    pub async fn provenance(&self, pull: Pull) -> Result<PullRequest> {
        let reviewers = self.approvers(&pull).await?;
        Ok(PullRequest { reviewers, number: pull.number, url: pull.url, author: pull.author })
    }
}

/// A rebase keeps each commit's author, date and subject. Each original answers for one commit only.
fn is_rebase_of(commits: &[Commit], mut originals: Vec<Value>) -> bool {
    commits.iter().all(|commit| {
        let is_it = |original: &Value| {
            let subject = original.text("commit.message").lines().next();
            time_at(original, "commit.author.date").is_some_and(|date| date.0.as_second() == commit.authored_at)
                && commit.author.ends_with(&format!("<{}>", original.text("commit.author.email")))
                && subject.is_some_and(|it| commit.subject.starts_with(&it[..it.floor_char_boundary(150)]))
        };
        originals.iter().position(is_it).map(|index| originals.swap_remove(index)).is_some()
    })
}
