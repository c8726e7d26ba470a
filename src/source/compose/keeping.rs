//! What a GitSync's own charts are built with: its ledger's record of them, and its cluster.

use crate::destination::{self, Destination};
use crate::model::{BuiltRelease, Digest, Resolved};
use crate::source::render::{Keeper, Parsed, Release, Tools};
use crate::state::Head;
use parking_lot::Mutex as Locked;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// Of each release: the applied commit's, and the open one's as an install and as an upgrade.
const KEPT_BUILDS: usize = 3;

pub struct Keeping {
    pub destination: Destination,
    pub keeper: Arc<Keeper>,
    /// Those of the applied commit.
    pub releases: BTreeMap<String, BuiltRelease>,
    /// `None` stands for all.
    installing: Option<BTreeSet<String>>,
    charts: Vec<Resolved>,
    capabilities: tokio::sync::OnceCell<Vec<String>>,
    built: Locked<BTreeMap<String, VecDeque<(Digest, Parsed)>>>,
}

impl Keeping {
    pub fn new(destination: &Destination, keeper: Arc<Keeper>) -> Self {
        let (releases, charts, capabilities, built) = Default::default();
        Self {
            destination: destination.clone(),
            keeper,
            releases,
            installing: Some(BTreeSet::new()),
            charts,
            capabilities,
            built,
        }
    }

    pub fn stand_at(&mut self, head: &Head) {
        self.installing = head.installing.clone().or((!head.is_first_under_way()).then(BTreeSet::new));
        self.releases = head.rendering.as_ref().map(|it| it.releases.clone()).unwrap_or_default();
        self.charts.clone_from(&head.charts);
    }

    /// For the applied commit itself. Format 1 began with no record of releases, and built each as an install.
    pub fn replay(&mut self) {
        self.installing = None;
    }

    /// Stands for all that decides how a release is built.
    pub fn state(&self) -> Digest {
        Digest::of(&json!([self.releases, self.installing]))
    }

    /// `None` if only the cluster can tell.
    pub(super) fn is_upgrade(&self, release: &str, basis: Digest) -> Option<bool> {
        match self.releases.get(release) {
            Some(applied) if applied.basis == basis => Some(applied.is_upgrade),
            _ if self.installing.as_ref().is_none_or(|it| it.contains(release)) => Some(false),
            applied => applied.map(|_| true),
        }
    }

    /// The kinds that the cluster serves may have changed, and what `lookup` finds.
    pub fn forget(&mut self) {
        self.capabilities.take();
        let is_install = |parsed: &Parsed| parsed.build.releases.values().all(|it| !it.is_upgrade);
        self.built.get_mut().values_mut().for_each(|builds| builds.retain(|(_, parsed)| is_install(parsed)));
    }

    pub fn forget_kinds(&mut self) {
        self.capabilities.take();
    }

    pub(super) async fn equip(&self, tools: &mut Tools, is_upgrade: bool) -> destination::Result<()> {
        let ask = || async {
            let (version, served) = self.destination.own.capabilities().await?;
            let flags = served.iter().map(|it| format!("--api-versions={it}"));
            destination::Result::Ok(flags.chain([format!("--kube-version={version}")]).collect())
        };
        tools.capabilities = self.capabilities.get_or_try_init(ask).await?.clone();
        tools.release =
            Some(Release { cluster: self.destination.cluster.clone(), is_upgrade, keeper: self.keeper.clone() });
        tools.library.known.clone_from(&self.charts);
        Ok(())
    }

    pub(super) fn recall(&self, release: &str, key: Digest) -> Option<Parsed> {
        self.built.lock().get(release)?.iter().find(|(other, _)| *other == key).map(|(_, parsed)| parsed.clone())
    }

    pub(super) fn remember(&self, release: &str, key: Digest, parsed: &Parsed) {
        let mut built = self.built.lock();
        let builds = built.entry(release.into()).or_default();
        builds.truncate(KEPT_BUILDS - 1);
        builds.push_front((key, parsed.clone()));
    }

    /// Whether any of a release's objects is in the cluster. Namespaces and CRDs outlast one, or come before it.
    pub(super) async fn is_installed(&self, built: &Parsed) -> destination::Result<bool> {
        let lasting =
            built.objects().filter(|it| crate::plan::tier(&it.key) > 0 && !it.key.is_request() && it.ignored.is_none());
        self.destination.has_any(lasting.filter(|it| it.hook.is_empty()).cloned().collect()).await
    }
}
