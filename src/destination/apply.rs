//! An object on its way to the API server: the manifest that is sent, its dry run, and its write.

use super::client::Expect;
use super::error::{Error, Result};
use super::refusal::Refusal;
use super::resource::{Place, Resource};
use super::sync::Destination;
use crate::api::{IgnoredFields, ROOT_LABEL};
use crate::model::{Digest, Flaw, Json, Key, Object, Role, View, directives, fields, ownership, volume};
use crate::plan::manifest::{self, as_sent, with_kept};
use crate::plan::{self, Deletion, Means};
use crate::state::{as_held, is_held};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// An object that has passed its dry run.
#[derive(Clone)]
pub struct Examined {
    pub place: Place,
    pub expect: Expect,
    /// It exists, and its annotations say not to change it.
    pub is_left_alone: bool,
    /// What writing it deletes: the object itself, to make it anew, or claims.
    pub deletion: Option<Deletion>,
    /// It takes a merge patch with these removals before an apply is accepted.
    removals: Option<Value>,
    /// A Job's own time to live.
    short_life: Option<i64>,
    /// What to send in place of Git's values, by JSON pointer. Null leaves a field out.
    kept: Vec<(String, Value)>,
    /// The field managers of other GitSyncs on it.
    pub claims: Vec<String>,
    /// Those of them whose claim is to end.
    pub lapsed: Vec<String>,
}

/// A dry run that has passed.
struct Trial {
    result: Value,
    /// The live object, if it was read first.
    seen: Option<Value>,
    kept: Vec<(String, Value)>,
    removals: Option<Value>,
}

/// For the dry run of what is to be made anew, while the old one is still there.
pub const DRY_RUN_NAME: &str = "lockstep-dry-run";

fn is_left_alone(object: &Object, live: &Value) -> bool {
    directives::is_freed(live) || object.is_only_created()
}

fn is_scalable(object: &Object, place: &Place) -> bool {
    place.resource.is_scalable || !object.body.as_workload().written_replicas().is_null()
}

/// The keys of a Secret that Git leaves empty, as for a certificate that its controller makes.
fn empty_keys(object: &Object) -> Vec<String> {
    let data = if object.key.is("", "Secret") { as_sent(object)["data"].take() } else { Value::Null };
    data.as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| manifest::is_placeholder(value))
        .map(|(name, _)| name.clone())
        .collect()
}

impl Examined {
    /// For a write that rests on an earlier look at the object.
    pub fn expecting(self, live: &Value) -> Self {
        Self { expect: Expect::like(Some(live)), ..self }
    }

    pub fn manifest(&self, object: &Object) -> Value {
        let mut manifest = with_kept(as_sent(object), &self.kept);
        self.short_life.iter().for_each(|seconds| manifest::lengthen_life(&mut manifest, *seconds));
        manifest
    }
}

fn is_about_immutability(flaw: &Flaw) -> bool {
    let words = [
        "is immutable",
        "may not change",
        "cannot change",
        "updates to statefulset spec for fields other than",
        "are forbidden",
    ];
    words.iter().any(|words| flaw.message.contains(words))
}

impl Destination {
    pub async fn examine(&self, object: &Object, held: bool) -> Result<std::result::Result<Examined, Refusal>> {
        match self.acting_for(object).dry_run(object, held).await {
            Ok(Some((examined, _))) => Ok(Ok(examined)),
            Ok(None) => {
                let message = format!("the cluster serves no {} in {}", object.key.kind(), object.api_version());
                let flaw = Flaw::new("kind", message, "Correct the kind and apiVersion, or add its CRD.");
                Ok(Err(Refusal { code: None, is_unserved: true, flaws: vec![flaw] }))
            }
            Err(error) => self.as_replacement(object, Refusal::of(error, object)?).await,
        }
    }

