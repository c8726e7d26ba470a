//! A component's pods, and which of them is the primary.

use super::next::is_running;
use crate::api::ComponentDefinitionSpec;
use crate::destination::{Cluster, Resource, Result};
use crate::model::pod::{self, is_primary_role};
use crate::model::{Json, Key, ROLE_PROBE};
use serde_json::Value;

/// One look at a StatefulSet and its pods.
pub struct Members<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a Key,
    pub definition: &'a ComponentDefinitionSpec,
    pub workload: Value,
    /// By ordinal. None is being deleted.
    pub pods: Vec<Value>,
}

impl<'a> Members<'a> {
    /// `None` if there is no such StatefulSet.
    pub async fn look(
        cluster: &'a Cluster,
        key: &'a Key,
        definition: &'a ComponentDefinitionSpec,
    ) -> Result<Option<Self>> {
        let Some(workload) = cluster.get(&Resource::STATEFUL_SET.of(key)).await? else { return Ok(None) };
        let mut members = Self { cluster, key, definition, workload, pods: Vec::new() };
        members.pods = members.list().await?.into_iter().filter(|pod| !pod.is_terminating()).collect();
        Ok(Some(members))
    }

    /// The pods as they are now, with those that are being deleted.
    pub(super) async fn list(&self) -> Result<Vec<Value>> {
        let mut pods = self.cluster.list(&Resource::POD, self.key.namespace(), &pod::selector(&self.workload)).await?;
        pods.retain(|pod| pod::is_owned_by(pod, &self.workload));
        pods.sort_by_key(pod::ordinal);
        Ok(pods)
    }

    pub fn pod(&self, name: &str) -> Option<&Value> {
        self.pods.iter().find(|pod| pod.name() == name)
    }

    pub fn running(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| is_running(pod))
    }

    pub fn has_roles(&self) -> bool {
        !self.definition.roles.is_empty() || self.definition.lifecycle_actions.contains_key(ROLE_PROBE)
    }

    /// The declared role that is writable or goes last, or else one of the usual names.
    pub(super) fn is_primary_role(&self, name: &str) -> bool {
        let ranks = || self.definition.roles.iter().map(|role| (role.writable, role.update_priority));
        match self.definition.roles.iter().find(|role| role.name == name) {
            Some(role) if ranks().min() != ranks().max() => {
                Some((role.writable, role.update_priority)) == ranks().max()
            }
            _ => is_primary_role(name),
        }
    }

    pub fn is_primary(&self, pod: &Value) -> bool {
        self.is_primary_role(pod::role(pod))
    }

    pub fn primary(&self) -> Option<&Value> {
        self.pods.iter().find(|pod| self.is_primary(pod))
    }
}
