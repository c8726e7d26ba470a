//! What is to be built, in terms that belong to no tool.

use crate::api::{ChartSpec, GitSyncSpec, SecretRef};
use crate::model::{Flaw, Key, join};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Repo {
    pub url: String,
    pub revision: Revision,
    pub secret: Option<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub enum Revision {
    #[default]
    Head,
    Branch(String),
    /// A tag, a commit, or a range of tags.
    Fixed(String),
}

/// A file or a folder. With no `repo`, it is in the commit that is being applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Location {
    pub repo: Option<Repo>,
    pub path: String,
}

/// A Kustomization or an Application, as far as it can be read without its files.
#[derive(Default)]
pub struct Definition {
    /// The fields of the child that it decides.
    pub spec: GitSyncSpec,
    pub parts: Vec<Part>,
    pub post_build: Option<PostBuild>,
    /// The labels and annotations that each object gets.
    pub common_metadata: Value,
    /// Those of the target namespace, if it has to have any.
    pub namespace_metadata: Value,
    pub project: Option<String>,
    /// Whether its objects go when it does.
    pub cascades: bool,
    /// The GitSyncs that it depends on, by the namespace and name of their definitions.
    pub needs: Vec<(String, String)>,
    pub flaws: Vec<Flaw>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub location: Location,
    pub way: Way,
}

#[derive(Clone, Debug, Serialize)]
pub enum Way {
    /// As a GitSync's own path is read.
    Plain,
    Flux(FluxWay),
    Argo(ArgoWay),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FluxWay {
    pub edits: Edits,
    /// The source's own patterns, beside `.sourceignore`.
    pub ignore: String,
    pub takes_submodules: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ArgoWay {
    /// Where the source is in its Application.
    pub field: String,
    /// Files in the folder can still change it.
    pub source: Value,
    /// The sources that `$name/` can stand for.
    pub refs: BTreeMap<String, Option<Repo>>,
    /// What `$ARGOCD_APP_NAME` and its like stand for.
    pub environment: BTreeMap<String, String>,
}

/// Changes to a folder's kustomization.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Edits {
    pub replaced: BTreeMap<String, Value>,
    /// Lists are extended, and maps merged.
    pub extended: BTreeMap<String, Value>,
    pub images: Vec<Value>,
    /// Whether an image's entry takes the place of one with its name, instead of changing it.
    pub replaces_images: bool,
    pub ignores_missing_components: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PostBuild {
    pub from: Vec<Reference>,
    pub inline: BTreeMap<String, String>,
    pub is_always: bool,
}

/// A ConfigMap or a Secret.
#[derive(Clone, Debug)]
pub struct Reference {
    pub key: Key,
    pub is_optional: bool,
}

/// A chart to build.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Order {
    pub release: String,
    pub namespace: String,
    pub chart: ChartSource,
    /// The later wins.
    pub values: Vec<Values>,
    pub has_secret_values: bool,
    /// Whether they take the place of the chart's own values.yaml.
    pub replaces_defaults: bool,
    /// For `helm template`.
    pub flags: Vec<String>,
    pub secrets: Vec<SecretRef>,
    /// Set for a chart among other objects. Its objects are in this wave, and its hooks around it.
    pub wave: Option<i32>,
    pub crds: Crds,
    /// As under Argo CD, its templates always see an install, and `lookup` finds nothing.
    pub is_blind: bool,
    pub post_renderers: Vec<Edits>,
    pub spares_hooks: bool,
    /// The beginnings of the events whose hooks do not run.
    pub disabled_hooks: Vec<&'static str>,
    pub common_metadata: Value,
    pub creates_namespace: bool,
    /// Its objects are neither applied nor pruned.
    pub is_suspended: bool,
    pub is_never_pruned: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub enum ChartSource {
    Folder(Location),
    Packed(Packed),
}

/// A chart in an HTTP repository or an OCI registry.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Packed {
    pub repo: String,
    /// Empty if `repo` leads to the chart itself.
    pub chart: String,
    /// A version, a range, a tag, or an OCI digest.
    pub version: String,
    pub is_plain_http: bool,
    /// Whether its version gets a part of the digest, as Flux has it.
    pub is_stamped: bool,
}

#[derive(Clone, Debug, Serialize)]
pub enum Values {
    File {
        location: Location,
        is_optional: bool,
    },
    /// A file of the packed chart.
    Packed {
        path: String,
        is_optional: bool,
    },
    Inline(Value),
    /// `--set-file`.
    Parameter {
        name: String,
        location: Location,
    },
}

/// What becomes of a chart's `crds` folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Crds {
    /// They are objects like any other.
    #[default]
    Ordinary,
    Skip,
    /// These two never prune them.
    Create,
    Update,
}

impl Default for ChartSource {
    fn default() -> Self {
        Self::Folder(Location::default())
    }
}

impl ChartSource {
    pub fn name(&self) -> &str {
        let whole = match self {
            Self::Folder(location) => &location.path,
            Self::Packed(packed) if packed.chart.is_empty() => &packed.repo,
            Self::Packed(packed) => &packed.chart,
        };
        whole.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }
}

