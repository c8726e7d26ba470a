//! Who owns an object, read from the API server's `managedFields`. Unlike labels, operators do not copy those.

use super::client::HELPER;
use super::{Cluster, Place, Result};
use crate::digest::Digest;
use crate::json::Json;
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
    let entries = object.list("metadata.managedFields").iter();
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

/// Whether nobody has set `status.observedGeneration` since the object was created.
pub fn was_never_observed(object: &Value) -> bool {
    let sets_it = |entry: &Value| !entry["fieldsV1"]["f:status"]["f:observedGeneration"].is_null();
    object.int("metadata.generation") == Some(1) && !object.list("metadata.managedFields").iter().any(sets_it)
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

/// The managers of the tools that applied an object before. While one shares a field, dropping that from Git leaves it there.
pub fn predecessors<'a>(object: &'a Value, manager: &str) -> Vec<&'a str> {
    let is_tool = |name: &str| {
        ["kubectl", "argocd", "kustomize-controller", "helm", "before-first-apply"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    let shares = |entry: &&Value| owned_fields(object, manager).is_some_and(|ours| overlaps(ours, &entry["fieldsV1"]));
    let entries = object
        .list("metadata.managedFields")
        .iter()
        .filter(|entry| is_tool(entry.text("manager")) && entry["subresource"].is_null());
    entries.filter(shares).map(|entry| entry.text("manager")).collect()
}

/// The managers that an apply took fields from, and so those that had changed them.
pub fn dispossessed<'a>(before: &'a Value, after: &Value) -> Vec<&'a str> {
    let is_kept = |old: &Value| {
        after
            .list("metadata.managedFields")
            .iter()
            .any(|new| new["manager"] == old["manager"] && new["fieldsV1"] == old["fieldsV1"])
    };
    let others =
        before.list("metadata.managedFields").iter().filter(|it| it["subresource"] != "status" && !is_kept(it));
    let mut managers: Vec<_> =
        others.map(|it| it.text("manager")).filter(|manager| !manager.starts_with(PREFIX)).collect();
    managers.dedup();
    managers
}

impl Cluster {
    /// Ends these managers' claims on an object's fields, and changes none of them.
    pub async fn disown(&self, place: &Place, live: &Value, managers: &[&str]) -> Result<()> {
        let entries = live.list("metadata.managedFields");
        let mut kept: Vec<_> =
            entries.iter().filter(|entry| !managers.contains(&entry.text("manager"))).cloned().collect();
        if kept.len() == entries.len() {
            return Ok(());
        }
        if kept.is_empty() {
            // An empty list would mean "leave them as they are".
            kept.push(json!({}));
        }
        let patch = json!({"metadata": {"resourceVersion": live.version(), "managedFields": kept}});
        self.merge(place, &patch).await.map(drop)
    }

    /// Ends the claim that our own patches left, so that dropping a field from Git removes it.
    pub async fn disown_patches(&self, place: &Place, live: &Value) -> Result<()> {
        self.disown(place, live, &[HELPER]).await
    }
}
