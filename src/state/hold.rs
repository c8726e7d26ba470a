//! The fields that keep Kubernetes from rolling a workload by itself, and the way back from them.

use crate::model::{Json, Key, View};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// No pod ever counts as available, so the Deployment's controller goes only as far as its strategy allows.
const NEVER_AVAILABLE: i64 = 2_147_483_646;
pub const STAMP: &str = "kubectl.kubernetes.io/restartedAt";

/// What a workload had before it was held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The held fields of its spec. One that Git set is null, since Git may have dropped it by the end.
    original: Value,
    /// Its restart annotation.
    pub stamp: Option<String>,
}

fn held_fields(key: &Key) -> Value {
    match key.kind() {
        "StatefulSet" => json!({"updateStrategy": null}),
        _ => json!({
            "minReadySeconds": NEVER_AVAILABLE,
            "progressDeadlineSeconds": NEVER_AVAILABLE + 1,
            // One pod more, which fits in any first batch, and none fewer.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        }),
    }
}

fn entries(fields: &Value) -> impl Iterator<Item = (&String, &Value)> {
    fields.as_object().into_iter().flatten()
}

/// A StatefulSet's hold has no mark, and is renewed at each look.
pub fn is_held(key: &Key, workload: &Value) -> bool {
    key.kind() == "StatefulSet" || workload.as_workload().min_ready_seconds() == Some(NEVER_AVAILABLE)
}

/// A StatefulSet's strategy stays as `live` has it.
pub fn as_held(key: &Key, mut manifest: Value, live: &Value) -> Value {
    for (field, value) in entries(&held_fields(key)) {
        manifest.put("spec", field, if value.is_null() { &live["spec"][field] } else { value }.clone());
    }
    manifest
}

impl Hold {
    /// `owned` is the fields that Git sets on the live workload.
    pub fn of(key: &Key, live: &Value, owned: Option<&Value>) -> Self {
        let is_ours = |field: &str| owned.is_some_and(|owned| !owned["f:spec"][format!("f:{field}")].is_null());
        let original = |field: &String| if is_ours(field) { Value::Null } else { live["spec"][field].clone() };
        Self {
            original: entries(&held_fields(key)).map(|(field, _)| (field.clone(), original(field))).collect(),
            stamp: live.as_workload().template().annotation(STAMP).map(Into::into),
        }
    }

    /// How long a pod must be ready to count.
    pub fn min_ready_seconds(&self, live: &Value, manifest: Option<&Value>) -> u64 {
        let live = live.as_workload().min_ready_seconds().filter(|seconds| *seconds != NEVER_AVAILABLE);
        let written = manifest.and_then(|manifest| manifest.as_workload().min_ready_seconds());
        live.or(written).or(self.original.int("minReadySeconds")).unwrap_or(0).unsigned_abs()
    }

    /// The JSON patch that lifts the hold. An apply cannot: it leaves the fields that the server defaulted.
    pub fn lifting(&self, live: &Value, manifest: Option<&Value>) -> Value {
        let restore = |(field, original): (&String, &Value)| {
            let written = manifest.map(|manifest| &manifest["spec"][field]).filter(|value| !value.is_null());
            json!({"op": "add", "path": format!("/spec/{field}"), "value": written.unwrap_or(original)})
        };
        let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live.version()});
        entries(&self.original).map(restore).chain([unchanged]).collect()
    }
}
