//! What only a pod has: ephemeral containers, a server of its own, and logs.

use super::client::{Call, Cluster, TIMEOUT, found};
use super::error::{Error, Result};
use super::resource::Place;
use crate::model::text::escape;
use futures::AsyncReadExt;
use http::Method;
use serde_json::{Value, json};

impl Cluster {
    /// It is no error if the pod with this UID has the container already, or is gone.
    pub async fn add_ephemeral_container(&self, pod: &Place, uid: &str, container: Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": uid}, "spec": {"ephemeralContainers": [container]}});
        let call = Call::merge(format!("{}/ephemeralcontainers", pod.path()), &patch);
        found(self.send(Call { content_type: "application/strategic-merge-patch+json", ..call }).await).map(drop)
    }

    /// Posts JSON to a pod's own HTTP server, through the API server, once.
    pub async fn post_to_pod(&self, pod: &Place, port: u16, path: &str, body: &Value) -> Result<Value> {
        let call =
            Call { method: Method::POST, body: Some(body), ..Call::get(format!("{}:{port}/proxy/{path}", pod.path())) };
        serde_json::from_str(&self.attempt_in_turn(&call).await?).map_err(|_| Error::refusal("its answer is not JSON"))
    }

    /// The last lines of a container's output. Empty if there is none to be had.
    pub async fn logs(&self, pod: &Place, container: &str) -> String {
        self.logs_of_run(pod, container, false).await
    }

    /// With `is_previous`, of the run before the last restart.
    pub async fn logs_of_run(&self, pod: &Place, container: &str, is_previous: bool) -> String {
        let previous = if is_previous { "&previous=true" } else { "" };
        let path =
            format!("{}/log?container={}&tailLines=40&limitBytes=1048576{previous}", pod.path(), escape(container));
        let mut bytes = Vec::new();
        let read = async {
            let stream = self.client.request_stream(http::Request::get(path).body(Vec::new()).ok()?).await.ok()?;
            std::pin::pin!(stream).read_to_end(&mut bytes).await.ok()
        };
        drop(tokio::time::timeout(TIMEOUT, read).await);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