impl Location {
    /// A path from here, or with a leading slash from the root.
    pub fn join(&self, path: &str) -> Result<Self, String> {
        let joined = join(if path.starts_with('/') { "" } else { &self.path }, path.trim_start_matches('/'));
        let path = joined.filter(|_| !path.contains("://")).ok_or(format!("{path} is outside the repository"))?;
        Ok(Self { repo: self.repo.clone(), path })
    }
}

impl Revision {
    /// Of a name that may be a branch's or a tag's. What looks like a version is looked up as either, but not followed.
    pub fn guess(name: &str) -> Self {
        let is_commit = name.len() >= 7 && name.bytes().all(|it| it.is_ascii_hexdigit());
        let is_version =
            name.trim_start_matches('v').starts_with(|it: char| it.is_ascii_digit() || "*^~<>=".contains(it));
        match name.strip_prefix("refs/heads/") {
            Some(branch) => Self::Branch(branch.into()),
            None if name.is_empty() || name == "HEAD" => Self::Head,
            None if is_commit || is_version || name.starts_with("refs/") => Self::Fixed(name.into()),
            None => Self::Branch(name.into()),
        }
    }
}

impl Order {
    /// What a `Chart` in this folder asks for.
    pub fn of_chart(key: &Key, spec: ChartSpec, folder: &str, wave: i32) -> Result<Self, Flaw> {
        let outside = |field: &'static str| move |cause| Flaw::new(field, cause, "Copy it into the repository.");
        let (here, ChartSpec { repo, chart, version, .. }) =
            (Location { repo: None, path: folder.into() }, spec.clone());
        let chart = match repo.contains("://") {
            true => {
                ChartSource::Packed(Packed { repo, chart, version, is_plain_http: spec.plain_http, is_stamped: false })
            }
            false => ChartSource::Folder(here.join(&format!("{repo}/{chart}")).map_err(outside("spec.repo"))?),
        };
        let files =
            spec.value_files.iter().map(|file| Ok(Values::File { location: here.join(file)?, is_optional: false }));
        let files: Vec<_> = files.collect::<Result<_, String>>().map_err(outside("spec.valueFiles"))?;
        Ok(Self {
            release: key.name().into(),
            namespace: key.namespace().into(),
            chart,
            values: files.into_iter().chain([Values::Inline(spec.values)]).collect(),
            secrets: spec.secret_ref.iter().map(|it| it.or_in(key.namespace())).collect(),
            wave: Some(wave),
            crds: if spec.skip_crds { Crds::Skip } else { Crds::Update },
            ..Self::default()
        })
    }

    /// Tells it from all other releases.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.release)
    }
}

impl Edits {
    pub fn replace(&mut self, field: &str, value: String) {
        self.replaced.extend((!value.is_empty()).then(|| (field.into(), value.into())));
    }

    pub fn extend(&mut self, field: &str, value: Value) {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        self.extended.extend((!is_empty).then(|| (field.into(), value)));
    }

    pub fn make(&self, kustomization: &mut Value) {
        use crate::model::Json;
        self.replaced.iter().for_each(|(field, value)| kustomization.set(field, value.clone()));
        for (field, more) in &self.extended {
            for entry in more.as_array().into_iter().flatten() {
                // The count of a workload is set, not added.
                if let Some(Value::Array(old)) = kustomization.get_mut(field).filter(|_| field == "replicas") {
                    old.retain(|it| it["name"] != entry["name"]);
                }
                kustomization.push(field, entry.clone());
            }
            more.as_object().into_iter().flatten().for_each(|(key, it)| kustomization.put(field, key, it.clone()));
        }
        for image in &self.images {
            let entries = crate::model::entries_mut(kustomization, "images");
            match entries.iter_mut().find(|old| old["name"] == image["name"]) {
                None => kustomization.push("images", keeping_stars(image, &Value::Null)),
                Some(old) if self.replaces_images => *old = keeping_stars(image, old),
                Some(old) => {
                    // A tag and a digest change together, or an old digest would win.
                    for fields in [&["newName"][..], &["newTag", "digest"]] {
                        if fields.iter().any(|field| !image.text(field).is_empty()) {
                            fields.iter().for_each(|field| old.set(field, image.text(field)));
                        }
                    }
                }
            }
        }
    }
}

/// In an image's new entry, `*` stands for what the old one has.
fn keeping_stars(new: &Value, old: &Value) -> Value {
    let fields = new.as_object().into_iter().flatten();
    fields.map(|(field, it)| (field, if it == "*" { old[field].clone() } else { it.clone() })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_image_keeps_what_an_override_leaves_out() {
        let with = |image: Value, replaces_images| {
            let mut kustomization = json!({"images": [{"name": "a", "newName": "b", "digest": "c"}]});
            Edits { images: vec![image], replaces_images, ..Edits::default() }.make(&mut kustomization);
            kustomization["images"][0].take()
        };
        let merged = json!({"name": "a", "newName": "b", "newTag": "2", "digest": ""});
        assert_eq!(with(json!({"name": "a", "newTag": "2"}), false), merged);
        assert_eq!(with(json!({"name": "a", "newName": "*", "newTag": "2", "digest": ""}), true), merged);
    }
}
