//! What a remote says that it has.

use crate::model::CommitId;
use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq)]
pub struct Refs {
    pub tips: BTreeMap<String, CommitId>,
    pub default_branch: Option<String>,
}

impl Refs {
    pub(super) fn name_of(branch: Option<&str>) -> String {
        match branch {
            None => "HEAD".into(),
            Some(name) if name.starts_with("refs/") => name.into(),
            Some(branch) => format!("refs/heads/{branch}"),
        }
    }

    pub fn tip(&self, branch: Option<&str>) -> Option<CommitId> {
        self.tips.get(&Self::name_of(branch)).copied()
    }

    /// The commit of a tag or a branch.
    pub fn find(&self, name: &str) -> Option<CommitId> {
        ["refs/tags/", "refs/heads/", ""].iter().find_map(|prefix| self.tips.get(&format!("{prefix}{name}"))).copied()
    }

    pub fn branches(&self) -> impl Iterator<Item = &str> {
        self.tips.keys().filter_map(|name| name.strip_prefix("refs/heads/"))
    }
}
