//! `validate` and `render`, which need no cluster.

use super::args::{Global, Output, RenderFormat};
use super::{Exit, Result, Stop, print};
use crate::api::Problem;
use crate::object::Objects;
use crate::render::{self, Folder, Kinds, Renderer};
use crate::{plan, text};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    objects: usize,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    passed_over: Vec<String>,
}

/// The files of all the paths count as one tree.
pub fn read(paths: &[PathBuf], namespace: &str) -> Result<(Objects, Findings)> {
    let mut folder = Folder::default();
    for path in paths {
        folder.add(path).map_err(|error| Stop::failed(format!("cannot read {}: {error}", path.display())))?;
    }
    let rendered = Renderer::for_folders(namespace).parse(folder.listing.clone(), &folder)?.assemble(Kinds::default());
    let (flaws, warnings) = plan::check_offline(&rendered.objects);
    let mut problems: Vec<_> = rendered.problems.into_iter().chain(flaws).collect();
    render::locate(&mut problems, &folder);
    let passed_over = rendered.passed_over.iter().map(|(file, why)| format!("{file}: {why}")).collect();
    Ok((rendered.objects.clone(), Findings { objects: rendered.objects.len(), problems, warnings, passed_over }))
}

impl Findings {
    fn lines(self) -> Vec<String> {
        let Self { problems, warnings, passed_over, .. } = print::tame(self);
        let passed_over = passed_over.iter().map(|file| format!("  passed over {file}"));
        passed_over.chain(warnings.iter().map(print::warning)).chain(problems.iter().flat_map(print::problem)).collect()
    }
}

pub fn validate(paths: &[PathBuf], global: &Global, output: &Output) -> Result<Exit> {
    let (_, findings) = read(paths, global.namespace.as_deref().unwrap_or_default())?;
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

pub fn render(path: &Path, global: &Global, format: RenderFormat) -> Result<Exit> {
    let (objects, findings) = read(&[path.into()], global.namespace.as_deref().unwrap_or_default())?;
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
    let manifests: Vec<_> = objects.iter().map(|object| plan::masked(object, None)).collect();
    match format {
        RenderFormat::Json => print::json(&manifests),
        RenderFormat::Yaml => print::yaml(&manifests),
    }
}
