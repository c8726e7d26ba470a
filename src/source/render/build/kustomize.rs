//! `kustomize build`, which by default runs no plugin and reads no file outside a kustomization's own folder.

mod renames;

use super::Output;
use super::inputs::{Inputs, join};
use crate::model::Json;
use crate::source::render::{manifest, yaml};
use crate::source::tool::Tool;
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;

const ORIGIN: &str = "config.kubernetes.io/origin";

/// Has kustomize say where each object came from. Returns whether the user asked for that too.
fn ask_for_origins(entry: &Path) -> Option<bool> {
    let mut kustomization = yaml::printed::<Value>(&std::fs::read(entry).ok()?).ok()?.into_iter().next()?.value;
    if kustomization.list("buildMetadata").contains(&"originAnnotations".into()) {
        return Some(true);
    }
    kustomization.push("buildMetadata", "originAnnotations".into());
    std::fs::write(entry, kustomization.to_string()).ok().map(|()| false)
}

pub async fn build(inputs: &Inputs, root: &Path) -> Result<Output, String> {
    let keeps_origins = ask_for_origins(&root.join(&inputs.entry)).unwrap_or(true);
    let printed = Tool::new("kustomize", root)?
        .offline()
        .args(["build".as_ref(), root.join(&inputs.folder).as_os_str()])
        .run(b"")
        .await?;
    let documents = yaml::printed::<Value>(&printed)
        .map_err(|bad| format!("cannot read what kustomize printed: {}", bad.message))?;
    let place = |mut document: Value| {
        let origin = document.annotation(ORIGIN).unwrap_or_default().lines();
        let file = origin
            .filter_map(|line| line.strip_prefix("path: ").or(line.strip_prefix("configuredIn: ")))
            .next()
            .and_then(|it| join(&inputs.folder, it));
        let annotations =
            document.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).filter(|_| !keeps_origins);
        if annotations.is_some_and(|it| it.remove(ORIGIN).is_some() && it.is_empty()) {
            document.unset("metadata.annotations");
        }
        (file.unwrap_or(inputs.entry.clone()), document)
    };
    let mut output: Output = documents.into_iter().map(|document| place(document.value)).collect();
    if output.iter().any(|(_, document)| renames::may_refer(document)) {
        let mut sources = HashMap::new();
        let original = |(file, document): &(String, Value)| {
            let written = sources.entry(file.clone()).or_insert_with(|| names_in(&root.join(file)));
            let is_it = |(kind, name): &&(String, String)| document["kind"] == **kind && document.name().contains(name);
            written.iter().filter(is_it).map(|(_, name)| name.clone()).max_by_key(String::len)
        };
        let originals: Vec<_> = output.iter().map(original).collect();
        renames::follow(output.iter_mut().map(|(_, document)| document).zip(originals).collect());
    }
    Ok(output)
}

/// The kind and name of each object that a file holds, or that a kustomization generates.
fn names_in(file: &Path) -> Vec<(String, String)> {
    let documents = yaml::printed::<Value>(&std::fs::read(file).unwrap_or_default()).unwrap_or_default();
    let mut names = Vec::new();
    for object in documents.into_iter().flat_map(|document| manifest::flatten(document.value)) {
        names.push((object.kind().into(), object.name().into()));
        for (kind, list) in [("ConfigMap", "configMapGenerator"), ("Secret", "secretGenerator")] {
            names.extend(object.list(list).iter().map(|it| (kind.into(), it.text("name").into())));
        }
    }
    names
}
