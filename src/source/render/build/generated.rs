//! What a chart makes at random is made once and kept. Pure.
//!
//! Helm cannot be told what to draw. So a chart is built several times, and what differs between the builds is put
//! back as it was kept, or as the live object has it.

#[cfg(test)]
mod tests;

use super::certificates;
use super::shape::{Fillings, Hole, Shape};
use crate::model::{Json, Kept, Leaves, View, each_leaf, pod, sha256};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

struct Field {
    document: usize,
    path: String,
    /// Its value in each build.
    samples: Vec<Value>,
    /// `None` if it is no text.
    shape: Option<Shape>,
    is_base64: bool,
}

/// The fields of a chart's output that are not the same in each build.
pub struct Generated {
    /// What each document is kept under.
    ids: Vec<String>,
    fields: Vec<Field>,
    /// Each document's paths that hold a generated value, or one that `lookup` found.
    hidden: Vec<BTreeSet<String>>,
    has_looked_up: bool,
}

pub struct Settled {
    pub kept: Kept,
    pub hidden: Vec<BTreeSet<String>>,
    /// By document.
    pub warnings: BTreeMap<usize, String>,
}

fn decode(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

/// With a Secret's `stringData` as the server stores it.
fn leaves(document: &Value) -> Leaves {
    let (mut leaves, is_secret) = (Leaves::new(), document["kind"] == "Secret");
    each_leaf(&mut document.clone(), &mut |path, value| {
        match path.strip_prefix("/stringData/").filter(|_| is_secret).zip(value.as_str()) {
            Some((name, text)) => leaves.insert(format!("/data/{name}"), BASE64_STANDARD.encode(text).into()),
            None => leaves.insert(path.into(), value.take()),
        };
    });
    leaves
}

fn write(document: &mut Value, leaves: &Leaves) {
    each_leaf(document, &mut |path, value| {
        let as_text = || decode(leaves.get(&path.replacen("/stringData/", "/data/", 1))?.as_str()?).map(Value::from);
        if let Some(new) = leaves.get(path).cloned().or_else(as_text) {
            *value = new;
        }
    });
}

/// A pod's annotation or label that makes it restart when what it covers changes.
fn is_checksum(path: &str, value: &Value) -> bool {
    let is_digest = |text: &str| (32..=64).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit());
    path.contains("/template/metadata/") && value.as_str().is_some_and(is_digest)
}

impl Field {
    fn new(document: usize, path: String, samples: Vec<Value>) -> Self {
        let texts: Option<Vec<String>> = samples.iter().map(|it| it.as_str().map(Into::into)).collect();
        let decoded: Option<Vec<_>> = texts.as_ref().and_then(|it| it.iter().map(|text| decode(text)).collect());
        let is_base64 = decoded.is_some();
        // In encoded bytes, only chance makes a part the same in each sample.
        let is_binary = !is_base64 && texts.iter().flatten().all(|text| BASE64_STANDARD.decode(text).is_ok());
        let shape = decoded.or(texts).map(|texts| if is_binary { Shape::all_random(texts) } else { Shape::of(&texts) });
        Self { document, path, samples, shape, is_base64 }
    }

    fn is_checksum(&self) -> bool {
        // A random annotation is how a chart asks for its pods to restart.
        let is_random = self.samples.iter().any(|sample| Some(sample) != self.samples.first());
        (is_random && self.path.contains("/template/metadata/annotations/"))
            || self.samples.iter().all(|sample| is_checksum(&self.path, sample))
    }

    fn text(&self, value: &Value) -> Option<String> {
        value.as_str().and_then(|text| if self.is_base64 { decode(text) } else { Some(text.into()) })
    }

