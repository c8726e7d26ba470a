//! The tests' own view of the cluster, which shares no code with lockstep.

use super::Outcome;
use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use std::sync::{Arc, LazyLock, Mutex};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| {
    let (file, options) = (Kubeconfig::read_from(kubeconfig()).unwrap(), KubeConfigOptions::default());
    RUNTIME.block_on(async { kube::Config::from_custom_kubeconfig(file, &options).await.unwrap().try_into().unwrap() })
});

/// Never the user's current context.
pub fn kubeconfig() -> String {
    std::env::var("LOCKSTEP_TEST_KUBECONFIG").expect("there is no test cluster; run the tests with tests/run")
}

pub trait Json {
    /// The value at a dotted path, in which a number is an index.
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// The text at `field` of each entry of the list at `path`.
    fn each(&self, path: &str, field: &str) -> Vec<&str> {
        self.list(path).iter().map(|entry| entry.text(field)).collect()
    }

    fn is_ready(&self) -> bool {
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        self.at("metadata.deletionTimestamp").is_null() && self.list("status.conditions").iter().any(is_ready)
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        let keys = path.split('.').filter(|key| !key.is_empty());
        keys.fold(self, |value, key| key.parse::<usize>().map_or(&value[key], |index| &value[index]))
    }
}

pub fn collection(namespace: &str, plural: &str) -> String {
    let base = match plural {
        "daemonsets" | "deployments" | "statefulsets" | "replicasets" => "/apis/apps/v1",
        "jobs" => "/apis/batch/v1",
        "leases" => "/apis/coordination.k8s.io/v1",
        "persistentvolumeclaims" | "pods" | "configmaps" | "secrets" | "services" | "events" | "serviceaccounts" => {
            "/api/v1"
        }
        _ => "/apis/lockstep.dev/v1alpha1",
    };
    format!("{base}/namespaces/{namespace}/{plural}")
}

pub fn try_send(method: &str, path: &str, body: &Value) -> Result<String, kube::Error> {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("Content-Type", content_type);
    let client = CLIENT.clone();
    RUNTIME.block_on(client.request_text(request.header("User-Agent", "a-person").body(body).unwrap()))
}

/// Null if there is no such object.
#[track_caller]
pub fn send(method: &str, path: &str, body: &Value) -> Value {
    match try_send(method, path, body) {
        Err(kube::Error::Api(status)) if status.code == 404 && matches!(method, "GET" | "DELETE") => Value::Null,
        answer => serde_json::from_str(&answer.unwrap()).unwrap(),
    }
}

/// Runs a script in a pod's first container. The code is 1 for any failure.
pub fn exec(namespace: &str, pod: &str, script: &str) -> Outcome {
    let pods = kube::Api::<Pod>::namespaced(CLIENT.clone(), namespace);
    let (mut stdout, mut stderr) = (String::new(), String::new());
    let ended = RUNTIME.block_on(async {
        let containers = pods.get(pod).await?.spec.unwrap_or_default().containers;
        let first = AttachParams::default().container(&containers[0].name);
        let mut process = pods.exec(pod, ["sh", "-c", script], &first).await?;
        let (mut out, mut err) = (process.stdout().unwrap(), process.stderr().unwrap());
        let (status, ..) = tokio::join!(
            process.take_status().unwrap(),
            out.read_to_string(&mut stdout),
            err.read_to_string(&mut stderr)
        );
        Ok::<_, kube::Error>(status.unwrap_or_default())
    });
    let (code, cause) = match ended {
        Ok(status) => (i32::from(status.status.as_deref() != Some("Success")), status.message.unwrap_or_default()),
        Err(error) => (1, error.to_string()),
    };
    Outcome { code, text: format!("{stdout}{stderr}{cause}"), stdout }
}

/// Every event of a collection from now on, in the API server's order.
pub struct Watcher {
    events: Arc<Mutex<Vec<Value>>>,
    task: tokio::task::JoinHandle<()>,
}

impl Watcher {
    /// What is there already comes first, as added.
    pub fn start(path: String) -> Self {
        let listed = send("GET", &path, &Value::Null);
        let added = listed.list("items").iter().map(|object| serde_json::json!({"type": "ADDED", "object": object}));
        let events = Arc::new(Mutex::new(added.collect::<Vec<_>>()));
        let (mut version, seen, client) =
            (listed.text("metadata.resourceVersion").to_string(), events.clone(), CLIENT.clone());
        let task = RUNTIME.spawn(async move {
            loop {
                let request = http::Request::get(format!("{path}?watch=true&resourceVersion={version}"));
                let mut lines =
                    Box::pin(client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap().lines());
                while let Some(Ok(line)) = lines.next().await {
                    let event: Value = serde_json::from_str(&line).unwrap();
                    assert_ne!(event["type"], "ERROR", "{event}");
                    version = event.text("object.metadata.resourceVersion").into();
                    seen.lock().unwrap().push(event);
                }
            }
        });
        Self { events, task }
    }

    pub fn events(&self) -> Vec<Value> {
        assert!(!self.task.is_finished(), "the watch broke");
        self.events.lock().unwrap().clone()
    }

    /// The objects that existed after each event.
    pub fn states(&self) -> Vec<Vec<Value>> {
        let mut objects = std::collections::BTreeMap::new();
        let step = |event: Value| {
            let name = event.text("object.metadata.name").to_string();
            if event["type"] == "DELETED" {
                objects.remove(&name)
            } else {
                objects.insert(name, event["object"].clone())
            };
            objects.values().cloned().collect()
        };
        self.events().into_iter().map(step).collect()
    }

    /// Each write of a ConfigMap, as `name=value`, once `last` has been seen.
    pub fn writes_up_to(&self, last: &str) -> Vec<String> {
        super::eventually(last, || {
            let events =
                self.events().into_iter().filter(|it| it["type"] != "DELETED" && !it.at("object.data.value").is_null());
            let writes: Vec<_> = events
                .map(|it| format!("{}={}", it.text("object.metadata.name"), it.text("object.data.value")))
                .collect();
            writes.iter().any(|write| write == last).then_some(writes)
        })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}
