//! How a GitSync names another cluster.

use crate::model::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Marks a Secret as a cluster's, for the `clusters` generator.
pub const CLUSTER_LABEL: &str = "lockstep.dev/cluster";

/// It has one of the two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRef {
    /// A Secret with a kubeconfig, or one of Argo CD's cluster Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<ClusterSecret>,
    /// An Application's destination, which is looked for among Argo CD's cluster Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub argo: Option<ArgoCluster>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSecret {
    /// The Secret's name.
    pub name: String,
    /// Default: the GitSync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// The kubeconfig's key. Default: `kubeconfig`, `value` or `value.yaml`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ArgoCluster {
    /// Where the Secrets are.
    pub namespace: String,
    /// The address of the cluster's API server.
    #[serde(skip_serializing_if = "is_default")]
    pub server: String,
    /// The cluster's name in Argo CD.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

impl ClusterRef {
    pub fn of(secret: ClusterSecret) -> Self {
        Self { secret_ref: Some(secret), argo: None }
    }
}

impl ArgoCluster {
    /// Whether it means the cluster of a Secret with this name and server.
    pub fn names(&self, name: &str, server: &str) -> bool {
        match self.server.trim_end_matches('/') {
            "" => self.name == name,
            own => own == server.trim_end_matches('/'),
        }
    }
}

impl fmt::Display for ClusterRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.secret_ref, &self.argo) {
            (Some(secret), _) => write!(f, "the cluster of Secret {}", secret.name),
            (_, Some(argo)) => write!(f, "cluster {}", if argo.server.is_empty() { &argo.name } else { &argo.server }),
            _ => f.write_str("its cluster"),
        }
    }
}
