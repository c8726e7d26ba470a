//! What people do on a forge, whichever it is.

use super::{Repo, eventually};
use serde_json::Value;

pub const WEBHOOK_SECRET: &str = "hunter2-hook";

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Merge,
    Squash,
    Rebase,
}

pub trait Forge {
    /// Where people push.
    fn url(&self) -> String;
    /// The one that pull requests are for.
    fn branch(&self) -> &str {
        "main"
    }
    fn takes_status_of_forks(&self) -> bool {
        true
    }
    /// The GitSync's `repo` and `forge`.
    fn spec(&self) -> Value;
    fn token(&self) -> String;
    fn add_webhook(&self, url: &str);
    /// For a branch that is pushed. Returns its number.
    fn open(&self, branch: &str) -> u64;
    /// With the work tree's HEAD.
    fn open_from_fork(&self, repo: &Repo) -> u64;
    /// After a push to a branch.
    fn pushed(&self, _branch: &str) {}
    fn approve(&self, number: u64, user: &str);
    /// Has it be for another branch.
    fn retarget(&self, number: u64, branch: &str);
    fn merge(&self, number: u64, style: Style);
    /// The author and the reviewer may write, and the stranger may only read.
    fn comment_as(&self, user: &str, number: u64, body: &str);
    /// Those of lockstep's own user.
    fn comments(&self, number: u64) -> Vec<String>;
    /// The latest of that context, as `state: description`, where the state is pending, success or failure.
    fn status(&self, commit: &str, context: &str) -> String;

    #[track_caller]
    fn await_comment(&self, number: u64, words: &str) -> String {
        eventually(words, || {
            let mut comments = self.comments(number);
            assert!(comments.len() <= 1, "{comments:?}");
            comments.pop().filter(|comment| comment.contains(words))
        })
    }

    #[track_caller]
    fn await_status(&self, commit: &str, context: &str, start: &str) {
        super::until(start, || self.status(commit, context).starts_with(start));
    }
}
