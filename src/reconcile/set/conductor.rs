//! The parts that serve one set.

use super::history::History;
use super::roll::Roll;
use super::roster::{Lookout, Roster, config_of};
use crate::api::{self, GitSyncSet, MemberHealth, Verb};
use crate::destination::{self, Destination, Lease};
use crate::ledger::{Ledger, Stored};
use crate::model::Time;
use crate::queue::fleet::{Order, Sighting, Survey};
use crate::reconcile::host::Host;
use crate::reconcile::outside::Subscription;
use crate::reconcile::publish::Publisher;
use crate::source::Result;
use crate::source::members::Unknown;
use crate::state::Config;
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// For this long another daemon that was alive is taken to be so.
pub const LEASE_PERIOD: Duration = Duration::from_secs(2);
/// How long after a takeover a request waits for the members to report again.
const WARM_UP: Duration = Duration::from_secs(15);

pub struct Conductor {
    pub host: Arc<Host>,
    /// As last seen.
    pub set: Arc<GitSyncSet>,
    /// With the set's rights.
    pub destination: Destination,
    pub ledger: Ledger,
    pub publisher: Publisher,
    pub roll: Roll,
    pub lookout: Lookout,
    /// `None` while the generators have to run.
    pub roster: Option<Arc<Roster>>,
    /// The generation and the refresh that they last ran for.
    pub observed: (Option<i64>, Option<String>),
    pub history: Option<History>,
    companions: Vec<AbortOnDropHandle<()>>,
    /// Whether each other daemon that writes for a member is alive, and when that was seen.
    daemons: BTreeMap<String, (bool, Instant)>,
    began: Instant,
}

impl Conductor {
    /// `None` after waiting for another holder to go.
    pub async fn take_over(host: &Arc<Host>, set: Arc<GitSyncSet>) -> destination::Result<Option<Box<Self>>> {
        let (destination, lease) = (Destination::of(&host.home, config_of(host, &set))?, &host.local.lease);
        let Config { namespace, name, .. } = &*destination.config;
        let stored = Stored::read_to_continue(&destination.own, namespace, name).await?;
        let holder = stored.holder().to_string();
        if !holder.is_empty() && holder != lease.holder() && !lease.is_gone(&holder).await? {
            lease.outlive(&holder).await;
            return Ok(None);
        }
        let mut ledger = Ledger::take(&destination, stored, lease.holder());
        ledger.claim().await?;
        let (outside, recorded_in) = (host.outside.clone(), namespace.clone());
        ledger.on_record = Box::new(move |record| outside.recorded(&recorded_in, record));
        Ok(Some(Box::new(Self {
            publisher: Publisher::start(
                &host.home.cluster,
                &host.backlog,
                destination.git_sync(),
                &set.metadata,
                set.status.as_ref(),
            ),
            roll: Roll::watch(&host.home.cluster, namespace, &set.name_any()),
            host: host.clone(),
            lookout: Lookout::default(),
            roster: None,
            observed: Default::default(),
            history: None,
            companions: Vec::new(),
            daemons: BTreeMap::new(),
            began: Instant::now(),
            set,
            destination,
            ledger,
        })))
    }

    /// Runs the generators, if anything that they go by has changed.
    pub async fn roster(&mut self) -> std::result::Result<Arc<Roster>, Unknown> {
        let wanted = (self.set.metadata.generation, self.set.annotations().get(api::REFRESH).cloned());
        if let Some(roster) = self.roster.as_ref().filter(|_| wanted == self.observed) {
            return Ok(roster.clone());
        }
        let is_refresh = std::mem::replace(&mut self.observed, wanted).1 != self.observed.1;
        self.roster = None;
        self.history.iter_mut().filter(|_| is_refresh).for_each(History::refresh);
        let wrong = |error: destination::Error| crate::model::Flaw::new("spec", error.to_string(), "Correct it.");
        self.destination = Destination::of(&self.host.home, config_of(&self.host, &self.set)).map_err(wrong)?;
        let roster = Roster::of(&self.host, &self.set, &self.destination, &mut self.lookout, is_refresh).await?;
        if self.history.as_ref().map(|it| &it.destination.config.spec) != roster.source.as_ref() {
            let config = roster.source.clone().map(|spec| Config { spec, ..Config::clone(&self.destination.config) });
            let source = config.map(|it| Destination::of(&self.host.home, it)).transpose().map_err(wrong)?;
            self.companions = source.iter().flat_map(|it| self.start_companions(it)).collect();
            self.history = source.map(|it| History::follow(it, &self.host.remotes));
        }
        Ok(self.roster.insert(Arc::new(roster)).clone())
    }

