//! Pure, no I/O: what is applied and what is wanted become ordered steps. Previews and real runs share it.

mod check;
mod component;
mod deletion;
mod desired;
mod diff;
mod env;
mod following;
mod growth;
mod guard;
pub mod health;
mod hooks;
mod images;
mod lifecycle;
pub mod manifest;
pub mod members;
mod merge;
mod order;
pub mod parameters;
mod references;
mod step;
#[cfg(test)]
mod tests;

pub use check::{
    batch_variables, check_offline, check_request_spec, check_request_type, left_out, pending_need, stage_variables,
    within_schedule,
};
pub use component::Component;
pub use deletion::{Deletion, Holder, Limit, Means, Objection, Stake, holds_data, objection};
pub use desired::Desired;
pub use diff::{diff, masked};
pub use env::{Env, Part, Var, expand, expand_text, json_path};
pub use following::{followed_before, followers, is_stamp, is_updated_in_place, stamp_followers};
pub use growth::Growth;
pub use hooks::hooks_of_phase;
pub use images::{action_image, bind_components};
pub use merge::BranchOrder;
pub use order::tier;
pub use references::{acts_on, defines, definition_name, preparation_name, references, rollout_for, rollout_target};
pub use step::{Definition, Step};

use crate::api::{self, BatchRolloutSpec, Change, ModuleDeploymentSpec, OpsRequestSpec, Remembered};
use crate::model::{GROUP, Key, Object, Objects, Problem, View, beside, of_kind, pod, volume};
use crate::state::{Entry, Inventory};
use references::scale_target;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What the planner needs to know of the ledger and the cluster, beyond the inventory.
#[derive(Clone, Default)]
pub struct Facts {
    pub remembered: BTreeMap<Key, Remembered>,
    /// The definition that each changed request or BatchRollout names, where there is one.
    pub definitions: BTreeMap<Key, Definition>,
    /// The same for a BatchRollout's `beforeRollout`.
    pub preparations: BTreeMap<Key, Definition>,
    /// The sizes in the live claim templates of each changed StatefulSet, where they are Git's to set.
    pub sizes: BTreeMap<Key, volume::Sizes>,
    /// The StatefulSets that are being made again with larger ones.
    pub remaking: BTreeSet<Key>,
    /// Workloads that run already, but were never applied from here.
    pub adopted: BTreeSet<Key>,
    /// How many pods each component runs whose members the inventory has not counted.
    pub members: BTreeMap<Key, u32>,
    /// Converted objects whose original kind the cluster serves, while the GitSync has made no choice.
    pub ambiguous: BTreeSet<Key>,
    /// The strategy of each held workload, and the request that restarts it, if one does.
    pub held: BTreeMap<Key, (BatchRolloutSpec, Option<Key>)>,
    /// Requests that have begun and are not finished.
    pub begun: BTreeSet<Key>,
    /// Whether the commit has written already.
    pub is_written: bool,
    /// Dropped objects, each with the GitSync that takes it over.
    pub moving: BTreeMap<Key, String>,
    /// The same, where that GitSync cannot be built.
    pub may_be_moving: BTreeMap<Key, String>,
    /// The Helm releases that the commit installs. It upgrades the others.
    pub installs: BTreeSet<String>,
    /// Those that it leaves as they are.
    pub steady: BTreeSet<String>,
    pub uninstall_hooks: Vec<Arc<Object>>,
    /// How the GitSync's settings differ from those of the applied commit.
    pub new_settings: Option<String>,
    /// Objects that would take the ledger with them.
    pub vital: Vec<Key>,
    /// Dropped objects that the other tool would leave.
    pub outlasting: BTreeSet<Key>,
    pub never_prunes: bool,
    pub prune_limit: Option<api::Amount>,
    /// The deletions that a person has approved.
    pub approved: BTreeSet<Key>,
    /// Requests that run in this order, before the others of their wave.
    pub order: Vec<Key>,
}

