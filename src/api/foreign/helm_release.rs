//! Flux's HelmRelease.

use super::fields::Fields;
use super::flux_source;
use super::kustomization::{cluster, health_checks, needs, patches, reference};
use super::recipe::{ChartSource, Crds, Definition, Location, Order, Packed, Reference, Values};
use crate::api::{ClusterRef, GitSyncSpec, HealthCheck, IgnoredFields};
use crate::model::{Flaw, Json, Key, View};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Helm's limit.
const LONGEST_NAME: usize = 53;
const TUNING: &str = "timeout strategy remediation disableWait disableWaitForJobs disableOpenAPIValidation \
    disableTakeOwnership serverSideApply replace cleanupOnFail force";

pub struct HelmRelease {
    /// Without the values of `values_from` and `values`.
    pub order: Order,
    pub values_from: Vec<ValuesFrom>,
    pub values: Value,
    /// Other releases, by the namespace and name of their objects.
    pub needs: Vec<(String, String)>,
    pub account: Option<String>,
    cluster: Option<Box<ClusterRef>>,
    pub ignored: Vec<IgnoredFields>,
    pub health_checks: Vec<HealthCheck>,
    pub timeout: Option<u64>,
    pub flaws: Vec<Flaw>,
}

pub struct ValuesFrom {
    pub reference: Reference,
    pub entry: String,
    /// Empty if the entry is a whole file of values.
    pub target_path: String,
    pub is_literal: bool,
}

fn source_field(release: &Value) -> &'static str {
    if release.at("spec.chartRef").is_object() { "spec.chartRef" } else { "spec.chart.spec.sourceRef" }
}

pub fn source_of(release: &Value) -> Key {
    flux_source::key_of(release.at(source_field(release)), release.meta().namespace())
}

fn shortened(name: String) -> String {
    match name.len() > LONGEST_NAME {
        true => format!("{}-{}", &name[..name.floor_char_boundary(40)], hex::encode(&Sha256::digest(&name)[..6])),
        false => name,
    }
}

fn chart(fields: &mut Fields, release: &Value, source: Option<&Value>, order: &mut Order) {
    let (key, field) = (source_of(release), source_field(release));
    let [name, version] = ["chart", "version"].map(|it| fields.text(&format!("chart.spec.{it}")));
    let mut files: Vec<String> = fields.take("chart.spec.valuesFiles");
    files.extend(fields.take::<Option<String>>("chart.spec.valuesFile"));
    let is_optional = fields.flag("chart.spec.ignoreMissingValuesFiles");
    order.replaces_defaults = !files.is_empty();
    let is_by_revision = fields.text("chart.spec.reconcileStrategy") == "Revision";
    fields.pass_over("chartRef chart.metadata chart.spec.sourceRef chart.spec.interval");
    match (key.kind(), source) {
        ("GitRepository", _) => {
            let root =
                Location { repo: flux_source::git(&key, source, field, &mut fields.flaws).repo, path: "".into() };
            let mut locate = |path: &String| {
                root.join(path)
                    .inspect_err(|cause| fields.refuse("chart.spec", cause, "Correct it."))
                    .unwrap_or_default()
            };
            order.chart = ChartSource::Folder(locate(&name));
            order.values.extend(files.iter().map(|it| Values::File { location: locate(it), is_optional }));
            let warning = "Flux adds the commit to the chart's version, and lockstep does not";
            order.warnings.extend(is_by_revision.then(|| warning.into()));
        }
        ("HelmRepository" | "OCIRepository", None) => fields.flaws.push(flux_source::missing(&key, field)),
        ("HelmRepository" | "OCIRepository", Some(source)) => {
            let (packed, secrets) = flux_source::charts(&key, source, field, &mut fields.flaws);
            let packed = if packed.is_stamped { packed } else { Packed { chart: name, version, ..packed } };
            (order.chart, order.secrets) = (ChartSource::Packed(packed), secrets);
            order.values.extend(files.into_iter().map(|path| Values::Packed { path, is_optional }));
        }
        _ => {
            let hint = "Name a HelmRepository, an OCIRepository or a GitRepository.";
            fields.flaws.push(Flaw::new(field, "lockstep takes no chart from this kind of source", hint));
        }
    }
}

