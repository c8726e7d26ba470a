//! What a workload's ComponentDefinition and service version came to.

use super::json::Json;
use super::object::{Flaw, Object};
use std::collections::BTreeMap;
use std::sync::Arc;

/// On a workload: the name of its ComponentDefinition, and the version that it is to run.
pub const DEFINITION: &str = "lockstep.dev/component-definition";

pub const SERVICE_VERSION: &str = "lockstep.dev/service-version";

pub const ROLE_PROBE: &str = "roleProbe";

pub const SWITCHOVER: &str = "switchover";

/// What a workload's annotations came to.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    /// As it was when the workload was bound. Only a definition without flaws counts.
    pub definition: Option<Arc<Object>>,
    /// By the name of a container or an action.
    pub images: BTreeMap<String, Image>,
    /// Something that it names, and that these files do not hold.
    pub absent: Option<Flaw>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub written: String,
    pub resolved: String,
    pub release: String,
}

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
    u32::try_from(workload.body.int("spec.replicas")?).ok().filter(|replicas| *replicas > 0)
}
