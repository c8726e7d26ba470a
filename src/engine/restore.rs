//! The ledger against its notes: halting when it is behind them, taking it back from them, and packing old records.

use super::intervene::Answer;
use super::jump::requests_on;
use super::scribe::Scribe;
use super::worker::Worker;
use super::{Result, each};
use crate::api::{Fate, OnTheWay};
use crate::git::CommitId;
use crate::json::Json;
use crate::ledger::notes::{self, Notes, State};
use crate::ledger::{Anchor, Stance, records};
use crate::object::Key;
use crate::text;

const KEPT_RECORDS: u64 = 1000;

#[derive(Default)]
pub struct Noting {
    pub scribe: Option<Scribe>,
    /// The notes' commit that was last read, and the number of their newest record.
    seen: Option<(CommitId, u64)>,
}

impl Worker {
    fn notes_tip(&self) -> Option<CommitId> {
        self.branch.refs.tip(Some(&notes::reference(&self.scope.name))).filter(|_| self.scope.spec.notes)
    }

    pub async fn look_at_notes(&mut self) -> Result<()> {
        self.noting.seen = match (self.notes_tip(), self.noting.seen) {
            (Some(tip), Some(seen)) if seen.0 == tip => Some(seen),
            (Some(tip), _) => {
                Some((tip, self.source.remote.read(|history| State::read(history, tip)).await?.end.sequence))
            }
            (None, _) => None,
        };
        Ok(())
    }

    /// How many records the notes have, if that is more than the ledger has.
    pub fn lag_behind_notes(&self) -> Option<u64> {
        self.noting.seen.map(|(_, noted)| noted).filter(|noted| *noted > self.ledger.head.sequence)
    }

    pub fn take_notes(&mut self) {
        if self.scope.spec.notes && self.lag_behind_notes().is_none() && self.ledger.head.outbox.is_empty() {
            let (head, noted) = (&self.ledger.head, self.sync.status.as_ref().map_or(0, |status| status.noted));
            let start =
                || Scribe::start(self.scope.clone(), self.source.remote.clone(), head, noted, self.inbox.wake.clone());
            self.noting.scribe.get_or_insert_with(start).follow(head);
        }
    }

    fn kept_records(&self) -> u64 {
        Some(self.scope.spec.keep_records.unwrap_or(KEPT_RECORDS)).filter(|kept| *kept > 0).unwrap_or(u64::MAX)
    }

    /// Whether the GitSync asks for old records to be left to the notes.
    fn drops_records(&self) -> bool {
        self.scope.spec.notes && self.scope.spec.keep_records.is_some()
    }

    /// Old records are packed a tenth at a time. One that is left to the notes stays until it is in them.
    pub async fn tidy_records(&mut self) -> Result<()> {
        let (head, kept) = (&self.ledger.head, self.kept_records());
        let last = head.sequence.saturating_sub(kept);
        if self.drops_records() {
            let last = last.min(self.noting.scribe.as_ref().map_or(0, |scribe| scribe.progress().noted));
            if last > head.expired.sequence.saturating_add(kept / 10) {
                self.ledger.expire(last).await?;
            }
            return Ok(());
        }
        while last > self.ledger.head.packed.max(self.ledger.head.expired.sequence).saturating_add(kept / 10) {
            self.ledger.pack(last).await?;
        }
        Ok(())
    }

