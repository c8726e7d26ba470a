//! Which files of the repository a build reads. They say whether a commit can change its result.

use super::references::{self, Use};
use super::tree::Tree;
use super::{Builder, Contents};
use crate::api::foreign::{ChartSource, Order, Values};
use crate::model::{Digest, Files, Json, Origin, Problem, folder_of, is_within, join};
use crate::source::git::{self, Listing};
use crate::source::render::unread::{self, CHART, KUSTOMIZATIONS};
use crate::source::render::{links, yaml};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

const MAX_PATHS: usize = 10_000;
/// Where a packed chart is laid out.
pub const UNPACKED: &str = ".chart";
/// Beside a kustomization, for what it names outside its folder. Kustomize itself is kept from reading there.
pub const COPIES: &str = ".outside";

pub struct Inputs {
    pub(super) builder: Builder,
    pub(super) folder: String,
    /// The kustomization, the Chart.yaml, or the object that names a packed chart.
    pub(super) entry: Origin,
    /// The files that a chart's values name, by the place of each among them.
    pub(super) values: BTreeMap<usize, String>,
    /// The kustomizations as the tool is to see them, where that is not as Git has them.
    pub(super) rewritten: BTreeMap<String, Value>,
    /// Each file, and where a copy of it goes.
    pub(super) copies: Vec<(String, String)>,
    /// The files that sops may have encrypted, with their formats.
    pub(super) secrets: BTreeMap<String, &'static str>,
    /// The `helmCharts`, each with the file that its objects go into.
    pub inflations: Vec<(String, Order, Self)>,
    pub files: Files,
    /// The files and folders that it is asked for by name.
    pub named: BTreeSet<String>,
    pub problem: Option<Problem>,
}

/// The tool that builds a folder, and the file that says so. As in Argo CD, a kustomization wins over a chart.
pub fn builder_of(tree: &dyn Tree, folder: &str) -> git::Result<Option<(Builder, String)>> {
    let found = tree.among(folder, &[&KUSTOMIZATIONS[..], &[CHART]].concat())?;
    let builder = |name| if KUSTOMIZATIONS.contains(name) { Builder::Kustomize } else { Builder::Helm };
    Ok(found.first().map(|name| (builder(name), join(folder, name).unwrap_or_default())))
}

/// The way from a folder to a path, both from the root.
fn relative(folder: &str, path: &str) -> String {
    "../".repeat(folder.split_terminator('/').count()) + path
}

