//! Observes, plans and tries out: the one path of a real run, a preview and a diff. It changes nothing.

mod admission;
mod check;
mod compare;
mod dependencies;
mod family;
mod fixes;
mod fleet;
mod ground;
mod inspect;
mod jump;
mod neighbours;
mod opening;
mod preview;
mod proposal;
mod reading;
mod rehearsal;
mod restored;
mod survey;
mod vetting;

pub use admission::{late_pull_request, vet_open};
pub use check::{Checked, Checker};
pub use compare::compare;
pub use family::descendants;
pub use fixes::{is_mended_ahead, prepare_expedite, seek_fix, seek_mend, skipped_until};
pub use fleet::preview_set;
pub use inspect::{Inspection, inspect};
pub use jump::{objection_to_jump, prepare_jump, requests_on};
pub use neighbours::Neighbours;
pub use opening::{find_opening, plan_commit};
pub use preview::{preview, preview_expedite};
pub use proposal::{Proposal, propose};
pub use reading::{Reader, read_applied};
pub use rehearsal::Preview;
pub use restored::doubt_restore;
pub use vetting::{PullRequests, Vetting};
