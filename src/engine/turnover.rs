//! A commit's beginning and its ends: which one opens next, and what its failure or its close puts on record.

use super::Result;
use super::follow::Block;
use super::survey::recall;
use super::worker::Worker;
use crate::api::{Outcome, Problem};
use crate::directives::HookPhase;
use crate::git::CommitId;
use crate::ledger::{Failure, Stance};
use crate::object::Key;
use crate::plan::Entry;
use crate::text;

impl Worker {
    /// Returns whether there is a commit to open.
    pub async fn open_next(&mut self) -> Result<bool> {
        let is_stale = self.ledger.head.settings != Some(self.scope.settings().digest());
        let applied = self.ledger.head.applied;
        let folder = match applied {
            Some(applied) if self.branch.queue().len() > 0 => self.source.folder(applied).await?,
            _ => None,
        };
        let next = loop {
            let Some(next) = self.branch.queue().next() else { break applied.filter(|_| is_stale) };
            let is_named = self.ledger.head.pins.commits().any(|it| it == next) || !self.ledger.head.moved.is_empty();
            let is_last = self.branch.queue().len() == 1;
            let is_outside = self.source.folder(next).await? == folder && (folder.is_some() || !is_last);
            let is_from_start = applied.is_some() || self.ledger.head.from_root;
            if !is_outside || is_named || !is_from_start || (is_stale && applied.is_some()) {
                break Some(next);
            }
            self.branch.pass(next);
            self.branch.passed = Some(next);
        };
        let Some(next) = next else {
            // Whoever asked for a refresh is waiting to see the tip in the status.
            let observed = self.sync.status.as_ref().and_then(|status| status.observed_refresh.as_ref());
            if observed != self.branch.refresh.as_ref() {
                self.ledger.head.applied = self.branch.passed.take().or(applied);
            }
            return Ok(false);
        };
        if applied.is_none() && !self.ledger.head.from_root {
            let requests = self.unfinished_requests(next).await?;
            if !requests.is_empty() {
                self.block = Some(Block::FirstSync(next, text::list(requests.iter().map(Key::name))));
                return Ok(false);
            }
        }
        // Under other settings, the applied commit may hold operations that never had a turn here.
        let is_new_ground = match applied.filter(|_| is_stale && self.ledger.head.settings.is_some()) {
            Some(applied) => applied == next || !self.unfinished_requests(applied).await?.is_empty(),
            None => false,
        };
        let commit = self.commit(next).await?;
        let head = &mut self.ledger.head;
        head.begin(&commit);
        let is_unknown_ground = (applied.is_none() && !head.from_root) || is_new_ground;
        head.open.iter_mut().filter(|_| is_unknown_ground).for_each(|open| open.stance = Stance::Ask);
        self.active = None;
        Ok(true)
    }

    pub async fn unfinished_requests(&mut self, commit: CommitId) -> Result<Vec<Key>> {
        let tree = self.source.tree(commit).await?;
        let mut requests: Vec<_> = tree.objects.keys().filter(|key| key.is_request()).cloned().collect();
        let remembered = recall(&self.scope, requests.clone()).await?;
        requests.retain(|key| !remembered.get(key).is_some_and(|it| it.state.is_finished()));
        Ok(requests)
    }

    pub fn fail(&mut self, failure: Failure) {
        let head = &mut self.ledger.head;
        let Some(open) = &mut head.open else { return };
        open.story.has_halted = true;
        if let Some(earlier) = open.failure.as_mut().filter(|earlier| earlier.is_like(&failure)) {
            return *earlier = failure;
        }
        let cause = failure.problems.first().map(Problem::to_string).unwrap_or_default();
        tracing::info!(gitsync = self.scope.name, commit = open.commit.short(), cause, "halted");
        open.failure = Some(failure);
        open.unapproved.clear();
        open.hooks.retain(|run| run.phase != HookPhase::SyncFail);
        (open.stuck, open.cancelled) = Default::default();
        let record = open.record(open.outcome_of_failure());
        head.ticket += 1;
        head.append(&self.scope.name, record);
        self.upkeep.hurry();
    }

    pub fn close(&mut self) {
        let (head, active) = (&mut self.ledger.head, self.active.take());
        if let Some(open) = head.open.as_mut().filter(|open| !open.urgent.is_empty()) {
            return open.urgent.clear();
        }
        let Some(active) = active else { return };
        let Some(open) = head.open.take() else { return };
        let story = &open.story;
        if open.written
            || story.skipped
            || story.has_halted
            || !story.moved_up.is_empty()
            || !head.interventions.is_empty()
        {
            let outcome = if story.skipped { Outcome::Skipped } else { Outcome::Applied };
            tracing::info!(gitsync = self.scope.name, commit = open.commit.short(), ?outcome, "finished");
            head.append(&self.scope.name, open.record(outcome));
        }
        head.pins.reach(open.commit);
        head.releases.clear();
        head.ticket += 1;
        head.note_applied(open.commit, active.rendering);
        self.source.stand_at(head);
        for hook in active.desired.objects.values().filter(|object| !object.hook.is_empty()) {
            let mut entry = Entry::default();
            entry.settle(hook);
            self.ledger.set(&hook.key, Some(entry));
        }
        // A jump's own pins end here, so what it wanted is not quite what goes with the commit.
        self.baseline = Some(active.desired).filter(|_| open.order.is_empty());
        self.branch.pass(open.commit);
        self.vetting.forget(open.commit);
        self.branch.passed = None;
        self.drift.look_at_skipped();
        self.upkeep.hurry();
    }
}
