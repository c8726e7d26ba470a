//! Flux's `postBuild`, which rewrites the text of each object.

use super::Document;
use crate::model::substitute::substitute;
use crate::model::{each_leaf, text};
use crate::source::render::yaml;
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Default, Serialize)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    /// The names of those that are from a Secret.
    pub secret: BTreeSet<String>,
    /// Some of their sources are only in a cluster, and there is none.
    pub are_incomplete: bool,
}

impl Variables {
    /// Tells `document` what of the result is secret.
    pub(super) fn substitute(&self, text: &str, document: &mut Document) -> Result<Value, String> {
        let done = substitute(text, &self.values).map_err(|cause| match document.is_secret {
            true => "a ${…} in it cannot be substituted; write $${…} for one that is to stay".into(),
            false => format!("{cause}; write $${{…}} for one that is to stay"),
        })?;
        match text::list(&done.unset) {
            _ if done.unset.is_empty() => {}
            names if self.are_incomplete => document.warning = Some(format!("there is no value for {names}")),
            names => {
                return Err(format!("there is no value for {names}; set it, or write $${{…}} if it is not Flux's"));
            }
        }
        let broken = |_| "it is no YAML once its variables are substituted; a value may need quotes";
        let mut value = yaml::first(done.text.as_bytes()).map_err(broken)?;
        if self.secret.iter().any(|name| text.contains(name)) {
            // What changes with the secret values is made from them.
            let change = |(name, it): (&String, &String)| match self.secret.contains(name) {
                true => (name.clone(), if it.starts_with('1') { "2" } else { "1" }.repeat(it.len() + 1)),
                false => (name.clone(), it.clone()),
            };
            let other = substitute(text, &self.values.iter().map(change).collect()).ok();
            let mut public = BTreeMap::new();
            let mut other = other.and_then(|it| yaml::first(it.text.as_bytes()).ok()).unwrap_or_default();
            each_leaf(&mut other, &mut |path, value| drop(public.insert(path.to_string(), value.take())));
            each_leaf(&mut value, &mut |path, value| {
                document.hidden.extend((public.get(path) != Some(value)).then(|| path.into()))
            });
        }
        Ok(value)
    }
}
