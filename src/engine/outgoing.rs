//! An object on its way to the API server: the manifest that is sent, its dry run, and its write.

use super::Scope;
use crate::cluster::ownership::{self, MANAGED_LABEL};
use crate::cluster::{Error, Expect, Place, Resource, Result};
use crate::digest::Digest;
use crate::json::Json;
use crate::object::{Flaw, Object};
use crate::rollout;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// An object that has passed its dry run.
#[derive(Clone)]
pub struct Examined {
    pub place: Place,
    pub expect: Expect,
    /// A person has taken the live object out of lockstep's hands.
    pub freed: bool,
    /// What to send for `spec.replicas` in place of Git's, under an autoscaler.
    replicas: Option<Value>,
}

pub struct Refusal {
    /// `None` if the cluster does not serve the kind.
    pub code: Option<u16>,
    pub flaws: Vec<Flaw>,
}

impl Refusal {
    /// Hands back an error that is no refusal.
    pub fn of(error: Error, object: &Object) -> Result<Self> {
        Ok(Self { code: error.code(), flaws: error.into_flaws(object.key.kind() == "Secret")? })
    }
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
        let mut manifest = manifest(object);
        match &self.replicas {
            Some(Value::Null) => drop(manifest.unset("spec.replicas")),
            Some(replicas) => manifest.set("spec.replicas", replicas.clone()),
            None => {}
        }
        manifest
    }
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
            Err(error) => Refusal::of(error, object).map(Err),
        }
    }

    /// Also gives the object as the apply would leave it. `None` if the cluster does not serve the kind.
    pub async fn dry_run(&self, object: &Object, held: bool) -> Result<Option<(Examined, Value)>> {
        let Some(resource) = self.own.resource(object.api_version(), object.key.kind()).await? else { return Ok(None) };
        let place = resource.of(&object.key);
        let manifest = if held { rollout::as_held(&object.key, manifest(object)) } else { manifest(object) };
        let result = self.cluster.dry_run(&place, &manifest, &self.manager).await?;
        let (mut expect, mut replicas) = (Expect::like(Some(&result)), None);
        let is_scalable = object.key.is_workload() || !object.body.at("spec.replicas").is_null();
        if expect != Expect::Absent && is_scalable && self.is_autoscaled(object).await? {
            // While we alone own the field, leaving it out would reset it to 1.
            let live = self.cluster.get(&place).await?;
            let owned = live.as_ref().and_then(|live| ownership::owned_fields(live, &self.manager));
            let is_ours = owned.is_some_and(|owned| !owned["f:spec"]["f:replicas"].is_null());
            replicas = live.as_ref().map(|live| if is_ours { live.at("spec.replicas").clone() } else { Value::Null });
            expect = Expect::like(live.as_ref());
        }
        let freed = ownership::is_freed(&result) && !ownership::is_freed(&object.body);
        Ok(Some((Examined { place, expect, freed, replicas }, result)))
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
        let written = self.cluster.apply(&examined.place, manifest, &self.manager, Some(&examined.expect)).await?;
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
            if current.freed {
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
