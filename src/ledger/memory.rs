//! The operations that have run. The GitSyncs of a namespace share this memory, and nothing is ever dropped from it.

use super::{check_format, unreadable};
use crate::api::{GIT_SYNC_LABEL, LedgerSpec, Remembered};
use crate::destination::{Cluster, Destination, Place, Resource, Result, each};
use crate::model::{Digest, Json, Key, to_json};
use crate::state::chain::FORMAT;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

pub struct Memory<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

/// Of the object that remembers a request. Another spelling would have every finished operation run again.
pub(super) fn name_of(namespace: &str, name: &str) -> String {
    format!("operation.{}", Digest::of_text(&format!("{namespace}/{name}")))
}

fn parse(object: &Value) -> Result<Remembered> {
    let spec = LedgerSpec::deserialize(&object["spec"]).map_err(|error| unreadable(object.name(), error))?;
    check_format(object.name(), spec.format)?;
    spec.operation.ok_or_else(|| unreadable(object.name(), "it names no operation"))
}

impl<'a> Memory<'a> {
    pub fn of(destination: &'a Destination) -> Self {
        Self { cluster: &destination.own, namespace: &destination.config.namespace }
    }

    fn place(&self, namespace: &str, name: &str) -> Place {
        Resource::LEDGER.at(self.namespace, &name_of(namespace, name))
    }

    pub async fn recall(&self, request: &Key) -> Result<Option<Remembered>> {
        self.cluster.get(&self.place(request.namespace(), request.name())).await?.as_ref().map(parse).transpose()
    }

    pub async fn recall_all(&self, requests: Vec<Key>) -> Result<BTreeMap<Key, Remembered>> {
        let recall = |key: Key| async move { self.recall(&key).await.map(|found| found.map(|it| (key, it))) };
        each(requests, recall).await.into_iter().filter_map(Result::transpose).collect()
    }

    /// The operations that one GitSync has run or skipped.
    pub async fn run_by(&self, git_sync: &str) -> Result<Vec<Remembered>> {
        let listed = self.cluster.list(&Resource::LEDGER, self.namespace, &format!("!{GIT_SYNC_LABEL}")).await?;
        listed.iter().map(parse).filter(|it| it.as_ref().map_or(true, |it| it.git_sync == git_sync)).collect()
    }

    /// Stores `new`, unless the operation is finished or `may_replace` protects what is there. Returns what stands.
    pub async fn note(&self, new: Remembered, may_replace: impl Fn(&Remembered) -> bool) -> Result<Remembered> {
        let place = self.place(&new.namespace, &new.name);
        let spec = to_json(&LedgerSpec { format: FORMAT, data: String::new(), operation: Some(new.clone()) });
        let mut object = place.manifest();
        object.set("spec", spec.clone());
        let mut object = self.cluster.create_or_adopt(&place, &object).await?;
        let old = parse(&object)?;
        if old == new || old.state.is_finished() || !may_replace(&old) {
            return Ok(old);
        }
        object.set("spec", spec);
        self.cluster.replace(&place, &object).await.map(|_| new)
    }
}
