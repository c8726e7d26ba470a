//! Requests to the API server, with timeouts, retries, a bound on concurrency, and the writer's fence.

use super::ambient::Ambient;
use super::error::{Error, Result};
use super::fence::Fence;
use super::process::Launcher;
use super::resource::{Place, Resource};
use crate::model::ownership::{HELPER, MERGER};
use crate::model::text::escape;
use crate::model::{Json, Time};
use http::Method;
use kube::core::{DynamicObject, NamespaceResourceScope};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

const IN_FLIGHT: usize = 32;
/// A request that takes longer hangs on something of its own, such as a webhook, and gives its place to another.
const SLOW: Duration = Duration::from_secs(1);
/// Longer than an admission webhook may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(35);
/// After these the caller is told, so that it can show the trouble and do other work before it tries again.
const ATTEMPTS: usize = 4;

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The state that a write expects to find, so that a late one fails and overwrites nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Expect {
    Absent,
    Version { uid: String, version: String },
}

impl Expect {
    /// A dry run answers with the live object's version, or with none if it would create the object.
    pub fn like(object: Option<&Value>) -> Self {
        match object.filter(|object| !object.version().is_empty()) {
            Some(object) => Self::Version { uid: object.uid().into(), version: object.version().into() },
            None => Self::Absent,
        }
    }
}

/// The kinds of each group version. Each has its own lock, so that one that is away holds up no other.
type Discovery = parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Vec<Resource>>>>>;

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: kube::Client,
    pub(super) discovery: Arc<Discovery>,
    /// Shared by the whole process.
    permits: Arc<Semaphore>,
    /// Bounds the requests of one user of the client, the slow ones too.
    own_permits: Arc<Semaphore>,
    fence: Option<Fence>,
    /// Stands in for the exec of the API server, which needs a real connection.
    pub(super) launcher: Option<Launcher>,
    pub ambient: Ambient,
}

pub(super) struct Call<'a> {
    pub method: Method,
    pub path: String,
    pub accept: &'a str,
    pub content_type: &'a str,
    pub body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    pub(super) fn get(path: String) -> Self {
        Self { method: Method::GET, path, accept: JSON, content_type: JSON, body: None }
    }

    pub(super) fn accepting(self, accept: &'a str) -> Self {
        Self { accept, ..self }
    }

    pub(super) fn merge(path: String, patch: &'a Value) -> Self {
        Self { content_type: "application/merge-patch+json", ..Self::write(Method::PATCH, path, patch) }
    }

    pub(super) fn write(method: Method, path: String, body: &'a Value) -> Self {
        Self { method, body: Some(body), ..Self::get(format!("{path}?fieldManager={HELPER}")) }
    }
}

impl Cluster {
    pub fn new(mut config: kube::Config) -> Result<Self> {
        // A retry inside the client would not pass the fence again.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(Self::through(config.try_into()?, Ambient::system()))
    }

    pub fn through(client: kube::Client, ambient: Ambient) -> Self {
        let [permits, own_permits] = [IN_FLIGHT; 2].map(Semaphore::new).map(Arc::new);
        Self { client, discovery: Arc::default(), permits, own_permits, fence: None, launcher: None, ambient }
    }

