//! Seeded writes of each sort that lockstep sends.

use super::{APPLY, Answer, Call, JSON, MERGE, Pair};
use crate::simulation::cast::Item;
use crate::simulation::cluster::{Kind, Request, Watch, fields, is_terminating, items, name, text};
use crate::simulation::manifests;
use fastrand::Rng;
use futures::{AsyncBufReadExt, StreamExt};
use http::Method;
use serde_json::{Value, json};

const KINDS: [(Kind, &str); 5] = [
    (Kind::ConfigMap, "a"),
    (Kind::ConfigMap, "b"),
    (Kind::Deployment, "web"),
    (Kind::StatefulSet, "db"),
    (Kind::BatchRollout, "web"),
];

fn manifest(kind: Kind, name: &str, dice: &mut Rng) -> Value {
    let mut object = manifests::object(name, Item { stamp: dice.usize(..2), flaw: None });
    object["metadata"] = json!({"name": name});
    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
    match kind {
        Kind::BatchRollout => object["spec"] = json!({"workloadRef": {"kind": "Deployment", "name": name}}),
        Kind::ConfigMap => {}
        _ => object["spec"]["replicas"] = 0.into(),
    }
    json_patch::merge(&mut object, &change(kind, dice));
    object["metadata"].as_object_mut().unwrap().retain(|_, value| *value != json!({}));
    object
}

fn change(kind: Kind, dice: &mut Rng) -> Value {
    let (count, word) =
        (dice.choice([None, Some(1), Some(2)]).unwrap(), dice.choice([None, Some("x"), Some("y")]).unwrap());
    match (kind, dice.u8(..8)) {
        (_, 0 | 1) => json!({"metadata": {"labels": {"watched": word}}}),
        (Kind::ConfigMap, 2) => json!({"metadata": {"finalizers": word.map(|_| ["example.com/hold"])}}),
        (Kind::ConfigMap, 3) => json!({"data": {"bad key": word}}),
        (Kind::ConfigMap, _) => json!({"data": {"other": word}}),
        (Kind::BatchRollout, _) => json!({"spec": {"confirmBatchNum": count}}),
        (_, 2) => json!({"spec": {"replicas": if word.is_some() { 0 } else { -1 }}}),
        (_, 3) => json!({"spec": {"minReadySeconds": count}}),
        (Kind::Deployment, _) => {
            json!({"spec": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": count.unwrap_or(3)}}}})
        }
        (_, 4) => json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}),
        _ => {
            json!({"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": count.unwrap_or(3)}}}})
        }
    }
}

/// `live` is the object as the server that the call is for has it.
fn call(collection: &str, (kind, name): (Kind, &str), live: &Value, mut dice: Rng) -> Call {
    let (own, seen) = (format!("{collection}/{name}"), &live["metadata"]);
    let expected = match dice.u8(..5) {
        0 => json!({"resourceVersion": "1"}),
        1 | 2 if !live.is_null() => json!({"uid": seen["uid"], "resourceVersion": seen["resourceVersion"]}),
        3 => json!({"uid": "0", "resourceVersion": "1"}),
        _ => json!({}),
    };
    let expecting = |mut body: Value| {
        json_patch::merge(&mut body, &json!({"metadata": expected}));
        body
    };
    let (whole, part, manager) =
        (manifest(kind, name, &mut dice), change(kind, &mut dice), dice.choice(["one", "two"]).unwrap());
    let (method, path, content_type, body) = match dice.u8(..12) {
        0 => (Method::POST, format!("{collection}?fieldManager=hand"), JSON, whole),
        1 => (Method::DELETE, own, JSON, json!({"preconditions": expected, "propagationPolicy": "Background"})),
        2 | 3 => (Method::PATCH, format!("{own}?fieldManager=hand"), MERGE, expecting(part)),
        4 if kind == Kind::BatchRollout => {
            (Method::PATCH, format!("{own}/status"), MERGE, json!({"status": {"replicas": dice.u8(..2)}}))
        }
        4 if kind == Kind::ConfigMap && !is_terminating(live) => {
            let mut whole = whole;
            whole["metadata"]["resourceVersion"] =
                if dice.bool() { "1".into() } else { seen["resourceVersion"].clone() };
            (Method::PUT, format!("{own}?fieldManager=hand"), JSON, whole)
        }
        5 => (Method::PATCH, format!("{own}?fieldManager={manager}&force=true&dryRun=All"), APPLY, whole),
        _ => (Method::PATCH, format!("{own}?fieldManager={manager}&force=true"), APPLY, expecting(whole)),
    };
    Call { method, path, content_type, body }
}

