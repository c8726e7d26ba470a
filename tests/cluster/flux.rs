//! `layout: Flux`.

use crate::remotes::git_daemon;
use crate::support::charts::{Age, Registry, Site};
use crate::support::manifests::*;
use crate::support::{Json, Outcome, Repo, World, until};
use serde_json::json;

fn object(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

fn source(kind: &str, name: &str, spec: &str) -> String {
    object("source.toolkit.fluxcd.io/v1", kind, name, spec)
}

fn kustomization(name: &str, more: &str) -> String {
    let source = if more.contains("sourceRef") {
        ""
    } else {
        "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system},"
    };
    object(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        name,
        &format!("interval: 1m, path: ./{name}, {source} {more}"),
    )
}

fn sync(world: &World) -> Outcome {
    world.sync_with(&["--layout", "Flux", "--path", "cluster"])
}

fn story(world: &World, child: &str) -> Vec<String> {
    let records = world.lockstep(&["log", child, "-o", "json"]).ok().json();
    records.list("").iter().map(|it| format!("{} {}", it.text("outcome"), it.text("subject"))).collect()
}

#[test]
fn three_levels_sync_and_a_commit_to_parent_and_child_is_one_change_in_order() {
    let world = World::new();
    let web = |colour: &str| {
        kustomization(
            "web",
            &format!("prune: true, postBuild: {{substitute: {{colour: {colour}}}}}, dependsOn: [{{name: db}}]"),
        )
    };
    let installed =
        config("controller", 1).replace("metadata:", "metadata:\n  labels: {app.kubernetes.io/part-of: flux}");
    let start = [
        ("cluster/flux-system/all.yaml", installed + "---\n" + &kustomization("cluster", "prune: true")),
        ("cluster/apps.yaml", kustomization("apps", "prune: true")),
        ("apps/web.yaml", web("red")),
        ("apps/db.yaml", kustomization("db", "prune: true")),
        ("apps/marker.yaml", config("marker", 0)),
        ("db/a.yaml", config("db", 0)),
        ("web/a.yaml", config("web", "${colour} 0")),
        ("web/notes.yaml", "no: manifest\n".into()),
        (".sourceignore", "notes.yaml\n".into()),
    ];
    world.push("Start", &start.each_ref().map(|(name, text)| (*name, &**text)));
    world
        .plan(&["--layout", "Flux", "--path", "cluster"])
        .ok()
        .says("(in web)")
        .says("red 0")
        .says("the other tool's own installation");
    let writes = world.watch("configmaps");
    sync(&world).ok().says("with 3 GitSyncs below it");
    world.ask("status", &[]).ok().says("\napps ").says("\n  web ");

    for (count, colour) in [(1, "green"), (2, "blue")] {
        let [marker, db] = ["marker", "db"].map(|name| config(name, count));
        let page = config("web", format!("${{colour}} {count}"));
        world.commit(
            colour,
            &[
                ("apps/web.yaml", &web(colour)),
                ("apps/marker.yaml", &marker),
                ("db/a.yaml", &db),
                ("web/a.yaml", &page),
            ],
        );
    }
    world.repo.push();
    world.plan(&[]).ok().says("+  value: green 1").says("+  value: blue 2");
    sync(&world).ok();
    let writes = writes.writes_up_to("web=blue 2");
    let at = |write: &str| writes.iter().position(|it| it == write).unwrap_or_else(|| panic!("{write}: {writes:?}"));
    assert_eq!(
        writes.iter().filter(|it| it.starts_with("web=")).collect::<Vec<_>>(),
        ["web=red 0", "web=green 1", "web=blue 2"]
    );
    assert!(
        at("marker=1") < at("db=1") && at("db=1") < at("web=green 1") && at("db=2") < at("web=blue 2"),
        "{writes:?}"
    );
    assert_eq!(world.value("controller"), "");

    world.patch("configmaps", "web", json!({"data": {"value": "edited"}}));
    world.ask("diff", &[]).exits(1).says("edited");
    sync(&world).ok();
    world.ask("diff", &[]).ok();
}

#[test]
fn a_fault_above_halts_only_the_children_that_the_commit_changes_and_names_the_chain() {
    let world = World::new();
    let with = |value: &str| kustomization("web", &format!("prune: true, postBuild: {{substitute: {{a: {value}}}}}"));
    let (db, page) = (kustomization("db", "prune: true"), |count| config("web", format!("${{a}} {count}")));
    world.push(
        "Start",
        &[
            ("cluster/web.yaml", &with("one")),
            ("cluster/db.yaml", &db),
            ("db/a.yaml", &config("db", 0)),
            ("web/a.yaml", &page(0)),
        ],
    );
    sync(&world).ok();
    let writes = world.watch("configmaps");
    world.push("Typo", &[("cluster/web.yaml", &with("[two")), ("web/a.yaml", &page(1))]);
    sync(&world).exits(1).says("cluster/web.yaml");
    world.push("Corrected", &[("cluster/web.yaml", &with("two"))]);
    sync(&world).ok();
    assert_eq!(writes.writes_up_to("web=two 1"), ["db=0", "web=one 0", "web=two 1"]);
    assert_eq!(story(&world, "db"), ["Applied Start"]);

    world.push("Unset", &[("web/a.yaml", &config("web", "${HOME}"))]);
    sync(&world).exits(1).says("app → web: web/a.yaml").says("no value for HOME");
    world.push("Unsupported", &[("cluster/db.yaml", &kustomization("db", "kubeConfig: {configMapRef: {name: a}}"))]);
    sync(&world)
        .exits(1)
        .says("app → db: cluster/db.yaml:1")
        .says("spec.kubeConfig.configMapRef.name: lockstep does not support");
}

#[test]
fn a_removed_child_takes_its_objects_only_where_flux_would_and_data_waits() {
    let world = World::new();
    let claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}\n";
    let files = [
        ("cluster/keep.yaml", config("keep", 1)),
        (
            "cluster/all.yaml",
            [("gone", "prune: true"), ("left", "prune: false"), ("db", "prune: true")]
                .map(|(name, more)| kustomization(name, more))
                .join("---\n"),
        ),
        ("gone/inner.yaml", kustomization("inner", "prune: true")),
        ("inner/a.yaml", config("inner", 1)),
        ("left/a.yaml", config("left", 1)),
        ("db/a.yaml", claim.into()),
    ];
    world.push("Start", &files.each_ref().map(|(name, text)| (*name, &**text)));
    sync(&world).ok();
    world.push("Remove", &[("cluster/all.yaml", ""), ("inner/a.yaml", ""), ("db/a.yaml", "")]);
    world
        .plan(&[])
        .ok()
        .says(&format!("delete ConfigMap {}/inner", world.namespace))
        .hides(&format!("delete ConfigMap {}/left", world.namespace));
    sync(&world).exits(3).says("lockstep approve db");
    assert!(!world.get("persistentvolumeclaims", "data").is_null());
    world.lockstep(&["approve", "db"]).ok();
    let _daemon = world.daemon();
    until("the children to go", || world.list("gitsyncs").len() == 1);
    assert_eq!([world.value("inner"), world.value("left")], ["", "1"]);
    assert!(world.get("persistentvolumeclaims", "data").is_null());

    world.push(
        "Back",
        &[("cluster/all.yaml", &kustomization("inner", "prune: true")), ("inner/a.yaml", &config("inner", 2))],
    );
    until("the child's return", || world.value("inner") == "2");
}

