//! Kustomize, Helm and SOPS, through the real programs.

use crate::support::manifests::*;
use crate::support::{Json, World, run};
use serde_json::json;
use std::process::Command;

#[test]
fn an_overlay_follows_its_base_and_nothing_outside_the_repository() {
    let overlay =
        "resources: [../base]\nnamePrefix: prod-\nconfigMapGenerator: [{name: made, files: [value=value.txt]}]\n";
    let world = World::new();
    let base = [("base/kustomization.yaml", "resources: [a.yaml]\n"), ("base/a.yaml", &*config("a", 1))];
    world.push("Start", &[&base[..], &[("prod/kustomization.yaml", overlay), ("prod/value.txt", "text")]].concat());
    world.sync_with(&["--path", "prod"]).ok();
    world.commit("Elsewhere", &[("other/b.yaml", "b: [")]);
    world.commit("A typo in the base", &[("base/a.yaml", "a: [")]);
    world.commit("Between", &[("prod/value.txt", "more")]);
    let good = world.push("Corrected", &[("base/a.yaml", &config("a", 2))]);
    world.sync().ok();
    assert_eq!(
        world.story(),
        ["Rejected A typo in the base", "Applied A typo in the base", "Applied Between", "Applied Corrected"]
    );
    assert_eq!(
        (world.value("prod-a"), world.get("configmaps", "prod-a").at("metadata.annotations")),
        ("2".into(), &json!(null))
    );
    assert_eq!(
        world.list("configmaps").iter().filter(|it| it.text("metadata.name").starts_with("prod-made-")).count(),
        1
    );
    let rendered =
        world.lockstep(&["render", "-o", "json", world.repo.work.join("prod").to_str().unwrap()]).ok().json();
    assert_eq!(rendered.text("0.metadata.name"), "prod-a");

    let outside = world.folder.path().join("outside.yaml");
    std::fs::write(&outside, config("outside", 1)).unwrap();
    let plugin = "apiVersion: a/v1\nkind: Run\nmetadata: {name: a, annotations: {config.kubernetes.io/function: 'exec: {path: /bin/true}'}}\n";
    for (files, cause) in [
        (vec![("base/a.yaml", &*config("a", 3).replace("\ndata:", "\ndta:"))], "base/a.yaml:5"),
        (vec![("base/kustomization.yaml", "resources: [../../outside.yaml]\n")], "outside the repository"),
        (
            vec![("base/kustomization.yaml", &*format!("Resources: [{}]\n", outside.display()))],
            "outside the repository",
        ),
        (vec![("base/kustomization.yaml", "generators: [run.yaml]\n"), ("base/run.yaml", plugin)], "plugins disabled"),
    ] {
        world.repo.git(&["reset", "-q", "--hard", &good]);
        world.push("Bad", &files);
        world.sync().exits(1).says(cause);
    }
    world.repo.git(&["reset", "-q", "--hard", &good]);
    std::os::unix::fs::symlink(&outside, world.repo.work.join("base/link.yaml")).unwrap();
    world.push("A link", &[("base/kustomization.yaml", "resources: [link.yaml]\n")]);
    world.sync().exits(1).says("base/link.yaml").says("outside the repository");
}

#[test]
fn a_plain_folder_can_become_a_kustomization_and_plain_again() {
    let world = World::new();
    (0..8).for_each(|i| drop(world.commit("More", &[(&format!("c{i}.yaml"), &config(&format!("c{i}"), 1))])));
    world.repo.push();
    world.sync().ok();
    let resources: Vec<_> = (0..8).map(|i| format!("c{i}.yaml")).collect();
    let kustomization = json!({"resources": resources, "commonAnnotations": {"built": "yes"}}).to_string();
    world.commit("Edit", &[("c0.yaml", &config("c0", 2))]);
    world.commit("Build", &[("kustomization.yaml", &kustomization)]);
    world.push("Plain", &[("kustomization.yaml", "")]);
    world.sync().ok();
    let changed = |record: &serde_json::Value| record.list("changes").len();
    assert_eq!(world.records().iter().map(changed).collect::<Vec<_>>(), [8, 1, 8, 8]);
}

