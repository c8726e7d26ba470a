//! What can be found wrong with a ComponentDefinition or a ComponentVersion on its own.

use crate::api::{ComponentDefinitionSpec, ComponentVersionSpec, TargetSelector};
use crate::model::{Flaw, text};
use crate::plan::images::parse_version;

const FIRED: [&str; 8] = [
    "reconfigure",
    "postProvision",
    "accountProvision",
    "memberJoin",
    "memberLeave",
    "switchover",
    "preTerminate",
    "roleProbe",
];
const NEVER_FIRED: [&str; 5] = ["availableProbe", "dataDump", "dataLoad", "readonly", "readwrite"];

pub fn check_definition(definition: &ComponentDefinitionSpec) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for (name, action) in definition.lifecycle_actions.iter().filter(|(name, _)| !NEVER_FIRED.contains(&name.as_str()))
    {
        let field = format!("spec.lifecycleActions.{name}");
        if !FIRED.contains(&name.as_str()) {
            flaws.push(Flaw::new(&field, "there is no such action", text::suggest(name, FIRED)));
        }
        let is_unmatched = match action.target_pod_selector {
            Some(TargetSelector::Role) => action.matching_key.is_empty(),
            Some(TargetSelector::Ordinal) => action.matching_key.parse::<u32>().is_err(),
            _ => false,
        };
        flaws.extend(is_unmatched.then(|| Flaw::new(&field, "matchingKey names no role or ordinal", "Add one.")));
    }
    flaws
}

/// A warning that names the actions which lockstep never fires.
pub fn idle_actions(definition: &ComponentDefinitionSpec) -> Option<String> {
    let idle: Vec<_> =
        NEVER_FIRED.into_iter().filter(|name| definition.lifecycle_actions.contains_key(*name)).collect();
    (!idle.is_empty()).then(|| format!("lockstep never fires {}", idle.join(", ")))
}

pub fn check_version(version: &ComponentVersionSpec) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for (i, release) in version.releases.iter().enumerate() {
        if parse_version(&release.service_version).is_none() {
            flaws.push(Flaw::new(
                format!("spec.releases[{i}].serviceVersion"),
                "not a version",
                "Write one such as 7.2.4.",
            ));
        }
        if version.releases[..i].iter().any(|other| other.name == release.name) {
            flaws.push(Flaw::new(
                format!("spec.releases[{i}].name"),
                format!("two releases are named {}", release.name),
                "Rename one.",
            ));
        }
    }
    flaws
}
