//! The hooks that a commit runs.

use super::references::defines;
use super::{Facts, Input, Step, tier};
use crate::directives::{HookPhase, deletes_hook};
use crate::object::{Object, Objects};
use std::collections::BTreeMap;
use std::sync::Arc;

/// One step for each wave of a phase.
pub fn of_phase(objects: &Objects, phase: HookPhase) -> BTreeMap<i32, Step> {
    let mut waves = BTreeMap::<i32, Vec<Arc<Object>>>::new();
    for hook in objects.values().filter(|object| object.hook.contains(&phase)) {
        waves.entry(hook.wave()).or_default().push(hook.clone());
    }
    waves.values_mut().for_each(|hooks| hooks.sort_by_key(|hook| tier(&hook.key)));
    waves.into_iter().map(|(wave, hooks)| (wave, Step::Hooks { phase, hooks })).collect()
}

#[derive(Default)]
pub struct Hooks {
    pub before: Vec<Step>,
    pub during: BTreeMap<i32, Step>,
    pub after: Vec<Step>,
}

/// They run once for each commit that changes anything, so also where only their own steps are left of it.
/// What a PreSync hook cannot exist without is taken out of `changed`, and goes before it.
pub fn plan(input: &Input, facts: &Facts, changed: &mut Vec<Arc<Object>>) -> Hooks {
    let is_due = input.only.is_empty() && (facts.is_written || !changed.is_empty() || input.dropped().next().is_some());
    changed.retain(|object| object.hook.is_empty());
    let all: Vec<_> =
        input.wanted.objects.values().filter(|object| is_due && !object.hook.is_empty()).cloned().collect();
    if all.is_empty() {
        return Hooks::default();
    }
    let is_needed = |object: &mut Arc<Object>| {
        let holds = |hook: &Arc<Object>| {
            (object.key.is("", "Namespace") && object.key.name() == hook.key.namespace()) || defines(object, &hook.key)
        };
        all.iter().any(|hook| hook.hook.contains(&HookPhase::PreSync) && holds(hook))
    };
    let needed: Vec<_> = changed.extract_if(.., is_needed).collect();
    let crds: Vec<_> = needed.iter().filter(|object| object.key.is_crd()).cloned().collect();
    let first = [
        (!needed.is_empty()).then_some(Step::Apply { wave: 0, objects: needed }),
        (!crds.is_empty()).then_some(Step::Health(crds)),
    ];
    let spent: Vec<_> = all.into_iter().filter(|hook| deletes_hook(&hook.body, "HookSucceeded")).collect();
    let steps = |phase| of_phase(&input.wanted.objects, phase);
    Hooks {
        before: first.into_iter().flatten().chain(steps(HookPhase::PreSync).into_values()).collect(),
        during: steps(HookPhase::Sync),
        // Only now, since a later hook may need an earlier one, such as its ServiceAccount.
        after: steps(HookPhase::PostSync)
            .into_values()
            .chain((!spent.is_empty()).then_some(Step::DropHooks(spent)))
            .collect(),
    }
}
