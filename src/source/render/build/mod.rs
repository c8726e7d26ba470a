//! Folders that Kustomize or Helm builds. Each tool sees a copy of only the files that it needs.

mod certificates;
mod dependencies;
mod generated;
mod helm;
mod inputs;
mod kustomize;
mod lookup;
mod release;
mod shape;

pub use inputs::{Inputs, Tree, ask_each, join};
pub use release::{Keeper, Release};

use super::manifest::{self, Content};
use super::tools::Tools;
use super::{Parsed, yaml};
use crate::model::{Build, Json, Kept, Object, Origin, Problem};
use crate::source::git::Listing;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Builder {
    Kustomize,
    Helm,
}

/// The bytes of each input, by its path from the repository's root.
pub type Contents = BTreeMap<Arc<str>, Vec<u8>>;

/// What a tool printed, each document with the file that it came from.
type Output = Vec<(String, Value)>;

/// Why a tool built nothing.
enum Failure {
    Wrong(String),
    /// Something that the build needs is away, which says nothing of the commit.
    Outage(String),
}

/// What a chart printed, and what is known of each document.
#[derive(Default)]
struct Printed {
    output: Output,
    hidden: Vec<BTreeSet<String>>,
    warnings: BTreeMap<usize, String>,
    kept: Option<Kept>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Wrong(cause)
    }
}

impl From<crate::destination::Error> for Failure {
    fn from(error: crate::destination::Error) -> Self {
        Self::Outage(error.to_string())
    }
}

fn lay_out(folder: &Path, contents: &Contents) -> std::io::Result<()> {
    for (name, bytes) in contents {
        let path = folder.join(&**name);
        path.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::write(path, bytes)?;
    }
    Ok(())
}

/// Of an object that a tool prints twice the last counts, as it does for `kubectl apply` and Argo CD.
fn without_repeats(objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
    let (mut kept, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|it| !it.hook.is_empty() || it.ignored.is_some());
    let mut last = BTreeMap::new();
    for mut object in others {
        if let Some(earlier) = last.get(&object.key).filter(|it: &&Arc<Object>| it.digest != object.digest) {
            let warning = format!("it is also printed, differently, by {}; the last counts", earlier.origin.file);
            Arc::make_mut(&mut object).warnings.push(warning);
        }
        last.insert(object.key.clone(), object);
    }
    kept.extend(last.into_values());
    kept
}

impl Inputs {
    /// A failure is a problem of the tree, like a file that does not parse.
    pub async fn build(self, contents: Contents, tools: &Tools, namespace: &str) -> Parsed {
        let name = tools.helm.release_name.as_deref().filter(|_| self.is_chart());
        let mut build = Build { release: name.map(|name| format!("{namespace}/{name}")), ..Build::default() };
        let built = match &self.problem {
            Some(problem) => Err(problem.clone()),
            None => self.objects(&contents, tools, namespace, &mut build).await,
        };
        let has_no_request = |bytes: &[u8]| !String::from_utf8_lossy(bytes).contains("OpsRequest");
        let unbuilt = built.is_err().then(|| {
            contents.iter().filter(|(_, bytes)| has_no_request(bytes)).map(|(name, _)| name.clone()).collect()
        });
        let content = built.unwrap_or_else(Content::Broken);
        Parsed {
            contents: vec![(self.entry.into(), Arc::new(content))],
            listing: Listing { files: self.files, ..Listing::default() },
            unbuilt,
            is_built: true,
            build,
        }
    }

