//! Writes one queue's head, inventory and records.

#[cfg(test)]
mod tests;

use super::encoding::encode;
use super::memory::Memory;
use super::records::Records;
use super::stored::{Root, Stored, head_place};
use crate::api::{Fate, GIT_SYNC_LABEL, Record, Remembered};
use crate::destination::{Cluster, Destination, Error, Place, Resource, Result};
use crate::model::{CommitId, Json, Key, to_json};
use crate::queue::{Effect, Event, Link, Queue};
use crate::state::chain::Anchor;
use crate::state::{Entry, Head, Inventory};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::Value;

/// With names of the greatest length and no likeness, a page still fits in an object.
const PAGE_ENTRIES: usize = 2500;
const OVERLAY_ENTRIES: usize = 300;
const RECORDS_A_PACK: u64 = 200;
const PAGE_LABEL: &str = "lockstep.dev/page-of";

/// A ledger that this process writes.
pub struct Ledger {
    cluster: Cluster,
    namespace: String,
    name: String,
    queue: Queue,
    /// Those that are not the ledger's own to carry out.
    effects: Vec<Effect>,
    /// Its `head` is as last written.
    root: Root,
    version: String,
    unsaved: bool,
    /// Is told of each record once it is an object.
    pub on_record: Box<dyn Fn(&Record) + Send + Sync>,
}

impl Ledger {
    /// This process is the writer from the first save on. That fails with `Deposed` if the head has moved since `stored` was read.
    pub fn take(destination: &Destination, stored: Stored, holder: String) -> Self {
        let (Stored { root, version, inventory }, Destination { own, config, .. }) = (stored, destination);
        Self {
            cluster: own.clone(),
            namespace: config.namespace.clone(),
            name: config.name.clone(),
            queue: Queue::new(config.clone(), root.head.clone(), inventory),
            effects: Vec::new(),
            root: Root { holder, session: own.ambient.random(), ..root },
            unsaved: !version.is_empty(),
            version,
            on_record: Box::new(|_| {}),
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn head(&self) -> &Head {
        self.queue.head()
    }

    /// What comes of it is stored with the next [`Self::save`].
    pub fn tell(&mut self, event: Event) {
        for effect in self.queue.handle(event, self.cluster.now()) {
            match effect {
                Effect::Entry(key, entry) => {
                    self.root.overlay.insert(key, entry);
                    self.unsaved = true;
                }
                other => self.effects.push(other),
            }
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// What this GitSync would have the memory say of an operation.
    pub fn memo(&self, request: &Key, state: Fate, commit: CommitId) -> Remembered {
        let run = self.head().operations.get(request).map(|operation| operation.run.id.clone()).unwrap_or_default();
        let (namespace, name, git_sync) = (request.namespace().into(), request.name().into(), self.name.clone());
        Remembered { namespace, name, state, git_sync, commit: commit.to_string(), run, at: self.cluster.now() }
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory { cluster: &self.cluster, namespace: &self.namespace }
    }

    /// A person's word, which stands unless the operation is finished already.
    pub async fn remember_as_skipped(&self, request: &Key, commit: CommitId) -> Result<()> {
        self.memory().note(self.memo(request, Fate::Skipped, commit), |_| true).await.map(drop)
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
        self.queue.inventory()
    }

    pub fn is_saved(&self) -> bool {
        !self.unsaved && *self.head() == self.root.head
    }

    /// The requests that were taken up. It names none while anything is unsaved.
    pub fn handled(&self) -> &[String] {
        if self.is_saved() { &self.head().handled } else { &[] }
    }

    /// Whether the stored head lacks nothing but which steps of the open commit are done.
    pub fn lacks_only_steps(&self) -> bool {
        let mut head = self.head().clone();
        if let Some((open, stored)) = head.open.as_mut().zip(self.root.head.open.as_ref()) {
            open.story.steps.clone_from(&stored.story.steps);
            open.story.identities.clone_from(&stored.story.identities);
        }
        head == self.root.head
    }

    /// The sequence number of the newest record that can be read as an object.
    pub fn published(&self) -> u64 {
        self.head().sequence - self.head().outbox.len() as u64
    }

    /// Stores what has changed, then makes an object of each new record.
    pub async fn save(&mut self) -> Result<()> {
        if !self.is_saved() {
            let compacting = self.root.overlay.len() > OVERLAY_ENTRIES;
            if compacting {
                self.write_pages().await?;
            }
            self.unsaved = true;
            self.root.head.clone_from(self.queue.head());
            self.write_head().await?;
            self.unsaved = false;
            if compacting {
                self.delete_old_pages().await?;
            }
        }
        for record in &self.head().outbox {
            if !self.records().create(to_json(record)).await? {
                self.rejoin().await?;
                return Box::pin(self.save()).await;
            }
        }
        // The stored head keeps them until its next write. Creating one again is harmless.
        self.head().outbox.iter().for_each(&self.on_record);
        self.tell(Event::Chain(Link::Published));
        self.root.head.outbox.clear();
        Ok(())
    }

    /// The cluster has records that this head does not know, so the head is an old one. Its chain goes on after theirs.
    async fn rejoin(&mut self) -> Result<()> {
        let stored = self.records().specs(self.published() + 1..=self.head().sequence).await?;
        let (sequence, hash) = self.records().end_of_chain().await?;
        let stored = stored.iter().map(|spec| spec.text("hash").into()).collect();
        self.tell(Event::Chain(Link::Outrun(Anchor { sequence, hash }, stored)));
        Ok(())
    }

    /// For a writer that takes over. `shown` is the newest record by the GitSync's status, which never leads the head.
    pub async fn notice_later_records(&mut self, shown: u64) -> Result<()> {
        let next = self.head().sequence + 1;
        if self.is_stored() && (shown >= next || self.head().restored.is_some()) {
            if !self.records().specs(next..=next).await?.is_empty() {
                return self.rejoin().await;
            }
            if shown >= next {
                self.tell(Event::Chain(Link::Forgotten));
            }
        }
        Ok(())
    }

    pub fn records(&self) -> Records<'_> {
        Records { cluster: &self.cluster, namespace: &self.namespace, git_sync: &self.name }
    }

    /// Puts the oldest records into a pack, up to this one at most, and deletes their own objects.
    pub async fn pack(&mut self, last: u64) -> Result<()> {
        let first = self.head().packed.max(self.head().expired.sequence) + 1;
        let last = last.min(first + RECORDS_A_PACK - 1);
        self.records().pack(&self.records().specs(first..=last).await?).await?;
        self.tell(Event::Chain(Link::Packed(last)));
        self.save().await?;
        self.records().delete_up_to(last).await
    }

    /// Takes the records up to this one out of the cluster. The head keeps its hash, so that the rest can be verified.
    pub async fn expire(&mut self, last: u64) -> Result<()> {
        let next = self.records().read(last + 1..=last + 1).await?.pop();
        // What was removed by hand stays for `verify` to find.
        let Some(next) = next else { return Ok(()) };
        self.tell(Event::Chain(Link::Expired(Anchor { sequence: last, hash: next.previous })));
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
        let entries: Vec<_> = self.queue.inventory().iter().collect();
        let write = async |page: &[(&Key, &Entry)]| {
            let name = format!("page.{}.{generation}-{:08x}", self.name, self.cluster.ambient.random() >> 32);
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
