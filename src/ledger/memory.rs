//! The operations that have run. The GitSyncs of a namespace share this memory, and nothing is ever dropped from it.

use super::{FORMAT, check_format, unreadable};
use crate::api::{GIT_SYNC_LABEL, LedgerSpec, Remembered};
use crate::cluster::{Cluster, Place, Resource, Result};
use crate::digest::Digest;
use crate::json::{Json, to_json};
use crate::object::Key;
use serde::Deserialize;
use serde_json::Value;

pub struct Memory<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

fn parse(object: &Value) -> Result<Remembered> {
    let spec = LedgerSpec::deserialize(&object["spec"]).map_err(|error| unreadable(object.name(), error))?;
    check_format(object.name(), spec.format)?;
    spec.operation.ok_or_else(|| unreadable(object.name(), "it names no operation"))
}

impl Memory<'_> {
    fn place(&self, namespace: &str, name: &str) -> Place {
        Resource::LEDGER.at(self.namespace, &format!("operation.{}", Digest::of_text(&format!("{namespace}/{name}"))))
    }

    pub async fn recall(&self, request: &Key) -> Result<Option<Remembered>> {
        self.cluster.get(&self.place(request.namespace(), request.name())).await?.as_ref().map(parse).transpose()
    }

    /// The operations that one GitSync has run or skipped.
    pub async fn of(&self, git_sync: &str) -> Result<Vec<Remembered>> {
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
