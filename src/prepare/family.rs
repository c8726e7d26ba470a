//! Goes through a GitSync's tree in the order in which a commit would, for a plan or a diff of all of it.

use crate::api::{self, GitSync, GitSyncSpec};
use crate::destination::{Destination, Resource};
use crate::model::{CommitId, Objects, Role};
use crate::source::{Result, Source};
use crate::state::Config;
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet};

/// The GitSyncs below this one in the cluster, each after its parent.
pub async fn descendants(destination: &Destination) -> Result<Vec<GitSync>> {
    let Config { namespace, name, spec, .. } = &*destination.config;
    if spec.layout == api::Layout::Plain {
        return Ok(Vec::new());
    }
    let root = spec.parent.as_ref().and_then(|it| it.names.first()).unwrap_or(name);
    let listed =
        match destination.own.list(&Resource::GIT_SYNC, namespace, &format!("{}={root}", api::ROOT_LABEL)).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
    let mut all: Vec<GitSync> = listed.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect();
    all.retain(|it| it.spec.parent.as_ref().is_some_and(|parent| parent.names.contains(name)));
    all.sort_by_cached_key(|it| {
        it.spec.parent.iter().flat_map(|parent| parent.names.clone()).chain([it.name_any()]).collect::<Vec<_>>()
    });
    Ok(all)
}

/// The children that have yet to be looked at, and what those before them would have applied.
#[derive(Default)]
pub struct Family {
    waiting: Vec<Config>,
    live: BTreeMap<String, GitSyncSpec>,
    pub pending: Objects,
}

impl Family {
    pub async fn of(destination: &Destination) -> Result<Self> {
        let live = descendants(destination).await?.into_iter().map(|it| (it.name_any(), it.spec)).collect();
        Ok(Self { live, ..Self::default() })
    }

    /// Adds the children that a GitSync has at any of these commits, which are in order. `known` are those that it has applied.
    pub async fn add_children(
        &mut self,
        source: &mut Source,
        commits: &[CommitId],
        known: &BTreeSet<String>,
    ) -> Result<()> {
        let parent = source.destination.config.clone();
        let mut children: BTreeMap<_, _> =
            known.iter().filter_map(|name| Some((name.clone(), self.live.get(name)?.clone()))).collect();
        for &commit in commits.iter().filter(|_| parent.spec.layout != api::Layout::Plain) {
            let tree = source.tree(commit).await?;
            if !tree.problems.is_empty() {
                break;
            }
            let prunes = source.spec_at(commit).await?.prune != Some(false);
            children.values_mut().filter_map(|spec| spec.parent.as_mut()).for_each(|it| it.removed = prunes);
            for object in tree.objects.values().filter(|it| it.role == Role::Child) {
                let (name, mut spec) = (object.key.name(), object.spec::<GitSyncSpec>().unwrap_or_default());
                let since = children.get(name).or(self.live.get(name)).and_then(|it| it.parent.as_ref()?.since.clone());
                spec.parent.iter_mut().for_each(|it| it.since = since.clone().or(Some(commit.to_string())));
                children.insert(name.into(), spec);
            }
        }
        self.waiting.extend(children.into_iter().map(|(name, spec)| Config { name, spec, ..Config::clone(&parent) }));
        Ok(())
    }

    /// One whose dependencies have had their turn, the newest parent's first.
    pub fn next(&mut self) -> Option<Config> {
        let is_free = |it: &Config| {
            it.spec.depends_on.iter().all(|needed| self.waiting.iter().all(|other| other.name != needed.name))
        };
        let depth = |it: &Config| it.spec.parent.as_ref().map_or(0, |parent| parent.names.len());
        let free = self.waiting.iter().enumerate().min_by_key(|(_, it)| (!is_free(it), std::cmp::Reverse(depth(it))));
        free.map(|(index, _)| index).map(|index| self.waiting.remove(index))
    }
}

/// The names of the children in an inventory.
pub fn children_in(inventory: &crate::state::Inventory) -> BTreeSet<String> {
    crate::model::of_kind(inventory, crate::model::GROUP, "GitSync").map(|(key, _)| key.name().into()).collect()
}