pub struct Input<'a> {
    pub inventory: &'a Inventory,
    /// What was wanted before.
    pub previous: &'a Objects,
    pub wanted: &'a Desired,
    /// How many of the changes get a diff.
    pub diffs: usize,
    /// Plans only these, unless it is empty.
    pub only: &'a BTreeSet<Key>,
    pub changed: Vec<Arc<Object>>,
    dropped: Vec<(&'a Key, &'a Entry)>,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub changes: Vec<Change>,
    /// With any, the commit is rejected.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// Not gated until [`Self::guard`] has been told what each would cost.
    pub deletions: Vec<Deletion>,
    pub limit: Limit,
}

impl<'a> Input<'a> {
    /// Holds what is wanted against what is applied, once, since both may be large.
    pub fn new(
        inventory: &'a Inventory,
        previous: &'a Objects,
        wanted: &'a Desired,
        only: &'a BTreeSet<Key>,
        diffs: usize,
    ) -> Self {
        let mut input = Self { inventory, previous, wanted, diffs, only, changed: Vec::new(), dropped: Vec::new() };
        let is_applied = |object: &Object, entry: &Entry| !entry.dirty && entry.digest == Some(object.digest);
        input.changed = beside(&wanted.objects, inventory)
            .filter(|(key, object, entry)| !entry.is_some_and(|it| is_applied(object, it)) && input.covers(key))
            .map(|(_, object, _)| object.clone())
            .collect();
        // A file that cannot be read has dropped nothing.
        if wanted.problems.is_empty() || !only.is_empty() {
            input.dropped = beside(inventory, &wanted.objects)
                .filter(|(key, _, object)| object.is_none() && input.covers(key) && !wanted.untouched.contains(key))
                .map(|(key, entry, _)| (key, entry))
                .collect();
        }
        input
    }

    fn covers(&self, key: &Key) -> bool {
        self.only.is_empty() || self.only.contains(key)
    }

    pub fn dropped(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.dropped.iter().copied()
    }

    /// The schedules that stay as they are while their definition changes or goes.
    pub fn disturbed_schedules(&self) -> impl Iterator<Item = &Arc<Object>> {
        let is_changed = |key: &Key| self.changed.iter().any(|it| it.key == *key);
        let is_disturbed = move |schedule: &&Arc<Object>| {
            let definition =
                schedule.key.sibling(GROUP, "OpsDefinition", definition_name(schedule).unwrap_or_default());
            !is_changed(&schedule.key) && (is_changed(&definition) || self.dropped().any(|(key, _)| *key == definition))
        };
        of_kind(&self.wanted.objects, GROUP, "OpsSchedule").map(|(_, it)| it).filter(is_disturbed)
    }
}

impl Facts {
    /// Whether an object that Git has dropped stays in the cluster.
    pub fn keeps(&self, key: &Key) -> bool {
        self.reason_to_keep(key).is_some()
    }

