//! The forges that a process talks to, and the webhooks that it gets from them.

use super::client::Forge;
use super::dialect::Dialect;
use super::http::Http;
use super::{Error, Result, gitea, github, gitlab};
use crate::api::{self, ForgeKind, ForgeSpec, GitSync, PullRequest};
use crate::destination::{Ambient, Destination, Home, Resource};
use crate::model::{CommitId, Digest};
use crate::source::git::github_app::App;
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
    /// A CI job's, which comes before a Secret's.
    own_token: Option<String>,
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
    let of_repo = || Some(dialect_of(forge.kind).project_name(&Endpoint::of(repo)?, forge.url.as_deref()));
    forge.project.clone().or_else(of_repo).unwrap_or_default()
}

impl Forges {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, ..Self::default() }
    }

    /// For a command that a person or a CI job runs.
    pub fn from_environment() -> Self {
        let own_token = std::env::var("LOCKSTEP_FORGE_TOKEN").ok().map(|it| it.trim().to_string());
        Self { own_token: own_token.filter(|it| !it.is_empty()), ..Self::default() }
    }

    async fn secret(&self, destination: &Destination, forge: &ForgeSpec) -> Result<Secret> {
        let named = forge.secret_ref.as_ref().or(destination.config.spec.secret_ref.as_ref());
        let Some(name) = named else { return Ok(Secret::default()) };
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
    pub async fn get(&self, destination: &Destination) -> Result<Option<Forge>> {
        let (spec, reach) = (&destination.config.spec, reach_of(&destination.config, &self.network));
        let Some(forge) = &spec.forge else { return Ok(None) };
        let (secret, dialect) = (self.secret(destination, forge).await?, dialect_of(forge.kind));
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| secret.get(*key)).map(|value| value.trim()).filter(|it| !it.is_empty())
        };
        let app = App::in_secret(&secret).filter(|_| dialect.has_apps() && self.own_token.is_none());
        let password =
            first(&["password"]).filter(|_| first(&["identity", "sshPrivateKey", "ssh-privatekey"]).is_none());
        let given = self.own_token.as_deref().or(first(&["token"])).or(password);
        if app.is_none() && given.is_none() {
            let message = "the forge has no token; put one in the Secret that forge.secretRef or secretRef names";
            return first(&["webhookSecret"]).map(|_| None).ok_or_else(|| Error::new(message));
        }
        let own_root = || {
            app.as_ref().and_then(|it| it.root.clone()).or_else(|| Some(dialect.api_root(&Endpoint::of(&spec.repo)?)))
        };
        let root = forge.url.clone().or_else(own_root);
        let root = root.ok_or_else(|| Error::new("the repository's URL names no forge; set forge.url"))?;
        let (ca, name) = (first(&["ca.crt", "caFile"]), project(forge, &spec.repo));
        let token = &match &app {
            Some(app) => app.token(&root, &name, ca, &reach).await?,
            None => given.unwrap_or_default().into(),
        };
        let (id, mut clients) = (Digest::of(&json!([root, token, ca, reach.is_tenant()])), self.clients.lock());
        clients.retain(|_, (used, _)| used.elapsed() < Duration::from_secs(7200));
        let http = match clients.remove(&id) {
            Some((_, http)) => http,
            None => Arc::new(Http::new(&root, token, ca.unwrap_or_default(), &reach, dialect.pause_between_writes())?),
        };
        clients.insert(id, (Instant::now(), http.clone()));
        Ok(Some(Forge { http, dialect, project: dialect.project(&name), app: app.map(|it| it.id) }))
    }

    pub async fn pull_request(
        &self,
        destination: &Destination,
        remote: &Remote,
        commit: CommitId,
    ) -> Result<Option<PullRequest>> {
        let forge = match self.get(destination).await? {
            Some(forge) => forge,
            None if destination.config.spec.policy.approvals == 0 => return Ok(None),
            None => return Err(Error::new("the forge's Secret has no token to read approvals with")),
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_and_the_project_follow_from_the_repository() {
        use ForgeKind::*;
        let in_folder = Some("https://example.com/git/api/v4");
        for (kind, repo, url, root, name) in [
            (GitHub, "git@github.com:a/b.git", None, "https://api.github.com", "a/b"),
            (GitHub, "ssh://git@ssh.github.com:443/a/b", None, "https://api.github.com", "a/b"),
            (GitHub, "https://acme.ghe.com/a/b", None, "https://api.acme.ghe.com", "a/b"),
            (GitHub, "https://example.com:8443/a/b.git/", None, "https://example.com:8443/api/v3", "a/b"),
            (Gitea, "https://example.com/x/git/a/b.git", None, "https://example.com/x/git/api/v1", "a/b"),
            (GitLab, "ssh://git@altssh.gitlab.com:443/a/b/c.git", None, "https://gitlab.com/api/v4", "a/b/c"),
            (GitLab, "https://example.com/git/a/b/c.git", in_folder, "https://example.com/git/api/v4", "a/b/c"),
            (GitLab, "git@example.com:git/a.git", in_folder, "https://example.com/git/api/v4", "git/a"),
        ] {
            let found = url.map_or_else(|| dialect_of(kind).api_root(&Endpoint::of(repo).unwrap()), String::from);
            let forge = ForgeSpec { url: url.map(Into::into), ..ForgeSpec::of(kind) };
            assert_eq!((&*found, &*project(&forge, repo)), (root, name), "{repo}");
        }
    }
}
