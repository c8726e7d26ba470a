//! Objects, keys, commits, digests and problems, and what is read from Kubernetes' own kinds. Pure.

mod additions;
mod binding;
mod commit;
mod digest;
pub mod directives;
mod json;
mod key;
mod object;
pub mod ownership;
pub mod pod;
mod problem;
mod rendered;
pub mod template;
pub mod text;
mod time;

pub use additions::{Addition, additions_of};
pub use binding::{Binding, DEFINITION, Image, ROLE_PROBE, SERVICE_VERSION, SWITCHOVER, wanted_members};
pub use commit::{Commit, CommitId};
pub use digest::{Digest, sha256};
pub use json::{Json, each_leaf, entries_mut, is_default, to_json};
pub use key::{GROUP, Key, UPSTREAM_GROUPS, beside, group_of, of_kind};
pub use object::{Flaw, Object, Objects, Origin};
pub use problem::{Problem, Suspect};
pub use rendered::{Build, Files, IGNORED, Kept, Leaves, Rendered, ignoring_folder, is_ignore_file, is_within};
pub use time::Time;
