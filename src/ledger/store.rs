//! Reading and writing one queue's head and inventory.
//!
//! The inventory is immutable pages plus an overlay of changes in the head, so one write moves both.

use super::encoding::{decode, encode};
use super::{Anchor, Head, Records, Restored, unreadable};
use crate::api::{GIT_SYNC_LABEL, Record};
use crate::cluster::{Cluster, Error, Place, Resource, Result};
use crate::json::{Json, to_json};
use crate::object::Key;
use crate::plan::{Entry, Inventory};

use futures::future::try_join_all;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// With names of the greatest length and no likeness, a page still fits in an object.
const PAGE_ENTRIES: usize = 2500;
const OVERLAY_ENTRIES: usize = 300;
const RECORDS_A_PACK: u64 = 200;
const PAGE_LABEL: &str = "lockstep.dev/page-of";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Root {
    /// The writer's Lease.
    holder: String,
    /// Tells this writer's own lost answers from a successor's writes.
    session: u64,
    /// The UID and `metadata.generation` of the object that this was written to. A copy that is put back has others.
    uid: String,
    writes: i64,
    generation: u64,
    pages: Vec<String>,
    /// `None` removes an entry of the pages.
    overlay: BTreeMap<Key, Option<Entry>>,
    head: Head,
}

/// A ledger as it was read.
#[derive(Default)]
pub struct Stored {
    root: Root,
    /// The head's resource version; empty if there is no head yet.
    version: String,
    pub inventory: Inventory,
}

/// A ledger that this process writes.
pub struct Ledger {
    cluster: Cluster,
    namespace: String,
    name: String,
    pub head: Head,
    inventory: Inventory,
    /// Its `head` is as last written.
    root: Root,
    version: String,
    unsaved: bool,
    /// Is told of each record once it is an object.
    pub on_record: Box<dyn Fn(&Record) + Send + Sync>,
}

fn head_place(namespace: &str, name: &str) -> Place {
    Resource::LEDGER.at(namespace, &format!("head.{name}"))
}

impl Root {
    fn is_restored(&self, object: &Value) -> bool {
        let generation = object.int("metadata.generation").unwrap_or(0);
        match self.writes {
            // Without a count: no head is made with objects applied already.
            0 => generation == 1 && self.head.applied.is_some() && !(self.overlay.is_empty() && self.pages.is_empty()),
            writes => writes != generation || !(self.uid.is_empty() || self.uid == object.uid()),
        }
    }

    fn note_object(&mut self, object: &Value) {
        (self.uid, self.writes) = (object.uid().into(), object.int("metadata.generation").unwrap_or(0));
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

    pub fn holder(&self) -> &str {
        &self.root.holder
    }

    pub fn head(&self) -> &Head {
        &self.root.head
    }
}

impl Ledger {
    /// This process is the writer from the first save on. That fails with `Deposed` if the head has moved since `stored` was read.
    pub fn take(cluster: Cluster, namespace: &str, name: &str, stored: Stored, holder: String) -> Self {
        let Stored { root, version, inventory } = stored;
        let (head, root) = (root.head.clone(), Root { holder, session: fastrand::u64(..), ..root });
        let (namespace, name) = (namespace.into(), name.into());
        let unsaved = !version.is_empty();
        Self { cluster, namespace, name, head, inventory, root, version, unsaved, on_record: Box::new(|_| {}) }
    }

    /// A new ledger is stored with its first change, which spares a write.
    pub fn is_stored(&self) -> bool {
        !self.version.is_empty()
    }

    /// Stores it even if nothing has changed yet.
    pub async fn claim(&mut self) -> Result<()> {
        self.unsaved |= !self.is_stored();
        self.save().await
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn head_and_inventory(&mut self) -> (&mut Head, &Inventory) {
        (&mut self.head, &self.inventory)
    }

    pub fn set(&mut self, key: &Key, entry: Option<Entry>) {
        let old = match &entry {
            Some(entry) => self.inventory.insert(key.clone(), entry.clone()),
            None => self.inventory.remove(key),
        };
        if old != entry {
            self.root.overlay.insert(key.clone(), entry);
            self.unsaved = true;
        }
    }

    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.inventory.get(key).cloned() {
            edit(&mut entry);
            self.set(key, Some(entry));
        }
    }

    pub fn is_saved(&self) -> bool {
        !self.unsaved && self.head == self.root.head
    }

    /// Whether the stored head lacks nothing but which steps of the open commit are done.
    pub fn lacks_only_steps(&self) -> bool {
        let mut head = self.head.clone();
        if let Some((open, stored)) = head.open.as_mut().zip(self.root.head.open.as_ref()) {
            open.story.steps.clone_from(&stored.story.steps);
        }
        head == self.root.head
    }

    /// The sequence number of the newest record that can be read as an object.
    pub fn published(&self) -> u64 {
        self.head.sequence - self.head.outbox.len() as u64
    }

    /// Stores what has changed, then makes an object of each new record.
    pub async fn save(&mut self) -> Result<()> {
        if !self.is_saved() {
            let compacting = self.root.overlay.len() > OVERLAY_ENTRIES;
            if compacting {
                self.write_pages().await?;
            }
            self.unsaved = true;
            self.root.head.clone_from(&self.head);
            self.write_head().await?;
            self.unsaved = false;
            if compacting {
                self.delete_old_pages().await?;
            }
        }
        for record in &self.head.outbox {
            if !self.records().create(to_json(record)).await? {
                self.rejoin().await?;
                return Box::pin(self.save()).await;
            }
        }
        // The stored head keeps them until its next write. Creating one again is harmless.
        self.head.outbox.drain(..).for_each(|record| (self.on_record)(&record));
        self.root.head.outbox.clear();
        Ok(())
    }

