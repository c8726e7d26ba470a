//! Objects, keys, commits, digests and problems, and what is read from Kubernetes' own kinds. Pure.

mod additions;
mod binding;
mod calendar;
pub mod cel;
mod commit;
mod digest;
pub mod directives;
pub mod fields;
mod json;
mod key;
mod object;
pub mod ownership;
pub mod pod;
mod problem;
pub mod range;
mod rendered;
pub mod substitute;
pub mod template;
pub mod text;
mod time;
mod views;
pub mod volume;

pub use additions::{Addition, additions_of};
pub use binding::{DEFINITION, RECONFIGURE, ROLE_PROBE, SERVICE_VERSION, SWITCHOVER, wanted_members};
pub use calendar::Calendar;
pub use commit::{Commit, CommitId};
pub use digest::{Digest, sha256};
pub use json::{Json, each_leaf, entries_mut, is_default, to_json};
pub use key::{GROUP, Key, UPSTREAM_GROUPS, beside, group_of, of_kind};
pub use object::{Binding, Flaw, Image, Member, Object, Objects, Origin, Role};
pub use problem::{Problem, Suspect};
pub use rendered::{
    Build, BuiltRelease, Files, FolderMove, IGNORE_FILE, IGNORED, Kept, Leaves, Rendered, Resolved, folder_of,
    folder_with, is_ignore_file, is_within, join, rebase,
};
pub use time::{Time, second_of};
pub use views::{PodPhase, Strategy, View};

/// The same cases in each run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
