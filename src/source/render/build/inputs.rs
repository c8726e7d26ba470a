//! Which files of the repository a build reads. They say whether a commit can change its result.

use super::{Builder, Contents};
use crate::model::{Files, Json, Problem, is_within};
use crate::source::git::{self, Listing};
use crate::source::render::unread::{self, CHART, KUSTOMIZATIONS};
use crate::source::render::{Blobs, links, yaml};
use git2::Oid;
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

const MAX_PATHS: usize = 10_000;

/// A repository at one commit, or a folder on disk.
pub trait Tree: Blobs {
    /// Everything at or below a path from the root.
    fn list(&self, path: &str) -> git::Result<Listing>;
    fn has(&self, path: &str) -> git::Result<bool>;

    /// Those of these files that a folder has.
    fn among<'n>(&self, folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
        ask_each(self, folder, names)
    }
}

pub fn ask_each<'n>(tree: &(impl Tree + ?Sized), folder: &str, names: &[&'n str]) -> git::Result<Vec<&'n str>> {
    let has =
        |name: &&'n str| tree.has(&join(folder, name).unwrap_or_default()).map(|has| has.then_some(*name)).transpose();
    names.iter().filter_map(has).collect()
}

pub struct Inputs {
    pub(super) builder: Builder,
    pub(super) folder: String,
    /// The kustomization or the Chart.yaml.
    pub(super) entry: String,
    /// Helm's values files, in order.
    pub(super) values: Vec<String>,
    /// The charts that depend on others, those that they depend on first.
    pub(super) dependents: Vec<(String, Vec<Value>)>,
    pub files: Files,
    /// The files and folders that it is asked for by name.
    pub named: BTreeSet<String>,
    pub(super) problem: Option<Problem>,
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

fn entry(tree: &dyn Tree, folder: &str) -> git::Result<Option<(Builder, String)>> {
    let found = tree.among(folder, &[&KUSTOMIZATIONS[..], &[CHART]].concat())?;
    let builder = |name| if KUSTOMIZATIONS.contains(name) { Builder::Kustomize } else { Builder::Helm };
    Ok(found.first().map(|name| (builder(name), join(folder, name).unwrap_or_default())))
}

/// The paths that a kustomization names. Kustomize ignores the case of its keys.
fn references(kustomization: &Value) -> Vec<&str> {
    fn field<'a>(value: &'a Value, name: &str) -> Vec<&'a Value> {
        let found = value.as_object().into_iter().flatten().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        found.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)).collect()
    }
    let lists = "resources bases components crds configurations transformers generators validators patchesStrategicMerge patches";
    let mut found: Vec<_> = lists.split(' ').flat_map(|name| field(kustomization, name)).collect();
    for name in ["patches", "patchesJson6902", "replacements", "openapi", "configMapGenerator", "secretGenerator"] {
        found.extend(
            field(kustomization, name)
                .into_iter()
                .flat_map(|it| ["path", "files", "envs", "env"].map(|inner| field(it, inner)))
                .flatten(),
        );
    }
    let paths =
        found.into_iter().filter_map(Value::as_str).filter(|text| !text.contains('\n') && !text.starts_with('{'));
    paths.map(|path| if path.contains("://") { path } else { path.rsplit('=').next().unwrap_or(path) }).collect()
}

impl Inputs {
    /// Whether a folder that has been listed surely holds plain manifests.
    pub fn are_absent(listing: &Listing, folder: &str) -> bool {
        let is_listed = |path: String| {
            let from = (Bound::Included(&*path), Bound::Unbounded);
            listing.files.range::<str, _>(from).next().is_some_and(|(file, _)| file.starts_with(&path))
        };
        let mut entries = KUSTOMIZATIONS.into_iter().chain([CHART]).filter_map(|name| join(folder, name));
        listing.submodules.is_empty() && listing.links.is_empty() && !entries.any(is_listed)
    }

    /// `None` if the folder holds plain manifests. As in Argo CD, a kustomization wins over a chart.
    pub fn find(tree: &dyn Tree, folder: &str, value_files: &[String]) -> git::Result<Option<Self>> {
        let Some((builder, entry)) = entry(tree, folder)? else { return Ok(None) };
        let mut inputs = Self {
            builder,
            folder: folder.into(),
            entry,
            values: vec![],
            dependents: vec![],
            files: Files::new(),
            named: BTreeSet::new(),
            problem: None,
        };
        let mut unread = vec![folder.to_string()];
        for file in value_files.iter().filter(|_| builder == Builder::Helm) {
            // As in Argo CD, a leading slash is the repository's root.
            let path = inputs.inside(
                if file.starts_with('/') { "" } else { folder },
                file.trim_start_matches('/'),
                &inputs.entry.clone(),
            );
            inputs.values.extend(path.clone());
            unread.extend(path);
        }
        while let Some(path) = unread.pop().filter(|_| inputs.named.len() < MAX_PATHS) {
            if inputs.named.insert(path.clone()) {
                inputs.add(tree, &path, &path, 0)?;
                unread.extend(inputs.needed_by(tree, &path)?);
            }
        }
        let is_beside_entry = |file: &&Arc<str>| file.rsplit_once('/').map_or("", |it| it.0) == folder;
        if let Some(file) = inputs.files.keys().filter(is_beside_entry).find(|file| unread::is_overrides(file)) {
            inputs.problem.get_or_insert(unread::OVERRIDES.problem_of_build(file));
        }
        inputs.dependents.reverse();
        Ok(Some(inputs))
    }

