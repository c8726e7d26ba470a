//! A queue takes in what side work has done, and what has become of its records.

use super::machine::Queue;
use super::schedules;
use crate::api::{Change, ChangeAction, Outcome, Record};
use crate::model::{Digest, Key, Time, text};
use crate::state::chain::Anchor;
use crate::state::{RECORDED_CHANGES, Restored, Schedule};

pub enum SideWork<'a> {
    /// A repair has left the object with this fingerprint.
    Printed(&'a Key, Option<Digest>),
    /// These were put back, from this moment on.
    Repaired(Vec<Change>, Time),
    /// The object's reconcile is disabled, by this field manager, or is enabled.
    Freed(&'a Key, Option<String>),
    /// A schedule has moved on, or is gone.
    Scheduled(&'a Key, Option<&'a Schedule>),
}

pub enum Link {
    /// Each record of the outbox is an object now.
    Published,
    /// The head is an old one. The cluster's chain ends here, and has the records of these hashes.
    Outrun(Anchor, Vec<String>),
    /// The status shows records that the head lacks, and they are gone.
    Forgotten,
    /// The records up to this one are in packs.
    Packed(u64),
    /// Those up to this one are left to the notes.
    Expired(Anchor),
}

pub(super) fn note_side_work(queue: &mut Queue, work: SideWork, now: Time) {
    let record = match work {
        SideWork::Printed(key, print) => return queue.edit_entry(key, |entry| entry.print = print),
        SideWork::Scheduled(key, schedule) => return schedules::note(queue, key, schedule, now),
        SideWork::Repaired(mut changes, started_at) => {
            let subject = match &changes[..] {
                [] => return,
                [only] if only.action == ChangeAction::Delete => {
                    format!("pruned {} again, after a late write", only.object)
                }
                [only] => format!("put back {}", only.object),
                many => match many.iter().filter(|it| it.action == ChangeAction::Delete).count() {
                    0 => format!("put back {}", text::count(many.len(), "object")),
                    pruned if pruned == many.len() => format!("pruned {pruned} objects again, after late writes"),
                    pruned => {
                        format!("put back {}, and pruned {pruned} again", text::count(many.len() - pruned, "object"))
                    }
                },
            };
            let omitted_changes = changes.split_off(changes.len().min(RECORDED_CHANGES)).len();
            Record { subject, outcome: Outcome::Repaired, started_at, changes, omitted_changes, ..Record::default() }
        }
        SideWork::Freed(key, by) => {
            let freed = &mut queue.head.freed;
            let is_news = if by.is_some() { freed.insert(key.clone()) } else { freed.remove(key) };
            if !is_news {
                return;
            }
            let (outcome, state) =
                if by.is_some() { (Outcome::Suspended, "disabled") } else { (Outcome::Resumed, "enabled again") };
            let changes = vec![Change { object: key.to_string(), by: by.unwrap_or_default(), ..Change::default() }];
            Record {
                subject: format!("the reconcile of {key} is {state}"),
                outcome,
                started_at: now,
                changes,
                ..Record::default()
            }
        }
    };
    let commit = queue.head.applied.map(String::from).unwrap_or_default();
    queue.head.append_aside(&queue.config.name, Record { commit, ..record }, now);
}

pub(super) fn follow_chain(queue: &mut Queue, link: Link, now: Time) {
    let head = &mut queue.head;
    match link {
        Link::Published => head.outbox.clear(),
        Link::Outrun(end, stored) => {
            (head.sequence, head.hash, head.restored) = (end.sequence, end.hash, Some(Restored::Unexamined));
            for record in std::mem::take(&mut head.outbox).into_iter().filter(|it| !stored.contains(&it.hash)) {
                head.append_aside(&queue.config.name, record, now);
            }
        }
        Link::Forgotten => head.restored = Some(Restored::Unexamined),
        Link::Packed(last) => head.packed = last,
        Link::Expired(last) => head.expired = last,
    }
}
