//! Reading commits and trees.

use super::Result;
use crate::model::{Commit, CommitId, Files, Time, text};
use git2::{ErrorCode, FileMode, Oid, Repository, Tree};
use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

/// How many of the commits that a merge brings in are searched for reverts and trailers.
const MERGED_COMMITS: usize = 250;

#[derive(Clone, Default)]
pub struct Listing {
    pub files: Files,
    /// The paths in `files` that are symbolic links; their blobs hold the targets.
    pub links: Vec<Arc<str>>,
    pub submodules: Vec<Arc<str>>,
    /// For each link that has been followed, the files that it leads to: each by its name through the link, and by its own.
    pub targets: BTreeMap<Arc<str>, Vec<[Arc<str>; 2]>>,
}

/// What [`History::entry`] has found. libgit2 keeps no large tree, and the root of a monorepo is one.
pub type Entries = RefCell<HashMap<(CommitId, String), Option<Oid>>>;

pub struct History<'a>(pub &'a Repository, pub &'a Entries);

impl History<'_> {
    pub fn has(&self, id: CommitId) -> bool {
        self.0.find_commit(id.0).is_ok()
    }

    /// A commit id, whole or abbreviated, or `HEAD~2` and the like in a local repository.
    pub fn resolve(&self, rev: &str) -> Option<CommitId> {
        Some(CommitId(self.0.revparse_single(rev).ok()?.peel_to_commit().ok()?.id()))
    }

    pub fn commit(&self, id: CommitId) -> Result<Commit> {
        let found = self.0.find_commit(id.0)?;
        let text = |bytes: &[u8]| text::head(&String::from_utf8_lossy(bytes), 200);
        let mut commit = Commit {
            id,
            parent: found.parent_ids().next().map(CommitId),
            subject: text(found.summary_bytes().unwrap_or_default()),
            author: format!("{} <{}>", text(found.author().name_bytes()), text(found.author().email_bytes())),
            authored_at: found.author().when().seconds(),
            committed_at: Time(jiff::Timestamp::from_second(found.time().seconds()).unwrap_or_default()),
            ids: Vec::new(),
            reverts: Vec::new(),
            fixes: Vec::new(),
        };
        commit.include(id, &String::from_utf8_lossy(found.message_bytes()));
        if found.parent_count() > 1 {
            let mut walk = self.0.revwalk()?;
            walk.hide(found.parent_id(0)?)?;
            for parent in found.parent_ids().skip(1) {
                walk.push(parent)?;
            }
            for merged in walk.take(MERGED_COMMITS) {
                let merged = self.0.find_commit(merged?)?;
                commit.include(CommitId(merged.id()), &String::from_utf8_lossy(merged.message_bytes()));
            }
        }
        Ok(commit)
    }

    pub fn signed(&self, id: CommitId) -> Option<super::Signed> {
        let (signature, payload) = self.0.extract_signature(&id.0, None).ok()?;
        Some(super::Signed { signature: signature.to_vec(), payload: payload.to_vec() })
    }

    /// The first-parent history after `base` up to `tip`, oldest first. `None` if `tip` does not descend from `base`.
    pub fn after(&self, base: Option<CommitId>, tip: CommitId) -> Result<Option<Vec<CommitId>>> {
        let mut line = Vec::new();
        let mut next = Some(tip);
        while let Some(id) = next.filter(|_| next != base) {
            line.push(id);
            next = self.0.find_commit(id.0)?.parent_ids().next().map(CommitId);
        }
        line.reverse();
        match base {
            // Merging the branch into another and pushing that moves `base` to a second parent. Nothing was lost.
            Some(base) if next.is_none() && self.contains(tip, base)? => {
                let before = line.partition_point(|id| !self.contains(*id, base).unwrap_or(true));
                Ok(Some(line.split_off(before)))
            }
            Some(_) if next.is_none() => Ok(None),
            _ => Ok(Some(line)),
        }
    }

    /// Whether `commit` is `tip` or one of its ancestors.
    pub fn contains(&self, tip: CommitId, commit: CommitId) -> Result<bool> {
        Ok(tip == commit || (self.has(commit) && self.0.graph_descendant_of(tip.0, commit.0)?))
    }

    pub fn merge_base(&self, one: CommitId, other: CommitId) -> Option<CommitId> {
        self.0.merge_base(one.0, other.0).ok().map(CommitId)
    }

    /// The id of the tree or blob at `path`, which is empty for the root.
    pub fn entry(&self, commit: CommitId, path: &str) -> Result<Option<Oid>> {
        match self.1.borrow_mut().entry((commit, path.into())) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(unknown) => Ok(*unknown.insert(self.find_entry(commit, path)?)),
        }
    }

    fn find_entry(&self, commit: CommitId, path: &str) -> Result<Option<Oid>> {
        let commit = self.0.find_commit(commit.0)?;
        if path.is_empty() {
            return Ok(Some(commit.tree_id()));
        }
        match commit.tree()?.get_path(Path::new(path)) {
            Ok(entry) => Ok(Some(entry.id())),
            Err(error) if error.code() == ErrorCode::NotFound && error.class() == git2::ErrorClass::Tree => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn mode(&self, commit: CommitId, path: &str) -> Result<i32> {
        if path.is_empty() {
            return Ok(FileMode::Tree.into());
        }
        Ok(self.0.find_commit(commit.0)?.tree()?.get_path(Path::new(path))?.filemode())
    }

    /// Those of these names that the folder at `path` has, with one reading of it.
    pub fn among<'n>(&self, commit: CommitId, path: &str, names: &[&'n str]) -> Result<Vec<&'n str>> {
        let folder = match self.entry(commit, path)?.map(|id| self.0.find_object(id, None)).transpose() {
            Err(_) if self.mode(commit, path)? == i32::from(FileMode::Commit) => None,
            found => found?,
        };
        let has = |name: &&str| folder.as_ref().and_then(|it| it.as_tree()?.get_name(name)).is_some();
        Ok(names.iter().copied().filter(has).collect())
    }

    /// Everything at or below `path`. Empty if there is no such path.
    pub fn list(&self, commit: CommitId, path: &str) -> Result<Listing> {
        self.list_like(commit, path, &Files::new())
    }

    /// The same, sharing the names that `known` has, which makes the two cheap to keep and to compare.
    pub fn list_like(&self, commit: CommitId, path: &str, known: &Files) -> Result<Listing> {
        let mut listing = Listing::default();
        let Some(id) = self.entry(commit, path)? else { return Ok(listing) };
        let mut name = if path.is_empty() { String::new() } else { format!("{path}/") };
        // Each open folder, with the length of its name and its next entry.
        let (mut folders, mut files) = (Vec::<(Tree, usize, usize)>::new(), Vec::new());
        match self.0.find_tree(id) {
            Ok(tree) => folders.push((tree, name.len(), 0)),
            Err(error) => match self.mode(commit, path)? {
                mode if mode == i32::from(FileMode::Tree) => return Err(error.into()),
                mode if mode == i32::from(FileMode::Commit) => listing.submodules.push(path.into()),
                mode => {
                    listing.links.extend((mode == i32::from(FileMode::Link)).then(|| path.into()));
                    files.push((path.into(), id));
                }
            },
        }
        // Git's order, depth first, is the order of whole paths.
        let mut known = known.keys().peekable();
        while let Some((tree, length, next)) = folders.last_mut() {
            name.truncate(*length);
            let entry = tree.get(*next).map(|entry| {
                name.push_str(&String::from_utf8_lossy(entry.name_bytes()));
                (entry.filemode(), entry.id())
            });
            *next += 1;
            match entry {
                None => drop(folders.pop()),
                Some((mode, id)) if mode == i32::from(FileMode::Tree) => {
                    name.push('/');
                    folders.push((self.0.find_tree(id)?, name.len(), 0));
                }
                Some((mode, _)) if mode == i32::from(FileMode::Commit) => listing.submodules.push(name.as_str().into()),
                Some((mode, id)) => {
                    let same = std::iter::from_fn(|| known.next_if(|it| ***it <= *name)).find(|it| ***it == *name);
                    let path = same.cloned().unwrap_or_else(|| name.as_str().into());
                    listing.links.extend((mode == i32::from(FileMode::Link)).then(|| path.clone()));
                    files.push((path, id));
                }
            }
        }
        // They are in order, so this is much faster than inserting each.
        Ok(Listing { files: files.into_iter().collect(), ..listing })
    }

    /// A blob's content, or `None` if it is larger than `limit`.
    pub fn blob(&self, id: Oid, limit: usize) -> Result<Option<Vec<u8>>> {
        if self.0.odb()?.read_header(id)?.0 > limit {
            return Ok(None);
        }
        Ok(Some(self.0.find_blob(id)?.content().to_vec()))
    }
}
