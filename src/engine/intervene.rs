//! Acts on what people ask for. Each request is taken up once, and is either recorded or refused with a reason.

use super::Result;
use super::fix;
use super::follow::{ambiguity, resolve};
use super::worker::{Pace, Worker};
use crate::api::{
    self, Fate, Intervention, MoveCause, OpsPhase, Outcome, Record, Refusal, Request, StepState, Time, Verb,
};
use crate::cluster::Resource;
use crate::ledger::HookState;
use crate::object::Key;
use crate::plan::{Content, Pin, Until};
use crate::rollout::Stage;
use crate::text;
use kube::ResourceExt;
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Done, or why not.
pub type Answer = std::result::Result<(), String>;

const REMEMBERED_REQUESTS: usize = 50;

impl Worker {
    /// Takes up the oldest request that is waiting. `None` if there is none.
    pub async fn take_requests(&mut self, has_git: bool) -> Result<Option<Pace>> {
        let head = &self.ledger.head;
        let start = self.sync.start_request();
        if start.as_ref().is_some_and(|(id, _)| head.handled.contains(id)) {
            let patch = json!({"metadata": {"annotations": {api::START: null}}});
            self.scope.own.merge(&Resource::GIT_SYNC.at(&self.scope.namespace, &self.scope.name), &patch).await?;
            Arc::make_mut(&mut self.sync).annotations_mut().remove(api::START);
        }
        let requests = self.sync.status.iter().flat_map(|status| status.requests.clone()).chain(start);

        // Without Git, only a suspension can be begun or ended. The notes may be ahead, so not even that is sure to join the chain.
        let needs_no_git = |it: &Intervention| {
            matches!(it.action, Verb::Suspend | Verb::Resume) && it.rev.is_none() && !self.scope.spec.notes
        };
        let waiting = requests
            .filter(|(id, request)| !head.handled.contains(id) && (has_git || needs_no_git(&request.intervention)));
        let Some((id, mut request)) = waiting.min_by_key(|(_, request)| request.intervention.at.0) else {
            return Ok(None);
        };

        // It may name a commit that the fetch under way brings.
        if request.intervention.rev.is_some() && !self.branch.is_current() {
            return Ok(Some(Pace::Rest(None)));
        }
        if !self.scope.own.checks_names(&self.scope.namespace).await? {
            request.intervention.by += " (unverified)";
        }
        let Intervention { action, by, rev, .. } = &request.intervention;
        let is_idle = *action == Verb::Start && rev.as_deref() == Some("notes") && self.lag_behind_notes().is_none();
        match Box::pin(self.answer(&request)).await? {
            Ok(()) if is_idle => {}
            Ok(()) => {
                tracing::info!(gitsync = self.scope.name, %action, by, "intervention");
                self.record(request.intervention);
            }
            Err(message) => {
                self.refusals.push(Refusal { request: id.clone(), message: format!("cannot {action}: {message}") });
                self.refusals.drain(..self.refusals.len().saturating_sub(5));
            }
        }
        let handled = &mut self.ledger.head.handled;
        handled.push(id);
        handled.drain(..handled.len().saturating_sub(REMEMBERED_REQUESTS));
        self.ledger.save().await?;
        Ok(Some(Pace::Busy))
    }

    /// Suspending and resuming belong to no commit, so each has a record of its own.
    fn record(&mut self, intervention: Intervention) {
        let head = &mut self.ledger.head;
        let outcome = match intervention.action {
            Verb::Suspend => Outcome::Suspended,
            Verb::Resume if intervention.rev.is_none() => Outcome::Resumed,
            _ => return head.interventions.push(intervention),
        };
        let commit = head.open.as_ref().map(|open| open.commit).or(head.applied).map(String::from).unwrap_or_default();
        let (subject, started_at) = (text::head(&intervention.reason, 200), intervention.at);
        let interventions = vec![intervention];
        head.append_aside(
            &self.scope.name,
            Record { commit, subject, outcome, started_at, interventions, ..Record::default() },
        );
    }

