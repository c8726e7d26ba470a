//! `import`: an Argo CD Application or a Flux Kustomization becomes a GitSync. Each field is taken as it is carried over, and
//! what is left is named.

use super::{Exit, Result, Stop, print};
use crate::api::GitSyncSpec;
use crate::api::foreign::Revision;
use crate::destination::Resource;
use crate::model::{Json, entries_mut, range, to_json};
use crate::source::{git, render};
use serde_json::{Value, json};
use std::path::Path;

/// How the fields start without which a GitSync would apply something else, or somewhere else.
const DECISIVE: &str = "source destination kubeConfig postBuild patches images components namePrefix nameSuffix commonMetadata \
    decryption GitRepository.ref GitRepository.ignore GitRepository.include GitRepository.recurseSubmodules GitRepository.verify";

struct Import {
    left: Value,
    spec: Value,
    notes: Vec<String>,
}

impl Import {
    fn carry(&mut self, from: &str, to: &str) {
        self.left.unset(from).into_iter().for_each(|value| self.spec.set(to, value));
    }

    /// Drops a field that has the value which lockstep behaves as anyway.
    fn implied(&mut self, field: &str, values: &[Value]) {
        if values.contains(self.left.at(field)) {
            self.left.unset(field);
        }
    }

    fn seconds(&mut self, from: &str, to: &str) {
        if let Ok(duration) = humantime::parse_duration(self.left.text(from)) {
            self.spec.set(to, duration.as_secs());
            self.left.unset(from);
        }
    }

    fn application(&mut self) {
        if let [only] = self.left.list("sources") {
            let only = only.clone();
            self.left.unset("sources");
            self.left.set("source", only);
        }
        if self.left.at("source.chart").is_null() {
            self.carry("source.repoURL", "repo");
        }
        let revision = self.left.unset("source.targetRevision").unwrap_or_default();
        let revision = revision.as_str().unwrap_or_default();
        let is_fixed = matches!(Revision::guess(revision), Revision::Fixed(_));
        // A release branch is often called 1.28, and a tag seldom has fewer than three numbers.
        let is_unclear = !range::is_exact(revision) && range::version(revision).is_some() && revision.len() < 7;
        self.notes
            .extend(is_unclear.then(|| format!("{revision} is taken for a branch; if it is a tag, move it to upTo")));
        match revision.trim_start_matches("refs/heads/") {
            "" | "HEAD" => {}
            revision => self.spec.set(if is_fixed && !is_unclear { "upTo" } else { "branch" }, revision),
        }
        let fields = [
            ("source.path", "path"),
            ("destination.namespace", "targetNamespace"),
            ("source.helm.releaseName", "helm.releaseName"),
        ];
        for (from, to) in fields.into_iter().chain([("source.helm.valueFiles", "helm.valueFiles")]) {
            self.carry(from, to);
        }
        if let Some(values) =
            render::documents(self.left.text("source.helm.values").as_bytes()).ok().and_then(|it| it.into_iter().next())
        {
            self.spec.set("helm.values", values);
            self.left.unset("source.helm.values");
        }
        self.carry("source.helm.valuesObject", "helm.values");
        for field in ["selfHeal", "prune"] {
            let is_on = self.left.unset(&format!("syncPolicy.automated.{field}")) == Some(true.into());
            self.spec.set(field, if is_on { Value::Null } else { false.into() });
        }
        if self.left.at("syncPolicy.automated").is_null() {
            self.notes.push(
                "it was synced by hand, and a daemon applies each commit; use upTo, or only `lockstep sync`".into(),
            );
        }
        let is_plain = self.left.at("source.directory").is_object();
        if self.left.unset("source.directory.recurse") != Some(true.into()) && is_plain {
            self.notes.push("lockstep reads the folders below its path too; list them in a .lockstepignore".into());
        }
        let mut options = self.left.list("syncPolicy.syncOptions").to_vec();
        self.spec.set("createNamespace", options.contains(&"CreateNamespace=true".into()));
        let same = [
            "CreateNamespace",
            "ServerSideApply=true",
            "PruneLast=true",
            "ApplyOutOfSyncOnly",
            "RespectIgnoreDifferences=true",
            "FailOnSharedResource=true",
        ];
        options.retain(|option| !same.iter().any(|it| option.as_str().is_some_and(|option| option.starts_with(it))));
        self.left.set("syncPolicy.syncOptions", options);
        for rule in entries_mut(&mut self.left, "ignoreDifferences") {
            let taken: Value = ["group", "kind", "name", "namespace", "jsonPointers"]
                .iter()
                .filter_map(|it| Some((*it, rule.unset(it)?)))
                .collect();
            if !taken.list("jsonPointers").is_empty() {
                self.spec.push("ignoreDifferences", taken);
            }
        }
        self.implied("project", &["default".into()]);
        self.implied("destination.server", &["https://kubernetes.default.svc".into()]);
        self.implied("destination.name", &["in-cluster".into()]);
        if git::Endpoint::of(self.spec.text("repo")).is_some_and(|it| it.scheme() == "ssh") {
            self.notes.push("Argo CD keeps a repository's credentials apart, so add secretRef".into());
        }
        ["revisionHistoryLimit", "info", "syncPolicy.retry"].iter().for_each(|field| drop(self.left.unset(field)));
    }

