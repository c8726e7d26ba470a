//! What a queue's questions are answered from.

use super::vetting::Vetting;
use crate::destination::Destination;
use crate::ledger::Ledger;
use crate::plan::Desired;
use crate::queue::{Later, Queue};
use crate::source::git::Refs;
use crate::source::{Result, Source};
use std::sync::Arc;

pub struct Reader<'a> {
    pub destination: &'a Destination,
    pub source: &'a mut Source,
    pub queue: &'a Queue,
    /// As last fetched.
    pub refs: &'a Refs,
    pub vetting: &'a mut Vetting,
}

impl Reader<'_> {
    /// The first `count` commits behind the open one, with what each changes.
    pub async fn later(&mut self, count: usize) -> Result<Vec<Later>> {
        let ids = self.queue.later_ids();
        self.source.with_deltas(&ids[..count.min(ids.len())]).await
    }
}

/// The applied commit with its pins. It is read when it is first needed.
pub async fn read_applied(ledger: &mut Ledger, source: &mut Source) -> Result<Arc<Desired>> {
    if let Some(applied) = ledger.queue().applied() {
        return Ok(applied.clone());
    }
    let applied = match source.applied(ledger.head()).await? {
        // A clone that is not fetched yet has lost nothing.
        None if !ledger.queue().line().is_located() => return Ok(Arc::default()),
        applied => Arc::new(applied.unwrap_or_default()),
    };
    // What could not be rendered just now, for want of a key or a tool, is tried again.
    if applied.problems.is_empty() {
        ledger.tell(crate::queue::Event::AppliedRead(applied.clone()))
    } else {
        source.forget()
    }
    Ok(applied)
}
