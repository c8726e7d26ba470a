//! What was added by hand to an applied object, read from its `managedFields`.

use super::json::Json;
use super::ownership::{HELPER, edits_by_hand, owners};
use super::views::View;
use serde_json::Value;

/// Something that was added to an applied object, and that no repair takes away since Git does not speak of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Addition {
    pub by: String,
    /// In the terms of `managedFields`: `f:` and a field, or `k:` and the keys of a list's entry.
    path: Vec<String>,
}

/// What a person added with kubectl, and what anyone added to the lists of a pod template. Controllers fill much else.
pub fn additions_of(object: &Value) -> Vec<Addition> {
    fn walk(theirs: &Value, ours: &Value, within: Addition, found: &mut Vec<Addition>) {
        for (name, theirs) in theirs.as_object().into_iter().flatten() {
            let inner = Addition { path: [&within.path[..], std::slice::from_ref(name)].concat(), ..within.clone() };
            let is_entry = |name: &String| name.starts_with("k:") || name == "f:command" || name == "f:args";
            let has_entry = is_entry(name) || theirs.as_object().is_some_and(|it| it.keys().any(is_entry));
            match ours.get(name) {
                _ if [".", "f:metadata", "f:status", "f:replicas"].contains(&&**name) => {}
                Some(ours) => walk(theirs, ours, inner, found),
                None if edits_by_hand(&inner.by) || (has_entry && inner.path.iter().any(|it| it == "f:template")) => {
                    found.push(inner)
                }
                None => {}
            }
        }
    }
    let mut found = Vec::new();
    for (_, ours) in owners(object).take(1) {
        let is_other = |entry: &&Value| !entry.text("manager").starts_with(HELPER) && entry["subresource"].is_null();
        for entry in object.meta().managers().iter().filter(is_other) {
            walk(&entry["fieldsV1"], ours, Addition { by: entry.text("manager").into(), path: Vec::new() }, &mut found);
        }
    }
    found
}

fn entry_keys(step: &str) -> Option<serde_json::Map<String, Value>> {
    serde_json::from_str(step.strip_prefix("k:")?).ok()
}

impl Addition {
    /// Whether it lies under a JSON pointer, whichever entries of lists that names.
    pub fn is_within(&self, pointer: &str) -> bool {
        let mut fields = self.path.iter().filter_map(|step| step.strip_prefix("f:"));
        let Ok(pointer) = jsonptr::Pointer::parse(pointer) else { return false };
        let wanted = pointer.tokens().filter(|step| step.to_index().is_err());
        wanted.zip(&mut fields).all(|(wanted, field)| wanted.decoded() == field)
    }

    pub fn remove_from(&self, object: &mut Value) {
        fn remove(value: &mut Value, path: &[String]) -> Option<Value> {
            let (step, rest) = path.split_first()?;
            if let Some(keys) = entry_keys(step) {
                let items = value.as_array_mut()?;
                let index = items.iter().position(|item| keys.iter().all(|(name, key)| item[name] == *key))?;
                return if rest.is_empty() { Some(items.remove(index)) } else { remove(&mut items[index], rest) };
            }
            let (fields, name) = (value.as_object_mut()?, step.strip_prefix("f:")?);
            if rest.is_empty() { fields.remove(name) } else { remove(fields.get_mut(name)?, rest) }
        }
        remove(object, &self.path);
    }
}

impl std::fmt::Display for Addition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let step = |step: &String| match entry_keys(step) {
            Some(keys) => format!("[{}]", crate::model::text::list(keys.values()).replace('"', "")),
            None => format!(".{}", step.trim_start_matches("f:")),
        };
        write!(f, "{} added {}", self.by, self.path.iter().map(step).collect::<String>().trim_start_matches('.'))
    }
}
