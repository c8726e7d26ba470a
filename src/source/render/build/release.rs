//! A chart as it is built for a cluster: as an install or an upgrade, and with the values that it generated before.

use super::generated::{Generated, Settled};
use super::helm::Template;
use super::lookup::Lookup;
use super::{Document, Output};
use crate::api::foreign::Order;
use crate::destination::{self, Cluster, Place, Resource};
use crate::model::{Build, Json, Kept, View, to_json};
use crate::source::failure::Failure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

/// With so many samples, no random character is the same in all by chance.
const BUILDS: usize = 4;
const KEY: &str = "values.json";

pub struct Release {
    /// With the GitSync's rights.
    pub cluster: Cluster,
    pub is_upgrade: bool,
    pub keeper: Arc<Keeper>,
}

/// The Secret beside a GitSync that holds what its chart has generated.
pub struct Keeper {
    cluster: Cluster,
    place: Place,
    /// `None` until it is read. It also has the values of commits that are built and not applied yet.
    known: Mutex<Option<Kept>>,
}

impl Keeper {
    pub fn new(cluster: Cluster, namespace: &str, git_sync: &str) -> Self {
        let place = Resource::SECRET.at(namespace, &format!("lockstep-generated-{git_sync}"));
        Self { cluster, place, known: Mutex::default() }
    }

    async fn read(&self) -> destination::Result<(Option<Value>, Kept)> {
        let Some(secret) = self.cluster.get(&self.place).await? else { return Ok(Default::default()) };
        let bytes = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default()).unwrap_or_default();
        let damaged = || format!("cannot read Secret {}; delete it, and the live values are kept", self.place.name);
        Ok((Some(secret), serde_json::from_slice(&bytes).map_err(|_| destination::Error::refusal(&damaged()))?))
    }

    async fn known(&self) -> destination::Result<MappedMutexGuard<'_, Kept>> {
        let mut known = self.known.lock().await;
        if known.is_none() {
            *known = Some(self.read().await?.1);
        }
        Ok(MutexGuard::map(known, |known| known.get_or_insert_default()))
    }

    /// Call it before a build's objects are written.
    pub async fn store(&self, built: &Kept) -> destination::Result<()> {
        let Some(known) = &mut *self.known.lock().await else { return Ok(()) };
        known.update(built);
        let (secret, stored) = self.read().await?;
        if stored != *known {
            let mut secret = secret.unwrap_or_else(|| self.place.manifest());
            secret.put("data", KEY, BASE64_STANDARD.encode(to_json(known).to_string()));
            match secret.version() {
                "" => self.cluster.create(&self.place, &secret).await?,
                _ => self.cluster.replace(&self.place, &secret).await?,
            };
        }
        Ok(())
    }
}

fn documents(output: &Output) -> Vec<Value> {
    output.iter().map(|(_, document)| document.clone()).collect()
}

impl Release {
    pub(super) async fn build(
        &self,
        template: &Template,
        order: &Order,
        build: &mut Build,
    ) -> Result<Vec<Document>, Failure> {
        let mut flags = Vec::from_iter(self.is_upgrade.then(|| "--is-upgrade".to_string()));
        let (mut public, mut _lookup) = (None, None);
        let output = match template.run(&flags).await {
            // Many charts keep their passwords by looking them up, and some refuse an upgrade otherwise.
            blind if self.is_upgrade && (blind.is_err() || template.may_look_up) => {
                public = Some(documents(&match &blind {
                    Ok(output) => output.clone(),
                    Err(_) => template.run(&[]).await?,
                }));
                let kubeconfig = template.root.with_file_name("kubeconfig");
                let lookup = Lookup::serve(self.cluster.clone(), &kubeconfig).await;
                let lookup = _lookup.insert(lookup.map_err(|error| Failure::Outage(error.to_string()))?);
                flags.extend(["--dry-run=server", "--disable-openapi-validation"].map(String::from));
                flags.push(format!("--kubeconfig={}", kubeconfig.display()));
                // The words of this attempt may quote what it looked up.
                let refusal = blind.err().unwrap_or(
                    "the chart fails when its lookups are answered; see that this GitSync may read what it looks up"
                        .into(),
                );
                template
                    .run(&flags)
                    .await
                    .map_err(|_| lookup.outage.lock().take().map_or(refusal.into(), Failure::Outage))?
            }
            output => output?,
        };
        let mut builds = vec![documents(&output)];
        while template.may_vary && (builds.len() < 2 || (builds[0] != builds[1] && builds.len() < BUILDS)) {
            let failed = |_| Failure::Outage("helm built the chart once, and then failed to".into());
            builds.push(documents(&template.run(&flags).await.map_err(failed)?));
        }
        let mut generated = Generated::among(&builds, public.as_deref())?;
        if order.wave.is_some() {
            generated.keep_apart(&order.id());
        }
        let mut first = builds.swap_remove(0);
        let settled = if generated.is_empty() && public.is_none() {
            generated.settle(&mut first, &mut Kept::default(), &BTreeMap::new())
        } else {
            let (mut kept, mut live) = (self.keeper.known().await?, BTreeMap::new());
            for index in generated.unknown(&kept) {
                live.extend(self.live(&first[index], &order.namespace).await?.map(|object| (index, object)));
            }
            generated.settle(&mut first, &mut kept, &live)
        };
        let Settled { kept, hidden, mut warnings } = settled;
        build.add(Build { generated: Some(kept), ..Build::default() });
        let document = |(index, (((file, _), value), hidden))| Document {
            file,
            value,
            hidden,
            is_secret: false,
            warning: warnings.remove(&index),
        };
        Ok(output.into_iter().zip(first).zip(hidden).enumerate().map(document).collect())
    }

    async fn live(&self, document: &Value, namespace: &str) -> destination::Result<Option<Value>> {
        let namespace = Some(document.meta().namespace()).filter(|it| !it.is_empty()).unwrap_or(namespace);
        match self.keeper.cluster.resource(document.api_version(), document.kind()).await? {
            Some(resource) => self.cluster.get(&resource.at(namespace, document.name())).await,
            None => Ok(None),
        }
    }
}
