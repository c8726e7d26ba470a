//! The steps of a plan, and how they read.

use super::component::Component;
use super::deletion::Objection;
use super::growth::{self, Growth};
use super::native_request;
use crate::api::{self, BatchRolloutSpec, Fate, OpsDefinitionSpec, Parameter, Remembered, RequestType, Weight};
use crate::model::directives::HookPhase;
use crate::model::{Key, Object, Objects, SWITCHOVER, View, pod, text};
use crate::state::{Occasion, batch_ends};
use std::sync::Arc;

pub type Definition = Arc<OpsDefinitionSpec>;

#[derive(Clone)]
pub enum Step {
    /// Stops an operation that has begun, and that was skipped or taken out of Git.
    Withdraw(Key),
    /// Takes a workload back from a restart that was given up.
    Unwind(Key),
    /// Waits for a person to approve these deletions.
    Approval(Objection),
    /// One wave of one phase, in order of tier.
    Hooks {
        phase: HookPhase,
        hooks: Vec<Arc<Object>>,
    },
    /// Deletes the hooks that ask for that once they have succeeded.
    DropHooks(Vec<Arc<Object>>),
    /// In order of tier.
    Apply {
        wave: i32,
        objects: Vec<Arc<Object>>,
    },
    Rollout {
        workload: Arc<Object>,
        /// The BatchRollout, unless it has gone since the rollout began.
        owner: Option<Key>,
        spec: Box<BatchRolloutSpec>,
        /// What `afterBatch` names.
        check: Option<Definition>,
        /// What `beforeRollout` does.
        preparation: Option<Definition>,
    },
    /// Grows a StatefulSet's claims, and gives it the larger templates.
    Grow {
        workload: Arc<Object>,
        growths: Vec<Growth>,
    },
    Lifecycle {
        component: Component,
        event: Occasion,
        image: String,
        /// How many members the component has afterwards, if that changes.
        members: Option<u32>,
    },
    Health(Vec<Arc<Object>>),
    Operation {
        request: Arc<Object>,
        definition: Option<Definition>,
        finished: Option<Remembered>,
    },
    /// Puts a change of the GitSync's settings on record.
    Settings(String),
    /// Gives up objects that Git has dropped, and that stay in the cluster or go to another GitSync.
    Leave {
        keys: Vec<Key>,
        heir: Option<String>,
    },
    /// Each group is gone before the next is deleted.
    Prune(Vec<Vec<Key>>),
}

fn name_or_count<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    match keys.into_iter().collect::<Vec<_>>()[..] {
        [key] => key.to_string(),
        ref keys => text::count(keys.len(), "object"),
    }
}

impl Step {
    pub fn writes(&self) -> &[Arc<Object>] {
        match self {
            Self::Apply { objects, .. } | Self::Hooks { hooks: objects, .. } => objects,
            Self::Approval(_) | Self::DropHooks(_) | Self::Settings(_) | Self::Leave { .. } | Self::Grow { .. } => &[],
            Self::Rollout { workload: object, .. } | Self::Operation { request: object, .. } => {
                std::slice::from_ref(object)
            }
            Self::Withdraw(_) | Self::Unwind(_) | Self::Lifecycle { .. } | Self::Health(_) | Self::Prune(_) => &[],
        }
    }

    /// The objects whose pods it changes, waits for or acts in. An operation names its own.
    pub fn subjects(&self) -> Vec<&Key> {
        match self {
            Self::Apply { objects, .. } | Self::Health(objects) => objects.iter().map(|it| &it.key).collect(),
            Self::Rollout { workload, .. } | Self::Grow { workload, .. } => vec![&workload.key],
            Self::Lifecycle { component, .. } => vec![component.key()],
            Self::Unwind(workload) => vec![workload],
            Self::Prune(groups) => groups.iter().flatten().collect(),
            Self::Withdraw(_)
            | Self::Approval(_)
            | Self::Hooks { .. }
            | Self::DropHooks(_)
            | Self::Operation { .. }
            | Self::Settings(_)
            | Self::Leave { .. } => Vec::new(),
        }
    }

    /// The request, if this step runs one.
    pub fn runs(&self) -> Option<&Arc<Object>> {
        if let Self::Operation { request, finished: None, .. } = self { Some(request) } else { None }
    }

