//! `kustomize build`, which by default runs no plugin and reads no file outside a kustomization's own folder.

mod renames;

use super::inputs::{COPIES, Inputs};
use super::{Contents, Document, lay_out};
use crate::api::foreign::Edits;
use crate::model::{Json, join};
use crate::source::render::tools::Tools;
use crate::source::render::{manifest, yaml};
use crate::source::tool::Tool;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;

const ORIGIN: &str = "config.kubernetes.io/origin";
/// Tells which document was which before a post-renderer.
const PLACE: &str = "lockstep.dev/document";

/// Each document as it was printed.
async fn run(root: &Path, folder: &str) -> Result<Vec<String>, String> {
    let kustomize = Tool::new("kustomize", root)?.args(["build".as_ref(), root.join(folder).as_os_str()]);
    let printed = kustomize.run(b"").await?;
    Ok(String::from_utf8_lossy(&printed)
        .split_inclusive("\n---\n")
        .map(|it| it.strip_suffix("---\n").unwrap_or(it).into())
        .collect())
}

fn parse(text: &str) -> Result<Value, String> {
    yaml::first(text.as_bytes()).map_err(|bad| format!("cannot read what kustomize printed: {}", bad.message))
}

fn take_annotation(document: &mut Value, name: &str) -> Option<Value> {
    let annotations = document.pointer_mut("/metadata/annotations")?.as_object_mut()?;
    let taken = annotations.remove(name)?;
    if annotations.is_empty() {
        document.unset("metadata.annotations");
    }
    Some(taken)
}

/// Returns the files that it has decrypted, which lie in the build's private folder for as long as the tool runs.
async fn prepare(inputs: &Inputs, contents: &mut Contents, tools: &Tools) -> Result<Vec<Vec<u8>>, String> {
    for (file, copy) in &inputs.copies {
        contents.extend(contents.get(&**file).cloned().map(|bytes| (copy.as_str().into(), bytes)));
    }
    contents.extend(inputs.rewritten.iter().map(|(file, it)| (file.as_str().into(), it.to_string().into())));
    let mut patches = Vec::new();
    for (file, format) in &inputs.secrets {
        let Some(bytes) = contents.get_mut(&**file) else { continue };
        if let Some(stored_as) = crate::source::render::tools::encrypted_format(bytes) {
            let plain = tools.decrypt_as(bytes, [stored_as, format], true).await;
            *bytes = plain.map_err(|problem| format!("{}: {}", original(file), problem.message))?;
            patches.push(bytes.clone());
        }
    }
    Ok(patches)
}

fn original(file: &str) -> &str {
    file.rsplit_once(&format!("{COPIES}/")).map_or(file, |(_, original)| original)
}

/// `has_secrets` is set as soon as the tool's words may quote one.
pub async fn build(
    inputs: &Inputs,
    mut contents: Contents,
    root: &Path,
    tools: &Tools,
    has_secrets: &mut bool,
) -> Result<Vec<Document>, String> {
    let decrypted = prepare(inputs, &mut contents, tools).await?;
    *has_secrets |= !decrypted.is_empty();
    let mut kustomization =
        contents.get(&inputs.entry.file).and_then(|bytes| yaml::first(bytes).ok()).unwrap_or_default();
    let keeps_origins = kustomization.list("buildMetadata").contains(&"originAnnotations".into());
    if !keeps_origins && kustomization.is_object() {
        kustomization.push("buildMetadata", "originAnnotations".into());
        contents.insert(inputs.entry.file.clone(), kustomization.to_string().into());
    }
    lay_out(root, &contents)?;
    let mut documents = Vec::new();
    for text in run(root, &inputs.folder).await? {
        let mut value = parse(&text)?;
        let origin = value.annotation(ORIGIN).unwrap_or_default().lines();
        let file = origin.filter_map(|line| line.strip_prefix("path: ").or(line.strip_prefix("configuredIn: "))).next();
        let file = file.and_then(|it| join(&inputs.folder, it)).unwrap_or(inputs.entry.file.to_string());
        let inflation = inputs.inflations.iter().find(|(name, ..)| *name == file);
        let file = inflation.map_or(original(&file), |(.., chart)| &chart.entry.file).to_string();
        let mut document = Document::default();
        if let Some(variables) =
            tools.variables.as_ref().filter(|_| !crate::model::directives::is_exempt_from_substitution(&value))
        {
            let text = match manifest::is_encrypted(&value) {
                false => text,
                true => {
                    (document.is_secret, _) = (true, take_annotation(&mut value, ORIGIN));
                    yaml::write_yaml(
                        &tools.decrypt_object(&value).await.map_err(|it| format!("{file}: {}", it.message))?,
                    )
                }
            };
            let about = format!("{file}: {} {}", value.kind(), value.name());
            value = variables.substitute(&text, &mut document).map_err(|cause| format!("{about}: {cause}"))?;
        }
        if !keeps_origins {
            take_annotation(&mut value, ORIGIN);
        }
        documents.push(Document { file, value, ..document });
    }
    hide_patched(&mut documents, &decrypted);
    follow_renames(&mut documents, &contents);
    Ok(documents)
}

