//! The hooks that a commit runs.

use super::desired::Desired;
use super::order::tier;
use super::references::defines;
use super::step::Step;
use super::{Facts, Input};
use crate::model::directives::{HookPhase, deletes_hook, helm_events};
use crate::model::{Json, Object, Objects};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// One step for each wave of a phase.
pub fn hooks_of_phase(objects: &Objects, phase: HookPhase) -> BTreeMap<i32, Step> {
    steps(objects.values().filter(|object| object.hook.contains(&phase)), phase)
}

fn steps<'a>(hooks: impl Iterator<Item = &'a Arc<Object>>, phase: HookPhase) -> BTreeMap<i32, Step> {
    let mut waves = BTreeMap::<i32, Vec<Arc<Object>>>::new();
    hooks.for_each(|hook| waves.entry(hook.wave()).or_default().push(hook.clone()));
    waves.values_mut().for_each(|hooks| hooks.sort_by_key(|hook| tier(&hook.key)));
    waves.into_iter().map(|(wave, hooks)| (wave, Step::Hooks { phase, hooks })).collect()
}

impl Desired {
    /// The Helm release that an object is of. Where Git holds what Helm printed, only its label tells.
    pub fn release_of(&self, object: &Object) -> String {
        let label = || object.body.label("app.kubernetes.io/instance").or(object.body.label("release"));
        let by_label = || label().map(|name| format!("{}/{name}", object.key.namespace())).unwrap_or_default();
        self.tree.build.release.clone().unwrap_or_else(by_label)
    }

    /// The releases of which it matters whether they are installed or upgraded.
    pub fn releases(&self) -> BTreeSet<String> {
        let hooks = self.objects.values().filter(|it| !it.hook.is_empty() && helm_events(&it.body).is_some());
        hooks.map(|hook| self.release_of(hook)).chain(self.tree.build.release.clone()).collect()
    }

    /// The objects that show a release to be installed. Namespaces and CRDs outlast one, or come before it.
    pub fn members_of(&self, release: &str) -> Vec<&Arc<Object>> {
        let all = self.objects.values().filter(|it| tier(&it.key) > 0 && !it.key.is_request());
        let own: Vec<_> = all.clone().filter(|it| self.release_of(it) == release).collect();
        if own.iter().any(|it| it.hook.is_empty()) && !release.is_empty() { own } else { all.collect() }
    }

    /// The hooks that Helm runs on an uninstall, if none of this chart's release is left in `wanted`.
    pub fn uninstall_hooks(&self, wanted: &Self) -> Vec<Arc<Object>> {
        let release = self.tree.build.release.as_ref().filter(|_| self.tree.build.release != wanted.tree.build.release);
        if release.is_none_or(|it| self.members_of(it).iter().any(|member| wanted.objects.contains_key(&member.key))) {
            return Vec::new();
        }
        let as_hook = |object: &Arc<Object>| {
            let events = helm_events(&object.body)?;
            let phases = [("pre-delete", HookPhase::PreDelete), ("post-delete", HookPhase::PostDelete)];
            let hook: Vec<_> =
                phases.into_iter().filter(|(event, _)| events.contains(event)).map(|(_, it)| it).collect();
            (!hook.is_empty()).then(|| Arc::new(Object { hook, ignored: None, ..Object::clone(object) }))
        };
        self.objects.values().chain(self.tree.ignored.values().map(|(object, _)| object)).filter_map(as_hook).collect()
    }
}

fn runs_in(hook: &Object, phase: HookPhase, input: &Input, facts: &Facts) -> bool {
    let is_its_event = |events: Vec<&str>| {
        let event = if facts.installs.contains(&input.wanted.release_of(hook)) { "install" } else { "upgrade" };
        match phase {
            HookPhase::PreSync => events.contains(&&*format!("pre-{event}")),
            HookPhase::PostSync => events.contains(&&*format!("post-{event}")),
            _ => true,
        }
    };
    hook.hook.contains(&phase) && helm_events(&hook.body).is_none_or(is_its_event)
}

#[derive(Default)]
pub struct Hooks {
    pub before: Vec<Step>,
    pub during: BTreeMap<i32, Step>,
    pub before_pruning: Vec<Step>,
    pub after: Vec<Step>,
}

/// They run once for each commit that changes anything, so also where only their own steps are left of it.
/// What a PreSync hook cannot exist without is taken out of `changed`, and goes before it.
pub fn plan(input: &Input, facts: &Facts, changed: &mut Vec<Arc<Object>>) -> Hooks {
    let is_due = input.only.is_empty() && (facts.is_written || !changed.is_empty() || input.dropped().next().is_some());
    changed.retain(|object| object.hook.is_empty());
    let candidates = input.wanted.objects.values().chain(&facts.uninstall_hooks);
    let runs = |object: &&Arc<Object>| is_due && object.hook.iter().any(|phase| runs_in(object, *phase, input, facts));
    let all: Vec<_> = candidates.filter(runs).cloned().collect();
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
    let spent: Vec<_> = all.iter().filter(|hook| deletes_hook(&hook.body, "HookSucceeded")).cloned().collect();
    let steps = |phase| steps(all.iter().filter(|hook| runs_in(hook, phase, input, facts)), phase);
    Hooks {
        before: first.into_iter().flatten().chain(steps(HookPhase::PreSync).into_values()).collect(),
        during: steps(HookPhase::Sync),
        before_pruning: steps(HookPhase::PreDelete).into_values().collect(),
        // Only now, since a later hook may need an earlier one, such as its ServiceAccount.
        after: steps(HookPhase::PostDelete)
            .into_values()
            .chain(steps(HookPhase::PostSync).into_values())
            .chain((!spent.is_empty()).then_some(Step::DropHooks(spent)))
            .collect(),
    }
}
