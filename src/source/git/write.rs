//! The commits that lockstep makes itself: notes, which it pushes, and merges, which it only plans.

use super::Result;
use super::history::History;
use crate::model::CommitId;
use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Oid, Signature, Time};

impl History<'_> {
    /// A commit that writes these files over `parent`'s tree.
    pub fn commit_files(
        &self,
        parent: Option<CommitId>,
        message: &str,
        files: &[(String, String)],
        now: crate::model::Time,
    ) -> Result<CommitId> {
        let base = match parent {
            Some(parent) => self.0.find_commit(parent.0)?.tree()?,
            None => self.0.find_tree(self.0.treebuilder(None)?.write()?)?,
        };
        let mut update = TreeUpdateBuilder::new();
        for (path, content) in files {
            update.upsert(path, self.0.blob(content.as_bytes())?, FileMode::Blob)?;
        }
        let now = Time::new(now.0.as_second(), 0);
        self.commit_tree(update.create_updated(self.0, &base)?, parent.as_slice(), message, now)
    }

    /// The merge of `other` into `tip`, or else the files that conflict. The same two always give the same commit.
    pub fn merge(&self, tip: CommitId, other: CommitId) -> Result<std::result::Result<CommitId, Vec<String>>> {
        let (ours, theirs) = (self.0.find_commit(tip.0)?, self.0.find_commit(other.0)?);
        let mut index = self.0.merge_commits(&ours, &theirs, None)?;
        if index.has_conflicts() {
            let sides = index.conflicts()?.flatten().filter_map(|conflict| conflict.our.or(conflict.their));
            return Ok(Err(sides.map(|entry| String::from_utf8_lossy(&entry.path).into()).collect()));
        }
        self.commit_tree(index.write_tree_to(self.0)?, &[tip, other], "Merge", theirs.time()).map(Ok)
    }

    fn commit_tree(&self, tree: Oid, parents: &[CommitId], message: &str, time: Time) -> Result<CommitId> {
        let author = Signature::new("lockstep", "lockstep@localhost", &time)?;
        let parents = parents.iter().map(|id| self.0.find_commit(id.0)).collect::<std::result::Result<Vec<_>, _>>()?;
        let parents: Vec<_> = parents.iter().collect();
        Ok(CommitId(self.0.commit(None, &author, &author, message, &self.0.find_tree(tree)?, &parents)?))
    }
}