/// Hides each value that a decrypted patch has brought into an object that is no Secret.
fn hide_patched(documents: &mut [Document], decrypted: &[Vec<u8>]) {
    let mut secrets = Vec::new();
    for mut patch in decrypted.iter().flat_map(|it| yaml::printed::<Value>(it).unwrap_or_default()).map(|it| it.value) {
        ["apiVersion", "kind", "metadata.name", "metadata.namespace"].iter().for_each(|it| drop(patch.unset(it)));
        crate::model::each_leaf(&mut patch, &mut |_, value| secrets.push(value.take()));
    }
    for Document { value, hidden, .. } in documents.iter_mut().filter(|_| !secrets.is_empty()) {
        crate::model::each_leaf(value, &mut |path, value| hidden.extend(secrets.contains(value).then(|| path.into())));
    }
}

fn follow_renames(documents: &mut [Document], contents: &Contents) {
    if !documents.iter().any(|it| renames::may_refer(&it.value)) {
        return;
    }
    let mut sources = HashMap::new();
    let original = |Document { file, value, .. }: &Document| {
        let written =
            sources.entry(file.clone()).or_insert_with(|| names_in(contents.get(&**file).map_or(&[], Vec::as_slice)));
        let is_it = |(kind, name): &&(String, String)| value["kind"] == **kind && value.name().contains(name);
        written.iter().filter(is_it).map(|(_, name)| name.clone()).max_by_key(String::len)
    };
    let originals: Vec<_> = documents.iter().map(original).collect();
    renames::follow(documents.iter_mut().map(|it| &mut it.value).zip(originals).collect());
}

/// The kind and name of each object that a file holds, or that a kustomization generates.
fn names_in(bytes: &[u8]) -> Vec<(String, String)> {
    let documents = yaml::printed::<Value>(bytes).unwrap_or_default();
    let mut names = Vec::new();
    for object in documents.into_iter().flat_map(|document| manifest::flatten(document.value)) {
        names.push((object.kind().into(), object.name().into()));
        for (kind, list) in [("ConfigMap", "configMapGenerator"), ("Secret", "secretGenerator")] {
            names.extend(object.list(list).iter().map(|it| (kind.into(), it.text("name").into())));
        }
    }
    names
}

/// Patches what a chart has printed.
pub async fn post_render(documents: Vec<Document>, edits: &Edits, root: &Path) -> Result<Vec<Document>, String> {
    let (mut kustomization, mut text) = (json!({"resources": ["all.yaml"]}), String::new());
    edits.make(&mut kustomization);
    for (index, document) in documents.iter().enumerate() {
        for mut object in manifest::flatten(document.value.clone()) {
            object.put("metadata.annotations", PLACE, index.to_string());
            text += &format!("---\n{}", yaml::write_yaml(&object));
        }
    }
    // A folder of its own keeps a patch from naming any other file.
    let files = [(".post/all.yaml", text), (".post/kustomization.yaml", kustomization.to_string())];
    lay_out(root, &files.map(|(name, text)| (name.into(), text.into())).into())?;
    let patched = |text: String| {
        let mut value = parse(&text)?;
        let earlier =
            take_annotation(&mut value, PLACE).and_then(|it| documents.get(it.as_str()?.parse::<usize>().ok()?));
        // A patch may have replaced all annotations.
        let is_alike = |it: &&Document| it.value.kind() == value.kind() && it.value.name() == value.name();
        let unknown = || Document { is_secret: true, ..Document::default() };
        let earlier = earlier.or(documents.iter().find(is_alike)).cloned().unwrap_or_else(unknown);
        Ok(Document { value, ..earlier })
    };
    run(root, ".post").await?.into_iter().map(patched).collect()
}
