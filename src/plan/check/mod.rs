//! What can be found wrong with a commit without asking the API server.

mod components;
mod edits;
mod metrics;
mod operations;
mod rollouts;

pub use operations::{check_request_spec, check_request_type};

use super::references::{
    acts_on, crd_kind, defines, definition_name, kind_of, preparation_name, references, rollout_target, rollouts_for,
};
use super::step::Definition;
use super::{Facts, Input, following, growth, native_request, parameters};
use crate::api::{
    BatchRolloutSpec, ModuleDeploymentSpec, OpsDefinitionSpec, OpsRequestSpec, OpsScheduleSpec, RequestType, foreign,
};
use crate::model::{Flaw, GROUP, Key, Object, Objects, Problem, Rendered, View, is_within, text};
use crate::state::Inventory;
pub use metrics::{batch_variables, check_checks, stage_variables};
pub use rollouts::check_strategy;
use rollouts::{check_modules, check_workload, skipped_safeguard};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    warnings: Vec<String>,
}

impl Findings {
    fn flaws(&mut self, object: &Object, flaws: impl IntoIterator<Item = Flaw>) {
        // A flaw may quote a value.
        let withheld = |flaw: Flaw| {
            Flaw::new(
                flaw.field,
                "this is not valid; the cause is withheld because it may quote a secret",
                "Correct it in a new commit.",
            )
        };
        let tell =
            |flaw: Flaw| if object.is_decrypted && flaw.message.contains(['"', '`']) { withheld(flaw) } else { flaw };
        self.problems.extend(flaws.into_iter().map(|flaw| object.problem(tell(flaw))));
    }

    fn warn(&mut self, object: &Object, message: impl Into<String>) {
        self.warnings.push(object.problem(Flaw::new("", message, "")).to_string());
    }
}

pub(super) fn check(input: &Input, facts: &Facts, changed: &[Arc<Object>]) -> (Vec<Problem>, Vec<String>) {
    let (mut found, wanted) = (Findings::default(), &input.wanted.objects);
    if input.only.is_empty() && !input.wanted.problems.is_empty() {
        return (input.wanted.problems.clone(), Vec::new());
    }
    if input.inventory.is_empty() {
        found.warnings.extend(left_out(&input.wanted.tree));
    }
    if !changed.is_empty() {
        found.warnings.extend(input.wanted.tree.build.warnings.iter().cloned().chain(layout_warning(changed.iter())));
    }
    let mut rollouts = BTreeSet::new();
    for object in changed.iter().filter(|object| !facts.is_finished(&object.key)) {
        let definition = facts.definitions.get(&object.key);
        check_object(&mut found, object, definition, wanted, input.inventory);
        // Were a skipped workload's BatchRollout given up too, its next change would have no batches.
        if !rollout_target(object).is_some_and(|workload| input.wanted.is_skipped(&workload)) {
            found.flaws(object, absent_reference(object, definition, wanted));
        }
        found.flaws(object, skipped_safeguard(object, input, facts));
        found.flaws(object, check_preparation(object, facts.preparations.get(&object.key), wanted));
        if let Some(live) = facts.sizes.get(&object.key) {
            found.flaws(object, growth::shrinkings(object, input.previous.get(&object.key).map(Arc::as_ref), live));
        }
        if facts.ambiguous.contains(&object.key) {
            let hint =
                "Set upstream in the GitSync: Native has lockstep run it, PassThrough leaves it to that controller.";
            found.flaws(object, [Flaw::new("apiVersion", "the cluster itself serves this kind", hint)]);
        }
        if let Some(request) = native_request(object) {
            warn_of_shared_wave(&mut found, object, &request, changed, input);
        }
        let has_count = |object: &Object| object.body.as_workload().replicas().is_some();
        if object.key.is_workload()
            && !has_count(object)
            && input.previous.get(&object.key).is_some_and(|it| has_count(it))
        {
            found.warn(object, "Git no longer sets replicas, so it keeps the count that it has");
        }
        rollouts.extend(rollouts_for(wanted, &object.key).map(|rollout| &rollout.key));
    }
    // A workload's change is held against its BatchRollout, even where that has not changed.
    let unchanged = rollouts.into_iter().filter(|key| !changed.iter().any(|object| object.key == **key));
    for rollout in unchanged.filter_map(|key| wanted.get(key)) {
        let definition = facts.definitions.get(&rollout.key);
        check_object(&mut found, rollout, definition, wanted, input.inventory);
        found.flaws(rollout, missing_definition(rollout, definition, wanted));
        found.flaws(rollout, check_preparation(rollout, facts.preparations.get(&rollout.key), wanted));
    }
    for schedule in input.disturbed_schedules() {
        let definition = facts.definitions.get(&schedule.key);
        check_object(&mut found, schedule, definition, wanted, input.inventory);
        found.flaws(schedule, missing_definition(schedule, definition, wanted));
    }
    found.problems.extend(
        input.dropped().filter(|(key, _)| !facts.keeps(key)).filter_map(|(key, _)| check_deletion(input, facts, key)),
    );
    for (key, sibling) in facts.may_be_moving.iter().filter(|(key, _)| !facts.keeps(key) && !facts.is_written) {
        let message = format!("it may be moving to GitSync {sibling}, which cannot be built at this commit");
        found.problems.push(Problem::new(message, format!("Correct {sibling}, or revert the commit.")).about(key));
    }
    found.problems.dedup_by(|a, b| a.object.is_none() && a == b);
    (found.problems, found.warnings)
}

