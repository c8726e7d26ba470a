//! A chart's life: its install, its upgrades, and what it makes at random.

use crate::support::manifests::*;
use crate::support::{Json, World, run, web};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

const CHART: &str = "apiVersion: v2\nname: app\nversion: 1.0.0\n";

fn hook(name: &str, events: &str) -> String {
    annotated(&config(&format!("{{{{ .Release.Name }}}}-{name}"), name), &format!("helm.sh/hook: '{events}'"))
}

/// The hooks that each record ran.
fn hooks_run(world: &World) -> Vec<String> {
    let told = |record: &Value| {
        let titles = record.each("steps", "title").into_iter().filter(|title| title.contains(" hook "));
        titles.map(|title| title.rsplit('/').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    world.records().iter().map(told).collect()
}

fn with_hooks(world: &World) {
    let state =
        config("{{ .Release.Name }}-state", "{{ .Values.version }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}");
    let hooks = [
        hook("seed", "post-install"),
        hook("migrate", "pre-upgrade"),
        hook("farewell", "pre-delete"),
        hook("never", "pre-rollback,test"),
    ];
    let files = [
        ("Chart.yaml", CHART),
        ("values.yaml", "version: 1\n"),
        ("templates/state.yaml", &state),
        ("templates/hooks.yaml", &hooks.join("---\n")),
    ];
    world.push("Install", &files);
}

#[test]
fn each_hook_runs_on_helms_events_and_on_no_other() {
    let world = World::new();
    with_hooks(&world);
    world.sync().ok();
    world.patch("configmaps", "app-state", json!({"data": {"value": "edited"}}));
    world.sync().ok();
    assert_eq!(world.value("app-state"), "1 true false");

    world.commit("Upgrade", &[("values.yaml", "version: 2\n")]);
    world.push("Back", &[("values.yaml", "version: 1\n")]);
    world.plan(&[]).ok().says("app-migrate").hides("PostSync");
    world.sync().ok();
    assert_eq!(world.value("app-state"), "1 false true");

    world.sync_with(&["--release-name", "other"]).ok();
    assert_eq!(world.value("other-state"), "1 true false");
    assert_eq!(hooks_run(&world), ["app-seed", "", "app-migrate", "app-migrate", "app-farewell other-seed"]);
}

const SECRET: &str = r#"{{- $password := .Values.password | default (randAlphaNum 16) }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ $password | b64enc }}
  ca: {{ (genCA "db" 1).Cert | b64enc }}
stringData:
  url: postgres://app:{{ $password }}@{{ .Values.host }}/db
"#;

fn with_password(world: &World) {
    let more = "          envFrom: [{secretRef: {name: db}}]\n          env: [{name: TOKEN, value: 'x{{ randAlphaNum 20 }}'}]\n";
    let checksum = "    metadata:\n      annotations: {checksum/secret: '{{ include (print $.Template.BasePath \"/secret.yaml\") . | sha256sum }}'}\n";
    let pods = workload("Deployment", "db", 0, V1, more).replace("    metadata:\n", checksum);
    world.commit(
        "Start",
        &[
            ("Chart.yaml", CHART),
            ("values.yaml", "host: one\n"),
            ("templates/secret.yaml", SECRET),
            ("templates/db.yaml", &pods),
        ],
    );
}

fn secret(world: &World, key: &str) -> String {
    let template = format!("go-template={{{{ .data.{key} | base64decode }}}}");
    world.kubectl(&["get", "secret/db", "-o", &template], "").ok().stdout
}

#[test]
fn a_random_value_is_made_once_and_kept_until_git_sets_it() {
    let world = World::new();
    with_password(&world);
    world.repo.push();
    world.sync().ok();
    let state =
        || (world.get("secrets", "db")["data"].take(), world.get("deployments", "db")["spec"]["template"].take());
    let (first, password) = (state(), secret(&world, "password"));
    let token = first.1.text("spec.containers.0.env.0.value");

    world.delete("secrets", "db");
    world.push("Unrelated", &[("templates/a.yaml", &config("a", 1))]);
    world.sync().ok();
    assert_eq!(state(), first);

    world.push("Another host", &[("values.yaml", "host: two\n")]);
    world.sync().ok();
    assert_eq!(secret(&world, "url"), format!("postgres://app:{password}@two/db"));
    assert_eq!(state().0["ca"], first.0["ca"]);
    assert_ne!(state().1["metadata"], first.1["metadata"], "the checksum follows the Secret");

    world.push("Set it", &[("values.yaml", "host: two\npassword: chosen\n")]);
    world.sync().ok();
    assert_eq!(secret(&world, "password"), "chosen");
    world.kubectl(&["get", "gitsyncs,commitrecords", "-o", "json"], "").ok().hides(&password).hides(token);
}

#[test]
fn a_release_that_helm_installed_keeps_its_values_and_is_not_seeded_again() {
    let world = World::new();
    with_password(&world);
    // As many published charts do, it refuses an upgrade unless it finds its password.
    let guard = r#"{{- $old := (lookup "v1" "Secret" .Release.Namespace "db").data | default dict }}
{{- if and .Release.IsUpgrade (not $old.password) }}{{ fail "give the current password" }}{{ end }}
"#;
    world.commit("Guard", &[("templates/guard.yaml", &(guard.to_string() + &config("copy", "{{ $old.password }}")))]);
    with_hooks(&world);
    let mut helm = Command::new("helm");
    helm.args(["install", "app", ".", "-n", &world.namespace, "--kubeconfig", &crate::support::api::kubeconfig()]);
    world.shell("echo .git >fleet/.helmignore");
    run(helm.current_dir(&world.repo.work), "").ok();
    let state =
        || (world.get("secrets", "db")["data"].take(), world.get("deployments", "db")["spec"]["template"].take());
    let before = state();

    world.plan(&[]).ok().hides(before.0.text("password"));
    world.sync().ok();
    assert_eq!((state(), hooks_run(&world)), (before.clone(), vec!["app-migrate".into()]));
    assert_eq!((world.value("app-state"), &*world.value("copy")), ("1 false true".into(), before.0.text("password")));
}

#[test]
fn a_dependencys_server_that_is_away_is_waited_out_in_order() {
    let world = World::new();
    world.shell("mkdir -p lib/templates site; printf 'apiVersion: v2\nname: lib\nversion: 1.0.0\n' >lib/Chart.yaml; helm package lib -d site; helm repo index site");
    let (is_away, site) = (Arc::new(AtomicBool::new(true)), world.folder.path().join("site"));
    let away = is_away.clone();
    let url = web::serve(move |request, _| match std::fs::read(site.join(&request.uri.path()[1..])) {
        _ if away.load(SeqCst) => (http::StatusCode::SERVICE_UNAVAILABLE, Vec::new()),
        Ok(bytes) => (http::StatusCode::OK, bytes),
        Err(_) => (http::StatusCode::NOT_FOUND, Vec::new()),
    });
    let needing = |version| format!("{CHART}dependencies: [{{name: lib, version: {version}, repository: '{url}'}}]\n");
    world.push("Start", &[("Chart.yaml", CHART), ("templates/a.yaml", &config("a", 0))]);
    world.sync().ok();
    let (values, _daemon) = (world.watch("configmaps"), world.daemon());
    world.commit("Depend", &[("Chart.yaml", &needing("1.0.0")), ("templates/a.yaml", &config("a", 1))]);
    world.commit("Unrelated", &[("templates/a.yaml", &config("a", 2))]);
    let last = world.push("Do without", &[("Chart.yaml", CHART), ("templates/a.yaml", &config("a", 3))]);
    assert!(world.await_phase("Applying", "503").text("message").contains("trying again since"));
    is_away.store(false, SeqCst);
    world.await_synced(&last);
    assert_eq!(values.writes_up_to("a=3"), ["a=0", "a=1", "a=2", "a=3"]);
    assert_eq!(world.story(), ["Applied Depend", "Applied Unrelated", "Applied Do without"]);

    // A server that never comes back traps nothing, and a version that it lacks is the commit's fault.
    is_away.store(true, SeqCst);
    let stuck = world.push("Depend again", &[("Chart.yaml", &needing("2.0.0"))]);
    world.await_phase("Applying", "503");
    world.repo.revert(&stuck);
    world.repo.push();
    world.await_synced(&world.repo.head());
    is_away.store(false, SeqCst);
    world.push("No such version", &[("Chart.yaml", &needing("2.0.0"))]);
    world.await_phase("Halted", "is rejected");
}

#[test]
fn a_vendors_suffix_is_no_part_of_the_version_that_a_chart_sees() {
    let world = World::new();
    let url = web::serve(|request, body| {
        let (method, path) = (request.method.to_string(), request.uri.to_string());
        std::thread::spawn(move || match &*path {
            "/version" => (http::StatusCode::OK, json!({"gitVersion": "v1.34.1-eks-abc"}).to_string()),
            // A plan gets no further than its dry run, whose answer it does not show.
            _ if method == "PATCH" => (http::StatusCode::OK, body.to_string()),
            _ => crate::support::api::try_send("GET", &path, &Value::Null)
                .map_or((http::StatusCode::NOT_FOUND, r#"{"kind": "Status", "code": 404}"#.into()), |it| {
                    (http::StatusCode::OK, it)
                }),
        })
        .join()
        .unwrap()
    });
    let kubeconfig = world.folder.path().join("kubeconfig");
    let text = format!(
        "current-context: a\nclusters: [{{name: a, cluster: {{server: '{url}'}}}}]\ncontexts: [{{name: a, context: {{cluster: a}}}}]"
    );
    std::fs::write(&kubeconfig, text).unwrap();
    let chart = format!("{CHART}kubeVersion: '>=1.30.0'\n");
    world.push(
        "Start",
        &[("Chart.yaml", &chart), ("templates/a.yaml", &config("a", "{{ .Capabilities.KubeVersion }}"))],
    );
    run(world.command(&["plan", "app", "--repo", world.repo.url()]).env("KUBECONFIG", kubeconfig), "")
        .ok()
        .says("value: v1.34.1\n");
}

const LIFELONG: &str = r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "looked-up" }}
apiVersion: v1
kind: Secret
metadata: {name: looked-up}
data:
  password: {{ if .Release.IsInstall }}{{ randAlphaNum 16 | b64enc }}{{ else }}{{ dig "data" "password" "" $old | quote }}{{ end }}
