//! A GitSync's files become its objects, by way of the charts and the children that they name.
//!
//! Composing a unit builds its own files and converts what comes out. Its charts are only ordered then, since a unit's
//! identity and its children are asked for far more often than its objects. Expanding it builds them.

mod build;
mod charts;
mod checkout;
mod convert;
mod definitions;
mod jobs;
mod keeping;
mod lineage;
mod mentions;
mod overlay;
mod releases;
mod sets;
mod sight;
mod unit;
mod walk;

pub use checkout::{Checkout, revision_in};
pub use keeping::Keeping;
pub use mentions::mentions;
pub use sets::Applications;
pub use unit::{Composed, Unit};

use super::git::{self, Remotes};
use super::render::Parsed;
use crate::api::foreign::{Definition, helm_release};
use crate::destination::Destination;
use crate::model::{Digest, Object, Role};
use crate::state::Config;
use build::Built;
use convert::Found;
use serde_json::json;
use sight::{Far, Sight};
use std::sync::Arc;
use unit::{Piece, Stop};

/// How often what a chart prints may name further charts.
const NESTED_CHARTS: usize = 4;

#[derive(Clone, Copy)]
pub struct Composer<'a> {
    pub checkout: Checkout<'a>,
    pub remotes: &'a Remotes,
    /// `None` where there is no cluster.
    pub destination: Option<&'a Destination>,
    /// Set where the objects are for the GitSync itself to apply. Without it a chart is built as `helm template` does.
    pub keeping: Option<&'a Keeping>,
}

fn left_out(object: &Arc<Object>, why: &'static str) -> Arc<Object> {
    Arc::new(Object { ignored: Some(why), ..Object::clone(object) })
}

impl Composer<'_> {
    /// Stands for all that the unit's objects are made from.
    pub async fn identify(self, unit: &Unit) -> git::Result<Digest> {
        if unit.config.spec.layout == crate::api::Layout::Plain {
            let survey =
                Sight::new(self, unit, Far::OnDemand).await?.survey(&definitions::of_top(&unit.config)).await?;
            if !survey.may_hold_charts {
                return Ok(survey.id);
            }
        }
        Ok(self.compose(unit, Far::OnDemand).await?.id)
    }

    async fn compose(self, unit: &Unit, far: Far<'_>) -> git::Result<Composed> {
        let (composed, itself) = Box::pin(self.compose_as(unit, far, &unit.config)).await?;
        // The root takes its patches, variables and keys from the definition that stands for it.
        let Some(itself) = itself.filter(|_| unit.config.spec.parent.is_none()) else { return Ok(composed) };
        let mut config = Config::clone(&unit.config);
        let sight = Sight::new(self, unit, far).await?;
        *sight.own.lock() = composed.named.clone();
        if let Ok(Definition { spec, .. }) = sight.read_definition(&definitions::essence(&itself), true).await {
            config.spec.decryption = config.spec.decryption.or(spec.decryption);
            config.spec.target_namespace = config.spec.target_namespace.or(spec.target_namespace);
        }
        let defined = Unit { config: Arc::new(config), definition: Some(itself), above: vec![Arc::new(composed)] };
        let (composed, _) = Box::pin(self.compose_as(&defined, far, &unit.config)).await?;
        let config = Config {
            spec: crate::api::GitSyncSpec {
                decryption: unit.config.spec.decryption.clone(),
                target_namespace: unit.config.spec.target_namespace.clone(),
                ..composed.unit.config.spec.clone()
            },
            ..Config::clone(&unit.config)
        };
        Ok(Composed { unit: Unit { config: Arc::new(config), ..unit.clone() }, ..composed })
    }

    async fn compose_as(
        self,
        unit: &Unit,
        far: Far<'_>,
        declared: &Config,
    ) -> git::Result<(Composed, Option<Arc<Object>>)> {
        let sight = Sight { declared, ..Sight::new(self, unit, far).await? };
        let (mut composed, mut found) = (Composed::empty(unit.clone(), Digest::of_text("")), Found::default());
        if let Err(stop) = Box::pin(fill(&sight, &mut composed, &mut found)).await? {
            // What was built so far must not pass for all that there is.
            composed.id = Digest::of(&json!([composed.id, stop.problems]));
            composed.give_up(stop);
        }
        Ok((sight.finish(composed), found.itself))
    }

    /// Builds the unit's charts.
    pub async fn expand(mut self, composed: Composed) -> git::Result<Composed> {
        if let (Checkout::Git { remote, .. }, Some(commit)) = (self.checkout, composed.read_at) {
            self.checkout = Checkout::of(remote, commit);
        }
        Box::pin(self.expand_within(composed, Far::OnDemand)).await
    }

    async fn expand_within(self, mut composed: Composed, far: Far<'_>) -> git::Result<Composed> {
        let unit = composed.unit.clone();
        let sight = Sight::new(self, &unit, far).await?;
        (*sight.own.lock(), *sight.life.lock()) = (composed.named.clone(), composed.life);
        for round in 0.. {
            if composed.charts().next().is_none() {
                break;
            }
            let expanded = match round < NESTED_CHARTS {
                true => Box::pin(expand_once(&sight, &mut composed)).await,
                false => Err(Stop::at(&unit.origin(), "its charts go on naming further charts".to_string().into())),
            };
            if let Err(stop) = expanded {
                composed.give_up(stop);
            }
        }
        Ok(sight.finish(composed))
    }
}

