//! Reads what a set's generators name: repositories, and the Secrets of clusters.

use super::access::remote_of;
use super::compose::{Applications, revision_in};
use super::failure::Failure;
use super::git::{self, Remote, Remotes, redact};
use super::render::{self, kinds::retype};
use crate::api::foreign::application::{CLUSTER_SECRETS, SECRET_TYPE, THIS_CLUSTER, THIS_SERVER, is_this_server};
use crate::api::foreign::{Repo, Revision};
use crate::api::{CLUSTER_LABEL, GitSyncSetSpec, GitSyncSpec};
use crate::destination::{Destination, Resource};
use crate::model::{Flaw, Json, folder_of};
use crate::plan::members::{self, Dialect, Drafted, Generator, GitGenerator, Origin};
use crate::state::Config;
use futures::future::BoxFuture;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const DEEPEST: usize = 4;

/// Why a set's members are not known.
pub struct Unknown {
    pub flaw: Flaw,
    pub is_outage: bool,
}

impl From<Flaw> for Unknown {
    fn from(flaw: Flaw) -> Self {
        Self { flaw, is_outage: false }
    }
}

fn at(place: &str) -> impl Fn(Failure) -> Unknown {
    move |failure| match failure {
        Failure::Wrong(cause) => Flaw::new(place, cause, "Correct it.").into(),
        Failure::Outage(cause) => Unknown { flaw: Flaw::new(place, cause, ""), is_outage: true },
    }
}

/// What the generators have read, so that a change there has them run again.
#[derive(Default)]
pub struct Inputs {
    pub remotes: Vec<Arc<Remote>>,
    /// By namespace and label selector.
    pub secrets: BTreeSet<(String, &'static str)>,
}

pub struct Generation<'a> {
    pub spec: &'a GitSyncSetSpec,
    /// With the set's rights.
    pub destination: &'a Destination,
    pub remotes: &'a Remotes,
    /// Whether to fetch even what has been fetched before.
    pub is_refresh: bool,
    pub inputs: Inputs,
}

