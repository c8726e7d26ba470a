//! Other GitSyncs: those that claim the same object, and those that an object moves to.

use crate::api::{GitSync, GitSyncSpec, Phase};
use crate::destination::{self, Cluster, Destination, Resource};
use crate::ledger::Stored;
use crate::model::{CommitId, Key, Rendered, ownership};
use crate::source::git::Remote;
use crate::source::{Result, Source};
use crate::state::Config;
use kube::ResourceExt;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Neighbours<'a> {
    pub destination: &'a Destination,
    pub remote: Arc<Remote>,
    /// The commit that is being planned.
    pub commit: CommitId,
}

pub enum Claim {
    /// Its GitSync is gone, or has let the object go.
    Lapsed,
    /// Its GitSync drops the object in this very commit, and will leave it to us.
    Moving,
    Live(String),
}

/// By dropped object, the name of a sibling.
#[derive(Default)]
pub struct Heirs {
    /// It wants the object at this commit.
    pub known: BTreeMap<Key, String>,
    /// The commit changes it, and it cannot be built.
    pub possible: BTreeMap<Key, String>,
}

impl Neighbours<'_> {
    pub(super) async fn get(&self, namespace: &str, name: &str) -> Result<Option<GitSync>> {
        let unreadable =
            |error| destination::Error::refusal(&format!("cannot read GitSync {namespace}/{name}: {error}"));
        let found = self.destination.home.cluster.get(&Resource::GIT_SYNC.at(namespace, name)).await?;
        Ok(found.map(serde_json::from_value).transpose().map_err(unreadable)?)
    }

    /// The cluster that it applies to. One that is gone is taken to have been in this GitSync's.
    pub(super) fn ledger_of(&self, other: Option<&GitSync>) -> Result<Cluster> {
        let config = &self.destination.config;
        let Some(other) = other.filter(|it| it.spec.cluster.is_some() || config.spec.cluster.is_some()) else {
            return Ok(self.destination.own.clone());
        };
        let (namespace, name) = (other.namespace().unwrap_or_default(), other.name_any());
        Ok(self.destination.with(Config { namespace, name, spec: other.spec.clone(), ..Config::clone(config) })?.own)
    }

    /// Its view of the repository through our clone, if it reads the same branch, however the two spell that.
    pub(super) fn source(&self, other: &GitSync) -> Option<Source> {
        let config @ Config { namespace, spec, .. } = &*self.destination.config;
        let remote = self.remote.clone();
        let default = remote.snapshots().borrow().refs.as_ref().and_then(|refs| refs.default_branch.clone());
        let place = |spec: &GitSyncSpec| {
            let branch = spec
                .branch
                .as_deref()
                .or(default.as_deref())
                .map(|it| it.trim_start_matches("refs/heads/").to_string());
            (spec.repo.trim_start_matches("file://").trim_end_matches('/').trim_end_matches(".git").to_string(), branch)
        };
        let is_sibling = other.namespace().as_ref() == Some(namespace) && place(&other.spec) == place(spec);
        let destination = is_sibling
            .then(|| {
                self.destination.with(Config { name: other.name_any(), spec: other.spec.clone(), ..config.clone() })
            })?
            .ok()?;
        Some(Source::through(&destination, remote))
    }

    /// What another GitSync's field manager on an object means.
    pub async fn claim(&self, key: &Key, manager: &str) -> Result<Claim> {
        let (namespace, name) = ownership::git_sync_of(manager);
        let Some(other) = self.get(namespace, name).await? else { return Ok(Claim::Lapsed) };
        if !Stored::read(&self.destination.own, namespace, name).await?.inventory.contains_key(key) {
            return Ok(Claim::Lapsed);
        }
        let (units, are_all) = Source::through(self.destination, self.remote.clone()).units(self.commit).await?;
        let root = |spec: &GitSyncSpec| spec.parent.as_ref().and_then(|it| it.names.first().cloned());
        let own_root = root(&self.destination.config.spec).unwrap_or(self.destination.config.name.clone());
        let is_kin =
            root(&other.spec) == Some(own_root) && other.spec.is_defined_in_git() && self.source(&other).is_some();
        if is_kin && are_all && units.iter().all(|it| it.name != name) {
            return Ok(Claim::Moving);
        }
        let tree = match self.source(&other) {
            Some(mut source) => Some(source.tree(self.commit).await?),
            None => None,
        };
        let is_dropped = tree.is_some_and(|tree| tree.problems.is_empty() && !tree.objects.contains_key(key));
        Ok(if is_dropped { Claim::Moving } else { Claim::Live(format!("{namespace}/{name}")) })
    }

    /// The first of the later commits that a sibling can be built at.
    async fn next_built(&self, sibling: &mut Source) -> Result<Option<(CommitId, Arc<Rendered>)>> {
        let (refs, branch) = (self.remote.snapshots().borrow().refs.clone(), &self.destination.config.spec.branch);
        let Some(tip) = refs.and_then(|refs| refs.tip(branch.as_deref())) else { return Ok(None) };
        let later = self.remote.read(|history| history.after(Some(self.commit), tip)).await?;
        for commit in later.unwrap_or_default() {
            let tree = sibling.tree(commit).await?;
            if tree.problems.is_empty() {
                return Ok(Some((commit, tree)));
            }
        }
        Ok(None)
    }

    /// Where the dropped objects go.
    pub async fn heirs(&self, dropped: &[&Key]) -> Result<Heirs> {
        let mut heirs = Heirs::default();
        let mut others = self.destination.git_syncs("").await?;
        // A child that this very commit brings may not have been made yet.
        for unit in Source::through(self.destination, self.remote.clone()).units(self.commit).await?.0 {
            if others.iter().all(|it| it.name_any() != unit.name) {
                let mut coming = GitSync::new(&unit.name, unit.spec.clone());
                coming.metadata.namespace = Some(unit.namespace.clone());
                others.push(coming);
            }
        }
        let config = &self.destination.config;
        others.retain(|it| it.name_any() != config.name && it.spec.cluster == config.spec.cluster);
        for other in others {
            let Some(mut source) = self.source(&other) else { continue };
            // One that is at rest has all that its folder held before this commit.
            let status = other.status.as_ref().filter(|status| status.observed_generation == other.metadata.generation);
            let is_untouched = match source.commit(self.commit).await?.parent {
                Some(parent) => source.folder(parent).await? == source.folder(self.commit).await?,
                None => false,
            };
            let is_synced = status.is_some_and(|it| it.phase == Phase::Synced);
            if is_untouched && is_synced {
                continue;
            }
            let (mut tree, mut unsure) = (source.tree(self.commit).await?, Vec::new());
            // What cannot be read is not taken for nothing. Its fix tells what it was to have.
            if !tree.problems.is_empty() && !is_untouched {
                unsure = dropped.to_vec();
                if let Some((commit, fixed)) = self.next_built(&mut source).await? {
                    // What is back here by then is a fix of this queue's own.
                    let own = Source::through(self.destination, self.remote.clone()).tree(commit).await?;
                    unsure.retain(|key| own.objects.contains_key(key));
                    tree = fixed;
                }
            }
            let with_name = |key: &Key| (key.clone(), other.name_any());
            heirs.known.extend(dropped.iter().copied().filter(|key| tree.objects.contains_key(key)).map(with_name));
            heirs.possible.extend(unsure.into_iter().map(with_name));
        }
        Ok(heirs)
    }
}
