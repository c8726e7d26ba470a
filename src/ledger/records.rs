//! The hash chain of CommitRecords.

use super::{Head, check_format, unreadable};
use crate::api::{GIT_SYNC_LABEL, Record};
use crate::cluster::{Cluster, Place, Resource, Result};
use crate::digest::sha256;
use crate::json::{Json, to_json};
use serde::Deserialize;
use serde_json::Value;

fn place(namespace: &str, git_sync: &str, sequence: u64) -> Place {
    Resource::COMMIT_RECORD.at(namespace, &format!("{git_sync}-{sequence:06}"))
}

/// Over the spec as stored, so that it holds whatever fields a later release adds to the type.
pub(super) fn hash(spec: &Value) -> String {
    let mut spec = spec.clone();
    spec.unset("hash");
    sha256(&spec)
}

pub(super) async fn create(cluster: &Cluster, namespace: &str, record: &Record) -> Result<()> {
    let place = place(namespace, &record.git_sync, record.sequence);
    let mut object = place.manifest();
    object.put("metadata.labels", GIT_SYNC_LABEL, record.git_sync.as_str());
    object.set("spec", to_json(record));
    cluster.create_or_adopt(&place, &object).await.map(drop)
}

async fn list(cluster: &Cluster, namespace: &str, git_sync: &str) -> Result<Vec<Value>> {
    let mut objects =
        cluster.list(&Resource::COMMIT_RECORD, namespace, &format!("{GIT_SYNC_LABEL}={git_sync}")).await?;
    objects.sort_by_key(|object| object.int("spec.sequence"));
    Ok(objects)
}

fn parse(object: &Value) -> Result<Record> {
    check_format(object.name(), object.int("spec.format").and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX))?;
    Record::deserialize(&object["spec"]).map_err(|error| unreadable(object.name(), error))
}

/// Oldest first. `range` picks them by sequence number; without it all are read.
pub async fn read_records(
    cluster: &Cluster,
    namespace: &str,
    git_sync: &str,
    range: Option<std::ops::RangeInclusive<u64>>,
) -> Result<Vec<Record>> {
    let Some(range) = range else { return list(cluster, namespace, git_sync).await?.iter().map(parse).collect() };
    let read = async |sequence| cluster.get(&place(namespace, git_sync, sequence)).await;
    futures::future::try_join_all(range.map(read)).await?.iter().flatten().map(parse).collect()
}

/// Where a chain whose head was lost goes on.
pub(super) async fn end_of_chain(cluster: &Cluster, namespace: &str, git_sync: &str) -> Result<(u64, String)> {
    let last = list(cluster, namespace, git_sync).await?.last().map(parse).transpose()?;
    Ok(last.map(|record| (record.sequence, record.hash)).unwrap_or_default())
}

/// The number of records if the chain is whole, or else what is wrong with the first that is not.
pub async fn verify(
    cluster: &Cluster,
    namespace: &str,
    git_sync: &str,
    head: &Head,
) -> Result<std::result::Result<u64, String>> {
    let mut specs: Vec<Value> = list(cluster, namespace, git_sync).await?.iter().map(|it| it["spec"].clone()).collect();
    let stored = specs.last().and_then(|spec| spec["sequence"].as_u64()).unwrap_or(0);
    specs.extend(head.outbox.iter().filter(|record| record.sequence > stored).map(to_json));
    Ok(check_chain(&specs, head))
}

fn check_chain(specs: &[Value], head: &Head) -> std::result::Result<u64, String> {
    let (mut count, mut previous) = (0, "");
    for spec in specs {
        count += 1;
        match spec["sequence"].as_u64().unwrap_or(0) {
            sequence if sequence > count => return Err(format!("record {count} was removed")),
            sequence if sequence < count => return Err(format!("a second record {sequence} was inserted")),
            _ if spec.text("hash") != hash(spec) => return Err(format!("record {count} was altered")),
            _ if spec.text("previous") != previous => return Err(format!("record {} was replaced", count - 1)),
            _ if count == head.sequence && spec.text("hash") != head.hash => {
                return Err(format!("record {count} was replaced"));
            }
            _ => previous = spec.text("hash"),
        }
    }
    if count < head.sequence { Err(format!("record {} was removed", count + 1)) } else { Ok(count) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bad_link_is_named() {
        let mut head = Head::default();
        for subject in ["one", "two", "three"] {
            head.append("shop", Record { subject: subject.into(), ..Record::default() });
        }
        let after = |tamper: fn(&mut Vec<Value>)| {
            let mut specs = head.outbox.iter().map(to_json).collect();
            tamper(&mut specs);
            check_chain(&specs, &head)
        };
        assert_eq!(after(|_| {}), Ok(3));
        assert_eq!(after(|specs| specs[1].set("subject", "2")), Err("record 2 was altered".into()));
        assert_eq!(after(|specs| drop(specs.remove(1))), Err("record 2 was removed".into()));
        assert_eq!(after(|specs| drop(specs.pop())), Err("record 3 was removed".into()));
        let forge = |specs: &mut Vec<Value>| {
            specs[1].set("subject", "2");
            let forged = hash(&specs[1]);
            specs[1].set("hash", forged);
        };
        assert_eq!(after(forge), Err("record 2 was replaced".into()));
    }
}
