//! What side work works with.

use crate::destination::{Destination, Feeds};
use crate::ledger::Ledger;
use crate::model::Key;
use crate::source::Source;
use std::collections::BTreeSet;

pub struct Context<'a> {
    pub destination: &'a Destination,
    pub ledger: &'a mut Ledger,
    pub source: &'a mut Source,
    pub feeds: &'a mut Feeds,
    /// The objects that a watch has seen change, for the running step to look at.
    pub touched: &'a mut BTreeSet<Key>,
}
