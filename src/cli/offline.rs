//! `validate` and `render`, which need no cluster.

use super::args::{Chart, Global, Output, RenderFormat};
use super::{Exit, Result, Stop, print};
use crate::api::{GitSyncSpec, Layout};
use crate::model::{Json, Objects, Problem, Role, text};
use crate::plan;
use crate::source::compose::{Checkout, Composer, Unit, mentions};
use crate::source::git::Remotes;
use crate::source::render::{self, Below, Disk, Folder, Kinds, Parsed, Renderer, Tools, builder_of};
use crate::state::Config;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    objects: usize,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    passed_over: Vec<String>,
    /// The folders below the paths that were each built and checked on their own.
    built: Vec<String>,
    /// Each with the names of those above it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    children: Vec<Box<str>>,
}

/// What the GitSync of the folder itself is called.
const TOP: &str = "top-level";

/// Each GitSync of a tree, by its name, which is empty for the top one.
type Units = Vec<(String, Objects)>;

/// The files of all the paths count as one tree.
pub async fn read(paths: &[PathBuf], chart: &Chart, global: &Global, namespace: &str) -> Result<(Units, Findings)> {
    read_without(paths, &Below::default(), chart, global, namespace).await
}

/// The GitSync that would have this folder for its path.
fn config_for(path: String, chart: &Chart, namespace: &str) -> Config {
    let mut helm = chart.over(Default::default());
    helm.release_name.get_or_insert("release-name".into());
    let spec =
        GitSyncSpec { path: Some(path), helm, layout: chart.layout.unwrap_or_default(), ..GitSyncSpec::default() };
    Config { namespace: namespace.into(), name: TOP.into(), home: namespace.into(), spec, labels: Default::default() }
}

async fn read_without(
    paths: &[PathBuf],
    below: &Below,
    chart: &Chart,
    global: &Global,
    namespace: &str,
) -> Result<(Units, Findings)> {
    let (remotes, mut kinds) = (Remotes::new(super::session::cache(global)), Kinds::default());
    let (mut folder, mut trees, mut disks) = (Folder::default(), Vec::new(), Vec::new());
    for path in paths {
        let unreadable = |error| Stop::failed(format!("cannot read {}: {error}", path.display()));
        let ((disk, within), mut loose) = (Disk::around(path).map_err(unreadable)?, Folder::default());
        loose.add(path).map_err(unreadable)?;
        let is_composed = chart.layout.is_some_and(|it| it != Layout::Plain)
            || builder_of(&disk, &within)?.is_some()
            || ((path.is_dir() || path.is_file())
                && mentions(&loose, loose.listing.files.iter().filter(|(it, _)| !below.is_input(Path::new(&***it))))?
                    .chart);
        if !is_composed {
            folder.add(path).map_err(unreadable)?;
            continue;
        }
        let composer =
            Composer { checkout: Checkout::Disk(&disk), remotes: &remotes, destination: None, keeping: None };
        composer.walk(Unit::top(config_for(within, chart, namespace).into()), &mut kinds, &mut trees).await?;
        disks.push(disk);
    }
    folder.listing.files.retain(|file, _| !below.is_input(Path::new(&**file)));
    let mut renderer = Renderer::for_folders(namespace);
    renderer.may_be_empty = !below.folders.is_empty();
    let mut parsed = renderer.parse(folder.listing.clone(), &folder)?;
    renderer.decrypt(&mut parsed, &Tools { age_keys: Tools::own_age_keys(), ..Tools::default() }).await;
    let (tops, children): (Vec<_>, Vec<_>) = trees.into_iter().partition(|(config, _)| config.spec.parent.is_none());
    let top = tops.into_iter().map(|(_, tree)| Parsed::from(tree)).fold(parsed, Parsed::and).assemble(kinds);
    let (mut units, mut findings) = (Units::new(), Findings::default());
    for (config, tree) in
        [(None, top)].into_iter().chain(children.into_iter().map(|(config, tree)| (Some(config), tree)))
    {
        let (chain, name) = config.map(|it| (it.chain(), it.name.clone())).unwrap_or_default();
        let (flaws, mut warnings) = plan::check_offline(&tree.objects);
        warnings.extend(plan::left_out(&tree).into_iter().chain(tree.build.warnings.clone()));
        findings.warnings.extend(
            warnings.iter().map(|it| chain.iter().map(|chain| format!("{chain}: ")).chain([it.clone()]).collect()),
        );
        findings.problems.extend(
            tree.problems.into_iter().chain(flaws.into_iter().map(|it| Problem { chain: chain.clone(), ..it })),
        );
        findings.passed_over.extend(tree.passed_over.iter().map(|(file, why)| format!("{file}: {why}")));
        if units.iter().any(|(other, _)| *other == name) {
            let hint = "Keep one. If Argo CD does not read the folders below the path, list them in a .lockstepignore.";
            findings.problems.push(Problem {
                chain: chain.clone(),
                ..Problem::new("another parent has a child of this name too", hint)
            });
        }
        findings.children.extend(chain);
        let mut objects = Objects::clone(&tree.objects);
        objects.retain(|_, object| object.role != Role::Child);
        findings.objects += objects.len();
        units.push((name, objects));
    }
    findings.passed_over.sort();
    findings.passed_over.dedup();
    disks.iter().for_each(|disk| render::locate(&mut findings.problems, disk));
    render::locate(&mut findings.problems, &folder);
    Ok((units, findings))
}