    /// The cluster has records that this head does not know, so the head is an old one. Its chain goes on after theirs.
    async fn rejoin(&mut self) -> Result<()> {
        let stored = self.records().specs(self.published() + 1..=self.head.sequence).await?;
        (self.head.sequence, self.head.hash) = self.records().end_of_chain().await?;
        for record in std::mem::take(&mut self.head.outbox) {
            if stored.iter().all(|spec| spec.text("hash") != record.hash) {
                self.head.append_aside(&self.name, record);
            }
        }
        self.head.restored = Some(Restored::Unexamined);
        Ok(())
    }

    /// For a writer that takes over. `shown` is the newest record by the GitSync's status, which never leads the head.
    pub async fn notice_later_records(&mut self, shown: u64) -> Result<()> {
        let next = self.head.sequence + 1;
        if self.is_stored() && (shown >= next || self.head.restored.is_some()) {
            if !self.records().specs(next..=next).await?.is_empty() {
                return self.rejoin().await;
            }
            if shown >= next {
                self.head.restored = Some(Restored::Unexamined);
            }
        }
        Ok(())
    }

    pub fn records(&self) -> Records<'_> {
        Records { cluster: &self.cluster, namespace: &self.namespace, git_sync: &self.name }
    }

    /// Puts the oldest records into a pack, up to this one at most, and deletes their own objects.
    pub async fn pack(&mut self, last: u64) -> Result<()> {
        let first = self.head.packed.max(self.head.expired.sequence) + 1;
        let last = last.min(first + RECORDS_A_PACK - 1);
        self.records().pack(&self.records().specs(first..=last).await?).await?;
        self.head.packed = last;
        self.save().await?;
        self.records().delete_up_to(last).await
    }

    /// Takes the records up to this one out of the cluster. The head keeps its hash, so that the rest can be verified.
    pub async fn expire(&mut self, last: u64) -> Result<()> {
        let next = self.records().read(last + 1..=last + 1).await?.pop();
        // What was removed by hand stays for `verify` to find.
        let Some(next) = next else { return Ok(()) };
        self.head.expired = Anchor { sequence: last, hash: next.previous };
        self.save().await?;
        self.records().delete_packs_up_to(last).await?;
        self.records().delete_up_to(last).await
    }

    fn object(&self, place: &Place, data: &impl Serialize) -> Value {
        let mut object = place.manifest();
        object.put("metadata.labels", GIT_SYNC_LABEL, self.name.as_str());
        object.set("spec", encode(data));
        object
    }

    async fn write_head(&mut self) -> Result<()> {
        let place = head_place(&self.namespace, &self.name);
        loop {
            self.root.writes += 1;
            let mut object = self.object(&place, &self.root);
            self.root.writes -= 1;
            let written = if self.version.is_empty() {
                self.cluster.create(&place, &object).await
            } else {
                object.set("metadata.resourceVersion", self.version.as_str());
                // With no managers on record, the API server does not work out who owns each field.
                object.set("metadata.managedFields", serde_json::json!([{}]));
                self.cluster.replace(&place, &object).await
            };
            match written {
                Ok(written) => {
                    self.version = written.version().into();
                    self.root.note_object(&written);
                    return Ok(());
                }
                Err(error) if error.is_conflict() || (error.is_not_found() && !self.version.is_empty()) => {
                    let now = Stored::read_head(&self.cluster, &self.namespace, &self.name).await?;
                    match now.root.session == self.root.session {
                        true if now.version != self.version => {
                            (self.version, self.root.uid, self.root.writes) =
                                (now.version, now.root.uid, now.root.writes)
                        }
                        false if now.version != self.version => return Err(Error::Deposed),
                        _ => return Err(error),
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn write_pages(&mut self) -> Result<()> {
        let generation = self.root.generation + 1;
        let entries: Vec<_> = self.inventory.iter().collect();
        let write = async |page: &[(&Key, &Entry)]| {
            let name = format!("page.{}.{generation}-{:08x}", self.name, fastrand::u32(..));
            let place = Resource::LEDGER.at(&self.namespace, &name);
            let mut object = self.object(&place, &page);
            object.put("metadata.labels", PAGE_LABEL, self.name.as_str());
            self.cluster.create_or_adopt(&place, &object).await.map(|_| name)
        };
        let mut writes = Vec::new();
        for page in entries.chunks(PAGE_ENTRIES) {
            writes.push(write(page));
        }
        self.root.pages = try_join_all(writes).await?;
        self.root.generation = generation;
        self.root.overlay.clear();
        self.unsaved = true;
        Ok(())
    }

    /// Only earlier generations go, so a writer that was deposed meanwhile cannot touch its successor's pages.
    async fn delete_old_pages(&self) -> Result<()> {
        let selector = format!("{PAGE_LABEL}={}", self.name);
        for page in self.cluster.list_metadata(&Resource::LEDGER, &self.namespace, &selector).await? {
            let generation = page.name().rsplit('.').next().and_then(|end| end.split('-').next()?.parse::<u64>().ok());
            if generation.is_some_and(|generation| generation < self.root.generation) {
                self.cluster.delete(&Resource::LEDGER.at(&self.namespace, page.name()), page.uid()).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
