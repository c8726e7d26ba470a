//! The checks that need the API server. They write nothing.

use super::growth::check_growth;
use super::neighbours::{Claim, Neighbours};
use crate::api::{OpsDefinitionSpec, OpsRequestSpec, OpsScheduleSpec, RequestType};
use crate::destination::{DRY_RUN_NAME, Destination, Error, Examined, Refusal, Resource, each};
use crate::model::{Flaw, GROUP, Key, Object, Objects, Problem, pod, volume};
use crate::plan::{self, Facts, Means, Plan, Step};
use crate::source::Result;
use crate::steps::{Component, samples};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Checked {
    pub problems: Vec<Problem>,
    /// An object that is missing here has its dry run just before its turn.
    pub examined: BTreeMap<Key, Examined>,
}

pub struct Checker<'a> {
    pub destination: &'a Destination,
    pub neighbours: &'a Neighbours<'a>,
    pub facts: &'a Facts,
    /// What will be applied by the time that it is needed, and may not be in the cluster yet.
    pub pending: &'a Objects,
    /// Those that its charts ask to have made.
    pub namespaces: &'a BTreeSet<String>,
}

impl Checker<'_> {
    /// If they pass, the plan learns what its deletions would cost.
    pub async fn check(&self, plan: &mut Plan) -> Result<Checked> {
        let objects: Vec<_> = plan.objects().filter(|object| !self.facts.is_finished(&object.key)).cloned().collect();
        let mut checked = Checked::default();
        let results = each(objects.clone(), |object| async move { self.check_object(&object).await }).await;
        for (object, result) in objects.iter().zip(results) {
            let (examined, problems) = result?;
            if examined.as_ref().is_some_and(|it| it.is_left_alone) && !object.is_only_created() {
                plan.warnings.push(format!("{} is left as it is, since its reconcile is disabled", object.key));
            }
            checked.examined.extend(examined.map(|examined| (object.key.clone(), examined)));
            checked.problems.extend(problems);
        }
        let requests: Vec<Arc<Object>> = plan.steps.iter().filter_map(Step::runs).cloned().collect();
        for request in requests {
            if let Some(spec) = plan::native_request(&request) {
                let flaws = self.check_request(&request.key, &spec).await?;
                checked.problems.extend(flaws.into_iter().map(|flaw| request.problem(flaw)));
            }
        }
        for schedule in objects.iter().filter(|it| it.key.is_ours("OpsSchedule")).collect::<Vec<_>>() {
            if let Some(OpsScheduleSpec { request, .. }) = schedule.spec() {
                let flaws = self.check_request(&schedule.key, &request).await?.into_iter().map(plan::within_schedule);
                checked.problems.extend(flaws.map(|flaw| schedule.problem(flaw)));
            }
        }
        for step in &plan.steps {
            if let Step::Grow { workload, growths } = step {
                let flaw = Box::pin(check_growth(self.destination, workload, growths, self.pending)).await?;
                checked.problems.extend(flaw.map(|flaw| workload.problem(flaw)));
            }
        }
        if checked.problems.is_empty() {
            self.guard(plan, &mut checked.examined).await?;
        }
        Ok(checked)
    }

    async fn guard(&self, plan: &mut Plan, examined: &mut BTreeMap<Key, Examined>) -> Result<()> {
        let mut deletions = plan.deletions.clone();
        for step in plan.steps.iter_mut().filter(|step| !matches!(step, Step::Hooks { .. })) {
            for object in step.writes().to_vec() {
                let Some(mut deletion) = examined.get(&object.key).and_then(|it| it.deletion.clone()) else { continue };
                if matches!(step, Step::Rollout { .. })
                    && deletion.means == Means::Replace
                    && !self.facts.held.contains_key(&object.key)
                {
                    deletion.means = Means::ReplaceAtOnce;
                    *step = Step::Apply { wave: object.wave(), objects: vec![object] };
                }
                deletions.push(deletion);
            }
        }
        plan.guard(&self.destination.stakes(&deletions).await?, &self.facts.approved);
        // Who sets the count of a workload depends on the autoscalers that are there at its turn.
        let keys = plan.objects().map(|it| &it.key).chain(deletions.iter().map(|it| &it.key));
        if keys.into_iter().any(|key| key.kind() == "HorizontalPodAutoscaler") {
            examined.retain(|_, it| !it.place.resource.is_scalable || !it.lapsed.is_empty());
        }
        Ok(())
    }

    async fn check_object(&self, object: &Object) -> Result<(Option<Examined>, Vec<Problem>)> {
        let told = |flaws: Vec<Flaw>| flaws.into_iter().map(|flaw| object.problem(flaw)).collect::<Vec<_>>();
        let mut flaws = Vec::new();
        if let Some(definition) = object.key.is_ours("OpsDefinition").then(|| object.spec()).flatten() {
            flaws = self.check_pod_specs(object, &definition).await?;
        }
        let is_made_anew =
            !object.hook.is_empty() && (object.is_generated() || object.runs_once() || object.key.is("", "Pod"));
        let examined = match self.facts.sizes.get(&object.key).filter(|live| **live != volume::sizes(&object.body)) {
            _ if is_made_anew => &object.renamed(DRY_RUN_NAME),
            // It is applied once its templates have grown. The rest of it can be tried now.
            Some(live) => &with_smaller_sizes(object, live),
            None => object,
        };
        match self.destination.examine(examined, self.facts.held.contains_key(&object.key)).await? {
            Ok(mut examined) => {
                // A request runs once whoever holds it.
                for manager in
                    examined.claims.clone().into_iter().filter(|_| !object.key.is_request() && object.hook.is_empty())
                {
                    match self.neighbours.claim(&object.key, &manager).await? {
                        Claim::Lapsed => examined.lapsed.push(manager),
                        Claim::Moving => {}
                        Claim::Live(other) => {
                            let hint = "Take it out of one. To move it, give it lockstep.dev/sync-options: Prune=false there, then drop it there.";
                            let is_child = object.role == crate::model::Role::Child;
                            let hint = if is_child {
                                "The children of one tree need names of their own. Rename one."
                            } else {
                                hint
                            };
                            flaws.push(Flaw::new("", format!("GitSync {other} applies it too"), hint));
                        }
                    }
                }
                return Ok((Some(examined), told(flaws)));
            }
            Err(Refusal { code: Some(404), .. }) if self.will_be_made(object.key.namespace()).await => {}
            Err(refusal)
                if (refusal.code.is_some() || refusal.is_unserved)
                    && plan::pending_need(object, refusal.code, self.pending) => {}
            // Only a preview can find our own CRDs missing, and a sync would install them.
            Err(Refusal { is_unserved: true, .. }) if object.key.group() == GROUP => {}
            Err(refusal) => return Ok((None, [told(flaws), refusal.problems(object)].concat())),
        }
        Ok((None, told(flaws)))
    }

    /// `sync` makes the GitSync's own namespace, and on request the target.
    async fn will_be_made(&self, namespace: &str) -> bool {
        let destination = self.destination;
        let is_own = namespace == destination.config.namespace
            && destination.own.get_metadata(&Resource::NAMESPACE.at("", namespace)).await.is_ok_and(|it| it.is_none());
        is_own
            || self.namespaces.contains(namespace)
            || (destination.config.spec.create_namespace && namespace == destination.config.target_namespace())
    }

    /// A dry run of each workload action's Job.
    async fn check_pod_specs(&self, object: &Object, definition: &OpsDefinitionSpec) -> Result<Vec<Flaw>> {
        let mut flaws = Vec::new();
        for (i, sample) in samples(definition).collect::<Vec<_>>() {
            let (place, job) = sample.manifest(object.key.namespace(), DRY_RUN_NAME);
            let Err(error) = self.destination.cluster.dry_run(&place, &job, &self.destination.manager).await else {
                continue;
            };
            // Its requests may be in other namespaces, where the rights are other ones.
            if matches!(error.code(), Some(403 | 404)) {
                continue;
            }
            for flaw in error.into_flaws(object.has_secrets())? {
                let within = flaw.field.strip_prefix("spec.template.spec").unwrap_or_default();
                flaws.push(Flaw { field: format!("spec.actions[{i}].workload.podSpec{within}"), ..flaw });
            }
        }
        Ok(flaws)
    }

    async fn check_request(&self, key: &Key, request: &OpsRequestSpec) -> Result<Vec<Flaw>> {
        let mut flaws = Vec::new();
        // With a deadline, a request waits for what another queue has yet to make. One that has lapsed needs nothing.
        let has_lapsed = request.not_after.is_some_and(|lapse| lapse < self.destination.now());
        if request.pre_condition_deadline_seconds > 0 || has_lapsed || self.facts.begun.contains(key) {
            return Ok(flaws);
        }
        for (i, name) in request.component_names().into_iter().enumerate() {
            let is_it = |object: &Arc<Object>| {
                object.key.namespace() == key.namespace()
                    && pod::component_of(&object.body) == Some((&request.cluster_name, name))
            };
            if self.pending.values().any(is_it) {
                continue;
            }
            match Component::find(&self.destination.cluster, key.namespace(), &request.cluster_name, name).await {
                Err(error @ Error::Refused(_)) => {
                    let hint = "A component's pods have the labels app.kubernetes.io/instance and app.kubernetes.io/component.";
                    flaws.push(Flaw::new(
                        format!("{}[{i}].componentName", request.components_field()),
                        error.to_string(),
                        hint,
                    ));
                }
                found => drop(found?),
            }
        }
        let Some(custom) = request.custom.as_ref().filter(|_| request.kind == RequestType::Custom) else {
            return Ok(flaws);
        };
        for (i, component) in custom.components.iter().enumerate() {
            for (j, parameter) in component.parameters.iter().enumerate().filter(|(_, it)| it.value.is_empty()) {
                let Some(from) = &parameter.value_from else { continue };
                for (resource, source) in
                    [(Resource::SECRET, &from.secret_key_ref), (Resource::CONFIG_MAP, &from.config_map_key_ref)]
                {
                    let Some(source) = source.as_ref().filter(|source| !source.optional) else { continue };
                    if !self.has_key(&resource, &key.sibling("", &resource.kind, &source.name), &source.key).await? {
                        let field = format!("spec.custom.components[{i}].parameters[{j}].valueFrom");
                        let message =
                            format!("there is no {} {} with the key {}", resource.kind, source.name, source.key);
                        flaws.push(Flaw::new(field, message, "Correct the reference, or add what it names."));
                    }
                }
            }
        }
        Ok(flaws)
    }

    async fn has_key(&self, resource: &Resource, object: &Key, key: &str) -> Result<bool> {
        let has = |body: &serde_json::Value| ["data", "stringData"].iter().any(|field| !body[field][key].is_null());
        if let Some(pending) = self.pending.get(object) {
            return Ok(has(&pending.body));
        }
        match self.destination.cluster.get(&resource.of(object)).await {
            Err(Error::Refused(_)) => Ok(false),
            live => Ok(live?.as_ref().is_some_and(has)),
        }
    }
}

fn with_smaller_sizes(workload: &Object, live: &volume::Sizes) -> Object {
    let (mut workload, wanted, mut smaller) = (workload.clone(), volume::sizes(&workload.body), live.clone());
    smaller.retain(|template, size| wanted.get(template).is_some_and(|wanted| volume::is_larger(wanted, size)));
    volume::set_sizes(Arc::make_mut(&mut workload.body), &smaller);
    workload
}
