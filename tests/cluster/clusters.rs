//! GitSyncs and sets whose destinations are other API servers.

use crate::modules;
use crate::support::manifests::*;
use crate::support::others::{Cluster, clusters};
use crate::support::proxy::Proxy;
use crate::support::{Daemon, Json, World, program, project, run, until};
use serde_json::{Value, json};

const ENVS: [&str; 3] = ["staging", "prod-eu", "prod-us"];

/// Each run adds an entry to a list in `db`, which needs no kubelet.
const MARK: &str = "apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata: {name: mark}
spec:
  actions:
    - name: mark
      resourceModifier:
        resource: {apiGroup: '', kind: ConfigMap, name: marks}
        jsonPatches: [{op: add, path: /metadata/finalizers/-, value: example.com/mark}]
        completionProbe: {initialDelaySeconds: 0, periodSeconds: 1, matchExpressions: {success: 'true'}}
";

/// The same file for each member. Only staging has a kubelet, so only there does `web` have a pod.
fn push(world: &World, message: &str, file: &str, content: impl Fn(u32) -> String) -> String {
    let files = ENVS.map(|env| (format!("{env}/{file}"), content((env == "staging").into())));
    world.push(message, &files.each_ref().map(|(name, text)| (&**name, &**text)))
}

fn kubeconfig(value: &Value) -> Value {
    json!({"kubeconfig": value.to_string()})
}

fn outcomes(home: &Cluster, world: &World, name: &str) -> Vec<String> {
    let records = home.lockstep(world, &["log", name, "-o", "json"]).ok().json();
    records.list("").iter().map(|it| format!("{} {}", it.text("outcome"), it.text("subject"))).collect()
}

