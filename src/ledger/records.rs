//! The hash chain of CommitRecords.

use super::{check_format, unreadable};
use crate::api::{GIT_SYNC_LABEL, Record};
use crate::destination::{Cluster, Destination, Place, Resource, Result};
use crate::model::{Json, to_json};
use crate::state::Head;
use crate::state::chain::{check_chain, sequence};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;
use std::ops::RangeInclusive;

const COMMIT_LABEL: &str = "lockstep.dev/commit";

/// One GitSync's records in the cluster. A *spec* is a record as it is stored, with whatever fields a later release adds.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub git_sync: &'a str,
}

pub fn parse(spec: &Value) -> Result<Record> {
    let name = format!("record {}", sequence(spec));
    check_format(&name, spec.int("format").and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX))?;
    Record::deserialize(spec).map_err(|error| unreadable(&name, error))
}

impl<'a> Records<'a> {
    pub fn of(destination: &'a Destination) -> Self {
        Self { cluster: &destination.own, namespace: &destination.config.namespace, git_sync: &destination.config.name }
    }

    fn place(&self, sequence: u64) -> Place {
        Resource::COMMIT_RECORD.at(self.namespace, &format!("{}-{sequence:06}", self.git_sync))
    }

    fn selector(&self) -> String {
        format!("{GIT_SYNC_LABEL}={}", self.git_sync)
    }

    /// Returns false if another record has its number.
    pub async fn create(&self, spec: Value) -> Result<bool> {
        let place = self.place(sequence(&spec));
        let mut object = place.manifest();
        object.put("metadata.labels", GIT_SYNC_LABEL, self.git_sync);
        object.put("metadata.labels", COMMIT_LABEL, spec.text("commit"));
        object.set("spec", spec);
        Ok(self.cluster.create_or_adopt(&place, &object).await?.at("spec.hash") == object.at("spec.hash"))
    }

    /// Oldest first.
    async fn list(&self, selector: &str) -> Result<Vec<Value>> {
        let objects = self.cluster.list(&Resource::COMMIT_RECORD, self.namespace, selector).await?;
        let mut specs: Vec<_> = objects.into_iter().map(|mut object| object["spec"].take()).collect();
        specs.sort_by_key(sequence);
        Ok(specs)
    }

    /// The packed ones too. A record that is being packed is read first where it leaves, and then where it goes.
    async fn with_packed(
        &self,
        mut specs: Vec<Value>,
        wanted: RangeInclusive<u64>,
        commit: Option<&str>,
    ) -> Result<Vec<Value>> {
        specs.extend(self.packed(wanted, |spec| commit.is_none_or(|id| spec["commit"] == id)).await?);
        specs.sort_by_key(sequence);
        specs.dedup();
        Ok(specs)
    }

    /// Those that have expired are left out.
    pub async fn specs(&self, range: RangeInclusive<u64>) -> Result<Vec<Value>> {
        let read = async |sequence| self.cluster.get(&self.place(sequence)).await;
        let objects = try_join_all(range.clone().map(read)).await?;
        let is_whole = objects.iter().all(Option::is_some);
        let specs = objects.into_iter().flatten().map(|mut object| object["spec"].take()).collect();
        if is_whole { Ok(specs) } else { self.with_packed(specs, range, None).await }
    }

    async fn all_specs(&self) -> Result<Vec<Value>> {
        self.with_packed(self.list(&self.selector()).await?, 0..=u64::MAX, None).await
    }

    pub async fn all(&self) -> Result<Vec<Record>> {
        self.all_specs().await?.iter().map(parse).collect()
    }

    /// The packs are searched only if the commit has no record outside them.
    pub async fn of_commit(&self, id: &str) -> Result<Vec<Record>> {
        let specs = self.list(&format!("{},{COMMIT_LABEL}={id}", self.selector())).await?;
        let specs = if specs.is_empty() { self.with_packed(specs, 0..=u64::MAX, Some(id)).await? } else { specs };
        specs.iter().map(parse).collect()
    }

    pub async fn read(&self, range: RangeInclusive<u64>) -> Result<Vec<Record>> {
        self.specs(range).await?.iter().map(parse).collect()
    }

    /// Where a chain whose head was lost goes on.
    pub(super) async fn end_of_chain(&self) -> Result<(u64, String)> {
        if self.cluster.list_cached(&Resource::COMMIT_RECORD, self.namespace, &self.selector()).await?.is_empty() {
            return Ok(Default::default());
        }
        let last = self.list(&self.selector()).await?.last().map(parse).transpose()?;
        Ok(last.map(|record| (record.sequence, record.hash)).unwrap_or_default())
    }

    pub(super) async fn delete_up_to(&self, last: u64) -> Result<()> {
        let listed = self.cluster.list_metadata(&Resource::COMMIT_RECORD, self.namespace, &self.selector()).await?;
        let number = |object: &Value| object.name().rsplit('-').next()?.parse::<u64>().ok();
        let old = listed.iter().filter_map(|object| Some((number(object).filter(|it| *it <= last)?, object.uid())));
        let mut deletions = Vec::new();
        for (sequence, uid) in old {
            deletions.push(async move { self.cluster.delete(&self.place(sequence), uid).await });
        }
        try_join_all(deletions).await.map(drop)
    }

    /// The records that have not expired, if their chain is whole. Otherwise, what is wrong with the first that is not.
    /// `published` is the newest that is known to have been an object.
    pub async fn verify(&self, head: &Head, published: u64) -> Result<std::result::Result<Vec<Value>, String>> {
        let mut specs = self.all_specs().await?;
        specs.retain(|spec| sequence(spec) > head.expired.sequence || sequence(spec) == 0);
        // The head keeps its last records, which a writer that died may not have made objects of.
        let stored = specs.last().map_or(0, sequence).max(published);
        specs.extend(head.outbox.iter().filter(|record| record.sequence > stored).map(to_json));
        Ok(check_chain(&specs, &head.expired, &head.end()).map(|()| specs))
    }
}