    /// An object is replaced only if it asks for that, and if nothing but a change to a fixed field is wrong with it.
    async fn as_replacement(
        &self,
        object: &Object,
        mut refusal: Refusal,
    ) -> Result<std::result::Result<Examined, Refusal>> {
        if refusal.code != Some(422)
            || !refusal.flaws.iter().any(is_about_immutability)
            || plan::holds_data(&object.key)
        {
            return Ok(Err(refusal));
        }
        if !directives::is_replaceable(&object.body) && !self.config.spec.replace {
            let hint = "Give it a new name, or have it deleted and made anew with the annotation lockstep.dev/sync-options: Replace=true.";
            refusal
                .flaws
                .iter_mut()
                .filter(|flaw| is_about_immutability(flaw))
                .for_each(|flaw| flaw.hint = hint.into());
            return Ok(Err(refusal));
        }
        let fresh = match self.dry_run(&object.renamed(DRY_RUN_NAME), false).await {
            Ok(fresh) => fresh,
            Err(error) => return Refusal::of(error, object).map(Err),
        };
        let Some((examined, _)) = fresh else { return Ok(Err(refusal)) };
        let place = examined.place.resource.of(&object.key);
        let live = self.cluster.get_metadata(&place).await?;
        let (is_left_alone, claims) =
            live.as_ref().map(|live| (is_left_alone(object, live), self.other_owners(live))).unwrap_or_default();
        Ok(Ok(Examined {
            place,
            expect: Expect::like(live.as_ref()),
            deletion: Some(Deletion::of(object, Means::Replace)).filter(|_| !is_left_alone),
            is_left_alone,
            claims,
            ..examined
        }))
    }

    fn other_owners(&self, object: &Value) -> Vec<String> {
        ownership::owners(object).map(|(owner, _)| owner.to_string()).filter(|owner| *owner != self.manager).collect()
    }

    /// Also gives the object as the apply would leave it. `None` if the cluster does not serve the kind.
    pub async fn dry_run(&self, object: &Object, held: bool) -> Result<Option<(Examined, Value)>> {
        let Some(resource) = self.own.resource(object.api_version(), object.key.kind()).await? else { return Ok(None) };
        let place = resource.of(&object.key);
        let Trial { result, seen, kept, removals } = match self.try_as_written(&place, object, held).await? {
            Some(result) => Trial { result, seen: None, kept: Vec::new(), removals: None },
            None => self.try_on_live(&place, object, held).await?,
        };
        let (expect, claims) = (Expect::like(seen.as_ref().or(Some(&result))), self.other_owners(&result));
        let is_left_alone = expect != Expect::Absent && is_left_alone(object, &result);
        let shrinking = seen.as_ref().filter(|_| manifest::deletes_claims_when_scaled(&result));
        let lost =
            shrinking.map(|live| manifest::claims_left(&object.key, live, &result)).filter(|lost| !lost.is_empty());
        let (deletion, short_life) =
            (lost.map(|lost| Deletion::of(object, Means::Shrink(lost))), manifest::short_life(&object.key, &result));
        let examined =
            Examined { place, expect, is_left_alone, deletion, removals, short_life, kept, claims, lapsed: Vec::new() };
        Ok(Some((examined, result)))
    }

    /// Most objects are sent as Git has them, and need not be read first. `None` where the live object has a say.
    async fn try_as_written(&self, place: &Place, object: &Object, held: bool) -> Result<Option<Value>> {
        let may_be_left = object.is_only_created() || directives::sets_reconcile(&object.body);
        if held
            || may_be_left
            || object.role == Role::Child
            || self.ignoring(object).next().is_some()
            || !empty_keys(object).is_empty()
        {
            return Ok(None);
        }
        match self.cluster.dry_run(place, &as_sent(object), &self.manager).await {
            Err(error @ Error::Refused(_)) if is_scalable(object, place) || error.code() == Some(422) => Ok(None),
            Ok(result) if is_scalable(object, place) && !result.version().is_empty() => {
                let has_a_say = directives::is_freed(&result)
                    || object.body.as_workload().written_replicas().is_null()
                    || manifest::deletes_claims_when_scaled(&result)
                    || self.is_autoscaled(object).await?;
                Ok((!has_a_say).then_some(result))
            }
            result => result.map(Some),
        }
    }

