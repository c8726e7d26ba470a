//! What a workload's ComponentDefinition and service version came to.

use super::json::Json;
use super::object::{Binding, Image, Object};
use super::views::View;

/// On a workload: the name of its ComponentDefinition, and the version that it is to run.
pub const DEFINITION: &str = "lockstep.dev/component-definition";

pub const SERVICE_VERSION: &str = "lockstep.dev/service-version";

pub const ROLE_PROBE: &str = "roleProbe";

pub const RECONFIGURE: &str = "reconfigure";

pub const SWITCHOVER: &str = "switchover";

impl Binding {
    pub fn has(&self, action: &str) -> bool {
        self.definition.as_ref().is_some_and(|it| !it.body.at("spec.lifecycleActions")[action].is_null())
    }

    /// Each image that a release sets, and that differs from what it was `before` or else from what is written.
    pub fn describe_images(&self, before: Option<&Self>) -> Vec<String> {
        let describe = |(name, image): (&String, &Image)| {
            let old = before.and_then(|before| before.images.get(name)).map_or(&image.written, |old| &old.resolved);
            let arrow = if old.is_empty() || *old == image.resolved { String::new() } else { format!("{old} → ") };
            (before.is_none() || *old != image.resolved)
                .then(|| format!("{name}: {arrow}{} (release {})", image.resolved, image.release))
        };
        self.images.iter().filter_map(describe).collect()
    }
}

/// How many members Git asks for. A scale to 0 is a stop, which changes no membership.
pub fn wanted_members(workload: &Object) -> Option<u32> {
    u32::try_from(workload.body.as_workload().replicas()?).ok().filter(|replicas| *replicas > 0)
}
