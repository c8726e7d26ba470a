//! The moves of a rollout. After each, both clusters must come to rest with the same pods.

use super::{Answer, Call, MERGE, Pair};
use crate::simulation::cast::Item;
use crate::simulation::cluster::{Controllers, Kind, is_terminating, items, name, text};
use crate::simulation::manifests;
use http::Method;
use serde_json::{Value, json};
use std::time::Duration;

fn pod_spec(image: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": image, "command": ["sh", "-c", script]});
    json!({"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false, "containers": [container]})
}

fn with_image(image: &str) -> Value {
    json!({"template": {"spec": pod_spec(image, "trap exit TERM; sleep 9999 & wait")}})
}

/// The image of each pod and whether it is ready, by name for a StatefulSet's.
fn pods(listed: Answer) -> Vec<String> {
    let describe = |pod: &Value| {
        let is_ready =
            items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        let name = Some(name(pod)).filter(|name| name.starts_with("db-")).unwrap_or_default();
        format!("{name} {} {}", text(&pod["spec"]["containers"][0]["image"]), is_ready && !is_terminating(pod))
    };
    let mut pods: Vec<_> = items(&listed.unwrap()["items"]).iter().map(describe).collect();
    pods.sort();
    pods
}

/// What lockstep reads of a workload's or a Job's status.
fn status(object: Answer) -> Value {
    let (object, count) = (object.unwrap(), |it: &Value| it.as_i64().unwrap_or(0));
    let status = &object["status"];
    let endings = items(&status["conditions"])
        .iter()
        .map(|it| text(&it["type"]))
        .filter(|it| matches!(*it, "Complete" | "Failed"));
    json!([
        (["replicas", "updatedReplicas", "availableReplicas"].map(|field| count(&status[field]))),
        object["kind"] == "Job" || status["observedGeneration"] == object["metadata"]["generation"],
        status["currentRevision"] == status["updateRevision"],
        endings.collect::<Vec<_>>(),
    ])
}

struct Trial {
    pair: Pair,
    controllers: Controllers,
    kind: Kind,
    name: &'static str,
}

impl Trial {
    async fn begin(kind: Kind, name: &'static str, spec: Value) -> Self {
        let mut body = manifests::object(name, Item { stamp: 0, flaw: None });
        body["metadata"] = json!({"name": name});
        json_patch::merge(&mut body["spec"], &spec);
        let mut trial = Self { pair: Pair::new().await, controllers: Controllers::new(0, false), kind, name };
        trial.send(Call { method: Method::POST, body, ..Call::get(trial.pair.path(kind, "")) }).await;
        trial
    }

    fn let_the_model_rest(&mut self) {
        for _ in 0..200 {
            self.pair.model.now += Duration::from_millis(500);
            self.controllers.pass(&mut self.pair.model);
        }
    }

    async fn send(&mut self, call: Call) {
        self.pair.ask_real(&call).await.and(self.pair.ask_model(&call)).unwrap();
        self.let_the_model_rest();
        let Self { pair, kind, name, .. } = self;
        let (all, own, story) = (pair.path(Kind::Pod, ""), pair.path(*kind, &format!("/{name}")), format!("{call:?}"));
        let expected = (pods(pair.ask_model(&Call::get(all.clone()))), status(pair.ask_model(&Call::get(own.clone()))));
        pair.await_real(all, expected.0, pods, &story).await;
        pair.await_real(own, expected.1, status, &story).await;
    }

    async fn patch(&mut self, kind: Kind, name: &str, spec: Value) {
        let path = self.pair.path(kind, &format!("/{name}"));
        self.send(Call { method: Method::PATCH, path, content_type: MERGE, body: json!({"spec": spec}) }).await;
    }

    async fn change(&mut self, spec: Value) {
        self.patch(self.kind, self.name, spec).await;
    }

    async fn evict(&mut self, pod: &str) {
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.send(Call {
            method: Method::POST,
            body,
            ..Call::get(self.pair.path(Kind::Pod, &format!("/{pod}/eviction")))
        })
        .await;
    }
}

#[tokio::test]
async fn a_stateful_set_moves_as_in_kubernetes() {
    let partition = |at: u8| json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": at}}});
    let mut first = with_image("busybox:1.35");
    first["podManagementPolicy"] = "Parallel".into();
    let mut trial = Trial::begin(Kind::StatefulSet, "db", first).await;
    for spec in [partition(3), with_image("busybox:1.36"), partition(2)] {
        trial.change(spec).await;
    }
    trial.evict("db-0").await;
    trial.change(json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}})).await;
    trial.evict("db-0").await;
    trial.change(partition(2)).await;
    trial.evict("db-0").await;
    for spec in [partition(0), with_image("bad.invalid/busybox:none")] {
        trial.change(spec).await;
    }
    trial.pair.end().await;
}

