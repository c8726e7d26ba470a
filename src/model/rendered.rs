//! A tree, as the objects that it holds.

use super::digest::Digest;
use super::key::Key;
use super::object::{Object, Objects};
use super::problem::Problem;
use git2::Oid;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Blobs by their path from the repository's root.
pub type Files = BTreeMap<Arc<str>, Oid>;

pub const IGNORED: &str = ".lockstepignore lists it";

#[derive(Clone, Default)]
pub struct Rendered {
    pub files: Files,
    pub objects: Arc<Objects>,
    /// Files that cannot be read. While there are any, `objects` is incomplete.
    pub problems: Vec<Problem>,
    /// Objects that are neither applied nor pruned, and why.
    pub ignored: BTreeMap<Key, (Arc<Object>, &'static str)>,
    /// Set if a tool could not build the tree, to the inputs that surely hold no request. Any input may be at fault.
    pub unbuilt: Option<BTreeSet<Arc<str>>>,
    pub is_built: bool,
    pub build: Build,
    /// It is of plain files that all parse, each object is defined once, and the cluster knows each kind.
    pub is_patchable: bool,
    /// Files that are not manifests, and why.
    pub passed_over: BTreeMap<Arc<str>, &'static str>,
}

impl Rendered {
    pub fn is_broken(&self, file: &str) -> bool {
        self.unbuilt.is_some() || self.problems.iter().any(|problem| problem.file.as_deref() == Some(file))
    }
}

/// What a build tells besides its objects.
#[derive(Clone, Default)]
pub struct Build {
    /// Its charts, by the namespace and name of their releases.
    pub releases: BTreeMap<String, BuiltRelease>,
    /// The packed charts that went into it.
    pub charts: Vec<Resolved>,
    /// To be made if they are missing.
    pub namespaces: BTreeSet<String>,
    pub warnings: Vec<String>,
    pub generated: Option<Kept>,
    /// It failed for want of something that may come back.
    pub is_outage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuiltRelease {
    /// Stands for the chart and its values. While it is the same, the release is neither installed nor upgraded.
    pub basis: Digest,
    pub is_upgrade: bool,
}

/// What a chart's version or range came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    /// Stands for what asked for it. It holds until that changes.
    pub asked: Digest,
    pub chart: String,
    pub version: String,
    /// Of the archive.
    pub digest: String,
    /// The digest of the manifest, in a registry.
    #[serde(default)]
    pub manifest: String,
}

impl Build {
    pub fn add(&mut self, other: Self) {
        self.releases.extend(other.releases);
        self.charts.extend(other.charts);
        self.namespaces.extend(other.namespaces);
        self.warnings.extend(other.warnings);
        self.is_outage |= other.is_outage;
        other.generated.into_iter().for_each(|kept| self.generated.get_or_insert_default().0.extend(kept.0));
    }
}

/// Scalars by their path.
pub type Leaves = BTreeMap<String, Value>;

/// The generated fields of each object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept(pub BTreeMap<String, Leaves>);

impl Kept {
    /// What a build says of an object replaces all that was kept of it. A value that Git has taken over is set aside, since
    /// a database may still have it.
    pub fn update(&mut self, built: &Self) {
        for (id, fields) in &built.0 {
            let mut lost = self.0.get(id).cloned().unwrap_or_default();
            lost.retain(|path, value| value.is_string() && !fields.contains_key(path));
            self.0.entry(format!("{id}, before Git set it")).or_default().append(&mut lost);
        }
        self.0.extend(built.0.clone());
        self.0.retain(|_, fields| !fields.is_empty());
    }
}

pub fn is_within(file: &str, path: &str) -> bool {
    path.is_empty() || file.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `None` if the path leaves the repository.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            part => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}

pub fn folder_of(file: &str) -> &str {
    file.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// A path within one folder, as it is within another.
pub fn rebase(path: &str, from: &str, to: &str) -> String {
    let rest = path.strip_prefix(from).unwrap_or(path).trim_start_matches('/');
    format!("{to}/{rest}").trim_matches('/').into()
}

/// The path of the applied commit, and the one that the GitSync has now.
#[derive(Clone)]
pub struct FolderMove {
    pub old: String,
    pub new: String,
}

impl FolderMove {
    /// Which of the two holds this path. One may be within the other.
    pub fn folder_of(&self, path: &str) -> Option<&String> {
        [&self.old, &self.new].into_iter().filter(|folder| is_within(path, folder)).max_by_key(|folder| folder.len())
    }

    /// What a file is called before and after the move.
    pub fn names_of(&self, file: &str) -> Vec<String> {
        let own = self.folder_of(file).filter(|folder| *folder != file);
        own.map_or(vec![file.into()], |own| [&self.old, &self.new].map(|folder| rebase(file, own, folder)).into())
    }
}

pub const IGNORE_FILE: &str = ".lockstepignore";

/// The folder that a file is in, with its slash, if it has this name.
pub fn folder_with<'a>(name: &str, path: &'a str) -> Option<&'a str> {
    path.strip_suffix(name).filter(|folder| folder.is_empty() || folder.ends_with('/'))
}

pub fn is_ignore_file(path: &str) -> bool {
    folder_with(IGNORE_FILE, path).is_some()
}
