//! Where an object lives in the API.

use crate::api;
use crate::model::text::escape;
use crate::model::{Key, group_of};
use kube::core::ApiResource;
use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
    /// Whether an autoscaler can scale it. Only discovery knows.
    pub is_scalable: bool,
    /// Whether a controller may report on it. Only discovery knows.
    pub has_status: bool,
}

impl Resource {
    pub const POD: Self = Self::known("v1", "Pod", "pods");
    pub const EVENT: Self = Self::known("v1", "Event", "events");
    pub const SECRET: Self = Self::known("v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::known("v1", "Service", "services");
    pub const CONFIG_MAP: Self = Self::known("v1", "ConfigMap", "configmaps");
    pub const NAMESPACE: Self = Self::known("v1", "Namespace", "namespaces").cluster_scoped();
    pub const NODE: Self = Self::known("v1", "Node", "nodes").cluster_scoped();
    pub const CLAIM: Self = Self::known("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const VOLUME: Self = Self::known("v1", "PersistentVolume", "persistentvolumes").cluster_scoped();
    pub const SERVICE_ACCOUNT: Self = Self::known("v1", "ServiceAccount", "serviceaccounts");
    pub const JOB: Self = Self::known("batch/v1", "Job", "jobs");
    pub const DEPLOYMENT: Self = Self::known("apps/v1", "Deployment", "deployments");
    pub const STATEFUL_SET: Self = Self::known("apps/v1", "StatefulSet", "statefulsets");
    pub const REPLICA_SET: Self = Self::known("apps/v1", "ReplicaSet", "replicasets");
    pub const LEASE: Self = Self::known("coordination.k8s.io/v1", "Lease", "leases");
    pub const AUTOSCALER: Self = Self::known("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    pub const STORAGE_CLASS: Self = Self::known("storage.k8s.io/v1", "StorageClass", "storageclasses").cluster_scoped();
    pub const SELF_REVIEW: Self =
        Self::known("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews").cluster_scoped();
    pub const SELF_ACCESS_REVIEW: Self =
        Self::known("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews").cluster_scoped();
    pub const CRD: Self =
        Self::known("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
            .cluster_scoped();
    pub const GIT_SYNC: Self = Self::known(api::API_VERSION, "GitSync", "gitsyncs");
    pub const GIT_SYNC_SET: Self = Self::known(api::API_VERSION, "GitSyncSet", "gitsyncsets");
    pub const LEDGER: Self = Self::known(api::API_VERSION, "Ledger", "ledgers");
    pub const COMMIT_RECORD: Self = Self::known(api::API_VERSION, "CommitRecord", "commitrecords");
    pub const OPS_DEFINITION: Self = Self::known(api::API_VERSION, "OpsDefinition", "opsdefinitions");
    pub const OPS_REQUEST: Self = Self::known(api::API_VERSION, "OpsRequest", "opsrequests");
    pub const OPS_SCHEDULE: Self = Self::known(api::API_VERSION, "OpsSchedule", "opsschedules");
    pub const BATCH_ROLLOUT: Self = Self::known(api::API_VERSION, "BatchRollout", "batchrollouts");
    pub const MODULE_DEPLOYMENT: Self = Self::known(api::API_VERSION, "ModuleDeployment", "moduledeployments");
    pub const MODULE_REPLICA_SET: Self = Self::known(api::API_VERSION, "ModuleReplicaSet", "modulereplicasets");
    pub const COMPONENT_DEFINITION: Self = Self::known(api::API_VERSION, "ComponentDefinition", "componentdefinitions");
    pub const MODULE: Self = Self::known(api::API_VERSION, "Module", "modules");

    const fn known(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        use Cow::Borrowed;
        Self {
            api_version: Borrowed(api_version),
            kind: Borrowed(kind),
            plural: Borrowed(plural),
            namespaced: true,
            is_scalable: false,
            has_status: false,
        }
    }

    const fn cluster_scoped(mut self) -> Self {
        self.namespaced = false;
        self
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Where a StatefulSet or a Deployment is.
    pub fn workload(key: &Key) -> Place {
        if key.kind() == "StatefulSet" { Self::STATEFUL_SET.of(key) } else { Self::DEPLOYMENT.of(key) }
    }

    pub fn at(&self, namespace: &str, name: &str) -> Place {
        let namespace = if self.namespaced { namespace } else { "" };
        Place { resource: self.clone(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(&self, key: &Key) -> Place {
        self.at(key.namespace(), key.name())
    }

    /// An empty namespace means all of them.
    pub(super) fn collection(&self, namespace: &str) -> String {
        let base = group_version_path(&self.api_version);
        match namespace {
            "" => format!("{base}/{}", self.plural),
            _ => format!("{base}/namespaces/{}/{}", escape(namespace), self.plural),
        }
    }

    pub(super) fn for_kube(&self) -> ApiResource {
        ApiResource {
            group: self.group().into(),
            version: self.api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: self.api_version.to_string(),
            kind: self.kind.to_string(),
            plural: self.plural.to_string(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Place {
    pub fn path(&self) -> String {
        format!("{}/{}", self.resource.collection(&self.namespace), escape(&self.name))
    }

    /// The least manifest of an object in this place.
    pub fn manifest(&self) -> serde_json::Value {
        let Resource { api_version, kind, .. } = &self.resource;
        serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}})
    }
}

pub(super) fn group_version_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}
