//! The commits of the line, and what each changes.

use super::Source;
use crate::model::{Commit, CommitId};
use crate::queue::{Delta, Later, SEARCHED};
use crate::source::error::Result;
use crate::source::view::FilePins;
use std::sync::Arc;

impl Source {
    pub async fn commit(&mut self, id: CommitId) -> Result<Commit> {
        if let Some(commit) = self.known_commit(id) {
            return Ok(commit.clone());
        }
        let commit = self.remote.glance(|history| history.commit(id)).await?;
        if self.commits.len() > 2 * SEARCHED {
            (self.commits, self.deltas) = Default::default();
        }
        self.commits.insert(id, commit.clone());
        Ok(commit)
    }

    pub fn known_commit(&self, id: CommitId) -> Option<&Commit> {
        self.commits.get(&id)
    }

    pub fn forget_commit(&mut self, id: CommitId) {
        self.commits.remove(&id);
        self.deltas.remove(&id);
    }

    /// These commits, with what each changes.
    pub async fn with_deltas(&mut self, ids: &[CommitId]) -> Result<Vec<Later>> {
        let mut line = Vec::new();
        for &id in ids {
            let commit = self.commit(id).await?;
            let delta = match self.deltas.get(&id) {
                Some(delta) => delta.clone(),
                None => Arc::new(self.delta(&commit).await?),
            };
            self.deltas.extend((!delta.is_unsure).then(|| (id, delta.clone())));
            line.push(Later { commit, delta });
        }
        Ok(line)
    }

    /// What a commit changes of its first parent.
    pub async fn delta(&mut self, commit: &Commit) -> Result<Delta> {
        // A folder that has gone may only have moved.
        let folder = self.folder(commit.id).await?;
        let before = match commit.parent {
            Some(parent) if self.folder(parent).await? == folder => {
                return Ok(Delta { is_unsure: folder.is_none(), is_unknown: folder.is_none(), ..Delta::default() });
            }
            Some(parent) => self.tree(parent).await?,
            None => Arc::default(),
        };
        let mut sides = [before, self.tree(commit.id).await?];
        // What is wrong with a child may be in the file that defines it.
        if self.destination.config.spec.is_defined_in_git() && sides.iter().any(|it| !it.problems.is_empty()) {
            for (side, id) in sides.iter_mut().zip([commit.parent, Some(commit.id)]) {
                let Some(id) = id else { continue };
                let above = Box::pin(self.composer(id, &FilePins::new()).files_above(&self.destination.config)).await?;
                Arc::make_mut(side).files.extend(above);
            }
        }
        let mut delta = Delta::between(&sides[0], &sides[1]);
        delta.is_unknown |= folder.is_none();
        delta.is_unsure |= folder.is_none();
        if let Some(parent) = commit.parent {
            delta.is_unsure |= self.is_former(parent).await? != self.is_former(commit.id).await?;
        }
        Ok(delta)
    }
}