    fn kustomization(&mut self, documents: &[Value]) {
        let is_source = |it: &&Value| it["kind"] == "GitRepository" && it.name() == self.left.text("sourceRef.name");
        if let Some(source) =
            documents.iter().find(is_source).filter(|_| self.left.text("sourceRef.kind") == "GitRepository")
        {
            self.left.unset("sourceRef");
            self.left.set("GitRepository", source["spec"].clone());
        }
        for (from, to) in [
            ("url", "repo"),
            ("ref.branch", "branch"),
            ("ref.tag", "upTo"),
            ("ref.commit", "upTo"),
            ("secretRef", "secretRef"),
        ] {
            self.carry(&format!("GitRepository.{from}"), to);
        }
        for field in ["path", "targetNamespace", "dependsOn", "serviceAccountName", "decryption.secretRef"] {
            self.carry(field, field);
        }
        self.spec.set("prune", if self.left.unset("prune") == Some(true.into()) { Value::Null } else { false.into() });
        self.seconds("GitRepository.interval", "pollSeconds");
        self.seconds("timeout", "healthTimeoutSeconds");
        // Drift is seen by watches, and health is always waited for.
        ["interval", "retryInterval", "wait"].iter().for_each(|field| drop(self.left.unset(field)));
        self.implied("decryption.provider", &["sops".into()]);
        ["force", "suspend"].iter().for_each(|field| self.implied(field, &[false.into()]));
        if !self.spec["targetNamespace"].is_null() {
            self.notes.push(
                "targetNamespace applies only to objects that name no namespace; Flux overrides theirs too".into(),
            );
        }
    }
}

fn leaves(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(field, value)| leaves(value, &format!("{path}.{field}"))).collect()
        }
        Value::Array(items) if path.ends_with("syncOptions") => {
            items.iter().map(|item| format!("{path} {item}")).collect()
        }
        Value::Array(items) if path.ends_with("ignoreDifferences") || items.is_empty() => {
            items.iter().flat_map(|item| leaves(item, path)).collect()
        }
        Value::Null => Vec::new(),
        _ => vec![path.into()],
    }
}

pub fn import(file: &Path) -> Result<Exit> {
    let bytes =
        std::fs::read(file).map_err(|error| Stop::failed(format!("cannot read {}: {error}", file.display())))?;
    let documents =
        render::documents(&bytes).map_err(|problem| Stop::failed(format!("{}: {problem}", file.display())))?;
    let documents: Vec<_> =
        documents.into_iter().flat_map(|it| it["items"].as_array().cloned().unwrap_or(vec![it])).collect();
    let (mut git_syncs, mut exit) = (Vec::new(), Exit::Done);
    for document in &documents {
        let mut import = Import { left: document["spec"].clone(), spec: json!({"repo": ""}), notes: Vec::new() };
        match (crate::model::group_of(document.api_version()), document.kind()) {
            ("argoproj.io", "Application") => import.application(),
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => import.kustomization(&documents),
            _ => continue,
        }
        let name = document.name();
        let spec: GitSyncSpec =
            serde_json::from_value(import.spec).map_err(|error| Stop::failed(format!("{name}: {error}")))?;
        if spec.repo.is_empty() {
            import.notes.push(
                "fill in repo: its source is not one Git repository, or its GitRepository is not in this file".into(),
            );
        }
        let left = leaves(&import.left, "spec");
        let is_decisive = |field: &String| DECISIVE.split(' ').any(|start| field.starts_with(&format!("spec.{start}")));
        if spec.repo.is_empty() || left.iter().any(is_decisive) {
            import
                .notes
                .push("do not apply it as it is: it would not do what the original does, and a layout may".into());
            exit = Exit::Failed;
        }
        let notes = left.iter().map(|field| format!("not carried over: {field}")).chain(import.notes);
        notes.for_each(|note| print::aside(print::plain(&format!("{name}: {note}"))));
        let mut git_sync = Resource::GIT_SYNC.at("", name).manifest();
        git_sync.set("spec", to_json(&spec));
        git_syncs.push(git_sync);
    }
    if git_syncs.is_empty() {
        return Err(Stop::failed(format!("{} has no Argo CD Application and no Flux Kustomization", file.display())));
    }
    print::yaml(&git_syncs).map(|_| exit)
}