    async fn objects(
        &self,
        contents: &Contents,
        tools: &Tools,
        namespace: &str,
        build: &mut Build,
    ) -> Result<Content, Problem> {
        let unusable = |error: std::io::Error| {
            Problem::new(format!("cannot lay the files out: {error}"), "").in_file(&self.entry, None)
        };
        let scratch = crate::source::private::temporary_folder().map_err(unusable)?;
        let root = scratch.path().canonicalize().map_err(unusable)?.join("tree");
        lay_out(&root, contents).map_err(unusable)?;
        let output = match self.builder {
            Builder::Kustomize => kustomize::build(self, &root)
                .await
                .map(|output| Printed { output, ..Printed::default() })
                .map_err(Failure::Wrong),
            Builder::Helm => helm::build(self, &root, contents, tools, namespace).await,
        };
        // A template can put a value anywhere, in an error too.
        let has_secret_values =
            self.values.iter().filter_map(|file| contents.get(&**file)).any(|bytes| helm::is_encrypted(bytes));
        let Printed { output, hidden, mut warnings, kept } = output.map_err(|failure| {
            let cause = match failure {
                Failure::Wrong(cause) => cause,
                Failure::Outage(cause) => {
                    build.is_outage = true;
                    return Problem::new(cause, "").in_file(&self.entry, None);
                }
            };
            let problem = self.blame(&cause.replace(&format!("{}/", root.display()), ""));
            match has_secret_values
                && problem.file.as_ref().is_none_or(|file| !self.values.contains(file) || !cause.starts_with(file))
            {
                true => Problem {
                    message: "helm failed; its words are withheld because they may quote a secret".into(),
                    ..problem
                },
                false => problem,
            }
        })?;
        let (mut objects, mut sources) = (Vec::new(), BTreeMap::new());
        build.generated = kept;
        for (index, (file, mut document)) in output.into_iter().enumerate() {
            let mut origin = Origin { file: file.as_str().into(), line: 0, blob: None };
            if self.builder == Builder::Kustomize {
                let read =
                    || contents.get(&*file).and_then(|bytes| yaml::printed::<Value>(bytes).ok()).unwrap_or_default();
                let is_it = |it: &&serde_saphyr::Spanned<Value>| {
                    it.value["kind"] == document["kind"] && document.name().contains(it.value.name())
                };
                if let Some(source) = sources
                    .entry(file.clone())
                    .or_insert_with(read)
                    .iter()
                    .filter(is_it)
                    .max_by_key(|it| it.value.name().len())
                {
                    (origin.line, origin.blob) = (yaml::line(&source.referenced), self.files.get(&*file).copied());
                }
            }
            let is_encrypted = manifest::is_encrypted(&document);
            if is_encrypted {
                // The tool has reordered and added fields, so the checksum over all of them cannot hold. Each value's own still does.
                let plain = tools
                    .decrypt(document.to_string().as_bytes(), "json", false)
                    .await
                    .map_err(|it| it.in_file(&file, None))?;
                document = serde_json::from_slice(&plain).unwrap_or_default();
            }
            let hidden = hidden.get(index).filter(|paths| !paths.is_empty());
            // The paths in a list are not those of its items.
            let is_secret = is_encrypted || has_secret_values || (hidden.is_some() && document["items"].is_array());
            for mut object in
                manifest::objects_of(document, namespace, &origin, is_secret).map_err(|it| it.in_file(&file, None))?
            {
                Arc::make_mut(&mut object).hidden.extend(hidden.into_iter().flatten().cloned());
                Arc::make_mut(&mut object).warnings.extend(warnings.remove(&index));
                objects.push(object);
            }
        }
        Ok(Content::Objects(without_repeats(objects)))
    }

    /// Puts a tool's complaint at the last input that it names, and at the line that it gives.
    fn blame(&self, cause: &str) -> Problem {
        let mention = |file: &&Arc<str>| {
            let within = file.strip_prefix(&self.folder).map(|rest| rest.trim_start_matches('/'));
            let name = [Some(&***file), within, file.rsplit('/').next()]
                .into_iter()
                .flatten()
                .find(|name| cause.contains(*name))?;
            Some((cause.rfind(name)? + name.len(), name.len(), within.is_some()))
        };
        let named = self.files.keys().filter(|file| mention(file).is_some()).max_by_key(mention);
        let name = named.and_then(|file| file.rsplit('/').next()).map(|name| format!("{name}:"));
        let after = name.and_then(|name| Some(cause.rsplit_once(&name)?.1));
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        // Helm's YAML errors count the lines of what a template printed.
        let in_yaml =
            cause.split_once("yaml: line ").filter(|_| !named.is_some_and(|file| file.contains("templates/")));
        let line = after.and_then(number).or(in_yaml.and_then(|(_, rest)| number(rest)));
        Problem::new(cause, "Correct it in a new commit.").in_file(named.map_or(&self.entry, |file| file), line)
    }
}