/// What is neither applied nor pruned, with one line for the objects that are left out for the same reason.
pub fn left_out(tree: &Rendered) -> Vec<String> {
    let mut by_reason = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (object, why) in tree.ignored.values().filter(|(_, why)| *why != foreign::CONVERTED) {
        by_reason.entry(*why).or_default().push(object);
    }
    let line = |(why, objects): (&str, Vec<&Arc<Object>>)| {
        let others = if objects.len() > 1 { format!(", with {} more", objects.len() - 1) } else { String::new() };
        Some(objects.first()?.problem(Flaw::new("", format!("not applied{others}: {why}"), "")).to_string())
    };
    by_reason.into_iter().filter_map(line).collect()
}

/// With a layout, no such object is left.
fn layout_warning<'a>(mut objects: impl Iterator<Item = &'a Arc<Object>>) -> Option<String> {
    let (object, layout) = objects.find_map(|object| Some((object, foreign::layout_for(object)?)))?;
    Some(format!(
        "{} is applied as it is, for the other tool to run; with `layout: {layout}` lockstep runs it",
        object.key
    ))
}

/// For files on their own, where a reference to something absent only warns.
pub fn check_offline(objects: &Objects) -> (Vec<Problem>, Vec<String>) {
    let mut found = Findings { problems: Vec::new(), warnings: Vec::from_iter(layout_warning(objects.values())) };
    for object in objects.values() {
        let named = |name| objects.get(&object.key.sibling(GROUP, "OpsDefinition", name))?.spec().map(Arc::new);
        let definition = definition_name(object).and_then(named);
        check_object(&mut found, object, definition.as_ref(), objects, &Inventory::new());
        let preparation = preparation_name(object).and_then(named);
        for flaw in check_preparation(object, preparation.as_ref(), objects) {
            match preparation {
                Some(_) => found.flaws(object, [flaw]),
                None => found.warn(object, format!("{} in these files", flaw.message)),
            }
        }
        if let Some(flaw) = absent_reference(object, definition.as_ref(), objects) {
            found.warn(object, format!("{} in these files", flaw.message));
        }
    }
    (found.problems, found.warnings)
}

fn check_object(
    found: &mut Findings,
    object: &Object,
    definition: Option<&Definition>,
    wanted: &Objects,
    inventory: &Inventory,
) {
    object.warnings.iter().for_each(|warning| found.warn(object, warning));
    found.flaws(object, following::check(object, wanted));
    if !object.flaws.is_empty() || object.key.group() != GROUP {
        let advised = |flaw: &Flaw| {
            let is_edit = object.key.is_request() && flaw.field == "spec.type" && !object.has_secrets();
            let edits = is_edit.then(|| edits::edits_for(object, wanted, inventory)).flatten();
            Flaw { hint: edits.unwrap_or_else(|| flaw.hint.clone()), ..flaw.clone() }
        };
        return found.flaws(object, object.flaws.iter().map(advised));
    }
    let definition = definition.map(Arc::as_ref);
    let flaws = match object.key.kind() {
        "OpsDefinition" => object.spec().map(|spec| operations::check_definition(&spec)),
        "ComponentDefinition" => object.spec().map(|spec| {
            components::idle_actions(&spec).into_iter().for_each(|warning| found.warn(object, warning));
            components::check_definition(&spec)
        }),
        "GitSyncSet" => object.spec().map(|spec| super::members::check_set(&spec)),
        "ComponentVersion" => object.spec().map(|spec| components::check_version(&spec)),
        "OpsRequest" => object.spec().map(|spec| check_request(object, &spec, definition, wanted)),
        "OpsSchedule" => object.spec().map(|spec| check_schedule(object, &spec, definition, wanted)),
        "BatchRollout" => object.spec().map(|spec| check_rollout(object, &spec, definition, wanted)),
        "ModuleDeployment" => object.spec().map(|spec: ModuleDeploymentSpec| {
            [check_modules(&spec), check_after_batch(&spec.batches(), definition)].concat()
        }),
        _ => None,
    };
    found.flaws(object, flaws.unwrap_or_default());
}