#[test]
fn a_release_gets_its_source_values_and_secrets_from_elsewhere_in_the_tree() {
    let (world, age) = (World::new(), Age::new());
    let (site, registry) = (Site::start(&world, false), Registry::start(&world));
    let state = config("{{ .Release.Name }}", "{{ .Chart.Version }} {{ .Values.a }} {{ .Values.b.c }}");
    site.publish(&world, "db", "1.0.0", &[("templates/a.yaml", &state), ("values.yaml", "b: {}")]);
    registry.publish(&world, "web", "2.0.0", &[("templates/a.yaml", &state), ("values.yaml", "b: {}")]);
    world.secret("age", json!({"age.agekey": age.key}));
    world.secret("login", json!({"username": "bot", "password": "hunter2"}));
    let release = |name, spec: &str| object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec);
    let db = release(
        "db",
        "chart: {spec: {chart: db, sourceRef: {kind: HelmRepository, name: site}}}, values: {a: '${size}'}, \
        valuesFrom: [{kind: Secret, name: made, valuesKey: password, targetPath: b.c}]",
    );
    let web = release(
        "another",
        "releaseName: web, chartRef: {kind: OCIRepository, name: web}, dependsOn: [{name: db}], \
        postRenderers: [{kustomize: {patches: [{target: {kind: ConfigMap}, patch: '- {op: add, path: /data/more, value: patched}'}]}}]",
    );
    let keys = "decryption: {provider: sops, secretRef: {name: age}}";
    let sources = source("HelmRepository", "site", &format!("url: '{}'", site.url))
        + "---\n"
        + &source(
            "OCIRepository",
            "web",
            &format!("url: 'oci://{}/charts/web', ref: {{semver: 2.x}}, secretRef: {{name: login}}", registry.host),
        );
    let files = [
        ("cluster/apps.yaml", kustomization("apps", &format!("{keys}, postBuild: {{substituteFrom: [{{kind: ConfigMap, name: vars}}]}}"))),
        ("cluster/sources.yaml", kustomization("sources", "")),
        ("sources/all.yaml", sources),
        ("sources/vars.yaml", config("vars", "small").replace("value", "size")),
        ("apps/kustomization.yaml", "resources: [all.yaml]\nsecretGenerator: [{name: made, envs: [db.env], options: {disableNameSuffixHash: true}}]\n".into()),
        ("apps/db.env", age.encrypt("password=swordfish\n", "dotenv")),
        ("apps/all.yaml", web + "---\n" + &db),
    ];
    world.push("Start", &files.each_ref().map(|(name, text)| (*name, &**text)));
    let writes = world.watch("configmaps");
    world.plan(&["--layout", "Flux", "--path", "cluster"]).ok().hides("swordfish");
    sync(&world).ok();
    let web = world.get("configmaps", "web");
    let writes = writes.writes_up_to(&format!("web={}", web.text("data.value")));
    assert_eq!(
        writes.iter().find(|it| it.starts_with("db=") || it.starts_with("web=")).unwrap(),
        "db=1.0.0 small swordfish"
    );
    assert!(web.text("data.value").starts_with("2.0.0+") && web.text("data.more") == "patched", "{web}");

    world.push("Grow", &[("sources/vars.yaml", &config("vars", "large").replace("value", "size"))]);
    sync(&world).ok();
    assert_eq!(world.value("db"), "1.0.0 large swordfish");
    world.kubectl(&["get", "gitsyncs,commitrecords", "-o", "json"], "").ok().hides("swordfish").hides("hunter2");
}

