//! The parts that serve one GitSync, and how the queue's effects reach them.

use super::branch::Branch;
use super::host::Host;
use super::outside::Subscription;
use super::publish::Publisher;
use super::site::Site;
use crate::api::{GitSync, GitSyncSpec, Layout};
use crate::destination::{Destination, Examined, Feeds, Link, Resource, Route, Trigger};
use crate::ledger::{Ledger, Stored};
use crate::maintenance::{self, Maintenance};
use crate::model::{CommitId, Key, Time};
use crate::prepare::{Reader, Vetting, plan_commit, read_applied};
use crate::queue::{Clearance, Effect, Event, Queue, Trouble};
use crate::source::{Result, Source};
use crate::state::{Config, Stopwatch};
use crate::steps::{self, Runner, Scratch};
use kube::ResourceExt;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub struct Reconciler {
    pub host: Arc<Host>,
    pub site: Arc<Site>,
    /// As last seen.
    pub sync: Arc<GitSync>,
    pub destination: Destination,
    pub source: Source,
    pub ledger: Ledger,
    pub branch: Branch,
    pub feeds: Feeds,
    pub vetting: Vetting,
    pub steps: StepRoom,
    pub maintenance: Maintenance,
    pub publisher: Publisher,
    /// `None` until they are started.
    companions: Option<Vec<AbortOnDropHandle<()>>>,
    /// While the open commit waits for them.
    dependencies: Vec<Trigger>,
    /// What its set says to it, if it is a member.
    pub clearances: Option<watch::Receiver<Clearance>>,
    /// Says so when its cluster stops answering, even in the middle of a turn.
    _sentry: Option<AbortOnDropHandle<()>>,
    /// Why the last turn failed.
    pub trouble: Option<Trouble>,
}

/// What the steps keep between two turns.
pub struct StepRoom {
    pub stopwatch: Stopwatch,
    pub runner: Runner,
    pub dry_runs: BTreeMap<Key, Examined>,
    pub scratch: Scratch,
}

fn destination_of(host: &Host, site: &Site, sync: &GitSync) -> crate::destination::Result<Destination> {
    Destination::through(&host.home, site.remote(), host.config_of(sync))
}

impl Reconciler {
    /// Becomes the writer of a ledger that no live process holds.
    pub async fn take_over(host: Arc<Host>, site: Arc<Site>, sync: Arc<GitSync>, stored: Stored) -> Result<Box<Self>> {
        let (namespace, status) = (sync.namespace().unwrap_or_default(), sync.status.clone().unwrap_or_default());
        let destination = destination_of(&host, &site, &sync)?;
        let mut ledger = Ledger::take(&destination, stored, site.lease.holder());
        ledger.notice_later_records(status.records).await?;
        ledger.tell(Event::Configured(destination.config.clone()));
        let mut source = Source::new(&destination, &host.remotes);
        source.stand_at(ledger.head());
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
        let of_children = if sync.spec.layout == Layout::Plain { &site.watches } else { &host.local.watches };
        let mut feeds = Feeds::new(site.watches.clone(), of_children.clone(), &destination.manager, ledger.inventory());
        ledger.head().pruned.iter().for_each(|(key, api_version, _)| feeds.note_kind(key, api_version));
        let (stopwatch, runner) = (Stopwatch::starting_at(destination.now()), Runner::new(feeds.inbox.wake.clone()));
        let publisher = Publisher::start(
            &host.home.cluster,
            &host.backlog,
            destination.git_sync(),
            &sync.metadata,
            sync.status.as_ref(),
        );
        let sentry = site.link.as_ref().map(|_| publisher.guard(site.lease.fence(), feeds.inbox.wake.clone()));
        Ok(Box::new(Self {
            branch: Branch::new(&source, &sync),
            vetting: Vetting::new(host.outside.clone()),
            steps: StepRoom { stopwatch, runner, dry_runs: BTreeMap::new(), scratch: Scratch::default() },
            maintenance: Maintenance::default(),
            publisher,
            clearances: None,
            _sentry: sentry,
            companions: None,
            dependencies: Vec::new(),
            trouble: None,
            host,
            site,
            sync,
            destination,
            source,
            ledger,
            feeds,
        }))
    }

    pub fn queue(&self) -> &Queue {
        self.ledger.queue()
    }

    /// False once the GitSync names another cluster, which has a ledger of its own.
    pub fn is_in_its_place(&self) -> bool {
        let is_same = self.sync.spec == self.source.destination.config.spec;
        is_same || Route::of(&self.host.config_of(&self.sync)).as_ref() == self.site.link.as_deref().map(Link::route)
    }

    pub async fn take_clearance(&mut self) {
        let set_of = |spec: &GitSyncSpec| spec.member.as_ref().map(|it| it.set.clone());
        if self.clearances.is_none() || set_of(&self.sync.spec) != set_of(&self.source.destination.config.spec) {
            self.clearances = self.host.clearances.of(&self.sync).await;
        }
        let clearance = self.clearances.as_mut().map(|it| it.borrow_and_update().clone()).unwrap_or_default();
        if clearance != *self.queue().clearance() {
            // The set may be another process's, and have fetched before this one.
            if let Some(commit) = clearance.up_to.filter(|it| Some(*it) != self.queue().clearance().up_to)
                && !self.source.remote.glance(|history| Ok(history.has(commit))).await.unwrap_or(true)
            {
                self.branch.fetch();
            }
            self.tell(Event::Cleared(clearance));
        }
    }