    /// The step as a plan lists it, with the switchover that may come within it. `previous` is what the pods run now.
    pub fn told(&self, previous: &Objects, wanted: &Objects) -> Vec<api::Step> {
        let workload = match self {
            Self::Rollout { workload, .. } => Some((workload, "before the primary is replaced")),
            Self::Lifecycle { component, event: Occasion::Leave(_), .. } => {
                Some((&component.workload, "if that pod is the primary"))
            }
            _ => None,
        };
        let switchover = workload.and_then(|(workload, when)| {
            let component = Component::of(workload, wanted).filter(|it| it.has(SWITCHOVER))?;
            let image = previous
                .get(&workload.key)
                .and_then(|it| Component::of(it, wanted))
                .unwrap_or(component)
                .image(SWITCHOVER);
            Some((format!("switchover of {}", workload.key), format!("{when}, in image {image}")))
        });
        let weight = match self {
            Self::Operation { finished: None, .. } => Weight::Operation,
            Self::Operation { .. } | Self::Hooks { .. } | Self::Approval(_) | Self::Prune(_) | Self::Grow { .. } => {
                Weight::Notable
            }
            Self::Withdraw(_)
            | Self::Unwind(_)
            | Self::DropHooks(_)
            | Self::Apply { .. }
            | Self::Rollout { .. }
            | Self::Lifecycle { .. }
            | Self::Health(_)
            | Self::Settings(_)
            | Self::Leave { .. } => Weight::Routine,
        };
        let steps = [(self.title(), self.detail())].into_iter().chain(switchover);
        steps.map(|(title, detail)| api::Step { title, detail, weight, ..api::Step::default() }).collect()
    }

    pub fn title(&self) -> String {
        match self {
            Self::Withdraw(request) => format!("stop {request}"),
            Self::Approval(_) => "have the deletions approved".into(),
            Self::Hooks { phase, hooks } => {
                format!("run {phase:?} hook {}", text::list(hooks.iter().map(|hook| &hook.key)))
            }
            Self::DropHooks(_) => "delete the finished hooks".into(),
            Self::Unwind(workload) => format!("take back the restart of {workload}"),
            Self::Apply { wave: 0, objects } => format!("apply {}", name_or_count(objects.iter().map(|it| &it.key))),
            Self::Apply { wave, objects } => {
                format!("apply {} in wave {wave}", name_or_count(objects.iter().map(|it| &it.key)))
            }
            Self::Rollout { workload, .. } => format!("roll out {}", workload.key),
            Self::Grow { workload, .. } => format!("grow the volumes of {}", workload.key),
            Self::Lifecycle { component, event: Occasion::Leave(pod), .. } if !component.has("memberLeave") => {
                format!("remove {pod} of {}", component.key())
            }
            Self::Lifecycle { component, event, .. } => event.title(component.key()),
            Self::Health(objects) => {
                let wave = objects.first().map(|it| it.wave()).filter(|wave| *wave != 0 && objects.len() > 1);
                let wave: String = wave.iter().map(|wave| format!(" in wave {wave}")).collect();
                format!("wait for {}{wave}", name_or_count(objects.iter().map(|it| &it.key)))
            }
            Self::Settings(_) => "take up the GitSync's new settings".into(),
            Self::Leave { keys, heir: Some(heir) } => format!("hand {} over to GitSync {heir}", name_or_count(keys)),
            Self::Leave { keys, heir: None } => format!("leave {} in the cluster", name_or_count(keys)),
            Self::Operation { request, .. } => format!("run {}", request.key),
            Self::Prune(groups) => format!("prune {}", name_or_count(groups.iter().flatten())),
        }
    }

    /// Tells a step from others of its title, and is the same when a later plan has that step again.
    pub fn identity(&self) -> String {
        let keys: Vec<_> = match self {
            Self::Apply { objects, .. } | Self::Hooks { hooks: objects, .. } | Self::Health(objects) => {
                objects.iter().map(|it| it.key.as_str()).collect()
            }
            Self::Prune(groups) => groups.iter().flatten().map(Key::as_str).collect(),
            Self::Approval(objection) => objection.losses.iter().map(Key::as_str).collect(),
            Self::Withdraw(_)
            | Self::Unwind(_)
            | Self::DropHooks(_)
            | Self::Rollout { .. }
            | Self::Lifecycle { .. }
            | Self::Operation { .. }
            | Self::Grow { .. }
            | Self::Settings(_)
            | Self::Leave { .. } => return String::new(),
        };
        crate::model::Digest::of_text(&keys.join(" ")).short()
    }

