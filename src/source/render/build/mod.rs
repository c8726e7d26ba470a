//! Folders that Kustomize or Helm builds. Each tool sees a copy of only the files that it needs.

mod certificates;
mod dependencies;
mod generated;
mod helm;
mod inputs;
mod kustomize;
mod lookup;
mod references;
mod release;
mod shape;
mod tree;
mod variables;

pub use inputs::{Inputs, builder_of, digest_of};
pub use release::{Keeper, Release};
pub use tree::{Outside, Tree, ask_each};
pub use variables::Variables;

use super::manifest::{self, Content};
use super::tools::Tools;
use super::{Parsed, yaml};
use crate::api::foreign::{Crds, Order};
use crate::model::directives::helm_events;
use crate::model::{Build, Json, Member, Object, Origin, Problem, Role, is_within};
use crate::source::failure::Failure;
use crate::source::git::Listing;
use helm::Template;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Builder {
    Kustomize,
    Helm,
}

/// The bytes of each input, by its path from the repository's root.
pub type Contents = BTreeMap<Arc<str>, Vec<u8>>;

/// What Helm printed, each document with the file that it came from.
type Output = Vec<(String, Value)>;

/// One document that a tool printed, and what is known of it.
#[derive(Clone, Default)]
struct Document {
    file: String,
    value: Value,
    hidden: BTreeSet<String>,
    is_secret: bool,
    warning: Option<String>,
}

fn lay_out(folder: &Path, contents: &Contents) -> Result<(), String> {
    let write = |(name, bytes): (&Arc<str>, _)| {
        let path = folder.join(&**name);
        path.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::write(path, bytes)
    };
    contents.iter().try_for_each(write).map_err(|error| format!("cannot lay the files out: {error}"))
}

/// Of an object that a tool prints twice the last counts, as it does for `kubectl apply` and Argo CD.
pub fn without_repeats(objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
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

fn is_crd_file(file: &str) -> bool {
    let folders = || file.split('/');
    folders().any(|it| it == "crds") && !folders().any(|it| it == "templates")
}

/// A build under way.
struct Work<'a> {
    tools: &'a Tools,
    build: Build,
    /// A template can put a value anywhere, in an error too.
    has_secrets: bool,
}

impl Work<'_> {
    async fn chart(
        &mut self,
        inputs: &Inputs,
        order: &Order,
        contents: &Contents,
        scratch: &Path,
    ) -> Result<Vec<Document>, Failure> {
        let has_secret_values = order.has_secret_values
            || inputs.values.values().filter_map(|file| contents.get(&**file)).any(|bytes| helm::is_encrypted(bytes));
        let mut template =
            Template::lay_out(inputs, order, contents.clone(), &scratch.join("tree"), self.tools).await?;
        self.has_secrets |= has_secret_values;
        self.build.charts.append(&mut template.charts);
        let mut documents = match &self.tools.release {
            Some(release) => release.build(&template, order, &mut self.build).await?,
            None => Vec::from_iter(template.run(&[]).await?.into_iter().map(|(file, value)| Document {
                file,
                value,
                ..Document::default()
            })),
        };
        let is_spared =
            |it: &mut Document| is_crd_file(&it.file) || (order.spares_hooks && helm_events(&it.value).is_some());
        let spared: Vec<_> = documents.extract_if(.., is_spared).collect();
        for edits in &order.post_renderers {
            self.has_secrets |= documents.iter().any(|it| !it.hidden.is_empty());
            documents = kustomize::post_render(documents, edits, &template.root).await?;
        }
        let mut documents = [spared, documents].concat();
        documents.retain_mut(|document| {
            document.is_secret |= has_secret_values;
            let Some(mut events) = helm_events(&document.value).filter(|_| !order.disabled_hooks.is_empty()) else {
                return true;
            };
            events.retain(|event| !order.disabled_hooks.iter().any(|it| event.ends_with(it)));
            let events = events.join(",");
            document.value.put("metadata.annotations", "helm.sh/hook", &*events);
            !events.is_empty()
        });
        Ok(documents)
    }

    async fn kustomization(
        &mut self,
        inputs: &Inputs,
        contents: &Contents,
        scratch: &Path,
    ) -> Result<Vec<Document>, Failure> {
        let (mut all, mut printed) = (contents.clone(), Vec::new());
        for (index, (file, order, chart)) in inputs.inflations.iter().enumerate() {
            let documents = self.chart(chart, order, contents, &scratch.join(index.to_string())).await?;
            all.insert(
                file.as_str().into(),
                documents.iter().map(|it| format!("---\n{}", yaml::write_yaml(&it.value))).collect::<String>().into(),
            );
            printed.extend(documents);
        }
        let mut documents =
            kustomize::build(inputs, all, &scratch.join("tree"), self.tools, &mut self.has_secrets).await?;
        for document in &mut documents {
            for earlier in printed.iter().filter(|it| {
                it.value.kind() == document.value.kind() && document.value.name().contains(it.value.name())
            }) {
                document.is_secret |= earlier.is_secret;
                document.hidden.extend(earlier.hidden.clone());
            }
        }
        Ok(documents)
    }
}

