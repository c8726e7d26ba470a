//! `helm template`. No Helm release is kept in the cluster.

use super::inputs::Inputs;
use super::{Contents, Output, dependencies, lay_out};
use crate::api::foreign::{ChartSource, Crds, Order, Values};
use crate::model::{Digest, Json, Resolved, join, to_json};
use crate::source::charts;
use crate::source::failure::Failure;
use crate::source::render::tools::Tools;
use crate::source::render::{manifest, yaml};
use crate::source::tool::Tool;
use flate2::read::GzDecoder;
use regex::bytes::Regex;
use serde_json::Value;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Helm's own limit for a chart.
const MAX_UNPACKED_BYTES: u64 = 100 << 20;
/// The functions whose results differ from one build to the next, or from place to place.
const UNSTEADY: &str =
    r"(?-u)\b(?:(lookup)\s|(rand[A-Z]|gen[A-Z]|uuidv4|now\b|ago\s|htpasswd|bcrypt|shuffle|encryptAES))";

pub fn is_encrypted(values: &[u8]) -> bool {
    yaml::printed::<Value>(values).is_ok_and(|documents| documents.iter().any(|it| manifest::is_encrypted(&it.value)))
}

/// A chart that is laid out with its dependencies and values.
pub struct Template {
    pub root: PathBuf,
    folder: String,
    entry: String,
    arguments: Vec<String>,
    decrypted: Vec<u8>,
    pub may_look_up: bool,
    pub may_vary: bool,
    pub charts: Vec<Resolved>,
}

async fn unpack(
    order: &Order,
    folder: &str,
    contents: &mut Contents,
    tools: &Tools,
) -> Result<Option<Resolved>, Failure> {
    let ChartSource::Packed(packed) = &order.chart else { return Ok(None) };
    let (resolved, archive) = tools.library.fetch(packed, Digest::of(&to_json(order))).await?;
    for (name, mut bytes) in charts::unpack(&archive).map_err(|cause| format!("{}: {cause}", resolved.chart))? {
        if name == "Chart.yaml" && packed.is_stamped {
            let mut chart = yaml::first(&bytes).map_err(|bad| format!("Chart.yaml: {}", bad.message))?;
            let version = chart.text("version").split('+').next().unwrap_or_default().trim_start_matches('v');
            chart.set("version", format!("{version}+{}", resolved.manifest.get(7..19).unwrap_or_default()));
            bytes = chart.to_string().into();
        }
        contents.insert(format!("{folder}/{name}").into(), bytes);
    }
    Ok(Some(resolved))
}

impl Template {
    pub async fn lay_out(
        inputs: &Inputs,
        order: &Order,
        mut contents: Contents,
        root: &Path,
        tools: &Tools,
    ) -> Result<Self, Failure> {
        let mut charts = Vec::from_iter(unpack(order, &inputs.folder, &mut contents, tools).await?);
        charts.extend(dependencies::supply(&mut contents, &inputs.folder, &tools.library, 0).await?);
        let mut arguments =
            vec![format!("--name-template={}", order.release.replace(['{', '}'], "")), "--skip-tests".into()];
        arguments.extend((order.crds != Crds::Skip).then(|| "--include-crds".into()));
        arguments.extend((!order.namespace.is_empty()).then(|| format!("--namespace={}", order.namespace)));
        arguments.extend(tools.capabilities.iter().chain(&order.flags).cloned());
        let mut decrypted = None;
        for (index, values) in order.values.iter().enumerate() {
            // Helm splits these flags at commas, and takes a URL, so it is given names of our own.
            let (copy, file) = (format!(".values/{index}"), inputs.values.get(&index).map_or("", String::as_str));
            let bytes = match (values, contents.get(file)) {
                (Values::Inline(Value::Null), _) => continue,
                (Values::Inline(values), _) => values.to_string().into(),
                (_, Some(bytes)) => bytes.clone(),
                (Values::File { is_optional: true, .. } | Values::Packed { is_optional: true, .. }, None) => continue,
                (_, None) => return Err(format!("there is no values file {file}").into()),
            };
            if let Values::Parameter { name, .. } = values {
                // Anything more would begin another assignment, from any file of this machine.
                if name.contains([',', '=', '{']) || name.ends_with('\\') {
                    return Err(format!("{name:?} is no name of a value").into());
                }
                arguments.push(format!("--set-file={name}=tree/{copy}"));
            } else if is_encrypted(&bytes) {
                let plain =
                    tools.decrypt(&bytes, "yaml", true).await.map_err(|it| format!("{file}: {}", it.message))?;
                decrypted
                    .replace(plain)
                    .map_or(Ok(()), |_| Err(format!("{file}: only one values file can be encrypted")))?;
                arguments.push("--values=-".into());
            } else {
                yaml::first(&bytes).map_err(|bad| format!("{file}:{}: {}", bad.line.unwrap_or(1), bad.message))?;
                arguments.push(format!("--values=tree/{copy}"));
            }
            contents.insert(copy.into(), bytes);
        }
        if order.replaces_defaults {
            contents.remove(&*join(&inputs.folder, "values.yaml").unwrap_or_default());
        }
        lay_out(root, &contents)?;
        let (folder, entry, decrypted) =
            (inputs.folder.clone(), inputs.entry.file.to_string(), decrypted.unwrap_or_default());
        let flags = order.flags.concat().into_bytes();
        let [may_look_up, may_vary] = mentions(contents.values().chain([&decrypted, &flags]));
        Ok(Self { root: root.into(), folder, entry, arguments, decrypted, may_look_up, may_vary, charts })
    }

    pub async fn run(&self, flags: &[String]) -> Result<Output, String> {
        let helm = Tool::new("helm", &self.root)?.args(["template".as_ref(), self.root.join(&self.folder).as_os_str()]);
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

/// Whether any of these files, or a chart that is packed in one, may call `lookup`, and may make anything at random.
fn mentions<'a>(files: impl Iterator<Item = &'a Vec<u8>>) -> [bool; 2] {
    static WORDS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(UNSTEADY).ok());
    let mut found = [false; 2];
    for bytes in files {
        let mut unpacked = Vec::new();
        drop(GzDecoder::new(&**bytes).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked));
        // One that is packed within that is not looked into.
        if unpacked.windows(5).any(|it| it == b".tgz\0") {
            return [true; 2];
        }
        for word in WORDS.iter().flat_map(|words| words.captures_iter(bytes).chain(words.captures_iter(&unpacked))) {
            found[usize::from(word.get(1).is_none())] = true;
        }
    }
    found
}
