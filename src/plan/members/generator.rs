//! Reads a generator, and puts the values of several together.

use super::dialect::{Dialect, flattened};
use crate::api::SecretRef;
use crate::api::foreign::Fields;
use crate::api::foreign::values::entries;
use crate::model::{Flaw, Json, text};
use globset::{GlobBuilder, GlobMatcher};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};
use std::collections::HashMap;

pub const MOST_MEMBERS: usize = 5000;
const KINDS: [&str; 5] = ["list", "git", "clusters", "matrix", "merge"];

pub struct Generator {
    pub origin: Origin,
    /// Its own place in the set.
    pub place: String,
    /// What it gives each member besides, as templates.
    values: Value,
    /// Keeps only the members whose values match.
    filter: Selector,
    /// Goes over the set's template.
    pub template: Value,
}

pub enum Origin {
    /// The elements, and more of them as YAML.
    List(Vec<Value>, String),
    Git(GitGenerator),
    Clusters(Selector),
    /// The second may be a template of the first one's values.
    Matrix([Value; 2]),
    /// With the keys that tell which entries are the same.
    Merge(Vec<Value>, Vec<String>),
}

pub struct GitGenerator {
    pub repo: String,
    pub revision: String,
    pub secret_ref: Option<SecretRef>,
    pub prefix: String,
    pub is_of_files: bool,
    /// Each with whether it excludes.
    patterns: Vec<(GlobMatcher, bool)>,
}

pub fn selector(written: LabelSelector, place: &str) -> Result<Selector, Flaw> {
    let hint = "Use In or NotIn with values, or Exists or DoesNotExist.";
    Selector::try_from(written).map_err(|error| Flaw::new(place, error.to_string(), hint))
}

fn take_selector(fields: &mut Fields, path: &str) -> Selector {
    let expressions = fields.each(&format!("{path}.matchExpressions"), |it| {
        json!({"key": it.text("key"), "operator": it.text("operator"), "values": it.take::<Option<Vec<String>>>("values")})
    });
    let labels = fields.take(&format!("{path}.matchLabels"));
    let written =
        LabelSelector { match_labels: labels, match_expressions: serde_json::from_value(expressions.into()).ok() };
    selector(written, path).unwrap_or_else(|flaw| {
        fields.refuse(path, &flaw.message, &flaw.hint);
        Selector::default()
    })
}

impl GitGenerator {
    fn read(fields: &mut Fields) -> Self {
        fields.pass_over("git.requeueAfterSeconds");
        let [folders, files] = [("git.directories", true), ("git.files", false)].map(|(path, is_by_level)| {
            fields.each(path, |it| {
                // As in Git's pathspecs, a file's `*` also matches a slash.
                let glob = GlobBuilder::new(it.text("path").trim_matches('/')).literal_separator(is_by_level).build();
                let excludes = it.flag("exclude");
                let glob =
                    glob.inspect_err(|error| it.refuse("path", &error.kind().to_string(), "Correct the pattern."));
                Some((glob.ok()?.compile_matcher(), excludes))
            })
        });
        if folders.is_empty() == files.is_empty() {
            fields.refuse("git", "it needs either directories or files", "Give one of them.");
        }
        let repo = fields.text("git.repoURL");
        if repo.is_empty() {
            fields.refuse("git.repoURL", "it is missing", "Add it.");
        }
        Self {
            repo,
            revision: fields.text("git.revision"),
            secret_ref: fields.take("git.secretRef"),
            prefix: fields.text("git.pathParamPrefix"),
            is_of_files: folders.is_empty(),
            patterns: folders.into_iter().chain(files).flatten().collect(),
        }
    }

    pub fn matches(&self, path: &str) -> bool {
        let any = |excludes| self.patterns.iter().any(|(glob, it)| *it == excludes && glob.is_match(path));
        any(false) && !any(true)
    }
}

impl Generator {
    pub fn read(written: &Value, place: &str) -> Result<Self, Flaw> {
        let names: Vec<_> =
            written.as_object().into_iter().flatten().map(|it| &**it.0).filter(|it| *it != "selector").collect();
        let kind = match names[..] {
            [kind] if KINDS.contains(&kind) => kind,
            [other] => {
                return Err(Flaw::new(
                    place,
                    format!("lockstep has no generator {other}"),
                    text::suggest(other, KINDS),
                ));
            }
            _ => {
                return Err(Flaw::new(
                    place,
                    "it has to be one generator",
                    format!("Give one of {}.", KINDS.join(", ")),
                ));
            }
        };
        let mut fields = Fields::of(place, written);
        let parts = |fields: &mut Fields| fields.take::<Vec<Value>>(&format!("{kind}.generators"));
        let origin = match kind {
            "list" => {
                let elements = fields.take::<Vec<serde_json::Map<_, _>>>("list.elements");
                Origin::List(elements.into_iter().map(Value::Object).collect(), fields.text("list.elementsYaml"))
            }
            "git" => Origin::Git(GitGenerator::read(&mut fields)),
            "clusters" => Origin::Clusters(take_selector(&mut fields, "clusters.selector")),
            "matrix" => {
                let wrong =
                    |_| Flaw::new(format!("{place}.matrix.generators"), "a matrix has two", "Nest another for more.");
                Origin::Matrix(parts(&mut fields).try_into().map_err(wrong)?)
            }
            _ => {
                let (parts, keys) = (parts(&mut fields), fields.take::<Vec<String>>("merge.mergeKeys"));
                if parts.len() < 2 || keys.is_empty() {
                    fields.refuse("merge", "it needs two generators or more, and mergeKeys", "Add them.");
                }
                Origin::Merge(parts, keys)
            }
        };
        let [values, template] = ["values", "template"].map(|it| fields.value(&format!("{kind}.{it}")));
        let (filter, place) = (take_selector(&mut fields, "selector"), format!("{place}.{kind}"));
        fields
            .finish_with("Correct or remove it.")
            .into_iter()
            .next()
            .map_or(Ok(Self { origin, place, values, filter, template }), Err)
    }

