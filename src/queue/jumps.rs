//! `sync --from` and `resume --at`: the queue goes straight to a commit.

use super::commits;
use super::machine::Queue;
use crate::api::{self, OnTheWay, StepState};
use crate::model::{Commit, CommitId, Key, Time, text};
use crate::state::chain::Anchor;
use crate::state::{Content, Entry, Pin, Pins, Stance, Until};

pub struct Jump {
    pub target: Commit,
    /// Whether policy has passed the commits on the way, and so the target with them.
    pub is_vetted: bool,
    /// The unfinished requests on the way, each with the last commit that holds it.
    pub requests: Vec<(Key, CommitId)>,
    pub choice: Option<OnTheWay>,
    /// Whether the branch still has the applied commit.
    pub is_applied_kept: bool,
}

/// A ledger as its notes have it. Its records are in the cluster again, and so is the memory of its operations.
pub struct Recovery {
    /// The commit that they call applied.
    pub start: Option<Commit>,
    pub pins: Pins,
    pub end: Anchor,
    pub expired: Anchor,
    pub packed: u64,
}

pub(super) fn start_from_root(queue: &mut Queue, now: Time) {
    commits::abandon(queue, "", now);
    (queue.head.from_root, queue.head.pins, queue.head.restored) = (true, Pins::default(), None);
    queue.line.ends = None;
}

pub(super) fn jump(queue: &mut Queue, jump: Jump, now: Time) {
    let Jump { target, is_vetted, requests, choice, is_applied_kept } = jump;
    commits::abandon(queue, &format!("the queue jumped to {}", target.id.short()), now);
    if queue.head.applied.is_some() {
        queue.trail().into_iter().for_each(|trail| trail.given_up = Some(target.id));
    }
    // The cluster may have had anything since the backup.
    for key in queue.inventory.keys().filter(|_| queue.head.restored.is_some()).cloned().collect::<Vec<_>>() {
        queue.edit_entry(&key, |entry| entry.dirty = true);
    }
    // With no commit before it, nothing else tells whether the configuration changes.
    for key in queue.inventory.keys().filter(|key| key.kind() == "StatefulSet").cloned().collect::<Vec<_>>() {
        queue.edit_entry(&key, Entry::forget_loaded);
    }
    let head = &mut queue.head;
    (head.applied, head.from_root, head.settings) = (head.applied.filter(|_| is_applied_kept), false, None);
    head.pruned.retain(|_| head.restored.is_none());
    (head.pins, head.moved, head.suspended, head.restored) = Default::default();
    head.releases.retain(|_, rolling| !rolling.release.is_stopped());
    let open = head.begin(&target, now);
    open.admitted = is_vetted.then(|| queue.config.spec.policy.rules());
    open.stance = choice.map_or(Stance::Ask, |choice| if choice == OnTheWay::Run { Stance::Run } else { Stance::Skip });
    if open.stance == Stance::Run {
        open.order = requests.iter().map(|(key, _)| key.clone()).collect();
        for (key, from) in requests {
            head.operations.get_mut(&key).into_iter().for_each(|it| it.run.again = it.run.ending.is_some());
            if from != target.id {
                head.pins.objects.insert(key, Pin { content: Content::From(from), until: Until::Reached(target.id) });
            }
        }
    } else if !requests.is_empty() {
        let title = format!("remember {} as skipped", text::count(requests.len(), "operation"));
        let detail = text::list(requests.iter().map(|(key, _)| key.name()));
        open.story.add_step(api::Step { title, state: StepState::Skipped, detail, ..Default::default() }, "");
    }
    queue.drop_all();
}

pub(super) fn recover(queue: &mut Queue, recovery: Recovery, now: Time) {
    let (Recovery { start, pins, end, expired, packed }, head) = (recovery, &mut queue.head);
    (head.sequence, head.hash, head.expired, head.packed) = (end.sequence, end.hash, expired, packed);
    (head.open, head.settings, head.suspended, head.pins) = (None, None, None, pins);
    (head.moved, head.releases, head.restored, head.pruned) = Default::default();
    if let Some(commit) = start {
        // Its requests have all had their turn.
        head.begin(&commit, now).stance = Stance::Skip;
    }
    queue.drop_all();
    queue.move_on();
}
