//! When each operation last succeeded on each component, for `unlessWithinSeconds`.

use crate::api::OpsRequestSpec;
use crate::model::Time;
use serde::{Deserialize, Serialize};

/// One that is forgotten only runs once more than it had to.
const REMEMBERED: usize = 200;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Successes(Vec<(String, Time)>);

fn subjects(namespace: &str, request: &OpsRequestSpec) -> Vec<String> {
    let Some(definition) = request.definition_name() else { return Vec::new() };
    request
        .component_names()
        .iter()
        .map(|name| format!("{definition} {namespace}/{}/{name}", request.cluster_name))
        .collect()
}

impl Successes {
    pub fn note(&mut self, namespace: &str, request: &OpsRequestSpec, at: Time) {
        for subject in subjects(namespace, request) {
            self.0.retain(|(other, _)| *other != subject);
            self.0.push((subject, at));
        }
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// For a request on one component.
    pub fn last(&self, namespace: &str, request: &OpsRequestSpec) -> Option<Time> {
        let subject = subjects(namespace, request).pop()?;
        self.0.iter().find(|(other, _)| *other == subject).map(|(_, at)| *at)
    }
}
