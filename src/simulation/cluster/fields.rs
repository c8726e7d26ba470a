//! Server-side apply, and the `managedFields` that it goes by.

use super::{items, text};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// In the spelling of `fieldsV1`. An entry of a list is itself the path that ends in `.`.
type Path = Vec<String>;

struct Manager {
    /// Its entry, without the fields.
    entry: Value,
    fields: BTreeSet<Path>,
}

/// These lists are merged by their entries' names, and all others are replaced whole.
const NAMED_LISTS: [&str; 3] = ["containers", "env", "volumes"];

fn walk<'a>(value: &'a Value, path: &mut Path, found: &mut BTreeMap<Path, &'a Value>) {
    let field = path.last().map_or("", |step| step.trim_start_matches("f:"));
    let (is_named, is_atomic, is_set) = (NAMED_LISTS.contains(&field), field == "selector", field == "finalizers");
    let mut descend = |steps: &[String], value: &'a Value| {
        path.extend_from_slice(steps);
        walk(value, path, found);
        path.truncate(path.len() - steps.len());
    };
    match value {
        Value::Object(fields) if !is_atomic => fields.iter().for_each(|(name, it)| descend(&[format!("f:{name}")], it)),
        Value::Array(entries) if is_named => entries.iter().for_each(|entry| {
            let key = format!("k:{{\"name\":{}}}", entry["name"]);
            descend(&[key.clone(), ".".into()], &entry["name"]);
            descend(&[key], entry);
        }),
        Value::Array(entries) if is_set => entries.iter().for_each(|entry| descend(&[format!("v:{entry}")], entry)),
        leaf => drop(found.insert(path.clone(), leaf)),
    }
}

fn leaves(object: &Value) -> BTreeMap<Path, &Value> {
    let mut found = BTreeMap::new();
    for path in
        [&["data"][..], &["spec"], &["metadata", "labels"], &["metadata", "annotations"], &["metadata", "finalizers"]]
    {
        if let Some(part) = path.iter().try_fold(object, |value, step| value.get(step)) {
            walk(part, &mut path.iter().map(|step| format!("f:{step}")).collect(), &mut found);
        }
    }
    found
}

/// The paths of a `fieldsV1`.
pub fn paths(fields: &Value) -> BTreeSet<Path> {
    let below = |(step, rest): (&String, &Value)| {
        let ends = Some(paths(rest)).filter(|it| !it.is_empty()).unwrap_or([Vec::new()].into());
        ends.into_iter().map(|end| [vec![step.clone()], end].concat()).collect::<Vec<_>>()
    };
    fields.as_object().into_iter().flatten().flat_map(below).collect()
}

fn managers(object: &Value) -> Vec<Manager> {
    let read = |entry: &Value| Manager { fields: paths(&entry["fieldsV1"]), entry: entry.clone() };
    items(&object["metadata"]["managedFields"]).iter().map(read).collect()
}

fn manager<'a>(managers: &'a mut Vec<Manager>, name: &str, operation: &str) -> &'a mut Manager {
    let is_it = |it: &Manager| it.entry["manager"] == name && it.entry["operation"] == operation;
    let place = managers.iter().position(is_it).unwrap_or_else(|| {
        managers.push(Manager { entry: json!({"manager": name, "operation": operation}), fields: BTreeSet::new() });
        managers.len() - 1
    });
    &mut managers[place]
}

fn set_managers(object: &mut Value, managers: Vec<Manager>) {
    let write = |Manager { mut entry, fields }| {
        entry["fieldsV1"] = json!({});
        for path in &fields {
            *path.iter().fold(&mut entry["fieldsV1"], |tree, step| &mut tree[step]) = json!({});
        }
        entry
    };
    let entries: Vec<_> = managers.into_iter().filter(|it| !it.fields.is_empty()).map(write).collect();
    let metadata = object["metadata"].as_object_mut().unwrap();
    match entries.is_empty() {
        true => metadata.remove("managedFields"),
        false => metadata.insert("managedFields".into(), entries.into()),
    };
}