    pub fn reason_to_keep(&self, key: &Key) -> Option<&'static str> {
        let reasons = [
            (self.never_prunes, "prune is off"),
            (self.moving.contains_key(key), "it moves to another GitSync"),
            (self.outlasting.contains(key), "it outlasts the release or Application that made it"),
            (self.vital.contains(key), "it holds the ledger"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    pub fn is_finished(&self, request: &Key) -> bool {
        self.remembered.get(request).is_some_and(|remembered| remembered.state.is_finished())
    }
}

impl Plan {
    /// Everything that the steps write.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.steps.iter().flat_map(Step::writes)
    }
}

pub fn plan(input: &Input, facts: &Facts) -> Plan {
    let mut changed = input.changed.clone();
    let (problems, warnings) = check::check(input, facts, &changed);
    if !input.wanted.problems.is_empty() && input.only.is_empty() {
        return Plan { problems, ..Plan::default() };
    }
    let changes = diff::changes(input, facts, &changed);
    let unscaled = unscaled(input, facts);
    let components: Vec<_> = Component::all(&input.wanted.objects).filter(|it| input.covers(it.key())).collect();
    let to_be_loaded = components.iter().flat_map(|it| lifecycle::to_be_loaded(it, input, facts));
    for object in unscaled.iter().map(|(_, workload)| workload).chain(to_be_loaded.filter(|it| input.covers(&it.key))) {
        changed.extend((!changed.iter().any(|it| it.key == object.key)).then(|| object.clone()));
    }
    let mut hooks = hooks::plan(input, facts, &mut changed);
    let mut steps = clearing_steps(input, facts);
    steps.extend(facts.new_settings.clone().map(Step::Settings).into_iter().chain(hooks.before));
    steps.extend(
        (!unscaled.is_empty()).then(|| Step::Prune(vec![unscaled.iter().map(|(key, _)| key.clone()).collect()])),
    );
    let (mut waves, mut actions) =
        (order::waves(&changed, &facts.order), BTreeMap::<i32, (Vec<Step>, Vec<Step>)>::new());
    for component in &components {
        let ((before, after), wave) = (lifecycle::steps(component, input, facts), component.workload.wave());
        let of_wave = actions.entry(wave).or_default();
        of_wave.0.extend(before);
        of_wave.1.extend(after);
        waves.entry(wave).or_default();
    }
    hooks.during.keys().chain(hooks.around.keys()).for_each(|wave| _ = waves.entry(*wave).or_default());
    for (wave, mut objects) in waves {
        let [before, after] = hooks.around.remove(&wave).unwrap_or_default();
        if !before.is_empty() {
            // A chart's hooks count on what stands beside it, such as a Secret, and on its own CRDs.
            let is_needed = |it: &mut Arc<Object>| tier(&it.key) <= if it.member.is_some() { 0 } else { 2 };
            let needed = objects.extract_if(.., is_needed).collect();
            steps.extend(wave_steps(input, facts, wave, needed, Default::default(), None).into_iter().chain(before));
        }
        steps.extend(wave_steps(
            input,
            facts,
            wave,
            objects,
            actions.remove(&wave).unwrap_or_default(),
            hooks.during.remove(&wave),
        ));
        steps.extend(after);
    }
    steps.extend(hooks.before_pruning.into_iter().chain(lifecycle::before_pruning(input, facts)));
    steps.extend(dropping_steps(input, facts, |key| unscaled.iter().all(|(autoscaler, _)| autoscaler != key)));
    steps.extend(components.iter().filter_map(|it| lifecycle::after_pruning(it, input, facts)).chain(hooks.after));
    let (deletions, limit) = guard::planned(input, facts, &steps);
    Plan { steps, changes, problems, warnings, deletions, limit }
}

/// The autoscalers that Git drops, each with the workload whose count it sets instead. They go first, or that count
/// would be left to them.
fn unscaled(input: &Input, facts: &Facts) -> Vec<(Key, Arc<Object>)> {
    let with_workload = |(key, _): (&Key, _)| {
        let workload = input.wanted.objects.get(&scale_target(input.previous.get(key)?)?)?;
        (workload.body.as_workload().replicas().is_some() && !facts.keeps(key)).then(|| (key.clone(), workload.clone()))
    };
    input.dropped().filter_map(with_workload).collect()
}

fn dropping_steps(input: &Input, facts: &Facts, is_due: impl Fn(&Key) -> bool) -> Vec<Step> {
    let stays = |key: &Key| facts.keeps(key) || input.previous.get(key).is_some_and(|it| it.is_never_pruned());
    let (kept, pruned): (Vec<_>, Vec<_>) =
        input.dropped().filter(|(key, _)| is_due(key)).partition(|(key, _)| stays(key));
    let mut by_heir = BTreeMap::<_, Vec<_>>::new();
    kept.into_iter().for_each(|(key, _)| by_heir.entry(facts.moving.get(key).cloned()).or_default().push(key.clone()));
    let pruning = (!pruned.is_empty()).then(|| Step::Prune(order::prune_groups(pruned.into_iter())));
    by_heir.into_iter().map(|(heir, keys)| Step::Leave { keys, heir }).chain(pruning).collect()
}

/// Stops the operations that were given up, and takes back their restarts.
fn clearing_steps(input: &Input, facts: &Facts) -> Vec<Step> {
    let is_given_up = |request: &Key| !input.wanted.objects.contains_key(request) || facts.is_finished(request);
    let stops = facts.begun.iter().filter(|request| is_given_up(request)).cloned().map(Step::Withdraw);
    let restarted = facts.held.iter().filter(|(_, (_, by))| by.as_ref().is_some_and(is_given_up));
    let steps = stops.chain(restarted.map(|(workload, _)| Step::Unwind(workload.clone())));
    steps.filter(|_| input.only.is_empty()).collect()
}

fn wave_steps(
    input: &Input,
    facts: &Facts,
    wave: i32,
    objects: Vec<Arc<Object>>,
    (before, after): (Vec<Step>, Vec<Step>),
    hooks: Option<Step>,
) -> Vec<Step> {
    let (mut requests, state): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object.key.is_request());
    let before: Vec<_> = state.iter().filter_map(|it| growing_step(facts, it)).chain(before).collect();
    let (mut plain, mut rollouts) = (Vec::new(), Vec::new());
    for object in &state {
        match rollout_step(input, facts, object) {
            Some(step) => rollouts.push(step),
            // Its volumes grow, and its members leave, before it is applied.
            None if before.iter().any(|step| step.subjects().contains(&&object.key)) => {
                rollouts.push(Step::Apply { wave, objects: vec![object.clone()] });
            }
            None => plain.push(object.clone()),
        }
    }
    let mut steps = Vec::new();
    if !plain.is_empty() {
        plain.sort_by_key(|object| tier(&object.key));
        steps.push(Step::Apply { wave, objects: plain });
    }
    steps.extend(before.into_iter().chain(rollouts).chain(hooks));
    let assessed: Vec<_> = state.into_iter().filter(|object| object.is_assessed()).collect();
    if !assessed.is_empty() {
        steps.push(Step::Health(assessed));
    }
    steps.extend(after);
    let place = |request: &Object| facts.order.iter().position(|key| *key == request.key).unwrap_or(usize::MAX);
    requests.sort_by_cached_key(|request| (place(request), request.origin.file.clone(), request.origin.line));
    steps.extend(requests.into_iter().map(|request| Step::Operation {
        definition: facts.definitions.get(&request.key).cloned(),
        finished: facts.remembered.get(&request.key).filter(|it| it.state.is_finished()).cloned(),
        request,
    }));
    steps
}

