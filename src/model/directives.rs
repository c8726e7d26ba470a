//! What an object's annotations ask for, in lockstep's, Argo CD's, Flux's and Helm's spellings. It reads both manifests and
//! live objects.

use super::json::Json;
use super::key::GROUP;
use super::views::View;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HookPhase {
    PreSync,
    Sync,
    PostSync,
    SyncFail,
    /// Before and after the objects of a chart's release are pruned.
    PreDelete,
    PostDelete,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Treatment {
    Ordinary,
    Hook(Vec<HookPhase>),
    /// Neither applied nor pruned, and why.
    Ignored(&'static str),
    /// It names a hook phase that does not exist.
    Unknown(String),
}

fn items(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Flux takes these as labels too, and ignores the case of their values.
fn flux_values<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a str> {
    let keys = ["lockstep.dev", "kustomize.toolkit.fluxcd.io"].map(|prefix| format!("{prefix}/{name}"));
    keys.into_iter().flat_map(|key| [object.annotation(&key), object.label(&key)]).flatten()
}

fn flux(object: &Value, name: &str, value: &str) -> bool {
    flux_values(object, name).any(|it| it.eq_ignore_ascii_case(value))
}

pub fn has_option(object: &Value, option: &str) -> bool {
    items(directive(object, "sync-options")).any(|it| it == option)
}

pub fn treatment(object: &Value) -> Treatment {
    if is_freed(object) || flux(object, "ssa", "Ignore") {
        return Treatment::Ignored("its annotations say to leave it alone");
    }
    // Argo CD makes such a Job anew in each sync, which is what a hook is.
    let is_rerun = has_option(object, "Force=true") && has_option(object, "Replace=true") && object["kind"] == "Job";
    let written = directive(object, "hook").or(object.annotation("helm.sh/hook")).or(is_rerun.then_some("Sync"));
    let mut phases = Vec::new();
    for name in items(written) {
        phases.extend(match name {
            "PreSync" | "pre-install" | "pre-upgrade" => Some(HookPhase::PreSync),
            "Sync" => Some(HookPhase::Sync),
            "PostSync" | "post-install" | "post-upgrade" => Some(HookPhase::PostSync),
            "SyncFail" => Some(HookPhase::SyncFail),
            "Skip" => return Treatment::Ignored("its hook is Skip"),
            "crd-install" => return Treatment::Ordinary,
            "PreDelete" | "PostDelete" | "pre-delete" | "post-delete" | "pre-rollback" | "post-rollback" => None,
            test if test.starts_with("test") => None,
            other => return Treatment::Unknown(other.into()),
        });
    }
    phases.sort();
    phases.dedup();
    match (items(written).next(), phases.is_empty()) {
        (None, _) => Treatment::Ordinary,
        (Some(_), true) => Treatment::Ignored("it is a hook for an uninstall, a rollback or a test"),
        (Some(_), false) => Treatment::Hook(phases),
    }
}

/// The events of a hook that only Helm's annotation makes one.
pub fn helm_events(object: &Value) -> Option<Vec<&str>> {
    let events = object.annotation("helm.sh/hook").filter(|_| directive(object, "hook").is_none());
    events.map(|events| items(Some(events)).collect())
}

/// `policy` is `HookSucceeded`, `HookFailed` or `BeforeHookCreation`, which is the default where none is given.
pub fn deletes_hook(object: &Value, policy: &str) -> bool {
    let given =
        || items(directive(object, "hook-delete-policy")).chain(items(object.annotation("helm.sh/hook-delete-policy")));
    given().any(|it| it.replace('-', "").eq_ignore_ascii_case(policy))
        || (policy == "BeforeHookCreation" && given().next().is_none())
}

/// Whether a person has taken the object out of lockstep's hands.
pub fn is_freed(object: &Value) -> bool {
    flux(object, "reconcile", "disabled")
}

/// Whether applying the manifest would overwrite what [`is_freed`] looks for.
pub fn sets_reconcile(manifest: &Value) -> bool {
    flux_values(manifest, "reconcile").next().is_some()
}

pub fn is_never_pruned(object: &Value) -> bool {
    has_option(object, "Prune=false")
        || flux(object, "prune", "disabled")
        || object.annotation("helm.sh/resource-policy") == Some("keep")
 // Helm leaves the object of a hook that a chart no longer has.
 || helm_events(object).is_some()
}

pub fn is_only_created(object: &Value) -> bool {
    flux(object, "ssa", "IfNotPresent")
}

/// Whether it is deleted and made anew when a field that cannot change does.
pub fn is_replaceable(object: &Value) -> bool {
    has_option(object, "Replace=true") || has_option(object, "Force=true") || flux(object, "force", "enabled")
}

pub fn is_exempt_from_substitution(object: &Value) -> bool {
    flux(object, "substitute", "disabled")
}

pub fn shares_fields(object: &Value) -> bool {
    flux(object, "ssa", "Merge")
}

pub fn directive<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let annotations = object.meta().annotations().as_object()?;
    [GROUP, "argocd.argoproj.io"].iter().find_map(|prefix| annotations.get(&format!("{prefix}/{name}"))?.as_str())
}
