//! Which members a rollout has moved.

use std::collections::BTreeSet;

/// What this process knows of a release's members while their pods are gone. A successor does without.
#[derive(Clone, Default)]
pub struct Moves {
    /// The ordinals that are to run the new version.
    pub all: BTreeSet<u32>,
    /// Those that the current batch took down.
    pub of_batch: BTreeSet<u32>,
}
