//! Argo CD's Application.

use super::fields::Fields;
use super::jq;
use super::recipe::{ArgoWay, Definition, Location, Part, Repo, Revision, Way};
use crate::api::{ArgoCluster, ClusterRef, GitSyncSpec, IgnoredFields};
use crate::model::{Json, View};
use serde_json::Value;
use std::collections::BTreeMap;

/// Labels the Secrets that hold repositories' credentials.
pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
pub const THIS_SERVER: &str = "https://kubernetes.default.svc";
pub const THIS_CLUSTER: &str = "in-cluster";

pub const CLUSTER_SECRETS: &str = "argocd.argoproj.io/secret-type=cluster";

pub fn is_this_server(server: &str) -> bool {
    server.trim().trim_end_matches('/').trim_end_matches(".cluster.local") == THIS_SERVER
}

/// These describe what lockstep does anyway, or how Argo CD goes about it.
const PASSED_OVER: &str = "Validate ApplyOutOfSyncOnly PruneLast ServerSideApply FailOnSharedResource \
    RespectIgnoreDifferences SkipDryRunOnMissingResource ClientSideApplyMigration DisableClientSideApplyMigration \
    ServerSideDiff";

/// Each with its place in the Application.
pub fn sources(application: &Value) -> Vec<(String, &Value)> {
    match application.list("spec.sources") {
        [] => vec![("spec.source".into(), application.at("spec.source"))],
        many => many.iter().enumerate().map(|(index, it)| (format!("spec.sources[{index}]"), it)).collect(),
    }
}

pub fn is_packed(source: &Value) -> bool {
    !source.text("chart").is_empty() || source.text("repoURL").starts_with("oci://")
}

fn parts(application: &Value, fields: &mut Fields) -> Vec<Part> {
    let repo = |source: &Value| {
        let revision = Revision::guess(source.text("targetRevision"));
        (!is_packed(source)).then(|| Repo { url: source.text("repoURL").into(), revision, secret: None })
    };
    let (all, mut parts) = (sources(application), Vec::new());
    let named = all.iter().filter(|(_, it)| !it.text("ref").is_empty());
    let refs: BTreeMap<_, _> = named.map(|(_, it)| (it.text("ref").to_string(), repo(it))).collect();
    for (field, source) in all {
        let mut refuse =
            |name: &str, message: &str| fields.refuse(&format!("{}.{name}", &field[5..]), message, "Correct it.");
        if source.text("repoURL").is_empty() {
            refuse("repoURL", "it is missing");
        }
        if !source.text("ref").is_empty() && source.text("path").is_empty() {
            continue;
        }
        let location = Location { repo: repo(source), path: String::new() }.join(source.text("path"));
        let environment = [
            ("NAME", application.name()),
            ("NAMESPACE", application.text("spec.destination.namespace")),
            ("PROJECT_NAME", application.text("spec.project")),
            ("SOURCE_PATH", source.text("path")),
            ("SOURCE_REPO_URL", source.text("repoURL")),
            ("SOURCE_TARGET_REVISION", source.text("targetRevision")),
        ];
        let environment = environment.iter().map(|(name, it)| (format!("ARGOCD_APP_{name}"), it.to_string())).collect();
        let location = location.inspect_err(|cause| refuse("path", cause)).unwrap_or_default();
        let way = Way::Argo(ArgoWay { field, source: source.clone(), refs: refs.clone(), environment });
        parts.push(Part { location, way });
    }
    parts
}

fn ignored(fields: &mut Fields) -> IgnoredFields {
    let mut json_pointers: Vec<String> = fields.take("jsonPointers");
    for expression in fields.take::<Vec<String>>("jqPathExpressions") {
        match jq::pointer(&expression) {
            Some(pointer) => json_pointers.push(pointer),
            None => fields.refuse(
                "jqPathExpressions",
                &format!("lockstep cannot follow {expression}"),
                "Write a path of keys, [] and select(.key == \"text\").",
            ),
        }
    }
    let [group, kind, name, namespace] = ["group", "kind", "name", "namespace"].map(|it| fields.text(it));
    let managed_fields_managers = fields.take("managedFieldsManagers");
    IgnoredFields { group, kind, name, namespace, json_pointers, managed_fields_managers, release: String::new() }
}

fn take_options(fields: &mut Fields, definition: &mut Definition) {
    for option in fields.take::<Vec<String>>("syncPolicy.syncOptions") {
        let spec = &mut definition.spec;
        match option.trim().split_once('=').unwrap_or_default() {
            ("CreateNamespace", value) => spec.create_namespace = value == "true",
            ("Replace" | "Force", value) => spec.replace |= value == "true",
            ("Prune", "false") => spec.prune = Some(false),
            ("Delete", "false") => definition.cascades = false,
            ("Prune" | "Delete", "confirm") => spec.prune_limit = Some(crate::api::Amount::Count(0)),
            ("Prune" | "Delete", "true") | ("PrunePropagationPolicy", "foreground" | "background") => {}
            (name, _) if PASSED_OVER.split_whitespace().any(|it| it == name) => {}
            _ => fields.refuse("syncPolicy.syncOptions", &format!("lockstep does not support {option}"), "Remove it."),
        }
    }
}

pub fn read(application: &Value) -> Definition {
    let mut fields = Fields::of("spec", &application["spec"]);
    fields.pass_over("source sources info revisionHistoryLimit syncPolicy.retry syncPolicy.automated.allowEmpty");
    let [server, name] = ["server", "name"].map(|it| fields.text(&format!("destination.{it}")));
    if !server.is_empty() && !name.is_empty() {
        fields.refuse("destination", "it has both a server and a name", "Keep one.");
    }
    let is_here = is_this_server(&server) || (server.is_empty() && ["", THIS_CLUSTER].contains(&&*name));
    // Whoever makes the child knows where Argo CD's Secrets are.
    let argo = (!is_here).then(|| ArgoCluster { namespace: String::new(), server, name });
    let is_automated = application.at("spec.syncPolicy.automated").is_object()
        && fields.take::<Option<bool>>("syncPolicy.automated.enabled") != Some(false);
    let [prunes, heals] = ["prune", "selfHeal"].map(|it| fields.flag(&format!("syncPolicy.automated.{it}")));
    let parts = parts(application, &mut fields);
    let is_cascade =
        |it: &Value| it.as_str().is_some_and(|it| it.starts_with("resources-finalizer.argocd.argoproj.io"));
    let mut definition = Definition {
        spec: GitSyncSpec {
            cluster: argo.map(|it| Box::new(ClusterRef { secret_ref: None, argo: Some(it) })),
            path: parts.iter().map(|it| it.location.path.clone()).find(|it| !it.is_empty()),
            target_namespace: Some(fields.text("destination.namespace")).filter(|it| !it.is_empty()),
            prune: (!(prunes && is_automated)).then_some(false),
            self_heal: (!(heals && is_automated)).then_some(false),
            manual: !is_automated,
            ignore_differences: fields.each("ignoreDifferences", ignored),
            awaits_children: true,
            ..GitSyncSpec::default()
        },
        parts,
        project: Some(fields.take::<Option<String>>("project").unwrap_or("default".into())),
        namespace_metadata: fields.value("syncPolicy.managedNamespaceMetadata"),
        cascades: application.meta().finalizers().iter().any(is_cascade),
        ..Definition::default()
    };
    take_options(&mut fields, &mut definition);
    Definition { flaws: fields.finish(), ..definition }
}