    fn value(&self, earlier: Option<&Value>, fillings: &Fillings) -> Value {
        let fresh = || self.samples.first().cloned().unwrap_or_default();
        let Some(shape) = &self.shape else { return earlier.cloned().unwrap_or_else(fresh) };
        let is_as_before =
            |earlier: &&Value| self.text(earlier).map_or(shape.is_all_random(), |it| shape.read(&it).is_some());
        if let Some(earlier) = earlier.filter(is_as_before) {
            return earlier.clone();
        }
        let text = shape.fill(|hole| fillings.get(hole).or(hole.first()).cloned().unwrap_or_default());
        if self.is_base64 { BASE64_STANDARD.encode(text).into() } else { text.into() }
    }
}

impl Generated {
    /// `public` is a build in which `lookup` found nothing, if it found something in the others.
    pub fn among(builds: &[Vec<Value>], public: Option<&[Value]>) -> Result<Self, String> {
        let first = builds.first().map_or(&[][..], Vec::as_slice);
        if builds.iter().any(|build| !build.iter().map(|it| &it["kind"]).eq(first.iter().map(|it| &it["kind"]))) {
            return Err("the chart prints other objects each time that it is built".into());
        }
        let mut found =
            Self { ids: Vec::new(), fields: Vec::new(), hidden: Vec::new(), has_looked_up: public.is_some() };
        for (index, document) in first.iter().enumerate() {
            let is_it = |other: &&Value| other["kind"] == document["kind"] && other.name() == document.name();
            let public = public.map(|all| all.iter().find(is_it).map(leaves).unwrap_or_default());
            let is_steady = public.is_none() && builds.iter().all(|build| build[index] == *document);
            let all: Vec<_> = builds.iter().filter(|_| !is_steady).map(|build| leaves(&build[index])).collect();
            let (mut name, mut hidden) = (document.name().to_string(), BTreeSet::new());
            for (path, value) in all.iter().take(1).flatten() {
                let samples: Vec<_> = all.iter().filter_map(|it| it.get(path).cloned()).collect();
                let is_random = samples.iter().any(|sample| sample != value);
                let is_looked_up = public.as_ref().is_some_and(|public| public.get(path) != Some(value));
                let field = Field::new(index, path.clone(), samples);
                if let Some(shape) = field.shape.as_ref().filter(|_| path == "/metadata/name") {
                    name = shape.fill(|_| "*".into());
                } else if (is_random || is_looked_up) && !field.is_checksum() {
                    hidden.insert(path.clone());
                }
                if is_random || (is_looked_up && field.is_checksum()) {
                    found.fields.push(field);
                }
            }
            found.ids.push(format!("{}/{}/{name}", document.kind(), document.meta().namespace()));
            found.hidden.push(hidden);
        }
        Ok(found)
    }

