//! Other GitSyncs: those that claim the same object, and those that an object moves to.

use crate::api::{GitSync, GitSyncSpec, Phase};
use crate::destination::{self, Destination, Resource};
use crate::ledger::Stored;
use crate::model::{CommitId, Key, ownership};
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

impl Neighbours<'_> {
    pub(super) async fn get(&self, namespace: &str, name: &str) -> Result<Option<GitSync>> {
        let unreadable =
            |error| destination::Error::refusal(&format!("cannot read GitSync {namespace}/{name}: {error}"));
        let found = self.destination.own.get(&Resource::GIT_SYNC.at(namespace, name)).await?;
        Ok(found.map(serde_json::from_value).transpose().map_err(unreadable)?)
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

    /// Those of the dropped objects that a sibling wants at this commit, each with its name.
    pub async fn moving(&self, dropped: &[&Key]) -> Result<BTreeMap<Key, String>> {
        let mut moving = BTreeMap::new();
        let listed = match self.destination.own.list(&Resource::GIT_SYNC, &self.destination.config.namespace, "").await
        {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let mut others: Vec<_> =
            listed.into_iter().filter_map(|it| serde_json::from_value::<GitSync>(it).ok()).collect();
        // A child that this very commit brings may not have been made yet.
        for unit in Source::through(self.destination, self.remote.clone()).units(self.commit).await?.0 {
            if others.iter().all(|it| it.name_any() != unit.name) {
                let mut coming = GitSync::new(&unit.name, unit.spec.clone());
                coming.metadata.namespace = Some(unit.namespace.clone());
                others.push(coming);
            }
        }
        others.retain(|it| it.name_any() != self.destination.config.name);
        for other in others {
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
}