fn actions(fields: &mut Fields, order: &mut Order) {
    let skips_crds = fields.flag("install.skipCRDs");
    order.crds = match [&*fields.text("install.crds"), &*fields.text("upgrade.crds")] {
        [_, "CreateReplace"] => Crds::Update,
        [install, "" | "Skip"] if install == "Skip" || skips_crds => Crds::Skip,
        _ => Crds::Create,
    };
    order.creates_namespace = fields.flag("install.createNamespace");
    for (action, event) in [("install", "install"), ("upgrade", "upgrade"), ("uninstall", "delete")] {
        TUNING.split_whitespace().for_each(|it| fields.pass_over(&format!("{action}.{it}")));
        order.disabled_hooks.extend(fields.flag(&format!("{action}.disableHooks")).then_some(event));
        if fields.flag(&format!("{action}.disableSchemaValidation")) {
            order.flags = vec!["--skip-schema-validation".into()];
        }
    }
    fields.pass_over("rollback test uninstall.keepHistory");
    ["background", "foreground"].iter().for_each(|it| fields.expect("uninstall.deletionPropagation", *it));
}

/// `source` is the object that [`source_of`] names, if there is one.
pub fn read(release: &Value, source: Option<&Value>) -> HelmRelease {
    let (mut fields, namespace) = (Fields::of("spec", &release["spec"]), release.meta().namespace());
    fields.pass_over("interval maxHistory persistentClient storageNamespace waitStrategy driftDetection.mode");
    let (target, name) =
        (fields.take::<Option<String>>("targetNamespace"), fields.take::<Option<String>>("releaseName"));
    let composed = || target.iter().map(|it| format!("{it}-")).chain([release.name().into()]).collect();
    let mut order = Order {
        release: shortened(name.unwrap_or_else(composed)),
        namespace: target.clone().unwrap_or(namespace.into()),
        post_renderers: fields.each("postRenderers", |it| patches(it, "kustomize.")),
        spares_hooks: fields.text("postRenderStrategy") == "nohooks",
        common_metadata: fields.value("commonMetadata"),
        is_suspended: fields.flag("suspend"),
        ..Order::default()
    };
    chart(&mut fields, release, source, &mut order);
    actions(&mut fields, &mut order);
    let values_from = fields.each("valuesFrom", |it| ValuesFrom {
        reference: reference(it, namespace),
        entry: it.take::<Option<String>>("valuesKey").unwrap_or("values.yaml".into()),
        target_path: it.text("targetPath"),
        is_literal: it.flag("literal"),
    });
    let ignored = fields.each("driftDetection.ignore", |it| {
        it.pass_over("target.version");
        let [group, kind] = ["group", "kind"].map(|field| it.take(&format!("target.{field}")));
        IgnoredFields {
            group: Option::unwrap_or(group, "*".into()),
            kind: Option::unwrap_or(kind, "*".into()),
            name: it.text("target.name"),
            namespace: it.text("target.namespace"),
            release: order.id(),
            json_pointers: it.take("paths"),
            ..IgnoredFields::default()
        }
    });
    HelmRelease {
        values_from,
        values: fields.value("values"),
        needs: needs(&mut fields, namespace),
        account: fields.take("serviceAccountName"),
        cluster: cluster(&mut fields, namespace),
        ignored,
        health_checks: health_checks(&mut fields),
        timeout: fields.seconds("timeout"),
        order,
        flaws: fields.finish(),
    }
}

/// One GitSync writes to one cluster, so a release in another is a child, and not a part of its Kustomization.
pub fn is_remote(release: &Value) -> bool {
    release.kind() == "HelmRelease" && !release.text("spec.kubeConfig.secretRef.name").is_empty()
}

/// The name of that child. The release's own is often its Kustomization's too.
pub fn child_name(release: &Key) -> String {
    format!("{}.{}", release.name(), release.namespace())
}

/// That child builds no files, and has the release as its only content.
pub fn as_child(release: &Value) -> Definition {
    let HelmRelease { order, account, cluster, .. } = read(release, None);
    let spec = GitSyncSpec {
        cluster,
        target_namespace: Some(order.namespace),
        service_account_namespace: account.as_ref().map(|_| release.meta().namespace().into()),
        service_account_name: account,
        ..GitSyncSpec::default()
    };
    Definition { spec, cascades: !order.is_suspended, ..Definition::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_release_is_named_as_flux_names_it() {
        let name = |name: &str, spec| read(&json!({"metadata": {"name": name}, "spec": spec}), None).order.release;
        assert_eq!(name("db", json!({"targetNamespace": "shop"})), "shop-db");
        assert_eq!(name("db", json!({"targetNamespace": "shop", "releaseName": "main"})), "main");
        assert_eq!(
            name("with-a-nice-object-name", json!({"targetNamespace": "a-very-lengthy-target-namespace"})),
            "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3"
        );
    }
}