    /// What a reviewer wants to know before it runs.
    pub fn detail(&self) -> String {
        match self {
            Self::Rollout { workload, spec, .. } => {
                let strategy = &spec.operation_strategy;
                let sizes = match workload.body.as_workload().replicas() {
                    Some(-1) => "over every pod of the base".into(),
                    _ => {
                        format!("up to {} pods", text::list(batch_ends(strategy, pod::replicas(&workload.body))))
                    }
                };
                let gates = match () {
                    () if strategy.need_confirm => ", with gates between them",
                    () if strategy.use_beta => ", with a gate after the first",
                    () => "",
                };
                let check =
                    spec.after_batch.iter().map(|check| format!(", each checked by {}", check.ops_definition_name));
                let before = spec.before_rollout.iter().map(|before| match before.unless_within_seconds {
                    0 => format!("{} first, then ", before.ops_definition_name),
                    seconds => {
                        format!("{} first unless one succeeded within {seconds} s, then ", before.ops_definition_name)
                    }
                });
                format!("{}in batches {sizes}{gates}{}", before.collect::<String>(), check.collect::<String>())
            }
            Self::Grow { workload, growths } if !growths.is_empty() && !workload.is_decrypted => {
                growth::describe(growths)
            }
            Self::Apply { objects, .. } => {
                objects.iter().filter_map(|it| describe_schedule(it)).take(5).collect::<Vec<_>>().join("; ")
            }
            Self::Approval(Objection { reason, .. }) | Self::Settings(reason) => reason.clone(),
            Self::Lifecycle { image, .. } if !image.is_empty() => format!("in image {image}"),
            Self::Operation { finished: Some(Remembered { state, commit, .. }), .. } => {
                let fate = if *state == Fate::Skipped { "was skipped" } else { "ran" };
                format!("nothing runs: it {fate} in {}. To repeat it, give it a new name", text::short(commit))
            }
            Self::Operation { request, .. } => describe_request(request),
            Self::Withdraw(_)
            | Self::Unwind(_)
            | Self::Hooks { .. }
            | Self::DropHooks(_)
            | Self::Grow { .. }
            | Self::Lifecycle { .. }
            | Self::Health(_)
            | Self::Leave { .. }
            | Self::Prune(_) => String::new(),
        }
    }
}

fn describe_request(request: &Object) -> String {
    if request.is_decrypted {
        return String::new();
    }
    let Some(spec) = native_request(request) else { return "passed through to its own controller".into() };
    describe_spec(&spec)
}

fn describe_schedule(schedule: &Object) -> Option<String> {
    let spec: api::OpsScheduleSpec =
        (schedule.key.is_ours("OpsSchedule") && !schedule.is_decrypted).then(|| schedule.spec())??;
    let (name, zone) = (schedule.key.name(), spec.time_zone.as_deref().unwrap_or("UTC"));
    Some(format!("{name} runs {} at {:?} {zone}", describe_spec(&spec.request), spec.schedule))
}

fn describe_spec(spec: &api::OpsRequestSpec) -> String {
    let Some(custom) = spec.custom.as_ref().filter(|_| spec.kind == RequestType::Custom) else {
        return format!("{:?} of {}/{}", spec.kind, spec.cluster_name, spec.component_names().join(", "));
    };
    let targets = custom.components.iter().map(|component| {
        let parameters: String = component.parameters.iter().map(|it| format!(" {}", describe_parameter(it))).collect();
        format!("{}/{}{parameters}", spec.cluster_name, component.component_name)
    });
    format!("{} on {}", custom.ops_definition_name, targets.collect::<Vec<_>>().join("; "))
}

fn describe_parameter(parameter: &Parameter) -> String {
    let source = parameter.value_from.as_ref().filter(|_| parameter.value.is_empty());
    match source.and_then(|source| source.secret_key_ref.as_ref().or(source.config_map_key_ref.as_ref())) {
        Some(source) => format!("{}=<{}/{}>", parameter.name, source.name, source.key),
        None => format!("{}={:?}", parameter.name, text::head(&parameter.value, 60)),
    }
}
