//! `validate` and `render`, which need no cluster.

use super::args::{Chart, Global, Output, RenderFormat};
use super::{Exit, Result, Stop, print};
use crate::model::{Json, Objects, Problem, text};
use crate::plan;
use crate::source::network::Reach;
use crate::source::render::{self, Below, Disk, Folder, Inputs, Kinds, Parsed, Renderer, Tools};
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
}

/// The files of all the paths count as one tree.
pub async fn read(paths: &[PathBuf], chart: &Chart, namespace: &str) -> Result<(Objects, Findings)> {
    read_without(paths, &Below::default(), chart, namespace).await
}

async fn read_without(paths: &[PathBuf], below: &Below, chart: &Chart, namespace: &str) -> Result<(Objects, Findings)> {
    let (helm, age_keys) = (chart.over(Default::default()), Tools::own_age_keys());
    let tools = Tools { helm, age_keys, reach: Reach::Anywhere, ..Tools::default() };
    let (mut folder, mut built, mut disks) = (Folder::default(), Vec::new(), Vec::new());
    for path in paths {
        let unreadable = |error| Stop::failed(format!("cannot read {}: {error}", path.display()));
        let (disk, within) = Disk::around(path).map_err(unreadable)?;
        match Inputs::find(&disk, &within, &tools.helm.value_files)? {
            Some(mut inputs) => {
                let contents = inputs.read(&disk)?;
                built.push(inputs.build(contents, &tools, namespace).await);
                disks.push(disk);
            }
            None => folder.add(path).map_err(unreadable)?,
        }
    }
    folder.listing.files.retain(|file, _| !below.is_input(Path::new(&**file)));
    let mut renderer = Renderer::for_folders(namespace);
    renderer.may_be_empty = !below.folders.is_empty();
    let mut parsed = renderer.parse(folder.listing.clone(), &folder)?;
    renderer.decrypt(&mut parsed, &tools).await;
    let rendered = built.into_iter().fold(parsed, Parsed::and).assemble(Kinds::default());
    let (flaws, mut warnings) = plan::check_offline(&rendered.objects);
    warnings.extend(
        rendered
            .ignored
            .values()
            .map(|(object, why)| format!("{}: {} is not applied: {why}", object.origin.file, object.key)),
    );
    let mut problems: Vec<_> = rendered.problems.into_iter().chain(flaws).collect();
    disks.iter().for_each(|disk| render::locate(&mut problems, disk));
    render::locate(&mut problems, &folder);
    let passed_over = rendered.passed_over.iter().map(|(file, why)| format!("{file}: {why}")).collect();
    Ok((
        Objects::clone(&rendered.objects),
        Findings { objects: rendered.objects.len(), problems, warnings, passed_over, built: Vec::new() },
    ))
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
    let (namespace, below) = (global.namespace.as_deref().unwrap_or_default(), Below::find(paths)?);
    let (_, mut findings) = read_without(paths, &below, chart, namespace).await?;
    for folder in &below.folders {
        findings.add(folder, read(std::slice::from_ref(folder), chart, namespace).await?.1);
    }
    let (objects, problems) = (findings.objects, findings.problems.len());
    if output.is_json() {
        print::json(&findings)?;
    } else {
        print::lines(findings.lines());
        let verdict = if problems == 0 { "no problems".into() } else { text::count(problems, "problem") };
        print::line(format!("{}, {verdict}", text::count(objects, "object")));
    }
    Ok(if problems == 0 { Exit::Done } else { Exit::Failed })
}

pub async fn render(path: &Path, chart: &Chart, global: &Global, format: RenderFormat) -> Result<Exit> {
    let (objects, findings) = read(&[path.into()], chart, global.namespace.as_deref().unwrap_or_default()).await?;
    let is_valid = findings.problems.is_empty();
    findings.lines().into_iter().for_each(print::aside);
    if !is_valid {
        return Ok(Exit::Failed);
    }
    let mut objects: Vec<_> = objects.values().collect();
    objects.sort_by_key(|object| (&object.origin.file, object.origin.line));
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
