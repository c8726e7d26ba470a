//! What lockstep stores in the cluster: each queue's head and inventory, its records, and the operations that have run.

mod head;
mod memory;
mod records;
mod store;

pub use head::{Failure, Head, Held, HookRun, HookState, Open, Operation, Rolling, Stance, Story};
pub use memory::Memory;
pub use records::{read_records, verify};
pub use store::{Ledger, Stored};

use crate::cluster;

/// The version of everything that is stored. A later format must migrate this one.
pub const FORMAT: u32 = 1;

/// Stored data that cannot be read is never taken for an empty ledger.
fn unreadable(name: &str, cause: impl std::fmt::Display) -> cluster::Error {
    cluster::Error::refusal(&format!("cannot read Ledger {name}: {cause}"))
}

fn check_format(name: &str, format: u32) -> cluster::Result<()> {
    if format > FORMAT {
        return Err(unreadable(name, format!("it has format {format}, which needs a newer lockstep")));
    }
    Ok(())
}
