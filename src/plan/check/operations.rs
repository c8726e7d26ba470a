//! What can be found wrong with a definition or a request before anything runs.

use crate::api::{CustomComponent, OpsAction, OpsDefinitionSpec, OpsRequestSpec, PatchVerb, RequestType};
use crate::model::{Flaw, Json, Key, template, text};
use crate::plan::env::{expand_text, json_path};
use crate::plan::parameters;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Looks at the raw spec, because our types have no place for what it refuses.
pub fn check_request_type(spec: &Value) -> Result<(), Flaw> {
    if spec["cancel"] == true {
        return Err(Flaw::new("spec.cancel", "this request is cancelled", "Remove it, or run `lockstep cancel`."));
    }
    let kind = spec.text("type");
    let edit = match kind {
        "" | "Custom" | "Restart" | "Switchover" => return Ok(()),
        "HorizontalScaling" => "Change spec.replicas of the workload.",
        "Stop" => "Set spec.replicas of the workload to 0.",
        "Start" => "Set spec.replicas of the workload above 0.",
        "VerticalScaling" => "Change the resources of the workload's containers.",
        "Upgrade" => "Change the workload's image, or its annotation lockstep.dev/service-version.",
        "VolumeExpansion" => "Raise the size in the StatefulSet's volumeClaimTemplates.",
        "Reconfiguring" => "Change the ConfigMap, and give the workload the annotation lockstep.dev/restart-on-change.",
        "Expose" => "Add or change a Service.",
        _ => {
            let hint = "Use Custom with an OpsDefinition, Restart or Switchover; or `upstream: PassThrough` where KubeBlocks runs.";
            return Err(Flaw::new("spec.type", format!("lockstep does not run requests of type {kind}"), hint));
        }
    };
    Err(Flaw::new("spec.type", format!("{kind} is an edit in Git, not a request"), edit))
}

fn repeated<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = BTreeSet::new();
    names.into_iter().find(|name| !seen.insert(*name))
}

fn check_template(field: String, expression: &str) -> Option<Flaw> {
    let error = template::parse(expression).err()?;
    Some(Flaw::new(field, error, "Write a Go template that prints true or false."))
}

pub fn check_definition(definition: &OpsDefinitionSpec) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    if definition.actions.is_empty() {
        flaws.push(Flaw::new("spec.actions", "there are no actions", "Add one."));
    }
    let actions = repeated(definition.actions.iter().map(|action| &*action.name));
    let extractors = repeated(definition.pod_info_extractors.iter().map(|extractor| &*extractor.name));
    for (field, name) in [("spec.actions", actions), ("spec.podInfoExtractors", extractors)] {
        flaws.extend(name.map(|name| Flaw::new(field, format!("two are named {name}"), "Rename one.")));
    }
    flaws.extend(parameters::validator(definition).err());
    for (i, condition) in definition.pre_conditions.iter().enumerate() {
        flaws.extend(check_template(format!("spec.preConditions[{i}].rule.expression"), &condition.rule.expression));
    }
    for (i, extractor) in definition.pod_info_extractors.iter().enumerate() {
        for (j, var) in extractor.env.iter().enumerate() {
            let field = format!("spec.podInfoExtractors[{i}].env[{j}].valueFrom");
            match (&var.value_from.env_ref, &var.value_from.field_path) {
                (Some(_), None) => {}
                (None, Some(path)) => flaws.extend(json_path(&path.field_path).err().map(|error| {
                    Flaw::new(format!("{field}.fieldPath"), error, "Write a JSONPath such as .status.podIP.")
                })),
                _ => flaws.push(Flaw::new(field, "needs exactly one source", "Give envRef or fieldPath.")),
            }
        }
    }
    for (i, action) in definition.actions.iter().enumerate() {
        let within = |flaw: Flaw| Flaw { field: format!("spec.actions[{i}]{}", flaw.field), ..flaw };
        flaws.extend(check_action(definition, action).into_iter().map(within));
    }
    flaws
}

