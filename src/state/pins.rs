//! Pins: objects and files that take their content from another commit than the queue's.

#[cfg(test)]
mod tests;

use crate::model::{CommitId, Digest, Key, Rendered, is_within};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    pub objects: BTreeMap<Key, Pin>,
    /// Files or folders, each taken from a later commit until the queue reaches it.
    pub files: BTreeMap<String, CommitId>,
    /// By commit, the path that objects were taken from before the GitSync got another.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, String>,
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

    /// For when a commit has been applied. `left` is the path before, if that one has another.
    pub fn note_paths(&mut self, left: Option<&str>) {
        let path = |commit: CommitId| {
            Some((commit.to_string(), self.paths.get(&commit.to_string()).map(String::as_str).or(left)?.into()))
        };
        self.paths = self.sources().filter_map(path).collect();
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