#[test]
fn a_chart_gets_values_a_release_name_dependencies_and_the_clusters_kinds() {
    let named = |name: &str, value: &str| config(&format!("{{{{ .Release.Name }}}}-{name}"), value);
    let world = World::new();
    let good = world.push("Start", &[
        ("chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]\n"),
        ("chart/values.yaml", "a: default\nb: default\nc: default\n"),
        ("chart/templates/a.yaml", &named("a", "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Capabilities.APIVersions.Has `lockstep.dev/v1alpha1/GitSync` }}")),
        ("lib/Chart.yaml", "apiVersion: v2\nname: lib\nversion: 1.0.0\n"),
        ("lib/templates/b.yaml", &named("b", "{{ .Release.Namespace }}")),
        ("envs/prod.yaml", "b: prod\nc: prod\n"),
    ]);
    world.sync_with(&["--path", "chart", "--values", "../envs/prod.yaml"]).ok();
    assert_eq!(
        (world.value("app-a"), world.value("app-b")),
        ("default prod prod true".into(), world.namespace.clone())
    );
    world.patch("gitsyncs", "app", json!({"spec": {"helm": {"releaseName": "shop", "values": {"c": "inline"}}}}));
    world.sync().ok();
    assert_eq!((world.value("shop-a"), world.value("app-a")), ("default prod inline true".into(), String::new()));

    world.push("Bad", &[("chart/templates/c.yaml", "# one\n{{ .Values.no.such }}\n")]);
    world.sync().exits(1).says("chart/templates/c.yaml:2");
    world.repo.git(&["reset", "-q", "--hard", &good]);
    world.push("Values only", &[("envs/prod.yaml", "b: new\n")]);
    world.sync().ok();
    assert_eq!(world.value("shop-a"), "default new inline true");
}

#[test]
fn sops_decrypts_in_memory_and_shows_nothing() {
    let world = World::new();
    let key = run(&mut Command::new("age-keygen"), "").ok().stdout;
    let recipient = key.split_once("public key: ").unwrap().1.lines().next().unwrap();
    let encrypt = |plain: &str, only: &str| {
        let flags = [
            "--encrypt",
            "--age",
            recipient,
            "--encrypted-regex",
            only,
            "--input-type",
            "yaml",
            "--output-type",
            "yaml",
            "/dev/stdin",
        ];
        run(Command::new("sops").args(flags).env("SOPS_DISABLE_VERSION_CHECK", "1"), plain).ok().stdout
    };
    let secret = |value| {
        encrypt(
            &format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{k: {value}}}\n"),
            "^(data|stringData)$",
        )
    };
    world.push("Plain", &[("s.yaml", &secret("hunter1")), ("map.yaml", &encrypt(&config("map", "hunter2"), "^data$"))]);
    world.sync().exits(1).says("s.yaml: cannot decrypt it").says("decryption.secretRef");
    world.kubectl(&["create", "secret", "generic", "age", "--from-file=identity.agekey=/dev/stdin"], &key).ok();
    world.patch("gitsyncs", "app", json!({"spec": {"decryption": {"secretRef": {"name": "age"}}}}));
    world.sync().ok();
    assert_eq!((world.get("secrets", "s").text("data.k"), &*world.value("map")), ("aHVudGVyMQ==", "hunter2"));

    world.push(
        "Kustomized",
        &[("kustomization.yaml", "resources: [s.yaml]\nlabels: [{pairs: {a: b}}]\n"), ("s.yaml", &secret("hunter3"))],
    );
    world.plan(&[]).ok().says("(secret, changed)").hides("hunter");
    world.sync().ok();
    assert_eq!(world.get("secrets", "s").text("data.k"), "aHVudGVyMw==");
    let template = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: {{ .Values.k }} }\n";
    let chart = [
        ("kustomization.yaml", ""),
        ("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0\n"),
        ("templates/s.yaml", template),
    ];
    world.push("A chart", &[&chart[..], &[("secrets.yaml", &encrypt("k: hunter4\n", "^k$"))]].concat());
    world.sync_with(&["--values", "secrets.yaml"]).ok();
    assert_eq!(world.get("secrets", "s").text("data.k"), "aHVudGVyNA==");
    world.kubectl(&["get", "gitsyncs,commitrecords", "-o", "json"], "").ok().hides("hunter").hides("aHVudGVy");
    run(Command::new("grep").args(["-rl", "hunter"]).arg(world.folder.path()), "").exits(1);
}

#[test]
fn files_as_people_save_them_are_what_kubectl_reads() {
    let plain = "# A comment before the first document\n---\napiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  labels: &labels {app: a}
  annotations:\n    <<: *labels\n    note: café ünï\n    !!merge <<: {more: b}\n    text: |\n      one\n      two\nspec:\n  hostNetwork: no\n  enableServiceLinks: yes
  terminationGracePeriodSeconds: 1_0\n  priority: 0x10\n  volumes: [{name: a, secret: {secretName: a, defaultMode: 0744}}]\n---\n# Nothing here\n---\n";
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
    let texts = [plain.into(), format!("\u{feff}{plain}"), plain.replace('\n', "\r\n"), plain.trim_end().into()]
        .map(String::into_bytes);
    let world = World::new();
    for bytes in texts.into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        let file = world.folder.path().join("a.yaml");
        std::fs::write(&file, bytes).unwrap();
        let oracle = world
            .kubectl(
                &["create", "--dry-run=client", "--validate=false", "-o", "json", "-f", file.to_str().unwrap()],
                "",
            )
            .ok()
            .json();
        assert_eq!(world.lockstep(&["render", "a.yaml", "-o", "json"]).ok().json(), json!([oracle]));
    }
}
