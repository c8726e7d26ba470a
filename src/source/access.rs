//! How a GitSync gets at its repository.

use super::git::github_app::App;
use super::git::{self, Access, Credentials, Remote, Remotes};
use super::network::{Network, Reach};
use crate::destination::Destination;
use crate::state::Config;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where the addresses that it names may lead.
pub fn reach_of(config: &Config, network: &Arc<Network>) -> Reach {
    if config.is_tenant() { Reach::Tenant(network.clone()) } else { Reach::Anywhere }
}

pub async fn credentials_of(destination: &Destination) -> git::Result<Credentials> {
    let Some(secret) = &destination.config.spec.secret_ref else {
        return Ok(Credentials { ambient: destination.config.is_trusted(), ..Credentials::default() });
    };
    let values = destination.secret(secret).await.map_err(|error| match () {
        () if error.is_refusal() => git::Error::Refused(error.to_string()),
        () => git::Error::Away(error.to_string()),
    })?;
    let (mut credentials, forge) = (credentials_in(&values), destination.config.spec.forge.as_ref());
    credentials.app.iter_mut().for_each(|app| app.root = app.root.take().or_else(|| forge?.url.clone()));
    Ok(credentials)
}

/// Takes the keys of lockstep, Flux and Argo CD alike.
pub fn credentials_in(values: &BTreeMap<String, String>) -> Credentials {
    let first = |keys: &[&str]| keys.iter().find_map(|key| values.get(*key).cloned());
    Credentials {
        ambient: false,
        username: first(&["username"]).map(|name| name.trim().into()),
        password: first(&["password", "token"]),
        ssh_key: first(&["identity", "sshPrivateKey", "ssh-privatekey"]),
        known_hosts: first(&["known_hosts"]),
        ca: first(&["ca.crt", "caFile"]),
        app: App::in_secret(values),
    }
}

/// Stands for all that decides what it can fetch.
pub fn tenant_of(Config { namespace, spec, .. }: &Config) -> String {
    let mut parts = vec![json!(namespace), json!(spec.service_account_name), json!(spec.secret_ref)];
    parts.extend(spec.service_account_namespace.iter().map(|it| json!(it)));
    json!(parts).to_string()
}

/// Its clone, which it shares only with GitSyncs that have the same access.
pub fn remote_of(destination: &Destination, remotes: &Remotes) -> Arc<Remote> {
    // A child that acts as another account still reads its parent's branch as its parent does.
    let top = destination.config.spec.top().map(|spec| Config { spec, ..Config::clone(&destination.config) });
    let owner = Arc::new(top.and_then(|top| destination.with(top).ok()).unwrap_or_else(|| destination.clone()));
    let (spec, tenant) = (&destination.config.spec, tenant_of(&owner.config));
    let access: Access = Box::new(move || {
        let owner = owner.clone();
        Box::pin(async move { credentials_of(&owner).await })
    });
    remotes.get(&spec.repo, &tenant, reach_of(&destination.config, &remotes.network), access)
}
