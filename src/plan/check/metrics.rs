//! What is wrong with the `checks` of a rollout or a stage, and what their queries may name.

use crate::api::Check;
use crate::model::Flaw;
use crate::model::template::{self, Missing};
use serde_json::{Value, json};

const MOST_CHECKS: usize = 20;

/// A regular expression for any of these names, to stand between double quotes in PromQL.
fn any_of(names: &[&str]) -> String {
    names.join("|").replace('.', "[.]")
}

pub fn batch_variables(namespace: &str, workload: &str, batch: u32, updated: &[&str]) -> Value {
    json!({"namespace": namespace, "workload": workload, "batch": batch, "updatedPods": any_of(updated)})
}

pub fn stage_variables(set: &str, stage: &str, batch: u32, members: &[&str]) -> Value {
    json!({"set": set, "stage": stage, "batch": batch, "members": any_of(members)})
}

/// `place` is the field that has them.
pub fn check_checks(place: &str, checks: &[Check], variables: &Value) -> Vec<Flaw> {
    if checks.len() > MOST_CHECKS {
        return vec![Flaw::new(format!("{place}.checks"), format!("more than {MOST_CHECKS} checks"), "Use fewer.")];
    }
    let mut flaws = Vec::new();
    for (index, check @ Check { name, prometheus, max, min, .. }) in checks.iter().enumerate() {
        let mut refuse = |is_wrong: bool, field: &str, message: &str, hint: &str| {
            flaws.extend(is_wrong.then(|| Flaw::new(format!("{place}.checks[{index}]{field}"), message, hint)))
        };
        let is_taken = name.is_empty() || checks[..index].iter().any(|it| it.name == *name);
        refuse(is_taken, ".name", "it is empty, or another check has it", "Give each a name of its own.");
        refuse(max.or(*min).is_none(), "", "it has no bound", "Add max or min.");
        refuse(max.is_some() && min > max, ".min", "it is above max", "Correct one of them.");
        refuse(check.count == Some(0), ".count", "it would pass with no measurement", "Write 1 or more.");
        refuse(check.interval_seconds == Some(0), ".intervalSeconds", "it is 0", "Write 1 or more.");
        let (url, has_service) = (&prometheus.url, prometheus.service.is_some());
        refuse(url.is_empty() != has_service, ".prometheus", "it needs either url or service", "Give one of them.");
        let is_plain = (url.starts_with("http://") || url.starts_with("https://")) && !url.contains(['@', '?', '#']);
        let hint = "Write one such as https://prometheus.example.com, and put a password into secretRef.";
        refuse(!url.is_empty() && !is_plain, ".prometheus.url", "it is not the plain URL of a server", hint);
        let message = "the API server passes no credentials on to a service";
        refuse(has_service && prometheus.secret_ref.is_some(), ".prometheus.secretRef", message, "Use url.");
        refuse(prometheus.query.trim().is_empty(), ".prometheus.query", "it is empty", "Fill it in.");
        if let Err(cause) = template::render(&prometheus.query, variables, Missing::Error) {
            let names = variables.as_object().into_iter().flatten().map(|(name, _)| format!(".{name}"));
            refuse(true, ".prometheus.query", &cause, &format!("It can name {}.", crate::model::text::list(names)));
        }
    }
    flaws
}
