//! The way to another cluster. All GitSyncs that name one Secret with the same rights share it.

use super::client::Cluster;
use super::error::{Error, Result};
use super::kubeconfig;
use super::reach::{Passage, Permissions};
use super::resource::Resource;
use crate::api::ClusterRef;
use crate::api::foreign::application::{CLUSTER_SECRETS, is_this_server};
use crate::api::foreign::values::entries;
use crate::model::{Digest, Json, to_json};
use crate::state::Config;
use kube::client::Body;
use parking_lot::Mutex as Locked;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long credentials that work are used before their Secret is read again.
const FRESH: Duration = Duration::from_secs(60);
/// The same for those that do not.
const DOUBTED: Duration = Duration::from_secs(1);

/// All that decides where a link leads, and with what rights.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    cluster: ClusterRef,
    namespace: String,
    /// The account that has to be able to read the Secret, if it is a tenant's.
    reader: Option<String>,
    is_trusted: bool,
}

impl Route {
    pub fn of(config: &Config) -> Option<Self> {
        Some(Self {
            cluster: ClusterRef::clone(config.spec.cluster.as_ref()?),
            namespace: config.namespace.clone(),
            reader: config.account().filter(|_| config.is_tenant()).map(|(_, name)| name.into()),
            is_trusted: config.is_trusted(),
        })
    }
}

/// A process's own cluster, and its links to others.
#[derive(Clone)]
pub struct Home {
    pub cluster: Cluster,
    permissions: Arc<Permissions>,
    links: Arc<Locked<HashMap<Route, Weak<Link>>>>,
}

pub struct Link {
    /// With the rights of its kubeconfig.
    pub cluster: Cluster,
    dialer: Arc<Dialer>,
}

struct Dialer {
    route: Route,
    /// Reads the Secret.
    reader: Cluster,
    permissions: Arc<Permissions>,
    state: tokio::sync::Mutex<State>,
    is_doubted: AtomicBool,
    /// The Secret has come to name another server. What was read from the old one must not be written there.
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    server: Option<http::Uri>,
    /// With when the Secret was read.
    last: Option<(Instant, Result<Arc<Connection>>)>,
}

struct Connection {
    client: kube::Client,
    made_from: Digest,
    passage: Option<Box<dyn Passage>>,
}

impl Home {
    pub fn new(cluster: Cluster, permissions: Permissions) -> Self {
        Self { cluster, permissions: Arc::new(permissions), links: Arc::default() }
    }

    pub fn with(&self, cluster: Cluster) -> Self {
        Self { cluster, ..self.clone() }
    }

    /// `None` if the GitSync is for this cluster.
    pub fn link(&self, config: &Config) -> Result<Option<Arc<Link>>> {
        let Some(route) = Route::of(config) else { return Ok(None) };
        if route.cluster.secret_ref.is_some() == route.cluster.argo.is_some() {
            return Err(Error::refusal("cluster needs a secretRef, and nothing beside it"));
        }
        let mut links = self.links.lock();
        if let Some(link) = links.get(&route).and_then(Weak::upgrade).filter(|it| !it.dialer.retired.is_cancelled()) {
            return Ok(Some(link));
        }
        let reader = match &route.reader {
            Some(account) => self.cluster.acting_as(&route.namespace, account)?.apart(),
            None => self.cluster.apart(),
        };
        let (state, is_doubted, retired) = Default::default();
        let permissions = self.permissions.clone();
        let dialer = Arc::new(Dialer { route: route.clone(), reader, permissions, state, is_doubted, retired });
        let sender = dialer.clone();
        let client = kube::Client::new(tower::service_fn(move |it| sender.clone().send(it)), &route.namespace);
        let link = Arc::new(Link { cluster: Cluster::through(client, self.cluster.ambient.clone()), dialer });
        links.retain(|_, link| link.strong_count() > 0);
        links.insert(route, Arc::downgrade(&link));
        Ok(Some(link))
    }
}

impl Link {
    pub fn route(&self) -> &Route {
        &self.dialer.route
    }

    /// Refuses a Secret that cannot be used. A request takes that for an outage, since it says nothing against a commit.
    pub async fn check(&self) -> Result<()> {
        self.dialer.connection().await.map(drop)
    }

    pub fn retired(&self) -> &CancellationToken {
        &self.dialer.retired
    }
}

