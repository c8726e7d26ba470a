//! What lockstep stores in the cluster: each queue's head and inventory, its records, and the operations that have run.

mod encoding;
mod head;
mod memory;
mod newcomers;
pub mod notes;
mod packs;
pub mod records;
mod settings;
mod store;
mod story;

pub use head::{Anchor, Failure, Head, Held, HookRun, HookState, Open, Operation, Restored, Rolling, Stance, Timing};
pub use memory::Memory;
pub use newcomers::Newcomers;
pub use records::Records;
pub use settings::{Rendering, Settings};
pub use store::{Ledger, Stored};
pub use story::{RECORDED_CHANGES, Story};

use crate::cluster;

/// The version of everything that is stored. A later format must migrate this one.
pub const FORMAT: u32 = 1;

/// Stored data that cannot be read is never taken for an empty ledger.
fn unreadable(name: &str, cause: impl std::fmt::Display) -> cluster::Error {
    cluster::Error::refusal(&format!("cannot read {name} of the ledger: {cause}"))
}

fn check_format(name: &str, format: u32) -> cluster::Result<()> {
    if format > FORMAT {
        return Err(unreadable(name, format!("it has format {format}, which needs a newer lockstep")));
    }
    Ok(())
}
