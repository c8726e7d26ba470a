//! Moves fixes up, and has failed work run again.

use super::Result;
use super::fix::{self, Correction, Later, Lift, Situation};
use super::steps::Gate;
use super::worker::Worker;
use crate::api::{Move, MoveCause, Problem, Time};
use crate::cluster::Resource;
use crate::git::CommitId;
use crate::json::Json;
use crate::ledger::{Head, HookState, Open, Timing};
use crate::object::{Key, Object, Objects};
use crate::plan::{Content, Deletion, Means, Pin, Step, Until, is_within};
use crate::rollout::Stage;
use std::collections::BTreeSet;

static NO_OBJECTS: Objects = Objects::new();
static NO_FILES: BTreeSet<String> = BTreeSet::new();

fn moved_up(open: &Open) -> BTreeSet<String> {
    open.story.moved_up.iter().map(|moved| moved.commit.clone()).collect()
}

fn written_name(request: &Object) -> &str {
    Some(request.body.text("metadata.generateName")).filter(|it| !it.is_empty()).unwrap_or(request.key.name())
}

impl Head {
    /// Clears the failure, and has the work at fault start again. Only a person repeats work whose outcome is unknown.
    pub(super) fn try_again(&mut self, by_person: bool) {
        let Some(open) = &mut self.open else { return };
        let failure = open.failure.take().filter(|failure| !failure.in_checks);
        let was_failure = failure.is_some();
        let at_fault: BTreeSet<Key> =
            failure.into_iter().flat_map(|it| it.keys).chain(std::mem::take(&mut open.stuck)).collect();
        // A hook that is only late goes on; one that failed or cannot start is made anew.
        open.hooks.retain(|run| {
            !at_fault.contains(&run.key)
                || run.state == HookState::Done
                || (run.state == HookState::Created && was_failure)
        });
        open.unapproved.clear();
        open.recreate.extend(at_fault.iter().filter(|key| key.is("batch", "Job") || key.is("", "Pod")).cloned());
        let may_repeat = |run: &crate::ops::Run| run.ending.is_some() && (by_person || !run.is_unknown());
        self.firing.take_if(|firing| firing.failure.is_some() && !firing.is_running());
        let mut restarts = Vec::new();
        for (key, operation) in
            self.operations.iter_mut().filter(|(key, it)| at_fault.contains(key) && may_repeat(&it.run))
        {
            operation.run.again = true;
            restarts
                .extend(self.holds.iter().filter(|(_, it)| it.restarted_by.as_ref() == Some(key)).map(|(key, _)| key));
        }
        self.releases.retain(|key, rolling| {
            let check_may_repeat = rolling.check.as_ref().is_none_or(|run| run.ending.is_none() || may_repeat(run));
            if !(at_fault.contains(key) || restarts.contains(&key))
                || !rolling.release.is_stopped()
                || !check_may_repeat
            {
                return true;
            }
            rolling.check = None;
            rolling.release.enter(Stage::Updating, Time::now());
            // After a rollback it starts from the first batch.
            rolling.release.abandoned.is_none()
        });
        self.ticket += 1;
    }
}

