//! `sync --from notes`: takes the records and the memory of operations back from the notes.

use crate::api::OnTheWay;
use crate::destination::each;
use crate::ledger::Ledger;
use crate::ledger::notes::{self, Notes};
use crate::maintenance::{Retention, notes_tip};
use crate::model::{CommitId, Json, Key, text};
use crate::prepare::requests_on;
use crate::queue::Recovery;
use crate::source::git::Refs;
use crate::source::{Result, Source};
use crate::state::chain::{self, Anchor};

type Answer<T> = Result<std::result::Result<T, String>>;

/// Writes all but the head, so a crash before that is stored starts this over. `None` if the ledger lacks nothing.
pub async fn recover_from_notes(
    ledger: &Ledger,
    source: &mut Source,
    refs: &Refs,
    choice: Option<OnTheWay>,
) -> Answer<Option<Recovery>> {
    let (destination, head) = (&source.destination.clone(), ledger.head());
    let name = notes::reference(&destination.config.name);
    let Some(tip) = notes_tip(&destination.config, refs) else {
        return Ok(Err(format!("the repository has no {name}")));
    };
    if ledger.queue().lag_behind_notes().is_none() {
        return Ok(Ok(None));
    }
    let mut notes = source.remote.read(|history| Notes::read(history, tip)).await?;
    if let Err(fault) = notes.check() {
        return Ok(Err(fault));
    }
    if notes.hash_of(head.sequence).is_some_and(|hash| hash != head.hash) {
        return Ok(Err(format!("this cluster's ledger has records that {name} lacks, so they are not of one history")));
    }
    notes.add_recorded_operations();
    let start = start_of(&notes, source).await?;
    let unsure = match unsure_requests(&notes, start, source, refs).await? {
        Ok(unsure) => unsure,
        Err(objection) => return Ok(Err(objection)),
    };
    if choice.is_none() && !unsure.is_empty() {
        let names = text::list(unsure.iter().map(|(key, _)| key.name()));
        return Ok(Err(format!("operations after the last note may have run ({names}); add --run-ops or --skip-ops")));
    }

    let memory = ledger.memory();
    for noted in each(notes.state.operations.clone(), |operation| memory.note(operation, |_| true)).await {
        noted?;
    }
    for (key, commit) in unsure.iter().filter(|_| choice == Some(OnTheWay::Skip)) {
        ledger.remember_as_skipped(key, *commit).await?;
    }
    let start = match start {
        Some(start) => Some(source.commit(start).await?),
        None => None,
    };
    let (expired, packed) = store_records(ledger, &Retention::of(&destination.config.spec), &notes).await?;
    Ok(Ok(Some(Recovery { start, pins: notes.state.pins, end: notes.state.end, expired, packed })))
}

/// The applied commit may be another folder's, which policy never had to pass. So the last one on record counts.
async fn start_of(notes: &Notes, source: &Source) -> Result<Option<CommitId>> {
    let Some((applied, recorded)) = notes.state.applied.zip(notes.last_applied()) else {
        return Ok(notes.state.applied);
    };
    let follows =
        source.remote.read(|history| Ok(history.has(applied) && history.contains(applied, recorded)?)).await?;
    Ok(Some(if follows && source.folder(applied).await? == source.folder(recorded).await? {
        recorded
    } else {
        applied
    }))
}

/// The operations that may have run without their note, each with its commit.
async fn unsure_requests(
    notes: &Notes,
    start: Option<CommitId>,
    source: &mut Source,
    refs: &Refs,
) -> Answer<Vec<(Key, CommitId)>> {
    let destination = &source.destination.clone();
    let Some(tip) = refs.tip(destination.config.spec.branch.as_deref()) else {
        return Ok(Err("there is no such branch".into()));
    };
    let Some(start) = start else { return Ok(Ok(Vec::new())) };
    let later =
        source.remote.read(|history| if history.has(start) { history.after(Some(start), tip) } else { Ok(None) });
    let Some(later) = later.await? else {
        return Ok(Err(format!("the branch no longer has {}, where the notes end; put it back", start.short())));
    };
    let applied = source.desired(start, &notes.state.pins).await?.objects;
    let is_finished = |key: &Key| {
        notes
            .state
            .operations
            .iter()
            .any(|it| it.state.is_finished() && it.namespace == key.namespace() && it.name == key.name())
    };
    let mut unsure = requests_on(destination, source, &later).await?;
    unsure.retain(|(key, _)| !is_finished(key) && !applied.contains_key(key));
    Ok(Ok(unsure))
}

/// Returns the newest record that stays out of the cluster, and the newest that is packed.
async fn store_records(ledger: &Ledger, retention: &Retention, notes: &Notes) -> Result<(Anchor, u64)> {
    let (head, store) = (ledger.head(), ledger.records());
    let new: Vec<_> = notes.specs.iter().filter(|spec| chain::sequence(spec) > head.sequence).cloned().collect();
    let (old, recent) = new.split_at(new.len().saturating_sub(usize::try_from(retention.kept).unwrap_or(usize::MAX)));
    let old = if retention.leaves_old_ones_to_notes { &[] } else { old };
    for pack in old.chunks(100) {
        store.pack(pack).await?;
    }
    for is_ours in each(recent.to_vec(), |spec| store.create(spec)).await {
        if !is_ours? {
            let cause = "the cluster has other records than the notes; delete its CommitRecords, and restore again";
            return Err(crate::destination::Error::refusal(cause).into());
        }
    }
    let first = old.first().or(recent.first()).filter(|first| chain::sequence(first) > head.sequence + 1);
    let expired =
        first.map(|first| Anchor { sequence: chain::sequence(first) - 1, hash: first.text("previous").into() });
    Ok((
        expired.unwrap_or(head.expired.clone()),
        old.last().filter(|_| head.packed >= head.sequence).map_or(head.packed, chain::sequence),
    ))
}