/// What lockstep goes by.
fn view(kind: Kind, answer: &Answer, before: &Value) -> Value {
    let Ok(object) = answer else { return json!(answer.as_ref().err()) };
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let appliers = items(&metadata["managedFields"]).iter().filter(|it| it["operation"] == "Apply");
    let owned: serde_json::Map<_, _> =
        appliers.map(|it| (text(&it["manager"]).into(), json!(fields::paths(&it["fieldsV1"])))).collect();
    json!({
        "data": object["data"], "labels": metadata["labels"], "finalizers": metadata["finalizers"], "owned": owned,
        "generation": metadata["generation"], "is terminating": is_terminating(object),
        "spec": (["replicas", "minReadySeconds", "strategy", "confirmBatchNum"].map(|field| &spec[field])),
        "update": [&spec["updateStrategy"]["type"], &spec["updateStrategy"]["rollingUpdate"]["partition"]],
        "image": spec["template"]["spec"]["containers"][0]["image"],
        "status": (kind == Kind::BatchRollout).then_some(&object["status"]["replicas"]),
        "is unchanged": (kind == Kind::ConfigMap).then(|| metadata["resourceVersion"] == before["metadata"]["resourceVersion"]),
    })
}

async fn compare(pair: &mut Pair, (kind, name): (Kind, &str), dice: Rng) -> Answer {
    let (collection, read) = (pair.path(kind, ""), Call::get(pair.path(kind, &format!("/{name}"))));
    let before = pair.ask_model(&read).unwrap_or_default();
    let sent = call(&collection, (kind, name), &before, dice.clone());
    let modelled = pair.ask_model(&sent);
    let (real_before, real) = loop {
        let live = pair.ask_real(&read).await.unwrap_or_default();
        let answer = pair.ask_real(&call(&collection, (kind, name), &live, dice.clone())).await;
        if answer != Err(409) || pair.ask_real(&read).await.unwrap_or_default() == live {
            break (live, answer);
        }
    };
    let story = format!("the real cluster is on the left, after {sent:?} on {real_before}");
    assert_eq!(real.as_ref().err(), modelled.as_ref().err(), "{story}");
    let (real_after, after) = (pair.ask_real(&read).await, pair.ask_model(&read));
    assert_eq!(view(kind, &real_after, &real_before), view(kind, &after, &before), "{story}");
    if sent.path.contains("dryRun") {
        assert_eq!(view(kind, &real, &real_before), view(kind, &modelled, &before), "{story}");
    }
    modelled
}

fn event(line: &str) -> String {
    line.parse::<Value>().map(|it| format!("{} {}", text(&it["type"]), name(&it["object"]))).unwrap()
}

/// The real server forgets events after about a minute, so they are read as they come.
async fn events_until_the_last(real: kube::Client, path: String) -> Vec<String> {
    let watch = real.request_stream(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
    let events = watch.lines().map(|line| event(&line.unwrap()));
    events.take_while(|event| std::future::ready(event != "ADDED last")).collect().await
}

#[tokio::test]
async fn the_model_answers_as_the_api_server_does() {
    let (mut pair, mut dice) = (Pair::new().await, Rng::with_seed(1));
    let crd = serde_json::to_value(<crate::api::BatchRollout as kube::CustomResourceExt>::crd()).unwrap();
    let crds = Call::get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into());
    assert!(matches!(pair.ask_real(&Call { method: Method::POST, body: crd, ..crds }).await, Ok(_) | Err(409)));
    pair.await_real(pair.path(Kind::BatchRollout, ""), true, |it| it.is_ok(), "making the CRD").await;
    let list = Call::get(pair.path(Kind::ConfigMap, "?labelSelector=watched"));
    let [real_watch, model_watch] = [pair.ask_real(&list).await, pair.ask_model(&list)].map(|listed| {
        format!("{}&watch=true&resourceVersion={}", list.path, text(&listed.unwrap()["metadata"]["resourceVersion"]))
    });
    let real_events = tokio::spawn(events_until_the_last(pair.real.clone(), real_watch));

    let mut answers = std::collections::BTreeSet::new();
    for _ in 0..600 {
        answers.insert(compare(&mut pair, dice.choice(KINDS).unwrap(), dice.fork()).await.err());
    }
    assert_eq!(answers, [None, Some(404), Some(409), Some(422)].into());
    let body = json!({"metadata": {"name": "last", "labels": {"watched": "x"}}});
    pair.ask_real(&Call { method: Method::POST, body, ..Call::get(pair.path(Kind::ConfigMap, "")) }).await.unwrap();
    let news = Watch::new(Request::new(Method::GET, &model_watch, JSON, Value::Null)).news(&pair.model);
    let modelled: Vec<_> = news.lines().map(event).collect();
    assert_eq!(real_events.await.unwrap(), modelled);
    assert!(modelled.len() > 10);
    for name in ["a", "b"] {
        let (path, body) = (pair.path(Kind::ConfigMap, &format!("/{name}")), json!({"metadata": {"finalizers": null}}));
        drop(pair.ask_real(&Call { method: Method::PATCH, path, content_type: MERGE, body }).await);
    }
    pair.end().await;
}
