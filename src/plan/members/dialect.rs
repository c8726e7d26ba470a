//! The two ways to write a template: Go's, and an ApplicationSet's older one with flat names.

use crate::api::GitSyncSetSpec;
use crate::model::template::{self, Missing};
use crate::model::{Flaw, Json, text};
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Go(Missing),
    /// `{{a.b}}` stands for the value of that name, and is left as it is if there is none.
    Flat,
}

/// Each scalar as text, by its dotted path.
pub fn flattened(values: &Value) -> BTreeMap<String, String> {
    fn walk(value: &Value, path: String, all: &mut BTreeMap<String, String>) {
        let below =
            |key: &dyn ToString| if path.is_empty() { key.to_string() } else { format!("{path}.{}", key.to_string()) };
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, it)| walk(it, below(key), all)),
            Value::Array(items) => items.iter().enumerate().for_each(|(index, it)| walk(it, below(&index), all)),
            Value::String(text) => drop(all.insert(path, text.clone())),
            other => drop(all.insert(path, other.to_string())),
        }
    }
    let mut all = BTreeMap::new();
    walk(values, String::new(), &mut all);
    all
}

impl Dialect {
    pub fn of(spec: &GitSyncSetSpec) -> Self {
        match &spec.application_set {
            Some(it) if !it.go_template => Self::Flat,
            Some(it) if !it.missing_key_is_error => Self::Go(Missing::Nothing),
            _ => Self::Go(Missing::Error),
        }
    }

    /// Values as its templates name them.
    pub fn shape(self, values: Value) -> Value {
        if self == Self::Flat { json!(flattened(&values)) } else { values }
    }

    /// What a git generator tells of a folder, or of a file in it.
    pub fn of_path(self, prefix: &str, folder: &str, file: Option<&str>) -> Value {
        let (base, segments) = (folder.rsplit('/').next().unwrap_or_default(), folder.split('/'));
        let mut parts = json!({"basename": base, "basenameNormalized": text::normal_name(base)});
        if let Some(file) = file {
            parts.set("filename", file);
            parts.set("filenameNormalized", text::normal_name(file));
        }
        if self == Self::Flat {
            let name = if prefix.is_empty() { "path".into() } else { format!("{prefix}.path") };
            let mut all = flattened(&json!({&name: parts}));
            all.extend(segments.enumerate().map(|(index, it)| (format!("{name}[{index}]"), it.into())));
            all.insert(name, folder.into());
            return json!(all);
        }
        parts.set("path", folder);
        parts.set("segments", segments.collect::<Vec<_>>());
        if prefix.is_empty() { json!({"path": parts}) } else { json!({prefix: {"path": parts}}) }
    }

    pub fn fill_text(self, text: &str, values: &Value) -> Result<String, String> {
        static TAG: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\{\{(.*?)\}\}").ok());
        match (self, &*TAG) {
            (Self::Go(missing), _) => template::render(text, values, missing),
            (Self::Flat, tag) => {
                let value = |found: &Captures| values[found[1].trim()].as_str().unwrap_or(&found[0]).to_string();
                Ok(tag.as_ref().map_or(text.into(), |tag| tag.replace_all(text, value).into()))
            }
        }
    }

    /// Fills each text and each key. `place` is the field that has the template.
    pub fn fill(self, template: &Value, values: &Value, place: &str) -> Result<Value, Flaw> {
        let fill_text = |text| {
            self.fill_text(text, values)
                .map_err(|cause| Flaw::new(place, cause, "Correct the template, or its generator."))
        };
        Ok(match template {
            Value::String(text) => fill_text(text)?.into(),
            Value::Array(items) => {
                let filled =
                    items.iter().enumerate().map(|(index, it)| self.fill(it, values, &format!("{place}[{index}]")));
                filled.collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, value) in fields {
                    filled.insert(fill_text(key)?, self.fill(value, values, &format!("{place}.{key}"))?);
                }
                filled.into()
            }
            other => other.clone(),
        })
    }
}