impl Generation<'_> {
    pub async fn members(&mut self) -> Result<Vec<Drafted>, Unknown> {
        members::check_set(self.spec).into_iter().next().map_or(Ok(()), Err)?;
        let applications = self.applications().await?;
        let mut all = Vec::new();
        for (index, written) in self.spec.generators.iter().enumerate() {
            let generator = Generator::read(written, &format!("spec.generators[{index}]"))?;
            for values in self.entries(&generator, &json!({}), applications.as_ref(), 0).await? {
                let mut filled = members::draft(self.spec, &generator, &values)?;
                let spec = match &applications {
                    Some(applications) => applications.member(&mut filled, &values)?,
                    None => own_spec(&filled)?,
                };
                all.push(Drafted::of(&filled, spec)?);
            }
            members::check_names(&all)?;
        }
        Ok(all)
    }

    async fn applications(&mut self) -> Result<Option<Applications>, Unknown> {
        let Some(set) = &self.spec.application_set else { return Ok(None) };
        let applications = Applications::of(self.spec, set, self.destination, self.remotes).await;
        applications.map(Some).map_err(at("spec.template"))
    }

    fn entries<'f>(
        &'f mut self,
        generator: &'f Generator,
        outer: &'f Value,
        applications: Option<&'f Applications>,
        depth: usize,
    ) -> BoxFuture<'f, Result<Vec<Value>, Unknown>> {
        Box::pin(async move {
            let (place, dialect) = (&*generator.place, Dialect::of(self.spec));
            let part = |index: usize| format!("{place}.generators[{index}]");
            let entries = match &generator.origin {
                _ if depth > DEEPEST => return Err(Flaw::new(place, "it is nested too deep", "Split the set.").into()),
                Origin::List(elements, yaml) => {
                    let more =
                        maps_in(yaml.as_bytes()).map_err(|cause| at(&format!("{place}.elementsYaml"))(cause.into()))?;
                    let more = more.into_iter().filter(|_| !yaml.trim().is_empty());
                    elements.iter().cloned().chain(more).map(|it| dialect.shape(it)).collect()
                }
                Origin::Git(git) => self.of_git(git, applications).await.map_err(at(place))?,
                Origin::Clusters(selector) => self.of_clusters(selector, applications).await.map_err(at(place))?,
                Origin::Matrix([first, second]) => {
                    let mut all = Vec::new();
                    for one in self.entries(&Generator::read(first, &part(0))?, outer, applications, depth + 1).await? {
                        let second = Generator::read_within(second, &part(1), dialect, &one)?;
                        for other in self.entries(&second, &one, applications, depth + 1).await? {
                            all.push(members::combine(&one, other, dialect, place)?);
                        }
                        if all.len() > members::MOST_MEMBERS {
                            break;
                        }
                    }
                    all
                }
                Origin::Merge(parts, keys) => {
                    let mut lists = Vec::new();
                    for (index, written) in parts.iter().enumerate() {
                        lists.push(
                            self.entries(&Generator::read(written, &part(index))?, outer, applications, depth + 1)
                                .await?,
                        );
                    }
                    members::merge(lists, keys, place)?
                }
            };
            Ok(generator.finish(entries, dialect, outer)?)
        })
    }

    async fn remote(
        &mut self,
        git: &GitGenerator,
        applications: Option<&Applications>,
    ) -> Result<Arc<Remote>, Failure> {
        let (config, template) = (&self.destination.config, &self.spec.template["spec"]);
        let mut spec =
            GitSyncSpec { repo: git.repo.clone(), secret_ref: git.secret_ref.clone(), ..config.spec.clone() };
        if let Some(applications) = applications {
            applications.reach(&mut spec, &git.repo);
        } else if spec.secret_ref.is_none() && template.text("repo") == git.repo {
            spec.secret_ref = serde_json::from_value(template["secretRef"].clone()).unwrap_or_default();
        }
        let remote = remote_of(
            &Destination::of(&self.destination.home, Config { spec, ..Config::clone(config) })?,
            self.remotes,
        );
        let is_new = self.inputs.remotes.iter().all(|it| !Arc::ptr_eq(it, &remote));
        self.inputs.remotes.extend(is_new.then(|| remote.clone()));
        if is_new && self.is_refresh {
            remote.served(remote.request()).await;
        }
        Ok(remote)
    }

    async fn of_git(&mut self, git: &GitGenerator, applications: Option<&Applications>) -> Result<Vec<Value>, Failure> {
        let (remote, dialect) = (self.remote(git, applications).await?, Dialect::of(self.spec));
        let repo = Repo { url: git.repo.clone(), revision: Revision::guess(&git.revision), secret: None };
        let commit = revision_in(&remote, &repo.revision)
            .await
            .map_err(|it| it.about(format!("cannot read {}", redact(&repo.url))))?;
        let read = remote.read(|history| {
            let files = history.list(commit, "")?.files;
            if !git.is_of_files {
                let above = |file: &'_ str| {
                    std::iter::successors(Some(folder_of(file).to_string()), |it| Some(folder_of(it).into()))
                        .take_while(|it| !it.is_empty())
                };
                let folders: BTreeSet<_> = files.keys().flat_map(|it| above(it)).collect();
                let is_shown = |it: &&String| !it.split('/').any(|part| part.starts_with('.')) && git.matches(it);
                return Ok(Ok(folders
                    .iter()
                    .filter(is_shown)
                    .map(|it| dialect.of_path(&git.prefix, it, None))
                    .collect()));
            }
            let mut entries = Vec::new();
            for (file, id) in files.iter().filter(|(file, _)| git.matches(file)) {
                let bytes = history
                    .blob(*id, render::MAX_FILE_BYTES)?
                    .ok_or_else(|| git::Error::Refused(format!("{file} is too large")))?;
                let (folder, name) = file.rsplit_once('/').unwrap_or((".", file));
                let maps = match maps_in(&bytes) {
                    Ok(maps) => maps,
                    Err(cause) => return Ok(Err(format!("in {}, {file}:{cause}", commit.short()))),
                };
                for map in maps {
                    let mut entry = dialect.shape(map);
                    json_patch::merge(&mut entry, &dialect.of_path(&git.prefix, folder, Some(name)));
                    entries.push(entry);
                }
            }
            Ok(Ok(entries))
        });
        Ok(read.await??)
    }

    async fn of_clusters(
        &mut self,
        selector: &Selector,
        applications: Option<&Applications>,
    ) -> Result<Vec<Value>, Failure> {
        let namespace = applications.map_or(&*self.destination.config.namespace, Applications::home).to_string();
        let mut secrets = BTreeMap::new();
        for marks in [CLUSTER_SECRETS].into_iter().chain(applications.is_none().then_some(CLUSTER_LABEL)) {
            self.inputs.secrets.insert((namespace.clone(), marks));
            for mut secret in self.destination.beside()?.list(&Resource::SECRET, &namespace, marks).await? {
                secret.set("kind", "Secret");
                secrets.insert(secret.name().to_string(), secret);
            }
        }
        let labels = |it: &Value| serde_json::from_value(it.at("metadata.labels").clone()).unwrap_or_default();
        let mut entries = Vec::new();
        for secret in secrets.values().filter(|it| selector.matches(&labels(it))) {
            let values = members::cluster_values(secret);
            if secret.label(SECRET_TYPE).is_some() && values.text("server").is_empty() {
                return Err(format!("Secret {} has no key server", secret.name()).into());
            }
            entries.push(values);
        }
        // Argo CD counts its own cluster, which needs no Secret.
        if applications.is_some()
            && selector.selects_all()
            && !entries.iter().any(|it| is_this_server(it.text("server")))
        {
            entries.push(
                json!({"name": THIS_CLUSTER, "nameNormalized": THIS_CLUSTER, "server": THIS_SERVER, "project": ""}),
            );
        }
        Ok(entries.into_iter().map(|it| Dialect::of(self.spec).shape(it)).collect())
    }
}

