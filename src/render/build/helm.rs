//! `helm template`. No Helm release is kept in the cluster.

use super::inputs::join;
use super::release::Printed;
use super::{Contents, Failure, Inputs, Output};
use crate::json::Json;
use crate::render::Tools;
use crate::render::{manifest, yaml};
use crate::tool::Tool;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// How Helm tells of a server that is away or overloaded, as against one that has no such chart.
const OUTAGE: &str = r"(?i): (408|429|5\d\d)\b|status code (408|429|5\d\d)|dial tcp|connection re|timeout|deadline exceeded|\bEOF\b|did not end";

fn download_failure(cause: String) -> Failure {
    let is_outage = regex::Regex::new(OUTAGE).is_ok_and(|outage| outage.is_match(&cause));
    if is_outage { Failure::Outage(cause) } else { Failure::Wrong(cause) }
}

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

/// A chart that is laid out with its dependencies and values.
pub struct Template {
    root: PathBuf,
    folder: String,
    entry: String,
    arguments: Vec<String>,
    decrypted: Vec<u8>,
}

pub async fn build(
    inputs: &Inputs,
    root: &Path,
    contents: &Contents,
    tools: &Tools,
    namespace: &str,
) -> Result<Printed, Failure> {
    fetch_dependencies(inputs, root).await.map_err(download_failure)?;
    let release = tools.helm.release_name.as_deref().unwrap_or("release-name").replace(['{', '}'], "");
    let mut arguments = vec![format!("--name-template={release}"), "--include-crds".into(), "--skip-tests".into()];
    arguments.extend((!namespace.is_empty()).then(|| format!("--namespace={namespace}")));
    arguments.extend(tools.capabilities.clone());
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
        arguments.push(format!("--values={path}"));
    }
    if !tools.helm.values.is_null() {
        let inline = root.with_file_name("values.json");
        std::fs::write(&inline, tools.helm.values.to_string()).map_err(|error| error.to_string())?;
        arguments.push(format!("--values={}", inline.display()));
    }
    let (folder, entry, decrypted) = (inputs.folder.clone(), inputs.entry.clone(), decrypted.unwrap_or_default());
    let template = Template { root: root.into(), folder, entry, arguments, decrypted };
    match &tools.release {
        Some(release) => release.build(&template, root, namespace).await,
        None => Ok(Printed { output: template.run(&[]).await?, ..Printed::default() }),
    }
}

impl Template {
    pub async fn run(&self, flags: &[String]) -> Result<Output, String> {
        let helm = Tool::new("helm", &self.root)?
            .offline()
            .args(["template".as_ref(), self.root.join(&self.folder).as_os_str()]);
        let printed = helm.args(&self.arguments).args(flags).run(&self.decrypted).await?;

        let (text, mut output) = (String::from_utf8_lossy(&printed), Output::new());
        for part in format!("\n{text}").split("\n---\n# Source: ").skip(1) {
            let (source, body) = part.split_once('\n').unwrap_or((part, ""));
            let file =
                source.split_once('/').and_then(|(_, within)| join(&self.folder, within)).unwrap_or(self.entry.clone());
            let documents = yaml::documents::<Value>(format!("{body}\n").as_bytes())
                .map_err(|bad| format!("{file} prints bad YAML: {}", bad.message))?;
            output.extend(
                documents.into_iter().filter(|it| !it.value.is_null()).map(|document| (file.clone(), document.value)),
            );
        }
        Ok(output)
    }
}