impl Inputs {
    /// `order` is that of a chart. A failure is a problem of the tree, like a file that does not parse.
    pub async fn build(self, order: Option<&Order>, contents: Contents, tools: &Tools, namespace: &str) -> Parsed {
        let mut work = Work { tools, build: Build::default(), has_secrets: false };
        let built = match &self.problem {
            Some(problem) => Err(problem.clone()),
            None => match self.run(order, &contents, &mut work).await {
                Ok(documents) => self.objects(documents, order, &contents, tools, namespace).await,
                Err(problem) => Err(problem),
            },
        };
        let has_no_request = |bytes: &[u8]| !String::from_utf8_lossy(bytes).contains("OpsRequest");
        let unbuilt = built.is_err().then(|| {
            contents.iter().filter(|(_, bytes)| has_no_request(bytes)).map(|(name, _)| name.clone()).collect()
        });
        Parsed {
            contents: vec![(self.entry.file, Arc::new(built.map_or_else(Content::Broken, Content::Objects)))],
            listing: Listing { files: self.files, ..Listing::default() },
            unbuilt,
            is_built: true,
            build: work.build,
        }
    }

    async fn run(
        &self,
        order: Option<&Order>,
        contents: &Contents,
        work: &mut Work<'_>,
    ) -> Result<Vec<Document>, Problem> {
        let at_entry = |cause: String| Problem::new(cause, "").in_file(&self.entry.file, Some(self.entry.line));
        let unusable = |error: std::io::Error| at_entry(format!("cannot lay the files out: {error}"));
        let scratch = crate::source::private::temporary_folder().map_err(unusable)?;
        let folder = scratch.path().canonicalize().map_err(unusable)?;
        let documents = match order {
            Some(order) => work.chart(self, order, contents, &folder).await,
            None => work.kustomization(self, contents, &folder).await,
        };
        documents.map_err(|failure| match failure {
            Failure::Outage(cause) => {
                work.build.is_outage = true;
                at_entry(cause)
            }
            Failure::Wrong(cause) => {
                let problem = self.blame(
                    &cause
                        .replace(&format!("{}/tree/", folder.display()), "")
                        .replace(&format!("{}/", inputs::COPIES), ""),
                );
                match ["helm", "kustomize"]
                    .iter()
                    .find(|tool| work.has_secrets && cause.starts_with(&format!("{tool}: ")))
                {
                    Some(tool) => Problem {
                        message: format!("{tool} failed; its words are withheld because they may quote a secret"),
                        ..problem
                    },
                    None => problem,
                }
            }
        })
    }

