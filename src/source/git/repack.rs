//! Each fetch leaves a pack, and each pack costs a file handle, memory and a search. libgit2 never gathers them.

use git2::{Odb, Repository};
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

const TOLERATED: usize = 32;
/// The index of a pack of about 500 objects. Larger ones stay as they are.
const SMALL_INDEX_BYTES: u64 = 15_000;

/// The indexes of the small packs, if there are enough to gather.
pub fn due(clone: &Path) -> Option<Vec<PathBuf>> {
    let files = fs::read_dir(clone.join("objects/pack")).ok()?.flatten().map(|entry| entry.path());
    let is_small_index = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == "idx") && path.metadata().is_ok_and(|it| it.len() < SMALL_INDEX_BYTES)
    };
    Some(files.filter(is_small_index).collect::<Vec<_>>()).filter(|indexes| indexes.len() > TOLERATED)
}

/// Every object stays, reachable or not: a commit that a force-push removed may still be the applied one.
pub fn gather(clone: &Path, indexes: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    // An object database that sees only these packs can list what is in them.
    let (view, small) = (tempfile::tempdir_in(clone)?, Odb::new()?);
    let files = || indexes.iter().flat_map(|index| [index.clone(), index.with_extension("pack")]);
    fs::create_dir(view.path().join("pack"))?;
    files().try_for_each(|file| {
        fs::hard_link(&file, view.path().join("pack").join(file.file_name().unwrap_or_default()))
    })?;
    small.add_disk_alternate(&view.path().to_string_lossy())?;
    let (repository, mut ids) = (Repository::open_bare(clone)?, Vec::new());
    small.foreach(|id| {
        ids.push(*id);
        true
    })?;
    let mut builder = repository.packbuilder()?;
    ids.into_iter().try_for_each(|id| builder.insert_object(id, None))?;
    builder.write(&clone.join("objects/pack"), 0)?;
    let gathered = format!("pack-{}", builder.name()?.unwrap_or_default());
    Ok(files().filter(|file| file.file_stem().is_some_and(|stem| stem != &*gathered)).try_for_each(fs::remove_file)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_packs_become_one_that_has_every_object() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let ([origin, _], clone) =
            (folders.each_ref().map(|it| Repository::init_bare(it.path()).unwrap()), folders[1].path());
        let ids: Vec<_> = (0..=TOLERATED).map(|i| origin.blob(i.to_string().as_bytes()).unwrap()).collect();
        for id in &ids {
            assert!(due(clone).is_none());
            let mut builder = origin.packbuilder().unwrap();
            builder.insert_object(*id, None).and_then(|()| builder.write(&clone.join("objects/pack"), 0)).unwrap();
        }
        gather(clone, &due(clone).unwrap()).unwrap();
        assert_eq!(fs::read_dir(clone.join("objects/pack")).unwrap().count(), 2);
        assert!(ids.iter().all(|id| Repository::open_bare(clone).unwrap().find_blob(*id).is_ok()));
    }
}
