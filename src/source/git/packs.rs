//! libgit2 maps packs into memory, and reading past the end of a mapped file that was cut short kills the process.

use super::{Error, Result};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

/// The sizes of a repository's packs and indexes. Git never changes one once it has its name.
#[derive(Default)]
pub struct Packs(HashMap<OsString, u64>);

impl Packs {
    /// Fails if one has shrunk since the last look. The repository must then be closed unread.
    pub fn check(&mut self, repository: &Path) -> Result<()> {
        let entries = fs::read_dir(repository.join("objects/pack")).into_iter().flatten().flatten();
        let packs = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"pack-"));
        let sizes = packs.filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?.len())));
        let before = std::mem::replace(&mut self.0, sizes.collect());
        match self.0.iter().find(|(name, size)| before.get(*name).is_some_and(|before| before > size)) {
            Some((name, _)) => Err(Error::Damaged(format!("{} was cut short", name.display()))),
            None => Ok(()),
        }
    }
}
