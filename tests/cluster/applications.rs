//! `layout: ArgoCD`. `tests/argo` holds it against the real Argo CD.

use crate::support::charts::Site;
use crate::support::manifests::*;
use crate::support::{Outcome, World};
use serde_json::{Value, json};

fn application(world: &World, name: &str, wave: i32, more: Value) -> String {
    let mut spec = json!({
        "project": "default", "source": {"repoURL": world.repo.url(), "path": name},
        "destination": {"name": "in-cluster", "namespace": world.namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    json_patch::merge(&mut spec, &more);
    let metadata = json!({"name": name, "namespace": world.namespace, "annotations": {"argocd.argoproj.io/sync-wave": wave.to_string()}});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}).to_string()
}

fn sync(world: &World) -> Outcome {
    world.sync_with(&["--layout", "ArgoCD", "--path", "apps"])
}

#[test]
fn applications_of_each_sort_sync_in_their_waves() {
    let world = World::new();
    let site = Site::start(&world, true);
    site.publish(
        &world,
        "db",
        "1.0.0",
        &[("templates/a.yaml", &config("{{ .Release.Name }}", "{{ .Values.a }} {{ .Values.b }}"))],
    );
    world.secret("charts", json!({"url": site.url, "username": "bot", "password": "hunter2"}));
    world.patch("secrets", "charts", json!({"metadata": {"labels": {"argocd.argoproj.io/secret-type": "repository"}}}));
    let helm = json!({"valueFiles": ["$git/db.yaml"], "parameters": [{"name": "b", "value": "$ARGOCD_APP_NAME"}]});
    let sources = json!([{"repoURL": site.url, "chart": "db", "targetRevision": "1.0.0", "helm": helm}, {"repoURL": world.repo.url(), "ref": "git"}]);
    let jsonnet = json!({"source": {"directory": {"jsonnet": {"tlas": [{"name": "count", "value": "2", "code": true}], "libs": ["lib"]}}}});
    let ignored = json!({"ignoreDifferences": [{"kind": "ConfigMap", "jqPathExpressions": [".data.value"]}]});
    let files = [
        // An app of apps that a chart prints.
        ("apps/Chart.yaml", "apiVersion: v2\nname: apps\nversion: 1.0.0\n".into()),
        ("apps/templates/db.yaml", application(&world, "db", -1, json!({"source": null, "sources": sources}))),
        ("apps/templates/made.yaml", application(&world, "made", 0, jsonnet)),
        ("apps/templates/web.yaml", application(&world, "web", 1, ignored)),
        ("db.yaml", "a: 0\n".into()),
        (
            "lib/map.libsonnet",
            "function(v) {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'made'}, data: {value: '' + v}}".into(),
        ),
        ("made/main.jsonnet", "function(count) [(import 'map.libsonnet')(count * 2)]".into()),
        ("made/below/unread.yaml", config("unread", 1)),
        ("web/kustomization.yaml", "resources: [a.yaml]\n".into()),
        ("web/.argocd-source.yaml", "kustomize: {namePrefix: my-}\n".into()),
        ("web/a.yaml", config("web", 0)),
        ("made/twice.yaml", "apiVersion: v1\nkind: Secret\nkind: ServiceAccount\nmetadata: {name: last}\n".into()),
    ];
    world.push("Start", &files.each_ref().map(|(name, text)| (*name, &**text)));
    let writes = world.watch("configmaps");
    sync(&world).ok();
    assert_eq!(writes.writes_up_to("my-web=0"), ["db=0 db", "made=4", "my-web=0"]);
    assert!(world.get("serviceaccounts", "last").is_object());

    world.patch("configmaps", "my-web", json!({"data": {"value": "theirs"}}));
    world.push(
        "First and last wave",
        &[("db.yaml", "a: 1\n"), ("web/a.yaml", &(config("web", 0) + "---\n" + &config("new", 1)))],
    );
    sync(&world).ok();
    let mut writes = writes.writes_up_to("my-new=1");
    // Its owners change at some point, and its value does not.
    writes.retain(|it| it != "my-web=theirs");
    assert_eq!(writes[3..], ["db=1 db", "my-new=1"]);
}

#[test]
fn a_project_is_enforced_or_refused_by_name_and_a_manual_application_waits() {
    let world = World::new();
    let project = |more: Value| {
        let mut spec = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": world.namespace}], "namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]});
        json_patch::merge(&mut spec, &more);
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "team"}, "spec": spec})
            .to_string()
    };
    let (projects, web) = (
        application(&world, "projects", 0, json!({})),
        application(&world, "web", 0, json!({"project": "team", "syncPolicy": null})),
    );
    let good = world.push(
        "Start",
        &[
            ("apps/projects.json", &projects),
            ("apps/web.json", &web),
            ("projects/a.json", &project(json!({}))),
            ("web/a.yaml", &config("a", 1)),
        ],
    );
    sync(&world).exits(3).says("synced by hand");
    world.lockstep(&["approve", "web", "--reason", "looked at it"]).ok();
    sync(&world).ok();
    assert_eq!(world.value("a"), "1");

    let validate = |files: &[(&str, &str)]| {
        world.repo.git(&["reset", "-q", "--hard", &good]);
        world.commit("Bad", files);
        world.lockstep(&["validate", "fleet/apps", "--layout", "ArgoCD"]).exits(1)
    };
    world.repo.git(&["remote", "add", "origin", world.repo.url()]);
    validate(&[("projects/a.json", &project(json!({"syncWindows": [{"kind": "deny"}]})))])
        .says("spec.syncWindows, which lockstep does not enforce");
    validate(&[("projects/a.json", &project(json!({"sourceRepos": ["https://example.com/*"]})))])
        .says("does not allow this repository");
    validate(&[("web/b.yaml", &config("b", 1).replace("metadata:", "metadata:\n  namespace: kube-system"))])
        .says("the namespace \"kube-system\"");
    let chart = "apiVersion: lockstep.dev/v1alpha1\nkind: Chart\nmetadata: {name: a}\nspec: {repo: ./a}\n";
    validate(&[("web/b.yaml", chart)]).says("may not be used here");
    validate(&[("apps/web.json", &web.replace(world.repo.url(), "/etc"))]).says("outside the repository");
    validate(&[("web/b.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: b}\n")]);
    world.repo.push();
    sync(&world).exits(1).says("app → web: web/b.yaml:1").says("AppProject team does not allow a Secret");
    world.lockstep(&["validate", "fleet/apps"]).ok().says("layout: ArgoCD");
}

#[test]
fn an_application_is_neither_emptied_unasked_nor_deleted_with_what_is_marked_to_stay() {
    let world = World::new();
    let web = application(&world, "web", 0, json!({}))
        .replace(r#""metadata":{"#, r#""metadata":{"finalizers":["resources-finalizer.argocd.argoproj.io"],"#);
    let stays = annotated(&config("stays", 1), "argocd.argoproj.io/sync-options: Delete=false");
    world.commit(
        "Files",
        &[("web/a.yaml", &config("goes", 1)), ("web/b.yaml", &stays), ("apps/a.yaml", &config("a", 1))],
    );
    world.push("Start", &[("apps/web.json", &web)]);
    sync(&world).ok();
    let emptying =
        world.push("A pattern that matches nothing", &[("web/.argocd-source.yaml", "directory: {include: '*.yml'}")]);
    sync(&world).exits(3).says("lockstep approve web");
    world.repo.revert(&emptying);
    world.push("Remove", &[("apps/web.json", "")]);
    sync(&world).ok();
    assert_eq!([world.value("goes"), world.value("stays")], ["", "1"]);
}
