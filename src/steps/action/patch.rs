//! Work that is a JSON patch, and a wait for its effect.

use super::Pending;
use super::env::read_env;
use crate::api::{CompletionProbe, PatchOperation, PatchVerb, ResourceModifier};
use crate::destination::{Cluster, Error, Result};
use crate::model::{Json, Time, View, template};
use crate::plan::{Env, expand_text};
use crate::state::{Armed, Task, Verdict};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// Written in the same patch, so that the object shows whether the patch was made.
const MARK: &str = "lockstep.dev/patched-by";

pub struct Patch {
    pub modifier: ResourceModifier,
    pub env: Env,
    /// The parameters whose schema gives them a type other than string, in that type.
    pub typed: BTreeMap<String, Value>,
}

impl Patch {
    pub(super) async fn step(&self, cluster: &Cluster, namespace: &str, task: &mut Task) -> Result<Pending> {
        let (values, secrets) = read_env(&self.env, cluster, namespace).await?;
        let target = &self.modifier.resource;
        let name = expand_text(&target.name, &values);
        let missing = || Error::refusal(&format!("there is no {} {name}", target.kind));
        let place =
            cluster.resource_in_group(target.group(), &target.kind).await?.ok_or_else(missing)?.at(namespace, &name);
        let object = cluster.get(&place).await?.ok_or_else(missing)?;

        if let Some(Armed::Patched { at }) = task.armed {
            return Ok(self.probe(&object, at, cluster.now(), task));
        }
        // Several components may patch one object, so the mark keeps the latest few.
        let marks: Vec<&str> = object.annotation(MARK).unwrap_or_default().split_whitespace().collect();
        if !marks.contains(&task.name.as_str()) {
            let mut operations: Vec<Value> =
                self.modifier.json_patches.iter().map(|patch| self.operation(patch, &object, &values)).collect();
            let mark = [task.name.as_str()].into_iter().chain(marks).take(16).collect::<Vec<_>>().join(" ");
            if object.meta().annotations().is_null() {
                operations.insert(0, json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
            }
            let path = jsonptr::PointerBuf::from_tokens(["metadata", "annotations", MARK]);
            operations.push(json!({"op": "add", "path": path, "value": mark}));
            operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.version()}));
            if let Err(error) = cluster.json_patch(&place, &operations.into()).await {
                let flaws = error.into_flaws(target.kind == "Secret")?;
                let causes: Vec<_> = flaws.iter().map(|flaw| format!("{} {}", flaw.field, flaw.message)).collect();
                let message = format!("cannot patch {} {name}: {}", target.kind, causes.join("; ").trim());
                return Err(Error::refusal(&secrets.mask(&message)));
            }
        }
        task.output = format!("patched {} {name}", target.kind);
        task.armed = Some(Armed::Patched { at: cluster.now() });
        Ok(Pending::default())
    }

    fn operation(&self, patch: &PatchOperation, object: &Value, values: &BTreeMap<String, String>) -> Value {
        let path = expand_text(&patch.path, values);
        match patch.op {
            PatchVerb::Remove => json!({"op": patch.op, "path": path}),
            _ => json!({"op": patch.op, "path": path, "value": self.fill(&patch.value, object.pointer(&path), values)}),
        }
    }

    /// Text takes the type of the field that it replaces; for a new field, `$(x)` alone takes that of its parameter.
    fn fill(&self, value: &Value, current: Option<&Value>, values: &BTreeMap<String, String>) -> Value {
        match value {
            Value::String(written) => {
                let text = expand_text(written, values);
                let parameter = written.strip_prefix("$(").and_then(|name| self.typed.get(name.strip_suffix(')')?));
                let same_type =
                    |parsed: &Value| current.map(std::mem::discriminant) == Some(std::mem::discriminant(parsed));
                match current {
                    Some(Value::String(_)) => text.into(),
                    _ => {
                        serde_json::from_str(&text).ok().filter(same_type).or(parameter.cloned()).unwrap_or(text.into())
                    }
                }
            }
            Value::Array(items) => items.iter().map(|item| self.fill(item, None, values)).collect(),
            Value::Object(fields) => {
                let fill = |key: &String, value| self.fill(value, current.and_then(|current| current.get(key)), values);
                fields.iter().map(|(key, value)| (key.clone(), fill(key, value))).collect()
            }
            other => other.clone(),
        }
    }

    fn probe(&self, object: &Value, patched: Time, now: Time, task: &mut Task) -> Pending {
        let later = |pause| Pending { trouble: None, look_again_in: Some(pause) };
        let Some(CompletionProbe { initial_delay_seconds, period_seconds, timeout_seconds, match_expressions }) =
            &self.modifier.completion_probe
        else {
            task.verdict = Some(Verdict::Succeeded);
            return Pending::default();
        };
        let (delay, timeout) = (initial_delay_seconds.unwrap_or(5), timeout_seconds.unwrap_or(60));
        if let Some(left) = patched.left_of(delay, now) {
            return later(left);
        }
        // A field that is not there yet makes a template fail, which is only a reason to wait.
        let success = template::holds(&match_expressions.success, object);
        task.verdict = Some(match (success, patched.left_of(delay.saturating_add(timeout), now)) {
            _ if template::holds(&match_expressions.failure, object) == Ok(true) => {
                Verdict::Failed("the probe's failure expression is true".into())
            }
            (Ok(true), _) => Verdict::Succeeded,
            (_, Some(left)) => return later(left.min(Duration::from_secs(period_seconds.unwrap_or(5).max(1)))),
            (_, None) => Verdict::Failed(format!("the probe's success expression was not true within {timeout} s")),
        });
        Pending::default()
    }
}
