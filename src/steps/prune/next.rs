//! What becomes of the objects that Git has dropped. Pure.

use crate::model::{Json, Problem, ownership};
use crate::queue::{Report, Wait};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Move {
    /// Give it up, for this reason.
    Keep(&'static str),
    Delete,
    AwaitEnd,
}

pub enum Pruned {
    Gone,
    /// Not gone yet, and what it waits for.
    Going(String),
    /// Left in the cluster, and why.
    Kept(&'static str),
}

/// `reason` is one to keep it that the plan has found.
pub fn next(live: &Value, reason: Option<&'static str>, manager: &str) -> Move {
    match reason.or(ownership::reason_to_keep(live, manager)) {
        Some(why) => Move::Keep(why),
        None if live.is_terminating() => Move::AwaitEnd,
        None => Move::Delete,
    }
}

/// Whether nothing keeps it, and nobody has deleted it yet.
pub fn is_due_for_pruning(live: &Value, manager: &str) -> bool {
    next(live, None, manager) == Move::Delete
}

/// `None` once a whole group is gone or given up.
pub fn report(going: Vec<Problem>, refused: Vec<Problem>, is_late: bool) -> Option<Report> {
    match going.first().map(|first| Wait::watched(first.to_string())) {
        _ if !refused.is_empty() => Some(Report::failed(refused)),
        Some(_) if is_late => Some(Report::failed(going)),
        wait => wait.map(|wait| Report::Wait(Wait { on: going, ..wait })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_this_git_sync_alone_applied_is_deleted() {
        let live = |managers: &[&str]| {
            let entries: Vec<_> = managers.iter().map(|it| json!({"manager": it, "operation": "Apply"})).collect();
            json!({"metadata": {"managedFields": entries}})
        };
        let deletes = |managers, reason| next(&live(managers), reason, "lockstep/a/b") == Move::Delete;
        assert!(deletes(&["lockstep/a/b", "kubectl"], None));
        assert!(!deletes(&["lockstep/a/b"], Some("prune is off")));
        assert!(!deletes(&["kubectl"], None) && !deletes(&["lockstep/a/b", "lockstep/a/c"], None));
    }

    #[test]
    fn what_lingers_is_waited_for_until_the_timeout() {
        let going = || vec![Problem::new("its finalizer", "")];
        assert!(report(Vec::new(), Vec::new(), true).is_none());
        assert!(matches!(report(going(), Vec::new(), false), Some(Report::Wait(_))));
        assert!(matches!(report(going(), Vec::new(), true), Some(Report::Failed { .. })));
    }
}