    /// What to send in place of Git's values, where the live object has a say.
    async fn kept(&self, place: &Place, object: &Object, live: &Value) -> Result<Vec<(String, Value)>> {
        let (written, owned) = (as_sent(object), ownership::owned_fields(live, &self.manager).unwrap_or(&Value::Null));
        let (mut ignored, mut moved) = (Vec::new(), None);
        for rule in self.ignoring(object) {
            ignored.extend(rule.json_pointers.iter().flat_map(|pattern| fields::matching(pattern, &written)));
            ignored.extend(rule.managed_fields_managers.iter().flat_map(|it| fields::owned_by(it, live, &written)));
        }
        if object.role == Role::Child {
            if live.label(ROOT_LABEL) != written.label(ROOT_LABEL) {
                return Err(Error::refusal(&format!(
                    "a {} of this name exists, and is no child in this tree",
                    object.key.kind()
                )));
            }
            // In another cluster it begins anew, and cannot tell whether its operations have run there.
            match live.at("spec.cluster") == written.at("spec.cluster") {
                true => ignored.extend(
                    ["since", "isNew"].map(|it| format!("/spec/parent/{it}")).into_iter().filter(|_| object.is_child()),
                ),
                false => moved = Some(("/spec/parent/isNew".to_string(), Value::Null)),
            }
        }
        let mut kept: Vec<_> =
            ignored.into_iter().map(|it| (it.clone(), live.pointer(&it).cloned().unwrap_or_default())).collect();
        kept.extend(moved);
        // A claim that has grown stays so, even if the commit that grew it is reverted halfway.
        let sizes = volume::sizes(live);
        for (index, template) in written.as_workload().claim_templates().iter().enumerate() {
            let wanted = volume::size_text(template.at(volume::REQUEST));
            let larger = sizes.get(template.name()).filter(|size| volume::is_larger(size, &wanted));
            kept.extend(larger.map(|size| (volume::size_pointer(index), size.as_str().into())));
        }
        let is_filled = |name: &String| {
            !manifest::is_placeholder(&live["data"][name]) && owned["f:data"][format!("f:{name}")].is_null()
        };
        kept.extend(
            empty_keys(object).into_iter().filter(is_filled).map(|name| (format!("/data/{name}"), Value::Null)),
        );
        let is_unset = object.body.as_workload().written_replicas().is_null();
        if is_scalable(object, place) && (is_unset || self.is_autoscaled(object).await?) {
            // While we alone own the field, leaving it out would reset it to 1.
            let is_ours = !owned["f:spec"]["f:replicas"].is_null();
            kept.push(("/spec/replicas".into(), if is_ours { live.at("spec.replicas").clone() } else { Value::Null }));
        }
        Ok(kept)
    }

    async fn try_on_live(&self, place: &Place, object: &Object, held: bool) -> Result<Trial> {
        match self.cluster.get(place).await? {
            Some(live) if is_left_alone(object, &live) => {
                Ok(Trial { result: live.clone(), seen: Some(live), kept: Vec::new(), removals: None })
            }
            Some(live) => self.try_over(place, object, live, held).await,
            None => {
                let result = self.cluster.dry_run(place, &as_sent(object), &self.manager).await?;
                Ok(Trial { result, seen: None, kept: Vec::new(), removals: None })
            }
        }
    }

    async fn try_over(&self, place: &Place, object: &Object, live: Value, held: bool) -> Result<Trial> {
        let kept = self.kept(place, object, &live).await?;
        let mut manifest = with_kept(as_sent(object), &kept);
        if held && is_held(&object.key, &live) {
            manifest = as_held(&object.key, manifest, &live);
        }
        let refusal = match self.cluster.dry_run(place, &manifest, &self.manager).await {
            Err(refusal) if refusal.code() == Some(422) => refusal,
            result => return Ok(Trial { result: result?, seen: Some(live), kept, removals: None }),
        };
        let flaws = refusal.clone().into_flaws(false)?;
        let removals = manifest::removals(&manifest, &live, ownership::owned_fields(&live, &self.manager), &flaws);
        match self.cluster.merge_content(place, &manifest::with_removals(manifest, &removals), true).await {
            Ok(result) => Ok(Trial { result, seen: Some(live), kept, removals: Some(removals) }),
            Err(Error::Refused(_)) => Err(refusal),
            Err(error) => Err(error),
        }
    }

    /// The live object, and what Git would make of it whatever its annotations say. `None` if the kind is not served.
    pub async fn live_and_wanted(&self, object: &Object, held: bool) -> Result<Option<(Option<Value>, Value)>> {
        let Some(resource) = self.own.resource(object.api_version(), object.key.kind()).await? else { return Ok(None) };
        let place = resource.of(&object.key);
        Ok(Some(match self.cluster.get(&place).await? {
            Some(live) => self.try_over(&place, object, live, held).await.map(|trial| (trial.seen, trial.result))?,
            None => (None, self.cluster.dry_run(&place, &as_sent(object), &self.manager).await?),
        }))
    }

