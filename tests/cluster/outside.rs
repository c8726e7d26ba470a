//! What a build takes from beyond its folder: bases, files, charts, submodules and Jsonnet's imports.

use crate::remotes::git_daemon;
use crate::support::charts::{Age, Site, write};
use crate::support::manifests::*;
use crate::support::{Json, Repo, World};
use serde_json::json;
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn a_kustomization_takes_remote_bases_files_charts_and_encrypted_inputs() {
    let (world, age) = (World::new(), Age::new());
    let ((url, is_away), site, bases) =
        (git_daemon(&world), Site::start(&world, false), Repo::new(world.folder.path(), "bases"));
    for version in [1, 2] {
        bases.commit(
            "Base",
            &[("base/kustomization.yaml", "resources: [a.yaml]\n"), ("base/a.yaml", &config("base", version))],
        );
        bases.git(&["tag", &format!("v{version}")]);
    }
    bases.push();
    let random = config("random", "x{{ randAlphaNum 12 }}");
    site.publish(
        &world,
        "db",
        "1.0.0",
        &[("templates/a.yaml", &config("db", "{{ .Values.a }}")), ("templates/b.yaml", &random)],
    );
    write(world.folder.path(), &[("site/file.yaml", config("file", 1))]);
    world.secret("age", json!({"key": age.key}));
    let overlay = |tag: &str| {
        json!({
            "resources": [format!("{}//base?ref={tag}", url.replace("fleet", "bases")), format!("{}/file.yaml", site.url), "../common/a.yaml"],
            "helmCharts": [{"name": "db", "repo": site.url, "version": "1.0.0", "valuesInline": {"a": "inline"}}],
            "secretGenerator": [{"name": "made", "files": ["key.txt=../common/key.enc"]}],
            "patches": [{"path": "patch.yaml"}],
        })
        .to_string()
    };
    let (key, patch) = (age.encrypt("swordfish", "binary"), age.encrypt(&config("common", "hunter2"), "yaml"));
    world.push(
        "Start",
        &[
            ("app/kustomization.yaml", &overlay("v1")),
            ("app/patch.yaml", &patch),
            ("common/a.yaml", &config("common", 1)),
            ("common/key.enc", &key),
        ],
    );
    let flags = ["--path", "app", "--decryption-secret", "age"];
    world.plan(&flags).ok().hides("hunter2").hides("c3dvcmRmaXNo");
    world.sync_with(&flags).ok();
    assert_eq!(["base", "file", "db", "common"].map(|it| world.value(it)), ["1", "1", "inline", "hunter2"]);
    assert!(
        world
            .list("secrets")
            .iter()
            .any(|it| it["data"]["key.txt"] == "c3dvcmRmaXNo" && it.text("metadata.name").starts_with("made-"))
    );

    let (random, _daemon) = (world.value("random"), world.daemon());
    is_away.store(true, SeqCst);
    let last = world.push("A newer base", &[("app/kustomization.yaml", &overlay("v2"))]);
    world.await_phase("Applying", "cannot fetch git://");
    is_away.store(false, SeqCst);
    world.await_synced(&last);
    assert_eq!(
        (world.value("base"), world.value("random"), world.story()),
        ("2".into(), random, vec!["Applied A newer base".into()])
    );
}

#[test]
fn a_submodule_and_jsonnet_are_read_among_plain_manifests() {
    let world = World::new();
    let (url, team) = (git_daemon(&world).0, Repo::new(world.folder.path(), "team"));
    let point = |value: u32| {
        let commit = team.commit("Change", &[("a.yaml", &config("a", value))]);
        team.push();
        world.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},app/team")]);
    };
    std::fs::create_dir_all(world.repo.work.join("app/team")).unwrap();
    let program =
        "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'b'}, data: {value: importstr '../value.txt'}}";
    point(1);
    world.push(
        "Start",
        &[
            (".gitmodules", "[submodule \"team\"]\n\tpath = app/team\n\turl = ../team.git\n"),
            ("app/b.jsonnet", program),
            ("value.txt", "one"),
        ],
    );
    world.ask("sync", &["--repo", &url, "--path", "app"]).ok();
    point(2);
    world.commit("The submodule", &[]);
    world.push("The import", &[("value.txt", "two")]);
    world.ask("sync", &[]).ok();
    assert_eq!(
        (world.story(), [world.value("a"), world.value("b")]),
        (vec!["Applied The submodule".into(), "Applied The import".into()], ["2".into(), "two".into()])
    );
}

#[test]
fn no_file_of_this_machine_can_be_named() {
    let world = World::new();
    write(
        world.folder.path(),
        &[("private.yaml", config("private", "hunter2")), ("private/Chart.yaml", "name: a\nversion: 1.0.0\n".into())],
    );
    let (private, other) =
        (world.folder.path().join("private.yaml").display().to_string(), Repo::new(world.folder.path(), "other"));
    other.commit(
        "Private",
        &[("kustomization.yaml", "resources: [a.yaml]\n"), ("a.yaml", &config("private", "hunter2"))],
    );
    other.push();
    let chart = |spec: &str| {
        format!("apiVersion: lockstep.dev/v1alpha1\nkind: Chart\nmetadata: {{name: a}}\nspec: {{{spec}}}\n")
    };
    let generator =
        format!("apiVersion: builtin\nkind: ConfigMapGenerator\nmetadata: {{name: a}}\nfiles: [{private}]\n");
    let start = world.commit("Start", &[("chart/Chart.yaml", "name: a\nversion: 1.0.0\n"), ("app/.keep", "-")]);
    for (files, words) in [
        (
            vec![("app/a.jsonnet", format!("\nimportstr '{private}'"))],
            "app/a.jsonnet:2: jsonnet: the repository has no",
        ),
        (vec![("app/a.jsonnet", "importstr '../../private.yaml'".into())], "the repository has no"),
        (vec![("app/a.jsonnet", "std.extVar('HOME')".into())], "HOME"),
        (vec![("app/a.yaml", chart("repo: ../chart, valueFiles: [../../private.yaml]"))], "outside the repository"),
        (vec![("app/a.yaml", chart(&format!("repo: 'file://{private}', chart: a")))], "is no http"),
        (
            vec![("app/kustomization.yaml", format!("resources: ['file://{}//.']", other.url()))],
            "outside the repository",
        ),
        (
            vec![("app/kustomization.yaml", "helmGlobals: {chartHome: ../..}\nhelmCharts: [{name: private}]".into())],
            "outside the repository",
        ),
        (vec![("app/kustomization.yaml", "generators: [g.yaml]".into()), ("app/g.yaml", generator)], "security"),
    ] {
        world.repo.git(&["reset", "-q", "--hard", &start]);
        world.push("Reach out", &files.iter().map(|(name, text)| (*name, &**text)).collect::<Vec<_>>());
        world.plan(&["--path", "app"]).exits(1).says(words).hides("hunter2");
    }
}
