use super::{SecretRef, any_object};
use crate::model::is_default;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Helm chart that is expanded in place. Its name and namespace are the release's, and it never reaches the cluster itself.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "Chart", namespaced)]
#[serde(rename_all = "camelCase")]
pub struct ChartSpec {
    /// An `https://` or `oci://` URL, or a folder of this repository.
    pub repo: String,
    /// The chart's name there. Without it, `repo` leads to the chart itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chart: String,
    /// A version or a range. A range is resolved when this object changes. Default: the newest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// A Secret with the repository's credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// From this file's folder, or with a leading slash from the repository's root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_files: Vec<String>,
    /// These win over the files.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub values: serde_json::Value,
    /// Leaves out the chart's `crds` folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    /// Speaks to an OCI registry without TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
}
