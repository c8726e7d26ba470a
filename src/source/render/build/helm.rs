//! `helm template`. No Helm release is kept in the cluster.

use super::inputs::{Inputs, join};

use super::{Contents, Failure, Output, Printed, dependencies};
use crate::source::render::tools::Tools;
use crate::source::render::{manifest, yaml};
use crate::source::tool::Tool;
use flate2::read::GzDecoder;
use serde_json::Value;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Helm's own limit for a chart.
const MAX_UNPACKED_BYTES: u64 = 100 << 20;

pub fn is_encrypted(values: &[u8]) -> bool {
    yaml::printed::<Value>(values).is_ok_and(|documents| documents.iter().any(|it| manifest::is_encrypted(&it.value)))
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
    dependencies::fetch(inputs, root, &tools.reach).await?;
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

/// Whether any template below this folder, or in a packed chart there, may call `lookup`.
fn mentions_lookup(folder: &Path) -> bool {
    let mentions = |file: ignore::DirEntry| {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        let mut unpacked = Vec::new();
        drop(GzDecoder::new(&*bytes).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked));
        [bytes, unpacked].iter().any(|text| String::from_utf8_lossy(text).contains("lookup "))
    };
    ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten().any(mentions)
}

impl Template {
    pub fn may_look_up(&self) -> bool {
        mentions_lookup(&self.root)
    }

    pub async fn run(&self, flags: &[String]) -> Result<Output, String> {
        let helm = Tool::new("helm", &self.root)?
            .offline()
            .args(["template".as_ref(), self.root.join(&self.folder).as_os_str()]);
        let printed = helm.args(&self.arguments).args(flags).run(&self.decrypted).await?;

        let (text, mut output) = (String::from_utf8_lossy(&printed), Output::new());
        // What comes before the first `# Source:` line has the entry for its file.
        for part in format!("\n\n{text}").split("\n---\n# Source: ") {
            let (source, body) = part.split_once('\n').unwrap_or((part, ""));
            let file =
                source.split_once('/').and_then(|(_, within)| join(&self.folder, within)).unwrap_or(self.entry.clone());
            let documents = yaml::printed::<Value>(format!("{body}\n").as_bytes())
                .map_err(|bad| format!("{file} prints bad YAML: {}", bad.message))?;
            output.extend(
                documents.into_iter().filter(|it| !it.value.is_null()).map(|document| (file.clone(), document.value)),
            );
        }
        Ok(output)
    }
}
