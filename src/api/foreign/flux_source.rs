//! Flux's GitRepository, HelmRepository and OCIRepository.

use super::fields::Fields;
use super::recipe::{Packed, Repo, Revision};
use crate::api::SecretRef;
use crate::model::{Flaw, Json, Key, View};
use serde_json::Value;

pub const GROUP: &str = "source.toolkit.fluxcd.io";
/// What `flux bootstrap` calls its namespace, its GitRepository and its Kustomization.
pub const BOOTSTRAP: &str = "flux-system";

#[derive(Default)]
pub struct GitSource {
    /// `None` for the repository that Flux was bootstrapped from.
    pub repo: Option<Repo>,
    pub ignore: String,
    pub takes_submodules: bool,
}

/// The object that a `sourceRef` or a `chartRef` names.
pub fn key_of(reference: &Value, namespace: &str) -> Key {
    let namespace = Some(reference.text("namespace")).filter(|it| !it.is_empty()).unwrap_or(namespace);
    Key::new(GROUP, reference.kind(), namespace, reference.text("name"))
}

/// Such a source need not be in Git.
pub fn is_bootstrap(key: &Key) -> bool {
    key.kind() == "GitRepository" && key.name() == BOOTSTRAP && key.namespace() == BOOTSTRAP
}

fn secret(fields: &mut Fields, field: &str, source: &Value) -> Option<SecretRef> {
    fields.take::<Option<SecretRef>>(field).map(|it| it.or_in(source.meta().namespace()))
}

/// Reads a source's spec. What is wrong with it is told at `field` of the object that refers to it.
fn read<T>(key: &Key, source: &Value, field: &str, flaws: &mut Vec<Flaw>, take: impl FnOnce(&mut Fields) -> T) -> T {
    let mut fields = Fields::of("spec", &source["spec"]);
    fields.pass_over("interval timeout suspend accessFrom");
    fields.expect("provider", "generic");
    let taken = take(&mut fields);
    let told = |flaw: Flaw| Flaw::new(field, format!("{key}: {}: {}", flaw.field, flaw.message), flaw.hint);
    flaws.extend(fields.finish().into_iter().map(told));
    taken
}

pub fn missing(key: &Key, field: &str) -> Flaw {
    Flaw::new(field, format!("the tree has no {key}"), "Add it to the repository, or correct the reference.")
}

pub fn git(key: &Key, source: Option<&Value>, field: &str, flaws: &mut Vec<Flaw>) -> GitSource {
    let Some(source) = source else {
        flaws.extend((!is_bootstrap(key)).then(|| missing(key, field)));
        return GitSource::default();
    };
    read(key, source, field, flaws, |fields| {
        fields.pass_over("sparseCheckout gitImplementation");
        let [commit, name, range, tag, branch] =
            ["commit", "name", "semver", "tag", "branch"].map(|it| fields.text(&format!("ref.{it}")));
        let revision = match () {
            () if !commit.is_empty() => Revision::Fixed(commit),
            () if !name.is_empty() => Revision::guess(&name),
            () if !range.is_empty() => Revision::Fixed(range),
            () if !tag.is_empty() => Revision::Fixed(format!("refs/tags/{tag}")),
            () => Revision::Branch(if branch.is_empty() { "master".into() } else { branch }),
        };
        let repo = Repo { url: fields.text("url"), revision, secret: secret(fields, "secretRef", source) };
        // How Flux itself gets at its repository is of no matter, since the GitSync has its own way there.
        if is_bootstrap(key) {
            fields.pass_over("provider proxySecretRef serviceAccountName");
        }
        GitSource {
            repo: Some(repo).filter(|_| !is_bootstrap(key)),
            ignore: fields.text("ignore"),
            takes_submodules: fields.flag("recurseSubmodules"),
        }
    })
}

/// A HelmRepository, or an OCIRepository, which also says which chart it is.
pub fn charts(key: &Key, source: &Value, field: &str, flaws: &mut Vec<Flaw>) -> (Packed, Vec<SecretRef>) {
    read(key, source, field, flaws, |fields| {
        fields.pass_over("type passCredentials layerSelector");
        let versions = ["digest", "semver", "tag"].map(|it| fields.text(&format!("ref.{it}")));
        let packed = Packed {
            repo: fields.text("url"),
            chart: String::new(),
            version: versions.into_iter().find(|it| !it.is_empty()).unwrap_or("latest".into()),
            is_plain_http: fields.flag("insecure"),
            is_stamped: key.kind() == "OCIRepository",
        };
        (packed, ["secretRef", "certSecretRef"].iter().filter_map(|it| secret(fields, it, source)).collect())
    })
}
