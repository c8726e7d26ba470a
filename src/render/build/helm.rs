//! `helm template`, as Argo CD runs it. Nothing of a Helm release is kept in the cluster.

use super::inputs::join;
use super::{Contents, Inputs, Output};
use crate::json::Json;
use crate::render::Tools;
use crate::render::{manifest, yaml};
use crate::tool::Tool;
use serde_json::Value;
use std::path::Path;

async fn fetch_dependencies(inputs: &Inputs, root: &Path) -> Result<(), String> {
    for (chart, dependencies) in &inputs.dependents {
        let is_vendored = |dependency: &Value| {
            let start = join(chart, &format!("charts/{}", dependency.text("name"))).unwrap_or_default();
            inputs.files.keys().filter_map(|file| file.strip_prefix(&start)).any(|rest| rest.starts_with(['/', '-']))
        };
        if dependencies.iter().all(is_vendored) {
            continue;
        }
        let repositories =
            dependencies.iter().map(|dependency| dependency.text("repository")).filter(|url| url.starts_with("http"));
        for url in repositories.collect::<std::collections::BTreeSet<_>>() {
            let name = crate::digest::Digest::of_text(url).short();
            Tool::new("helm", root)?.args(["repo", "add", "--force-update", &name, url]).run(b"").await?;
        }
        Tool::new("helm", root)?
            .args(["dependency".as_ref(), "build".as_ref(), root.join(chart).as_os_str()])
            .run(b"")
            .await?;
    }
    Ok(())
}

pub fn is_encrypted(values: &[u8]) -> bool {
    yaml::documents::<Value>(values).is_ok_and(|documents| documents.iter().any(|it| manifest::is_encrypted(&it.value)))
}

pub async fn build(
    inputs: &Inputs,
    root: &Path,
    contents: &Contents,
    tools: &Tools,
    namespace: &str,
) -> Result<Output, String> {
    fetch_dependencies(inputs, root).await?;
    let release = format!(
        "--name-template={}",
        tools.helm.release_name.as_deref().unwrap_or("release-name").replace(['{', '}'], "")
    );
    let mut helm =
        Tool::new("helm", root)?.offline().args(["template".as_ref(), root.join(&inputs.folder).as_os_str()]);
    helm = helm
        .args([&release, "--include-crds", "--skip-tests"])
        .args((!namespace.is_empty()).then(|| format!("--namespace={namespace}")));
    helm = helm.args(tools.capabilities.iter());
    let mut decrypted = None;
    for file in &inputs.values {
        let bytes = contents.get(&**file).ok_or_else(|| format!("there is no values file {file}"))?;
        let is_encrypted = is_encrypted(bytes);
        if is_encrypted {
            let plain =
                tools.decrypt(bytes, "yaml", true).await.map_err(|problem| format!("{file}: {}", problem.message))?;
            decrypted
                .replace(plain)
                .map_or(Ok(()), |_| Err(format!("{file}: only one values file can be encrypted")))?;
        }
        // Helm splits this flag at commas, and takes a URL.
        let path = if is_encrypted {
            "-".into()
        } else {
            format!("\"{}\"", root.join(file).display().to_string().replace('"', "\"\""))
        };
        helm = helm.args([format!("--values={path}")]);
    }
    if !tools.helm.values.is_null() {
        let inline = root.with_file_name("values.json");
        std::fs::write(&inline, tools.helm.values.to_string()).map_err(|error| error.to_string())?;
        helm = helm.args(["--values".as_ref(), inline.as_os_str()]);
    }
    let printed = helm.run(&decrypted.unwrap_or_default()).await?;

    let (text, mut output) = (String::from_utf8_lossy(&printed), Output::new());
    for part in format!("\n{text}").split("\n---\n# Source: ").skip(1) {
        let (source, body) = part.split_once('\n').unwrap_or((part, ""));
        let file =
            source.split_once('/').and_then(|(_, within)| join(&inputs.folder, within)).unwrap_or(inputs.entry.clone());
        let documents = yaml::documents::<Value>(format!("{body}\n").as_bytes())
            .map_err(|bad| format!("{file} prints bad YAML: {}", bad.message))?;
        output.extend(
            documents.into_iter().filter(|it| !it.value.is_null()).map(|document| (file.clone(), document.value)),
        );
    }
    Ok(output)
}
