//! The one task that writes for a GitSync.

use super::admission::Vetting;
use super::advance::Active;
use super::drift::Drift;
use super::follow::{Block, Branch};
use super::publish::Publisher;
use super::restore::Noting;
use super::source::Source;
use super::supervisor::Host;
use super::upkeep::Upkeep;
use super::{Error, Result, Scope, Seat};
use crate::action::Runner;
use crate::api::{GitSync, Problem, Refusal, Time};
use crate::backoff::Backoff;
use crate::clock::Clock;
use crate::cluster::{self, Inbox};
use crate::ledger::{Ledger, Rendering, Stored};
use crate::plan::Desired;
use futures::FutureExt;
use kube::ResourceExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How long the first fetch of a new GitSync goes on before its status says so.
const BRIEF_FETCH_SECONDS: u64 = 3;
/// More conflicts in a row than this are no passing race, and are shown.
const QUIET_CONFLICTS: u32 = 10;

/// What the loop does after a turn.
pub enum Pace {
    Busy,
    /// Until something happens, or for this long at most.
    Rest(Option<Duration>),
}

pub struct Worker {
    pub host: Arc<Host>,
    /// As last seen.
    pub sync: Arc<GitSync>,
    pub scope: Scope,
    pub source: Source,
    pub ledger: Ledger,
    pub branch: Branch,
    pub block: Option<Block>,
    /// The applied commit with its pins. Read when first needed.
    pub baseline: Option<Arc<Desired>>,
    /// The open commit's plan. It is made again after anything that may change it.
    pub active: Option<Active>,
    pub clock: Clock,
    pub runner: Runner,
    pub inbox: Arc<Inbox>,
    pub drift: Drift,
    pub upkeep: Upkeep,
    pub vetting: Vetting,
    pub noting: Noting,
    pub publisher: Publisher,
    /// `None` until they are started.
    companions: Option<Vec<AbortOnDropHandle<()>>>,
    pub refusals: Vec<Refusal>,
    /// Why the last turn failed.
    pub trouble: Option<Error>,
    pub trouble_since: Time,
    /// The side work that failed in the last turn.
    pub warnings: Vec<String>,
}

/// Serves one GitSync until the task is dropped. A panic is a crash of this worker alone, and the ledger outlives it.
pub async fn work(host: Arc<Host>, syncs: watch::Receiver<Arc<GitSync>>) {
    let tell = || async {
        let hint = "Its log has the cause. It starts again by itself; please report this.";
        let sync = syncs.borrow().metadata.clone();
        super::publish::report_unusable(
            &host.cluster,
            &sync,
            Problem::new("lockstep broke off with an internal error", hint),
        )
        .await;
    };
    restarting(|| serve_one(host.clone(), syncs.clone()), tell).await;
}

