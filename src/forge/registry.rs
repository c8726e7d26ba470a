//! The forges that a process talks to, and the webhooks that it gets from them.

use super::client::Forge;
use super::dialect::Dialect;
use super::http::Http;
use super::{Error, Result, gitea, github, gitlab};
use crate::api::{self, ForgeKind, ForgeSpec, GitSync, PullRequest};
use crate::destination::{Ambient, Destination, Home, Resource};
use crate::model::{CommitId, Digest};
use crate::source::git::{Endpoint, Remote};
use crate::source::network::Network;
use crate::source::reach_of;
use http::HeaderMap;
use kube::ResourceExt;
use parking_lot::Mutex as Locked;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How long a Secret is believed, so that anyone's webhook cannot have the API server asked for it.
const SECRET_LIFE: Duration = Duration::from_secs(10);

type Secret = Arc<BTreeMap<String, String>>;

#[derive(Default)]
pub struct Forges {
    network: Arc<Network>,
    /// By API root and token, since a rate limit is a token's.
    clients: Locked<HashMap<Digest, (Instant, Arc<Http>)>>,
    secrets: Locked<HashMap<String, (Instant, Result<Secret>)>>,
    /// Of the GitSyncs that this process reports for, by field manager.
    bells: Locked<HashMap<String, Weak<Notify>>>,
}

pub struct Delivery<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

fn project(forge: &ForgeSpec, repo: &str) -> String {
    forge.project.clone().or_else(|| Some(Endpoint::of(repo)?.project())).unwrap_or_default()
}

impl Forges {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, ..Self::default() }
    }

    async fn secret(&self, destination: &Destination, forge: &ForgeSpec) -> Result<Secret> {
        let named = forge.secret_ref.as_ref().or(destination.config.spec.secret_ref.as_ref());
        let name = named.ok_or_else(|| Error::new("the forge has no secretRef"))?;
        let id = json!([destination.config.namespace, destination.config.account(), name]).to_string();
        self.secrets.lock().retain(|_, (read, _)| read.elapsed() < SECRET_LIFE);
        if let Some((_, known)) = self.secrets.lock().get(&id) {
            return known.clone();
        }
        let secret = destination.secret(name).await.map(Arc::new).map_err(Error::from);
        self.secrets.lock().insert(id, (Instant::now(), secret.clone()));
        secret
    }

    /// `None` if the GitSync has no forge, or one only for its webhooks.
    pub(super) async fn get(&self, destination: &Destination) -> Result<Option<Forge>> {
        let Some(forge) = &destination.config.spec.forge else { return Ok(None) };
        let (secret, dialect) = (self.secret(destination, forge).await?, dialect_of(forge.kind));
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| secret.get(*key)).map(|value| value.trim()).filter(|it| !it.is_empty())
        };
        let Some(token) = first(&["token"])
            .or(first(&["password"]).filter(|_| first(&["identity", "sshPrivateKey", "ssh-privatekey"]).is_none()))
        else {
            return first(&["webhookSecret"])
                .map(|_| None)
                .ok_or_else(|| Error::new("the forge's Secret has no token"));
        };
        let own_root = || Some(dialect.api_root(&Endpoint::of(&destination.config.spec.repo)?.web_origin()));
        let root = forge
            .url
            .clone()
            .or_else(own_root)
            .ok_or_else(|| Error::new("the repository's URL names no forge; set forge.url"))?;
        let ca = first(&["ca.crt", "caFile"]);
        let reach = reach_of(&destination.config, &self.network);
        let (id, mut clients) = (Digest::of(&json!([root, token, ca, reach.is_tenant()])), self.clients.lock());
        clients.retain(|_, (used, _)| used.elapsed() < Duration::from_secs(7200));
        let http = match clients.remove(&id) {
            Some((_, http)) => http,
            None => Arc::new(Http::new(&root, token, ca.unwrap_or_default(), &reach, dialect.pause_between_writes())?),
        };
        clients.insert(id, (Instant::now(), http.clone()));
        Ok(Some(Forge { http, dialect, project: dialect.project(&project(forge, &destination.config.spec.repo)) }))
    }

    pub async fn pull_request(
        &self,
        destination: &Destination,
        remote: &Remote,
        commit: CommitId,
    ) -> Result<Option<PullRequest>> {
        let Some(forge) = self.get(destination).await? else { return Ok(None) };
        match forge.merged_pull(remote, destination.config.spec.branch.as_deref(), commit).await? {
            Some(pull) => forge.provenance(pull).await.map(Some),
            None => Ok(None),
        }
    }

    /// Rings for each webhook that concerns the GitSync.
    pub(super) fn bell(&self, destination: &Destination) -> Arc<Notify> {
        let (bell, mut bells) = (Arc::default(), self.bells.lock());
        bells.retain(|_, bell| bell.strong_count() > 0);
        bells.insert(destination.manager.clone(), Arc::downgrade(&bell));
        bell
    }

    /// Has each GitSync whose secret signs the delivery look at Git and the forge. Nothing else in it is believed. Returns how many did.
    pub async fn deliver(&self, delivery: Delivery<'_>, syncs: &[Arc<GitSync>], cluster: &Home, home: &str) -> usize {
        let form = form_urlencoded::parse(delivery.body)
            .find(|(name, _)| name == "payload")
            .filter(|_| delivery.body.starts_with(b"payload="));
        let payload: Value = serde_json::from_slice(form.as_ref().map_or(delivery.body, |(_, json)| json.as_bytes()))
            .unwrap_or_default();
        let mut count = 0;
        for (sync, forge) in syncs.iter().filter_map(|sync| Some((sync, sync.spec.forge.as_ref()?))) {
            let (dialect, namespace) = (dialect_of(forge.kind), sync.namespace().unwrap_or_default());
            if !dialect.webhook_project(&payload).eq_ignore_ascii_case(&project(forge, &sync.spec.repo)) {
                continue;
            }
            let Ok(destination) = Destination::new(cluster, home, &namespace, &sync.name_any(), sync.spec.clone())
            else {
                continue;
            };
            let secret = self.secret(&destination, forge).await.unwrap_or_default();
            let secret = secret.get("webhookSecret").map(|it| it.trim()).filter(|it| !it.is_empty());
            if !secret.is_some_and(|secret| dialect.is_authentic(delivery.headers, delivery.body, secret)) {
                continue;
            }
            count += 1;
            let bell = self.bells.lock().get(&destination.manager).and_then(Weak::upgrade);
            match bell {
                Some(bell) => bell.notify_one(),
                // Another replica writes for it. If this is lost, polling catches up.
                None => {
                    let patch =
                        json!({"metadata": {"annotations": {api::REFRESH: Ambient::system().now().0.to_string()}}});
                    drop(
                        cluster
                            .cluster
                            .merge(&Resource::GIT_SYNC.at(&namespace, &destination.config.name), &patch)
                            .await,
                    );
                }
            }
        }
        count
    }
}

fn dialect_of(kind: ForgeKind) -> &'static dyn Dialect {
    match kind {
        ForgeKind::GitHub => &github::GitHub,
        ForgeKind::GitLab => &gitlab::GitLab,
        ForgeKind::Gitea | ForgeKind::Forgejo => &gitea::Gitea,
    }
}