    /// `sync --from notes`.
    pub async fn restore(&mut self, operations: Option<OnTheWay>) -> Result<Answer> {
        let name = notes::reference(&self.scope.name);
        let Some(tip) = self.notes_tip() else { return Ok(Err(format!("the repository has no {name}"))) };
        if self.lag_behind_notes().is_none() {
            return Ok(Ok(()));
        }
        let (mut notes, head) =
            (self.source.remote.read(|history| Notes::read(history, tip)).await?, &self.ledger.head);
        if let Err(fault) = notes.check() {
            return Ok(Err(fault));
        }
        if notes.hash_of(head.sequence).is_some_and(|hash| hash != head.hash) {
            return Ok(Err(format!(
                "this cluster's ledger has records that {name} lacks, so they are not of one history"
            )));
        }
        notes.add_recorded_operations();
        // The applied commit may be another folder's, which policy never had to pass.
        if let Some((applied, recorded)) = notes.state.applied.zip(notes.last_applied())
            && self
                .source
                .remote
                .read(|history| Ok(history.has(applied) && history.contains(applied, recorded)?))
                .await?
            && self.source.folder(applied).await? == self.source.folder(recorded).await?
        {
            notes.state.applied = Some(recorded);
        }
        let (start, later) = match self.way_from_notes(&notes.state).await? {
            Ok(way) => way,
            Err(objection) => return Ok(Err(objection)),
        };
        let is_finished = |key: &Key| {
            notes
                .state
                .operations
                .iter()
                .any(|it| it.state.is_finished() && it.namespace == key.namespace() && it.name == key.name())
        };
        let applied = match start {
            Some(start) => self.source.desired(start, &notes.state.pins).await?.objects,
            None => Default::default(),
        };
        let mut unsure = requests_on(&self.scope, &mut self.source, &later).await?;
        unsure.retain(|(key, _)| !is_finished(key) && !applied.contains_key(key));
        if operations.is_none() && !unsure.is_empty() {
            let names = text::list(unsure.iter().map(|(key, _)| key.name()));
            return Ok(Err(format!(
                "operations after the last note may have run ({names}); add --run-ops or --skip-ops"
            )));
        }

        // The head moves last, so a crash before that starts this over.
        let (memory, noted) = (self.scope.memory(), notes.state.operations.clone());
        each(noted, |operation| memory.note(operation, |_| true))
            .await
            .into_iter()
            .collect::<crate::cluster::Result<Vec<_>>>()?;
        for (key, commit) in unsure.iter().filter(|_| operations == Some(OnTheWay::Skip)) {
            self.remember(key, Fate::Skipped, *commit).await?;
        }
        let commit = match start {
            Some(start) => Some(self.commit(start).await?),
            None => None,
        };
        self.adopt_chain(&notes).await?;
        let head = &mut self.ledger.head;
        (head.open, head.settings, head.suspended, head.pins) = (None, None, None, notes.state.pins);
        (head.moved, head.releases, head.restored) = Default::default();
        head.ticket += 1;
        if let Some(commit) = commit {
            head.begin(&commit);
            // Its requests have all had their turn.
            head.open.iter_mut().for_each(|open| open.stance = Stance::Skip);
        }
        (self.baseline, self.active, self.block) = (None, None, None);
        self.branch.relocate();
        Ok(Ok(()))
    }

    /// The commit that the notes call applied, and those that follow it.
    async fn way_from_notes(
        &self,
        state: &State,
    ) -> Result<std::result::Result<(Option<CommitId>, Vec<CommitId>), String>> {
        let Some(tip) = self.branch.refs.tip(self.scope.spec.branch.as_deref()) else {
            return Ok(Err("there is no such branch".into()));
        };
        let Some(applied) = state.applied else { return Ok(Ok((None, Vec::new()))) };
        let later = self
            .source
            .remote
            .read(|history| if history.has(applied) { history.after(Some(applied), tip) } else { Ok(None) });
        let lost = || format!("the branch no longer has {}, where the notes end; put it back", applied.short());
        Ok(later.await?.map(|later| (Some(applied), later)).ok_or_else(lost))
    }

    async fn adopt_chain(&mut self, notes: &Notes) -> Result<()> {
        let (end, known, store) = (notes.state.end.clone(), self.ledger.head.sequence, self.scope.records());
        let new: Vec<_> = notes.specs.iter().filter(|spec| records::sequence(spec) > known).cloned().collect();
        let (old, recent) =
            new.split_at(new.len().saturating_sub(usize::try_from(self.kept_records()).unwrap_or(usize::MAX)));
        let old = if self.drops_records() { &[] } else { old };
        for pack in old.chunks(100) {
            store.pack(pack).await?;
        }
        let created = each(recent.to_vec(), |spec| store.create(spec)).await;
        if created.into_iter().collect::<crate::cluster::Result<Vec<_>>>()?.contains(&false) {
            let cause = "the cluster has other records than the notes; delete its CommitRecords, and restore again";
            return Err(crate::cluster::Error::refusal(cause).into());
        }
        let head = &mut self.ledger.head;
        if let Some(first) = old.first().or(recent.first()).filter(|first| records::sequence(first) > known + 1) {
            head.expired = Anchor { sequence: records::sequence(first) - 1, hash: first.text("previous").into() };
        }
        head.packed = old.last().filter(|_| head.packed >= known).map_or(head.packed, records::sequence);
        (head.sequence, head.hash) = (end.sequence, end.hash);
        Ok(())
    }
}
