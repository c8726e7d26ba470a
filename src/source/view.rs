//! A commit with its pinned files.

use super::git::{self, History, Listing};
use super::render::{self, Blobs, Tree};
use crate::model::{CommitId, is_within};
use git2::Oid;
use std::collections::BTreeMap;

pub type FilePins = BTreeMap<String, CommitId>;

pub struct View<'a> {
    pub history: &'a History<'a>,
    pub commit: CommitId,
    pub pins: &'a FilePins,
}

impl Blobs for View<'_> {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        self.history.read(id)
    }
}

impl Tree for View<'_> {
    fn list(&self, path: &str) -> git::Result<Listing> {
        let mut listing = self.history.list(self.commit, path)?;
        for (pinned, from) in self.pins.iter().filter(|(pinned, _)| is_within(pinned, path) || is_within(path, pinned))
        {
            let new = self.history.list(*from, if pinned.len() > path.len() { pinned } else { path })?;
            listing.files.retain(|file, _| !is_within(file, pinned));
            listing.links.retain(|file| !is_within(file, pinned));
            listing.submodules.retain(|file| !is_within(file, pinned));
            listing.submodules.extend(new.submodules);
            listing.files.extend(new.files);
            listing.links.extend(new.links);
        }
        Ok(listing)
    }

    fn among<'n>(&self, folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
        if self.pins.is_empty() {
            self.history.among(self.commit, folder, names)
        } else {
            render::ask_each(self, folder, names)
        }
    }

    fn has(&self, path: &str) -> git::Result<bool> {
        let from =
            self.pins.iter().rev().find(|(pinned, _)| is_within(path, pinned)).map_or(self.commit, |(_, from)| *from);
        Ok(self.history.entry(from, path)?.is_some())
    }
}
