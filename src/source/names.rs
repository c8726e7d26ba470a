//! What a name such as a branch or a tag stands for.

use super::git::{self, History, Refs};
use crate::model::{CommitId, Problem, text};
use crate::state::Config;

/// A tag, a branch, or a commit id.
pub fn resolve(history: &History, refs: &Refs, rev: &str) -> Option<CommitId> {
    refs.find(rev).or_else(|| history.resolve(rev)).filter(|commit| history.has(*commit))
}

/// Whoever can push a tag must not be able to change what a name stands for.
pub fn ambiguity(history: &History, refs: &Refs, rev: &str) -> Option<Problem> {
    let names = ["refs/heads/", "refs/tags/"].map(|prefix| format!("{prefix}{rev}"));
    let mut meanings: Vec<_> = names.into_iter().filter(|name| refs.tips.contains_key(name)).collect();
    let is_id = rev.len() >= 7 && history.0.find_commit_by_prefix(rev).is_ok();
    meanings.extend(is_id.then(|| format!("the commit {rev}")));
    let message = || format!("{rev} is ambiguous: it names {}", meanings.join(" and "));
    (meanings.len() > 1).then(|| Problem::new(message(), "Write the whole name, from refs/ on, or delete the other."))
}

pub fn missing_branch(config: &Config, refs: &Refs) -> Problem {
    let repo = git::redact(&config.spec.repo);
    match (&config.spec.branch, refs.branches().next()) {
        (_, None) => Problem::new(format!("{repo} has no commits"), "Push one."),
        (Some(branch), _) => {
            Problem::new(format!("{repo} has no branch {branch}"), text::suggest(branch, refs.branches()))
        }
        (None, _) => Problem::new(
            format!("{repo} has no default branch"),
            format!("Name one of: {}.", text::list(refs.branches())),
        ),
    }
}

/// The one commit that a name stands for, or why there is none.
pub fn find_commit(history: &History, refs: &Refs, rev: &str) -> Result<CommitId, String> {
    match ambiguity(history, refs, rev) {
        Some(problem) => Err(format!("{}. {}", problem.message, problem.hint)),
        None => resolve(history, refs, rev).ok_or_else(|| format!("there is no commit {rev}")),
    }
}