pub fn digest_of(files: &Files) -> Digest {
    Digest::of_text(&files.iter().map(|(name, id)| format!("{id} {name}\n")).collect::<String>())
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

    fn new(builder: Builder, folder: &str, entry: &str) -> Self {
        Self {
            builder,
            folder: folder.into(),
            entry: Origin { file: entry.into(), line: 0, blob: None },
            values: BTreeMap::new(),
            rewritten: BTreeMap::new(),
            copies: Vec::new(),
            secrets: BTreeMap::new(),
            inflations: Vec::new(),
            files: Files::new(),
            named: BTreeSet::new(),
            problem: None,
        }
    }

    /// `None` if the folder holds plain manifests.
    pub fn find(tree: &dyn Tree, folder: &str) -> git::Result<Option<Self>> {
        let Some((builder, entry)) = builder_of(tree, folder)? else { return Ok(None) };
        Self::new(builder, folder, &entry).with(tree, vec![folder.into()]).map(Some)
    }

    /// `origin` is that of the object which asks for the chart.
    pub fn of_chart(tree: &dyn Tree, order: &Order, origin: &Origin) -> git::Result<Self> {
        let (mut inputs, mut unread) = (Self::new(Builder::Helm, UNPACKED, ""), Vec::new());
        inputs.entry = origin.clone();
        if let ChartSource::Folder(location) = &order.chart {
            let folder = tree.path_of(location);
            match join(&folder, CHART).filter(|entry| tree.has(entry) == Ok(true)) {
                Some(entry) => inputs = Self::new(Builder::Helm, &folder, &entry),
                None => inputs.refuse(
                    format!("there is no chart at {:?}", location.path),
                    "Correct the path.",
                    &origin.file,
                ),
            }
            unread.extend(inputs.problem.is_none().then_some(folder));
        }
        for (index, values) in order.values.iter().enumerate() {
            match values {
                Values::File { location, .. } | Values::Parameter { location, .. } => {
                    inputs.values.insert(index, tree.path_of(location));
                    unread.push(tree.path_of(location));
                }
                Values::Packed { path, .. } => {
                    let within = join("", path.trim_start_matches('/')).and_then(|it| join(&inputs.folder, &it));
                    inputs.values.extend(within.map(|it| (index, it)));
                }
                Values::Inline(_) => {}
            }
        }
        inputs.with(tree, unread)
    }

    fn with(mut self, tree: &dyn Tree, mut unread: Vec<String>) -> git::Result<Self> {
        while let Some(path) = unread.pop().filter(|_| self.named.len() < MAX_PATHS) {
            if self.named.insert(path.clone()) {
                self.add(tree, &path, &path, 0)?;
                unread.extend(self.needed_by(tree, &path)?);
            }
        }
        Ok(self)
    }

    fn refuse(&mut self, message: String, hint: &str, file: &str) {
        self.problem.get_or_insert(Problem::new(message, hint).in_file(file, None));
    }

    fn inside(&mut self, folder: &str, reference: &str, file: &str) -> Option<String> {
        let path = join(folder, reference).filter(|_| !reference.contains("://"));
        if path.is_none() {
            self.refuse(
                format!("{} is outside the repository", git::redact(reference)),
                "Copy it into the repository.",
                file,
            );
        }
        path
    }

    /// Adds what is at `path` under the name `place`. A symbolic link becomes a copy of its target.
    fn add(&mut self, tree: &dyn Tree, path: &str, place: &str, hops: usize) -> git::Result<()> {
        let Listing { files, links, submodules, .. } = tree.list(path)?;
        let within = |name: &str| join(place, name[path.len()..].trim_start_matches('/'));
        for submodule in submodules {
            // Helm takes all that is in these folders, and would not miss what is not there.
            let is_taken =
                submodule[path.len()..].split('/').any(|part| ["charts", "templates", "crds"].contains(&part));
            if *submodule == *path {
                self.problem.get_or_insert(unread::SUBMODULE.problem_of_build(&submodule));
            } else if is_taken && self.is_chart() {
                self.add(tree, &submodule, &within(&submodule).unwrap_or_default(), hops)?;
            }
        }
        for (file, id) in files {
            // Git itself would refuse such a name, but a crafted tree can hold one.
            let Some(name) = within(&file).filter(|_| !file.split('/').any(|part| part == "..")) else { continue };
            if !links.contains(&file) {
                self.files.insert(name.into(), id);
                continue;
            }
            let target =
                self.inside(folder_of(&file), &String::from_utf8_lossy(&tree.read(id)?.unwrap_or_default()), &file);
            if let Some(target) = target.filter(|target| hops < links::MAX_HOPS && !is_within(&file, target)) {
                self.add(tree, &target, &name, hops + 1)?;
            }
        }
        Ok(())
    }

    /// What the kustomization or the chart in a folder refers to.
    fn needed_by(&mut self, tree: &dyn Tree, folder: &str) -> git::Result<Vec<String>> {
        let names = if self.is_chart() { &[CHART, "requirements.yaml"][..] } else { &KUSTOMIZATIONS };
        let mut needed = Vec::new();
        for file in names.iter().filter_map(|name| join(folder, name)) {
            let Some(id) = self.files.get(&*file).copied() else { continue };
            match yaml::first(&tree.read(id)?.unwrap_or_default()) {
                Err(bad) => {
                    _ = self.problem.get_or_insert(Problem::new(bad.message, bad.hint).in_file(&file, bad.line))
                }
                Ok(chart) if self.is_chart() => {
                    let local = chart
                        .list("dependencies")
                        .iter()
                        .filter_map(|it| it.text("repository").strip_prefix("file://"));
                    needed.extend(local.filter_map(|path| self.inside(folder, path, &file)));
                }
                Ok(kustomization) => needed.extend(self.follow(tree, &file, kustomization)?),
            }
        }
        Ok(needed)
    }

    /// Returns the paths that a kustomization needs, and has it name each as Kustomize will find it.
    fn follow(&mut self, tree: &dyn Tree, file: &str, written: Value) -> git::Result<Vec<String>> {
        let (folder, mut needed, mut kustomization) = (folder_of(file), Vec::new(), written.clone());
        references::each_reference(&mut kustomization, |reference, used| {
            let remote =
                references::remote(reference, used).and_then(|(outside, path)| join(&tree.mount(outside)?, &path));
            let path = remote.clone().or_else(|| self.inside(folder, reference, file))?;
            needed.push(path.clone());
            let is_folder = used == Use::Resource && tree.among(&path, &KUSTOMIZATIONS).is_ok_and(|it| !it.is_empty());
            let copy = (!is_folder && !is_within(&path, folder)).then(|| format!("{COPIES}/{path}"));
            let place = copy.as_ref().and_then(|copy| join(folder, copy));
            if let Use::Secret(format) = used {
                self.secrets.insert(place.clone().unwrap_or(path.clone()), format);
            }
            self.copies.extend(place.map(|place| (path.clone(), place)));
            copy.or(remote.map(|path| relative(folder, &path)))
        });
        match references::take_charts(&mut kustomization, folder) {
            Err(cause) => self.refuse(cause, "Correct it.", file),
            Ok(orders) => {
                for (index, order) in orders.into_iter().enumerate() {
                    let chart = Self::of_chart(tree, &order, &Origin { file: file.into(), line: 0, blob: None })?;
                    let name = format!("{COPIES}/helmCharts-{index}.yaml");
                    self.files.extend(chart.files.clone());
                    self.problem = self.problem.take().or(chart.problem.clone());
                    self.inflations.push((join(folder, &name).unwrap_or_default(), order, chart));
                    kustomization.push("resources", name.into());
                }
            }
        }
        self.rewritten.extend((kustomization != written).then(|| (file.into(), kustomization)));
        Ok(needed)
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

    pub(super) fn is_chart(&self) -> bool {
        self.builder == Builder::Helm
    }
}
