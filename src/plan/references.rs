//! Which objects an object refers to.

use super::native_request;
use crate::api::{BatchRolloutSpec, OpsDefinitionSpec, OpsRequestSpec, RequestType};
use crate::model::{DEFINITION, GROUP, Json, Key, Object, Objects, View, pod};
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn kind_of(key: &Key) -> (&str, &str) {
    (key.group(), key.kind())
}

/// The group and kind that a CRD defines.
pub fn crd_kind(object: &Object) -> Option<(&str, &str)> {
    object.key.is_crd().then(|| (object.body.as_crd().group(), object.body.as_crd().kind()))
}

pub fn defines(crd: &Object, key: &Key) -> bool {
    crd_kind(crd) == Some(kind_of(key))
}

pub fn rollout_target(rollout: &Object) -> Option<Key> {
    let target = rollout.key.is_ours("BatchRollout").then(|| rollout.body.at("spec.workloadRef"))?;
    Some(rollout.key.sibling("apps", target.kind(), target.text("name")))
}

/// What an autoscaler scales.
pub fn scale_target(autoscaler: &Object) -> Option<Key> {
    let target = autoscaler
        .key
        .is("autoscaling", "HorizontalPodAutoscaler")
        .then(|| autoscaler.body.at("spec.scaleTargetRef"))?;
    Some(autoscaler.key.sibling(crate::model::group_of(target.api_version()), target.kind(), target.text("name")))
}

pub fn rollouts_for<'a>(objects: &'a Objects, workload: &Key) -> impl Iterator<Item = &'a Arc<Object>> {
    let first = workload.sibling(GROUP, "BatchRollout", "");
    let rollouts = objects.range(first.clone()..).take_while(move |(key, _)| key.as_str().starts_with(first.as_str()));
    rollouts.map(|(_, rollout)| rollout).filter(move |rollout| rollout_target(rollout).as_ref() == Some(workload))
}

pub fn rollout_for<'a>(objects: &'a Objects, workload: &Key) -> Option<(&'a Arc<Object>, BatchRolloutSpec)> {
    rollouts_for(objects, workload).find_map(|rollout| Some((rollout, rollout.spec()?)))
}

/// The OpsDefinition that a request, a schedule or an `afterBatch` names.
pub fn definition_name(object: &Object) -> Option<&str> {
    let name = match object.key.kind() {
        _ if object.key.group() != GROUP => "",
        "OpsRequest" if object.body.as_request().kind() == "Custom" => {
            object.body.text("spec.custom.opsDefinitionName")
        }
        "OpsSchedule" => object.body.text("spec.request.custom.opsDefinitionName"),
        _ => object.body.text("spec.afterBatch.opsDefinitionName"),
    };
    (!name.is_empty()).then_some(name)
}

/// The one that a `beforeRollout` names.
pub fn preparation_name(object: &Object) -> Option<&str> {
    object.body.at("spec.beforeRollout.opsDefinitionName").as_str().filter(|_| object.key.is_ours("BatchRollout"))
}

/// What the object needs in order to be applied or to run, whether or not that exists.
pub fn references(object: &Object) -> BTreeSet<Key> {
    let (key, body) = (&object.key, &object.body);
    let mut found = BTreeSet::from([Key::new("", "Namespace", "", key.namespace())]);
    let mut add_pod = |spec: &serde_json::Value| {
        found.extend(pod::references(spec).into_iter().map(|(kind, name)| key.sibling("", kind, name)));
        found.insert(Key::new("scheduling.k8s.io", "PriorityClass", "", spec.text("priorityClassName")));
    };
    ["spec", "spec.template.spec", "spec.jobTemplate.spec.template.spec"]
        .iter()
        .for_each(|path| add_pod(body.at(path)));
    if let Some(definition) = key.is_ours("OpsDefinition").then(|| object.spec::<OpsDefinitionSpec>()).flatten() {
        definition.actions.iter().flat_map(|action| &action.workload).for_each(|workload| add_pod(&workload.pod_spec));
    }
    if let Some(custom) = native_request(object).filter(|it| it.kind == RequestType::Custom).and_then(|it| it.custom) {
        found.insert(key.sibling("", "ServiceAccount", &custom.service_account_name));
        for source in custom.components.iter().flat_map(|it| &it.parameters).flat_map(|it| &it.value_from) {
            found.extend(source.secret_key_ref.iter().map(|secret| key.sibling("", "Secret", &secret.name)));
            found.extend(source.config_map_key_ref.iter().map(|map| key.sibling("", "ConfigMap", &map.name)));
        }
    }
    let role = body.at("roleRef");
    let role_namespace = if role.kind() == "Role" { key.namespace() } else { "" };
    found.insert(Key::new("rbac.authorization.k8s.io", role.kind(), role_namespace, role.text("name")));
    found.insert(Key::new("storage.k8s.io", "StorageClass", "", body.as_claim().class()));
    found.extend(
        definition_name(object)
            .into_iter()
            .chain(preparation_name(object))
            .map(|name| key.sibling(GROUP, "OpsDefinition", name)),
    );
    found.insert(key.sibling("apps", "Deployment", body.text("spec.baseDeploymentName")));
    found.extend(object.component.iter().flat_map(|binding| &binding.definition).map(|it| it.key.clone()));
    found.extend(body.annotation(DEFINITION).map(|name| key.sibling(GROUP, "ComponentDefinition", name)));
    found.extend(rollout_target(object));
    found.retain(|key| !key.name().is_empty());
    found
}

/// Whether a request acts on this workload.
pub fn acts_on(key: &Key, request: &OpsRequestSpec, workload: &Object) -> bool {
    let is_named = |(cluster, name)| cluster == request.cluster_name && request.component_names().contains(&name);
    workload.key.namespace() == key.namespace() && pod::component_of(&workload.body).is_some_and(is_named)
}
