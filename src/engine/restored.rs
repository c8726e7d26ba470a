//! A ledger that was put back from a backup. The cluster may have had any commit since, and nothing says which.

use super::follow::Block;
use super::jump::requests_on;
use super::source::Source;
use super::worker::Worker;
use super::{Result, Scope};
use crate::api::Problem;
use crate::git::CommitId;
use crate::ledger::Restored;
use crate::text;
use std::collections::HashSet;

/// Why these commits cannot simply be applied again, if they cannot.
pub async fn doubt(scope: &Scope, source: &mut Source, queue: &[CommitId]) -> Result<Option<Problem>> {
    let hint =
        "Find out which commit the cluster had last, and resume at it with --skip-ops. Those after it follow in order.";
    let doubt =
        |cause: String| Ok(Some(Problem::new(format!("the ledger was restored from a backup, and {cause}"), hint)));
    let requests = requests_on(scope, source, queue).await?;
    if !requests.is_empty() {
        return doubt(format!(
            "operations may have run since: {}",
            text::list(requests.iter().map(|(key, _)| key.name()))
        ));
    }
    let mut changed = HashSet::new();
    for &id in queue {
        let (delta, tree) = (source.delta(&source.commit(id).await?).await?, source.tree(id).await?);
        if !tree.problems.is_empty() {
            return doubt(format!("{} cannot be read, so it may hold an operation", id.short()));
        }
        let repeats = |key, object: &crate::object::Object| {
            !object.hook.is_empty() || (object.runs_once() && delta.objects.contains_key(key))
        };
        if let Some((key, _)) = tree.objects.iter().find(|(key, it)| !delta.objects.is_empty() && repeats(*key, it)) {
            return doubt(format!("{key} may have run since"));
        }
        if let Some(key) = delta.objects.keys().find(|key| !changed.insert((*key).clone())) {
            return doubt(format!("applying the commits since then again could take {key} back in time"));
        }
    }
    Ok(None)
}

impl Worker {
    /// Returns whether the queue may go on.
    pub async fn examine_restore(&mut self) -> Result<bool> {
        let is_known = self.branch.is_current() && self.branch.is_located() && self.branch.error.is_none();
        match self.ledger.head.restored {
            Some(Restored::Unexamined) if is_known && self.block.is_none() => {
                let queue: Vec<_> = self.branch.queue().collect();
                self.source.stand_at(&self.ledger.head);
                match doubt(&self.scope, &mut self.source, &queue).await? {
                    Some(problem) => self.block = Some(Block::Restored(problem)),
                    None => self.ledger.head.restored = queue.last().copied().map(Restored::Replaying),
                }
            }
            Some(Restored::Replaying(last)) if is_known && !self.branch.line.contains(&last) => {
                self.ledger.head.restored = None
            }
            _ => {}
        }
        Ok(self.ledger.head.restored != Some(Restored::Unexamined))
    }
}
