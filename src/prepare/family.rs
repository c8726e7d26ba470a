//! Goes through a GitSync's tree in the order in which a commit would, for a plan or a diff of all of it.

use crate::api::{self, GitSync, GitSyncSpec};
use crate::destination::Destination;
use crate::model::{CommitId, GROUP, Key, Objects, directives, of_kind, to_json};
use crate::source::{Result, Source};
use crate::state::{Config, Inventory};
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet};

/// The GitSyncs below this one in the cluster, each after its parent.
pub async fn descendants(destination: &Destination) -> Result<Vec<GitSync>> {
    let Config { name, spec, .. } = &*destination.config;
    if spec.layout == api::Layout::Plain {
        return Ok(Vec::new());
    }
    let root = spec.parent.as_ref().and_then(|it| it.names.first()).unwrap_or(name);
    let mut all = destination.git_syncs(&format!("{}={root}", api::ROOT_LABEL)).await?;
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
    /// Those in the cluster that are never pruned.
    spared: BTreeSet<String>,
    pub pending: Objects,
}

impl Family {
    pub async fn of(destination: &Destination) -> Result<Self> {
        let all = descendants(destination).await?;
        let spared =
            all.iter().filter(|it| directives::is_never_pruned(&to_json(it))).map(|it| it.name_any()).collect();
        Ok(Self { spared, live: all.into_iter().map(|it| (it.name_any(), it.spec)).collect(), ..Self::default() })
    }

    /// Adds the children that a GitSync has at any of these commits, which are in order. `applied` is its inventory before them.
    pub async fn add_children(&mut self, source: &mut Source, commits: &[CommitId], applied: &Inventory) -> Result<()> {
        let known = of_kind(applied, GROUP, "GitSync").map(|(key, _)| key.name().to_string());
        let has_applied = !applied.is_empty();
        let parent = source.destination.config.clone();
        let mut children: BTreeMap<_, _> =
            known.filter_map(|name| Some((name.clone(), self.live.get(&name)?.clone()))).collect();
        let mut spared: BTreeSet<_> = children.keys().filter(|name| self.spared.contains(*name)).cloned().collect();
        for (index, &commit) in commits.iter().enumerate().filter(|_| parent.spec.layout != api::Layout::Plain) {
            let tree = source.tree(commit).await?;
            if !tree.problems.is_empty() {
                break;
            }
            let key = |name: &str| Key::new(GROUP, "GitSync", &parent.namespace, name);
            let dropped: Vec<_> =
                children.keys().filter(|name| !tree.objects.contains_key(&key(name))).cloned().collect();
            for name in dropped {
                let prunes = source.spec_at(commit).await?.prune != Some(false);
                if source.units(commit).await?.0.iter().any(|it| it.name == name) {
                    // It has moved to another parent.
                    children.remove(&name);
                } else if let Some(parent) = children.get_mut(&name).and_then(|spec| spec.parent.as_mut()) {
                    parent.removed = prunes && !spared.contains(&name) && !tree.ignored.contains_key(&key(&name));
                }
            }
            for object in tree.objects.values().filter(|it| it.is_child()) {
                let (name, mut spec) = (object.key.name(), object.spec::<GitSyncSpec>().unwrap_or_default());
                let before = children.get(name).or(self.live.get(name)).and_then(|it| it.parent.as_ref());
                let is_new = index > 0 || has_applied || parent.is_new_at(commit);
                let start = before.map_or((Some(commit.to_string()), is_new), |it| (it.since.clone(), it.is_new));
                spec.parent.iter_mut().for_each(|it| (it.since, it.is_new) = start.clone());
                children.insert(name.into(), spec);
                _ = if object.is_never_pruned() { spared.insert(name.into()) } else { spared.remove(name) };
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
