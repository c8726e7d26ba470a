//! What is wrong with a BatchRollout or a ModuleDeployment.

use super::metrics::{batch_variables, check_checks};
use crate::api::{ModuleDeploymentSpec, OperationStrategy};
use crate::model::{Flaw, Json, Key, Object, Strategy, View};
use crate::plan::{Facts, Input, references};
use crate::state::MAX_BATCHES;
use serde_json::Value;

pub fn check_strategy(strategy: &OperationStrategy) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    if strategy.batch_count > 0 && !strategy.batches.is_empty() {
        flaws.push(Flaw::new("spec.operationStrategy.batches", "batchCount is set too", "Keep one of the two."));
    }
    if i64::from(strategy.batch_count).max(strategy.batches.len() as i64) > MAX_BATCHES as i64 {
        flaws.push(Flaw::new("spec.operationStrategy", format!("more than {MAX_BATCHES} batches"), "Use fewer."));
    }
    for (i, _) in strategy.batches.iter().enumerate().filter(|(_, amount)| amount.of(100).unwrap_or(0) == 0) {
        let hint = "Write a number from 1, or a percentage from 1% to 100%.";
        flaws.push(Flaw::new(format!("spec.operationStrategy.batches[{i}]"), "not the size of a batch", hint));
    }
    flaws
}

/// Why a BatchRollout cannot roll this manifest.
pub fn check_workload(manifest: &Value) -> Option<Flaw> {
    let cause = match () {
        () if manifest.as_workload().strategy() == Strategy::Recreate => "the strategy Recreate",
        () if manifest.as_workload().is_paused() => "paused: true",
        () if manifest.as_workload().partition() > Some(0) => "a partition",
        () => return None,
    };
    let message = format!("{} has {cause}, which rules out batches", manifest.name());
    Some(Flaw::new("spec.workloadRef", message, "Remove that, or this BatchRollout."))
}

pub fn check_modules(spec: &ModuleDeploymentSpec) -> Vec<Flaw> {
    let mut flaws = check_strategy(&spec.batches().operation_strategy);
    flaws.extend(check_checks("spec", &spec.checks, &batch_variables("", "", 1, &[])));
    let mut refuse = |is_wrong: bool, field: &str, message: &str, hint: &str| {
        flaws.extend(is_wrong.then(|| Flaw::new(field, message, hint)))
    };
    let (strategy, module) = (&spec.operation_strategy, spec.module());
    refuse(spec.replicas < -1, "spec.replicas", "below -1", "Write a count, or -1 for every pod of the base.");
    for (field, value) in [("name", &module.name), ("version", &module.version), ("url", &module.url)] {
        refuse(value.trim().is_empty(), &format!("spec.template.spec.module.{field}"), "this is empty", "Fill it in.");
    }
    let is_unreadable = strategy.max_unavailable.as_ref().is_some_and(|amount| amount.of(1).is_none());
    refuse(
        is_unreadable,
        "spec.operationStrategy.maxUnavailable",
        "not a number or a percentage",
        "Write one such as 2 or 25%.",
    );
    let service = &strategy.service_strategy;
    refuse(
        service.enable_module_service && service.port == 0,
        "spec.operationStrategy.serviceStrategy",
        "there is no port",
        "Add one.",
    );
    flaws
}

/// Git gives the workload a BatchRollout or a ComponentDefinition, and a person has skipped that while it was new.
pub(super) fn skipped_safeguard(workload: &Object, input: &Input, facts: &Facts) -> Option<Flaw> {
    let (Input { wanted, previous, inventory, .. }, key) = (input, &workload.key);
    let has_pods = facts.adopted.contains(key) || inventory.get(key).is_some_and(|entry| entry.template.is_some());
    let keeps_template = previous.get(key).is_some_and(|it| it.template_digest() == workload.template_digest());
    let flaw = |skipped: &Key, lacking: &str, way_out: &str| {
        let message = format!("{skipped} was skipped, so this change would be made without its {lacking}");
        Flaw::new("", message, format!("Change {skipped} in a new commit, {way_out}, or skip this change too."))
    };
    if let Some(rollout) = wanted.skipped_rollout(key).filter(|_| has_pods && !keeps_template) {
        return Some(flaw(rollout, "batches", "remove it"));
    }
    let definition =
        references(workload).into_iter().find(|it| it.is_ours("ComponentDefinition") && wanted.is_skipped(it));
    definition.map(|it| flaw(&it, "lifecycle actions", "take its name off the workload"))
}