#[tokio::test]
async fn a_stateful_set_is_made_again_over_its_pods_as_in_kubernetes() {
    let mut spec = with_image("busybox:1.35");
    (spec["podManagementPolicy"], spec["volumeClaimTemplates"]) = ("Parallel".into(), manifests::claim_templates(1));
    let mut trial = Trial::begin(Kind::StatefulSet, "db", spec).await;
    let (own, larger) = (trial.pair.path(Kind::StatefulSet, "/db"), manifests::claim_templates(2));
    let body = json!({"spec": {"volumeClaimTemplates": larger}});
    let growth = Call { method: Method::PATCH, path: own.clone(), content_type: MERGE, body };
    assert!(trial.pair.ask_real(&growth).await.is_err() && trial.pair.ask_model(&growth).is_err());

    let mut body = trial.pair.ask_model(&Call::get(own.clone())).unwrap();
    (body["metadata"], body["status"], body["spec"]["volumeClaimTemplates"]) =
        (json!({"name": "db"}), Value::Null, larger);
    let deletion =
        Call { method: Method::DELETE, body: json!({"propagationPolicy": "Orphan"}), ..Call::get(own.clone()) };
    let before = pods(trial.pair.ask_model(&Call::get(trial.pair.path(Kind::Pod, ""))));
    trial.pair.ask_real(&deletion).await.and(trial.pair.ask_model(&deletion)).unwrap();
    trial.let_the_model_rest();
    trial.pair.await_real(own, true, |answer| answer.is_err(), "the deletion").await;
    let all = Call::get(trial.pair.path(Kind::Pod, ""));
    assert_eq!([pods(trial.pair.ask_real(&all).await), pods(trial.pair.ask_model(&all))], [before.clone(), before]);
    trial.send(Call { method: Method::POST, body, ..Call::get(trial.pair.path(Kind::StatefulSet, "")) }).await;
    trial.pair.end().await;
}

#[tokio::test]
async fn a_deployment_moves_as_in_kubernetes() {
    let allowance = |unavailable: &str, surge: &str| json!({"strategy": {"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}}});
    let mut trial = Trial::begin(Kind::Deployment, "web", with_image("busybox:1.35")).await;
    let mut held = with_image("busybox:1.36");
    json_patch::merge(&mut held, &json!({"minReadySeconds": 2_147_483_646, "progressDeadlineSeconds": 2_147_483_647}));
    let lifted = json!({"minReadySeconds": null, "progressDeadlineSeconds": 600});
    for spec in [
        held,
        allowance("34%", "0%"),
        allowance("34%", "33%"),
        allowance("67%", "0%"),
        lifted,
        with_image("bad.invalid/busybox:none"),
    ] {
        trial.change(spec).await;
    }
    trial.pair.end().await;
}

#[tokio::test]
async fn a_job_ends_as_in_kubernetes() {
    for work in ["good", "bad"] {
        let mut pod = pod_spec("busybox:1.36", "[ $text = good ]");
        pod["containers"][0]["env"] = json!([{"name": "text", "value": work}]);
        let mut trial = Trial::begin(Kind::Job, "hook", json!({"suspend": true, "template": {"spec": pod}})).await;
        trial.change(json!({"suspend": false})).await;
        trial.pair.end().await;
    }
}