fn check_action(definition: &OpsDefinitionSpec, action: &OpsAction) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    let operators = [action.workload.is_some(), action.exec.is_some(), action.resource_modifier.is_some()];
    if operators.iter().filter(|present| **present).count() != 1 {
        flaws.push(Flaw::new("", "needs exactly one operator", "Give workload, exec or resourceModifier."));
    }
    if let Some(name) = action.extractor_name().filter(|name| definition.extractor(name).is_none()) {
        let field = format!(".{}.podInfoExtractorName", if action.exec.is_some() { "exec" } else { "workload" });
        let known = definition.pod_info_extractors.iter().map(|extractor| &*extractor.name);
        flaws.push(Flaw::new(field, format!("there is no extractor {name}"), text::suggest(name, known)));
    }
    if action.workload.as_ref().is_some_and(|workload| workload.pod_spec.list("containers").is_empty()) {
        flaws.push(Flaw::new(".workload.podSpec", "there are no containers", "Add one."));
    }
    if action.exec.as_ref().is_some_and(|exec| exec.command.is_empty()) {
        flaws.push(Flaw::new(".exec.command", "the command is empty", "Give a program and its arguments."));
    }
    let Some(modifier) = &action.resource_modifier else { return flaws };
    for (i, patch) in modifier.json_patches.iter().enumerate() {
        let field = format!(".resourceModifier.jsonPatches[{i}]");
        if !patch.path.starts_with('/') {
            flaws.push(Flaw::new(format!("{field}.path"), "not a JSON pointer", "Write it like /spec/size."));
        }
        if patch.op != PatchVerb::Remove && patch.value.is_null() {
            flaws.push(Flaw::new(field, "there is no value", "Add one, or use op: remove."));
        }
    }
    if let Some(probe) = &modifier.completion_probe {
        let field = |name| format!(".resourceModifier.completionProbe.matchExpressions.{name}");
        flaws.extend(check_template(field("success"), &probe.match_expressions.success));
        flaws.extend(check_template(field("failure"), &probe.match_expressions.failure));
    }
    flaws
}

/// Parameters are checked only if the definition is at hand.
pub fn check_request_spec(request: &OpsRequestSpec, definition: Option<&OpsDefinitionSpec>) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    let field = request.components_field();
    let components = request.component_names();
    if components.is_empty() {
        flaws.push(Flaw::new(field, "the request names no component", "List at least one, by componentName."));
    }
    if let Some(name) = repeated(components) {
        flaws.push(Flaw::new(field, format!("{name} is listed twice"), "Use a request for each run."));
    }
    let Some(custom) = request.custom.as_ref().filter(|_| request.kind == RequestType::Custom) else { return flaws };
    if custom.max_concurrent_components.as_ref().is_some_and(|amount| amount.of(1).is_none()) {
        let hint = "Write a number, or a percentage such as 50%.";
        flaws.push(Flaw::new("spec.custom.maxConcurrentComponents", "not a number or a percentage", hint));
    }
    for (i, component) in custom.components.iter().enumerate() {
        let field = format!("{field}[{i}].parameters");
        if let Some(name) = repeated(component.parameters.iter().map(|parameter| &*parameter.name)) {
            flaws.push(Flaw::new(&field, format!("{name} is given twice"), "Keep one."));
        }
        let bad = definition.and_then(|definition| parameters::bind(definition, &component.parameters).err());
        flaws.extend(bad.into_iter().flatten().map(|flaw| Flaw { field: format!("{field}{}", flaw.field), ..flaw }));
    }
    flaws
}

/// The action, object and JSON pointer of each patch that a request makes for one component, as far as Git tells them.
pub fn patched_fields<'a>(
    key: &Key,
    request: &OpsRequestSpec,
    definition: &'a OpsDefinitionSpec,
    component: &CustomComponent,
) -> Vec<(&'a str, Key, String)> {
    let given = parameters::bind(definition, &component.parameters).unwrap_or_default();
    let mut values: BTreeMap<_, _> =
        given.0.into_iter().filter_map(|(name, var)| Some((name, var.literal()?))).collect();
    let (cluster, name) = (&request.cluster_name, &component.component_name);
    let both = format!("{cluster}-{name}");
    for (variable, value) in [("KB_CLUSTER_NAME", cluster), ("KB_COMP_NAME", name), ("KB_CLUSTER_COMP_NAME", &both)] {
        values.entry(variable.into()).or_insert_with(|| value.clone());
    }
    let mut fields = Vec::new();
    for (action, modifier) in
        definition.actions.iter().filter_map(|it| Some((&it.name, it.resource_modifier.as_ref()?)))
    {
        let resource = &modifier.resource;
        let target = key.sibling(resource.group(), &resource.kind, &expand_text(&resource.name, &values));
        let paths = modifier.json_patches.iter().map(|patch| expand_text(&patch.path, &values));
        fields.extend(paths.map(|path| (action.as_str(), target.clone(), path)));
    }
    fields
}