#[test]
fn a_child_follows_another_repository_with_no_more_rights_than_it_is_given() {
    let world = World::new();
    let (team, url) = (Repo::new(world.folder.path(), "team"), git_daemon(&world).0.replace("fleet", "team"));
    world.kubectl(&["create", "role", "team", "--verb=*", "--resource=configmaps"], "").ok();
    world
        .kubectl(
            &["create", "rolebinding", "team", "--role=team", &format!("--serviceaccount={}:team", world.namespace)],
            "",
        )
        .ok();
    let from_team = "sourceRef: {kind: GitRepository, name: team}";
    team.commit("Start", &[("team/inner.yaml", &kustomization("inner", from_team)), ("inner/a.yaml", &config("a", 1))]);
    team.push();
    let both = source("GitRepository", "team", &format!("url: '{url}', ref: {{branch: main}}"))
        + "---\n"
        + &kustomization("team", &format!("serviceAccountName: team, {from_team}"));
    world.push("Start", &[("cluster/team.yaml", &both)]);
    sync(&world).ok();
    assert_eq!(world.value("a"), "1");

    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: more}\n";
    let other = kustomization("other", &format!("serviceAccountName: admin, {from_team}"));
    team.commit("Too much", &[("inner/b.yaml", secret), ("team/other.yaml", &other), ("other/b.yaml", secret)]);
    team.push();
    sync(&world).exits(1).says("cannot patch resource \"secrets\"").says("cannot have other rights");
    team.commit("The root's name", &[("team/app.yaml", &kustomization("app", from_team))]);
    team.push();
    sync(&world).exits(1).says("uses a name twice");
    assert!(world.get("secrets", "more").is_null());
}