    fn start_companions(&self, source: &Destination) -> Vec<AbortOnDropHandle<()>> {
        let mut reports = self.set.status.as_ref().map(|status| status.reports.clone()).unwrap_or_default();
        reports.forge.record.get_or_insert(self.ledger.published());
        let subscription = Subscription {
            destination: source.clone(),
            remotes: self.host.remotes.clone(),
            shown: self.publisher.subscribe(),
            reports,
            created: Time(self.set.creation_timestamp().map(|time| time.0).unwrap_or_default()),
        };
        self.host
            .outside
            .companions(subscription)
            .into_iter()
            .map(|it| AbortOnDropHandle::new(tokio::spawn(it)))
            .collect()
    }

    /// Members whose writer has just changed look different for a moment, which would void a request that was made for
    /// how they were. Returns how long it may still wait for them.
    pub fn awaits_members(&self, survey: &Survey) -> Option<Duration> {
        let mut requests = self.set.status.iter().flat_map(|it| it.requests.values());
        let is_asked = requests.any(|it| matches!(it.intervention.action, Verb::Approve | Verb::Retry | Verb::Skip));
        let is_unheard = |it: &Arc<Sighting>| {
            !it.is_served || (it.health() == MemberHealth::Unknown && it.status.reached.is_some() && !it.is_stopped())
        };
        WARM_UP.checked_sub(self.began.elapsed()).filter(|_| is_asked && survey.members.values().any(is_unheard))
    }

    /// Whether any member's writer is another process.
    pub fn has_other_daemons(&self) -> bool {
        !self.daemons.is_empty()
    }

    async fn look_at_daemons(&mut self) {
        let mut holders = self.roll.holders();
        holders.remove(&self.host.holder());
        self.daemons.retain(|holder, (_, at)| holders.contains(holder) && at.elapsed() < LEASE_PERIOD);
        for holder in holders.into_iter().filter(|it| !self.daemons.contains_key(it)).collect::<Vec<_>>() {
            let is_live = Lease::is_live(&self.host.home.cluster, &holder).await;
            self.daemons.insert(holder, (is_live, Instant::now()));
        }
    }

    /// The revisions that the members and the waves are at.
    fn revisions(&self, members: &BTreeMap<String, Arc<Sighting>>) -> BTreeSet<String> {
        let commits: std::collections::HashSet<_> =
            self.ledger.head().fleet.as_deref().unwrap_or(&Default::default()).landmarks(members).collect();
        let live = self.roll.members.borrow();
        let starts = live
            .iter()
            .flatten()
            .filter(|(_, it)| it.sighting.status.reached.is_none())
            .filter_map(|(_, it)| it.start.as_ref());
        commits.into_iter().map(String::from).chain(starts.map(|it| it.rev.clone())).collect()
    }

    pub async fn survey(&mut self, roster: &Roster) -> Result<Survey> {
        drop(self.roll.members.subscribe().wait_for(Option::is_some).await);
        self.look_at_daemons().await;
        let (mut waves, mut members, own) = (roster.waves.clone(), BTreeMap::new(), self.host.holder());
        for (name, live) in self.roll.members.borrow().iter().flatten() {
            let wanted = roster.members.get(name).map(|(digest, _)| *digest);
            // A member's children take each commit in its wave.
            let top = live.above.iter().find(|it| roster.members.contains_key(*it)).filter(|_| wanted.is_none());
            let wave = top.and_then(|top| waves.iter_mut().find(|it| it.members.contains(top)));
            if wave.map(|it| it.members.push(name.clone())).is_some() || wanted.is_some() {
                let is_served =
                    live.holder == own || self.daemons.get(&live.holder).is_some_and(|(is_live, _)| *is_live);
                // One that is made again has the newest spec at once, and its cluster may not.
                let is_outdated = wanted.is_some_and(|it| it != live.digest || live.sighting.status.has_new_settings);
                members.insert(name.clone(), Arc::new(Sighting { is_served, is_outdated, ..live.sighting.clone() }));
            }
        }
        let revisions = self.revisions(&members);
        let order = match self.history.as_mut().filter(|_| !self.set.spec.stages.is_empty()) {
            Some(history) => history.order(revisions).await?,
            None => Arc::new(Order::default()),
        };
        Ok(Survey { waves, members, order, specs: roster.specs })
    }
}