---
{{- $ca := genCA "ca" 1 }}{{ $own := genSignedCert .Values.host nil (list .Values.host) 1 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {ca: {{ $ca.Cert | b64enc }}, crt: {{ $own.Cert | b64enc }}, key: {{ $own.Key | b64enc }}, other: {{ genPrivateKey "ecdsa" | b64enc }}}
{{- if .Release.IsInstall }}
---
apiVersion: v1
kind: Secret
metadata: {name: first, annotations: {helm.sh/hook: pre-install}}
{{- end }}
"#;

#[test]
fn an_upgrade_keeps_what_helm_keeps_and_renews_what_git_has_outdated() {
    let web = workload("Deployment", "web", 0, V1, "          envFrom: [{configMapRef: {name: a}}]\n")
        .replace("    metadata:\n", "    metadata:\n      annotations: {rollme: 'x{{ randAlphaNum 5 }}'}\n");
    let (map, values) = (config("a", "{{ .Values.host }}"), |host, more| format!("host: {host}\nmore: {more}\n"));
    let files = [("templates/a.yaml", &*map), ("templates/web.yaml", &web), ("templates/secrets.yaml", LIFELONG)];
    let world = World::with(&[&files[..], &[("Chart.yaml", CHART), ("values.yaml", &values("old", 1))]].concat());
    let look = || {
        (
            world.get("secrets", "looked-up")["data"].take(),
            world.get("secrets", "tls")["data"].take(),
            world.get("deployments", "web")["metadata"]["generation"].take(),
        )
    };
    let first = look();

    world.push("Nothing that they use", &[("values.yaml", &values("old", 2))]);
    world.sync().ok();
    assert_eq!(look(), first);
    assert!(world.get("secrets", "first").is_object());

    world.push("Another host", &[("values.yaml", &values("new", 2))]);
    world.sync().ok().says("the names in a certificate have changed");
    let (password, tls, generation) = look();
    assert_eq!(["ca", "crt", "key", "other"].map(|key| tls[key] == first.1[key]), [false, false, false, true]);
    assert!(password == first.0 && generation != first.2);

    world.delete("secrets", "looked-up");
    world.sync().ok();
    assert_eq!(look(), (password, tls, generation));
}
