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
        object.member.as_ref().map_or_else(by_label, |it| it.release.clone())
    }

    /// The releases that no chart of this tree stands for, and of which it matters whether they are installed or upgraded.
    pub fn printed_releases(&self) -> BTreeSet<String> {
        let is_its = |it: &&Arc<Object>| it.member.is_none() && !it.hook.is_empty() && helm_events(&it.body).is_some();
        self.objects.values().filter(is_its).map(|hook| self.release_of(hook)).collect()
    }

    /// The objects that show a release to be installed. Namespaces and CRDs outlast one, or come before it.
    pub fn members_of(&self, release: &str) -> Vec<&Arc<Object>> {
        let all = self.objects.values().filter(|it| tier(&it.key) > 0 && !it.key.is_request());
        let own: Vec<_> = all.clone().filter(|it| self.release_of(it) == release).collect();
        if own.iter().any(|it| it.hook.is_empty()) && !release.is_empty() { own } else { all.collect() }
    }

    /// The hooks that Helm runs on an uninstall, for each chart of whose release nothing is left in `wanted`.
    pub fn uninstall_hooks(&self, wanted: &Self) -> Vec<Arc<Object>> {
        let is_left = |release: &String| {
            wanted.tree.build.releases.contains_key(release)
                || self.members_of(release).iter().any(|member| wanted.objects.contains_key(&member.key))
        };
        let gone: BTreeSet<_> = self.tree.build.releases.keys().filter(|release| !is_left(release)).collect();
        if gone.is_empty() {
            return Vec::new();
        }
        let as_hook = |object: &Arc<Object>| {
            let events = helm_events(&object.body).filter(|_| gone.contains(&self.release_of(object)))?;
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
    let is_uninstall = matches!(phase, HookPhase::PreDelete | HookPhase::PostDelete);
    // A chart among other objects is upgraded only by a commit that changes it.
    let is_idle =
        hook.release_wave().is_some() && !is_uninstall && facts.steady.contains(&input.wanted.release_of(hook));
    hook.hook.contains(&phase) && !is_idle && helm_events(&hook.body).is_none_or(is_its_event)
}

#[derive(Default)]
pub struct Hooks {
    pub before: Vec<Step>,
    pub during: BTreeMap<i32, Step>,
    /// Those before and after the charts of a wave.
    pub around: BTreeMap<i32, [Vec<Step>; 2]>,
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
        all.iter().any(|hook| hook.hook.contains(&HookPhase::PreSync) && hook.release_wave().is_none() && holds(hook))
    };
    let needed: Vec<_> = changed.extract_if(.., is_needed).collect();
    let crds: Vec<_> = needed.iter().filter(|object| object.key.is_crd()).cloned().collect();
    let first = [
        (!needed.is_empty()).then_some(Step::Apply { wave: 0, objects: needed }),
        (!crds.is_empty()).then_some(Step::Health(crds)),
    ];
    let spent: Vec<_> = all.iter().filter(|hook| deletes_hook(&hook.body, "HookSucceeded")).cloned().collect();
    let of_wave = |phase, wave: Option<i32>| {
        let is_placed = matches!(phase, HookPhase::PreSync | HookPhase::PostSync);
        let is_here = |hook: &&Arc<Object>| !is_placed || hook.release_wave() == wave;
        steps(all.iter().filter(is_here).filter(|hook| runs_in(hook, phase, input, facts)), phase)
    };
    let around = |wave| {
        (wave, [HookPhase::PreSync, HookPhase::PostSync].map(|it| of_wave(it, Some(wave)).into_values().collect()))
    };
    let steps = |phase| of_wave(phase, None);
    Hooks {
        around: BTreeSet::from_iter(all.iter().filter_map(|hook| hook.release_wave()))
            .into_iter()
            .map(around)
            .collect(),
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
