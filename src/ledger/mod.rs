//! What lockstep stores in the cluster: each queue's head and inventory, its records, and the operations that have run.

pub mod audit;
mod encoding;
#[cfg(test)]
mod frozen;
mod memory;
mod newcomers;
pub mod notes;
mod packs;
pub mod records;
mod store;
mod stored;

pub use memory::Memory;
pub use newcomers::Newcomers;
pub use records::Records;
pub use store::Ledger;
pub use stored::Stored;

use crate::destination;
use crate::state::chain::FORMAT;

/// Stored data that cannot be read is never taken for an empty ledger.
fn unreadable(name: &str, cause: impl std::fmt::Display) -> destination::Error {
    destination::Error::refusal(&format!("cannot read {name} of the ledger: {cause}"))
}

fn check_format(name: &str, format: u32) -> destination::Result<()> {
    if format > FORMAT {
        return Err(unreadable(name, format!("it has format {format}, which needs a newer lockstep")));
    }
    Ok(())
}
