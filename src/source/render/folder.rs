//! A folder or a file on disk, presented as a tree.

use super::build::Tree;
use super::{Blobs, MAX_FILE_BYTES, links, unread};
use crate::model::{Digest, is_ignore_file};
use crate::source::git::{self, Listing};
use git2::Oid;
use parking_lot::Mutex as Locked;
use std::collections::HashMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub struct Folder {
    pub listing: Listing,
    paths: HashMap<Oid, PathBuf>,
}

impl Folder {
    /// Files are named as `root` leads to them, so that an editor can open what an error names.
    pub fn add(&mut self, root: &Path) -> io::Result<()> {
        let is_wanted = |name: &str| !name.starts_with('.') || is_ignore_file(name) || unread::is_overrides(name);
        self.walk(root, is_wanted, Some(&Disk::around(root)?.0.root))
    }

    /// Links are followed if they stay within `repository`.
    fn walk(&mut self, root: &Path, is_wanted: fn(&str) -> bool, repository: Option<&Path>) -> io::Result<()> {
        let mut unread = vec![(root.to_owned(), fs::metadata(root)?.file_type(), 0)];
        while let Some((path, mut kind, mut hops)) = unread.pop() {
            if kind.is_symlink()
                && hops < links::MAX_HOPS
                && let Some(target) = repository.and_then(|repository| target_of(&path, repository))
            {
                (kind, hops) = (fs::metadata(target)?.file_type(), hops + 1);
            }
            if kind.is_dir() {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    if is_wanted(&entry.file_name().to_string_lossy()) {
                        unread.push((entry.path(), entry.file_type()?, hops));
                    }
                }
                continue;
            }
            // Reading a pipe or a device might never end.
            if !kind.is_file() && !kind.is_symlink() && path != root {
                continue;
            }
            let name: Arc<str> = path.to_string_lossy().into();
            // A folder is read once, so an id has only to tell its files apart.
            let id = Oid::from_str(&format!("{}00000000", Digest::of_text(&name))).map_err(io::Error::other)?;
            if kind.is_symlink() {
                self.listing.links.push(name.clone());
            }
            self.listing.files.insert(name, id);
            self.paths.insert(id, path);
        }
        Ok(())
    }
}

fn target_of(link: &Path, repository: &Path) -> Option<PathBuf> {
    let (target, folder) = (link.canonicalize().ok()?, link.parent()?.canonicalize().ok()?);
    (target.starts_with(repository) && !folder.starts_with(&target)).then_some(target)
}

impl Blobs for Folder {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        self.paths.get(&id).map_or(Ok(None), |path| read_file(path))
    }
}

fn read_file(path: &Path) -> git::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| git::Error::Refused(format!("cannot read {}: {error}", path.display())))?;
    Ok((bytes.len() <= MAX_FILE_BYTES).then_some(bytes))
}

/// The repository that a folder on disk is in, for a build that reaches outside that folder.
pub struct Disk {
    pub root: PathBuf,
    paths: Locked<HashMap<Oid, PathBuf>>,
}

impl Disk {
    /// Also gives the folder's path from the root. Outside a repository the root is the file system's.
    pub fn around(folder: &Path) -> io::Result<(Self, String)> {
        let folder = folder.canonicalize()?;
        let root = folder.ancestors().find(|it| it.join(".git").exists()).unwrap_or(Path::new("/"));
        let within = folder.strip_prefix(root).unwrap_or(&folder).to_string_lossy().into();
        Ok((Self { root: root.into(), paths: Locked::default() }, within))
    }
}

impl Tree for Disk {
    fn list(&self, path: &str) -> git::Result<Listing> {
        let (mut folder, start) = (Folder::default(), self.root.join(path));
        if start.exists() {
            folder
                .walk(&start, |name| name != ".git", None)
                .map_err(|error| git::Error::Refused(format!("cannot read {}: {error}", start.display())))?;
        }
        let within = |name: &Arc<str>| {
            Path::new(&**name).strip_prefix(&self.root).map_or(name.clone(), |it| it.to_string_lossy().into())
        };
        self.paths.lock().extend(folder.paths);
        let Listing { files, links, .. } = folder.listing;
        Ok(Listing {
            files: files.iter().map(|(name, id)| (within(name), *id)).collect(),
            links: links.iter().map(within).collect(),
            ..Listing::default()
        })
    }

    fn has(&self, path: &str) -> git::Result<bool> {
        Ok(self.root.join(path).is_file())
    }
}

impl Blobs for Disk {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        let Some(path) = self.paths.lock().get(&id).cloned() else { return Ok(None) };
        fs::read_link(&path)
            .map_or_else(|_| read_file(&path), |target| Ok(Some(target.into_os_string().into_encoded_bytes())))
    }
}