impl Sight<'_> {
    fn finish(&self, mut composed: Composed) -> Composed {
        composed.pieces.extend(Parsed::of_warnings(std::mem::take(&mut self.warnings.lock())).map(Piece::Parsed));
        Composed { named: std::mem::take(&mut self.own.lock()), life: *self.life.lock(), ..composed }
    }
}

/// The outer error is Git's own.
async fn fill(sight: &Sight<'_>, composed: &mut Composed, found: &mut Found) -> git::Result<Result<(), Stop>> {
    let (unit, config) = (sight.unit, sight.config());
    let stored = config.spec.parent.as_ref().map(|parent| parent.definition.clone());
    let failed = |failure| Ok(Err(Stop::at(&unit.origin(), failure)));
    let mut definition = definitions::of_top(config);
    if let Some(object) = unit.definition.as_deref().map(definitions::essence).or(stored) {
        composed.id = Digest::of(&object["spec"]);
        if unit.definition.is_none() && object[definitions::SECRET] == true && config.spec.is_defined_in_git() {
            return failed(
                "Git no longer has its definition, which held secrets and so was not stored".to_string().into(),
            );
        }
        definition = match Box::pin(sight.read_definition(&object, true)).await {
            Ok(definition) => definition,
            Err(failure) => return failed(failure),
        };
        match Box::pin(sight.admit(&object, &mut definition)).await {
            Ok(project) => composed.project = project,
            Err(failure) => return failed(failure),
        }
        if let Err(failure) = Box::pin(sight.check_needs(&mut definition)).await {
            return failed(failure);
        }
        if !definition.flaws.is_empty() {
            return Ok(Err(unit.stop(definition.flaws)));
        }
        if helm_release::is_remote(&object) {
            let stored =
                || Object { is_decrypted: sight.is_secretly_defined(), ..Object::new(object, "", unit.origin()) };
            found.releases.push(unit.definition.clone().unwrap_or_else(|| stored().into()));
        }
    }
    let survey = sight.survey(&definition).await?;
    (composed.id, composed.inputs) = (survey.id, survey.id);
    let is_search = matches!(sight.far, Far::SoFar { .. });
    if is_search && config.spec.layout == crate::api::Layout::Argo && !survey.may_hold_applications {
        return Ok(Ok(()));
    }
    let work = async {
        let (built, id) = Box::pin(sight.build(&definition, &survey)).await?;
        composed.id = Digest::of(&json!([id, definition.namespace_metadata, composed.project]));
        built.iter().for_each(|it| {
            if let Built::Parsed(parsed) = it {
                sight.learn(parsed)
            }
        });
        for piece in built.iter().cloned() {
            match piece {
                Built::Chart(order) => {
                    sight.add_chart(composed, *order, unit.origin()).await?;
                    composed.inputs =
                        Digest::of(&json!([composed.inputs, composed.charts().last().map(|it| it.basis)]));
                }
                Built::Parsed(mut parsed) => {
                    let taken = sight.take_out(&mut parsed, found).await;
                    composed.pieces.push(Piece::Parsed(if taken.is_ok() {
                        parsed
                    } else {
                        Parsed { contents: Vec::new(), ..parsed }
                    }));
                    taken?;
                }
            }
        }
        composed.pieces.extend(managed_namespace(&definition, unit).map(Piece::Parsed));
        sight.add_children(composed, found).await?;
        if is_search { Ok(()) } else { sight.add_releases(composed, found).await }
    };
    Ok(Box::pin(work).await)
}

/// Argo CD's `managedNamespaceMetadata`.
fn managed_namespace(definition: &Definition, unit: &Unit) -> Option<Parsed> {
    let mut metadata =
        Some(definition.namespace_metadata.clone()).filter(|it| it.is_object() && definition.spec.create_namespace)?;
    metadata["name"] = unit.config.target_namespace().into();
    let namespace =
        Object::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}), "", unit.origin());
    Some(Parsed::of_objects(vec![Arc::new(Object { role: Role::NeverPruned, ..namespace })]))
}

async fn expand_once(sight: &Sight<'_>, composed: &mut Composed) -> Result<(), Stop> {
    let mut found = Found::default();
    for piece in &mut composed.pieces {
        let Piece::Chart(ordered) = piece else { continue };
        let mut parsed = sight.build_chart(ordered).await.map_err(|failure| Stop::at(&ordered.origin, failure))?;
        sight.learn(&parsed);
        sight.take_out(&mut parsed, &mut found).await?;
        *piece = Piece::Parsed(parsed);
    }
    sight.add_children(composed, &mut found).await?;
    sight.add_releases(composed, &found).await
}
