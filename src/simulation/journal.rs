//! What a run leaves behind: a trace for people, and counts of its faults and of the rare turns that it took.

use super::faults::{CHANCES, Fault};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

/// The quick run must reach each of these.
const RARE: [&str; 36] = [
    "a correction moves up",
    "a revert moves up",
    "a trailer moves up",
    "an expedited commit moves up",
    "a file is pinned",
    "a correction waits behind an operation",
    "a commit is rejected",
    "a commit fails",
    "a commit is skipped",
    "a commit waits for a node with another behind it",
    "a force-push removes the open commit",
    "the queue jumps",
    "the path changes",
    "a request is refused",
    "a deletion of data is approved",
    "an operation runs again",
    "an outcome is unknown",
    "a gate opens",
    "a member dies in a rollout",
    "a rollout goes back",
    "a successor takes over in a commit",
    "a deposed writer's head is refused",
    "a late write arrives",
    "a restored ledger asks a person",
    "drift is repaired",
    "drift is repaired while Git is away",
    "a commit is applied while a repair fails",
    "a slot runs",
    "a slot runs at a gate",
    "a slot runs while Git is away",
    "a backup comes before a rollout",
    "a change of configuration restarts members",
    "a member reloads",
    "a reload is repeated",
    "a StatefulSet is made again with larger volumes",
    "a member restarts for its volume",
];

#[derive(Default)]
pub struct Tally {
    pub faults: BTreeMap<Fault, u64>,
    reached: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Journal {
    pub now: Duration,
    pub trace: Vec<String>,
    pub tally: Tally,
}

impl Journal {
    pub fn say(&mut self, line: impl Display) {
        self.trace.push(format!("{:8.3}  {line}", self.now.as_secs_f64()));
    }

    pub fn reach(&mut self, branch: &'static str) {
        assert!(RARE.contains(&branch), "{branch}");
        *self.tally.reached.entry(branch).or_default() += 1;
    }

    pub fn reach_if(&mut self, holds: bool, branch: &'static str) {
        if holds {
            self.reach(branch);
        }
    }
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        other.faults.into_iter().for_each(|(fault, count)| *self.faults.entry(fault).or_default() += count);
        other.reached.into_iter().for_each(|(branch, count)| *self.reached.entry(branch).or_default() += count);
    }

    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    pub fn never_reached(&self) -> Vec<String> {
        let faults = CHANCES.iter().filter(|(it, _)| !self.faults.contains_key(it)).map(|(it, _)| format!("{it:?}"));
        RARE.iter().filter(|it| !self.reached.contains_key(*it)).map(|it| it.to_string()).chain(faults).collect()
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.faults.iter().try_for_each(|(fault, count)| writeln!(f, "{count:9}  {fault:?}"))?;
        self.reached.iter().try_for_each(|(branch, count)| writeln!(f, "{count:9}  {branch}"))
    }
}
