//! Reads what an action's variables refer to, where Kubernetes cannot do it.

use crate::api::KeyRef;
use crate::destination::{Cluster, Error, Resource, Result};
use crate::model::Json;
use crate::plan::{Env, Part, Var};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::collections::BTreeMap;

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
        for (kind, name) in crate::model::pod::references(pod.at("spec")) {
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

/// Reads what the value refers to, and adds what came from a Secret to `secrets`.
pub async fn read_var(var: &Var, cluster: &Cluster, namespace: &str, secrets: &mut Secrets) -> Result<String> {
    let mut value = String::new();
    for part in &var.0 {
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

pub async fn read_env(env: &Env, cluster: &Cluster, namespace: &str) -> Result<(BTreeMap<String, String>, Secrets)> {
    let (mut values, mut secrets) = (BTreeMap::new(), Secrets::default());
    for (name, var) in &env.0 {
        values.insert(name.clone(), read_var(var, cluster, namespace, &mut secrets).await?);
    }
    Ok((values, secrets))
}