/// Whoever changes or removes a field takes it from its owners. Returns the fields that `new` sets anew.
fn dispossess(managers: &mut [Manager], old: &Value, new: &Value) -> BTreeSet<Path> {
    let (before, after) = (leaves(old), leaves(new));
    for manager in managers.iter_mut().filter(|it| it.entry["subresource"].is_null()) {
        manager.fields.retain(|path| before.get(path) == after.get(path));
    }
    after.into_iter().filter(|(path, value)| before.get(path) != Some(value)).map(|(path, _)| path).collect()
}

/// For any write that is not an apply. `old` is null for a creation.
pub fn note_update(old: &Value, new: &mut Value, name: &str) {
    let is_reset = new["metadata"]["managedFields"] == json!([{}]);
    let mut all = if is_reset {
        Vec::new()
    } else {
        managers(if new["metadata"]["managedFields"].is_null() { old } else { new })
    };
    // Once an object has no managers, only an apply brings them back.
    if !all.is_empty() || old.is_null() {
        let changed = dispossess(&mut all, old, new);
        manager(&mut all, name, "Update").fields.extend(changed);
    }
    set_managers(new, all);
}

pub fn note_status(object: &mut Value) {
    let entry = json!({
        "manager": "controller", "operation": "Update", "subresource": "status",
        "fieldsV1": {"f:status": {"f:observedGeneration": {}}},
    });
    if let Some(Value::Array(entries)) = object["metadata"].get_mut("managedFields")
        && !entries.contains(&entry)
    {
        entries.push(entry);
    }
}

fn merge(live: &mut Value, applied: &Value, field: &str) {
    match (live, applied) {
        (Value::Object(live), Value::Object(applied)) if field != "selector" => {
            applied.iter().for_each(|(name, it)| merge(live.entry(name).or_insert(Value::Null), it, name));
            live.retain(|_, value| !value.is_null());
        }
        (Value::Array(live), Value::Array(applied)) if NAMED_LISTS.contains(&field) => {
            for entry in applied {
                match live.iter_mut().find(|it| it["name"] == entry["name"]) {
                    Some(known) => merge(known, entry, ""),
                    None => live.push(entry.clone()),
                }
            }
        }
        (live, applied) => live.clone_from(applied),
    }
}

/// A map that this leaves empty goes too.
fn remove(value: &mut Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return };
    match (value, step.split_at(step.len().min(2))) {
        (Value::Object(fields), ("f:", name)) => {
            fields.get_mut(name).into_iter().for_each(|field| remove(field, rest));
            if rest.is_empty() || fields.get(name).and_then(Value::as_object).is_some_and(Map::is_empty) {
                fields.remove(name);
            }
        }
        (Value::Array(entries), ("v:", entry)) => entries.retain(|it| *it != entry.parse::<Value>().unwrap()),
        (Value::Array(entries), ("k:", key)) => {
            let key: Value = key.parse().unwrap();
            entries.retain(|entry| entry["name"] != key["name"] || rest != ["."]);
            entries.iter_mut().filter(|entry| entry["name"] == key["name"]).for_each(|entry| remove(entry, rest));
        }
        _ => {}
    }
}

/// With force, as lockstep always applies. `live` is null for a creation.
pub fn apply(live: &Value, applied: &Value, name: &str) -> Value {
    let (mut all, mut new) = (managers(live), live.clone());
    if all.is_empty() && !live.is_null() {
        manager(&mut all, "before-first-apply", "Update").fields = leaves(live).into_keys().collect();
    }
    merge(&mut new, applied, "");
    let earlier = std::mem::take(&mut manager(&mut all, name, "Apply").fields);
    let wanted: BTreeSet<_> = leaves(applied).into_keys().collect();
    for path in earlier.difference(&wanted).filter(|path| all.iter().all(|it| !it.fields.contains(*path))) {
        remove(&mut new, path);
    }
    dispossess(&mut all, live, &new);
    manager(&mut all, name, "Apply").fields = wanted;
    all.sort_by_key(|it| text(&it.entry["operation"]) != "Apply");
    set_managers(&mut new, all);
    new
}
