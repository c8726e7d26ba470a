//! A commit with its pinned files.

use super::git::{self, History, Listing};
use super::render::{self, Blobs, Tree};
use crate::model::{CommitId, FolderMove, is_within, rebase};
use git2::Oid;
use std::collections::BTreeMap;
use std::sync::Arc;

pub type FilePins = BTreeMap<String, CommitId>;

pub struct View<'a> {
    pub history: &'a History<'a>,
    pub commit: CommitId,
    pub pins: &'a FilePins,
    /// A pinned file keeps its place in the folder, where that is not the same in both commits.
    pub moved: Option<&'a FolderMove>,
}

/// A file or folder that is taken from another commit.
struct Graft {
    here: String,
    from: CommitId,
    there: String,
}

impl View<'_> {
    /// A later one wins over an earlier.
    fn grafts(&self) -> git::Result<Vec<Graft>> {
        let mut grafts = Vec::new();
        for (pinned, &from) in self.pins {
            let (mut here, mut there) = (pinned.clone(), pinned.clone());
            if let Some(moved @ FolderMove { old, new }) = self.moved {
                let folder =
                    |commit| git::Result::Ok(if self.history.entry(commit, new)?.is_some() { new } else { old });
                let (own, theirs) = (folder(self.commit)?, folder(from)?);
                if let Some(named) = moved.folder_of(pinned).filter(|_| own != theirs) {
                    (here, there) = (rebase(pinned, named, own), rebase(pinned, named, theirs));
                }
            }
            grafts.push(Graft { here, from, there });
        }

        Ok(grafts)
    }
}

impl Blobs for View<'_> {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        self.history.read(id)
    }
}

impl Tree for View<'_> {
    fn list(&self, path: &str) -> git::Result<Listing> {
        let mut listing = self.history.list(self.commit, path)?;
        for Graft { here, from, there } in
            self.grafts()?.iter().filter(|it| is_within(&it.here, path) || is_within(path, &it.here))
        {
            let new =
                self.history.list(*from, &rebase(if here.len() > path.len() { here } else { path }, here, there))?;
            let bring = |file: Arc<str>| rebase(&file, there, here).into();
            listing.files.retain(|file, _| !is_within(file, here));
            listing.links.retain(|file| !is_within(file, here));
            listing.submodules.retain(|file| !is_within(file, here));
            listing.submodules.extend(new.submodules.into_iter().map(bring));
            listing.files.extend(new.files.into_iter().map(|(file, id)| (bring(file), id)));
            listing.links.extend(new.links.into_iter().map(bring));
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

    fn submodules(&self) -> git::Result<Vec<git::Submodule>> {
        let mut all = self.history.submodules(self.pins.get(".gitmodules").copied().unwrap_or(self.commit))?;
        for submodule in &mut all {
            if let Some(from) = self.pins.get(&submodule.path) {
                submodule.commit = self.history.entry(*from, &submodule.path)?.map_or(submodule.commit, CommitId);
            }
        }
        Ok(all)
    }

    fn has(&self, path: &str) -> git::Result<bool> {
        let entry = match self.grafts()?.iter().rfind(|it| is_within(path, &it.here)) {
            Some(Graft { here, from, there }) => self.history.entry(*from, &rebase(path, here, there)),
            None => self.history.entry(self.commit, path),
        };
        Ok(entry?.is_some())
    }
}
