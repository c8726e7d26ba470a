//! Pins: objects and files that take their content from another commit than the queue's.

use crate::api::Problem;
use crate::digest::Digest;
use crate::git::CommitId;
use crate::object::{Key, Objects};
use crate::render::Rendered;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    pub objects: BTreeMap<Key, Pin>,
    /// Files or folders, each taken from a later commit until the queue reaches it.
    pub files: BTreeMap<String, CommitId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub content: Content,
    pub until: Until,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    From(CommitId),
    Absent,
    /// Neither applied nor pruned: it was skipped, and has no earlier content to go back to.
    Untouched,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Until {
    Reached(CommitId),
    /// Until Git holds something other than this, which was skipped.
    Changed(Option<Digest>),
    /// The same, from this commit on: what was skipped had moved up from there.
    ChangedAfter(CommitId, Option<Digest>),
}

impl Until {
    /// The later commit that the pin lasts to, at least.
    pub fn commit(self) -> Option<CommitId> {
        match self {
            Self::Reached(commit) | Self::ChangedAfter(commit, _) => Some(commit),
            Self::Changed(_) => None,
        }
    }
}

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

pub fn is_within(file: &str, path: &str) -> bool {
    path.is_empty() || file.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Pins {
    /// Ends the pins that lasted until this commit.
    pub fn reach(&mut self, commit: CommitId) {
        self.objects.retain(|_, pin| pin.until != Until::Reached(commit));
        self.files.retain(|_, from| *from != commit);
        for pin in self.objects.values_mut() {
            if let Until::ChangedAfter(fix, skipped) = pin.until
                && fix == commit
            {
                pin.until = Until::Changed(skipped);
            }
        }
    }

    /// Ends the pins of skipped objects that Git has changed since. A tree that does not render changes nothing.
    pub fn end_changed(&mut self, tree: &Rendered) {
        let is_changed = |key: &Key, pin: &Pin| match pin.until {
            Until::Changed(skipped) => tree.objects.get(key).map(|object| object.digest) != skipped,
            Until::Reached(_) | Until::ChangedAfter(..) => false,
        };
        self.objects.retain(|key, pin| !tree.problems.is_empty() || !is_changed(key, pin));
    }

    /// The commits that objects are taken from.
    pub fn sources(&self) -> impl Iterator<Item = CommitId> {
        self.objects
            .values()
            .filter_map(|pin| if let Content::From(commit) = pin.content { Some(commit) } else { None })
    }

    /// Every commit that a pin names. The branch must keep them.
    pub fn commits(&self) -> impl Iterator<Item = CommitId> {
        let ends = self.objects.values().filter_map(|pin| pin.until.commit());
        self.sources().chain(ends).chain(self.files.values().copied())
    }

    pub fn file_pin(&self, file: &str) -> Option<CommitId> {
        self.files.iter().rev().find(|(path, _)| is_within(file, path)).map(|(_, commit)| *commit)
    }

    /// `sources` holds the tree of each commit of [`Self::sources`].
    pub fn overlay(&self, tree: Arc<Rendered>, sources: &HashMap<CommitId, Arc<Rendered>>) -> Desired {
        let mut desired = Desired {
            objects: tree.objects.clone(),
            problems: tree.problems.clone(),
            is_outage: tree.build.is_outage,
            untouched: tree.ignored.keys().cloned().collect(),
            tree,
        };
        for (key, pin) in &self.objects {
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
        desired
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        let objects = self.objects.iter().map(|(key, pin)| {
            let content = match pin.content {
                Content::From(commit) => format!("is taken from {}", commit.short()),
                Content::Absent => "is left out".into(),
                Content::Untouched => "is left alone".into(),
            };
            match pin.until {
                Until::Reached(commit) => format!("{key} {content} until the queue reaches {}", commit.short()),
                Until::Changed(_) | Until::ChangedAfter(..) => {
                    format!("{key} was skipped, and {content} until Git changes it")
                }
            }
        });
        let file = |(path, from): (&String, &CommitId)| {
            format!("{path} is taken from {} until the queue reaches it", from.short())
        };
        self.files.iter().map(file).chain(objects)
    }
}