fn growing_step(facts: &Facts, workload: &Arc<Object>) -> Option<Step> {
    let growths = facts.sizes.get(&workload.key).map(|live| growth::growths(workload, live)).unwrap_or_default();
    (!growths.is_empty() || facts.remaking.contains(&workload.key))
        .then(|| Step::Grow { workload: workload.clone(), growths })
}

/// A workload's first creation needs no batches, nor does a change that leaves the template alone.
fn rollout_step(input: &Input, facts: &Facts, workload: &Arc<Object>) -> Option<Step> {
    let key = &workload.key;
    if let Some(spec) = key.is_ours("ModuleDeployment").then(|| workload.spec::<ModuleDeploymentSpec>()).flatten() {
        let (spec, check) = (Box::new(spec.batches()), facts.definitions.get(key).cloned());
        return Some(Step::Rollout {
            workload: workload.clone(),
            owner: Some(key.clone()),
            spec,
            check,
            preparation: None,
        });
    }
    let component = Component::of(workload, &input.wanted.objects);
    let held = facts.held.get(key).map(|(spec, _)| spec);
    let completed = input.inventory.get(key).filter(|entry| entry.template.is_some());
    let may_differ = |entry: &Entry| {
        entry.template != workload.template_digest() || entry.has_strayed || entry.is_sent_otherwise(workload)
    };
    let replaces_pods = facts.adopted.contains(key) || completed.is_some_and(may_differ);
    if held.is_none() && !replaces_pods {
        return None;
    }
    let (owner, spec) = match rollout_for(&input.wanted.objects, key) {
        Some((owner, spec)) => (Some(owner.key.clone()), spec),
        None if component.is_some() && held.is_none() => {
            (None, BatchRolloutSpec::one_at_a_time(key.name(), pod::replicas(&workload.body)))
        }
        None => (None, held?.clone()),
    };
    let check = owner.as_ref().or(Some(key)).and_then(|owner| facts.definitions.get(owner)).cloned();
    let preparation = owner.as_ref().and_then(|owner| facts.preparations.get(owner)).cloned();
    Some(Step::Rollout { workload: workload.clone(), owner, spec: Box::new(spec), check, preparation })
}

/// The spec of a request that lockstep runs itself.
pub fn native_request(object: &Object) -> Option<OpsRequestSpec> {
    object.key.is(GROUP, "OpsRequest").then(|| object.spec()).flatten()
}