    /// The second generator of a matrix, for one entry of the first. Its `values` wait for its own entries.
    pub fn read_within(written: &Value, place: &str, dialect: Dialect, outer: &Value) -> Result<Self, Flaw> {
        let mut written = written.clone();
        let values = ["git.values", "clusters.values"].iter().find_map(|it| written.unset(it)).unwrap_or_default();
        Ok(Self { values, ..Self::read(&dialect.fill(&written, outer, place)?, place)? })
    }

    /// Adds its `values` to each entry, and drops those that its selector does not match.
    pub fn finish(&self, entries: Vec<Value>, dialect: Dialect, outer: &Value) -> Result<Vec<Value>, Flaw> {
        if entries.len() > MOST_MEMBERS {
            return Err(Flaw::new(&self.place, format!("it gives more than {MOST_MEMBERS} members"), "Split the set."));
        }
        let mut kept = Vec::new();
        for mut entry in entries {
            if self.values.is_object() {
                let mut known = outer.clone();
                overlay(&mut known, &entry);
                let values = dialect.fill(&self.values, &known, &format!("{}.values", self.place))?;
                overlay(&mut entry, &dialect.shape(json!({"values": values})));
            }
            kept.extend((self.filter.selects_all() || self.filter.matches(&flattened(&entry))).then_some(entry));
        }
        Ok(kept)
    }
}

/// Unlike a merge patch, it removes nothing.
pub fn overlay(below: &mut Value, above: &Value) {
    match (below.as_object_mut(), above) {
        (Some(fields), Value::Object(more)) => {
            more.iter().for_each(|(key, it)| overlay(fields.entry(key).or_insert(Value::Null), it))
        }
        _ if above.is_null() => {}
        _ => below.clone_from(above),
    }
}

/// One entry of a matrix. The first generator's values win.
pub fn combine(first: &Value, mut second: Value, dialect: Dialect, place: &str) -> Result<Value, Flaw> {
    let differs =
        |(key, value): &(&String, &Value)| dialect == Dialect::Flat && second.get(key).is_some_and(|it| it != *value);
    if let Some((key, _)) = first.as_object().into_iter().flatten().find(differs) {
        return Err(Flaw::new(
            place,
            format!("its generators give {key} two values"),
            "Set pathParamPrefix, or rename one.",
        ));
    }
    overlay(&mut second, first);
    Ok(second)
}

/// The entries of the first list, each with the values of those that have its keys in the later lists.
pub fn merge(lists: Vec<Vec<Value>>, keys: &[String], place: &str) -> Result<Vec<Value>, Flaw> {
    let (mut merged, mut places) = (Vec::<Value>::new(), HashMap::new());
    for (number, list) in lists.into_iter().enumerate() {
        let mut seen = std::collections::HashSet::new();
        for entry in list {
            let flat = flattened(&entry);
            let id: Vec<_> = keys.iter().map(|key| flat.get(key).cloned().unwrap_or_default()).collect();
            if !seen.insert(id.clone()) {
                let message = format!("two entries have {} for {}", text::list(&id), text::list(keys));
                return Err(Flaw::new(format!("{place}.generators[{number}]"), message, "Add to mergeKeys."));
            }
            if number == 0 {
                places.insert(id, merged.len());
                merged.push(entry);
            } else if let Some(known) = places.get(&id).and_then(|it| merged.get_mut(*it)) {
                overlay(known, &entry);
            }
        }
    }
    Ok(merged)
}

/// What the clusters generator tells of a Secret. None of it is secret.
pub fn cluster_values(secret: &Value) -> Value {
    let values = entries(secret);
    let [name, server, project] = ["name", "server", "project"].map(|it| values.get(it).map_or("", |it| it.trim()));
    let name = if name.is_empty() { secret.name() } else { name };
    let [labels, mut annotations] =
        ["labels", "annotations"].map(|it| secret["metadata"][it].as_object().cloned().unwrap_or_default());
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    json!({
        "name": name, "nameNormalized": text::normal_name(name), "server": server, "project": project,
        "secretName": secret.name(), "metadata": {"labels": labels, "annotations": annotations},
    })
}
