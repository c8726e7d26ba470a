//! Folders and secrets that no other user of this machine can read or guess.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use tempfile::TempDir;

const OWNER_ONLY: u32 = 0o700;

/// Makes the folder, or closes the one that is there.
pub fn folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))
}

pub fn temporary_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().permissions(Permissions::from_mode(OWNER_ONLY)).tempdir()
}

pub fn token() -> io::Result<String> {
    let mut bytes = [0; 16];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(hex::encode(bytes))
}
