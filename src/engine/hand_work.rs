//! What people have done to applied objects that no repair undoes. It shows in status, and breaking the glass is on record.

use super::worker::Worker;
use crate::api::{Change, Outcome, Record, Time};
use crate::cluster::HandWork;
use crate::object::Key;
use crate::text;

pub const FREED: &str = "its reconcile is disabled";

impl Worker {
    /// Goes by what the watch has last seen of these objects.
    pub fn note_hand_work<'a>(&mut self, keys: impl Iterator<Item = &'a Key>) {
        for key in keys {
            let (Some(entry), Some(feed)) = (self.ledger.inventory().get(key), self.drift.feed(key)) else { continue };
            let Some(HandWork { freed_by, additions }) = feed.hand_work(key) else { continue };
            // Until a repair takes them back, Git's own fields would pass for additions.
            let is_as_applied = feed.fingerprint(key, &self.scope.manager) == entry.print;
            let additions = self.scope.unignored(key, additions);
            match () {
                () if freed_by.is_some() => self.drift.remarks.insert(key.clone(), FREED.into()),
                () if is_as_applied && !additions.is_empty() => {
                    self.drift.remarks.insert(key.clone(), text::list(additions))
                }
                () => self.drift.remarks.remove(key),
            };
            if self.ledger.head.freed.contains(key) != freed_by.is_some() {
                self.record_freeing(key, freed_by);
            }
        }
        let (head, inventory) = self.ledger.head_and_inventory();
        head.freed.retain(|key| inventory.contains_key(key));
        self.drift.remarks.retain(|key, _| inventory.contains_key(key));
    }

    fn record_freeing(&mut self, key: &Key, by: Option<String>) {
        let head = &mut self.ledger.head;
        _ = if by.is_some() { head.freed.insert(key.clone()) } else { head.freed.remove(key) };
        let (outcome, state) =
            if by.is_some() { (Outcome::Suspended, "disabled") } else { (Outcome::Resumed, "enabled again") };
        let record = Record {
            commit: head.applied.map(String::from).unwrap_or_default(),
            subject: format!("the reconcile of {key} is {state}"),
            outcome,
            started_at: Time::now(),
            changes: vec![Change { object: key.to_string(), by: by.unwrap_or_default(), ..Change::default() }],
            ..Record::default()
        };
        head.append_aside(&self.scope.name, record);
    }
}
