//! Variables for an action. A value is text and references.

use crate::api::KeyRef;
use crate::model::Json;
use serde::Serialize;
use serde_json::{Value, json};
use serde_json_path::JsonPath;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Part {
    Text(String),
    Secret(KeyRef),
    ConfigMap(KeyRef),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Var(pub Vec<Part>);

impl Var {
    pub fn text(text: impl ToString) -> Self {
        Self(vec![Part::Text(text.to_string())])
    }

    pub fn secret(name: &str, key: &str) -> Self {
        Self(vec![Part::Secret(KeyRef { name: name.into(), key: key.into(), optional: false })])
    }

    /// The value, if it refers to nothing.
    pub fn literal(&self) -> Option<String> {
        self.0.iter().map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None }).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Env(pub BTreeMap<String, Var>);

impl Env {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), Var::text(value));
    }

    /// As a container's `env`. Text is escaped, so that the kubelet does not expand a `$(X)` in it.
    pub fn for_container(&self) -> Vec<Value> {
        let mut entries = Vec::new();
        for (name, var) in &self.0 {
            let mut value = String::new();
            for part in &var.0 {
                let source = match part {
                    Part::Text(text) => {
                        value += &text.replace('$', "$$");
                        continue;
                    }
                    Part::Secret(source) => json!({"secretKeyRef": source}),
                    Part::ConfigMap(source) => json!({"configMapKeyRef": source}),
                };
                // A reference inside a longer value needs a variable of its own.
                let holder = if var.0.len() == 1 { name.clone() } else { format!("LOCKSTEP_REF_{}", entries.len()) };
                value += &format!("$({holder})");
                entries.push(json!({"name": holder, "valueFrom": source}));
            }
            if entries.last().is_none_or(|entry| entry.text("name") != name) {
                entries.push(json!({"name": name, "value": value}));
            }
        }
        entries
    }
}

/// Expands `$(NAME)` as Kubernetes does: `$$` is `$`, an unknown name stays, and a value is not expanded again.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<Var>) -> Var {
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        parts.push(Part::Text(before.into()));
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let (value, remainder) = match reference {
            Some((name, remainder)) => (lookup(name).unwrap_or_else(|| Var::text(format!("$({name})"))), remainder),
            None => (Var::text('$'), after.strip_prefix('$').unwrap_or(after)),
        };
        parts.extend(value.0);
        rest = remainder;
    }
    parts.push(Part::Text(rest.into()));
    parts.retain(|part| *part != Part::Text(String::new()));
    Var(parts)
}

pub fn expand_text(text: &str, values: &BTreeMap<String, String>) -> String {
    expand(text, |name| values.get(name).map(Var::text)).literal().unwrap_or_default()
}

/// Takes `.status.podIP`, `status.podIP`, `{.status.podIP}` and kubectl's `.metadata.labels.a\.b/c`.
pub fn json_path(written: &str) -> std::result::Result<JsonPath, String> {
    let path = written.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches(['$', '.']);
    let path = match path.split_once(".labels.").or(path.split_once(".annotations.")) {
        Some((_, key)) => format!("$.{}['{}']", &path[..path.len() - key.len() - 1], key.replace("\\.", ".")),
        None => format!("$.{path}"),
    };
    JsonPath::parse(&path).map_err(|error| format!("{written} is not a JSONPath: {}", error.message()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expansion_is_that_of_kubernetes() {
        let values = BTreeMap::from([("A".to_string(), "$(B)".to_string()), ("B".to_string(), "b".to_string())]);
        assert_eq!(expand_text("$(A) $$(B) $(C) $B $(B $", &values), "$(B) $(B) $(C) $B $(B $");
    }

    #[test]
    fn a_secret_inside_a_longer_value_stays_a_reference() {
        let url = expand("redis://$(PASS)@db", |_| Some(Var::secret("auth", "pass")));
        let entries = Env([("URL".to_string(), url)].into()).for_container();
        assert_eq!(
            entries[0],
            json!({"name": "LOCKSTEP_REF_0", "valueFrom": {"secretKeyRef": {"name": "auth", "key": "pass"}}})
        );
        assert_eq!(entries[1], json!({"name": "URL", "value": "redis://$(LOCKSTEP_REF_0)@db"}));
    }
}
