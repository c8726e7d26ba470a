//! What names an object.

use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub const GROUP: &str = "lockstep.dev";
/// The groups whose kinds are converted to ours as they are read.
pub const UPSTREAM_GROUPS: [&str; 4] =
    ["apps.kubeblocks.io", "operations.kubeblocks.io", "serverless.alipay.com", "koupleless.io"];

/// What makes an object the same object across commits and API versions: `group/kind/namespace/name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(Arc<str>);

impl Key {
    /// The namespace is empty for a cluster-scoped object.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{group}/{kind}/{namespace}/{name}").into())
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(4, '/').nth(index).unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.part(0)
    }

    pub fn kind(&self) -> &str {
        self.part(1)
    }

    pub fn namespace(&self) -> &str {
        self.part(2)
    }

    pub fn name(&self) -> &str {
        self.part(3)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    pub fn is_ours(&self, kind: &str) -> bool {
        self.is(GROUP, kind)
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_git_sync_or_set(&self) -> bool {
        self.is_ours("GitSync") || self.is_ours("GitSyncSet")
    }

    /// An operation: our OpsRequest, or upstream's where it is passed through.
    pub fn is_request(&self) -> bool {
        self.kind() == "OpsRequest" && (self.group() == GROUP || UPSTREAM_GROUPS.contains(&self.group()))
    }

    /// Something that keeps pods or modules running.
    pub fn is_workload(&self) -> bool {
        let built_in = matches!(self.kind(), "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet");
        (built_in && self.group() == "apps") || self.is("", "Pod") || self.is_ours("ModuleDeployment")
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, group: &str, kind: &str, name: &str) -> Self {
        Self::new(group, kind, self.namespace(), name)
    }

    /// Whether there is anything to wait for once an object of this kind is applied.
    pub fn is_assessed(&self) -> bool {
        match self.group() {
            "" => matches!(self.kind(), "Pod" | "PersistentVolumeClaim" | "ReplicationController"),
            "apps" | "apiextensions.k8s.io" | "apiregistration.k8s.io" => true,
            "batch" => self.kind() == "Job",
            // A missing load-balancer address or metric does not hold the queue.
            "autoscaling" | "policy" | "networking.k8s.io" | "rbac.authorization.k8s.io" | GROUP => false,
            _ => true,
        }
    }

    /// Whether objects of this kind say nothing of their health before a controller sets `status.observedGeneration`.
    pub fn needs_controller(&self) -> bool {
        self.group() == "apps"
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The entries of one kind, found without a look at the others.
pub fn of_kind<'a, T>(
    map: &'a BTreeMap<Key, T>,
    group: &'a str,
    kind: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    map.range(Key(format!("{group}/{kind}/").into())..).take_while(move |(key, _)| key.is(group, kind))
}

/// Each entry of one map with the other's for its key, in one walk of both.
pub fn beside<'a, K: Ord + AsRef<str>, A, B>(
    one: &'a BTreeMap<K, A>,
    other: &'a BTreeMap<K, B>,
) -> impl Iterator<Item = (&'a K, &'a A, Option<&'a B>)> {
    let mut other = other.iter().peekable();
    one.iter().map(move |(key, value)| {
        loop {
            // Most keys are clones of each other, and need not be read.
            match other
                .peek()
                .map(|(it, _)| if std::ptr::eq(it.as_ref(), key.as_ref()) { Ordering::Equal } else { (*it).cmp(key) })
            {
                Some(Ordering::Less) => drop(other.next()),
                Some(Ordering::Equal) => return (key, value, other.next().map(|(_, value)| value)),
                _ => return (key, value, None),
            }
        }
    })
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
