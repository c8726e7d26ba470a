//! Puts the charts that a chart depends on into its `charts` folder, as `helm dependency build` would.

use super::Contents;
use crate::api::foreign::Packed;
use crate::model::{Digest, Json, Resolved, is_within, join, rebase};
use crate::source::charts::Library;
use crate::source::failure::Failure;
use crate::source::render::yaml;
use serde_json::{Value, json};

const DEEPEST: usize = 8;

fn listed(contents: &Contents, folder: &str, names: [&str; 2]) -> Vec<Value> {
    let documents = names.iter().filter_map(|name| yaml::first(contents.get(&*join(folder, name)?)?).ok());
    documents.flat_map(|it| it.list("dependencies").to_vec()).collect()
}

/// A version such as 1.0 is a number to YAML.
fn version_of(dependency: &Value) -> String {
    dependency["version"].as_number().map_or(dependency.text("version").into(), ToString::to_string)
}

/// Returns those that it has fetched.
pub async fn supply(
    contents: &mut Contents,
    folder: &str,
    library: &Library,
    depth: usize,
) -> Result<Vec<Resolved>, Failure> {
    if depth > DEEPEST {
        return Err("its dependencies go in a circle".to_string().into());
    }
    let place = |name: &str| join(folder, &format!("charts/{}", name.replace('/', "-"))).unwrap_or_default();
    let is_vendored = |dependency: &Value| {
        let start = place(dependency.text("name"));
        let is_it = |rest: &str| {
            rest.starts_with('/')
                || (rest.ends_with(".tgz")
                    && rest
                        .strip_prefix('-')
                        .is_some_and(|it| it.trim_start_matches('v').starts_with(char::is_numeric)))
        };
        contents.keys().filter_map(|file| file.strip_prefix(&start)).any(is_it)
    };
    let mut missing = listed(contents, folder, ["Chart.yaml", "requirements.yaml"]);
    missing.retain(|it| !is_vendored(it) && !it.text("repository").is_empty());
    let (locked, mut fetched) = (listed(contents, folder, ["Chart.lock", "requirements.lock"]), Vec::new());
    for dependency in missing {
        let (name, repo, range) = (dependency.text("name"), dependency.text("repository"), version_of(&dependency));
        if let Some(other) = repo.strip_prefix("file://").and_then(|path| join(folder, path)) {
            fetched.extend(Box::pin(supply(contents, &other, library, depth + 1)).await?);
            let files = contents.iter().filter(|(file, _)| is_within(file, &other));
            let copies: Vec<_> =
                files.map(|(file, bytes)| (rebase(file, &other, &place(name)).into(), bytes.clone())).collect();
            contents.extend(copies);
            continue;
        }
        let locks: Vec<_> =
            locked.iter().filter(|it| it["name"] == name && it["repository"] == repo).map(version_of).collect();
        let version = crate::model::range::best(&range, locks.iter().map(String::as_str)).unwrap_or(&range).into();
        let packed = Packed { repo: repo.into(), chart: name.into(), version, ..Packed::default() };
        let (resolved, archive) = library.fetch(&packed, Digest::of(&json!([dependency, packed.version]))).await?;
        contents.insert(format!("{}.tgz", place(&format!("{name}-{}", resolved.version))).into(), archive);
        fetched.push(resolved);
    }
    Ok(fetched)
}