#[test]
fn a_suspended_child_waits_and_a_dependency_is_healthy_by_its_expression() {
    let world = World::new();
    let _crd = world.define_databases();
    let check = format!(
        "healthCheckExprs: [{{apiVersion: {}.example.com/v1, kind: Database, current: \"status.phase == 'Up'\"}}]",
        world.namespace
    );
    let web = |more: &str| kustomization("web", &format!("dependsOn: [{{name: db}}], {more}"));
    let db = world.database("main", 1);
    world.push(
        "Start",
        &[
            ("cluster/db.yaml", &kustomization("db", &check)),
            ("cluster/web.yaml", &web("")),
            ("db/a.yaml", &db),
            ("web/a.yaml", &config("web", 0)),
        ],
    );
    let (writes, _daemon) = (
        world.watch("configmaps"),
        world.start(world.daemon_command().args(["--layout", "Flux", "--path", "cluster"])),
    );
    let says = |child, words| until(words, || world.get("gitsyncs", child).text("status.message").contains(words));
    says("db", "status.phase == 'Up'");
    says("web", "waiting for GitSync");
    crate::support::api::send(
        "PATCH",
        &format!("{}/status", world.database_path("main")),
        &json!({"status": {"phase": "Up"}}),
    );
    writes.writes_up_to("web=0");

    world.commit("Suspend", &[("cluster/web.yaml", &web("suspend: true")), ("web/a.yaml", &config("web", 1))]);
    world.push("More", &[("web/a.yaml", &config("web", 2))]);
    says("web", "synced by hand");
    assert_eq!(world.value("web"), "0");
    world.push("Resume", &[("cluster/web.yaml", &web(""))]);
    assert_eq!(writes.writes_up_to("web=2"), ["web=0", "web=1", "web=2"]);
}

#[test]
fn nothing_is_deleted_by_a_new_name_or_by_being_left_alone() {
    let world = World::new();
    let site = Site::start(&world, false);
    site.publish(&world, "db", "1.0.0", &[("templates/a.yaml", &config("{{ .Release.Name }}", 1))]);
    let release = |name, more: &str| {
        let chart = "chart: {spec: {chart: db, sourceRef: {kind: HelmRepository, name: site}}}";
        object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, &format!("{chart}, {more}"))
    };
    let marked = |manifest: String, mark: &str| {
        manifest.replace(
            "metadata: {",
            &format!("metadata: {{annotations: {{kustomize.toolkit.fluxcd.io/{mark}: disabled}}, "),
        )
    };
    let site = source("HelmRepository", "site", &format!("url: '{}'", site.url));
    let push = |message, all: &[String]| {
        world.push(message, &[("cluster/all.yaml", &[all, std::slice::from_ref(&site)].concat().join("---\n"))])
    };
    let (web, db) = (kustomization("web", "prune: true"), kustomization("db", "prune: true"));
    world.commit("Files", &[("web/a.yaml", &config("web", 1)), ("db/a.yaml", &config("db", 1))]);
    push(
        "Start",
        &[web.clone(), db.clone(), release("frozen", ""), release("paused", ""), marked(release("kept", ""), "prune")],
    );
    sync(&world).ok();
    let events = world.watch("configmaps");

    let rest =
        [web.replace("name: web", "name: site"), marked(db, "reconcile"), marked(release("frozen", ""), "reconcile")];
    push("Rename, and leave alone", &[&rest[..], &[release("paused", "suspend: true")]].concat());
    world.plan(&[]).ok().hides("delete ConfigMap");
    sync(&world).ok();
    push("Drop what is suspended", &rest);
    world.push("Go on under the new name", &[("web/a.yaml", &config("web", 2))]);
    sync(&world).ok();
    events.writes_up_to("web=2");
    assert!(events.events().iter().all(|it| it["type"] != "DELETED"), "{:?}", events.events());
    assert!(world.get("gitsyncs", "web").is_null() && world.get("gitsyncs", "db").is_object());
}

#[test]
fn a_tree_keeps_its_order_wherever_the_daemon_is_killed() {
    let world = World::new();
    let commit = |count: u32| {
        let web =
            kustomization("web", &format!("dependsOn: [{{name: db}}], postBuild: {{substitute: {{a: '{count}'}}}}"));
        let (db, page) = (config("db", count), config("web", format!("${{a}} of {count}")));
        world.push("Change", &[("cluster/web.yaml", &web), ("db/a.yaml", &db), ("web/a.yaml", &page)]);
    };
    world.commit("Start", &[("cluster/db.yaml", &kustomization("db", ""))]);
    commit(0);
    sync(&world).ok();
    let writes = world.watch("configmaps");
    (1..=6).for_each(commit);
    for write in ["db=2", "web=3 of 3", "web=6 of 6"] {
        let _killed = crate::support::Daemon::start(&mut world.daemon_command());
        writes.writes_up_to(write);
    }
    let writes = writes.writes_up_to("web=6 of 6");
    let mut pages: Vec<_> = writes.iter().filter(|it| it.starts_with("web=")).cloned().collect();
    pages.dedup();
    assert_eq!(pages, (0..=6).map(|count| format!("web={count} of {count}")).collect::<Vec<_>>());
    let at = |write: String| writes.iter().position(|it| *it == write);
    assert!((0..=6).all(|count| at(format!("db={count}")) < at(format!("web={count} of {count}"))), "{writes:?}");
}

