//! Tells a merged pull request how its commits fare: progress, gates, and each record.

use super::Result;
use super::client::Forge;
use super::commands::{Choices, Hearing};
use super::dialect::{State, Status, commit_id};
use super::markdown::{Page, code};
use super::statuses::status_name;
use crate::api::{Cursor, GitSyncStatus, Offer, Outcome, Phase, Record};
use crate::model::{CommitId, Time, text};
use crate::reconcile::Subscription;
use crate::source::git::Remote;
use std::collections::HashMap;
use std::sync::Arc;

/// What was last said of a commit that has no final record yet.
struct Told {
    pull: Option<u64>,
    text: String,
    status: Option<Status>,
}

pub struct Outcomes {
    subscription: Subscription,
    remote: Arc<Remote>,
    unfinished: HashMap<String, Told>,
    /// Why the latest status was not set.
    pub refused: Option<String>,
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

/// What to say of each commit that has no final record.
fn progress<'a>(name: &str, queue: &'a GitSyncStatus) -> Vec<(&'a String, Page, Option<Status>)> {
    // A commit that is through in a moment needs no word but its outcome.
    let is_slow = queue.phase != Phase::Applying
        || queue.steps.iter().any(|step| step.started_at.is_some() && step.finished_at.is_none());
    let state = if queue.phase == Phase::Halted { State::Failure } else { State::Pending };
    let describe = |commit: &'a String| {
        let is_open = queue.open_commit.as_ref() == Some(commit);
        (
            commit,
            Page::progress(name, commit, queue),
            is_open.then(|| Status { state, description: queue.message.clone() }),
        )
    };
    let waiting = queue.queue.iter().map(|it| &it.commit).filter(|_| is_slow && queue.open_commit.is_some());
    waiting.map(describe).chain(in_stages(name, queue)).collect()
}

/// What a round has left to do.
#[derive(Clone, Copy, Default)]
pub struct Sequel {
    pub has_more: bool,
    /// A person's command waits for the queue.
    pub has_asked: bool,
}

impl Outcomes {
    pub fn new(subscription: Subscription, remote: Arc<Remote>) -> Self {
        Self { subscription, remote, unfinished: HashMap::new(), refused: None }
    }

