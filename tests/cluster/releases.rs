//! The `Chart` kind.

use crate::support::charts::{Registry, Site};
use crate::support::manifests::*;
use crate::support::{Json, World};
use serde_json::json;
use std::sync::atomic::Ordering::SeqCst;

const PASSWORD: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: '{{ .Release.Name }}'}\nstringData: {password: {{ randAlphaNum 16 }}x}\n";

fn state() -> String {
    config("{{ .Release.Name }}", "{{ .Chart.Version }} {{ .Values.size }} {{ .Release.IsUpgrade }}")
}

fn chart(name: &str, spec: &str) -> String {
    format!("apiVersion: lockstep.dev/v1alpha1\nkind: Chart\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

#[test]
fn a_range_is_resolved_once_and_a_generated_password_outlasts_ten_commits_and_a_restart() {
    let world = World::new();
    let (site, state) = (Site::start(&world, true), state());
    let files = [("templates/state.yaml", &*state), ("templates/secret.yaml", PASSWORD)];
    ["1.0.0", "1.1.0", "2.0.0"].iter().for_each(|version| site.publish(&world, "db", version, &files));
    let db = |more: &str| {
        chart("db", &format!("repo: '{}', chart: db, version: 1.x, valueFiles: [../db.values], {more}", site.url))
    };
    world.push("Start", &[("app/db.yaml", &db("")), ("db.values", "size: 0\n")]);
    world.sync_with(&["--path", "app"]).exits(1).says("app/db.yaml:1").says("answers 401");
    let login =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {username: bot, password: hunter2}\n";
    world.push("Log in", &[("app/db.yaml", &db("secretRef: {name: login}")), ("app/login.yaml", login)]);
    world.sync().ok();
    let password = world.get("secrets", "db")["data"].take();
    assert_eq!(world.value("db"), "1.1.0 0 false");
    world.ask("show", &["HEAD"]).ok().hides("hunter2");
    assert!(world.records().iter().any(|it| it.text("charts.0").contains("/db 1.1.0 sha256:")));

    site.publish(&world, "db", "1.2.0", &files);
    (1..=10).for_each(|size| drop(world.commit("Grow", &[("db.values", &format!("size: {size}\n"))])));
    world.repo.push();
    world.shell("rm -r cache");
    world.sync().ok();
    assert_eq!((world.value("db"), site.downloads.load(SeqCst)), ("1.1.0 10 true".into(), 2));

    site.is_away.store(true, SeqCst);
    let _daemon = world.daemon();
    let last = world.push("Ask again", &[("app/db.yaml", &db("secretRef: {name: login}, values: {size: 11}"))]);
    world.await_phase("Applying", "answers 503");
    site.is_away.store(false, SeqCst);
    world.await_synced(&last);
    assert_eq!((world.value("db"), world.get("secrets", "db")["data"].take()), ("1.2.0 11 true".into(), password));
    assert!(world.story().iter().skip(1).all(|it| it.starts_with("Applied")), "{:?}", world.story());
}

#[test]
fn a_chart_in_a_registry_runs_its_hooks_only_when_it_changes_and_leaves_its_crds() {
    let world = World::new();
    let (registry, state) = (Registry::start(&world), state());
    let hook =
        annotated(&config("{{ .Release.Name }}-hook", "{{ .Values.size }}"), "helm.sh/hook: 'pre-install,pre-upgrade'");
    let group = format!("{}.example.com", world.namespace);
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"}, "versions": [version]});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("things.{group}")}, "spec": spec});
    let _crd =
        crate::support::ClusterWide(format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things.{group}"));
    registry.publish(
        &world,
        "db",
        "1.0.1",
        &[("templates/a.yaml", &state), ("templates/hook.yaml", &hook), ("crds/a.yaml", &crd.to_string())],
    );
    world.secret(
        "login",
        json!({".dockerconfigjson": json!({"auths": {&registry.host: {"auth": "Ym90Omh1bnRlcjI="}}}).to_string()}),
    );
    let db = |version| {
        chart(
            "db",
            &format!(
                "repo: 'oci://{}/charts', chart: db, version: {version}, secretRef: {{name: login}}, values: {{size: 1}}",
                registry.host
            ),
        )
    };
    let local =
        [("local/Chart.yaml", "apiVersion: v2\nname: local\nversion: 3.0.0\n"), ("local/templates/a.yaml", &*state)];
    world.commit("A chart", &local);
    let both = db("~1.0") + "---\n" + &chart("local", "repo: ./local, values: {size: 2}");
    world.push("Start", &[("charts.yaml", &both), ("a.yaml", &config("a", 1))]);
    let writes = world.watch("configmaps");
    world.sync().ok();
    assert_eq!(writes.writes_up_to("db=1.0.1 1 false")[..2], ["a=1", "db-hook=1"]);
    assert_eq!(world.value("local"), "3.0.0 2 false");

    world.push("Unrelated", &[("a.yaml", &config("a", 2))]);
    world.plan(&[]).ok().hides("hook");
    let bad = world.push("No such version", &[("charts.yaml", &both.replace("~1.0", "9.0.0"))]);
    world.sync().exits(1).says("charts.yaml:1").says("no version 9.0.0");
    world.repo.revert(&bad);
    world.push("Remove", &[("charts.yaml", &chart("local", "repo: ./local, values: {size: 2}"))]);
    world.sync().ok();
    assert_eq!(world.value("db"), "");
    world.kubectl(&["get", "crd", &format!("things.{group}")], "").ok();
}

/// The steps of docs/moving.md.
#[test]
fn a_release_moves_from_helm_with_its_values_its_password_and_its_pods() {
    let world = World::new();
    let site = Site::start(&world, false);
    let pods = workload("Deployment", "db", 1, V1, "          envFrom: [{secretRef: {name: db}}]\n");
    let state = config("db", "{{ .Values.size }}") + "{{- if .Values.extra }}\n  extra: kept\n{{- end }}\n";
    site.publish(
        &world,
        "db",
        "1.0.0",
        &[("templates/a.yaml", &state), ("templates/secret.yaml", PASSWORD), ("templates/pods.yaml", &pods)],
    );
    let helm = format!("helm -n {} --kubeconfig {}", world.namespace, crate::support::api::kubeconfig());
    world.shell(&format!("{helm} install db site/db-1.0.0.tgz --set size=7,extra=true --wait"));
    let running = || {
        (
            world.get("secrets", "db")["data"].take(),
            world.list("pods").iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>(),
        )
    };
    let before = running();

    world.shell(&format!("{helm} get values db -o yaml >fleet/db-values.yaml"));
    world.push(
        "Move",
        &[(
            "db.yaml",
            &chart("db", &format!("repo: '{}', chart: db, version: 1.0.0, valueFiles: [db-values.yaml]", site.url)),
        )],
    );
    world.ask("diff", &["--repo", world.repo.url()]).ok().says("as Git has it");
    world.sync().ok();
    world.kubectl(&["delete", "secret", "-l", "owner=helm,name=db"], "").ok();
    world.push("Drop a field", &[("db-values.yaml", "size: 7\n")]);
    world.sync().ok();
    assert_eq!((running(), world.get("configmaps", "db")["data"].take()), (before, json!({"value": "7"})));
}