#[test]
fn a_name_that_nothing_has_is_rejected_so_that_its_correction_moves_up() {
    let world = World::new();
    world.secret("vars", json!({"password": "hunter2"}));
    let web = |needs: &str, vars: &str| {
        kustomization(
            "web",
            &format!("dependsOn: [{{name: {needs}}}], postBuild: {{substituteFrom: [{{kind: Secret, name: {vars}}}]}}"),
        )
    };
    let inner = kustomization("inner", "postBuild: {substitute: {passed: '${password}'}}");
    world.commit(
        "Files",
        &[("db/a.yaml", &config("db", 0)), ("web/inner.yaml", &inner), ("inner/a.yaml", &config("inner", "${passed}"))],
    );
    world.push("Start", &[("cluster/db.yaml", &kustomization("db", "")), ("cluster/web.yaml", &web("db", "vars"))]);
    world.plan(&["--layout", "Flux", "--path", "cluster"]).ok().hides("hunter2");
    sync(&world).ok();
    assert_eq!(world.value("inner"), "hunter2");
    world.kubectl(&["get", "gitsyncs,commitrecords", "-o", "json"], "").ok().hides("hunter2");
    for (count, typo, words) in [(1, web("bd", "vars"), "no Kustomization bd"), (2, web("db", "vras"), "has Secret")] {
        world.push("Typo", &[("cluster/web.yaml", &typo), ("web/a.yaml", &config("web", count))]);
        sync(&world).exits(1).says(words);
        world.push("Corrected", &[("cluster/web.yaml", &web("db", "vars"))]);
        sync(&world).ok();
        assert_eq!(world.value("web"), count.to_string());
    }
}

#[test]
fn a_child_that_lags_goes_by_each_commits_own_definition() {
    let world = World::new();
    let all = |children: &[(&str, &str)]| {
        children.iter().map(|(name, more)| kustomization(name, more)).collect::<Vec<_>>().join("---\n")
    };
    world.commit(
        "Files",
        &[("db/a.yaml", &config("db", 0)), ("web/a.yaml", &config("web", 0)), ("held/a.yaml", &config("held", 0))],
    );
    world.push("Start", &[("cluster/all.yaml", &all(&[("db", ""), ("web", "dependsOn: [{name: db}]"), ("held", "")]))]);
    sync(&world).ok();
    world.lockstep(&["suspend", "web"]).ok();
    let suspended = all(&[("db", ""), ("web", "dependsOn: [{name: db}]"), ("held", "suspend: true")]);
    world.push(
        "Change",
        &[("cluster/all.yaml", &suspended), ("web/a.yaml", &config("web", 1)), ("held/a.yaml", &config("held", 1))],
    );
    sync(&world).exits(3);
    world.commit("Drop all", &[("cluster/all.yaml", "# none\n")]);
    world.commit(
        "Back, with prune",
        &[("cluster/all.yaml", &all(&[("web", "prune: true")])), ("web/a.yaml", &config("other", 1))],
    );
    world.push("Drop again", &[("cluster/all.yaml", "# none\n")]);
    sync(&world).exits(3);
    assert!(world.get("gitsyncs", "db").is_null());
    world.lockstep(&["resume", "web"]).ok();
    sync(&world).ok();
    assert_eq!(["web", "other", "held"].map(|it| world.value(it)), ["1", "", "0"]);
}

#[test]
fn the_operation_of_a_child_that_a_commit_brings_runs_once_unasked() {
    let world = World::new();
    world.push("Start", &[("cluster/db.yaml", &db(1)), ("cluster/journal.yaml", JOURNAL), ("cluster/note.yaml", NOTE)]);
    sync(&world).ok();
    world.push(
        "Migrate",
        &[("cluster/job.yaml", &kustomization("job", "")), ("job/a.yaml", &note("name: migrate", "migrate"))],
    );
    world.plan(&[]).ok().hides("first sync halts");
    sync(&world).ok();
    assert_eq!(world.journal(), ["migrate"]);
}

