//! Pushes the records to Git notes, in the background, so that a remote that is away holds up no commit.

use super::{Result, Scope};
use crate::backoff::Backoff;
use crate::git::{self, Remote};
use crate::json::Json;
use crate::ledger::notes::{self, State};
use crate::ledger::{Anchor, Head, records};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

const RECORDS_A_PUSH: u64 = 200;

#[derive(Clone, Default)]
pub struct Progress {
    /// The newest record in the notes.
    pub noted: u64,
    /// The end of the chain at the latest attempt.
    tried: Option<u64>,
    pub error: Option<String>,
}

pub struct Scribe {
    /// With the ledger's oldest record as `start`, and no operations.
    due: watch::Sender<State>,
    progress: watch::Receiver<Progress>,
    _task: AbortOnDropHandle<()>,
}

fn state_of(head: &Head) -> State {
    State {
        start: head.expired.clone(),
        end: head.end(),
        applied: head.applied,
        pins: head.applied_pins().clone(),
        ..State::default()
    }
}

impl Scribe {
    pub fn start(scope: Scope, remote: Arc<Remote>, head: &Head, noted: u64, wake: Arc<Notify>) -> Self {
        let (due, mut wanted) = watch::channel(state_of(head));
        let (told, progress) = watch::channel(Progress { noted, ..Progress::default() });
        let task = async move {
            let mut backoff = Backoff::up_to(Duration::from_secs(60));
            loop {
                let state = wanted.borrow_and_update().clone();
                let result = catch_up(&scope, &remote, &state).await;
                told.send_modify(|progress| {
                    progress.noted = *result.as_ref().unwrap_or(&progress.noted);
                    progress.error = result.as_ref().err().map(|error| format!("cannot push the notes: {error}"));
                    progress.tried = Some(state.end.sequence);
                });
                wake.notify_one();
                let pause = if result.is_ok() { Duration::MAX } else { backoff.pause() };
                result.iter().for_each(|_| backoff.reset());
                if let Ok(Err(_)) = tokio::time::timeout(pause, wanted.changed()).await {
                    return;
                }
            }
        };
        Self { due, progress, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    /// Call it only with a head that is stored, and whose records are objects.
    pub fn follow(&self, head: &Head) {
        if self.due.borrow().end.sequence != head.sequence {
            self.due.send_replace(state_of(head));
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Whether it has pushed all that there is, or has tried.
    pub fn is_settled(&self, head: &Head) -> bool {
        self.progress.borrow().tried == Some(head.sequence)
    }
}

/// Returns the newest record in the notes.
async fn catch_up(scope: &Scope, remote: &Remote, wanted: &State) -> Result<u64> {
    let name = notes::reference(&scope.name);
    let mut tip = remote.fetch_once(Some(&name)).await?.tip(Some(&name));
    let mut state = match tip {
        Some(tip) => remote.read(|history| State::read(history, tip)).await?,
        None => State { start: wanted.start.clone(), end: wanted.start.clone(), ..State::default() },
    };
    while state.end != wanted.end && state.end.sequence <= wanted.end.sequence {
        let last = wanted.end.sequence.min(state.end.sequence + RECORDS_A_PUSH);
        let specs = scope.records().specs(state.end.sequence + 1..=last).await?;
        let hash =
            specs.last().filter(|_| last < wanted.end.sequence).map_or(&*wanted.end.hash, |spec| spec.text("hash"));
        let end = Anchor { sequence: last, hash: hash.into() };
        // The notes are the witness, so they never take a chain that does not continue their own.
        if specs.is_empty() || records::check_chain(&specs, &state.end, &end).is_err() {
            let cause = format!("the ledger does not continue {name}; run `{}`", scope.command("verify", ""));
            return Err(git::Error::Refused(cause).into());
        }
        (state.end, state.operations) = (end, scope.memory().of(&scope.name).await?);
        if wanted.applied.is_some() {
            (state.applied, state.pins) = (wanted.applied, wanted.pins.clone());
        }
        let commit = remote.read(|history| state.commit(history, tip, &specs)).await?;
        scope.own.check_fence().await?;
        remote.push(&name, tip, commit).await?;
        tip = Some(commit);
    }
    Ok(state.end.sequence)
}
