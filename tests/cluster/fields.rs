//! Git's value wins where Git speaks, and nowhere else.

use crate::support::manifests::*;
use crate::support::{Json, World, api, until};
use serde_json::{Value, json};

#[test]
fn a_count_that_git_hands_to_an_autoscaler_stays_and_one_that_it_takes_back_is_set() {
    let autoscaler = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {name: web}\nspec: {minReplicas: 3, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}\n";
    let web = |replicas| workload("Deployment", "web", replicas, V1, "");
    let world = World::with(&[("web.yaml", &web(3))]);
    let deployments = world.watch("deployments");
    world.push("Autoscale", &[("web.yaml", &web(3).replace("  replicas: 3\n", "")), ("hpa.yaml", autoscaler)]);
    world.plan(&[]).ok().says("keeps the count that it has");
    world.sync().ok();
    assert!(deployments.events().iter().all(|event| event.at("object.spec.replicas") == 3));

    world.push("By hand again", &[("web.yaml", &web(1)), ("hpa.yaml", "")]);
    world.sync().ok();
    assert_eq!(world.get("deployments", "web").at("spec.replicas"), 1);
}

/// Each pair is applied by kubectl and by lockstep, and both must end with the same spec.
#[test]
fn what_kubectl_changes_in_place_changes_in_place() {
    let service = |spec: &str| {
        format!("apiVersion: v1\nkind: Service\nmetadata:\n  name: NAME\nspec: {{ports: [{{port: 80}}], {spec}}}\n")
    };
    let with = |kind, more: &str| workload(kind, "NAME", 0, V1, more);
    let daemons = |more| {
        with("DaemonSet", &format!("      nodeSelector: {{no: node}}\n{more}"))
            .replace("  replicas: 0\n", "")
            .replace("{no:", "{such:")
    };
    let cases = [
        ("deployments", with("Deployment", ""), with("Deployment", "  strategy: {type: Recreate}\n")),
        (
            "deployments",
            with("Deployment", ""),
            with("Deployment", "  strategy: {type: Recreate, rollingUpdate: null}\n"),
        ),
        (
            "statefulsets",
            with("StatefulSet", ""),
            with("StatefulSet", "  updateStrategy: {type: OnDelete, rollingUpdate: null}\n"),
        ),
        ("daemonsets", daemons(""), daemons("  updateStrategy: {type: OnDelete}\n")),
        ("services", service("type: NodePort"), service("type: ClusterIP")),
        ("services", service("sessionAffinity: ClientIP"), service("sessionAffinity: None")),
        ("services", service("type: ClusterIP"), service("type: ExternalName, externalName: example.com")),
        (
            "deployments",
            with("Deployment", "      volumes: [{name: a}]\n"),
            with("Deployment", "      volumes: [{name: a, configMap: {name: a}}]\n"),
        ),
    ];
    let all = |tool: &str, pick: fn(&(&str, String, String)) -> String| {
        cases
            .iter()
            .enumerate()
            .map(|(i, case)| pick(case).replace("NAME", &format!("{tool}-{i}")))
            .collect::<Vec<_>>()
            .join("---\n")
    };
    let world = World::with(&[("all.yaml", &all("ours", |case| case.1.clone()))]);
    let look = |tool: &str| {
        cases.iter().enumerate().map(|(i, case)| world.get(case.0, &format!("{tool}-{i}"))).collect::<Value>()
    };
    let before = look("ours");
    world.apply(&all("theirs", |case| case.1.clone()));
    world.apply(&all("theirs", |case| case.2.clone()));
    world.push("Change", &[("all.yaml", &all("ours", |case| case.2.clone()))]);
    world.sync().ok();
    let specs = |tool: &str| {
        let mut specs: Vec<_> = look(tool).list("").iter().map(|it| it["spec"].clone()).collect();
        specs
            .iter_mut()
            .for_each(|spec| spec.as_object_mut().unwrap().retain(|name, _| !name.starts_with("clusterIP")));
        Value::from(specs).to_string().replace(tool, "")
    };
    assert_eq!(specs("ours"), specs("theirs"));
    assert_eq!(look("ours").each("", "metadata.uid"), before.each("", "metadata.uid"));
    world.ask("diff", &[]).ok();

    world.push("Back", &[("all.yaml", &all("ours", |case| case.1.clone()))]);
    world.sync().ok();
    assert_eq!(world.get("deployments", "ours-0").at("spec.strategy"), before.at("0.spec.strategy"));
}

#[test]
fn a_hand_edit_that_rules_gits_value_out_is_put_back() {
    let more = "          env: [{name: A, value: a}]\n          livenessProbe: {httpGet: {port: 80}}\n  strategy: {rollingUpdate: {maxSurge: 2}}\n";
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{name: web, port: 80}]}\n";
    let world = World::with(&[("web.yaml", &workload("Deployment", "web", 0, V1, more)), ("service.yaml", service)]);
    let specs = || ["deployments", "services"].map(|plural| world.get(plural, "web")["spec"].take());
    let (before, _daemon) = (specs(), world.daemon());
    let container = "/spec/template/spec/containers/0";
    for (object, path, value) in [
        ("deployment/web", format!("{container}/livenessProbe"), json!({"tcpSocket": {"port": 80}})),
        (
            "deployment/web",
            format!("{container}/env/0"),
            json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ),
        ("deployment/web", "/spec/strategy".into(), json!({"type": "Recreate"})),
        ("service/web", "/spec/ports/0".into(), json!({"name": "web", "port": 81})),
    ] {
        let patch = json!([{"op": "replace", "path": path, "value": value}]).to_string();
        world.kubectl(&["patch", object, "--type=json", "-p", &patch], "").ok();
        until(&path, || specs() == before);
    }
    world.ask("diff", &[]).ok();
}

#[test]
fn what_a_controller_fills_is_neither_fought_over_nor_reset() {
    let world = World::new();
    let role = format!(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata:\n  name: {}\nrules: []\naggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{rbac.authorization.k8s.io/aggregate-to-view: 'true'}}}}]}}\n",
        world.namespace
    );
    let all = |mark: u32| {
        let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: s\ndata: {tls.crt: ''}\n";
        let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: a\nimagePullSecrets: []\n";
        [&*role, secret, account].map(|it| annotated(it, &format!("mark: '{mark}'"))).join("---\n")
    };
    world.push("Start", &[("all.yaml", &all(1))]);
    world.sync().ok();
    let role =
        crate::support::ClusterWide(format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}", world.namespace));
    until("the rules", || !api::send("GET", &role.0, &Value::Null).list("rules").is_empty());
    world.patch("secrets", "s", json!({"data": {"tls.crt": "Y2VydA=="}}));
    world.patch("serviceaccounts", "a", json!({"imagePullSecrets": [{"name": "registry"}]}));
    world.sync().ok();
    world.push("Next", &[("all.yaml", &all(2))]);
    world.sync().ok();
    assert_eq!(world.get("secrets", "s")["data"]["tls.crt"], "Y2VydA==");
    assert_eq!(world.get("serviceaccounts", "a").text("imagePullSecrets.0.name"), "registry");
    assert_eq!(world.records().len(), 2);
}