#[test]
fn a_commit_that_a_parent_or_a_dependency_had_only_with_its_revert_is_never_applied() {
    let world = World::new();
    let children = [kustomization("db", ""), kustomization("web", "prune: true, dependsOn: [{name: db}]")];
    world.commit("Files", &[("db/a.yaml", &config("db", 0)), ("web/a.yaml", &config("web", 0))]);
    world.push("Start", &[("cluster/all.yaml", &children.join("---\n"))]);
    sync(&world).ok();
    let events = world.watch("configmaps");
    for (count, file, lags) in [(1, "cluster/b.yaml", false), (2, "db/b.yaml", false), (3, "cluster/b.yaml", true)] {
        if lags {
            world.lockstep(&["suspend", "web"]).ok();
        }
        let bad = world.push("Bad", &[(file, &config("Not_A_Name", 0)), ("web/a.yaml", &config("oops", 0))]);
        sync(&world).exits(1);
        world.repo.revert(&bad);
        world.push("Good", &[("web/a.yaml", &config("web", count))]);
        if lags {
            sync(&world).exits(3);
            world.lockstep(&["resume", "web"]).ok();
        }
        sync(&world).ok();
    }
    assert_eq!(events.writes_up_to("web=3").iter().filter(|it| it.starts_with("oops")).count(), 0);
    assert!(events.events().iter().all(|it| it["type"] != "DELETED"), "{:?}", events.events());
}

#[test]
fn an_object_that_moves_to_a_child_that_cannot_be_built_is_kept_until_that_is_fixed() {
    let world = World::new();
    let children = [kustomization("old", "prune: true"), kustomization("new", "prune: true")];
    let both = config("stays", 0) + "---\n" + &config("moves", 0);
    world.commit("Files", &[("old/a.yaml", &both), ("new/a.yaml", &config("new", 0))]);
    world.push("Start", &[("cluster/all.yaml", &children.join("---\n"))]);
    sync(&world).ok();
    let uid = world.get("configmaps", "moves").text("metadata.uid").to_string();
    let (stays, moves) = (config("stays", 0), config("moves", 0));
    let moved = [("old/a.yaml", &*stays), ("new/b.yaml", &moves), ("new/a.yaml", "a: [")];
    let bad = world.push("Move", &moved);
    sync(&world).exits(1).says("may be moving to GitSync new");
    world.repo.revert(&bad);
    world.repo.push();
    sync(&world).ok();
    world.push("Move again", &moved);
    sync(&world).exits(1);
    world.push("Corrected", &[("new/a.yaml", &config("new", 0))]);
    sync(&world).ok();
    assert_eq!(world.get("configmaps", "moves").text("metadata.uid"), uid);
}

#[test]
fn a_new_top_path_removes_the_children_that_it_lacks() {
    let world = World::new();
    let (web, more) = (kustomization("web", "prune: true"), kustomization("more", "prune: true"));
    world.commit("Files", &[("web/a.yaml", &config("web", 0)), ("more/a.yaml", &config("more", 0))]);
    world.push("Start", &[("cluster/web.yaml", &web), ("cluster/more.yaml", &more), ("less/web.yaml", &web)]);
    sync(&world).ok();
    world.sync_with(&["--layout", "Flux", "--path", "less"]).ok();
    assert!(world.get("gitsyncs", "more").is_null());
    assert_eq!(["web", "more"].map(|it| world.value(it)), ["0", ""]);
}

#[test]
fn a_misspelt_kind_removes_no_child_and_drift_that_cannot_be_repaired_is_told() {
    let world = World::new();
    world.secret("vars", json!({"colour": "red"}));
    let web = kustomization("web", "prune: true, postBuild: {substituteFrom: [{kind: Secret, name: vars}]}");
    world.push("Start", &[("cluster/web.yaml", &web), ("web/a.yaml", &config("web", "${colour}"))]);
    sync(&world).ok();
    world.push("Typo", &[("cluster/web.yaml", &web.replace("kind: Kustomization", "kind: Kustomisation"))]);
    sync(&world).exits(1).says("Check its spelling");
    assert_eq!(world.value("web"), "red");
    world.push("Corrected", &[("cluster/web.yaml", &web)]);
    sync(&world).ok();
    world.kubectl(&["patch", "secret", "vars", "-p", r#"{"stringData": {"colour": "blue"}}"#], "").ok();
    world.kubectl(&["delete", "configmap", "web"], "").ok();
    let _daemon = crate::support::Daemon::start(&mut world.daemon_command());
    until("the drift is told", || world.lockstep(&["status", "web"]).text.contains("only a commit repairs it"));
}
