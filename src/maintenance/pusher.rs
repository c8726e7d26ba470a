//! Pushes the records to Git notes, in the background, so that a remote that is away holds up no commit.

use crate::destination::Destination;
use crate::ledger::Memory;
use crate::ledger::notes::{self, State};
use crate::ledger::records::Records;
use crate::model::{CommitId, Json};
use crate::source::Result;
use crate::source::git::{self, Refs, Remote};
use crate::state::chain::{self, Anchor};
use crate::state::{Config, Head};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

const RECORDS_A_PUSH: u64 = 200;

#[derive(Clone, Default)]
pub struct Pushed {
    /// The newest record in the notes.
    pub noted: u64,
    /// The end of the chain at the latest attempt.
    tried: Option<u64>,
    pub error: Option<String>,
}

pub struct NotePusher {
    /// With the ledger's oldest record as `start`, and no operations.
    due: watch::Sender<State>,
    progress: watch::Receiver<Pushed>,
    _task: AbortOnDropHandle<()>,
}

/// The notes' newest commit, if the GitSync has notes.
pub fn notes_tip(config: &Config, refs: &Refs) -> Option<CommitId> {
    refs.tip(Some(&notes::reference(&config.name))).filter(|_| config.spec.notes)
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

impl NotePusher {
    pub fn start(destination: Destination, remote: Arc<Remote>, head: &Head, noted: u64, wake: Arc<Notify>) -> Self {
        let (due, mut wanted) = watch::channel(state_of(head));
        let (told, progress) = watch::channel(Pushed { noted, ..Pushed::default() });
        let task = async move {
            let mut backoff = destination.own.ambient.backoff(60);
            loop {
                let state = wanted.borrow_and_update().clone();
                let result = catch_up(&destination, &remote, &state).await;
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

    pub fn progress(&self) -> Pushed {
        self.progress.borrow().clone()
    }

    /// Whether it has pushed all that there is, or has tried.
    pub fn is_settled(&self, head: &Head) -> bool {
        self.progress.borrow().tried == Some(head.sequence)
    }
}

/// Returns the newest record in the notes.
async fn catch_up(destination: &Destination, remote: &Remote, wanted: &State) -> Result<u64> {
    let name = notes::reference(&destination.config.name);
    let mut tip = remote.fetch_once(Some(&name)).await?.tip(Some(&name));
    let mut state = match tip {
        Some(tip) => remote.read(|history| State::read(history, tip)).await?,
        None => State { start: wanted.start.clone(), end: wanted.start.clone(), ..State::default() },
    };
    while state.end != wanted.end && state.end.sequence <= wanted.end.sequence {
        let last = wanted.end.sequence.min(state.end.sequence + RECORDS_A_PUSH);
        let specs = Records::of(destination).specs(state.end.sequence + 1..=last).await?;
        let hash =
            specs.last().filter(|_| last < wanted.end.sequence).map_or(&*wanted.end.hash, |spec| spec.text("hash"));
        let end = Anchor { sequence: last, hash: hash.into() };
        // The notes are the witness, so they never take a chain that does not continue their own.
        if specs.is_empty() || chain::check_chain(&specs, &state.end, &end).is_err() {
            let cause =
                format!("the ledger does not continue {name}; run `{}`", destination.config.command("verify", ""));
            return Err(git::Error::Refused(cause).into());
        }
        (state.end, state.operations) = (end, Memory::of(destination).run_by(&destination.config.name).await?);
        if wanted.applied.is_some() {
            (state.applied, state.pins) = (wanted.applied, wanted.pins.clone());
        }
        let commit = remote.read(|history| state.commit(history, tip, &specs, destination.now())).await?;
        destination.own.check_fence().await?;
        remote.push(&name, tip, commit).await?;
        tip = Some(commit);
    }
    Ok(state.end.sequence)
}
