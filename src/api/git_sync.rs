use super::{
    Amount, Awaited, ClusterRef, ForgeSpec, GitSyncStatus, Layout, Membership, Notifications, Parent, Policy, Request,
    any_object, start_request,
};
use crate::model::{Key, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// One queue: a Git branch applied to the cluster one commit at a time.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "GitSync", namespaced, status = "GitSyncStatus")]
#[kube(category = "lockstep", doc = "A Git branch, applied to the cluster one commit at a time")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Queued", "type": "integer", "jsonPath": ".status.queued"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Applied", "type": "string", "jsonPath": ".status.appliedCommit", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct GitSyncSpec {
    /// A URL, or a local path.
    pub repo: String,
    /// Default: the remote's HEAD.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// The folder of manifests. Default: the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// The cluster to apply it to, which also holds its ledger. Default: this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<Box<ClusterRef>>,
    /// For objects that name no namespace. Default: the GitSync's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_namespace: Option<String>,
    /// A tag, branch or commit to stop at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub up_to: Option<String>,
    /// Seconds between fetches. Default: 60.
    #[serde(default, skip_serializing_if = "is_default")]
    pub poll_seconds: Option<u64>,
    /// Seconds that a wave may take to become healthy. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_timeout_seconds: Option<u64>,
    /// The ServiceAccount of this namespace to act as. Default outside the daemon's namespace: `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
    /// The namespace of that account, if it is another. Only a GitSync in the daemon's namespace may set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_namespace: Option<String>,
    /// With Flux or ArgoCD, that tool's Kustomizations or Applications become GitSyncs. Default: Plain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Box<Membership>>,
    /// What to do with files in upstream's groups where the cluster itself serves their kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<Upstream>,
    /// A Secret of this namespace with the repository's credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// How to build the folder, if it is a Helm chart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm: HelmSettings,
    /// How to read files that sops has encrypted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// Makes the target namespace if it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// With false, drift is reported and not repaired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_heal: Option<bool>,
    /// With false, what Git drops stays in the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: Option<bool>,
    /// A commit that deletes more objects waits for approval. Default: half of them, and at least 5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune_limit: Option<Amount>,
    /// An object is deleted and made anew when a field that cannot change does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace: bool,
    /// Each commit that changes anything waits for `approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manual: bool,
    /// Fields that Git sets only when it creates an object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_differences: Vec<IgnoredFields>,
    /// GitSyncs that go first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// Those that depend on this GitSync also wait for these objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Vec<Awaited>,
    /// They also wait for its children.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_children: bool,
    /// Health rules for custom resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_checks: Vec<HealthCheck>,
    /// Where pull requests are planned and reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forge: Option<ForgeSpec>,
    /// What a commit must have, and when it may start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Policy,
    /// Pushes the records to `refs/notes/lockstep/<name>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: bool,
    /// How many records stay objects of their own; older ones are packed. Default: 1000. With 0, all do.
    /// If it is set and there are notes, older ones are kept only there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_records: Option<u64>,
    /// A webhook that is told of halts, gates and completions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<Notifications>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
    /// Default: that of the object which names it. The GitSync needs the right to read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

impl SecretRef {
    pub fn or_in(&self, namespace: &str) -> Self {
        Self { name: self.name.clone(), namespace: self.namespace.clone().or(Some(namespace.into())) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decryption {
    /// A Secret of this namespace whose values are age keys.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HelmSettings {
    /// Default: the GitSync's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_name: Option<String>,
    /// From the chart's folder, or with a leading slash from the repository's root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_files: Vec<String>,
    /// These win over the files.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub values: serde_json::Value,
    /// Secrets with the `url` of a repository that a dependency is in, and its credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_refs: Vec<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoredFields {
    /// The objects' API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// This and `group` may be `*`.
    pub kind: String,
    /// Only the objects of this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Only the objects in this namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Only the objects of this release, as `namespace/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: String,
    /// In a list, `*` is each entry, and `key=text` those with that value.
    #[serde(default)]
    pub json_pointers: Vec<String>,
    /// The fields that these field managers own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_fields_managers: Vec<String>,
}

impl IgnoredFields {
    pub fn covers(&self, key: &Key, member: Option<&crate::model::Member>) -> bool {
        let is = |wanted: &str, actual: &str| wanted == actual || wanted == "*";
        let is_kind = is(&self.kind, key.kind()) && is(&self.group, key.group());
        is_kind
            && (self.release.is_empty() || member.is_some_and(|it| it.release == self.release))
            && [(&self.name, key.name()), (&self.namespace, key.namespace())]
                .iter()
                .all(|(wanted, actual)| wanted.is_empty() || is(wanted, actual))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    /// The other GitSync's name.
    pub name: String,
    /// Default: this GitSync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

impl Dependency {
    /// Its namespace and name.
    pub fn resolve(&self, own_namespace: &str) -> (String, String) {
        (self.namespace.as_deref().unwrap_or(own_namespace).into(), self.name.clone())
    }
}

/// Go templates over the live object, which hold when they print `true`, or else CEL expressions as Flux has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// Default: any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// The kind of the objects that the rule is for.
    pub kind: String,
    /// As the annotation `lockstep.dev/healthy-when`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healthy_when: String,
    /// As the annotation `lockstep.dev/failed-when`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_when: String,
    /// A CEL expression, as in Flux, that holds while the object is on its way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_progress: String,
    /// A CEL expression that holds once it has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: String,
    /// A CEL expression that holds once it is healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Upstream {
    Native,
    PassThrough,
}

impl GitSync {
    pub fn start_request(&self) -> Option<(String, Request)> {
        start_request(&self.metadata)
    }
}

/// The path, unless `url` names another machine as `scheme://host/path` or `host:path` does.
pub fn local_path(url: &str) -> Option<&Path> {
    let before_slash = url.split('/').next().unwrap_or_default();
    url.strip_prefix("file://").or((!before_slash.contains(':')).then_some(url)).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_told_from_paths() {
        for url in ["https://example.com/a.git", "git://example.com/a", "git@example.com:a/b.git"] {
            assert_eq!(local_path(url), None);
        }
        assert_eq!(local_path("file:///srv/a:b"), Some(Path::new("/srv/a:b")));
        assert_eq!(local_path("./a:b"), Some(Path::new("./a:b")));
    }
}
