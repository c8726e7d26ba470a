//! An object on its way to the API server: the manifest that is sent, its dry run, and its write.

use super::Scope;
use crate::cluster::ownership::{self, MANAGED_LABEL};
use crate::cluster::{Error, Expect, Place, Resource, Result};
use crate::digest::Digest;
use crate::json::Json;
use crate::object::{Flaw, Object};
use crate::{directives, plan, rollout};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// An object that has passed its dry run.
#[derive(Clone)]
pub struct Examined {
    pub place: Place,
    pub expect: Expect,
    /// It exists, and its annotations say not to change it.
    pub is_left_alone: bool,
    /// It must be deleted and made anew.
    is_replaced: bool,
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
}

pub struct Refusal {
    /// `None` if the cluster does not serve the kind.
    pub code: Option<u16>,
    pub flaws: Vec<Flaw>,
}

impl Refusal {
    /// Hands back an error that is no refusal.
    pub fn of(error: Error, object: &Object) -> Result<Self> {
        Ok(Self { code: error.code(), flaws: error.into_flaws(object.has_secrets())? })
    }
}

/// For the dry run of what is to be made anew, while the old one is still there.
pub const DRY_RUN_NAME: &str = "lockstep-dry-run";

fn is_left_alone(object: &Object, live: &Value) -> bool {
    directives::is_freed(live) || directives::is_only_created(&object.body)
}

fn is_scalable(object: &Object) -> bool {
    object.key.is_workload() || !object.body.at("spec.replicas").is_null()
}

fn manifest(object: &Object) -> Value {
    let mut manifest = object.manifest();
    manifest.put("metadata.labels", MANAGED_LABEL, "true");
    // The server turns `stringData` into `data` that nobody owns, so neither an edit nor a dropped key would show.
    let is_text = |values: &serde_json::Map<_, Value>| values.values().all(Value::is_string);
    if object.key.is("", "Secret")
        && manifest["stringData"].as_object().is_some_and(is_text)
        && let Some(Value::Object(values)) = manifest.unset("stringData")
    {
        for (name, value) in values {
            manifest.put("data", &name, BASE64_STANDARD.encode(value.as_str().unwrap_or_default()));
        }
    }
    manifest
}

impl Examined {
    /// For a write that rests on an earlier look at the object.
    pub fn expecting(self, live: &Value) -> Self {
        Self { expect: Expect::like(Some(live)), ..self }
    }

    pub fn manifest(&self, object: &Object) -> Value {
        with_kept(manifest(object), &self.kept)
    }
}

