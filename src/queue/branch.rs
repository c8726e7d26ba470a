//! A queue takes in where its branch is.

use super::line::{Block, Line, Location, Position};
use super::machine::{Effect, Queue};
use super::{commits, member};
use crate::model::{Problem, Time};
use crate::state::{Config, Restored};
use std::sync::Arc;

pub(super) fn configure(queue: &mut Queue, config: Arc<Config>) {
    let settings = config.settings();
    if queue.head.settings == Some(settings.digest()) {
        // Format 1 began with only the digest, and built each chart as an install.
        queue.head.rendering.get_or_insert(settings.into());
    }
    if config.start().is_some_and(|it| it.rev == "root") && queue.head.applied.is_none() && queue.open().is_none() {
        queue.head.from_root = true;
    }
    (queue.config, queue.line, queue.applied, queue.noted) = (config, Line::default(), None, 0);
    queue.drop_plan();
}

pub(super) fn unlocate(queue: &mut Queue, problem: Option<Problem>) {
    queue.block = problem.map(Block::Setting).or(queue.block.take());
    queue.line.ends = None;
}

pub(super) fn locate(queue: &mut Queue, location: Location, now: Time) {
    let Location { ends, position, reach, is_extended } = location;
    (queue.line.ends, queue.block) = (Some(ends), None);
    queue.line.passed = queue.line.passed.filter(|_| is_extended);
    let commits = match position {
        Position::Line(commits) => commits,
        Position::Lost(commit) => {
            queue.block = Some(Block::Lost(commit));
            return queue.line.commits.clear();
        }
    };
    if reach.is_none() {
        let rev = queue.config.spec.up_to.as_deref().unwrap_or_default();
        let message = format!("upTo names {rev}, which is not on the branch's first-parent history");
        queue.block = Some(Block::Setting(Problem::new(message, "Push it, or correct upTo.")));
    }
    let is_reapplied = queue.open_commit() == queue.head.applied;
    if !is_reapplied && queue.open_commit().is_some_and(|open| commits.front() != Some(&open)) {
        commits::abandon(queue, "a force-push removed this commit from the branch", now);
    }
    let open = usize::from(queue.open().is_some() && !is_reapplied);
    queue.line.held_back = commits.len().saturating_sub(reach.unwrap_or(0).max(open));
    queue.line.commits = commits;
    member::hold_back(queue);
}

pub(super) fn judge_restore(queue: &mut Queue, doubt: Option<Problem>) {
    queue.head.pruned.clear();
    match doubt {
        // The replay has reached its end.
        _ if queue.head.restored != Some(Restored::Unexamined) => queue.head.restored = None,
        Some(problem) => queue.block = Some(Block::Restored(problem)),
        None => queue.head.restored = queue.line.waiting().last().map(Restored::Replaying),
    }
    // A commit that a force-push has removed since may have changed any object, so drift repair looks at each.
    for key in queue.inventory.keys().filter(|_| queue.head.restored.is_none()).cloned().collect::<Vec<_>>() {
        queue.edit_entry(&key, |entry| entry.print = None);
        queue.effects.push(Effect::Suspect(key));
    }
}

impl Queue {
    /// Whether the ledger is from a backup, and it is time to judge what follows from that.
    pub fn is_restore_open(&self) -> bool {
        match self.head.restored {
            _ if !self.line.is_located() => false,
            Some(Restored::Unexamined) => !self.is_blocked(),
            Some(Restored::Replaying(last)) => !self.line.commits.contains(&last),
            None => false,
        }
    }
}