    /// Moves the cursor past all that is told.
    pub async fn update(&mut self, forge: &Forge, queue: &GitSyncStatus, cursor: &mut Cursor) -> Result<Sequel> {
        let name = &self.subscription.destination.config.name.clone();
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
            return Ok(Sequel { has_more: true, has_asked: false });
        }
        let (choices, mut sequel) = (Choices::of(queue, &self.subscription), None);
        let pages = progress(name, queue);
        // A queue that has just started says nothing for a moment, and the offer goes on showing.
        let is_replaced = !pages.is_empty() || queue.phase == Phase::Synced;
        for (commit, page, status) in pages {
            match choices.as_ref().filter(|it| it.commit == *commit) {
                Some(choices) => {
                    let offer = cursor.offer.get_or_insert_default();
                    sequel = Some(self.offer(forge, choices, queue, offer, page, status).await?);
                }
                None => drop(self.tell(forge, commit, None, &page, status).await?),
            }
        }
        cursor.offer.iter_mut().filter(|_| is_replaced && sequel.is_none()).for_each(|offer| offer.key.clear());
        self.end_those_gone(forge, queue).await?;
        Ok(sequel.unwrap_or_default())
    }

    async fn offer(
        &mut self,
        forge: &Forge,
        choices: &Choices<'_>,
        queue: &GitSyncStatus,
        offer: &mut Offer,
        mut page: Page,
        status: Option<Status>,
    ) -> Result<Sequel> {
        let (subscription, commit) = (self.subscription.clone(), &choices.commit);
        let Some(pull) = self.pull_of(forge, commit).await? else {
            return self.tell(forge, commit, None, &page, status).await.map(|_| Sequel::default());
        };
        let hearing = Hearing::open(choices, forge, &subscription, pull).await?;
        let heard = hearing.hear(offer).await;
        hearing.show(&mut page, offer, queue);
        if offer.key.is_empty() {
            // It is written again if someone has changed or deleted the comment.
            self.unfinished.get_mut(commit).into_iter().for_each(|told| told.text.clear());
        }
        let status = status.or(Some(Status { state: State::Pending, description: queue.message.clone() }));
        let since = self.tell(forge, commit, Some(pull), &page, status).await?.filter(|_| offer.key.is_empty());
        Ok(Sequel { has_more: since.is_some_and(|since| hearing.begin(offer, since)), has_asked: heard? })
    }

    /// Ends the reports of commits that have left the queue without a record.
    async fn end_those_gone(&mut self, forge: &Forge, queue: &GitSyncStatus) -> Result<()> {
        let (end, description) = match queue.fleet {
            Some(_) => ("has reached every member", "applied"),
            None => ("has left the queue, and changed nothing", "no change"),
        };
        let is_gone =
            |commit: &&String| queue.phase == Phase::Synced && queue.queue.iter().all(|it| it.commit != **commit);
        for commit in self.unfinished.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
            let (mut page, name) = (Page::default(), &self.subscription.destination.config.name);
            page.paragraph(format!("### {}: {} {end}", code(name), text::short(&commit)));
            let status = self.unfinished.get(&commit).and_then(|told| told.status.as_ref());
            let status = status.map(|_| Status { state: State::Success, description: description.into() });
            self.tell(forge, &commit, None, &page, status).await?;
            self.unfinished.remove(&commit);
        }
        Ok(())
    }

    async fn pull_of(&self, forge: &Forge, commit: &str) -> Result<Option<u64>> {
        let branch = self.subscription.destination.config.spec.branch.as_deref();
        match (self.unfinished.get(commit).and_then(|old| old.pull), commit_id(commit)) {
            (None, Some(id)) => Ok(forge.merged_pull(&self.remote, branch, id).await?.map(|pull| pull.number)),
            (known, _) => Ok(known),
        }
    }

    /// Only a commit that has a status of its own is reason to begin a comment; one that merely waits may be for another GitSync.
    /// Returns since when the comment reads so, if it was looked at.
    async fn tell(
        &mut self,
        forge: &Forge,
        commit: &str,
        pull: Option<u64>,
        page: &Page,
        status: Option<Status>,
    ) -> Result<Option<Time>> {
        let (destination, Some(id)) = (&self.subscription.destination, commit_id(commit)) else { return Ok(None) };
        let (old, text) = (self.unfinished.get(commit), page.cut_to(usize::MAX));
        if old.is_some_and(|old| old.text == text) {
            return Ok(None);
        }
        let pull = if pull.is_some() { pull } else { self.pull_of(forge, commit).await? };
        // A forge keeps every status, so progress does not make a new one.
        let is_news = |new: &&Status| {
            new.state != State::Pending
                || old.and_then(|old| old.status.as_ref()).is_none_or(|old| old.state != new.state)
        };
        if let Some(status) = status.as_ref().filter(is_news) {
            let name = format!("{}/sync", status_name(&destination.config));
            self.refused = match async { forge.set_status(&forge.slots(id, None).await?, &name, status).await }.await {
                // A protected branch may refuse every status, and must not keep the comments back.
                Err(error) if error.is_refusal() => Some(format!("the status of {} is not set: {error}", id.short())),
                set => set.map(|()| None)?,
            };
        }
        let said = match pull {
            Some(number) => forge.say(destination, number, commit, page, status.is_some()).await,
            None => Ok(None),
        };
        let since = match said {
            // A locked pull request must not keep later reports back. A token without rights loses none.
            Err(error) if forge.is_lost_cause(&error).await => {
                tracing::warn!(gitsync = destination.config.name, %error, "a comment is refused");
                None
            }
            said => said?,
        };
        // A status that was set has to be ended, even if later news brings none.
        let status = status.or(self.unfinished.remove(commit).and_then(|old| old.status));
        self.unfinished.insert(commit.into(), Told { pull, text, status });
        Ok(since)
    }
}
