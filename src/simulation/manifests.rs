//! The files of a story.

use super::cast::{Flaw, Item, Style, kind_of};
use super::cluster::Kind;
use serde_json::{Value, json};

pub const MEMBERS: usize = 3;
pub const IMPATIENT_SECONDS: u64 = 20;

const DEFINITIONS: &str = "apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata: {name: job}
spec:
  parametersSchema: {openAPIV3Schema: {type: object, properties: {text: {type: string}}}}
  actions: [{name: work, workload: {type: Job, podSpec: {containers: [{name: main, image: tool}]}}}]
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata: {name: exec}
spec:
  parametersSchema: {openAPIV3Schema: {type: object, properties: {text: {type: string}}}}
  actions: [{name: work, exec: {command: [work]}}]
";

const COMPONENT: &str = "---
apiVersion: lockstep.dev/v1alpha1
kind: ComponentDefinition
metadata: {name: db}
spec: {lifecycleActions: {reconfigure: {exec: {command: [reload]}}}}
";

/// They are due at the same times, on the same component.
pub const SCHEDULES: [&str; 2] = ["nightly", "hourly"];
pub const BACKUP: &str = "backup";
/// The ConfigMap that `db` follows.
pub const FOLLOWED: &str = "c";

pub fn definitions(style: Style) -> String {
    let schedule = |name: &&str| {
        let components =
            json!([{"componentName": "db", "parameters": [{"name": "text", "value": format!("{name}:0")}]}]);
        let request = json!({"clusterName": "shop", "custom": {"opsDefinitionName": "job", "components": components}});
        let (kind, spec) = (Kind::OpsSchedule, json!({"schedule": "* * * * *", "request": request}));
        format!(
            "---\n{}\n",
            json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec})
        )
    };
    let schedules = SCHEDULES.iter().filter(|_| style.has_second_day).map(schedule);
    [DEFINITIONS.into()].into_iter().chain(schedules).chain(style.reloads.then(|| COMPONENT.into())).collect()
}

/// In GiB. A revert may lower it, which is to be refused.
pub fn volume_size(item: Item) -> i64 {
    1 + item.stamp as i64 / 4
}

pub fn claim_templates(size: i64) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": format!("{size}Gi")}}});
    json!([{"metadata": {"name": "volume"}, "spec": spec}])
}

pub fn has_batches(name: &str, style: Style) -> bool {
    style.has_batches && matches!(name, "web" | "db")
}

/// An image, or the text of a piece of work. The model has one that begins with `bad` fail.
fn version(name: &str, item: Item) -> String {
    format!("{}{name}:{}", if item.flaw == Some(Flaw::Broken) { "bad." } else { "" }, item.stamp)
}

/// The name and the item that [`version`] was given.
pub fn read_version(version: &str) -> Option<(&str, Item)> {
    let (name, stamp) = version.trim_start_matches("bad.").split_once(':')?;
    Some((name, Item { stamp: stamp.parse().ok()?, flaw: version.starts_with("bad.").then_some(Flaw::Broken) }))
}

pub fn object(name: &str, item: Item) -> Value {
    let (kind, version, is_invalid) = (kind_of(name).unwrap(), version(name, item), item.flaw == Some(Flaw::Invalid));
    let metadata = json!({"name": name, "annotations": {"version": version}});
    let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
    object[if kind == Kind::ConfigMap { "data" } else { "spec" }] = match kind {
        Kind::ConfigMap => json!({if is_invalid { "bad key" } else { "value" }: version}),
        Kind::Deployment | Kind::StatefulSet => {
            let labels = json!({"app.kubernetes.io/instance": "shop", "app.kubernetes.io/component": name});
            let pod =
                json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": version}]}});
            let replicas = if is_invalid { -1 } else { MEMBERS as i64 };
            json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod})
        }
        Kind::Database => json!({"image": version}),
        Kind::Claim => json!({"accessModes": ["ReadWriteOnce"]}),
        Kind::Job => {
            let container = json!({"name": "main", "image": "tool", "env": [{"name": "text", "value": version}]});
            object["metadata"]["annotations"]["lockstep.dev/hook"] = "PreSync".into();
            json!({"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}})
        }
        _ => {
            let components = json!([{"componentName": "db", "parameters": [{"name": "text", "value": version}]}]);
            json!({"clusterName": "shop", "custom": {"opsDefinitionName": name.split('-').next(), "components": components}})
        }
    };
    object
}

fn follow(db: &mut Value, reloads: bool) {
    let (source, pod) = (json!({"name": FOLLOWED, "optional": true}), &mut db["spec"]["template"]["spec"]);
    if reloads {
        pod["volumes"] = json!([{"name": "settings", "configMap": source}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "settings", "mountPath": "/settings"}]);
        db["metadata"]["annotations"]["lockstep.dev/component-definition"] = "db".into();
    } else {
        pod["containers"][0]["envFrom"] = json!([{"configMapRef": source}]);
    }
    db["metadata"]["annotations"]["lockstep.dev/restart-on-change"] = if reloads { "reload" } else { "true" }.into();
}

pub fn of(name: &str, item: Item, style: Style) -> String {
    let (mut object, has_second_day) = (object(name, item), style.has_second_day && name == "db");
    if has_second_day {
        follow(&mut object, style.reloads);
        object["spec"]["volumeClaimTemplates"] = claim_templates(volume_size(item));
    }
    if item.flaw == Some(Flaw::Unparsable) {
        return format!("apiVersion: v1\nkind: [{}", item.stamp);
    }
    if !has_batches(name, style) {
        return object.to_string();
    }
    let mut spec = json!({
        "workloadRef": {"kind": object["kind"], "name": name},
        "operationStrategy": {"batchCount": MEMBERS, "needConfirm": style.has_gates},
    });
    if has_second_day {
        spec["beforeRollout"] =
            json!({"opsDefinitionName": "job", "parameters": [{"name": "text", "value": format!("{BACKUP}:0")}]});
    }
    if style.is_impatient {
        (spec["progressDeadlineSeconds"], spec["onFailure"]) = (IMPATIENT_SECONDS.into(), "Rollback".into());
    }
    let kind = Kind::BatchRollout;
    let rollout =
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
    format!("---\n{object}\n---\n{rollout}\n")
}
