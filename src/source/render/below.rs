//! The kustomizations and charts below a folder on disk, such as the root of a repository with a base and overlays.

use super::build::Inputs;
use super::folder::{Disk, Folder};
use super::manifest::Content;
use super::{Blobs, Renderer, unread, yaml};
use crate::model::Json;
use crate::source::git::{self, Error};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Below {
    /// Those that a GitSync would have for its path: no other builds on them.
    pub folders: Vec<PathBuf>,
    /// The files and folders that any of them reads, as absolute paths.
    inputs: BTreeSet<PathBuf>,
}

impl Below {
    pub fn find(paths: &[PathBuf]) -> git::Result<Self> {
        let (mut below, mut used, mut whole) = (Self::default(), BTreeSet::new(), Vec::new());
        for (folder, entry) in paths.iter().map(|path| entries(path)).collect::<git::Result<Vec<_>>>()?.concat() {
            let (disk, within) = Disk::around(&folder).map_err(|error| unreadable(&folder, &error))?;
            let Some(inputs) = Inputs::find(&disk, &within)? else { continue };
            let own = disk.root.join(&within);
            below.inputs.extend(inputs.named.iter().map(|path| disk.root.join(path)));
            used.extend(inputs.named.iter().map(|path| disk.root.join(path)).filter(|path| *path != own));
            let is_subchart =
                own.parent().is_some_and(|it| it.ends_with("charts") && it.with_file_name(unread::CHART).exists());
            if entry.kind() != "Component" && entry.text("type") != "library" && !is_subchart {
                whole.push((folder, own));
            }
        }
        // Folders that only build on each other in a circle must not pass unchecked.
        if whole.iter().any(|(_, own)| !used.contains(own)) {
            whole.retain(|(_, own)| !used.contains(own));
        }
        below.folders = whole.into_iter().map(|(folder, _)| folder).collect();
        below.folders.dedup();
        Ok(below)
    }

    pub fn is_input(&self, file: &Path) -> bool {
        let place = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
        !self.inputs.is_empty() && place().is_some_and(|place| place.ancestors().any(|it| self.inputs.contains(it)))
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::Refused(format!("cannot read {}: {error}", path.display()))
}

/// Each folder below `path` that a tool builds, with its kustomization or Chart.yaml. None if `path` is itself one.
fn entries(path: &Path) -> git::Result<Vec<(PathBuf, Value)>> {
    let mut folder = Folder::default();
    if path.is_dir() && !unread::KUSTOMIZATIONS.iter().chain([&unread::CHART]).any(|name| path.join(name).exists()) {
        folder.add(path).map_err(|error| unreadable(path, &error))?;
    }
    let mut listing = folder.listing.clone();
    listing.files.retain(|file, _| unread::is_entry(file) || super::is_ignore_file(file));
    let mut found = Vec::new();
    for (file, content) in Renderer::for_folders("").parse(listing, &folder)?.contents {
        let (Content::Broken(_), Some(id)) = (&*content, folder.listing.files.get(&file)) else { continue };
        let documents = yaml::printed::<Value>(&folder.read(*id)?.unwrap_or_default()).unwrap_or_default();
        let entry = documents.into_iter().next().map(|document| document.value).unwrap_or_default();
        found.extend(Path::new(&*file).parent().map(|parent| (parent.into(), entry)));
    }
    Ok(found)
}
