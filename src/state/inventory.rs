//! What a GitSync has applied.

use super::occasion::Occasion;
use crate::model::{Digest, Key, Object, RECONFIGURE, wanted_members};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What a GitSync has applied, or is about to.
pub type Inventory = BTreeMap<Key, Entry>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub api_version: String,
    pub wave: i32,
    /// Of the content that last became healthy.
    pub digest: Option<Digest>,
    /// Of that content's pod template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Digest>,
    /// Of the template that was completed before that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_template: Option<Digest>,
    /// Of the fields that the last apply owned.
    pub print: Option<Digest>,
    /// The cluster may hold other content than `digest` says.
    pub dirty: bool,
    /// Of the content that was last about to be written, until that is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<Digest>,
    /// Other content than that has been sent since it was last healthy, so its pods may run any template.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_strayed: bool,
    /// A write of other content, or a deletion, may still be on its way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_late_write: bool,
    /// How many pods of a component have joined and not left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u32>,
    /// The actions that fire once, and have.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub provisioned: BTreeSet<String>,
    /// Of the configuration that its pods last reloaded. Until there was a reload, they have the applied commit's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loaded: Option<Digest>,
    /// It ran before it was first applied from here, and is not healthy since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

impl Entry {
    pub fn is_sent_otherwise(&self, object: &Object) -> bool {
        self.sent.is_some_and(|sent| sent != object.digest)
    }

    /// Notes that it is about to be written.
    pub fn note_sending(&mut self, object: &Object) {
        if self.is_sent_otherwise(object) {
            (self.has_strayed, self.has_late_write) = (true, true);
        }
        (self.dirty, self.sent) = (true, Some(object.digest));
    }

    pub fn note_firing(&mut self, event: &Occasion, members: Option<u32>) {
        self.members = members.or(self.members);
        self.provisioned.extend(event.mark());
        if let Occasion::Reconfigure(loaded) = event {
            self.loaded = Some(*loaded);
        }
    }

    /// What `loaded` is for a workload that does not reload. No configuration has this digest.
    pub fn nothing_loaded() -> Digest {
        Digest::of_text("nothing")
    }

    fn doubtfully_loaded() -> Digest {
        Digest::of_text("in doubt")
    }

    /// Its pods may come to have any configuration, so each reloads even if the commit is reverted.
    pub fn doubt_loaded(&mut self) {
        self.loaded = Some(Self::doubtfully_loaded());
    }

    /// It reloads with the next commit, if that has it reload at all.
    pub fn forget_loaded(&mut self) {
        self.loaded = self.loaded.filter(|it| *it == Self::doubtfully_loaded()).or(Some(Self::nothing_loaded()));
    }

    pub fn settle(&mut self, object: &Object) {
        if self.template != object.template_digest() {
            self.earlier_template = self.template;
        }
        (self.digest, self.template) = (Some(object.digest), object.template_digest());
        (self.dirty, self.adopted, self.sent, self.has_strayed, self.has_late_write) = Default::default();
        self.loaded = self.loaded.filter(|_| object.component.as_ref().is_some_and(|it| it.has(RECONFIGURE)));
        // Only a memberJoin makes an added pod a member, if there is one.
        self.members = object.component.as_ref().and_then(|binding| match (self.members, wanted_members(object)) {
            (Some(members), Some(wanted)) if wanted > members && binding.has("memberJoin") => Some(members),
            (Some(members), Some(wanted)) if wanted < members && binding.has("memberLeave") => Some(members),
            (members, wanted) => wanted.or(members),
        });
        (self.api_version, self.wave) = (object.api_version().into(), object.wave());
    }
}
