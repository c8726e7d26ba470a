//! A GitSync as a watch shows it. One that cannot be read must not end the watch on the others.

use crate::api::GitSync;
use kube::Resource;
use kube::core::error_boundary::InvalidObject;
use kube::core::{DeserializeGuard, ObjectMeta};
use serde::Deserialize;
use std::sync::Arc;

/// The reflector's store and the GitSync's task share one copy.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = GitSync)]
#[serde(from = "DeserializeGuard<GitSync>")]
pub struct Seen {
    /// Only its names.
    metadata: ObjectMeta,
    pub sync: Result<Arc<GitSync>, InvalidObject>,
}

impl From<DeserializeGuard<GitSync>> for Seen {
    fn from(mut read: DeserializeGuard<GitSync>) -> Self {
        read.meta_mut().managed_fields = None;
        let ObjectMeta { name, namespace, resource_version, .. } = read.meta().clone();
        Self {
            metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() },
            sync: read.0.map(Arc::new),
        }
    }
}
