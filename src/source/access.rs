//! How a GitSync gets at its repository.

use super::git::{self, Access, Credentials, Remote, Remotes};
use super::network::{Network, Reach};
use crate::destination::Destination;
use crate::state::Config;
use serde_json::json;
use std::sync::Arc;

/// Where the addresses that it names may lead.
pub fn reach_of(config: &Config, network: &Arc<Network>) -> Reach {
    if config.is_tenant() { Reach::Tenant(network.clone()) } else { Reach::Anywhere }
}

/// Takes the keys of lockstep, Flux and Argo CD alike.
pub async fn credentials_of(destination: &Destination) -> git::Result<Credentials> {
    let Some(secret) = &destination.config.spec.secret_ref else {
        return Ok(Credentials { ambient: destination.config.is_trusted(), ..Credentials::default() });
    };
    let values = destination.secret(&secret.name).await.map_err(|error| match () {
        () if error.is_refusal() => git::Error::Refused(error.to_string()),
        () => git::Error::Away(error.to_string()),
    })?;
    let first = |keys: &[&str]| keys.iter().find_map(|key| values.get(*key).cloned());
    Ok(Credentials {
        ambient: false,
        username: first(&["username"]).map(|name| name.trim().into()),
        password: first(&["password", "token"]),
        ssh_key: first(&["identity", "sshPrivateKey", "ssh-privatekey"]),
        known_hosts: first(&["known_hosts"]),
        ca: first(&["ca.crt", "caFile"]),
    })
}

/// Its clone, which it shares only with GitSyncs that have the same access.
pub fn remote_of(destination: &Destination, remotes: &Remotes) -> Arc<Remote> {
    let (spec, owner) = (&destination.config.spec, Arc::new(destination.clone()));
    let tenant = json!([destination.config.namespace, spec.service_account_name, spec.secret_ref]).to_string();
    let access: Access = Box::new(move || {
        let owner = owner.clone();
        Box::pin(async move { credentials_of(&owner).await })
    });
    remotes.get(&spec.repo, &tenant, reach_of(&destination.config, &remotes.network), access)
}
