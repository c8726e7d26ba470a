//! A folder or a file on disk, presented as a tree.

use super::{Blobs, MAX_FILE_BYTES};
use crate::digest::Digest;
use crate::git::{self, Listing};
use git2::Oid;
use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

#[derive(Default)]
pub struct Folder {
    pub listing: Listing,
    paths: HashMap<Oid, PathBuf>,
}

impl Folder {
    /// Files are named as `root` leads to them, so that an editor can open what an error names.
    pub fn add(&mut self, root: &Path) -> io::Result<()> {
        let mut unread = vec![(root.to_owned(), fs::metadata(root)?.file_type())];
        while let Some((path, kind)) = unread.pop() {
            if kind.is_dir() {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                        unread.push((entry.path(), entry.file_type()?));
                    }
                }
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

impl Blobs for Folder {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        let Some(path) = self.paths.get(&id) else { return Ok(None) };
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| git::Error::Refused(format!("cannot read {}: {error}", path.display())))?;
        Ok((bytes.len() <= MAX_FILE_BYTES).then_some(bytes))
    }
}
