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
use crate::ledger::{Ledger, Stored};
use crate::plan::Desired;
use kube::ResourceExt;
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
}

/// Serves one GitSync until the task is dropped, stepping aside whenever another process holds its ledger.
pub async fn work(host: Arc<Host>, mut syncs: watch::Receiver<Arc<GitSync>>) {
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
                    super::publish::report_unusable(&host.cluster, &sync, problem).await;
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
        let mut ledger = Ledger::take(host.cluster.clone(), &namespace, &name, stored, host.lease.holder());

        let (source, inbox) = (Source::new(&scope, &host.remotes), host.watches.inbox(&scope.manager));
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
                    self.trouble = Some(error);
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
            if left.is_none() {
                self.ledger.claim().await?;
            }
            return Ok(Pace::Rest(left));
        }

        self.look_at_notes().await?;
        self.take_notes();
        if let Some(pace) = self.take_requests().await? {
            return Ok(pace);
        }
        if self.lag_behind_notes().is_some() {
            return Ok(Pace::Rest(None));
        }
        self.keep_probing().await?;
        if self.ledger.head.suspended.is_some() {
            return Ok(Pace::Rest(None));
        }
        let (repair_in, upkeep_in) = (self.repair_drift().await?, self.keep_up().await?);
        let pace = if self.block.is_some() { Pace::Rest(None) } else { self.advance().await? };
        if !self.is_briefly_waiting() {
            self.ledger.claim().await?;
        }
        self.take_notes();
        if matches!(pace, Pace::Rest(_)) {
            self.expire_records().await?;
        }
        Ok(match pace {
            Pace::Rest(pause) => Pace::Rest(pause.into_iter().chain(repair_in).chain(upkeep_in).min()),
            Pace::Busy => Pace::Busy,
        })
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
        let head = &self.ledger.head;
        let desired = match head.applied {
            Some(applied) if self.has_commits(applied).await? => {
                self.source.desired(applied, head.applied_pins()).await?
            }
            _ => Desired::default(),
        };
        // What could not be rendered just now, for want of a key or a tool, is tried again.
        if !desired.problems.is_empty() {
            self.source.forget();
            return Ok(Arc::new(desired));
        }
        Ok(self.baseline.insert(Arc::new(desired)).clone())
    }

    /// After a force-push, a new clone lacks what was applied.
    async fn has_commits(&self, applied: crate::git::CommitId) -> Result<bool> {
        let mut commits = self.ledger.head.applied_pins().files.values().copied().chain([applied]);
        Ok(self.source.remote.read(|history| Ok(commits.all(|commit| history.has(commit)))).await?)
    }
}
