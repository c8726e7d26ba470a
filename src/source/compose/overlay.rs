//! A tree with more in it: other repositories, downloaded files, and kustomizations as another tool would edit them.

use crate::api::foreign::{Repo, Revision};
use crate::model::{CommitId, Digest, is_within, rebase, to_json};
use crate::source::git::{self, History, Listing, Submodule};
use crate::source::render::{Blobs, Outside, Tree, ask_each};
use crate::source::view::{FilePins, View};
use git2::{Oid, Repository};
use parking_lot::Mutex as Locked;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

/// Below this, each thing from outside has a place.
const MOUNTS: &str = ".remote";

pub enum Mount {
    Git { url: String, clone: Locked<Repository>, commit: CommitId },
    File(Vec<u8>),
}

/// By their paths.
pub type Mounts = BTreeMap<String, Mount>;

pub struct Overlay<'a> {
    base: &'a dyn Tree,
    url: &'a str,
    mounts: &'a Mounts,
    written: RefCell<BTreeMap<String, (Oid, Vec<u8>)>>,
    submodules: RefCell<BTreeMap<String, Rc<Vec<Submodule>>>>,
    /// What was asked for and is not mounted. Until it is, it reads as empty.
    wanted: RefCell<BTreeMap<String, Outside>>,
}

fn with_clone<T>(clone: &Locked<Repository>, commit: CommitId, read: impl FnOnce(&dyn Tree) -> T) -> T {
    read(&View { history: &History(&clone.lock(), &Default::default()), commit, pins: &FilePins::new(), moved: None })
}

impl<'a> Overlay<'a> {
    pub fn new(base: &'a dyn Tree, url: &'a str, mounts: &'a Mounts) -> git::Result<Self> {
        let (written, submodules, wanted) = Default::default();
        let overlay = Self { base, url, mounts, written, submodules, wanted };
        for (path, mount) in mounts {
            if let Mount::File(bytes) = mount {
                overlay.write(path, bytes.clone())?;
            }
        }
        Ok(overlay)
    }

    pub fn write(&self, path: &str, bytes: Vec<u8>) -> git::Result<()> {
        self.written.borrow_mut().insert(path.into(), (Oid::hash_object(git2::ObjectType::Blob, &bytes)?, bytes));
        Ok(())
    }

    pub fn into_wanted(self) -> BTreeMap<String, Outside> {
        self.wanted.into_inner()
    }

    /// Asks the tree that holds a path, with the path within that tree and the place of that tree.
    fn ask<T: Default>(&self, path: &str, ask: impl FnOnce(&dyn Tree, &str, &str) -> git::Result<T>) -> git::Result<T> {
        let within = |tree: &dyn Tree, url: &str, place: &str| {
            let (inner, known) = (rebase(path, place, ""), self.submodules.borrow().get(place).cloned());
            let submodules = known.map_or_else(|| tree.submodules().map(Rc::new), Ok)?;
            self.submodules.borrow_mut().insert(place.into(), submodules.clone());
            let Some(submodule) = submodules.iter().find(|it| is_within(&inner, &it.path)) else {
                return ask(tree, &inner, place);
            };
            let repo =
                Repo { url: submodule.url(url), revision: Revision::Fixed(submodule.commit.to_string()), secret: None };
            self.wanted.borrow_mut().insert(rebase(&submodule.path, "", place), Outside::Git(repo));
            Ok(T::default())
        };
        match self.mounts.iter().rfind(|(place, _)| is_within(path, place)) {
            Some((place, Mount::Git { url, clone, commit })) => {
                with_clone(clone, *commit, |tree| within(tree, url, place))
            }
            _ if is_within(path, MOUNTS) => Ok(T::default()),
            _ => within(self.base, self.url, ""),
        }
    }
}

impl Blobs for Overlay<'_> {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        if let Some((_, bytes)) = self.written.borrow().values().find(|(it, _)| *it == id) {
            return Ok(Some(bytes.clone()));
        }
        let mounted = self.mounts.values().find_map(|mount| match mount {
            Mount::Git { clone, commit, .. } => with_clone(clone, *commit, |tree| tree.read(id)).ok(),
            Mount::File(_) => None,
        });
        mounted.map_or_else(|| self.base.read(id), Ok)
    }
}

impl Tree for Overlay<'_> {
    fn list(&self, path: &str) -> git::Result<Listing> {
        let mut listing = self.ask(path, |tree, inner, place| {
            let listing = tree.list(inner)?;
            let placed = |name: &Arc<str>| Arc::from(rebase(name, "", place));
            Ok(match place {
                "" => listing,
                _ => Listing {
                    files: listing.files.iter().map(|(name, id)| (placed(name), *id)).collect(),
                    links: listing.links.iter().map(placed).collect(),
                    submodules: listing.submodules.iter().map(placed).collect(),
                    targets: BTreeMap::new(),
                },
            })
        })?;
        let is_shown = |name: &str| is_within(name, path) && is_within(name, MOUNTS) == is_within(path, MOUNTS);
        for (name, (id, _)) in self.written.borrow().iter().filter(|(name, _)| is_shown(name)) {
            listing.links.retain(|link| **link != **name);
            listing.files.insert(name.as_str().into(), *id);
        }
        Ok(listing)
    }

    fn has(&self, path: &str) -> git::Result<bool> {
        Ok(self.written.borrow().contains_key(path) || self.ask(path, |tree, inner, _| tree.has(inner))?)
    }

    fn among<'n>(&self, folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
        match self.written.borrow().keys().any(|name| crate::model::folder_of(name) == folder) {
            true => ask_each(self, folder, names),
            false => self.ask(folder, |tree, inner, _| tree.among(inner, names)),
        }
    }

    fn mount(&self, outside: Outside) -> Option<String> {
        let name = match &outside {
            Outside::Git(repo) => &repo.url,
            Outside::File(url) => url.split('?').next().unwrap_or_default(),
        };
        let name: String =
            name.rsplit('/').next()?.chars().filter(|it| it.is_ascii_alphanumeric() || "._-".contains(*it)).collect();
        let place = format!("{MOUNTS}/{}/{}", Digest::of(&to_json(&outside)).short(), name.trim_matches('.'));
        let place = place.trim_end_matches('/').to_string();
        self.wanted.borrow_mut().extend((!self.mounts.contains_key(&place)).then(|| (place.clone(), outside)));
        Some(place)
    }
}