fn missing_definition(object: &Object, definition: Option<&Definition>, wanted: &Objects) -> Option<Flaw> {
    let field = match object.key.kind() {
        "OpsRequest" => "spec.custom.opsDefinitionName",
        "OpsSchedule" => "spec.request.custom.opsDefinitionName",
        _ => "spec.afterBatch.opsDefinitionName",
    };
    missing(object, field, definition_name(object).filter(|_| definition.is_none())?, wanted)
}

fn missing(object: &Object, field: &str, name: &str, wanted: &Objects) -> Option<Flaw> {
    // One that is there but flawed is reported on its own.
    if !object.flaws.is_empty() || wanted.contains_key(&object.key.sibling(GROUP, "OpsDefinition", name)) {
        return None;
    }
    let known = wanted.keys().filter(|key| key.is_ours("OpsDefinition")).map(Key::name);
    Some(Flaw::new(field, format!("there is no OpsDefinition {name}"), text::suggest(name, known)))
}

fn check_preparation(object: &Object, definition: Option<&Definition>, wanted: &Objects) -> Vec<Flaw> {
    let Some(before) = preparation_name(object).and_then(|_| object.spec::<BatchRolloutSpec>()?.before_rollout) else {
        return Vec::new();
    };
    let Some(definition) = definition else {
        return Vec::from_iter(missing(
            object,
            "spec.beforeRollout.opsDefinitionName",
            &before.ops_definition_name,
            wanted,
        ));
    };
    let within = |flaw: Flaw| Flaw { field: format!("spec.beforeRollout.parameters{}", flaw.field), ..flaw };
    parameters::bind(definition, &before.parameters).err().into_iter().flatten().map(within).collect()
}

/// Has a flaw of a request name the field of the schedule that holds it.
pub fn within_schedule(flaw: Flaw) -> Flaw {
    Flaw { field: flaw.field.replacen("spec", "spec.request", 1), ..flaw }
}

fn check_schedule(
    object: &Object,
    spec: &OpsScheduleSpec,
    definition: Option<&OpsDefinitionSpec>,
    wanted: &Objects,
) -> Vec<Flaw> {
    let mut flaws = match spec.request.kind {
        RequestType::Custom => check_request(object, &spec.request, definition, wanted),
        kind => {
            let hint = "Schedule a request of type Custom. Pods are restarted and roles moved only by a commit.";
            vec![Flaw::new("spec.type", format!("a {kind:?} cannot be scheduled"), hint)]
        }
    };
    let hint = "Remove it. startingDeadlineSeconds says how late a run may start.";
    flaws.extend(spec.request.not_after.map(|_| Flaw::new("spec.notAfter", "a schedule has no use for it", hint)));
    let hint = "Write 1 or more, or leave it out for no limit.";
    let is_hopeless = spec.starting_deadline_seconds == Some(0);
    let deadline = is_hopeless.then(|| Flaw::new("spec.startingDeadlineSeconds", "each slot would be missed", hint));
    spec.calendar().err().into_iter().chain(deadline).chain(flaws.into_iter().map(within_schedule)).collect()
}

fn absent_reference(object: &Object, definition: Option<&Definition>, wanted: &Objects) -> Option<Flaw> {
    if let Some(binding) = &object.component {
        // A fix may have moved the definition up.
        let is_there =
            |key: &Key| key.is_ours("ComponentDefinition") && wanted.contains_key(key) && binding.definition.is_none();
        return binding.absent.clone().filter(|_| !references(object).iter().any(is_there));
    }
    let target = rollout_target(object).filter(|target| object.flaws.is_empty() && !wanted.contains_key(target));
    let Some(target) = target else { return missing_definition(object, definition, wanted) };
    let known = wanted.keys().filter(|key| kind_of(key) == kind_of(&target)).map(Key::name);
    let message = format!("there is no {} {}", target.kind(), target.name());
    Some(Flaw::new("spec.workloadRef.name", message, text::suggest(target.name(), known)))
}

fn check_request(
    object: &Object,
    request: &OpsRequestSpec,
    definition: Option<&OpsDefinitionSpec>,
    wanted: &Objects,
) -> Vec<Flaw> {
    let mut flaws = operations::check_request_spec(request, definition);

    let Some((definition, custom)) = definition.zip(request.custom.as_ref()) else { return flaws };
    for component in custom.components.iter().filter(|_| request.kind == RequestType::Custom) {
        for (action, target, path) in operations::patched_fields(&object.key, request, definition, component) {
            if wanted.get(&target).is_some_and(|target| sets(&target.body, &path)) {
                let message = format!(
                    "action {action} patches {path} of {target}, which Git sets, so drift repair would undo it"
                );
                flaws.push(Flaw::new(
                    "spec.custom.opsDefinitionName",
                    message,
                    "Change the field in Git, or take it out of Git.",
                ));
            }
        }
    }
    flaws
}