pub fn jsonnet() -> Result<Exit> {
    print::json(&render::evaluate_jsonnet(serde_json::from_reader(std::io::stdin().lock())?))
}

impl Findings {
    /// Overlays share a base, and with it what is wrong there.
    fn add(&mut self, folder: &Path, mut other: Self) {
        other.problems.retain(|problem| !self.problems.contains(problem));
        other.warnings.retain(|warning| !self.warnings.contains(warning));
        self.objects += other.objects;
        self.problems.extend(other.problems);
        self.warnings.extend(other.warnings);
        self.built.push(folder.display().to_string());
    }

    fn lines(self) -> Vec<String> {
        let Self { problems, warnings, passed_over, built, .. } = print::tame(self);
        let passed_over = passed_over.iter().map(|file| format!("  passed over {file}"));
        let notes = passed_over.chain(built.iter().map(|folder| format!("  built {folder} on its own")));
        notes.chain(warnings.iter().map(print::warning)).chain(problems.iter().flat_map(print::problem)).collect()
    }
}

pub async fn validate(paths: &[PathBuf], chart: &Chart, global: &Global, output: &Output) -> Result<Exit> {
    let (namespace, below) = (
        global.namespace.as_deref().unwrap_or_default(),
        if chart.layout.is_none_or(|it| it == Layout::Plain) { Below::find(paths)? } else { Below::default() },
    );
    let (_, mut findings) = read_without(paths, &below, chart, global, namespace).await?;
    for folder in &below.folders {
        findings.add(folder, read(std::slice::from_ref(folder), chart, global, namespace).await?.1);
    }
    let (objects, problems) = (findings.objects, findings.problems.len());
    let units = if findings.children.is_empty() {
        String::new()
    } else {
        format!(" in {} GitSyncs", findings.children.len() + 1)
    };
    if output.is_json() {
        print::json(&findings)?;
    } else {
        print::lines(findings.lines());
        let verdict = if problems == 0 { "no problems".into() } else { text::count(problems, "problem") };
        print::line(format!("{}{units}, {verdict}", text::count(objects, "object")));
    }
    Ok(if problems == 0 { Exit::Done } else { Exit::Failed })
}

pub async fn render(
    path: &Path,
    chart: &Chart,
    child: Option<&str>,
    global: &Global,
    format: RenderFormat,
) -> Result<Exit> {
    let (mut units, mut findings) =
        read(&[path.into()], chart, global, global.namespace.as_deref().unwrap_or_default()).await?;
    if let Some(child) = child {
        if units.iter().all(|(name, _)| name != child) && findings.problems.is_empty() {
            let hint = text::suggest(child, units.iter().skip(1).map(|(name, _)| &**name));
            return Err(Stop::failed(format!("the tree has no child {child}. {hint}")));
        }
        units.retain(|(name, _)| name == child);
        findings.warnings.retain(|it| it.contains(&format!(" {child}: ")));
        findings.passed_over.clear();
        findings.problems.retain(|it| {
            units.is_empty() || it.chain.as_ref().is_some_and(|chain| chain.ends_with(&format!(" {child}")))
        });
    }
    let is_valid = findings.problems.is_empty();
    findings.lines().into_iter().for_each(print::aside);
    if !is_valid {
        return Ok(Exit::Failed);
    }
    let mut objects = Vec::new();
    for (_, own) in &units {
        let mut own: Vec<_> = own.values().collect();
        own.sort_by_key(|object| (&object.origin.file, object.origin.line));
        objects.extend(own);
    }
    for (key, binding) in objects.iter().filter_map(|object| Some((&object.key, object.component.as_ref()?))) {
        binding
            .describe_images(None)
            .iter()
            .for_each(|image| print::aside(print::plain(&format!("  {key}: image {image}"))));
    }
    let mut manifests: Vec<_> = objects.iter().map(|object| plan::masked(object, None)).collect();
    manifests
        .iter_mut()
        .zip(objects)
        .filter(|(_, object)| object.is_generated())
        .for_each(|(it, _)| drop(it.unset("metadata.name")));
    match format {
        RenderFormat::Json => print::json(&manifests),
        RenderFormat::Yaml => print::yaml(&manifests),
    }
}
