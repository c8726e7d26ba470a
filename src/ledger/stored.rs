//! Reads a head and its inventory.
//!
//! The inventory is immutable pages plus an overlay of changes in the head, so one write moves both.

use super::encoding::decode;
use super::records::Records;
use super::unreadable;
use crate::destination::{Cluster, Error, Place, Resource, Result};
use crate::model::{Json, Key, View};
use crate::state::{Entry, Head, Inventory, Restored};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Root {
    /// The writer's Lease.
    pub(super) holder: String,
    /// Tells this writer's own lost answers from a successor's writes.
    pub(super) session: u64,
    /// The UID and `metadata.generation` of the object that this was written to. A copy that is put back has others.
    pub(super) uid: String,
    pub(super) writes: i64,
    pub(super) generation: u64,
    pub(super) pages: Vec<String>,
    /// `None` removes an entry of the pages.
    pub(super) overlay: BTreeMap<Key, Option<Entry>>,
    pub(super) head: Head,
}

/// A ledger as it was read.
#[derive(Default)]
pub struct Stored {
    pub(super) root: Root,
    /// The head's resource version; empty if there is no head yet.
    pub(super) version: String,
    pub inventory: Inventory,
}

pub(super) fn head_place(namespace: &str, name: &str) -> Place {
    Resource::LEDGER.at(namespace, &format!("head.{name}"))
}

impl Root {
    pub(super) fn is_restored(&self, object: &Value) -> bool {
        let generation = object.meta().generation().unwrap_or(0);
        match self.writes {
            // Without a count: no head is made with objects applied already.
            0 => generation == 1 && self.head.applied.is_some() && !(self.overlay.is_empty() && self.pages.is_empty()),
            writes => writes != generation || !(self.uid.is_empty() || self.uid == object.uid()),
        }
    }

    pub(super) fn note_object(&mut self, object: &Value) {
        (self.uid, self.writes) = (object.uid().into(), object.meta().generation().unwrap_or(0));
    }
}

impl Stored {
    /// The head alone, without the inventory.
    pub async fn read_head(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let Some(object) = cluster.get(&head_place(namespace, name)).await? else { return Ok(Self::default()) };
        let mut root: Root = decode(&object)?;
        if root.is_restored(&object) {
            (root.head.restored, root.session) = (Some(Restored::Unexamined), 0);
        }
        root.note_object(&object);
        Ok(Self { root, version: object.version().into(), inventory: Inventory::new() })
    }

    pub async fn read(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let mut stored = Self::read_head(cluster, namespace, name).await?;
        for page in &stored.root.pages {
            match cluster.get(&Resource::LEDGER.at(namespace, page)).await? {
                Some(object) => stored.inventory.extend(decode::<Vec<(Key, Entry)>>(&object)?),
                None if Self::read_head(cluster, namespace, name).await?.version != stored.version => {
                    return Err(Error::Unavailable("the ledger moved while it was read".into()));
                }
                None => return Err(unreadable(page, "it is missing; restore it from a backup")),
            }
        }
        for (key, entry) in &stored.root.overlay {
            match entry {
                Some(entry) => stored.inventory.insert(key.clone(), entry.clone()),
                None => stored.inventory.remove(key),
            };
        }
        Ok(stored)
    }

    /// For a writer. Where the head was lost, the chain goes on from the records that are left.
    pub async fn read_to_continue(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let mut stored = Self::read(cluster, namespace, name).await?;
        if stored.version.is_empty() {
            let head = &mut stored.root.head;
            (head.sequence, head.hash) = Records { cluster, namespace, git_sync: name }.end_of_chain().await?;
        }
        Ok(stored)
    }

    /// Stands in for one that cannot be read, of which only the number of its records is known.
    pub fn ending_at(sequence: u64) -> Self {
        Self { root: Root { head: Head { sequence, ..Head::default() }, ..Root::default() }, ..Self::default() }
    }

    pub fn holder(&self) -> &str {
        &self.root.holder
    }

    pub fn head(&self) -> &Head {
        &self.root.head
    }
}
