//! Who owns an object, read from the API server's `managedFields`. Unlike labels, operators do not copy those.

use super::digest::Digest;
use super::directives;
use super::json::Json;
use super::time::second_of;
use super::views::View;
use serde_json::{Value, json};

/// On everything that lockstep applies, so that one watch a kind sees it all.
pub const MANAGED_LABEL: &str = "lockstep.dev/managed";
const PREFIX: &str = "lockstep/";

/// The field manager that a GitSync applies as.
pub fn manager(namespace: &str, name: &str) -> String {
    let manager = format!("{PREFIX}{namespace}/{name}");
    // The API server takes 128 bytes at most.
    if manager.len() <= 128 { manager } else { format!("{PREFIX}{namespace}/{}", Digest::of_text(name)) }
}

/// Each GitSync's manager on an object, with the fields that it owns.
pub fn owners(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = object.meta().managers().iter();
    let applied = entries.filter(|entry| entry.text("operation") == "Apply");
    applied.map(|entry| (entry.text("manager"), &entry["fieldsV1"])).filter(|(manager, _)| manager.starts_with(PREFIX))
}

pub fn owned_fields<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    owners(object).find(|(owner, _)| *owner == manager).map(|(_, fields)| fields)
}

/// Whoever changes or removes a field takes it from its owner. So this changes exactly when something that Git
/// sets is touched, and never for defaults, ordering or status.
pub fn fingerprint(object: &Value, manager: &str) -> Option<Digest> {
    owned_fields(object, manager).map(Digest::of)
}

/// Whether this manager's apply made the object. One that was put back from a backup has the manager too, with an older time.
pub fn was_made_by(object: &Value, manager: &str) -> bool {
    let applied = object
        .meta()
        .managers()
        .iter()
        .find(|entry| entry["manager"] == manager)
        .and_then(|entry| second_of(entry.text("time")));
    // The server reads its clock for each, the manager's first.
    applied.zip(second_of(object.meta().created_at())).is_some_and(|(applied, created)| applied + 1 >= created)
}

/// Whether nobody has set `status.observedGeneration` since the object was created.
pub fn was_never_observed(object: &Value) -> bool {
    let sets_it = |entry: &Value| !entry["fieldsV1"]["f:status"]["f:observedGeneration"].is_null();
    object.meta().generation() == Some(1) && !object.meta().managers().iter().any(sets_it)
}

/// The namespace and name in a GitSync's manager.
pub fn git_sync_of(manager: &str) -> (&str, &str) {
    manager.trim_start_matches(PREFIX).split_once('/').unwrap_or_default()
}

fn overlaps(ours: &Value, theirs: &Value) -> bool {
    let is_leaf = |fields: &Value| fields.as_object().is_none_or(|fields| fields.is_empty());
    let mut shared =
        ours.as_object().into_iter().flatten().filter_map(|(name, ours)| Some((name, ours, theirs.get(name)?)));
    shared.any(|(name, ours, theirs)| name != "." && ((is_leaf(ours) && is_leaf(theirs)) || overlaps(ours, theirs)))
}

/// kubectl's commands that change single fields, as against those that write whole manifests.
pub(super) fn edits_by_hand(manager: &str) -> bool {
    manager
        .strip_prefix("kubectl-")
        .is_some_and(|verb| ["edit", "patch", "set", "label", "annotate", "rollout"].contains(&verb))
}

fn remove_shared(theirs: &mut Value, ours: &Value) {
    theirs.as_object_mut().into_iter().for_each(|fields| {
        fields.retain(|name, theirs| {
            ours.get(name).is_none_or(|ours| {
                remove_shared(theirs, ours);
                theirs.as_object().is_some_and(|rest| !rest.is_empty())
            })
        })
    });
}

/// An object's managers without the tools that applied it before. While one shares a field, dropping that from Git
/// leaves it there. What a person added by hand stays theirs, so that it shows.
pub fn without_predecessors(object: &Value, manager: &str, adopts: bool) -> Vec<Value> {
    let tools = ["kubectl", "argocd", "kustomize-controller", "helm", "before-first-apply"];
    let ours = owned_fields(object, manager).unwrap_or(&Value::Null);
    let keep = |entry: &Value| {
        let (name, mut entry) = (entry.text("manager"), entry.clone());
        let is_tool = adopts && tools.iter().any(|tool| name.starts_with(tool)) && entry["subresource"].is_null();
        match is_tool && overlaps(ours, &entry["fieldsV1"]) {
            false => (name != MERGER).then_some(entry),
            true if edits_by_hand(name) => {
                entry.get_mut("fieldsV1").into_iter().for_each(|theirs| remove_shared(theirs, ours));
                (entry["fieldsV1"] != json!({})).then_some(entry)
            }
            true => None,
        }
    };
    object.meta().managers().iter().filter_map(keep).collect()
}

/// Who set this annotation or label.
pub fn setter_of(object: &Value, key_end: &str) -> String {
    let sets = |entry: &&Value| {
        let maps = ["f:annotations", "f:labels"].map(|map| entry["fieldsV1"]["f:metadata"][map].as_object());
        maps.iter().flatten().any(|keys| keys.keys().any(|key| key.ends_with(key_end)))
    };
    object.meta().managers().iter().find(sets).map_or("", |entry| entry.text("manager")).into()
}

/// The managers that an apply took fields from, and so those that had changed them.
pub fn dispossessed<'a>(before: &'a Value, after: &Value) -> Vec<&'a str> {
    let is_kept = |old: &Value| {
        after.meta().managers().iter().any(|new| new["manager"] == old["manager"] && new["fieldsV1"] == old["fieldsV1"])
    };
    let others = before.meta().managers().iter().filter(|it| it["subresource"] != "status" && !is_kept(it));
    let mut managers: Vec<_> =
        others.map(|it| it.text("manager")).filter(|manager| !manager.starts_with(PREFIX)).collect();
    managers.dedup();
    managers
}

/// The field manager of every write that is not an apply of Git's content.
pub const HELPER: &str = "lockstep";

/// That of a merge which clears the way for an apply. It keeps no field.
pub const MERGER: &str = "lockstep-merge";

/// Why a live object that Git has dropped must stay, if it must.
pub fn reason_to_keep(live: &Value, manager: &str) -> Option<&'static str> {
    match () {
        () if directives::is_never_pruned(live) => Some("its annotations say not to prune it"),
        () if owned_fields(live, manager).is_none() => Some("it is not the object that lockstep applied"),
        () if owners(live).any(|(owner, _)| owner != manager) => Some("another GitSync applies it"),
        () if directives::is_freed(live) => Some("its reconcile is disabled"),

        () => None,
    }
}
