//! Flux's Kustomization.

use super::fields::Fields;
use super::flux_source::{self, BOOTSTRAP, GitSource};
use super::recipe::{Definition, Edits, FluxWay, Location, Part, PostBuild, Reference, Way};
use crate::api::{Awaited, ClusterRef, ClusterSecret, Decryption, GitSyncSpec, HealthCheck, SecretRef};
use crate::model::{Json, Key, View, group_of};
use serde_json::Value;

pub fn source_of(kustomization: &Value) -> Key {
    flux_source::key_of(kustomization.at("spec.sourceRef"), kustomization.meta().namespace())
}

pub(super) fn needs(fields: &mut Fields, namespace: &str) -> Vec<(String, String)> {
    fields.each("dependsOn", |it| (it.take::<Option<String>>("namespace").unwrap_or(namespace.into()), it.text("name")))
}

pub(super) fn reference(fields: &mut Fields, namespace: &str) -> Reference {
    let kind = fields.text("kind");
    if !["ConfigMap", "Secret"].contains(&&*kind) {
        fields.refuse("kind", "this is neither ConfigMap nor Secret", "Correct it.");
    }
    Reference { key: Key::new("", &kind, namespace, &fields.text("name")), is_optional: fields.flag("optional") }
}

pub(super) fn cluster(fields: &mut Fields, namespace: &str) -> Option<Box<ClusterRef>> {
    let (name, key) = (fields.text("kubeConfig.secretRef.name"), fields.take("kubeConfig.secretRef.key"));
    (!name.is_empty()).then(|| Box::new(ClusterRef::of(ClusterSecret { name, namespace: Some(namespace.into()), key })))
}

pub(super) fn health_checks(fields: &mut Fields) -> Vec<HealthCheck> {
    fields.each("healthCheckExprs", |it| {
        let [in_progress, failed, current] = ["inProgress", "failed", "current"].map(|field| {
            let expression = it.text(field);
            if let Some(error) = crate::model::cel::fault_of(&expression) {
                it.refuse(field, &error, "Correct the expression.");
            }
            expression
        });
        let (group, kind) = (group_of(&it.text("apiVersion")).into(), it.text("kind"));
        HealthCheck { group, kind, in_progress, failed, current, ..HealthCheck::default() }
    })
}

/// The fields that a Kustomization and a post-renderer share.
pub(super) fn patches(fields: &mut Fields, prefix: &str) -> Edits {
    let mut edits = Edits { images: fields.take(&format!("{prefix}images")), ..Edits::default() };
    let mut list = |field: &str| fields.take::<Vec<Value>>(&format!("{prefix}{field}"));
    edits.extend("patches", list("patches").into());
    edits.extend("patchesStrategicMerge", list("patchesStrategicMerge").iter().map(Value::to_string).collect());
    let as_text = |it: &Value| serde_json::json!({"target": it["target"], "patch": it["patch"].to_string()});
    edits.extend("patchesJson6902", list("patchesJson6902").iter().map(as_text).collect());
    edits
}

fn post_build(fields: &mut Fields, namespace: &str) -> Option<PostBuild> {
    let post_build = PostBuild {
        from: fields.each("postBuild.substituteFrom", |it| reference(it, namespace)),
        inline: fields.take("postBuild.substitute"),
        is_always: fields.text("postBuild.substituteStrategy") == "Always",
    };
    (post_build.is_always || !post_build.from.is_empty() || !post_build.inline.is_empty()).then_some(post_build)
}

/// A release is waited for as a part of its Kustomization.
fn awaited(fields: &mut Fields, namespace: &str) -> Vec<Awaited> {
    let mut all: Vec<Awaited> = fields.take("healthChecks");
    all.retain(|it| it.kind != "HelmRelease" && !it.api_version.starts_with(flux_source::GROUP));
    for it in &mut all {
        if it.namespace.is_empty() {
            it.namespace = namespace.into();
        }
        if it.api_version.is_empty() {
            it.api_version = "apps/v1".into();
        }
    }
    all
}

/// `source` is the object that [`source_of`] names, if there is one.
pub fn read(kustomization: &Value, source: Option<&Value>) -> Definition {
    let (mut fields, namespace) = (Fields::of("spec", &kustomization["spec"]), kustomization.meta().namespace());
    fields.pass_over("interval retryInterval validation sourceRef");
    fields.expect("decryption.provider", "sops");
    let key = source_of(kustomization);
    let GitSource { repo, ignore, takes_submodules } = match key.kind() {
        "GitRepository" => flux_source::git(&key, source, "spec.sourceRef", &mut fields.flaws),
        _ => {
            fields.refuse("sourceRef.kind", "lockstep reads manifests from Git only", "Name a GitRepository.");
            GitSource::default()
        }
    };
    let location = Location { repo, path: String::new() }.join(&fields.text("path")).unwrap_or_else(|cause| {
        fields.refuse("path", &cause, "Correct it.");
        Location::default()
    });
    let (mut edits, target) = (patches(&mut fields, ""), fields.text("targetNamespace"));
    edits.replace("namespace", target.clone());
    ["namePrefix", "nameSuffix"].iter().for_each(|field| edits.replace(field, fields.text(field)));
    edits.extend("components", fields.take::<Vec<String>>("components").into());
    edits.ignores_missing_components = fields.flag("ignoreMissingComponents");

    let (prunes, is_suspended) = (fields.flag("prune"), fields.flag("suspend"));
    let account: Option<String> = fields.take("serviceAccountName");
    let keys = fields.take::<Option<SecretRef>>("decryption.secretRef");
    let spec = GitSyncSpec {
        cluster: cluster(&mut fields, namespace),
        path: Some(location.path.clone()),
        target_namespace: Some(if target.is_empty() { namespace.into() } else { target }),
        // Flux waits for health only where it is asked to, so its timeouts are often too short for that.
        health_timeout_seconds: fields.seconds("timeout").filter(|seconds| *seconds > 600),
        service_account_namespace: account.as_ref().map(|_| namespace.into()),
        service_account_name: account,
        decryption: keys.map(|it| Decryption { secret_ref: it.or_in(namespace) }),
        prune: (!prunes).then_some(false),
        self_heal: is_suspended.then_some(false),
        manual: is_suspended,
        replace: fields.flag("force"),
        health_checks: health_checks(&mut fields),
        awaits_children: fields.flag("wait"),
        awaits: awaited(&mut fields, namespace),
        ..GitSyncSpec::default()
    };
    let cascades = match &*fields.text("deletionPolicy") {
        "Delete" | "WaitForTermination" => true,
        "Orphan" => false,
        _ => prunes,
    };
    let mut needs = needs(&mut fields, namespace);
    // That is the top of the tree, which goes first anyway.
    needs.retain(|(_, name)| name != BOOTSTRAP);
    Definition {
        spec,
        parts: vec![Part { location, way: Way::Flux(FluxWay { edits, ignore, takes_submodules }) }],
        post_build: post_build(&mut fields, namespace),
        common_metadata: fields.value("commonMetadata"),
        cascades: cascades && !is_suspended,
        needs,
        flaws: fields.finish(),
        ..Definition::default()
    }
}
