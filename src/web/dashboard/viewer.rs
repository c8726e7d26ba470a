//! The person who looks at a page. All that is read or written for them goes out with their own credentials.

use crate::destination::{Cluster, Place, Resource, Result, each};
use parking_lot::Mutex as Locked;
use std::collections::{BTreeSet, HashMap};

pub struct Viewer {
    pub name: String,
    pub cluster: Cluster,
    /// What the API server has said that they may do. A viewer lasts only some seconds.
    rights: Locked<HashMap<String, bool>>,
}

impl Viewer {
    /// `None` if the API server knows no such user.
    pub async fn of(cluster: Cluster) -> Result<Option<Self>> {
        Ok(cluster.identify().await?.map(|name| Self { name, cluster, rights: Locked::default() }))
    }

    pub async fn may(&self, verb: &str, place: &Place, subresource: &str) -> Result<bool> {
        let question = format!("{verb} {} {subresource}", place.path());
        if let Some(known) = self.rights.lock().get(&question) {
            return Ok(*known);
        }
        let answer = self.cluster.may(verb, place, subresource).await?;
        self.rights.lock().insert(question, answer);
        Ok(answer)
    }

    pub async fn may_act_on(&self, place: &Place) -> Result<bool> {
        self.may("patch", place, "status").await
    }

    /// Those of the namespaces in which they may list the resource.
    pub async fn listable(&self, resource: &Resource, namespaces: BTreeSet<String>) -> Result<BTreeSet<String>> {
        if namespaces.is_empty() || self.may("list", &resource.at("", ""), "").await? {
            return Ok(namespaces);
        }
        let ask = |it: String| async move { Ok(self.may("list", &resource.at(&it, ""), "").await?.then_some(it)) };
        each(Vec::from_iter(namespaces), ask).await.into_iter().filter_map(Result::transpose).collect()
    }
}