/// Whether a patch at this JSON pointer would take a field from the manifest. Adding to a list is counted as one.
fn sets(manifest: &Value, pointer: &str) -> bool {
    let in_list = || manifest.pointer(pointer.rsplit_once('/')?.0).filter(|parent| parent.is_array());
    manifest.pointer(pointer).or_else(in_list).is_some()
}

fn check_rollout(
    object: &Object,
    spec: &BatchRolloutSpec,
    definition: Option<&OpsDefinitionSpec>,
    wanted: &Objects,
) -> Vec<Flaw> {
    let mut flaws = check_strategy(&spec.operation_strategy);
    flaws.extend(check_checks("spec", &spec.checks, &batch_variables("", "", 1, &[])));
    if let Some(target) = rollout_target(object) {
        flaws.extend(wanted.get(&target).and_then(|workload| check_workload(&workload.body)));
        if let Some(other) = rollouts_for(wanted, &target).find(|other| other.key != object.key) {
            flaws.push(Flaw::new("spec.workloadRef", format!("{} rolls the same workload", other.key), "Keep one."));
        }
    }
    [flaws, check_after_batch(spec, definition)].concat()
}

fn check_after_batch(spec: &BatchRolloutSpec, definition: Option<&OpsDefinitionSpec>) -> Vec<Flaw> {
    let Some((check, definition)) = spec.after_batch.as_ref().zip(definition) else { return Vec::new() };
    let within = |flaw: Flaw| Flaw { field: format!("spec.afterBatch.parameters{}", flaw.field), ..flaw };
    parameters::bind(definition, &check.parameters).err().into_iter().flatten().map(within).collect()
}

fn warn_of_shared_wave(
    found: &mut Findings,
    object: &Object,
    request: &OpsRequestSpec,
    changed: &[Arc<Object>],
    input: &Input,
) {
    let is_update = |other: &Object| input.inventory.get(&other.key).is_some_and(|entry| entry.digest.is_some());
    for other in
        changed.iter().filter(|it| it.wave() == object.wave() && is_update(it) && acts_on(&object.key, request, it))
    {
        let wave = i64::from(object.wave()) - 1;
        found.warn(
            object,
            format!(
                "runs after the change to {}, in the same wave; to run it before, give it sync-wave {wave}",
                other.key
            ),
        );
    }
}

fn check_deletion(input: &Input, facts: &Facts, key: &Key) -> Option<Problem> {
    let before = input.previous.get(key);
    let file = before.map(|object| &object.origin.file);
    if let Some((file, why)) =
        file.and_then(|file| input.wanted.tree.passed_over.iter().find(|(path, _)| is_within(file, path)))
    {
        let message = format!("this held objects, and is no longer a manifest ({why})");
        return Some(Problem::new(message, "Correct it, or delete it to prune its objects.").in_file(file, None));
    }
    let defined = before.and_then(|object| crd_kind(object));
    let depends =
        |other: &&Key| (key.is("", "Namespace") && other.namespace() == key.name()) || defined == Some(kind_of(other));
    let is_spared = |key: &&Key| facts.keeps(key) || input.previous.get(*key).is_some_and(|it| it.is_never_pruned());
    if !(key.is("", "Namespace") || key.is_crd()) || is_spared(&key) {
        return None;
    }
    let held = input
        .wanted
        .objects
        .keys()
        .chain(&input.wanted.untouched)
        .find(depends)
        .map(|kept| (kept, "which Git still holds"));
    let (kept, why) = held.or(input
        .dropped()
        .map(|(key, _)| key)
        .filter(is_spared)
        .find(depends)
        .map(|kept| (kept, "which is to be kept")))?;
    let message = format!("pruning it would delete {kept}, {why}");
    let problem = Problem::new(message, "Put it back, or remove what depends on it too.").about(key);
    Some(if let Some(before) = before {
        problem.in_file(&before.origin.file, Some(before.origin.line))
    } else {
        problem
    })
}

/// Whether the API server cannot judge `object` until another of `pending` is applied. `code` is its refusal, if any.
pub fn pending_need(object: &Object, code: Option<u16>, pending: &Objects) -> bool {
    let brings_kind = |other: &Arc<Object>| {
        let serves =
            other.key.is("apiregistration.k8s.io", "APIService") && other.body.as_crd().group() == object.key.group();
        serves || defines(other, &object.key)
    };
    let is_absence = matches!(code, Some(403 | 404));
    let may_be_unknown =
        code.is_none() && crate::model::directives::has_option(&object.body, "SkipDryRunOnMissingResource=true");
    may_be_unknown
        || (is_absence && references(object).iter().any(|key| pending.contains_key(key)))
        || pending.values().any(brings_kind)
}
