//! The options of an Application's source, once it is known which tool builds it.

use super::application::is_packed;
use super::fields::Fields;
use super::recipe::{ArgoWay, ChartSource, Crds, Edits, Location, Order, Packed, Values};
use crate::model::{Flaw, Json, join};
use serde_json::{Value, json};

/// What an override file may not change.
const FIXED: [&str; 4] = ["repoURL", "path", "chart", "targetRevision"];

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Helm,
    Kustomize,
    Directory,
}

#[derive(Clone, Default)]
pub struct Directory {
    pub recurses: bool,
    pub include: String,
    pub exclude: String,
    pub jsonnet: Jsonnet,
}

/// Each value is code.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Jsonnet {
    pub arguments: Vec<(String, String)>,
    pub variables: Vec<(String, String)>,
    /// Folders, from the repository's root.
    pub libraries: Vec<String>,
}

impl ArgoWay {
    /// Takes in an `.argocd-source.yaml`.
    pub fn override_with(&mut self, mut patch: Value) {
        FIXED.iter().for_each(|field| drop(patch.unset(field)));
        if patch.is_object() {
            json_patch::merge(&mut self.source, &patch);
        }
    }

    pub fn name(&self) -> &str {
        self.environment.get("ARGOCD_APP_NAME").map_or("", String::as_str)
    }

    /// The tool that the source itself names.
    pub fn tool(&self) -> Option<Tool> {
        let named = [("helm", Tool::Helm), ("kustomize", Tool::Kustomize), ("directory", Tool::Directory)];
        let named = named.into_iter().find(|(field, _)| self.source[field].is_object()).map(|(_, tool)| tool);
        is_packed(&self.source).then_some(Tool::Helm).or(named)
    }

    fn read<T>(&self, take: impl FnOnce(&mut Fields) -> T) -> Result<T, Vec<Flaw>> {
        let mut fields = Fields::of(&self.field, &self.source);
        fields.pass_over("repoURL path chart targetRevision ref name");
        if self.source["plugin"].is_object() {
            fields.pass_over("plugin");
            fields.refuse("plugin", "lockstep runs no plugin", "Commit the manifests that it makes.");
        }
        let taken = take(&mut fields);
        Some(fields.finish()).filter(|flaws| !flaws.is_empty()).map_or(Ok(taken), Err)
    }

    /// Argo CD takes any other variable for empty.
    fn expand(&self, fields: &mut Fields, field: &str, text: &str) -> String {
        let Ok(variable) = regex::Regex::new(r"\$(?:\{(\w+)\}|(\w+|\$))") else { return text.into() };
        let value = |found: &regex::Captures| match found.get(1).or(found.get(2)).map_or("", |it| it.as_str()) {
            "$" => "$".into(),
            name if name.starts_with("ARGOCD_APP_REVISION") || name.starts_with("KUBE_") => {
                fields.refuse(field, &format!("lockstep does not set {name}"), "Write the value itself.");
                String::new()
            }
            name => self.environment.get(name).cloned().unwrap_or_default(),
        };
        variable.replace_all(text, value).into()
    }

    fn expanded(&self, fields: &mut Fields, field: &str) -> String {
        let text = fields.text(field);
        self.expand(fields, field, &text)
    }

    /// `$name/` begins at the root of another source.
    fn locate(&self, fields: &mut Fields, folder: &Location, path: &str) -> Option<Location> {
        let other = path.strip_prefix('$').and_then(|it| it.split_once('/')).and_then(|(name, rest)| {
            Some((Location { repo: self.refs.get(name)?.clone(), path: String::new() }, rest))
        });
        if other.is_none() && is_packed(&self.source) {
            return None;
        }
        let (folder, path) = other.unwrap_or((folder.clone(), path));
        let found = folder.join(&self.expand(fields, "helm", path));
        Some(
            found.inspect_err(|cause| fields.refuse("helm", cause, "Copy it into the repository.")).unwrap_or_default(),
        )
    }

