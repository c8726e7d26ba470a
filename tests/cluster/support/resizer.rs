//! Stands in for a storage driver that grows volumes while they are mounted.

use super::{ClusterWide, Json, World, api};
use serde_json::json;

pub struct Resizer<'a> {
    world: &'a World,
    _class: ClusterWide,
}

impl<'a> Resizer<'a> {
    /// Its StorageClass has the name of the world's namespace.
    pub fn new(world: &'a World) -> Self {
        let class = json!({"metadata": {"name": world.namespace}, "provisioner": "kubernetes.io/host-path", "allowVolumeExpansion": true});
        Self { world, _class: world.cluster_wide("/apis/storage.k8s.io/v1/storageclasses", &class) }
    }

    /// Has a StatefulSet's template use that class.
    pub fn serve(&self, manifest: &str) -> String {
        let modes = "        accessModes: [ReadWriteOnce]\n";
        manifest.replace(modes, &format!("{modes}        storageClassName: {}\n", self.world.namespace))
    }

    /// Gives each of its claims what that asks for.
    pub fn work(&self) {
        for claim in self.world.list("persistentvolumeclaims") {
            let request = claim.at("spec.resources.requests");
            let is_its =
                claim.text("spec.storageClassName") == self.world.namespace && claim.text("status.phase") == "Bound";
            if is_its && claim.at("status.capacity") != request {
                let path = self.world.path("persistentvolumeclaims", claim.text("metadata.name"));
                api::send("PATCH", &format!("{path}/status"), &json!({"status": {"capacity": request}}));
            }
        }
    }
}
