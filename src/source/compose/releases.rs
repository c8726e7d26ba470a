//! Charts and HelmReleases become orders for charts.

use super::mentions::mentions;
use super::overlay::Mounts;
use super::sight::Sight;
use super::unit::{Ordered, Stop};
use crate::api::foreign::helm_release::{self, HelmRelease, ValuesFrom};
use crate::api::foreign::values::Assembly;
use crate::api::foreign::{ChartSource, Order, Values};
use crate::api::{Dependency, GitSyncSpec};
use crate::model::{Digest, Flaw, Key, Object, Origin, folder_of};
use crate::source::failure::Failure;
use crate::source::render::{self, Inputs, digest_of};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

fn needs(release: &Object) -> Vec<Key> {
    let needs = helm_release::read(&release.manifest(), None).needs;
    needs.iter().map(|(namespace, name)| Key::new(release.key.group(), release.key.kind(), namespace, name)).collect()
}

/// How many releases of the same unit come before it, one after the other. `None` if they go in a circle.
fn depth(release: &Object, all: &[Arc<Object>]) -> Option<i32> {
    let mut layer = BTreeSet::from([release.key.clone()]);
    (0..=all.len())
        .position(|_| {
            let needed: BTreeSet<_> =
                all.iter().filter(|it| layer.contains(&it.key)).flat_map(|it| needs(it)).collect();
            layer = all.iter().map(|it| it.key.clone()).filter(|key| needed.contains(key)).collect();
            layer.is_empty()
        })?
        .try_into()
        .ok()
}

impl Sight<'_> {
    /// Also gives the files and folders that it reads.
    pub async fn place(&self, order: Order, origin: Origin) -> Result<(Ordered, BTreeSet<String>), Failure> {
        let mounts = Mounts::new();
        let read = self.composer.checkout.read(&mounts, |tree| {
            let inputs = Inputs::of_chart(tree, &order, &origin)?;
            let may_hold_applications =
                self.config().spec.layout == crate::api::Layout::Argo && mentions(tree, &inputs.files)?.argo;
            Ok((digest_of(&inputs.files), may_hold_applications, inputs.named))
        });
        let ((files, may_hold_applications, named), wanted) = read.await?;
        let basis = Digest::of(&json!([order, files, wanted.digest()]));
        Ok((Ordered { order, origin, basis, may_hold_applications }, named))
    }

    async fn values(&self, sources: &[ValuesFrom], inline: Value, order: &mut Order) -> Result<(), Failure> {
        let mut assembly = Assembly::new(inline);
        for ValuesFrom { reference, entry, target_path, is_literal } in sources {
            let Some(entries) = self.entries(reference).await? else { continue };
            let key = &reference.key;
            order.has_secret_values |= key.kind() == "Secret";
            match entries.get(entry) {
                None if reference.is_optional => {}
                None => return Err(format!("{key} has no key {entry}").into()),
                Some(text) if target_path.is_empty() => {
                    let values = render::first(text.as_bytes()).map_err(|_| format!("{entry} of {key} is no YAML"))?;
                    assembly.add_file(&values);
                }
                Some(text) => {
                    assembly.set(target_path, text, *is_literal).map_err(|cause| format!("{key}: {cause}"))?
                }
            }
        }
        order.values.push(Values::Inline(assembly.finish()));
        Ok(())
    }

    /// What a release needs of the GitSync that runs it goes into `spec`. `all` are the unit's releases.
    pub async fn order(&self, object: &Object, all: &[Arc<Object>], spec: &mut GitSyncSpec) -> Result<Order, Stop> {
        let (flawed, failed) = (
            |flaws| Stop::flaws(object, flaws),
            |failure: Failure| Stop::at(&object.origin, failure.about(&object.key)),
        );
        if object.key.is_ours("Chart") {
            let project = self
                .config()
                .spec
                .parent
                .as_ref()
                .map_or("", |it| it.definition["spec"]["project"].as_str().unwrap_or_default());
            if !["", "default"].contains(&project) {
                let message =
                    format!("a Chart can read what AppProject {project} does not allow, so it may not be used here");
                return Err(flawed(vec![Flaw::new("kind", message, "Make the chart a source of an Application.")]));
            }
            let chart =
                object.spec().filter(|_| object.flaws.is_empty()).ok_or_else(|| flawed(object.flaws.clone()))?;
            let order = Order::of_chart(&object.key, chart, folder_of(&object.origin.file), object.wave());
            return Ok(Order { has_secret_values: object.has_secrets(), ..order.map_err(|flaw| flawed(vec![flaw]))? });
        }
        let manifest = object.manifest();
        let key = helm_release::source_of(&manifest);
        let source = self.source(&key, true).await.map_err(failed)?;
        let HelmRelease { mut order, mut flaws, values_from, values, account, ignored, health_checks, timeout, .. } =
            helm_release::read(&manifest, source.as_ref());
        flaws.extend(self.objection_to_source(&key));
        if account.is_some_and(|name| self.config().account() != Some((object.key.namespace(), &name))) {
            let message =
                "a release is applied with the rights of the Kustomization that holds it, and this is another account";
            flaws.push(Flaw::new(
                "spec.serviceAccountName",
                message,
                "Put it in a Kustomization that has this account.",
            ));
        }
        (order.wave, order.has_secret_values) = (depth(object, all), object.has_secrets());
        flaws.extend(
            order.wave.is_none().then(|| Flaw::new("spec.dependsOn", "it goes in a circle", "Remove one of them.")),
        );
        if !flaws.is_empty() {
            return Err(flawed(flaws));
        }
        if let ChartSource::Folder(location) = &mut order.chart {
            self.localize(&mut location.repo);
        }
        for values in &mut order.values {
            if let Values::File { location, .. } = values {
                self.localize(&mut location.repo);
            }
        }
        self.values(&values_from, values, &mut order).await.map_err(failed)?;
        for needed in needs(object).iter().filter(|key| all.iter().all(|it| it.key != **key)) {
            match self.catalog().await.map_err(failed)?.named.get(needed) {
                Some((other, unit)) if helm_release::is_remote(&other.body) => {
                    if unit.name == self.config().name {
                        let message =
                            format!("{needed} is in another cluster, and begins only after this Kustomization");
                        return Err(flawed(vec![Flaw::new(
                            "spec.dependsOn",
                            message,
                            "Move one to another Kustomization.",
                        )]));
                    }
                    spec.depends_on.push(Dependency { name: helm_release::child_name(needed), namespace: None })
                }
                Some((_, unit)) => spec.depends_on.push(Dependency { name: unit.name.clone(), namespace: None }),
                None => order
                    .warnings
                    .push(format!("it depends on {needed}, which the tree does not have, so that is not waited for")),
            }
        }
        spec.ignore_differences.extend(ignored);
        spec.health_checks.extend(health_checks);
        spec.health_timeout_seconds = spec.health_timeout_seconds.max(timeout.filter(|seconds| *seconds > 600));
        Ok(order)
    }
}