    fn inside(&mut self, folder: &str, reference: &str, file: &str) -> Option<String> {
        let is_remote = reference.contains("://")
            || reference.starts_with("git@")
            || reference.starts_with("github.com/")
            || reference.contains("?ref=");
        let path = join(folder, reference).filter(|_| !is_remote);
        let outside = || {
            Problem::new(
                format!("{} is outside the repository", git::redact(reference)),
                "Copy it into the repository.",
            )
            .in_file(file, None)
        };
        self.problem = self.problem.take().or(path.is_none().then(outside));
        path
    }

    /// Adds what is at `path` under the name `place`. A symbolic link becomes a copy of its target.
    fn add(&mut self, tree: &dyn Tree, path: &str, place: &str, hops: usize) -> git::Result<()> {
        let Listing { files, links, submodules, .. } = tree.list(path)?;
        // Helm takes all that is in these folders, and would not miss what is not there.
        let is_taken = |it: &str| {
            self.builder == Builder::Helm && it.split('/').any(|part| ["charts", "templates", "crds"].contains(&part))
        };
        if let Some(submodule) = submodules.iter().find(|it| ***it == *path || is_taken(&it[path.len()..])) {
            self.problem.get_or_insert(unread::SUBMODULE.problem_of_build(submodule));
        }
        for (file, id) in files {
            // Git itself would refuse such a name, but a crafted tree can hold one.
            let name = join(place, file[path.len()..].trim_start_matches('/'))
                .filter(|_| !file.split('/').any(|part| part == ".."));
            let Some(name) = name else { continue };
            if !links.contains(&file) {
                self.files.insert(name.into(), id);
                continue;
            }
            let (target, folder) =
                (tree.read(id)?.unwrap_or_default(), file.rsplit_once('/').map_or("", |(folder, _)| folder));
            let target = self.inside(folder, &String::from_utf8_lossy(&target), &file);
            if let Some(target) = target.filter(|target| hops < links::MAX_HOPS && !is_within(&file, target)) {
                self.add(tree, &target, &name, hops + 1)?;
            }
        }
        Ok(())
    }

    /// What the kustomization or the chart in a folder refers to.
    fn needed_by(&mut self, tree: &dyn Tree, folder: &str) -> git::Result<Vec<String>> {
        let names =
            if self.builder == Builder::Helm { &["Chart.yaml", "requirements.yaml"][..] } else { &KUSTOMIZATIONS };
        let mut needed = Vec::new();
        for file in names.iter().filter_map(|name| join(folder, name)) {
            let Some(id) = self.files.get(&*file).copied() else { continue };
            let document = match yaml::printed::<Value>(&tree.read(id)?.unwrap_or_default()) {
                Ok(documents) => documents.into_iter().next().map(|document| document.value).unwrap_or_default(),
                Err(bad) => {
                    self.problem.get_or_insert(Problem::new(bad.message, bad.hint).in_file(&file, bad.line));
                    continue;
                }
            };
            let dependencies = document.list("dependencies");
            let local =
                dependencies.iter().filter_map(|dependency| dependency.text("repository").strip_prefix("file://"));
            for reference in references(&document).into_iter().chain(local) {
                needed.extend(self.inside(folder, reference, &file));
            }
            self.dependents.extend((!dependencies.is_empty()).then(|| (folder.into(), dependencies.into())));
        }
        Ok(needed)
    }

    /// Changes exactly when an input does.
    pub fn id(&self) -> git::Result<Oid> {
        let listed: String = self.files.iter().map(|(name, id)| format!("{id} {name}\n")).collect();
        Ok(Oid::hash_object(git2::ObjectType::Blob, listed.as_bytes())?)
    }

    pub fn read(&mut self, tree: &dyn Tree) -> git::Result<Contents> {
        let mut contents = Contents::new();
        for (name, id) in &self.files {
            match tree.read(*id)? {
                Some(bytes) if unread::is_lfs_pointer(&bytes) && self.may_use(name) => {
                    self.problem.get_or_insert(unread::LFS_POINTER.problem_of_build(name));
                }
                Some(bytes) => drop(contents.insert(name.clone(), bytes)),
                None => {
                    self.problem = Some(Problem::new("the file is larger than 32 MiB", "Split it.").in_file(name, None))
                }
            }
        }
        Ok(contents)
    }

    /// A kustomization names each file that it uses. A chart can use any.
    fn may_use(&self, file: &str) -> bool {
        self.named.contains(file) || (self.is_chart() && !unread::is_harmless(file))
    }

    pub fn is_chart(&self) -> bool {
        self.builder == Builder::Helm
    }
}