    /// Tells the queue, and does what follows from this and from all that others have told it.
    pub fn tell(&mut self, event: Event) {
        self.ledger.tell(event);
        for effect in self.ledger.take_effects() {
            let Maintenance { drift, modules, .. } = &mut self.maintenance;
            match effect {
                Effect::Entry(..) => {}
                Effect::DropDryRuns => self.steps.dry_runs = BTreeMap::new(),
                Effect::DropScratch => self.steps.scratch = Scratch::default(),
                Effect::Reread => {
                    self.source.forget();
                    self.vetting.forget_refusals();
                }
                Effect::Passed(commit) => {
                    self.source.forget_commit(commit);
                    self.vetting.forget(commit);
                }
                Effect::Closed => {
                    self.source.stand_at(self.ledger.head());
                    drift.look_at_spared();
                    modules.hurry();
                }
                Effect::Writing => {
                    drift.interrupt(|key| self.ledger.queue().attempt().is_some_and(|it| it.may_write(key)))
                }
                Effect::Halted => modules.hurry(),
                Effect::Suspect(key) => drift.look_at(key),
            }
        }
    }

    pub fn reader(&mut self) -> Reader<'_> {
        let Self { destination, source, ledger, branch, vetting, .. } = self;
        Reader { destination, source, queue: ledger.queue(), refs: &branch.refs, vetting }
    }

    pub fn for_steps(&mut self) -> steps::Context<'_> {
        let Self { destination, host, ledger, feeds, steps: StepRoom { stopwatch, runner, dry_runs, scratch }, .. } =
            self;
        steps::Context {
            destination,
            network: &host.remotes.network,
            ledger,
            feeds,
            stopwatch,
            runner,
            dry_runs,
            scratch,
        }
    }

    pub fn for_side_work(&mut self) -> (&mut Maintenance, maintenance::Context<'_>) {
        let Self { maintenance, destination, ledger, source, feeds, steps, .. } = self;
        (maintenance, maintenance::Context { destination, ledger, source, feeds, touched: &mut steps.scratch.touched })
    }

    /// Makes the open commit's plan, unless it is made.
    pub async fn plan(&mut self) -> Result<()> {
        if let Some(commit) = self.queue().open_commit().filter(|_| self.queue().attempt().is_none()) {
            Box::pin(self.redefine(commit)).await?;
            let previous = read_applied(&mut self.ledger, &mut self.source).await?;
            let planned = plan_commit(&mut self.reader(), commit, previous).await?;
            self.tell(Event::Planned(Box::new(planned)));
        }
        Ok(())
    }

    /// Has the GitSync be what a commit says of it. Its own spec is its parent's latest word, which may be a later commit's.
    pub async fn redefine(&mut self, commit: CommitId) -> Result<()> {
        let mut spec = self.source.spec_with(commit, &self.queue().head().pins.files).await?;
        let declared = self.source.destination.config.clone();
        let last = self.queue().line().waiting().last().filter(|_| spec.manual && declared.spec.is_defined_in_git());
        if let Some(last) = last {
            // A commit that came while it was suspended goes on once a later one resumes it.
            spec.manual = self.source.spec_at(last).await?.manual;
        }
        if declared.spec.parent.as_ref().is_some_and(|it| !it.removed) && declared.spec.manual {
            (spec.manual, spec.self_heal) = (true, declared.spec.self_heal);
        }
        if spec != self.destination.config.spec {
            self.destination = self.destination.with(Config { spec, ..Config::clone(&declared) })?;
            self.tell(Event::Redefined(self.destination.config.clone()));
        }
        Ok(())
    }

    pub fn watch_dependencies(&mut self, is_waiting: bool) {
        let Destination { config, home, .. } = &self.destination;
        let watch = |(namespace, name): (String, String)| {
            Trigger::on_object(&home.cluster, &Resource::GIT_SYNC.at(&namespace, &name), self.feeds.inbox.wake.clone())
        };
        if is_waiting == self.dependencies.is_empty() {
            self.dependencies = config.dependencies().into_iter().filter(|_| is_waiting).map(watch).collect();
        }
    }

    /// Takes up the GitSync's spec, if that has changed, and has its companions run.
    pub fn configure(&mut self) -> Result<()> {
        if self.sync.spec != self.source.destination.config.spec {
            self.destination = destination_of(&self.host, &self.site, &self.sync)?;
            self.tell(Event::Configured(self.destination.config.clone()));
            self.source = Source::new(&self.destination, &self.host.remotes);
            self.source.stand_at(self.ledger.head());
            self.branch = Branch::new(&self.source, &self.sync);
            (self.vetting, self.companions, self.maintenance.notes) =
                (Vetting::new(self.host.outside.clone()), None, None);
            self.maintenance.drift.interrupt(|_| true);
            self.maintenance.drift.look_again();
            self.dependencies.clear();
        }
        if self.companions.is_none() {
            let tasks = self.host.outside.companions(self.subscription()).into_iter();
            self.companions = Some(tasks.map(|task| AbortOnDropHandle::new(tokio::spawn(task))).collect());
        }
        Ok(())
    }

    fn subscription(&self) -> Subscription {
        let mut reports = self.sync.status.as_ref().map(|status| status.reports.clone()).unwrap_or_default();
        [&mut reports.forge, &mut reports.notify]
            .into_iter()
            .for_each(|cursor| _ = cursor.record.get_or_insert(self.ledger.published()));
        Subscription {
            destination: self.destination.clone(),
            remotes: self.host.remotes.clone(),
            shown: self.publisher.subscribe(),
            reports,
            created: Time(self.sync.creation_timestamp().map(|time| time.0).unwrap_or_default()),
        }
    }
}
