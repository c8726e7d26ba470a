//! What an AppProject lets an Application do.

use super::application::{self, THIS_CLUSTER, THIS_SERVER};
use super::fields::Fields;
use crate::model::{Flaw, Json, Key};
use globset::GlobBuilder;
use serde_json::Value;

#[derive(Clone, serde::Serialize)]
pub struct Project {
    name: String,
    repos: Vec<String>,
    destinations: Vec<Value>,
    /// The server and the name of the Application's cluster.
    pub cluster: [String; 2],
    /// Those allowed and those denied, first of the cluster and then of namespaces.
    kinds: [(Option<Vec<Value>>, Vec<Value>); 2],
}

fn matches(pattern: &str, text: &str, has_separators: bool) -> bool {
    let glob = GlobBuilder::new(pattern).literal_separator(has_separators).build();
    pattern == "*" || glob.is_ok_and(|glob| glob.compile_matcher().is_match(text))
}

/// A pattern with `!` before it denies what it matches, and allows all else.
fn admits(pattern: &str, text: &str, has_separators: bool) -> bool {
    pattern
        .strip_prefix('!')
        .map_or_else(|| matches(pattern, text, has_separators), |it| !matches(it, text, has_separators))
}

pub fn normal_url(url: &str) -> String {
    url.trim().to_lowercase().trim_start_matches("oci://").trim_end_matches('/').trim_end_matches(".git").into()
}

impl Project {
    /// Fails with the restrictions that lockstep could not keep.
    pub fn read(project: &Value) -> Result<Self, Vec<Flaw>> {
        let mut fields = Fields::of("spec", &project["spec"]);
        fields.pass_over("description roles orphanedResources sourceNamespaces");
        let kinds = ["cluster", "namespace"]
            .map(|it| (fields.take(&format!("{it}ResourceWhitelist")), fields.take(&format!("{it}ResourceBlacklist"))));
        let (repos, destinations) = (fields.take("sourceRepos"), fields.take("destinations"));
        let told = |flaw: Flaw| {
            let message = format!("AppProject {} has {}, which lockstep does not enforce", project.name(), flaw.field);
            Flaw::new("spec.project", message, "Remove it. The top GitSync's policy has windows and signers.")
        };
        match fields.finish() {
            flaws if flaws.is_empty() => Ok(Self {
                name: project.name().into(),
                repos,
                destinations,
                cluster: [THIS_SERVER, THIS_CLUSTER].map(Into::into),
                kinds,
            }),
            flaws => Err(flaws.into_iter().map(told).collect()),
        }
    }

    fn refusal(&self, field: &str, what: String) -> Flaw {
        Flaw::new(field, format!("AppProject {} does not allow {what}", self.name), "Change it, or the project.")
    }

    pub fn check(&self, application: &Value) -> Vec<Flaw> {
        let is_allowed = |url: &str| {
            let admits = |pattern: &String| admits(&normal_url(pattern), &normal_url(url), true);
            self.repos.iter().any(admits) && self.repos.iter().filter(|it| it.starts_with('!')).all(admits)
        };
        let sources = application::sources(application).into_iter().filter(|(_, it)| !is_allowed(it.text("repoURL")));
        let mut flaws: Vec<_> =
            sources.map(|(field, _)| self.refusal(&format!("{field}.repoURL"), "this repository".into())).collect();
        let namespace = application.text("spec.destination.namespace");
        flaws.extend(self.objection_to_namespace(namespace).map(|it| Flaw { field: "spec.destination".into(), ..it }));
        flaws
    }

    fn objection_to_namespace(&self, namespace: &str) -> Option<Flaw> {
        let [server, name] = self.cluster.each_ref().map(String::as_str);
        let is_here = |it: &&Value| {
            let named = [("server", server), ("name", name)];
            named.iter().any(|(field, here)| !it.text(field).is_empty() && admits(it.text(field), here, false))
        };
        let is_denied = |it: &Value| {
            let denies = |field, text| it.text(field).starts_with('!') && !admits(it.text(field), text, false);
            match admits(it.text("namespace"), namespace, false) {
                true => denies("server", server) || denies("name", name),
                false => denies("namespace", namespace) && is_here(&it),
            }
        };
        let is_allowed =
            self.destinations.iter().filter(is_here).any(|it| admits(it.text("namespace"), namespace, false));
        (!is_allowed || self.destinations.iter().any(is_denied))
            .then(|| self.refusal("metadata.namespace", format!("the namespace {namespace:?} of cluster {name}")))
    }

    pub fn objection(&self, key: &Key) -> Option<Flaw> {
        let is_it = |rule: &Value| {
            let is = |field, text| rule.text(field) == text || matches(rule.text(field), text, false);
            is("group", key.group())
                && is("kind", key.kind())
                && (rule.text("name").is_empty() || is("name", key.name()))
        };
        let is_namespaced = !key.namespace().is_empty();
        let (allowed, denied) = &self.kinds[usize::from(is_namespaced)];
        if !allowed.as_ref().map_or(is_namespaced, |it| it.iter().any(is_it)) || denied.iter().any(is_it) {
            return Some(self.refusal("kind", format!("a {}", key.kind())));
        }
        self.objection_to_namespace(key.namespace()).filter(|_| is_namespaced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_project_allows_only_what_it_lists() {
        let spec = json!({
            "sourceRepos": ["https://example.com/team/*", "!https://example.com/team/secret"],
            "destinations": [{"server": "*", "namespace": "team-*"}, {"server": "https://other", "namespace": "*"}],
            "namespaceResourceBlacklist": [{"group": "", "kind": "ResourceQuota"}],
        });
        let project = Project::read(&json!({"spec": spec})).ok().unwrap();
        let allows = |kind, namespace| project.objection(&Key::new("", kind, namespace, "a")).is_none();
        assert!(allows("ConfigMap", "team-a"));
        assert!(!allows("ConfigMap", "shop") && !allows("ResourceQuota", "team-a") && !allows("Namespace", ""));
        let takes = |url| {
            project
                .check(&json!({"spec": {"source": {"repoURL": url}, "destination": {"namespace": "team-a"}}}))
                .is_empty()
        };
        assert!(takes("https://example.com/team/a.git") && !takes("https://example.com/team/secret.git"));
        assert!(Project::read(&json!({"spec": {"syncWindows": [{"kind": "deny"}]}})).is_err());
    }
}
