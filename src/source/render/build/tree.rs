//! Where a build's files come from.

use crate::api::foreign::{Location, Repo};
use crate::model::join;
use crate::source::git::{self, Listing, Submodule};
use crate::source::render::Blobs;
use serde::Serialize;

/// What is not in the repository.
#[derive(Clone, Debug, Serialize)]
pub enum Outside {
    Git(Repo),
    File(String),
}

/// A repository at one commit, or a folder on disk.
pub trait Tree: Blobs {
    /// Everything at or below a path from the root.
    fn list(&self, path: &str) -> git::Result<Listing>;
    fn has(&self, path: &str) -> git::Result<bool>;

    /// Those of these files that a folder has.
    fn among<'n>(&self, folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
        ask_each(self, folder, names)
    }

    fn submodules(&self) -> git::Result<Vec<Submodule>> {
        Ok(Vec::new())
    }

    /// The path at which this tree shows something from outside, if it can show any.
    fn mount(&self, _: Outside) -> Option<String> {
        None
    }

    fn path_of(&self, location: &Location) -> String {
        let mount = location.repo.clone().and_then(|repo| self.mount(Outside::Git(repo)));
        join(&mount.unwrap_or_default(), &location.path).unwrap_or_default()
    }

    /// The content of a file, if there is such a file.
    fn content(&self, path: &str) -> git::Result<Option<Vec<u8>>> {
        self.list(path)?.files.get(path).map_or(Ok(None), |id| self.read(*id))
    }
}

pub fn ask_each<'n>(tree: &(impl Tree + ?Sized), folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
    let has =
        |name: &&'n str| tree.has(&join(folder, name).unwrap_or_default()).map(|has| has.then_some(*name)).transpose();
    names.iter().filter_map(has).collect()
}