fn with_kept(mut manifest: Value, kept: &[(String, Value)]) -> Value {
    for (pointer, value) in kept {
        let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
        let field = field.replace("~1", "/").replace("~0", "~");
        match (manifest.pointer_mut(parent), value) {
            (Some(Value::Object(fields)), Value::Null) => drop(fields.remove(&field)),
            (Some(Value::Object(fields)), value) => drop(fields.insert(field, value.clone())),
            (_, Value::Null) => {}
            (_, value) => manifest.pointer_mut(pointer).into_iter().for_each(|slot| slot.clone_from(value)),
        }
    }
    manifest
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

impl Scope {
    pub async fn examine(&self, object: &Object, held: bool) -> Result<std::result::Result<Examined, Refusal>> {
        match self.dry_run(object, held).await {
            Ok(Some((examined, _))) => Ok(Ok(examined)),
            Ok(None) => {
                let message = format!("the cluster serves no {} in {}", object.key.kind(), object.api_version());
                let flaw = Flaw::new("kind", message, "Correct the kind and apiVersion, or add its CRD.");
                Ok(Err(Refusal { code: None, flaws: vec![flaw] }))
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
        if !directives::is_replaceable(&object.body) {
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
            is_replaced: true,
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
        let Trial { result, seen, kept } = match self.try_as_written(&place, object, held).await? {
            Some(result) => Trial { result, seen: None, kept: Vec::new() },
            None => self.try_on_live(&place, object, held).await?,
        };
        let (expect, claims) = (Expect::like(seen.as_ref().or(Some(&result))), self.other_owners(&result));
        let is_left_alone = expect != Expect::Absent && is_left_alone(object, &result);
        Ok(Some((
            Examined { place, expect, is_left_alone, is_replaced: false, kept, claims, lapsed: Vec::new() },
            result,
        )))
    }

    /// Most objects are sent as Git has them, and need not be read first. `None` where the live object has a say.
    async fn try_as_written(&self, place: &Place, object: &Object, held: bool) -> Result<Option<Value>> {
        let may_be_left = directives::is_only_created(&object.body) || directives::sets_reconcile(&object.body);
        if held || may_be_left || self.ignored_fields(object).next().is_some() {
            return Ok(None);
        }
        match self.cluster.dry_run(place, &manifest(object), &self.manager).await {
            Err(Error::Refused(_)) if is_scalable(object) => Ok(None),
            Ok(result) if is_scalable(object) && !result.version().is_empty() => {
                let has_a_say = directives::is_freed(&result) || self.is_autoscaled(object).await?;
                Ok((!has_a_say).then_some(result))
            }
            result => result.map(Some),
        }
    }

    async fn try_on_live(&self, place: &Place, object: &Object, held: bool) -> Result<Trial> {
        let (mut kept, seen) = (Vec::new(), self.cluster.get(place).await?);
        if let Some(live) = &seen {
            let written = manifest(object);
            let ignored = self.ignored_fields(object).filter(|pointer| written.pointer(pointer).is_some());
            kept.extend(ignored.map(|pointer| (pointer.clone(), live.pointer(pointer).cloned().unwrap_or_default())));
            if is_scalable(object) && self.is_autoscaled(object).await? {
                // While we alone own the field, leaving it out would reset it to 1.
                let is_ours = ownership::owned_fields(live, &self.manager)
                    .is_some_and(|owned| !owned["f:spec"]["f:replicas"].is_null());
                kept.push((
                    "/spec/replicas".into(),
                    if is_ours { live.at("spec.replicas").clone() } else { Value::Null },
                ));
            }
        }
        let manifest = with_kept(manifest(object), &kept);
        let result = match seen.as_ref().filter(|live| is_left_alone(object, live)) {
            Some(live) => live.clone(),
            None if held && seen.as_ref().is_some_and(|live| rollout::is_held(&object.key, live)) => {
                self.cluster.dry_run(place, &rollout::as_held(&object.key, manifest), &self.manager).await?
            }
            None => self.cluster.dry_run(place, &manifest, &self.manager).await?,
        };
        Ok(Trial { result, seen, kept })
    }

    /// As JSON pointers.
    fn ignored_fields(&self, object: &Object) -> impl Iterator<Item = &String> {
        let rules = self.spec.ignore_differences.iter().filter(|rule| rule.covers(&object.key));
        rules.flat_map(|rule| &rule.json_pointers)
    }

    async fn is_autoscaled(&self, object: &Object) -> Result<bool> {
        let scales = |autoscaler: &Value| {
            let target = autoscaler.at("spec.scaleTargetRef");
            target.text("kind") == object.key.kind() && target.text("name") == object.key.name()
        };
        match self.cluster.list(&Resource::AUTOSCALER, object.key.namespace(), "").await {
            Err(Error::Refused(_)) => Ok(false),
            listed => Ok(listed?.iter().any(scales)),
        }
    }

    /// Fails with a conflict if the object has changed since its dry run. Returns the fingerprint of what was written.
    pub async fn write(&self, examined: &Examined, manifest: Value) -> Result<Option<Digest>> {
        let (place, mut expect, adopts) = (&examined.place, &examined.expect, !directives::shares_fields(&manifest));
        if let (true, Expect::Version { uid, version }) = (examined.is_replaced, expect) {
            self.cluster.delete_if(place, json!({"uid": uid, "resourceVersion": version})).await?;
            expect = &Expect::Absent;
        }
        let written = self.cluster.apply(place, manifest, &self.manager, Some(expect)).await?;
        let mut live = Some(written.clone());
        // Its controller may write its status in between.
        while let Some(now) = live.take() {
            let earlier = ownership::predecessors(&now, &self.manager).into_iter().filter(|_| adopts);
            match self
                .cluster
                .disown(place, &now, &earlier.chain(examined.lapsed.iter().map(String::as_str)).collect::<Vec<_>>())
                .await
            {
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
            match self.write(&current, current.manifest(object)).await {
                Err(error) if error.is_conflict() => {}
                Err(error) => return Refusal::of(error, object).map(Err),
                Ok(print) => return Ok(Ok(print)),
            }
        }
        Err(Error::Unavailable(format!("{} keeps changing while it is applied", object.key)))
    }
}
