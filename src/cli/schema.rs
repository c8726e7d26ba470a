//! `schema`: one JSON Schema for editors, or the field reference, made from the CRDs.

use super::{Exit, Result, print};
use crate::api;
use crate::model::{Json, View};
use serde_json::{Value, json};

/// The kinds that only lockstep writes.
const OWN: [&str; 4] = ["CommitRecord", "Ledger", "ModuleReplicaSet", "Module"];
/// The fields that only lockstep writes.
const FILLED_IN: [&str; 3] = ["parent", "member", "applicationSet"];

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

const REFERENCE: &str = "# Fields

This page lists each field in the `spec` of the kinds that you write. All have the `apiVersion` `lockstep.dev/v1alpha1`.
It is made from the types by `lockstep schema --markdown`, and `kubectl explain` shows the same texts.";

fn type_of(schema: &Value) -> String {
    let choices: Vec<_> = schema.list("enum").iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect();
    match schema.text("type") {
        _ if !choices.is_empty() => choices.join(", "),
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        "array" => format!("list of {}", type_of(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        "" => "any".into(),
        other => other.into(),
    }
}

/// A row for each field below `path`. Kubernetes' own types, and what lockstep fills in, are not unfolded.
fn describe(path: &str, schema: &Value, rows: &mut Vec<String>) {
    if schema["items"].is_object() {
        return describe(&format!("{}[].", path.trim_end_matches('.')), &schema["items"], rows);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (path, meaning) =
            (format!("{path}{name}"), field.text("description").replace('|', "\\|").replace('\n', " "));
        if FILLED_IN.contains(&&*path) {
            continue;
        }
        let need = if schema.list("required").iter().any(|it| it == name) { ", required" } else { "" };
        rows.push(format!("| `{path}` | {}{need} | {meaning} |", type_of(field)));
        if path == "template.spec" && field.at("properties.repo").is_object() {
            continue;
        }
        describe(&format!("{path}."), field, rows);
    }
}

/// Documents of other groups pass the JSON Schema, so that it can be set for a whole folder of manifests.
pub fn schema(as_markdown: bool) -> Result<Exit> {
    let crds = [api::crds(), vec![crate::model::to_json(&<api::Chart as kube::CustomResourceExt>::crd())]].concat();
    let kinds = crds.iter().map(|crd| (crd.as_crd().kind(), crd)).filter(|(kind, _)| !OWN.contains(kind));
    if as_markdown {
        print::line(REFERENCE);
        for (kind, crd) in kinds {
            let mut rows = vec![format!("\n## {kind}\n"), "| field | type | meaning |\n|---|---|---|".into()];
            describe("", crd["spec"]["versions"][0].at("schema.openAPIV3Schema.properties.spec"), &mut rows);
            print::lines(rows);
        }
        return Ok(Exit::Done);
    }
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
