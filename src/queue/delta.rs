//! What a commit changes.

use crate::model::{Commit, IGNORED, Key, Object, Rendered};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

type Side = Option<Arc<Object>>;

/// What a commit changes.
#[derive(Clone, Default)]
pub struct Delta {
    /// Before and after. Those of files that do not parse on one side are left out.
    pub objects: BTreeMap<Key, (Side, Side)>,
    pub files: BTreeMap<Arc<str>, ChangedFile>,
    /// Set if a tool could not build the tree before, to the workloads that it builds now. The commit may change any of them.
    pub rebuilt: Option<Vec<Arc<Object>>>,
    /// Whether a tool builds the tree.
    pub is_built: bool,
    /// A side could not be built for an outage, or its folder has gone or moved. What it changes is not known.
    pub is_unsure: bool,
    /// That is so of the commit's own side, so not even what it holds is known. Nothing of it can move up.
    pub is_unknown: bool,
    /// The paths that could not be read, and that it lists in an ignore file or removes as submodules.
    pub excused: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct ChangedFile {
    pub was_broken: bool,
    pub is_broken: bool,
    /// Broken, so it may hold a request that nobody can see.
    pub may_hide_request: bool,
    pub objects: Vec<Arc<Object>>,
}

impl Delta {
    pub fn between(before: &Rendered, after: &Rendered) -> Self {
        let workloads = || after.objects.values().filter(|object| object.key.is_workload()).cloned().collect();
        let mut delta = Self {
            rebuilt: before.unbuilt.is_some().then(workloads),
            is_built: after.is_built,
            is_unknown: after.build.is_outage,
            is_unsure: before.build.is_outage || after.build.is_outage,
            ..Self::default()
        };
        for file in
            before.files.keys().chain(after.files.keys()).filter(|it| before.files.get(*it) != after.files.get(*it))
        {
            let (was_broken, is_broken) = (before.is_broken(file), after.is_broken(file));
            delta.files.insert(
                file.clone(),
                ChangedFile {
                    was_broken,
                    is_broken,
                    may_hide_request: is_broken && !after.unbuilt.as_ref().is_some_and(|it| it.contains(file)),
                    objects: Vec::new(),
                },
            );
        }
        let unreadable = before.problems.iter().filter(|_| !before.is_built).filter_map(|it| it.file.clone());
        let is_excused = |path: &str| after.passed_over.get(path) == Some(&IGNORED) || !before.files.contains_key(path);
        delta.excused = unreadable.filter(|it| !after.is_broken(it) && is_excused(it)).collect();
        for object in after.objects.values() {
            delta.files.get_mut(&object.origin.file).into_iter().for_each(|file| file.objects.push(object.clone()));
        }
        let is_readable =
            |object: &Arc<Object>| !before.is_broken(&object.origin.file) && !after.is_broken(&object.origin.file);
        for key in before.objects.keys().chain(after.objects.keys()) {
            let (old, new) = (before.objects.get(key), after.objects.get(key));
            if old.map(|it| it.digest) != new.map(|it| it.digest) && old.into_iter().chain(new).all(is_readable) {
                delta.objects.insert(key.clone(), (old.cloned(), new.cloned()));
            }
        }
        delta
    }

    /// The requests that it adds, or may.
    pub(super) fn new_requests(&self) -> impl Iterator<Item = &Arc<Object>> {
        let added = self.objects.values().filter(|(old, _)| old.is_none()).filter_map(|(_, new)| new.as_ref());
        let repaired = self.files.values().filter(|file| file.was_broken).flat_map(|file| &file.objects);
        added.chain(repaired).filter(|object| object.key.is_request())
    }
}

/// A commit behind the open one.
#[derive(Clone)]
pub struct Later {
    pub commit: Commit,
    pub delta: Arc<Delta>,
}