    /// Whether Git sets this field only when it creates the object.
    pub fn ignores(&self, object: &Object, pointer: &str) -> bool {
        let patterns = self.ignoring(object).flat_map(|rule| &rule.json_pointers);
        patterns
            .flat_map(|it| fields::matching(it, &object.body))
            .any(|it| format!("{pointer}/").starts_with(&format!("{it}/")))
    }

    fn ignoring(&self, object: &Object) -> impl Iterator<Item = &IgnoredFields> {
        self.config.spec.ignore_differences.iter().filter(|rule| rule.covers(&object.key, object.member.as_deref()))
    }

    async fn is_autoscaled(&self, object: &Object) -> Result<bool> {
        let scales = |autoscaler: &Value| {
            let target = autoscaler.at("spec.scaleTargetRef");
            target.kind() == object.key.kind() && target.text("name") == object.key.name()
        };
        // With lockstep's own rights, since an account that may not list them does not make them go away.
        Ok(self.own.list(&Resource::AUTOSCALER, object.key.namespace(), "").await?.iter().any(scales))
    }

    /// Fails with a conflict if the object has changed since its dry run. Returns the fingerprint of what was written.
    pub async fn write(
        &self,
        examined: &Examined,
        manifest: Value,
        approved: &BTreeSet<Key>,
    ) -> Result<Option<Digest>> {
        let (place, mut expect, adopts) =
            (&examined.place, examined.expect.clone(), !directives::shares_fields(&manifest));
        let seen = match &expect {
            Expect::Version { uid, version } => json!({"metadata": {"uid": uid, "resourceVersion": version}}),
            Expect::Absent => Value::Null,
        };
        if let Some(deletion) = examined.deletion.as_ref().filter(|_| !seen.is_null()) {
            let cleared = self.clear(std::slice::from_ref(deletion), approved).await?;
            let clearance = cleared.map_err(|objection| Error::refusal(&objection.to_string()))?;
            if deletion.means == Means::Replace {
                self.delete(&clearance, place, &seen).await?;
                expect = Expect::Absent;
            }
        }
        if let Some(removals) = &examined.removals {
            let mut patch = manifest::with_removals(manifest.clone(), removals);
            patch.set("metadata.resourceVersion", seen.version());
            expect = Expect::like(Some(&self.cluster.merge_content(place, &patch, false).await?));
        }
        let written = self.cluster.apply(place, manifest, &self.manager, Some(&expect)).await?;
        let mut live = Some(written.clone());
        // Its controller may write its status in between.
        while let Some(now) = live.take() {
            let mut managers = ownership::without_predecessors(&now, &self.manager, adopts);
            managers.retain(|entry| !examined.lapsed.iter().any(|lapsed| entry["manager"] == **lapsed));
            match self.cluster.set_managers(place, &now, managers).await {
                Err(error) if error.is_conflict() => live = self.cluster.get_metadata(place).await?,
                other => other?,
            }
        }
        Ok(ownership::fingerprint(&written, &self.manager))
    }

    /// Applies an object, with a new dry run each time that another writer gets in between.
    pub async fn apply(
        &self,
        object: &Object,
        mut examined: Option<Examined>,
        approved: &BTreeSet<Key>,
    ) -> Result<std::result::Result<Option<Digest>, Refusal>> {
        for _ in 0..5 {
            let current = match examined.take() {
                Some(examined) => examined,
                None => match self.examine(object, false).await? {
                    Ok(examined) => examined,
                    Err(refusal) => return Ok(Err(refusal)),
                },
            };
            if current.is_left_alone {
                return Ok(Ok(None));
            }
            match self.acting_for(object).write(&current, current.manifest(object), approved).await {
                Err(error) if error.is_conflict() => {}
                Err(error) => return Refusal::of(error, object).map(Err),
                Ok(print) => return Ok(Ok(print)),
            }
        }
        Err(Error::Unavailable(format!("{} keeps changing while it is applied", object.key)))
    }
}
