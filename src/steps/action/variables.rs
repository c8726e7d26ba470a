//! Variables taken from a target pod.

use crate::api::{ExtractedVar, KeyRef};
use crate::destination::{Cluster, Error, Resource, Result};
use crate::model::{Json, View, pod};
use crate::plan::{Env, Part, Var, expand, json_path};
use serde_json::Value;

fn field(pod: &Value, path: &str) -> Option<Var> {
    let found = json_path(path).ok()?.query(pod).all();
    let as_text = |value: &&Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    (!found.is_empty()).then(|| Var::text(found.iter().map(as_text).collect::<Vec<_>>().join(" ")))
}

pub async fn extract(cluster: &Cluster, pod: &Value, vars: &[ExtractedVar]) -> Result<Env> {
    let mut env = Env::default();
    for var in vars {
        let (value, wanted) = match (&var.value_from.env_ref, &var.value_from.field_path) {
            (Some(source), _) => {
                let container = pod::container(pod, &source.target_container_name).unwrap_or(&Value::Null);
                let value = environment(cluster, pod, container).await?.0.remove(&source.env_name);
                (value, format!("variable {} in container {}", source.env_name, container.as_container().name()))
            }
            (None, Some(source)) => (field(pod, &source.field_path), format!("field {}", source.field_path)),
            (None, None) => continue,
        };
        match value {
            Some(value) => drop(env.0.insert(var.name.clone(), value)),
            None if var.optional => {}
            None => return Err(Error::refusal(&format!("pod {} has no {wanted}", pod.name()))),
        }
    }
    Ok(env)
}

/// A container's variables as the kubelet builds them, with references left as references.
pub async fn environment(cluster: &Cluster, pod: &Value, container: &Value) -> Result<Env> {
    let mut env = Env::default();
    for source in container.as_container().env_from() {
        let (resource, name, part): (_, _, fn(KeyRef) -> Part) = match source.text("secretRef.name") {
            "" => (Resource::CONFIG_MAP, source.text("configMapRef.name"), Part::ConfigMap),
            name => (Resource::SECRET, name, Part::Secret),
        };
        let object = cluster.get(&resource.at(pod.meta().namespace(), name)).await?.unwrap_or_default();
        for key in object["data"].as_object().into_iter().flat_map(|data| data.keys()) {
            let value = part(KeyRef { name: name.into(), key: key.clone(), optional: false });
            env.0.insert(format!("{}{key}", source.text("prefix")), Var(vec![value]));
        }
    }
    extend(&mut env, container.as_container().env(), pod, container);
    Ok(env)
}

/// Adds variables that are written as a container's `env`.
pub fn extend(env: &mut Env, vars: &[Value], pod: &Value, container: &Value) {
    for var in vars {
        let source = &var["valueFrom"];
        let key_ref = |field: &str| serde_json::from_value::<KeyRef>(source[field].clone()).ok();
        let reference = key_ref("secretKeyRef").map(Part::Secret).or(key_ref("configMapKeyRef").map(Part::ConfigMap));
        let value = match reference {
            Some(part) => Some(Var(vec![part])),
            None if source.is_null() => Some(expand(var.text("value"), |name| env.0.get(name).cloned())),
            None => downward(pod, container, source),
        };
        env.0.extend(value.map(|value| (var.text("name").into(), value)));
    }
}

fn downward(pod: &Value, container: &Value, source: &Value) -> Option<Var> {
    match source.text("fieldRef.fieldPath") {
        "" => {
            let source = source.get("resourceFieldRef")?;
            let container = pod::containers(pod).find(|it| it["name"] == source["containerName"]).unwrap_or(container);
            let amount = quantity(container["resources"].text(source.text("resource")))?;
            let divisor = quantity(source.text("divisor")).filter(|divisor| *divisor > 0.0).unwrap_or(1.0);
            // Binary fractions make 0.3 / 0.001 a hair more than 300.
            Some(Var::text((amount / divisor - 1e-9).ceil().abs()))
        }
        path @ ("status.podIPs" | "status.hostIPs") => {
            Some(Var::text(pod.list(path).iter().map(|it| it.text("ip")).collect::<Vec<_>>().join(",")))
        }
        path => Some(field(pod, path).unwrap_or_default()),
    }
}

fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = text[number.len()..].replace('k', "K");
    let power = ["m", "", "K", "M", "G", "T", "P"].iter().position(|unit| *unit == suffix.trim_end_matches('i'))?;
    let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    Some(number.parse::<f64>().ok()? * base.powi(i32::try_from(power).ok()? - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn field_paths_are_read_in_each_spelling() {
        let pod = json!({"metadata": {"labels": {"a.io/role": "primary"}}, "spec": {"containers": [{"name": "db"}]}});
        for path in [r".metadata.labels.a\.io/role", "metadata.labels['a.io/role']", "{.metadata.labels.a.io/role}"] {
            assert_eq!(field(&pod, path), Some(Var::text("primary")), "{path}");
        }
        assert_eq!(field(&pod, ".spec.containers[0].name"), Some(Var::text("db")));
        assert_eq!(field(&pod, ".status.podIP"), None);
    }

    #[test]
    fn resources_are_divided_and_rounded_up() {
        let container = json!({"resources": {"limits": {"cpu": "300m", "memory": "1Gi"}}});
        let read = |resource, divisor| {
            downward(&Value::Null, &container, &json!({"resourceFieldRef": {"resource": resource, "divisor": divisor}}))
        };
        assert_eq!(read("limits.cpu", "1m"), Some(Var::text(300)));
        assert_eq!(read("limits.cpu", "0"), Some(Var::text(1)));
        assert_eq!(read("limits.memory", "1Mi"), Some(Var::text(1024)));
    }
}
