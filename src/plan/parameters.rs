//! A request's parameters, held against the definition's schema. Values stay text; types serve only the check.

use super::env::{Env, Part, Var};
use crate::api::{OpsDefinitionSpec, Parameter};
use crate::model::{Flaw, Json, text};
use jsonschema::Validator;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub fn validator(definition: &OpsDefinitionSpec) -> Result<Validator, Flaw> {
    let mut schema = definition.parameters_schema.as_ref().map_or(json!({}), |schema| schema.schema.clone());
    // OpenAPI allows an empty list here, and the JSON Schema draft that it builds on does not.
    if schema["required"] == json!([]) {
        schema.unset("required");
    }
    jsonschema::draft4::new(&schema).map_err(|error| {
        let field =
            format!("spec.parametersSchema.openAPIV3Schema{}", error.instance_path().as_str().replace('/', "."));
        Flaw::new(field, format!("not a valid schema: {error}"), "Correct it.")
    })
}

/// The given parameters and the schema's defaults. A flaw's field is relative to the list of parameters.
pub fn bind(definition: &OpsDefinitionSpec, given: &[Parameter]) -> Result<Env, Vec<Flaw>> {
    let (mut env, mut flaws) = (Env::default(), Vec::new());
    for (name, schema) in definition.parameters().filter(|(_, schema)| !schema["default"].is_null()) {
        env.set(name, as_text(&schema["default"]));
    }
    for (i, parameter) in given.iter().enumerate() {
        let name = &parameter.name;
        if !definition.parameters().any(|(declared, _)| declared == name) {
            let hint = text::suggest(name, definition.parameters().map(|(declared, _)| declared.as_str()));
            flaws.push(Flaw::new(format!("[{i}].name"), format!("the definition has no parameter {name}"), hint));
        }
        let source = parameter.value_from.clone().filter(|_| parameter.value.is_empty());
        let part = match source.map(|source| (source.secret_key_ref, source.config_map_key_ref)) {
            None => Part::Text(parameter.value.clone()),
            Some((Some(secret), None)) => Part::Secret(secret),
            Some((None, Some(config_map))) => Part::ConfigMap(config_map),
            Some(_) => {
                let hint = "Give secretKeyRef or configMapKeyRef.";
                flaws.push(Flaw::new(format!("[{i}].valueFrom"), "needs exactly one source", hint));
                continue;
            }
        };
        env.0.insert(name.clone(), Var(vec![part]));
    }
    let known = env.0.iter().map(|(name, var)| (name.as_str(), var.literal()));
    for (name, message) in violations(definition, known.collect(), false) {
        let place = given.iter().position(|parameter| parameter.name == name).map(|i| format!("[{i}].value"));
        flaws.push(Flaw::new(place.unwrap_or_default(), message, "See the definition's parametersSchema."));
    }
    if flaws.is_empty() { Ok(env) } else { Err(flaws) }
}

/// Each violation with its parameter's name. A value that is not known yet counts as given, and as valid.
pub fn violations(
    definition: &OpsDefinitionSpec,
    values: BTreeMap<&str, Option<String>>,
    mask: bool,
) -> Vec<(String, String)> {
    // A malformed schema is the definition's flaw, not the request's.
    let Ok(validator) = validator(definition) else { return Vec::new() };
    let typed = |(name, schema): (&String, &Value)| {
        Some((name.clone(), values.get(name.as_str())?.as_deref().map_or(Value::Null, |text| coerce(schema, text))))
    };
    let instance: Value = definition.parameters().filter_map(typed).collect();
    let describe = |error: jsonschema::ValidationError| {
        let name = error.instance_path().as_str().split('/').nth(1).unwrap_or_default().to_string();
        let cause = if mask { error.masked().to_string() } else { error.to_string() };
        match values.get(name.as_str()) {
            Some(None) => None,
            Some(Some(_)) => Some((name.clone(), format!("parameter {name}: {cause}"))),
            None => Some((name, format!("parameters: {cause}"))),
        }
    };
    validator.iter_errors(&instance).filter_map(describe).collect()
}

/// Text in the schema's type, or still text if it is not of that type.
pub fn coerce(schema: &Value, text: &str) -> Value {
    let typed = match schema.text("type") {
        "integer" => text.parse::<i64>().ok().map(Value::from),
        "number" | "object" => serde_json::from_str(text).ok(),
        "boolean" => text.parse::<bool>().ok().map(Value::from),
        "array" if text.is_empty() => Some(json!([])),
        "array" => Some(text.split(',').map(|item| coerce(&schema["items"], item)).collect()),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