async fn restarting<F: Future<Output = ()>, G: Future<Output = ()>>(start: impl Fn() -> F, on_panic: impl Fn() -> G) {
    let mut backoff = Backoff::up_to(Duration::from_secs(60));
    while AssertUnwindSafe(Box::pin(start())).catch_unwind().await.is_err() {
        on_panic().await;
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// Steps aside whenever another process holds the ledger.
async fn serve_one(host: Arc<Host>, mut syncs: watch::Receiver<Arc<GitSync>>) {
    let (mut backoff, mut is_first) = (Backoff::up_to(Duration::from_secs(10)), true);
    loop {
        let sync = syncs.borrow_and_update().clone();
        let may_be_new = std::mem::take(&mut is_first) && sync.status.is_none();
        match Box::pin(Worker::take_over(host.clone(), sync.clone(), may_be_new)).await {
            Ok(Some(mut worker)) => worker.run(&mut syncs).await,
            Ok(None) | Err(Error::Cluster(cluster::Error::Deposed)) => tokio::task::yield_now().await,
            Err(error) => {
                tracing::warn!(gitsync = sync.name_any(), %error, "cannot start");
                if error.needs_a_person() {
                    let problem = Problem::new(error.to_string(), "");
                    super::publish::report_unusable(&host.cluster, &sync.metadata, problem).await;
                }
                drop(tokio::time::timeout(backoff.pause(), syncs.changed()).await);
            }
        }
        if let Err(cluster::Error::Deposed) = host.cluster.check_fence().await {
            return;
        }
    }
}

impl Worker {
    /// `None` after waiting for another holder to go, since the ledger must then be read again.
    async fn take_over(host: Arc<Host>, sync: Arc<GitSync>, may_be_new: bool) -> Result<Option<Box<Self>>> {
        let (namespace, name) = (sync.namespace().unwrap_or_default(), sync.name_any());
        let stored = if may_be_new && host.newcomers.is_unknown(&host.cluster, &namespace, &name).await {
            Stored::default()
        } else {
            Stored::read_to_continue(&host.cluster, &namespace, &name).await?
        };
        if !stored.holder().is_empty()
            && stored.holder() != host.lease.holder()
            && !host.lease.is_gone(stored.holder()).await?
        {
            let holder = stored.holder().to_string();
            drop(stored);
            tracing::debug!(gitsync = name, holder, "another process writes");
            host.lease.outlive(&holder).await;
            return Ok(None);
        }
        let scope = Scope::new(host.cluster.clone(), &host.namespace, &namespace, &name, sync.spec.clone())?;
        let mut ledger = Ledger::take(scope.own.clone(), &namespace, &name, stored, host.lease.holder());
        ledger.notice_later_records(sync.status.as_ref().map_or(0, |status| status.records)).await?;
        if ledger.head.settings == Some(scope.settings().digest()) {
            // Format 1 began with only the digest, and built each chart as an install.
            ledger.head.rendering.get_or_insert(Rendering { settings: scope.settings(), is_upgrade: false });
        }

        let (mut source, inbox) = (Source::new(&scope, &host.remotes), host.watches.inbox(&scope.manager));
        source.stand_at(&ledger.head);
        // What acts beside the queue must not begin before this process is sure to be the writer.
        let acts_aside = sync.spec.notes
            || sync.spec.forge.is_some()
            || sync.spec.notify.is_some()
            || sync.start_request().is_some();
        if acts_aside {
            ledger.claim().await?
        } else {
            ledger.save().await?
        }
        let outside = host.outside.clone();
        ledger.on_record = Box::new(move |record| outside.recorded(&namespace, record));
        Ok(Some(Box::new(Self {
            branch: Branch::new(&scope, &source, &sync),
            publisher: Publisher::start(host.cluster.clone(), host.backlog.clone(), &sync),
            clock: Clock::starting_at(Time::now()),
            runner: Runner::new(inbox.wake.clone()),
            drift: Drift::new(ledger.inventory()),
            refusals: sync.status.iter().flat_map(|status| status.refusals.clone()).collect(),
            upkeep: Upkeep::default(),
            vetting: Vetting::default(),
            noting: Noting::default(),
            companions: None,
            block: None,
            baseline: None,
            active: None,
            trouble: None,
            trouble_since: Time::now(),
            warnings: Vec::new(),
            host,
            sync,
            scope,
            source,
            ledger,
            inbox,
        })))
    }

    async fn run(&mut self, syncs: &mut watch::Receiver<Arc<GitSync>>) {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        let mut turn_began = Time::now();
        loop {
            self.sync = syncs.borrow_and_update().clone();
            let last_turn_began = std::mem::replace(&mut turn_began, Time::now());
            if self.ledger.head.open.is_none() {
                self.clock = Clock::starting_at(turn_began);
            } else if matches!(self.trouble, Some(Error::Cluster(cluster::Error::Unavailable(_)))) {
                self.clock.excuse(last_turn_began..turn_began);
            }
            // Boxed, so that a worker at rest does not keep the room of its deepest step.
            let pace = match Box::pin(self.turn()).await {
                Ok(pace) => {
                    backoff.reset();
                    self.trouble = None;
                    pace
                }
                Err(Error::Cluster(cluster::Error::Deposed)) => {
                    return tracing::warn!(gitsync = self.scope.name, "another process has taken over");
                }
                // Someone changed an object between our read and our write.
                Err(Error::Cluster(error)) if error.is_conflict() && backoff.attempts() < QUIET_CONFLICTS => {
                    tokio::time::sleep(backoff.pause() / 10).await;
                    Pace::Busy
                }
                Err(error) => {
                    tracing::warn!(gitsync = self.scope.name, %error, "will try again");
                    if self.trouble.replace(error).is_none() {
                        self.trouble_since = Time::now();
                    }
                    Pace::Rest(Some(backoff.pause()))
                }
            };

            if self.ledger.is_stored() || self.trouble.is_some() {
                self.publish(matches!(pace, Pace::Rest(_)));
            }
            let Pace::Rest(pause) = pace else { continue };
            // In trouble only the pause counts, or a busy cluster would defeat the backoff.
            let is_calm = self.trouble.is_none();
            tokio::select! {
                () = self.inbox.wake.notified(), if is_calm => {}
                () = self.branch.news(&self.source), if is_calm => {}
                () = self.upkeep.news.notified(), if is_calm => self.upkeep.hurry(),
                Ok(()) = syncs.changed(), if is_calm => {}
                () = tokio::time::sleep(pause.unwrap_or(Duration::from_secs(3600))) => {}
            }
        }
    }

    async fn turn(&mut self) -> Result<Pace> {
        // Nothing acts on a head that is not stored.
        if !self.is_briefly_waiting() {
            self.ledger.save().await?;
        }
        self.adopt_spec()?;
        self.start_companions();
        if !self.follow().await? {
            // A short wait for the first fetch is not worth a write.
            let left =
                self.branch.since.left_of(BRIEF_FETCH_SECONDS, Time::now()).filter(|_| !self.branch.is_current());
            return if left.is_some() { Ok(Pace::Rest(left)) } else { self.turn_without_git().await };
        }

        self.look_at_notes().await?;
        self.take_notes();
        if let Some(pace) = self.take_requests(true).await? {
            return Ok(pace);
        }
        if self.lag_behind_notes().is_some() {
            return Ok(Pace::Rest(None));
        }
        let may_go_on = self.examine_restore().await?;
        let side_work_in = self.side_work().await;
        let is_held = !may_go_on || self.block.is_some() || self.ledger.head.suspended.is_some();
        let pace = if is_held { Pace::Rest(None) } else { self.advance().await? };
        if !self.is_briefly_waiting() {
            self.ledger.claim().await?;
        }
        self.take_notes();
        let Pace::Rest(pause) = pace else { return Ok(pace) };
        if let Err(error) = self.tidy_records().await {
            self.warnings.push(format!("cannot pack the old records: {error}"));
        }
        Ok(Pace::Rest(pause.into_iter().chain(side_work_in).min()))
    }

    async fn turn_without_git(&mut self) -> Result<Pace> {
        self.ledger.claim().await?;
        if let Some(pace) = self.take_requests(false).await? {
            return Ok(pace);
        }
        // The plan tells a repair what to spare. A clone from before may hold enough for one.
        if self.baseline().await.is_ok() && self.baseline.is_some() {
            drop(self.prepare().await);
        }
        let pause = self.side_work().await;
        self.ledger.save().await?;
        Ok(Pace::Rest(pause))
    }

    /// Each kind fails on its own, and holds up no commit. Returns how soon any is due again.
    async fn side_work(&mut self) -> Option<Duration> {
        self.warnings =
            Vec::from_iter(self.keep_probing().await.err().map(|error| format!("cannot probe the roles: {error}")));
        let again = Some(Duration::from_secs(5)).filter(|_| !self.warnings.is_empty());
        if self.ledger.head.suspended.is_some() {
            self.drift.interrupt(|_| true);
            return again;
        }
        let upkeep_in = if self.ledger.head.restored.is_none() { self.keep_up().await } else { None };
        [again, self.repair_drift().await, upkeep_in].into_iter().flatten().min()
    }

    /// A short wait for health is not worth a write. A successor would only apply the same objects again, as it does
    /// after a crash just before the wait.
    fn is_briefly_waiting(&self) -> bool {
        let is_asked = self.sync.status.as_ref().is_some_and(|status| !status.requests.is_empty());
        let is_brief = |active: &Active| active.has_just_begun_to_await_health() && active.is_harmless_to_repeat();
        // After trouble, the last write may not have arrived.
        let is_calm = !is_asked && self.trouble.is_none();
        is_calm && self.active.as_ref().is_some_and(is_brief) && self.ledger.lacks_only_steps()
    }

    fn adopt_spec(&mut self) -> Result<()> {
        if self.sync.spec != self.scope.spec {
            let Scope { own, home, namespace, name, .. } = &self.scope;
            self.scope = Scope::new(own.clone(), home, namespace, name, self.sync.spec.clone())?;
            self.source = Source::new(&self.scope, &self.host.remotes);
            self.source.stand_at(&self.ledger.head);
            self.drift.interrupt(|_| true);
            self.branch = Branch::new(&self.scope, &self.source, &self.sync);
            (self.baseline, self.active, self.companions) = (None, None, None);
            (self.vetting, self.noting) = Default::default();
            self.drift.look_again();
        }
        Ok(())
    }

    fn start_companions(&mut self) {
        if self.companions.is_none() {
            let mut reports = self.sync.status.as_ref().map(|status| status.reports.clone()).unwrap_or_default();
            [&mut reports.forge, &mut reports.notify]
                .into_iter()
                .for_each(|cursor| _ = cursor.record.get_or_insert(self.ledger.published()));
            let created = Time(self.sync.creation_timestamp().map(|time| time.0).unwrap_or_default());
            let seat = Seat {
                scope: self.scope.clone(),
                remotes: self.host.remotes.clone(),
                shown: self.publisher.subscribe(),
                reports,
                created,
            };
            let tasks =
                self.host.outside.companions(seat).into_iter().map(|task| AbortOnDropHandle::new(tokio::spawn(task)));
            self.companions = Some(tasks.collect());
        }
    }

    pub async fn baseline(&mut self) -> Result<Arc<Desired>> {
        if let Some(baseline) = &self.baseline {
            return Ok(baseline.clone());
        }
        let desired = match self.source.applied(&self.ledger.head).await? {
            Some(desired) => desired,
            // A clone that is not fetched yet has lost nothing.
            None if !self.branch.is_located() => return Ok(Arc::default()),
            None => Desired::default(),
        };
        // What could not be rendered just now, for want of a key or a tool, is tried again.
        if !desired.problems.is_empty() {
            self.source.forget();
            return Ok(Arc::new(desired));
        }
        Ok(self.baseline.insert(Arc::new(desired)).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[tokio::test]
    async fn a_panic_is_told_and_the_work_starts_again() {
        let (starts, told) = (Cell::new(0), Cell::new(0));
        let work = || async { assert!(starts.replace(starts.get() + 1) > 0, "the first start panics") };
        restarting(work, || async { told.set(told.get() + 1) }).await;
        assert_eq!((starts.get(), told.get()), (2, 1));
    }
}