impl Worker {
    pub fn situation(&self) -> Option<Situation<'_>> {
        let (open, active) = self.ledger.head.open.as_ref().zip(self.active.as_ref())?;
        let mut operations: Vec<_> = active.remaining().iter().filter_map(Step::runs).collect();
        if !active.desired.problems.is_empty() {
            // There is no plan, so any request that the inventory lacks may be waiting.
            let is_new =
                |key: &Key| key.is_request() && self.ledger.inventory().get(key).is_none_or(|entry| entry.dirty);
            operations = active.desired.objects.iter().filter(|(key, _)| is_new(key)).map(|(_, it)| it).collect();
        }
        Some(Situation {
            wanted: &active.desired.objects,
            pins: &self.ledger.head.pins,
            operations,
            unknown: self.ledger.head.unknown_work().collect(),
            applied: self.baseline.as_ref().map_or(&NO_OBJECTS, |baseline| &baseline.objects),
            keys_at_fault: open.failure.as_ref().map_or(&open.stuck, |failure| &failure.keys),
            suspects: open.failure.as_ref().map_or(&open.suspects, |failure| &failure.suspects),
            files_at_fault: open.failure.as_ref().map_or(&NO_FILES, |failure| &failure.files),
            in_checks: open.failure.as_ref().is_some_and(|failure| failure.in_checks),
        })
    }

    /// Moves one later commit up, if one should. Returns whether it did.
    pub async fn mend(&mut self) -> Result<bool> {
        let (Some(open), Some(active)) = (&self.ledger.head.open, &self.active) else { return Ok(false) };
        let is_at_fault = open.failure.is_some() || !open.stuck.is_empty();
        // Work that is really running is not torn out from under a database.
        let is_operating =
            !is_at_fault && active.wait.as_ref().map_or(self.ledger.head.is_operating(), |wait| wait.is_operating);
        let gate = active.wait.as_ref().and_then(|wait| wait.gate.clone());
        if is_operating || self.later_ids().is_empty() {
            return Ok(false);
        }
        self.active.iter_mut().for_each(|active| active.barred_fix = None);
        for (index, cause) in self.declared_fixes().await? {
            let queue = self.later(index + 1).await?;
            let lift = self.situation().map(|it| it.whole(&queue, index, false)).unwrap_or_default();
            if self.may_move(&queue, index, &lift).await? {
                return self.move_up(&queue, index, &lift, cause).await.map(|()| true);
            }
        }
        if let Some(gate) = gate {
            return self.confirm(&gate).await;
        }
        let queue = self.later(if is_at_fault { usize::MAX } else { 0 }).await?;
        let mut first = 0;
        let blocked = loop {
            match self.situation().and_then(|situation| situation.correction(&queue, first)) {
                Some(Correction::Moves(index, lift)) if self.may_move(&queue, index, &lift).await? => {
                    return self.move_up(&queue, index, &lift, MoveCause::Correction).await.map(|()| true);
                }
                Some(Correction::Moves(index, _)) => first = index + 1,
                Some(Correction::Blocked(index)) => break Some(queue[index].commit.id),
                None => break None,
            }
        };
        self.active.iter_mut().for_each(|active| active.blocked_fix = blocked);
        Ok(false)
    }

    async fn may_move(&mut self, queue: &[Later], index: usize, lift: &Lift) -> Result<bool> {
        let Some(objection) = self.objection_to_move(index, lift).await? else { return Ok(true) };
        let problem = Problem::new(format!("{} cannot move up: {objection}", queue[index].commit.id.short()), "");
        self.active.iter_mut().for_each(|active| active.barred_fix = Some(problem.clone()));
        Ok(false)
    }

    async fn declared_fixes(&mut self) -> Result<Vec<(usize, MoveCause)>> {
        let Some((open, moved)) = self.ledger.head.open.as_ref().map(|open| (open.commit, moved_up(open))) else {
            return Ok(Vec::new());
        };
        let (mut mended, mut fixes) = (vec![self.commit(open).await?], Vec::new());
        for (index, id) in self.later_ids().into_iter().enumerate() {
            let commit = self.commit(id).await?;
            if moved.contains(&id.to_string()) {
                mended.push(commit);
            } else if let Some(cause) = fix::declared_cause(&commit, &mended) {
                fixes.push((index, cause));
            }
        }
        Ok(fixes)
    }

    async fn confirm(&mut self, gate: &Gate) -> Result<bool> {
        let Gate::Batch { owner: Some(owner), workload, batch } = gate else { return Ok(false) };
        let queue = self.later(usize::MAX).await?;
        let moved = self.ledger.head.open.as_ref().map(moved_up).unwrap_or_default();
        let Some(index) = fix::confirmation(&queue, &moved, owner, workload, *batch) else {
            return Ok(false);
        };
        if !self.may_move(&queue, index, &Lift::default()).await? {
            return Ok(false);
        }
        let commit = queue[index].commit.id;
        self.note_move(commit, MoveCause::Confirmation, format!("confirmBatchNum {batch} of {owner}"));
        Ok(self.open_gate(&format!("confirmed by {}", commit.short())))
    }

    /// Returns whether the queue was at a gate.
    pub fn open_gate(&mut self, how: &str) -> bool {
        let head = &mut self.ledger.head;
        if let Some(open) = head.open.as_mut().filter(|open| !open.unapproved.is_empty()) {
            open.approved.extend(std::mem::take(&mut open.unapproved));
            head.ticket += 1;
            self.active.iter_mut().for_each(|active| active.wait = None);
            return true;
        }
        let at_gate = |rolling: &&mut crate::ledger::Rolling| rolling.release.stage == Stage::Gate;
        let waiting = self.active.as_ref().and_then(|active| active.wait.as_ref()?.gate.as_ref());
        let releases = head.releases.iter_mut().filter(|(key, _)| {
            waiting.is_none_or(|gate| matches!(gate, Gate::Batch { workload, .. } if workload == *key))
        });
        let Some(rolling) = releases.map(|(_, rolling)| rolling).find(at_gate) else { return false };
        rolling.release.say(how.into());
        rolling.release.open_gate(Time::now());
        head.ticket += 1;
        self.active.iter_mut().flat_map(|active| &mut active.wait).for_each(|wait| wait.gate = None);
        true
    }

    fn note_move(&mut self, commit: CommitId, cause: MoveCause, what: String) {
        let head = &mut self.ledger.head;
        let Some(open) = &mut head.open else { return };
        tracing::info!(
            gitsync = self.scope.name,
            commit = commit.short(),
            into = open.commit.short(),
            what,
            "moves up"
        );
        let moved = Move { commit: commit.to_string(), into: open.commit.to_string(), cause, what };
        open.story.moved_up.push(moved.clone());
        head.moved.push(moved);
    }

    pub async fn move_up(&mut self, queue: &[Later], index: usize, lift: &Lift, cause: MoveCause) -> Result<()> {
        let held_back =
            if cause == MoveCause::Expedite { Vec::new() } else { self.not_yet_due(queue, index, lift).await? };
        let commit = queue[index].commit.id;
        // Being expedited says nothing of the fault, so failed work runs again only if the commit bears on it.
        let bears_on_fault = cause != MoveCause::Expedite
            || self.situation().is_some_and(|it| !it.mending(&queue[index].delta).is_empty());
        let carried = fix::carried(queue, index, lift, &self.ledger.head.pins);
        let along =
            if carried.is_empty() { String::new() } else { format!(", with {}", fix::describe_carried(&carried)) };
        self.note_move(commit, cause, lift.describe() + &along);
        // Their own records are to say why they find less to do.
        let into: String = self.ledger.head.open.iter().map(|open| open.commit.to_string()).collect();
        let passenger = |(id, what): (CommitId, String)| Move {
            commit: id.to_string(),
            into: into.clone(),
            cause,
            what: format!("{what}, along with {}", commit.short()),
        };
        self.ledger.head.moved.extend(carried.into_iter().map(passenger));
        let head = &mut self.ledger.head;
        // A pinned file is the fix's whole word on its objects.
        let files =
            queue[index].delta.files.iter().filter(|(file, _)| lift.files.iter().any(|path| is_within(file, path)));
        let is_forward = |pin: &Pin| matches!(pin.until, Until::Reached(until) if queue[..index].iter().any(|it| it.commit.id == until));
        for object in files.flat_map(|(_, file)| &file.objects) {
            head.pins.objects.retain(|key, pin| *key != object.key || !is_forward(pin));
        }
        lift.pin(&mut head.pins, commit);
        head.pins.objects.extend(held_back);
        for (old, new) in &lift.replaced {
            if let Some(mut operation) = head.operations.remove(old) {
                operation.claimed = None;
                head.operations.insert(new.clone(), operation);
            }
            if let Some(open) = &mut head.open {
                open.failure.as_mut().map_or(&mut open.stuck, |failure| &mut failure.keys).insert(new.clone());
            }
        }
        if bears_on_fault {
            head.try_again(false);
        }
        if let Some(open) = &mut head.open {
            // Policy has let the move happen, so it clears a refusal. What it brings must wait for a window like any other.
            if let Some(refusal) = open.story.refusal.take() {
                open.story.warnings.push(format!("policy refused it ({refusal}), and {} cleared that", commit.short()));
                open.admitted = Some(self.scope.spec.policy.rules());
                head.cleared.push((open.commit, commit));
                head.cleared.drain(..head.cleared.len().saturating_sub(100));
            }
            if open.timing == Timing::Begun {
                open.timing = Timing::Unchecked;
            }
            // A step that has failed for good fails again in the new plan.
            (open.failure, open.stuck) = Default::default();
            // Urgent work takes in its own fixes. With a file, there is no telling them from the rest.
            if !open.urgent.is_empty() {
                open.urgent.extend(lift.objects.keys().cloned());
                open.urgent.retain(|_| lift.files.is_empty());
            }
        }
        self.active = None;
        Ok(())
    }

    /// A pinned file may bring requests that only a later commit added to it. Each waits for the first that names it.
    async fn not_yet_due(&self, queue: &[Later], index: usize, lift: &Lift) -> Result<Vec<(Key, Pin)>> {
        let (Some(open), Some(active)) = (&self.ledger.head.open, &self.active) else { return Ok(Vec::new()) };
        let files =
            queue[index].delta.files.iter().filter(|(file, _)| lift.files.iter().any(|path| is_within(file, path)));
        let is_new = |key: &Key| {
            key.is_request() && !active.desired.objects.contains_key(key) && !self.ledger.inventory().contains_key(key)
        };
        let requests: Vec<_> = files.flat_map(|(_, file)| file.objects.clone()).filter(|it| is_new(&it.key)).collect();
        let commits: Vec<_> = [open.commit].into_iter().chain(queue[..index].iter().map(|it| it.commit.id)).collect();
        let mut pins = Vec::new();
        for request in &requests {
            let (file, name, mut due) = (&request.origin.file, written_name(request), queue[index].commit.id);
            // Of several with one generateName, those further down are taken to be newer.
            let is_newer = |it: &&std::sync::Arc<Object>| {
                it.origin.file == *file && written_name(it) == name && it.origin.line > request.origin.line
            };
            let needed = self
                .source
                .mentions(due, file, name)
                .await?
                .saturating_sub(requests.iter().filter(is_newer).count())
                .max(1);
            for commit in commits.iter().rev() {
                due = if self.source.mentions(*commit, file, name).await? >= needed { *commit } else { due };
            }
            if due != open.commit {
                pins.push((request.key.clone(), Pin { content: Content::Absent, until: Until::Reached(due) }));
            }
        }
        Ok(pins)
    }

    /// A Job or a Pod cannot be changed or started again, so one that failed is deleted before it is applied anew.
    /// Returns the problem, if one cannot be.
    pub async fn remake_failed_work(&mut self) -> Result<Option<Problem>> {
        let keys = self.ledger.head.open.iter().flat_map(|open| open.recreate.clone()).collect::<Vec<_>>();
        for key in keys {
            let place = if key.kind() == "Job" { Resource::JOB.of(&key) } else { Resource::POD.of(&key) };
            let is_wanted = self
                .active
                .as_ref()
                .is_some_and(|active| active.desired.objects.get(&key).is_some_and(|it| it.hook.is_empty()));
            let live = if is_wanted { self.scope.cluster.get(&place).await? } else { None };
            let is_ours =
                |live: &serde_json::Value| crate::cluster::ownership::owned_fields(live, &self.scope.manager).is_some();
            if let Some(live) = live.filter(is_ours)
                && crate::cluster::health::assess(&key, &live) != crate::cluster::health::Health::Healthy
            {
                let deletion = Deletion::new(&key, &place.resource.api_version, Means::Replace);
                match self.scope.clear(&[deletion], &self.approved()).await? {
                    Ok(clearance) => self.scope.delete(&clearance, &place, &live).await?,
                    Err(objection) => {
                        return Ok(Some(
                            Problem::new(objection.to_string(), "Delete it by hand, then retry.").about(&key),
                        ));
                    }
                }
                if self.scope.cluster.get_metadata(&place).await?.is_some() {
                    return Err(crate::cluster::Error::Unavailable(format!("{key} is still being deleted")).into());
                }
            }
            self.ledger.head.open.iter_mut().for_each(|open| _ = open.recreate.remove(&key));
        }
        Ok(None)
    }
}