impl Dialer {
    async fn send(self: Arc<Self>, request: http::Request<Body>) -> Result<http::Response<Body>> {
        let connection = self.connection().await.map_err(|error| match error {
            Error::Refused(veto) => Error::Unavailable(veto.to_string()),
            other => other,
        })?;
        let answer = connection.client.send(request).await;
        if !answer.as_ref().is_ok_and(|it| ![401, 403].contains(&it.status().as_u16())) {
            self.is_doubted.store(true, Relaxed);
        }
        let cause = match answer {
            Ok(answer) if answer.status() == 401 => "it does not accept the credentials".into(),
            Ok(answer) => return Ok(answer),
            Err(error) => {
                connection.passage.as_ref().and_then(|it| it.take_failure()).unwrap_or(super::error::cause_of(&error))
            }
        };
        Err(Error::Unavailable(format!("cannot reach {}: {cause}", self.route.cluster)))
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut state = self.state.lock().await;
        if self.retired.is_cancelled() {
            return Err(Error::Deposed);
        }
        let life = if self.is_doubted.load(Relaxed) { DOUBTED } else { FRESH };
        if let Some((_, last)) = state.last.as_ref().filter(|(read, _)| read.elapsed() < life) {
            return last.clone();
        }
        let old = state.last.as_ref().and_then(|(_, last)| last.clone().ok());
        let new = match (Box::pin(self.connect(&mut state, old.as_ref())).await, old) {
            // An outage of this cluster is none of that one.
            (Err(Error::Unavailable(_)), Some(old)) => Ok(old),
            (Err(Error::Refused(veto)), _) => {
                Err(Error::refusal(&format!("cannot use {}: {veto}", self.route.cluster)))
            }
            (new, _) => new,
        };
        self.is_doubted.store(new.is_err(), Relaxed);
        state.last = Some((Instant::now(), new.clone()));
        new
    }

    async fn secret(&self) -> Result<Value> {
        let Route { cluster, namespace, .. } = &self.route;
        if let Some(secret) = &cluster.secret_ref {
            let namespace = secret.namespace.as_ref().unwrap_or(namespace);
            let found = self.reader.get(&Resource::SECRET.at(namespace, &secret.name)).await?;
            return found.ok_or_else(|| Error::refusal(&format!("namespace {namespace} has no such Secret")));
        }
        let argo = cluster.argo.clone().unwrap_or_default();
        let mut all = self.reader.list(&Resource::SECRET, &argo.namespace, CLUSTER_SECRETS).await?;
        all.iter_mut().for_each(|it| it.set("kind", "Secret"));
        all.retain(|it| {
            let values = to_json(&entries(it));
            argo.names(values.text("name"), values.text("server"))
        });
        match <[Value; 1]>::try_from(all) {
            Ok([only]) => Ok(only),
            Err(all) => {
                let count = if all.is_empty() { "no" } else { "more than one" };
                Err(Error::refusal(&format!("namespace {} has {count} cluster Secret for it", argo.namespace)))
            }
        }
    }

    async fn connect(&self, state: &mut State, old: Option<&Arc<Connection>>) -> Result<Arc<Connection>> {
        let (values, route) = (entries(&self.secret().await?), &self.route);
        let made_from = Digest::of(&to_json(&values));
        if let Some(old) = old.filter(|it| it.made_from == made_from) {
            return Ok(old.clone());
        }
        let key = route.cluster.secret_ref.as_ref().and_then(|it| it.key.as_deref());
        let config = kubeconfig::read(&values, key, self.permissions.allows_programs && route.is_trusted).await;
        let mut config = config.map_err(|cause| Error::refusal(&cause))?;
        if *state.server.get_or_insert(config.cluster_url.clone()) != config.cluster_url {
            self.retired.cancel();
            return Err(Error::Deposed);
        }
        // Argo CD gives its own cluster a name in this way, and uses its own credentials there.
        if route.is_trusted && values.get("server").is_some_and(|it| is_this_server(it)) {
            return Ok(Arc::new(Connection { client: self.reader.client.clone(), made_from, passage: None }));
        }
        let passage = route.reader.is_some().then(|| self.permissions.passage()).transpose()?;
        if let Some(passage) = &passage {
            config.proxy_url = Some(passage.url().parse().map_err(|_| Error::refusal("there is no way out"))?);
        }
        let unusable = |_| Error::refusal("its certificate, key or proxy cannot be used");
        Ok(Arc::new(Connection { client: Cluster::new(config).map_err(unusable)?.client, made_from, passage }))
    }
}
