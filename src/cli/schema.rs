//! `schema`: one JSON Schema for editors, made from the CRDs.

use super::{Exit, Result, print};
use crate::api;
use crate::model::{Json, View};
use serde_json::{Value, json};

/// The kinds that only lockstep writes.
const OWN: [&str; 4] = ["CommitRecord", "Ledger", "ModuleReplicaSet", "Module"];

/// Says in JSON Schema what Kubernetes says in its extensions, and that an unknown field is an error.
fn translate(schema: &mut Value) {
    let mut take = |flag| schema.unset(flag) == Some(true.into());
    let (is_open, is_amount, is_nullable) =
        (take("x-kubernetes-preserve-unknown-fields"), take("x-kubernetes-int-or-string"), take("nullable"));
    schema.unset("format");
    if is_amount {
        schema.set("type", json!(["integer", "string"]));
    } else if is_nullable && schema["type"].is_string() {
        schema.set("type", json!([schema["type"], "null"]));
    }
    for child in ["items", "additionalProperties"] {
        schema.get_mut(child).filter(|it| it.is_object()).into_iter().for_each(translate);
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(translate);
        schema.set("additionalProperties", is_open);
    }
}

/// Documents of other groups pass, so that it can be set for a whole folder of manifests.
pub fn schema() -> Result<Exit> {
    let crds = [api::crds(), vec![crate::model::to_json(&<api::Chart as kube::CustomResourceExt>::crd())]].concat();
    let kinds = crds.iter().map(|crd| (crd.as_crd().kind(), crd)).filter(|(kind, _)| !OWN.contains(kind));
    let rule = |(kind, crd): (&str, &Value)| {
        let mut spec = crd["spec"]["versions"][0].at("schema.openAPIV3Schema.properties.spec").clone();
        translate(&mut spec);
        let is_it = json!({"properties": {"apiVersion": {"const": api::API_VERSION}, "kind": {"const": kind}}, "required": ["apiVersion", "kind"]});
        json!({"if": is_it, "then": {"properties": {"spec": spec}, "required": ["metadata", "spec"]}})
    };
    print::json(
        &json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "lockstep", "allOf": kinds.map(rule).collect::<Vec<_>>()}),
    )
}
