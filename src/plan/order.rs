//! The order of objects within a commit.

use super::references::{crd_kind, kind_of};
use crate::model::{GROUP, Key, Object};
use crate::state::Entry;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// What others depend on comes first. The objects of one tier are applied side by side.
pub fn tier(key: &Key) -> u8 {
    let built_in = !key.group().contains('.') || key.group().ends_with(".k8s.io");
    match key.kind() {
        _ if key.group() == GROUP => 3,
        _ if !built_in => 4,
        "Namespace" | "CustomResourceDefinition" => 0,
        "ConfigMap" | "Secret" | "ServiceAccount" | "Role" | "ClusterRole" | "StorageClass" | "PriorityClass" => 1,
        "ResourceQuota" | "LimitRange" | "NetworkPolicy" | "PersistentVolume" | "PodDisruptionBudget" => 1,
        // A workload leaves its count to an autoscaler only if that is there.
        "HorizontalPodAutoscaler" => 2,
        "RoleBinding" | "ClusterRoleBinding" | "Service" | "PersistentVolumeClaim" => 2,
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "Pod" | "Job" | "CronJob" => 3,
        // Once these exist the API server calls a backend that may not be up yet.
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 5,
        _ => 4,
    }
}

/// Objects by wave. A Namespace or a CRD goes in the earliest wave that needs it.
/// A request of `in_order` goes no earlier than the one before it.
pub fn waves(objects: &[Arc<Object>], in_order: &[Key]) -> BTreeMap<i32, Vec<Arc<Object>>> {
    let (mut of_namespace, mut of_kind) = (HashMap::new(), HashMap::new());
    for object in objects {
        let wave = object.wave();
        of_namespace
            .entry(object.key.namespace())
            .and_modify(|first: &mut i32| *first = wave.min(*first))
            .or_insert(wave);
        of_kind.entry(kind_of(&object.key)).and_modify(|first: &mut i32| *first = wave.min(*first)).or_insert(wave);
    }
    let (mut floor, mut of_request) = (i32::MIN, HashMap::new());
    for request in in_order.iter().filter_map(|key| objects.iter().find(|object| object.key == *key)) {
        floor = floor.max(request.wave());
        of_request.insert(&request.key, floor);
    }
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        let needed = match () {
            () if object.key.is("", "Namespace") => of_namespace.get(object.key.name()),
            () => crd_kind(object).and_then(|kind| of_kind.get(&kind)),
        };
        let own = of_request.get(&object.key).copied().unwrap_or(object.wave());
        waves.entry(needed.map_or(own, |needed| own.min(*needed))).or_default().push(object.clone());
    }
    waves
}

/// The reverse of the order of creation, with Namespaces and CRDs last of all.
pub fn prune_groups<'a>(dropped: impl Iterator<Item = (&'a Key, &'a Entry)>) -> Vec<Vec<Key>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, entry) in dropped {
        groups.entry(Reverse((tier(key) > 0, entry.wave, tier(key)))).or_default().push(key.clone());
    }
    groups.into_values().collect()
}
