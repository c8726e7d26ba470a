//! Other GitSyncs: those that claim the same object, those that an object moves to, and those that this one depends on.

use crate::api::{GitSync, GitSyncSpec, Phase};
use crate::destination::{self, Destination, Lease, Resource};
use crate::ledger::Stored;
use crate::model::{CommitId, Key, Problem, ownership};
use crate::queue::Dependency;
use crate::source::git::Remote;
use crate::source::{Result, Source};
use crate::state::Config;
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet};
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

impl Neighbours<'_> {
    async fn get(&self, namespace: &str, name: &str) -> Result<Option<GitSync>> {
        let unreadable =
            |error| destination::Error::refusal(&format!("cannot read GitSync {namespace}/{name}: {error}"));
        let found = self.destination.own.get(&Resource::GIT_SYNC.at(namespace, name)).await?;
        Ok(found.map(serde_json::from_value).transpose().map_err(unreadable)?)
    }

    /// Its view of the repository through our clone, if it reads the same branch, however the two spell that.
    fn source(&self, other: &GitSync) -> Option<Source> {
        let (own, Config { home, namespace, spec, .. }) = (&self.destination.own, &*self.destination.config);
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
            .then(|| Destination::new(own.clone(), home, namespace, &other.name_any(), other.spec.clone()))?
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
        let tree = match self.source(&other) {
            Some(mut source) => Some(source.tree(self.commit).await?),
            None => None,
        };
        let is_dropped = tree.is_some_and(|tree| tree.problems.is_empty() && !tree.objects.contains_key(key));
        Ok(if is_dropped { Claim::Moving } else { Claim::Live(format!("{namespace}/{name}")) })
    }

    /// Those of the dropped objects that a sibling wants at this commit, each with its name.
    pub async fn moving(&self, dropped: &[&Key]) -> Result<BTreeMap<Key, String>> {
        let mut moving = BTreeMap::new();
        let listed = match self.destination.own.list(&Resource::GIT_SYNC, &self.destination.config.namespace, "").await
        {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let others = listed.into_iter().filter_map(|it| serde_json::from_value::<GitSync>(it).ok());
        for other in others.filter(|it| it.name_any() != self.destination.config.name).collect::<Vec<_>>() {
            let Some(mut source) = self.source(&other) else { continue };
            // One that is at rest has all that its folder held before this commit.
            let status = other.status.as_ref().filter(|status| status.observed_generation == other.metadata.generation);
            let is_idle = match source
                .commit(self.commit)
                .await?
                .parent
                .filter(|_| status.is_some_and(|it| it.phase == Phase::Synced))
            {
                Some(parent) => source.folder(parent).await? == source.folder(self.commit).await?,
                None => false,
            };
            if !is_idle {
                let tree = source.tree(self.commit).await?;
                let wanted = dropped.iter().copied().filter(|key| tree.objects.contains_key(key));
                moving.extend(wanted.map(|key| (key.clone(), other.name_any())));
            }
        }
        Ok(moving)
    }

    /// The first dependency that is not there yet. One on the same branch must have applied this commit; any other must be Synced.
    pub async fn dependency(&self) -> Result<Option<Dependency>> {
        for needed in &self.destination.config.spec.depends_on {
            let (namespace, name) = needed.resolve(&self.destination.config.namespace);
            let other = self.get(&namespace, &name).await?;
            let status = other
                .as_ref()
                .and_then(|it| it.status.clone().filter(|status| status.observed_generation == it.metadata.generation));
            let applied = status.as_ref().and_then(|status| CommitId::try_from(status.applied_commit.clone()?).ok());
            let is_synced = status.as_ref().is_some_and(|status| status.phase == Phase::Synced);
            let is_there = match other.as_ref().and_then(|other| self.source(other)).zip(applied) {
                Some((source, applied)) if source.remote.read(|history| Ok(history.has(applied))).await? => {
                    source.remote.read(|history| history.contains(applied, self.commit)).await?
                        || (is_synced && source.folder(applied).await? == source.folder(self.commit).await?)
                }
                Some(_) => false,
                None => is_synced,
            };
            if is_there {
                continue;
            }
            if let Some(cycle) = self.cycle().await? {
                return Ok(Some(Dependency::Cycle(Problem::new(
                    format!("dependsOn goes in a circle: {cycle}"),
                    "Remove one of them.",
                ))));
            }
            let standing = other.map(|other| other.status.unwrap_or_default());
            let is_moving =
                match standing.as_ref().filter(|status| matches!(status.phase, Phase::Applying | Phase::Synced)) {
                    Some(status) => Lease::is_live(&self.destination.own, &status.holder).await,
                    None => false,
                };
            let why = standing.map_or("which does not exist".into(), |status| {
                let is_private =
                    namespace != self.destination.config.namespace && !self.destination.config.is_trusted();
                if is_private {
                    format!("which is {:?}", status.phase)
                } else {
                    format!("which is {:?}: {}", status.phase, status.message)
                }
            });
            return Ok(Some(Dependency::Behind(format!("waiting for GitSync {namespace}/{name}, {why}"), is_moving)));
        }
        Ok(None)
    }

    async fn cycle(&self) -> Result<Option<String>> {
        let own = (self.destination.config.namespace.clone(), self.destination.config.name.clone());
        let (mut paths, mut seen) = (vec![vec![own.clone()]], BTreeSet::new());
        while let Some(path) = paths.pop() {
            let Some((namespace, name)) = path.last().filter(|last| seen.insert((*last).clone())) else { continue };
            for next in self
                .get(namespace, name)
                .await?
                .iter()
                .flat_map(|sync| &sync.spec.depends_on)
                .map(|it| it.resolve(namespace))
            {
                paths.push([path.clone(), vec![next.clone()]].concat());
                if next == own {
                    return Ok(paths
                        .pop()
                        .map(|path| path.into_iter().map(|(_, name)| name).collect::<Vec<_>>().join(" → ")));
                }
            }
        }
        Ok(None)
    }
}