    /// Two charts of one tree may print the same names into different namespaces.
    pub fn keep_apart(&mut self, release: &str) {
        self.ids.iter_mut().for_each(|id| *id = format!("{id} of {release}"));
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The documents whose live objects may have values that are not kept yet.
    pub fn unknown(&self, kept: &Kept) -> BTreeSet<usize> {
        self.fields.iter().filter(|field| self.kept(field, kept).is_none()).map(|field| field.document).collect()
    }

    fn kept<'a>(&self, field: &Field, kept: &'a Kept) -> Option<&'a Value> {
        kept.0.get(&self.ids[field.document])?.get(&field.path)
    }

    /// What a chart made once and has looked up since stays kept, and takes the place of a lookup that finds nothing.
    /// Returns the paths to hide.
    fn keep_looked_up(&self, documents: &[Value], kept: &Kept, settled: &mut [Leaves]) -> Vec<BTreeSet<String>> {
        let mut hidden = self.hidden.clone();
        for (index, id) in self.ids.iter().enumerate().filter(|_| self.has_looked_up) {
            let printed = leaves(&documents[index]);
            for (path, earlier) in kept.0.get(id).into_iter().flatten().filter(|(_, earlier)| earlier.is_string()) {
                let value = match printed.get(path) {
                    Some(value) if value.is_null() || *value == "" => earlier,
                    Some(value) if hidden[index].contains(path) => value,
                    _ => continue,
                };
                settled[index].entry(path.clone()).or_insert(value.clone());
                hidden[index].insert(path.clone());
            }
        }
        hidden
    }

    /// Gives `documents`, which are the first build's, the values that they had. `kept` learns those that it lacked.
    pub fn settle(&self, documents: &mut [Value], kept: &mut Kept, live: &BTreeMap<usize, Value>) -> Settled {
        let live: BTreeMap<_, _> = live.iter().map(|(index, object)| (*index, leaves(object))).collect();
        let earlier = |field: &Field| self.kept(field, kept).or_else(|| live.get(&field.document)?.get(&field.path));
        let (checksums, values): (Vec<_>, Vec<_>) = self.fields.iter().partition(|field| field.is_checksum());
        let texts = || values.iter().filter_map(|it| Some((it.shape.as_ref()?, it.text(earlier(it)?)?)));
        // The surest source comes last, and wins.
        let mut fillings: Fillings = texts().flat_map(|(shape, text)| shape.search(&text)).collect();
        fillings.extend(texts().filter_map(|(shape, text)| shape.read(&text)).flatten());
        let renewed = certificates::outdated(&fillings);
        fillings.retain(|hole, _| !renewed.contains(hole));

        let (mut settled, mut warnings) = (vec![Leaves::new(); documents.len()], BTreeMap::new());
        for field in &values {
            let is_renewed = field.shape.iter().flat_map(Shape::holes).any(|hole| renewed.contains(hole));
            let value = field.value(earlier(field).filter(|_| !is_renewed), &fillings);
            let is_new = |hole: &Hole| !fillings.contains_key(hole) && earlier(field) != Some(&value);
            if is_renewed {
                warnings.insert(
                    field.document,
                    format!("the chart makes {} anew, since the names in a certificate have changed", field.path),
                );
            } else if !fillings.is_empty() && field.shape.iter().flat_map(Shape::holes).any(is_new) {
                let advice = "if it has to match a value that the chart made before, set it in Git";
                warnings.insert(field.document, format!("the chart makes {} anew; {advice}", field.path));
            }
            settled[field.document].insert(field.path.clone(), value);
        }
        let hidden = self.keep_looked_up(documents, kept, &mut settled);
        documents.iter_mut().zip(&settled).for_each(|(document, leaves)| write(document, leaves));
        for field in checksums {
            let basis = covered(&documents[field.document], &field.path, documents);
            let derived =
                || basis.chars().take(field.samples[0].as_str().map_or(0, str::len)).collect::<String>().into();
            let first = match earlier(field) {
                Some(first @ Value::Object(_)) => first.clone(),
                live => json!({"basis": basis, "value": live.cloned().unwrap_or_else(derived)}),
            };
            let value = if first["basis"] == basis { first["value"].clone() } else { derived() };
            write(&mut documents[field.document], &[(field.path.clone(), value)].into());
            settled[field.document].insert(field.path.clone(), first);
        }
        let built = Kept(self.ids.iter().cloned().zip(settled).collect());
        for (id, fields) in built.0.iter().filter(|(_, fields)| !fields.is_empty()) {
            let known = kept.0.entry(id.clone()).or_default();
            fields.iter().for_each(|(path, value)| _ = known.entry(path.clone()).or_insert(value.clone()));
        }
        Settled { kept: built, hidden, warnings }
    }
}

/// A digest of what a checksum stands for: the chart's Secrets that the pods use, and their ConfigMaps unless its
/// name speaks of secrets.
fn covered(workload: &Value, path: &str, documents: &[Value]) -> String {
    let pods =
        ["spec.template.spec", "spec.jobTemplate.spec.template.spec"].map(|path| pod::references(workload.at(path)));
    let counts = |kind: &str| kind == "Secret" || (kind == "ConfigMap" && !path.to_lowercase().contains("secret"));
    let is_used = |it: &&Value| pods.iter().flatten().any(|(kind, name)| it["kind"] == *kind && it.name() == *name);
    let used = documents.iter().filter(|it| counts(it.kind())).filter(is_used);
    sha256(&used.map(|it| json!([it.name(), it["data"], it["stringData"], it["binaryData"]])).collect::<Value>())
}