#[test]
fn a_commit_goes_through_three_clusters_stage_by_stage() {
    let world = World::new();
    let [staging, eu, us] = &clusters(&world);
    let door = Proxy::before(&world, &us.kubeconfig);
    let declare = |home: &Cluster| {
        home.secret("staging", kubeconfig(&staging.flat()));
        home.secret("prod-eu", json!({"value": eu.flat().to_string()}));
        home.secret("prod-us", json!({"server": door.url, "name": "us", "config": "{}"}));
        let stages = json!([
            {"name": "staging", "selector": {"matchLabels": {"env": "staging"}}, "soakSeconds": 1},
            {"name": "prod", "selector": {}, "operationStrategy": {"batchCount": 2}},
        ]);
        // So that the cluster which is cut off has another after it.
        let names = json!({"metadata": {"name": r#"{{.env | replace "us" "a"}}"#}, "spec": {"cluster": {"secretRef": {"name": "{{.env}}"}}}});
        home.kubectl(
            &["apply", "-f", "-"],
            &set(world.repo.url(), &ENVS, json!({"stages": stages, "template": names})),
        )
        .ok();
    };
    let web = |image: &'static str| move |replicas| workload("Deployment", "web", replicas, image, "");
    push(&world, "Start", "web.yaml", web(V1));
    let first =
        push(&world, "More", "db.yaml", |_| [workload("StatefulSet", "db", 0, V1, ""), MARK.into()].join("---\n"));
    declare(staging);
    let daemon = world.set_daemon();
    world.await_set("Synced", &first[..7]);
    for cluster in [staging, eu, us] {
        let marks = "{apiVersion: v1, kind: ConfigMap, metadata: {name: marks, finalizers: [example.com/none]}}";
        cluster.kubectl(&["create", "-f", "-"], &format!("---\n{marks}")).ok();
    }

    // A bad commit stops in staging, and reaches production together with its fix.
    let bad = push(&world, "Bad", "web.yaml", web(BAD));
    world.await_set("Applying", "cannot pull image");
    world.ask("status", &[]).ok().says("prod 1/2").says(&format!("{} waits for the stages before this one", &bad[..7]));
    push(&world, "Mark", "mark.yaml", |_| request("mark", "mark", "", ""));
    let fix = push(&world, &format!("Fix\n\nLockstep-Fixes: {bad}"), "web.yaml", web(V2));
    world.await_set("Synced", &fix[..7]);
    for cluster in [eu, us] {
        let live = cluster.get("deployment/web");
        assert_eq!(
            (live.text("spec.template.spec.containers.0.image"), live.at("metadata.generation")),
            (V2, &json!(2))
        );
    }
    assert_eq!(outcomes(staging, &world, "prod-eu"), ["Applied More", "Applied Bad", "Applied Mark", "Applied Fix"]);
    assert_eq!(world.lockstep(&["show", "prod-eu", &bad, "-o", "json"]).json().text("movedUp.0.commit"), fix);
    assert!(world.get("ledgers", "head.prod-eu").is_null() && eu.get("ledgers/head.prod-eu").is_object());

    // A cluster that is cut off holds the next batch, until a person goes on without it. Then it catches up in order.
    door.shut(true);
    world.await_set("Waiting", "prod-a cannot be reached");
    let value = |cluster: &Cluster| cluster.get("configmap/a").text("data.value").to_string();
    push(&world, "One", "a.yaml", |_| config("a", 1));
    let two = push(&world, "Two", "a.yaml", |_| config("a", 2));
    until("staging to pass both", || world.get("gitsyncsets", "app").text("status.fleet.batches.0.passed") == two);
    assert_eq!([staging, eu, us].map(value), ["2", "", ""]);
    world.ask("plan", &[]).says("cannot be planned (in prod-a)").says("Two (in prod-eu)").hides("would be rejected");
    world.ask("status", &[]).ok().says("without prod-a");
    until("the skip", || world.ask("skip", &["--reason", "fibre cut"]).code == 0);
    until("the last batch", || value(eu) == "2");
    world.ask("log", &[]).ok().says("go on without prod-a").says("skip by admin");
    door.shut(false);
    world.await_set("Synced", &two[..7]);
    assert_eq!(outcomes(staging, &world, "prod-a")[4..], ["Applied One", "Applied Two"]);

    // Another cluster takes over the managing, and knows nothing but the Secrets and the set.
    drop(daemon);
    eu.prepare(&world);
    declare(eu);
    let three = push(&world, "Three", "a.yaml", |_| config("a", 3));
    eu.lockstep(&world, &["sync", "app"]).ok().says(&format!("app is Synced at {} in 3 members", &three[..7]));
    for cluster in [staging, eu, us] {
        assert_eq!(cluster.get("configmap/marks").list("metadata.finalizers").len(), 2, "the operation ran once");
        assert_eq!(value(cluster), "3");
        cluster.kubectl(&["patch", "configmap", "marks", "-p", r#"{"metadata": {"finalizers": null}}"#], "").ok();
    }
    eu.lockstep(&world, &["verify", "app"]).ok();
    eu.lockstep(&world, &["verify", "prod-a"]).ok().says("7 records");
}

#[test]
fn operations_batches_modules_drift_and_plans_work_in_another_cluster_with_credentials_that_change() {
    let world = World::new();
    let [there, home, _] = &clusters(&world);
    home.prepare(&world);
    let lockstep = |arguments: &[&str]| home.lockstep(&world, arguments);
    let admin = world.cluster_wide(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        &json!({
            "metadata": {"name": world.namespace}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": format!("system:serviceaccounts:{}", world.namespace)}],
        }),
    );
    let with_token_of = |account: &str| {
        world.kubectl(&["create", "serviceaccount", account], "").ok();
        let mut flat = there.flat();
        flat["users"][0]["user"] =
            json!({"token": world.kubectl(&["create", "token", account], "").ok().stdout.trim()});
        home.secret("there", kubeconfig(&flat));
    };
    let rollout = batches("StatefulSet", "db", "batchCount: 2", "");
    world.push(
        "Start",
        &[
            ("db.yaml", &db(2)),
            ("rollout.yaml", &rollout),
            ("journal.yaml", JOURNAL),
            ("note.yaml", NOTE),
            ("a.yaml", &config("a", 0)),
        ],
    );
    let sync = ["sync", "app", "--repo", world.repo.url(), "--cluster-secret", "there"];
    lockstep(&sync).exits(1).says("cannot use the cluster of Secret there").says("has no such Secret");
    with_token_of("first");
    let _daemon = Daemon::start(&mut home.command(&world, &["run", "app", "--lease-seconds", "8", "--no-dashboard"]));
    until("the first sync", || home.get("gitsyncs/app").text("status.phase") == "Synced");

    with_token_of("second");
    world.delete("serviceaccounts", "first");
    world.commit("Notes", &[("exec.yaml", &note("exec", "exec")), ("job.yaml", &note_in_job("job", "job"))]);
    world.commit("Upgrade", &[("db.yaml", &db_at(2, V2))]);
    world.commit("Module", &[("base.yaml", &modules::base(1)), ("app.yaml", &modules::module("app", "v1", 1, "", ""))]);
    world.repo.git(&["push", "-q", world.repo.url(), "HEAD:refs/heads/topic"]);
    lockstep(&["plan", "app", "--rev", "topic"]).ok().says("run OpsRequest").says("roll");
    world.repo.push();
    lockstep(&["sync", "app"]).ok().says("Applied").says("batch 2 of 2");
    assert_eq!((world.journal(), world.image("pods", "db-0")), (vec!["exec".into(), "job".into()], V2.into()));
    assert_eq!(modules::active(&world), ["app:v1"]);
    world.patch("configmaps", "a", json!({"data": {"value": "by hand"}}));
    until("the repair", || world.value("a") == "0");
    lockstep(&["diff", "app"]).ok();
    lockstep(&["verify", "app"]).ok();
    assert!(home.get("statefulset/db").is_null() && home.get("ledgers/head.app").is_null());
    assert!(world.get("gitsyncs", "app").is_null());
    drop(admin);
}

#[test]
fn a_client_certificate_is_taken_and_another_server_gets_nothing_of_the_old_ones_ledger() {
    let world = World::new();
    let [_, first, second] = &clusters(&world);
    let pki = std::path::Path::new(&first.kubeconfig).with_file_name("pki");
    world.shell(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out crt -subj /O=system:masters/CN=fleet \
         -CA {0}/ca.crt -CAkey {0}/ca.key -addext basicConstraints=CA:FALSE 2>/dev/null",
        pki.display()
    ));
    let mut flat = first.flat();
    flat["users"][0]["user"] = json!({"client-certificate": "crt", "client-key": "key"});
    world.secret("there", kubeconfig(&flat));
    world.push("Start", &[("a.yaml", &config("a", 0))]);
    world
        .sync_with(&["--cluster-secret", "there"])
        .exits(1)
        .says("has client-certificate, which would run a program or read a file");
    world.sync_with(&["--allow-kubeconfig-programs"]).ok();
    flat["users"][0]["user"] = json!({"client-certificate-data": world.shell("base64 -w0 crt"), "client-key-data": world.shell("base64 -w0 key")});
    world.secret("there", kubeconfig(&flat));
    world.push("Next", &[("a.yaml", &config("a", 1))]);
    world.sync().ok();
    assert_eq!(first.get("configmap/a").text("data.value"), "1");

    let door = Proxy::before(&world, &first.kubeconfig);
    world.secret("there", json!({"server": door.url}));
    let _daemon = Daemon::start(&mut world.daemon_command());
    world.await_synced(&world.push("Last here", &[("a.yaml", &config("a", 2))]));
    world.secret("there", kubeconfig(&second.flat()));
    door.shut(true);
    until("a first sync in the other cluster", || second.get("configmap/a").text("data.value") == "2");
    until("its record", || world.records().len() == 1);
    assert_eq!(first.get("configmap/a").text("data.value"), "2");
}

#[test]
fn a_flux_kustomization_and_an_application_name_their_clusters() {
    let world = World::new();
    let [_, other, _] = &clusters(&world);
    let (namespace, flat) = (&world.namespace, other.flat());
    world.secret("there", json!({"config": flat.to_string()}));
    let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let spec = json!({"path": "far", "prune": true, "sourceRef": source, "kubeConfig": {"secretRef": {"name": "there", "key": "config"}}});
    let kustomization = json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "far"}, "spec": spec});
    let release = |name: &str, value: u32, needs: Value| {
        let chart = json!({"spec": {"chart": "chart", "sourceRef": source}});
        let spec =
            json!({"chart": chart, "values": {"value": value}, "dependsOn": needs, "kubeConfig": spec["kubeConfig"]});
        json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let application = |name: &str, destination: Value| {
        let spec = json!({"project": "team", "source": {"repoURL": world.repo.url(), "path": name}, "destination": destination, "syncPolicy": {"automated": {}}});
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let server = flat.text("clusters.0.cluster.server");
    let project = json!({"sourceRepos": ["*"], "destinations": [{"server": server, "namespace": "*"}]});
    let project = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "team"}, "spec": project});
    let tls = json!({"caData": flat.at("clusters.0.cluster.certificate-authority-data")});
    let credentials = json!({"bearerToken": flat.at("users.0.user.token"), "tlsClientConfig": tls});
    world.secret("cluster-eu", json!({"name": "eu", "server": server, "config": credentials.to_string()}));
    world.patch(
        "secrets",
        "cluster-eu",
        json!({"metadata": {"labels": {"argocd.argoproj.io/secret-type": "cluster"}}}),
    );
    world.push(
        "Start",
        &[
            ("flux/far.yaml", &kustomization.to_string()),
            ("far/a.yaml", &config("far", 1)),
            ("flux/first.yaml", &release("first", 1, json!([]))),
            ("flux/second.yaml", &release("second", 1, json!([{"name": "first"}]))),
            ("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n"),
            ("chart/templates/a.yaml", &config("{{ .Release.Name }}", "{{ .Values.value }}")),
            ("argo/project.yaml", &project.to_string()),
            ("argo/named.yaml", &application("named", json!({"name": "eu", "namespace": namespace}))),
            ("argo/here.yaml", &application("here", json!({"name": "in-cluster", "namespace": namespace}))),
            ("named/a.yaml", &config("named", 1)),
            ("here/a.yaml", &config("here", 1)),
        ],
    );
    world.sync_with(&["--layout", "Flux", "--path", "flux"]).ok();
    let argo = ["sync", "argo", "--repo", world.repo.url(), "--layout", "ArgoCD", "--path", "argo"];
    world.lockstep(&argo).exits(1).says("AppProject team does not allow").says("of cluster in-cluster");
    assert_eq!(
        ["far", "named", "here"].map(|it| other.get(&format!("configmap/{it}")).is_object()),
        [true, true, false]
    );
    assert_eq!(["far", "named", "here", "first"].map(|it| world.value(it)), [""; 4]);

    let values = || ["first", "second"].map(|it| other.get(&format!("configmap/{it}")).text("data.value").to_string());
    let (first, second) = (release("first", 2, json!([])), release("second", 2, json!([{"name": "first"}])));
    world.push(
        "Break the first",
        &[("flux/first.yaml", &first.replace("\"values\"", "\"valuez\"")), ("flux/second.yaml", &second)],
    );
    world.sync().exits(1).says(&format!("app → first.{namespace}: flux/first.yaml:1")).says("spec.valuez");
    assert_eq!(values(), ["1", "1"]);
    world.push("Correct it", &[("flux/first.yaml", &first)]);
    world.sync().ok();
    assert_eq!(values(), ["2", "2"]);

    world.push("Remove", &[("flux/far.yaml", ""), ("flux/second.yaml", "")]);
    world.sync().ok();
    until("the children's objects to go", || other.get("configmap/far").is_null() && values() == ["2", ""]);
}

#[test]
fn the_fleet_example_keeps_a_bad_commit_from_production() {
    let world = World::new();
    let (clusters, namespace) = (clusters(&world), format!("{}-demo", world.namespace));
    let mut example = std::process::Command::new(project("examples/fleet/run"));
    example.args(clusters.each_ref().map(|it| &it.kubeconfig)).env("LOCKSTEP", program());
    let outcome = run(example.env("DEMO_NAMESPACE", &namespace).env("TMPDIR", world.folder.path()), "");
    clusters.iter().for_each(|it| drop(it.kubectl(&["delete", "namespace", &namespace, "--wait=false"], "")));
    outcome.ok().says("stage staging: shop-staging is Halted").says("another port (with ").says("us: port 8080");
}
