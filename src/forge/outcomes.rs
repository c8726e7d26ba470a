//! Tells a merged pull request how its commits fare: progress, gates, and each record.

use super::Result;
use super::client::Forge;
use super::dialect::{State, Status, commit_id};
use super::markdown::{Page, code};
use crate::api::{Cursor, GitSyncStatus, Outcome, Phase, Record};
use crate::model::{CommitId, text};
use crate::reconcile::Subscription;
use crate::source::git::Remote;
use std::collections::HashMap;

/// What was last said of a commit that has no final record yet.
struct Told {
    pull: Option<u64>,
    text: String,
    status: Option<Status>,
}

pub struct Outcomes<'a> {
    pub subscription: &'a Subscription,
    pub remote: &'a Remote,
    unfinished: HashMap<String, Told>,
}

fn status_of(record: &Record) -> Status {
    let (state, description) = match record.outcome {
        Outcome::Applied => (State::Success, "applied".into()),
        Outcome::Skipped => (State::Failure, "skipped, in whole or in part".into()),
        _ => (State::Failure, record.problems.first().map(ToString::to_string).unwrap_or_default()),
    };
    Status { state, description }
}

/// What to say of each commit that a set's last member lacks.
fn in_stages<'a>(name: &str, set: &'a GitSyncStatus) -> Vec<(&'a String, Page, Option<Status>)> {
    let place = |id: Option<CommitId>| set.queue.iter().position(|it| commit_id(&it.commit) == id);
    let describe = |(index, commit): (usize, &'a String)| {
        let mut batches = set.fleet.iter().flat_map(|it| &it.batches).enumerate();
        let (passed, batch) = batches.find(|(_, it)| place(it.passed) < Some(index))?;
        let has_halted = place(batch.halted_at) == Some(index);
        let state = if has_halted { State::Failure } else { State::Pending };
        let status = (has_halted || passed > 0).then(|| Status { state, description: batch.title() });
        Some((commit, Page::in_stage(name, commit, batch, set, has_halted), status))
    };
    set.queue.iter().map(|it| &it.commit).enumerate().filter_map(describe).collect()
}

impl<'a> Outcomes<'a> {
    pub fn new(subscription: &'a Subscription, remote: &'a Remote) -> Self {
        Self { subscription, remote, unfinished: HashMap::new() }
    }

    /// Moves the cursor past each record that is told. Returns whether more are waiting.
    pub async fn update(&mut self, forge: &Forge, queue: &GitSyncStatus, cursor: &mut Cursor) -> Result<bool> {
        let name = &self.subscription.destination.config.name;
        let (records, last) = self.subscription.unreported(cursor, queue.records).await?;
        for (index, record) in records.iter().enumerate() {
            let is_superseded = records[index + 1..].iter().any(|later| later.commit == record.commit)
                || queue.open_commit.as_ref() == Some(&record.commit);
            if !is_superseded {
                let known = record.pull_request.as_ref().map(|pull| pull.number);
                self.tell(forge, &record.commit, known, &Page::outcome(name, record), Some(status_of(record))).await?;
                self.unfinished.remove(&record.commit);
            }
            cursor.record = Some(record.sequence);
        }
        cursor.record = Some(last);
        if last < queue.records {
            return Ok(true);
        }

        // A commit that is through in a moment needs no word but its outcome.
        let is_slow = queue.phase != Phase::Applying
            || queue.steps.iter().any(|step| step.started_at.is_some() && step.finished_at.is_none());
        for commit in queue.queue.iter().map(|it| &it.commit).filter(|_| is_slow && queue.open_commit.is_some()) {
            let state = if queue.phase == Phase::Halted { State::Failure } else { State::Pending };
            let status = Status { state, description: queue.message.clone() };
            self.tell(
                forge,
                commit,
                None,
                &Page::progress(name, commit, queue),
                Some(status).filter(|_| queue.open_commit.as_ref() == Some(commit)),
            )
            .await?;
        }
        for (commit, page, status) in in_stages(name, queue) {
            self.tell(forge, commit, None, &page, status).await?;
        }
        let (end, description) = match queue.fleet {
            Some(_) => ("has reached every member", "applied"),
            None => ("has left the queue, and changed nothing", "no change"),
        };
        let is_gone =
            |commit: &&String| queue.phase == Phase::Synced && queue.queue.iter().all(|it| it.commit != **commit);
        for commit in self.unfinished.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
            let mut page = Page::default();
            page.paragraph(format!("### {}: {} {end}", code(name), text::short(&commit)));
            let status = self.unfinished.get(&commit).and_then(|told| told.status.as_ref());
            self.tell(
                forge,
                &commit,
                None,
                &page,
                status.map(|_| Status { state: State::Success, description: description.into() }),
            )
            .await?;
            self.unfinished.remove(&commit);
        }
        Ok(false)
    }

    /// Only a commit that has a status of its own is reason to begin a comment; one that merely waits may be for another GitSync.
    async fn tell(
        &mut self,
        forge: &Forge,
        commit: &str,
        pull: Option<u64>,
        page: &Page,
        status: Option<Status>,
    ) -> Result<()> {
        let (destination, Some(id)) = (&self.subscription.destination, commit_id(commit)) else { return Ok(()) };
        let (old, text) = (self.unfinished.get(commit), page.cut_to(usize::MAX));
        if old.is_some_and(|old| old.text == text) {
            return Ok(());
        }
        let pull = match pull.or(old.and_then(|old| old.pull)) {
            None => forge
                .merged_pull(self.remote, destination.config.spec.branch.as_deref(), id)
                .await?
                .map(|pull| pull.number),
            known => known,
        };
        // A forge keeps every status, so progress does not make a new one.
        let is_news = |new: &&Status| {
            new.state != State::Pending
                || old.and_then(|old| old.status.as_ref()).is_none_or(|old| old.state != new.state)
        };
        let posted = match status.as_ref().filter(is_news) {
            Some(status) => forge.set_status(id, &format!("lockstep/{}/sync", destination.config.name), status).await,
            None => Ok(()),
        };
        let said = match pull {
            Some(number) => forge.say(destination, number, commit, page, status.is_some()).await,
            None => Ok(()),
        };
        // A locked pull request or a force-pushed commit must not keep later reports back. A token without rights loses none.
        for error in [posted, said].into_iter().filter_map(Result::err) {
            if !forge.is_lost_cause(&error).await {
                return Err(error);
            }
            tracing::warn!(gitsync = destination.config.name, %error, "a report is refused");
        }
        // A status that was set has to be ended, even if later news brings none.
        let status = status.or(self.unfinished.remove(commit).and_then(|old| old.status));
        self.unfinished.insert(commit.into(), Told { pull, text, status });
        Ok(())
    }
}
