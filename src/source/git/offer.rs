//! What a fetch tells the remote that it has. Left alone, libgit2 walks the history, and stops for an answer after 20
//! commits. That is one more round trip for every push to a branch that long, and 40 ms more over `git://`.

use super::{Error, Result};
use git2::{Commit, Oid, Repository};
use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};
use tempfile::TempDir;

/// So far behind a tip, a commit is likely to outlast a force-push.
const DEPTH: usize = 16;

/// A repository with the clone's objects, whose history is only these refs' tips and one earlier commit of each.
/// It lasts as long as the folder.
pub fn view(clone: &Repository, refs: impl Iterator<Item = String>) -> Result<(TempDir, Repository)> {
    let mut offered = BTreeSet::<Oid>::new();
    for tip in refs.filter_map(|name| clone.find_reference(&name).ok()?.peel_to_commit().ok()) {
        offered.insert(tip.id());
        let line = std::iter::successors(Some(tip), |commit: &Commit| commit.parent(0).ok());
        offered.extend(line.take(DEPTH).last().map(|commit| commit.id()));
    }
    let folder = lay_out(clone.path(), &offered)
        .map_err(|error| Error::Away(format!("cannot write to {}: {error}", clone.path().display())))?;
    let view = Repository::open_bare(folder.path())?;
    view.set_odb(&clone.odb()?)?;
    Ok((folder, view))
}

fn lay_out(parent: &Path, commits: &BTreeSet<Oid>) -> io::Result<TempDir> {
    let folder = tempfile::tempdir_in(parent)?;
    let at = |name| folder.path().join(name);
    let lines = |line: fn(&Oid) -> String| commits.iter().map(line).collect::<String>();
    ["objects", "refs", "info"].into_iter().map(at).try_for_each(fs::create_dir)?;
    fs::write(at("HEAD"), "ref: refs/heads/none\n")?;
    fs::write(at("packed-refs"), lines(|id| format!("{id} refs/offer/{id}\n")))?;
    // A graft that names no parents ends the walk.
    fs::write(at("info/grafts"), lines(|id| format!("{id}\n")))?;
    Ok(folder)
}