    pub fn now(&self) -> Time {
        self.ambient.now()
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Each write first makes sure that this process still holds its Lease.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// For work whose requests may hang, and must hold up no other's.
    pub fn apart(&self) -> Self {
        Self { own_permits: Arc::new(Semaphore::new(IN_FLIGHT)), ..self.clone() }
    }

    pub fn acting_as(&self, namespace: &str, service_account: &str) -> Result<Self> {
        let user = http::HeaderValue::try_from(format!("system:serviceaccount:{namespace}:{service_account}"))
            .map_err(|_| Error::refusal("serviceAccountName is not a valid name"))?;
        Ok(self.sending("Impersonate-User", user, namespace))
    }

    /// For a client that has no credentials of its own. `None` if the text can be no token.
    pub fn bearing(&self, token: &str) -> Option<Self> {
        let mut value = http::HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        value.set_sensitive(true);
        Some(self.apart().sending("Authorization", value, self.default_namespace()))
    }

    fn sending(&self, header: &'static str, value: http::HeaderValue, namespace: &str) -> Self {
        let inner = self.client.clone();
        let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
            request.headers_mut().insert(header, value.clone());
            let inner = inner.clone();
            async move { inner.send(request).await }
        });
        Self { client: kube::Client::new(service, namespace), ..self.clone() }
    }

    /// Sends what is about GitSyncs and their sets to `home`, where a tree's children are.
    pub(super) fn keeping_git_syncs_in(&self, home: &Self) -> Self {
        let (there, here) = (self.client.clone(), home.client.clone());
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let rest = request.uri().path().strip_prefix("/apis/lockstep.dev/v1alpha1/").unwrap_or_default();
            let plural = rest.split('/').nth(if rest.starts_with("namespaces/") { 2 } else { 0 });
            let client = if matches!(plural, Some("gitsyncs" | "gitsyncsets")) { here.clone() } else { there.clone() };
            async move { client.send(request).await }
        });
        Self { client: kube::Client::new(service, self.default_namespace()), ..self.clone() }
    }

    pub async fn check_fence(&self) -> Result<()> {
        match &self.fence {
            Some(fence) => fence.check().await,
            None => Ok(()),
        }
    }

    /// One attempt, outside the bound on concurrency.
    pub(super) async fn attempt(&self, call: &Call<'_>, timeout: Duration) -> Result<String> {
        let request = http::Request::builder()
            .method(&call.method)
            .uri(&call.path)
            .header("Accept", call.accept)
            .header("Content-Type", call.content_type)
            .body(call.body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| Error::refusal(&error.to_string()))?;
        if call.method != Method::GET {
            self.check_fence().await?;
        }
        tracing::debug!(target: "lockstep::request", method = %call.method, path = call.path);
        match tokio::time::timeout(timeout, self.client.request_text(request)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(Error::Unavailable(format!("the API server did not answer in {} s", timeout.as_secs()))),
        }
    }

    pub(super) async fn attempt_in_turn(&self, call: &Call<'_>) -> Result<String> {
        let (_own, shared) = (self.own_permits.acquire().await, self.permits.acquire().await);
        let mut attempt = std::pin::pin!(self.attempt(call, TIMEOUT));
        if let Ok(answer) = tokio::time::timeout(SLOW, &mut attempt).await {
            return answer;
        }
        drop(shared);
        attempt.await
    }

    async fn send_for_text(&self, call: Call<'_>) -> Result<String> {
        let mut backoff = self.ambient.backoff(1);
        let mut attempts = 1;
        loop {
            match self.attempt_in_turn(&call).await {
                Err(Error::Unavailable(_)) if attempts < ATTEMPTS => attempts += 1,
                answer => return answer,
            }

            tokio::time::sleep(backoff.pause()).await;
        }
    }

    pub(super) async fn send(&self, call: Call<'_>) -> Result<Value> {
        parse(&self.send_for_text(call).await?)
    }

    pub async fn get(&self, place: &Place) -> Result<Option<Value>> {
        // Without a name the path would be the whole collection's.
        if place.name.is_empty() { Ok(None) } else { found(self.send(Call::get(place.path())).await) }
    }

    /// Whatever the API server has at this path.
    pub async fn read_path(&self, path: &str) -> Result<Value> {
        self.send(Call::get(path.into())).await
    }

    /// The same as text, with one attempt.
    pub async fn read_once(&self, path: &str) -> Result<String> {
        self.attempt(&Call::get(path.into()), TIMEOUT).await
    }

    /// Reads from a Service's own HTTP server, through the API server, once.
    pub async fn get_from(&self, service: &Place, port: u16, path: &str) -> Result<String> {
        self.read_once(&format!("{}:{port}/proxy/{path}", service.path())).await
    }

    pub async fn get_metadata(&self, place: &Place) -> Result<Option<Value>> {
        found(self.send(Call { accept: METADATA, ..Call::get(place.path()) }).await)
    }

    pub async fn list(&self, resource: &Resource, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        self.list_as(JSON, resource, namespace, selector).await
    }

    /// Metadata from the API server's cache, which may lag. Unlike a list, that does not read every object of the kind from etcd.
    pub async fn list_cached(&self, resource: &Resource, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{}?resourceVersion=0&labelSelector={}", resource.collection(namespace), escape(selector));
        Ok(self.send(Call::get(path).accepting(METADATA_LIST)).await?.list("items").to_vec())
    }

    pub async fn list_metadata(&self, resource: &Resource, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        self.list_as(METADATA_LIST, resource, namespace, selector).await
    }

    async fn list_as(&self, accept: &str, resource: &Resource, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let first = format!("{}?limit=500&labelSelector={}", resource.collection(namespace), escape(selector));
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let mut page =
                self.send(Call { accept, ..Call::get(format!("{first}&continue={}", escape(&next))) }).await?;
            next = page.text("metadata.continue").into();
            if let Some(Value::Array(more)) = page.unset("items") {
                items.extend(more);
            }
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    pub async fn create(&self, place: &Place, body: &Value) -> Result<Value> {
        self.send(Call::write(Method::POST, place.resource.collection(&place.namespace), body)).await
    }

    /// Creates the object, or returns the one that is already there.
    pub async fn create_or_adopt(&self, place: &Place, body: &Value) -> Result<Value> {
        match self.create(place, body).await {
            Err(error) if error.is_conflict() => self.get(place).await?.ok_or(error),
            created => created,
        }
    }

    pub async fn replace(&self, place: &Place, body: &Value) -> Result<Value> {
        self.send(Call::write(Method::PUT, place.path(), body)).await
    }

    pub async fn merge(&self, place: &Place, patch: &Value) -> Result<Value> {
        self.send(Call::merge(place.path(), patch)).await
    }

    /// Answers with the object's metadata.
    pub async fn merge_status(&self, place: &Place, patch: &Value) -> Result<Value> {
        self.send(Call::merge(format!("{}/status", place.path()), patch).accepting(METADATA)).await
    }

    pub async fn replace_status(&self, place: &Place, status: &Value) -> Result<Value> {
        let (path, patch) =
            (format!("{}/status", place.path()), json!([{"op": "add", "path": "/status", "value": status}]));
        self.send(Call { content_type: "application/json-patch+json", ..Call::merge(path, &patch) }).await
    }

    pub async fn json_patch(&self, place: &Place, operations: &Value) -> Result<Value> {
        self.send(Call { content_type: "application/json-patch+json", ..Call::merge(place.path(), operations) }).await
    }

    /// Server-side apply. Answers with the object's metadata.
    pub async fn apply(&self, place: &Place, mut body: Value, manager: &str, expect: Option<&Expect>) -> Result<Value> {
        match expect {
            // No object has this version, and creation ignores it.
            Some(Expect::Absent) => body.set("metadata.resourceVersion", "1"),
            // With a UID the apply cannot create the object again after a prune.
            Some(Expect::Version { uid, version }) => {
                body.set("metadata.uid", uid.as_str());
                body.set("metadata.resourceVersion", version.as_str());
            }
            None => {}
        }
        // An apply refuses unknown fields anyway. Validation would only parse it again, for keys that come twice.
        self.send(apply_call(place, &body, manager, "fieldValidation=Ignore").accepting(METADATA)).await
    }

    /// The object as an apply would leave it.
    pub async fn dry_run(&self, place: &Place, body: &Value, manager: &str) -> Result<Value> {
        self.send(apply_call(place, body, manager, "fieldValidation=Strict&dryRun=All")).await
    }

    /// A merge patch of Git's content. Unlike an apply, it can remove what others own.
    pub async fn merge_content(&self, place: &Place, patch: &Value, is_dry_run: bool) -> Result<Value> {
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={MERGER}&fieldValidation=Strict{dry_run}", place.path());
        self.send(Call { path, ..Call::merge(String::new(), patch) }).await
    }

    /// An empty namespace means all of them.
    pub fn typed_api<K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> kube::Api<K> {
        match namespace {
            "" => kube::Api::all(self.client.clone()),
            _ => kube::Api::namespaced(self.client.clone(), namespace),
        }
    }

    pub fn api(&self, resource: &Resource, namespace: &str) -> kube::Api<DynamicObject> {
        match namespace {
            "" => kube::Api::all_with(self.client.clone(), &resource.for_kube()),
            _ => kube::Api::namespaced_with(self.client.clone(), namespace, &resource.for_kube()),
        }
    }
}

fn apply_call<'a>(place: &Place, body: &'a Value, manager: &str, more: &str) -> Call<'a> {
    let path = format!("{}?fieldManager={}&force=true&{more}", place.path(), escape(manager));
    Call { method: Method::PATCH, content_type: "application/apply-patch+yaml", body: Some(body), ..Call::get(path) }
}

pub(super) fn parse(answer: &str) -> Result<Value> {
    answer.parse().map_err(|_| Error::Unavailable("the API server's answer is not JSON".into()))
}

pub(super) fn found<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