    async fn objects(
        &self,
        documents: Vec<Document>,
        order: Option<&Order>,
        contents: &Contents,
        tools: &Tools,
        namespace: &str,
    ) -> Result<Vec<Arc<Object>>, Problem> {
        let (mut objects, mut sources) = (Vec::new(), BTreeMap::new());
        let member = order.map(|order| Arc::new(Member { release: order.id(), wave: order.wave }));
        let common = order.map_or(&tools.common_metadata, |order| &order.common_metadata);
        for Document { file, mut value, hidden, mut is_secret, mut warning } in documents {
            let is_packed = file.is_empty() || is_within(&file, inputs::UNPACKED);
            let mut origin = Origin { file: file.as_str().into(), line: 0, blob: None };
            if is_packed {
                origin = Origin { blob: None, ..self.entry.clone() };
            } else if self.builder == Builder::Kustomize {
                let read =
                    || contents.get(&*file).and_then(|bytes| yaml::printed::<Value>(bytes).ok()).unwrap_or_default();
                let is_it = |it: &&serde_saphyr::Spanned<Value>| {
                    it.value["kind"] == value["kind"]
                        && (value.name().contains(it.value.name()) || it.value.name().contains("${"))
                };
                let written = sources.entry(file.clone()).or_insert_with(read).iter();
                if let Some(source) = written.filter(is_it).max_by_key(|it| it.value.name().len()) {
                    (origin.line, origin.blob) = (yaml::line(&source.referenced), self.files.get(&*file).copied());
                }
            }
            let placed = |problem: Problem| problem.in_file(&origin.file, None);
            if manifest::is_encrypted(&value) {
                (value, is_secret) = (tools.decrypt_object(&value).await.map_err(placed)?, true);
            }
            for field in ["labels", "annotations"].iter().filter(|_| order.is_none() || !is_crd_file(&file)) {
                for (key, text) in common[field].as_object().into_iter().flatten() {
                    value.put(&format!("metadata.{field}"), key, text.clone());
                }
            }
            // The paths in a list are not those of its items.
            is_secret |= !hidden.is_empty() && value["items"].is_array();
            let role = match order.map(|order| order.crds).filter(|_| is_crd_file(&file)) {
                Some(Crds::Create) => Role::OnlyCreated,
                Some(Crds::Update) => Role::NeverPruned,
                _ if order.is_some_and(|order| order.is_never_pruned) => Role::NeverPruned,
                _ => Role::Ordinary,
            };
            for mut object in manifest::objects_of(value, namespace, &origin, is_secret).map_err(|it| placed(*it))? {
                let made = Arc::make_mut(&mut object);
                (made.member, made.role) = (member.clone(), role);
                made.hidden.extend(hidden.iter().cloned());
                made.warnings.extend(warning.take());
                objects.push(object);
            }
        }
        Ok(without_repeats(objects))
    }

    /// Puts a tool's complaint at the last input that it names, and at the line that it gives.
    fn blame(&self, cause: &str) -> Problem {
        let mention = |file: &&Arc<str>| {
            let within = file.strip_prefix(&self.folder).map(|rest| rest.trim_start_matches('/'));
            // A name that is only the end of a longer one, or of another folder's, is not this file's.
            let stands_alone = |name: &&str| {
                let is_inside = |it: char| {
                    it.is_alphanumeric() || "-_".contains(it) || (it == '/' && !name.contains('/') && !self.is_chart())
                };
                cause.match_indices(*name).any(|(at, _)| !cause[..at].trim_end_matches("./").ends_with(is_inside))
            };
            let name = [Some(&***file), within, file.rsplit('/').next()].into_iter().flatten().find(stands_alone)?;
            Some((
                cause.starts_with(&format!("{file}:")),
                cause.rfind(name)? + name.len(),
                name.len(),
                within.is_some(),
            ))
        };
        let named = self.files.keys().filter(|file| mention(file).is_some()).max_by_key(mention);
        let name = named.and_then(|file| file.rsplit('/').next()).map(|name| format!("{name}:"));
        let after = name.and_then(|name| Some(cause.rsplit_once(&name)?.1));
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        // Helm's YAML errors count the lines of what a template printed.
        let is_template = named.map_or(self.entry.line > 0, |file| file.contains("templates/"));
        let in_yaml = cause.split_once("yaml: line ").filter(|_| !is_template);
        let line = after.and_then(number).or(in_yaml.and_then(|(_, rest)| number(rest)));
        let cause = named.and_then(|file| cause.strip_prefix(&format!("{file}: "))).unwrap_or(cause);
        let problem = Problem::new(cause, "Correct it in a new commit.");
        named.map_or_else(
            || problem.clone().in_file(&self.entry.file, line.or(Some(self.entry.line))),
            |file| problem.clone().in_file(file, line),
        )
    }
}