    async fn answer(&mut self, request: &Request) -> Result<Answer> {
        let Request { intervention, ticket } = request;
        // Any record would fork the chain that the notes hold.
        if self.lag_behind_notes().is_some() && intervention.rev.as_deref() != Some("notes") {
            return Ok(Err(format!(
                "the ledger is behind its notes; run `{}`",
                self.scope.command("sync", "--from notes")
            )));
        }
        let head = &mut self.ledger.head;
        let is_aimed = matches!(intervention.action, Verb::Approve | Verb::Retry | Verb::Skip | Verb::Cancel);
        if is_aimed && *ticket != head.ticket {
            return Ok(Err("the queue has moved on since this was asked; look at its status again".into()));
        }
        let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(otherwise.into()) };
        Ok(match (intervention.action, &intervention.rev) {
            (Verb::Suspend, _) if head.suspended.is_some() => Err("it is suspended already".into()),
            (Verb::Suspend, _) => {
                head.suspended = Some(intervention.clone());
                Ok(())
            }
            (Verb::Resume, None) => {
                // The time spent suspended does not count against a batch.
                head.releases.values_mut().for_each(|rolling| rolling.release.since = Time::now());
                self.active.iter_mut().for_each(|active| active.scratch = Default::default());
                require(head.suspended.take().is_some(), "it is not suspended; to jump to a commit, add --at")
            }
            (Verb::Resume, Some(rev)) => self.resume_at(rev, intervention.operations).await?,
            (Verb::Start, Some(rev)) if rev == "notes" => self.restore(intervention.operations).await?,
            (Verb::Start, rev) => self.start_from(rev.as_deref().unwrap_or_default()).await?,
            (Verb::Approve, _) => {
                self.prepare().await?;
                let overridden = self.override_window(intervention);
                overridden.unwrap_or_else(|| {
                    require(self.open_gate(&format!("approved by {}", intervention.by)), "it is not at a gate")
                })
            }
            (Verb::Retry, _) if head.open.as_ref().is_none_or(|open| open.failure.is_none()) => {
                Err("nothing has failed".into())
            }
            (Verb::Retry, _) => {
                head.try_again(true);
                self.vetting.forget_refusals();
                self.source.forget();
                self.active = None;
                Ok(())
            }
            (Verb::Cancel, _) => self.cancel(&intervention.by),
            (Verb::Skip, _) => self.skip(&intervention.by).await?,
            (Verb::Expedite, rev) => {
                self.expedite(rev.as_deref().unwrap_or_default(), intervention.with_earlier).await?
            }
        })
    }

    fn cancel(&mut self, by: &str) -> Answer {
        let head = &mut self.ledger.head;
        let open = head.open.as_mut().filter(|open| open.failure.is_none()).ok_or("nothing is running")?;
        let checks = head.releases.values_mut().filter_map(|rolling| rolling.check.as_mut());
        let runs = head.operations.values_mut().map(|operation| &mut operation.run).chain(checks);
        let mut stopped = runs
            .filter(|run| run.ending.is_none())
            .map(|run| run.end(OpsPhase::Cancelled, format!("cancelled by {by}")))
            .count();
        for rolling in
            head.releases.values_mut().filter(|it| !it.release.is_stopped() && it.release.stage != Stage::Done)
        {
            rolling.release.say(format!("cancelled by {by}"));
            rolling.release.enter(Stage::Cancelled, Time::now());
            stopped += 1;
        }
        if let Some(firing) = head.firing.as_mut().filter(|firing| firing.failure.is_none()) {
            firing.failure = Some(format!("cancelled by {by}"));
            stopped += 1;
        }
        open.cancelled = stopped == 0;
        head.ticket += 1;
        self.active.iter_mut().for_each(|active| active.wait = None);
        Ok(())
    }

    async fn skip(&mut self, by: &str) -> Result<Answer> {
        let Some(open) = self.ledger.head.open.clone() else { return Ok(Err("nothing has failed".into())) };
        let keys = match &open.failure {
            Some(failure) if failure.is_skippable() => failure.keys.clone(),
            Some(_) => {
                return Ok(Err(api::UNSKIPPABLE.into()));
            }
            None if open.stuck.is_empty() => {
                return Ok(Err("nothing has failed; cancel the running step first".into()));
            }
            None => open.stuck.clone(),
        };
        let baseline = self.baseline().await?;
        let tree = self.source.tree_with(open.commit, &self.ledger.head.pins.files).await?;
        // What fires once is given up by itself; the workload is as Git has it.
        let once = self
            .ledger
            .head
            .firing
            .as_ref()
            .filter(|it| it.event.mark().is_some())
            .map(|it| (it.workload.clone(), it.event.clone()));
        self.stop_firing().await?;
        let mut pins = Vec::new();
        for key in &keys {
            if key.is_request() && self.ledger.inventory().get(key).is_none_or(|entry| entry.dirty) {
                self.remember(key, Fate::Skipped, open.commit).await?;
                continue;
            }
            if let Some((_, event)) = once.as_ref().filter(|(workload, _)| workload == key) {
                self.ledger.edit(key, |entry| entry.note_firing(event, None));
                continue;
            }
            let hooks = self.ledger.head.open.iter_mut().flat_map(|open| &mut open.hooks);
            if hooks
                .filter(|run| run.key == *key && run.state != HookState::Done)
                .map(|run| run.state = HookState::Done)
                .count()
                > 0
            {
                continue;
            }
            // Content that was pinned back and failed as well has nothing more to go back to.
            let is_back = |pin: &Pin| !matches!(pin.until, Until::Reached(_));
            let before =
                baseline.objects.get(key).filter(|_| !self.ledger.head.pins.objects.get(key).is_some_and(is_back));
            let content = before.and_then(|object| {
                let from = open.pins_before.file_pin(&object.origin.file).or(self.ledger.head.applied);
                open.pins_before.objects.get(key).map(|pin| pin.content).or(from.map(Content::From))
            });
            let skipped = self.skipped_until(key, tree.objects.get(key).map(|object| object.digest)).await?;
            pins.push((key.clone(), Pin { content: content.unwrap_or(Content::Untouched), until: skipped }));
        }
        let head = &mut self.ledger.head;
        head.pins.objects.extend(pins);
        head.releases.retain(|key, _| !keys.contains(key));
        head.ticket += 1;
        if let Some(open) = &mut head.open {
            let (detail, state) = (format!("skipped by {by}"), StepState::Skipped);
            match open.story.steps.iter_mut().rfind(|step| step.state == StepState::Failed) {
                Some(step) => (step.state, step.detail) = (state, format!("{detail}: {}", step.detail)),
                None => open.story.add_step(
                    api::Step { title: format!("give up {}", text::list(&keys)), state, detail, ..Default::default() },
                    "",
                ),
            }
            (open.failure, open.stuck, open.story.skipped) = (None, BTreeSet::new(), true);
        }
        self.active = None;
        Ok(Ok(()))
    }

    /// What is skipped stays skipped in the commits between, and in the fix that it came from if it moved up.
    async fn skipped_until(&mut self, key: &Key, here: Option<crate::digest::Digest>) -> Result<Until> {
        Ok(match self.ledger.head.pins.objects.get(key).copied() {
            Some(Pin { until: Until::Reached(fix), .. }) if self.later_ids().contains(&fix) => {
                Until::ChangedAfter(fix, self.source.tree(fix).await?.objects.get(key).map(|object| object.digest))
            }
            _ => Until::Changed(here),
        })
    }

    async fn expedite(&mut self, rev: &str, with_earlier: bool) -> Result<Answer> {
        if let Some(problem) = self.source.remote.read(|history| Ok(ambiguity(history, &self.branch.refs, rev))).await?
        {
            return Ok(Err(problem.message));
        }
        let Some(commit) = self.source.remote.read(|history| Ok(resolve(history, &self.branch.refs, rev))).await?
        else {
            return Ok(Err(format!("there is no commit {rev}")));
        };
        let mut index = None;
        for (i, id) in self.later_ids().into_iter().enumerate() {
            index = index.or(self.commit(id).await?.ids.contains(&commit).then_some(i));
        }
        let Some(index) = index.filter(|_| self.ledger.head.open.is_some() && self.block.is_none()) else {
            return Ok(Err(format!("{} is not waiting behind an open commit", commit.short())));
        };
        self.prepare().await?;
        let queue = self.later(index + 1).await?;
        if let Some((file, _)) = queue[index].delta.files.iter().find(|(_, file)| file.is_broken) {
            return Ok(Err(format!("{file} cannot be read in {}", commit.short())));
        }
        let Some(lift) = self.situation().map(|it| it.whole(&queue, index, true)).filter(|lift| !lift.is_empty())
        else {
            return Ok(Err(format!("{} changes nothing that has not moved up already", commit.short())));
        };
        if let Some(objection) = self.objection_to_move(index, &lift).await? {
            return Ok(Err(objection));
        }
        let (head, inventory) = (&self.ledger.head, self.ledger.inventory());
        let disturbs = |(key, is_held): (&Key, &bool)| key.is_workload() || key.is_request() || !is_held;
        if head.is_operating() && (!lift.files.is_empty() || lift.objects.iter().any(disturbs)) {
            return Ok(Err(
                "an operation is running, and this commit could disturb it; wait, or cancel it first".into()
            ));
        }
        let carried = fix::carried(&queue, index, &lift, &head.pins);
        if !carried.is_empty() && !with_earlier {
            return Ok(Err(format!(
                "it would also apply {}; to have that, add --with-earlier",
                fix::describe_carried(&carried)
            )));
        }
        // What the open commit has nothing to do with need not wait for it.
        let is_written = head.open.as_ref().is_some_and(|open| open.written);
        let planned: BTreeSet<_> = self.active.iter().flat_map(|it| it.plan.objects()).map(|it| &it.key).collect();
        let is_pending =
            |key: &Key| planned.contains(key) && inventory.get(key).is_none_or(|entry| entry.dirty || !is_written);
        let mends = self.situation().is_some_and(|it| !it.mending(&queue[index].delta).is_empty());
        let is_apart = !mends
            && lift.files.is_empty()
            && !lift.objects.keys().any(|key| head.holds.contains_key(key) || is_pending(key));
        for open in self.ledger.head.open.iter_mut().filter(|_| is_apart) {
            open.urgent.extend(lift.objects.keys().cloned());
        }
        self.move_up(&queue, index, &lift, MoveCause::Expedite).await.map(Ok)
    }
}