    /// `parse` reads YAML.
    pub fn order(
        &self,
        folder: &Location,
        namespace: &str,
        parse: impl Fn(&str) -> Result<Value, String>,
    ) -> Result<Order, Vec<Flaw>> {
        self.read(|fields| {
            fields.pass_over("helm.passCredentials helm.skipTests helm.version");
            let is_optional = fields.flag("helm.ignoreMissingValueFiles");
            let mut values = Vec::new();
            for path in fields.take::<Vec<String>>("helm.valueFiles") {
                values.push(match self.locate(fields, folder, &path) {
                    Some(location) => Values::File { location, is_optional },
                    None => Values::Packed { path, is_optional },
                });
            }
            let inline = match (fields.value("helm.valuesObject"), fields.text("helm.values")) {
                (Value::Null, text) => parse(&text).inspect_err(|it| fields.refuse("helm.values", it, "Correct it.")),
                (object, _) => Ok(object),
            };
            values.push(Values::Inline(inline.unwrap_or_default()));
            values.extend(fields.each("helm.fileParameters", |it| {
                let path = it.text("path");
                let location = self.locate(it, folder, &path);
                if location.is_none() {
                    it.refuse("path", "lockstep reads no file of a packed chart into a value", "Name a file in Git.");
                }
                Values::Parameter { name: it.text("name"), location: location.unwrap_or_default() }
            }));
            let mut flags = fields.each("helm.parameters", |it| {
                let (flag, value) =
                    (if it.flag("forceString") { "set-string" } else { "set" }, self.expanded(it, "value"));
                let is_list = value.starts_with('{') && value.ends_with('}');
                let value = if is_list { value } else { value.replace("\\,", ",").replace(',', "\\,") };
                format!("--{flag}={}={value}", it.text("name"))
            });
            flags.extend(fields.flag("helm.skipSchemaValidation").then(|| "--skip-schema-validation".into()));
            flags.extend(fields.take::<Option<String>>("helm.kubeVersion").map(|it| format!("--kube-version={it}")));
            flags
                .extend(fields.take::<Vec<String>>("helm.apiVersions").iter().map(|it| format!("--api-versions={it}")));
            let (url, version) = (self.source.text("repoURL"), self.source.text("targetRevision"));
            let packed = || Packed {
                // A registry is written with no scheme.
                repo: if url.contains("://") { url.into() } else { format!("oci://{url}") },
                chart: if url.starts_with("oci://") { "" } else { self.source.text("chart") }.into(),
                version: if version == "HEAD" { "" } else { version }.into(),
                ..Packed::default()
            };
            Order {
                release: fields.take::<Option<String>>("helm.releaseName").unwrap_or(self.name().into()),
                namespace: fields.take::<Option<String>>("helm.namespace").unwrap_or(namespace.into()),
                chart: if is_packed(&self.source) {
                    ChartSource::Packed(packed())
                } else {
                    ChartSource::Folder(folder.clone())
                },
                crds: if fields.flag("helm.skipCrds") { Crds::Skip } else { Crds::Ordinary },
                is_blind: true,
                values,
                flags,
                ..Order::default()
            }
        })
    }

    pub fn edits(&self) -> Result<Edits, Vec<Flaw>> {
        self.read(|fields| {
            fields.pass_over("kustomize.forceCommonLabels kustomize.forceCommonAnnotations");
            let mut edits = Edits { replaces_images: true, ..Edits::default() };
            for field in ["namePrefix", "nameSuffix", "namespace"] {
                edits.replace(field, fields.text(&format!("kustomize.{field}")));
            }
            for text in fields.take::<Vec<String>>("kustomize.images") {
                edits.images.push(image(&self.expand(fields, "kustomize.images", &text)));
            }
            let expands_annotations = fields.flag("kustomize.commonAnnotationsEnvsubst");
            let mut pairs = |field: &str, expands: bool| {
                let pairs: std::collections::BTreeMap<String, String> = fields.take(field);
                let expanded = |(key, it): (_, String)| (key, if expands { self.expand(fields, field, &it) } else { it });
                if pairs.is_empty() { Value::Null } else { pairs.into_iter().map(expanded).collect() }
            };
            let labels = pairs("kustomize.commonLabels", true);
            edits.extend("commonAnnotations", pairs("kustomize.commonAnnotations", expands_annotations));
            match ["labelWithoutSelector", "labelIncludeTemplates"].map(|it| fields.flag(&format!("kustomize.{it}"))) {
                [true, templates] if labels.is_object() => {
                    edits.extend("labels", json!([{"pairs": labels, "includeTemplates": templates}]));
                }
                _ => edits.extend("commonLabels", labels),
            }
            let replicas = fields.each("kustomize.replicas", |it| {
                let count = it.value("count");
                json!({"name": it.text("name"), "count": count.as_str().and_then(|it| it.parse::<u32>().ok()).map_or(count, Value::from)})
            });
            edits.extend("replicas", replicas.into());
            edits.extend("patches", fields.take::<Vec<Value>>("kustomize.patches").into());
            edits.extend("components", fields.take::<Vec<String>>("kustomize.components").into());
            edits.ignores_missing_components = fields.flag("kustomize.ignoreMissingComponents");
            edits
        })
    }

    pub fn directory(&self) -> Result<Directory, Vec<Flaw>> {
        self.read(|fields| {
            let [arguments, variables] = ["tlas", "extVars"].map(|field| {
                fields.each(&format!("directory.jsonnet.{field}"), |it| {
                    let value = self.expanded(it, "value");
                    (it.text("name"), if it.flag("code") { value } else { json!(value).to_string() })
                })
            });
            let libraries = fields.take::<Vec<String>>("directory.jsonnet.libs");
            let libraries = libraries.iter().filter_map(|it| join("", it.trim_start_matches('/'))).collect();
            Directory {
                recurses: fields.flag("directory.recurse"),
                include: fields.text("directory.include"),
                exclude: fields.text("directory.exclude"),
                jsonnet: Jsonnet { arguments, variables, libraries },
            }
        })
    }
}

/// `[name=]image[:tag][@digest]`, as `kustomize edit set image` takes it.
fn image(text: &str) -> Value {
    let (name, new) = text.split_once('=').map_or((None, text), |(name, new)| (Some(name), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (new, tag) = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    json!({"name": name.unwrap_or(new), "newName": name.map_or("", |_| new), "newTag": tag, "digest": digest})
}
