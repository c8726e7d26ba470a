//! Which kinds the cluster serves, asked for one group version at a time.

use super::client::{Call, Cluster, found};
use super::error::Result;
use super::resource::{Place, Resource, group_version_path};
use crate::model::{Json, Key};
use serde_json::Value;

/// Without a vendor's suffix, which a chart's `kubeVersion` would take for a pre-release.
pub fn plain_version(version: &str) -> &str {
    version.split(['-', '+']).next().unwrap_or(version)
}

impl Cluster {
    /// A kind that is not known yet is asked for each time, since a CRD may have arrived.
    pub async fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Resource>> {
        let known = self.discovery.lock().entry(api_version.into()).or_default().clone();
        let mut known = known.lock().await;
        if !known.iter().any(|resource| resource.kind == kind) {
            let listed = found(self.send(Call::get(group_version_path(api_version))).await)?.unwrap_or_default();
            let resources = listed.list("resources").iter().filter(|resource| !resource.text("name").contains('/'));
            let has_part = |resource: &Value, part| {
                listed.named("resources", &format!("{}/{part}", resource.text("name"))).is_some()
            };
            *known = resources
                .map(|resource| Resource {
                    api_version: api_version.to_string().into(),
                    kind: resource.kind().to_string().into(),
                    plural: resource.text("name").to_string().into(),
                    namespaced: resource["namespaced"] == true,
                    is_scalable: has_part(resource, "scale"),
                    has_status: has_part(resource, "status"),
                })
                .collect();
        }
        Ok(known.iter().find(|resource| resource.kind == kind).cloned())
    }

    /// A kind in whichever version of its group serves it, the preferred one first.
    pub async fn resource_in_group(&self, group: &str, kind: &str) -> Result<Option<Resource>> {
        if group.is_empty() {
            return self.resource("v1", kind).await;
        }
        let path = format!("/apis/{}", crate::model::text::escape(group));
        let listed = found(self.send(Call::get(path)).await)?.unwrap_or_default();
        for version in listed.list("versions") {
            if let Some(resource) = self.resource(version.text("groupVersion"), kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// Where an object that was applied in `api_version` is now, even if that version is no longer served.
    pub async fn place_of(&self, key: &Key, api_version: &str) -> Result<Option<Place>> {
        let resource = match self.resource(api_version, key.kind()).await? {
            Some(resource) => Some(resource),
            None => self.resource_in_group(key.group(), key.kind()).await?,
        };
        Ok(resource.map(|resource| resource.of(key)))
    }

    /// The server's version, then each `group/version` and `group/version/Kind` that it serves.
    pub async fn capabilities(&self) -> Result<(String, Vec<String>)> {
        let version = plain_version(self.read_path("/version").await?.text("gitVersion")).into();
        let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let mut served = Vec::new();
        for path in ["/api", "/apis"] {
            for group in self.send(Call::get(path.into()).accepting(accept)).await?.list("items") {
                for version in group.list("versions") {
                    let name =
                        format!("{}/{}", group.name(), version.text("version")).trim_start_matches('/').to_string();
                    served.extend(
                        version.list("resources").iter().map(|it| format!("{name}/{}", it.text("responseKind.kind"))),
                    );
                    served.push(name);
                }
            }
        }
        Ok((version, served))
    }

    /// For when a CRD has changed or gone.
    pub fn forget_kinds(&self) {
        self.discovery.lock().clear();
    }
}
