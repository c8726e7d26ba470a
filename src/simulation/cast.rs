//! The objects that stories are about, by their names.

use super::cluster::Kind;

/// No commit but the first writes it, so only a repair has business with it.
pub const SIDE: &str = "side";

/// In the cluster, and never in Git.
pub const FOREIGN: &str = "foreign";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Unparsable,
    /// The API server refuses it.
    Invalid,
    /// It is taken, and then does not work.
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    pub stamp: usize,
    pub flaw: Option<Flaw>,
}

/// What a story's manifests ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub has_batches: bool,
    pub has_gates: bool,
    pub has_hook: bool,
    /// Waits time out soon, and a batch that does so is rolled back.
    pub is_impatient: bool,
    pub moves_folder: bool,
    /// `db` has schedules, a backup before each rollout, and volumes that grow, and it restarts when `c` changes.
    pub has_second_day: bool,
    /// With that, `db` mounts `c` and reloads it, in place of the restart.
    pub reloads: bool,
    /// With that, a volume grows only when its member restarts.
    pub remounts: bool,
}

pub fn kind_of(name: &str) -> Option<Kind> {
    Some(match name {
        "a" | "b" | "c" | SIDE => Kind::ConfigMap,
        "web" | "api" => Kind::Deployment,
        "db" => Kind::StatefulSet,
        "orders" => Kind::Database,
        "data" => Kind::Claim,
        "hook" => Kind::Job,
        _ if name.starts_with("job-") || name.starts_with("exec-") => Kind::OpsRequest,
        _ => return None,
    })
}

pub fn is_operation(name: &str) -> bool {
    kind_of(name) == Some(Kind::OpsRequest)
}

pub fn flaws_of(name: &str) -> &'static [Flaw] {
    match kind_of(name) {
        Some(Kind::ConfigMap) => &[Flaw::Unparsable, Flaw::Invalid],
        Some(Kind::Deployment | Kind::StatefulSet) => &[Flaw::Invalid, Flaw::Broken, Flaw::Broken],
        Some(Kind::Claim) => &[],
        _ => &[Flaw::Broken],
    }
}
