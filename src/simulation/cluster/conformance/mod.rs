//! Holds the model against the real cluster that `LOCKSTEP_TEST_KUBECONFIG` names: both get the same requests.

mod controllers;
mod requests;

use super::{Actor, Cluster, Kind, Request};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use std::time::Duration;

const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json";

/// The object, or the HTTP status of the refusal.
type Answer = Result<Value, u16>;

#[derive(Clone, Debug)]
struct Call {
    method: Method,
    path: String,
    content_type: &'static str,
    body: Value,
}

/// A new namespace in each.
struct Pair {
    model: Cluster,
    real: kube::Client,
}

impl Call {
    fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, body: Value::Null }
    }
}

impl Pair {
    async fn new() -> Self {
        let file = std::env::var("LOCKSTEP_TEST_KUBECONFIG").expect("this test needs a cluster; tests/run starts one");
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file).unwrap(), &KubeConfigOptions::default())
                .await;
        let mut pair = Self { model: Cluster::new(""), real: config.unwrap().try_into().unwrap() };
        let body = json!({"metadata": {"generateName": "conformance-"}});
        let namespace =
            pair.ask_real(&Call { method: Method::POST, body, ..Call::get("/api/v1/namespaces".into()) }).await;
        pair.model.namespace = super::name(&namespace.unwrap()).into();
        pair
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        kind.path(&self.model.namespace) + rest
    }

    fn ask_model(&mut self, call: &Call) -> Answer {
        let request = Request::new(call.method.clone(), &call.path, call.content_type, call.body.clone());
        self.model.answer(Actor::Other, &request, 0).map(|it| Value::clone(&it)).map_err(|it| it.code())
    }

    async fn ask_real(&self, call: &Call) -> Answer {
        let request =
            http::Request::builder().method(&call.method).uri(&call.path).header("Content-Type", call.content_type);
        let body = if call.body.is_null() { Vec::new() } else { call.body.to_string().into_bytes() };
        match self.real.request_text(request.body(body).unwrap()).await {
            Err(kube::Error::Api(status)) => Err(status.code),
            answer => Ok(answer.unwrap().parse().unwrap()),
        }
    }

    /// Waits until the real cluster's answer looks as it is expected to.
    async fn await_real<T: PartialEq + std::fmt::Debug>(
        &self,
        path: String,
        expected: T,
        look: impl Fn(Answer) -> T,
        story: &str,
    ) {
        let (call, mut looks) = (Call::get(path), tokio::time::interval(Duration::from_millis(200)));
        for _ in 0..1000 {
            if look(self.ask_real(&call).await) == expected {
                return;
            }
            looks.tick().await;
        }
        assert_eq!(look(self.ask_real(&call).await), expected, "the real cluster is on the left, after {story}");
    }

    async fn end(self) {
        let path = format!("/api/v1/namespaces/{}", self.model.namespace);
        self.ask_real(&Call { method: Method::DELETE, ..Call::get(path) }).await.unwrap();
    }
}
