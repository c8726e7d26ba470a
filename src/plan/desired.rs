//! A commit with its pins.

use super::references::{rollout_for, rollouts_for};
use crate::api::foreign;
use crate::model::directives::has_option;
use crate::model::{CommitId, Key, Object, Objects, Problem, Rendered, Role};
use crate::state::{Content, Pins};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// A commit plus the pins.
#[derive(Clone, Default)]
pub struct Desired {
    /// The commit with the pinned files, before objects are pinned.
    pub tree: Arc<Rendered>,
    /// The tree's own, unless an object is pinned.
    pub objects: Arc<Objects>,
    pub untouched: BTreeSet<Key>,
    pub problems: Vec<Problem>,
    /// The problems are those of something that is away, and not the commit's.
    pub is_outage: bool,
}

impl Desired {
    /// `sources` holds the tree of each commit of [`Pins::sources`].
    pub fn of(pins: &Pins, tree: Arc<Rendered>, sources: &HashMap<CommitId, Arc<Rendered>>) -> Self {
        let mut desired = Self {
            objects: tree.objects.clone(),
            problems: tree.problems.clone(),
            is_outage: tree.build.is_outage,
            untouched: tree.ignored.keys().cloned().collect(),
            tree,
        };
        for (key, pin) in &pins.objects {
            let objects = Arc::make_mut(&mut desired.objects);
            objects.remove(key);
            desired.untouched.remove(key);
            match pin.content {
                Content::Absent => {}
                Content::Untouched => drop(desired.untouched.insert(key.clone())),
                Content::From(commit) => match sources.get(&commit).and_then(|source| source.objects.get(key)) {
                    Some(object) => drop(objects.insert(key.clone(), object.clone())),
                    None if sources.get(&commit).is_some_and(|source| source.build.is_outage) => {
                        desired.is_outage = true;
                        desired.problems.extend(sources[&commit].problems.clone());
                    }
                    None => {
                        let message = format!("{key} is pinned to {}, which does not hold it", commit.short());
                        desired
                            .problems
                            .push(Problem::new(message, "Run `lockstep resume --at`, which ends all pins."));
                    }
                },
            }
        }
        if !pins.objects.is_empty() {
            super::following::stamp_followers(Arc::make_mut(&mut desired.objects));
        }
        desired
    }

    /// Whether a person gave it up while it was new.
    pub fn is_skipped(&self, key: &Key) -> bool {
        self.untouched.contains(key) && !self.tree.ignored.contains_key(key)
    }

    /// The BatchRollout that Git gives a workload, if it is skipped and the workload has no other.
    pub fn skipped_rollout(&self, workload: &Key) -> Option<&Key> {
        let skipped = rollouts_for(&self.tree.objects, workload).map(|it| &it.key).find(|key| self.is_skipped(key));
        skipped.filter(|_| rollout_for(&self.objects, workload).is_none())
    }

    /// Whether one of its objects stays when Git drops it, although the live object may not say so.
    pub fn outlasts(&self, key: &Key, with_its_application: bool) -> bool {
        let is_spared = |object: &Object| {
            key.is_crd() || ["Delete=false", "Delete=confirm"].iter().any(|it| has_option(&object.body, it))
        };
        match self.objects.get(key) {
            Some(object) => {
                matches!(object.role, Role::NeverPruned | Role::OnlyCreated)
                    || (with_its_application && is_spared(object))
            }
            None => self.tree.ignored.get(key).is_some_and(|(_, why)| *why == foreign::SUSPENDED),
        }
    }
}
