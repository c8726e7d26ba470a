//! Variables for an action. A value is text and references; a reference is read only where Kubernetes cannot do it.

use crate::api::KeyRef;
use crate::cluster::{Cluster, Error, Resource, Result};
use crate::json::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};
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

    /// Reads what the value refers to, and adds what came from a Secret to `secrets`.
    pub async fn read(&self, cluster: &Cluster, namespace: &str, secrets: &mut Secrets) -> Result<String> {
        let mut value = String::new();
        for part in &self.0 {
            let (resource, source) = match part {
                Part::Text(text) => {
                    value += text;
                    continue;
                }
                Part::Secret(source) => (Resource::SECRET, source),
                Part::ConfigMap(source) => (Resource::CONFIG_MAP, source),
            };
            let object = cluster.get(&resource.at(namespace, &source.name)).await?.unwrap_or_default();
            match object["data"][&source.key].as_str() {
                Some(encoded) if resource == Resource::SECRET => value += secrets.add(encoded),
                Some(text) => value += text,
                None if source.optional => {}
                None => {
                    let KeyRef { name, key, .. } = source;
                    return Err(Error::refusal(&format!("there is no {} {name} with the key {key}", resource.kind)));
                }
            }
        }
        Ok(value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Env(pub BTreeMap<String, Var>);

impl Env {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), Var::text(value));
    }

    pub async fn read(&self, cluster: &Cluster, namespace: &str) -> Result<(BTreeMap<String, String>, Secrets)> {
        let (mut values, mut secrets) = (BTreeMap::new(), Secrets::default());
        for (name, var) in &self.0 {
            values.insert(name.clone(), var.read(cluster, namespace, &mut secrets).await?);
        }
        Ok((values, secrets))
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

/// Values that must not appear in anything that is kept or shown.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    fn add(&mut self, encoded: &str) -> &str {
        self.0.push(encoded.into());
        self.0.push(String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into_owned());
        self.0.last().map_or("", String::as_str)
    }

    /// Adds every Secret that a pod takes variables or files from. A Secret that may not be read cannot be masked.
    pub async fn add_from_pod(&mut self, cluster: &Cluster, namespace: &str, pod: &Value) -> Result<()> {
        for (kind, name) in crate::cluster::pod::references(pod.at("spec")) {
            if kind != "Secret" {
                continue;
            }
            let secret = match cluster.get(&Resource::SECRET.at(namespace, name)).await {
                Err(Error::Refused(_)) => None,
                read => read?,
            };
            let values = secret.iter().filter_map(|secret| secret["data"].as_object()).flatten();
            values.filter_map(|(_, value)| value.as_str()).for_each(|encoded| _ = self.add(encoded));
        }
        Ok(())
    }

    /// Masks line by line, so that a value is hidden even where only its end was printed or kept.
    pub fn mask(&self, text: &str) -> String {
        let mut lines: Vec<&str> = self.0.iter().flat_map(|value| value.lines()).map(str::trim).collect();
        lines.retain(|line| !line.is_empty());
        lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
        lines.iter().fold(text.into(), |text: String, line| text.replace(line, "***"))
    }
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