/// A file of values is a map or a list of maps. An empty one is one map with nothing in it. An error begins with its line.
fn maps_in(bytes: &[u8]) -> Result<Vec<Value>, String> {
    match render::first(bytes).map_err(|it| format!("{}: {}", it.line.unwrap_or(1), it.message))? {
        Value::Null => Ok(vec![json!({})]),
        Value::Array(items) if items.iter().all(Value::is_object) => Ok(items),
        map @ Value::Object(_) => Ok(vec![map]),
        _ => Err("1: it is neither a map nor a list of maps".into()),
    }
}

fn own_spec(filled: &Value) -> Result<GitSyncSpec, Flaw> {
    let within = |field: &str| format!("spec.template.{field}");
    let (spec, unknown) =
        retype::<GitSyncSpec>(filled["spec"].clone()).map_err(|it| Flaw { field: within(&it.field), ..it })?;
    let others =
        filled.as_object().into_iter().flatten().map(|it| it.0.clone()).filter(|it| it != "spec" && it != "metadata");
    let of_metadata = filled["metadata"].as_object().into_iter().flatten().map(|it| it.0);
    let of_metadata = of_metadata.filter(|it| *it != "name" && *it != "labels").map(|it| format!("metadata.{it}"));
    let reserved = ["parent", "member"].into_iter().filter(|it| !spec[it].is_null()).map(|it| format!("spec.{it}"));
    match unknown.into_iter().chain(others).chain(of_metadata).chain(reserved).next() {
        Some(field) => Err(Flaw::new(within(&field), "a member has no such field", "Correct or remove it.")),
        None => Ok(serde_json::from_value(spec).unwrap_or_default()),
    }
}
