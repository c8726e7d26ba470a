//! `validate`, `render` and `ops new`, with no cluster in reach.

use crate::support::manifests::*;
use crate::support::{Json, Outcome, project, read, run, web};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

fn lockstep(folder: &Path, arguments: &[&str]) -> Outcome {
    run(Command::new(crate::support::program()).args(arguments).current_dir(folder).env("KUBECONFIG", "/nowhere"), "")
}

fn with(files: &[(&str, &str)], arguments: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files.iter().map(|(name, content)| (folder.path().join(name), content)) {
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, content)).unwrap();
    }
    lockstep(folder.path(), arguments)
}

#[test]
fn the_examples_are_valid() {
    lockstep(&project("examples"), &["validate", "."]).ok().says("no problems").hides("warning");
}

#[test]
fn the_yaml_in_the_docs_is_valid() {
    let pages = std::fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([project("README.md")]).filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            with(&[("block.yaml", block)], &["validate", "block.yaml"]).ok();
        }
    }
}

#[test]
fn a_problem_names_its_file_and_line_and_an_absent_reference_only_warns() {
    let rollout = batches("Deployment", "web", "batchCount: 2", "");
    with(&[("r.yaml", &rollout), ("op.yaml", &note("op", "a"))], &["validate", "r.yaml", "op.yaml"])
        .ok()
        .says("no Deployment web")
        .says("no OpsDefinition");
    let typo = [("r.yaml", &*rollout.replace("batchCount", "batchCont"))];
    with(&typo, &["validate", "."]).exits(1).says("r.yaml:7").says("batchCont: unknown field");
    assert_eq!(with(&typo, &["validate", "r.yaml", "-o", "json"]).exits(1).json().at("problems.0.line"), 7);
    with(&[], &["validate", "missing"]).exits(1).says("cannot read missing");
    with(&[], &["validate"]).exits(2);
    with(&[], &["status"]).exits(1).says("no usable kubeconfig");
}

#[test]
fn validate_builds_each_overlay_and_chart_below_a_folder() {
    for head in ["", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"] {
        let validate = |patched: &str| {
            let overlay = format!("{head}resources: [../../base]\npatches: [{{path: patch.yaml}}]\n");
            let files = [
                ("base/kustomization.yaml", &*format!("{head}resources: [a.yaml]\n")),
                ("base/a.yaml", &config("a", 1)),
                ("overlays/test/kustomization.yaml", &overlay),
                ("overlays/test/patch.yaml", &config("a", 2)),
                ("overlays/prod/kustomization.yaml", &overlay),
                ("overlays/prod/patch.yaml", &config(patched, 3)),
                ("chart/Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0\n"),
                ("chart/templates/a.yaml", &config("{{ .Chart.Name }}", 4)),
                ("renovate.json", "{}"),
            ];
            with(&files, &["validate", "."])
        };
        validate("a").ok().says("built ./overlays/prod").hides("built ./base").says("3 objects, no problems");
        validate("typo").exits(1).says("typo").says("1 problem");
    }
}

#[test]
fn a_prefix_and_a_suffix_reach_our_own_references() {
    let base = ["redis", "component", "rollout", "seed"]
        .map(|it| read(&format!("examples/redis/{it}.yaml")))
        .join("---\n")
        .replace("    batchCount: 3\n", "    batchCount: 3\n  afterBatch: {opsDefinitionName: seed}\n");
    let module = crate::modules::base(1) + "---\n" + &crate::modules::module("app", "v1", 1, "", "");
    let switch = "apiVersion: lockstep.dev/v1alpha1\nkind: OpsRequest\nmetadata: {name: switch}
spec: {clusterName: shop, type: Switchover, switchover: [{componentName: redis, candidateName: redis-2}]}\n";
    let files = [
        ("base/kustomization.yaml", "resources: [all.yaml, module.yaml]\n"),
        ("base/all.yaml", &base),
        ("base/module.yaml", &module),
        ("a/kustomization.yaml", "resources: [../base, switch.yaml]\nnamePrefix: a-\n"),
        ("a/switch.yaml", switch),
        ("b/kustomization.yaml", "resources: [../base]\nnamePrefix: b-\n"),
        ("both/kustomization.yaml", "resources: [../a, ../b]\nnameSuffix: -x\n"),
    ];
    let objects = with(&files, &["render", "both", "-o", "json"]).ok().hides("warning").json();
    let all = |path: &str| {
        let mut found = objects.each("", path);
        found.retain(|it| !it.is_empty());
        found.sort();
        found
    };
    assert_eq!(all("spec.workloadRef.name"), ["a-redis-x", "b-redis-x"]);
    assert_eq!(all("spec.compatibilityRules.0.compDefs.0"), ["a-redis-x", "b-redis-x"]);
    assert_eq!(all("spec.afterBatch.opsDefinitionName"), ["a-seed-x", "b-seed-x"]);
    assert_eq!(all("spec.custom.opsDefinitionName"), ["a-seed-x", "b-seed-x"]);
    assert_eq!(all("spec.baseDeploymentName"), ["a", "b"].map(|it| format!("{it}-dynamic-stock-deployment-x")));
    assert_eq!(all("spec.switchover.0.candidateName"), ["a-redis-x-2"]);
}

#[test]
fn a_build_names_what_it_cannot_read() {
    let lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    let made = ("kustomization.yaml", "configMapGenerator: [{name: a, files: [seed.sql]}]\n");
    with(&[made, ("seed.sql", "select 1"), ("logo.bin", lfs)], &["validate", "."]).ok();
    with(&[made, ("seed.sql", lfs)], &["validate", "."]).exits(1).says("seed.sql: not read").says("LFS");
    with(&[made, ("seed.sql", ""), (".argocd-source.yaml", "a: b")], &["validate", "."]).exits(1).says("overrides");
}

#[test]
fn a_tool_reaches_no_server_on_loopback_and_its_folder_is_private() {
    let visits = Arc::new(AtomicUsize::new(0));
    let count = visits.clone();
    let url = web::serve(move |_, _| (count.fetch_add(1, SeqCst), "{}").1);
    let patch = format!("apiVersion: builtin\nkind: PatchTransformer\nmetadata: {{name: a}}\npath: {url}/patch\n");
    with(&[("kustomization.yaml", "transformers: [t.yaml]\n"), ("t.yaml", &patch)], &["validate", "."]).exits(1);
    assert_eq!(visits.load(SeqCst), 0);

    let folder = tempfile::tempdir().unwrap();
    let stand_in = "#!/bin/sh\necho \"mode $(/usr/bin/stat -c %a .)\" >&2; exit 1\n";
    let script = "touch kustomization.yaml; cat >kustomize; chmod +x kustomize; PATH=$PWD \"$0\" validate .";
    let mut shell = Command::new("sh");
    run(shell.args(["-c", script, &crate::support::program()]).current_dir(&folder), stand_in).says("mode 700");
}

#[test]
fn render_prints_what_reads_back_the_same_and_no_secret() {
    let files = [
        ("a.yaml", &*config("a", "yes")),
        (
            "b.json",
            r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}, "stringData": {"k": "hunter2"}}"#,
        ),
        ("notes.txt", ""),
    ];
    let objects =
        with(&files, &["render", ".", "-o", "json"]).ok().says("passed over ./notes.txt").hides("hunter2").json();
    assert_eq!(objects.each("", "metadata.name"), ["a", "b"]);
    let printed = with(&files, &["render", "."]).ok().stdout;
    assert_eq!(with(&[("all.yaml", &printed)], &["render", "all.yaml", "-o", "json"]).ok().json(), objects);
}

#[test]
fn a_new_request_is_valid_and_uniquely_named() {
    let new = |set: &str| {
        with(
            &[("note.yaml", NOTE)],
            &["ops", "new", "note", "-f", ".", "--cluster", "shop", "--component", "db", "--set", set],
        )
    };
    let texts = ["yes", "0644", "1_000", "a: b\n# c"];
    let requests: Vec<_> = texts.iter().map(|text| new(&format!("text={text}")).ok().stdout).collect();
    let objects =
        with(&[("a.yaml", &requests.join("---\n")), ("note.yaml", NOTE)], &["render", ".", "-o", "json"]).ok().json();
    assert_eq!(objects.each("", "spec.custom.components.0.parameters.0.value")[..4], texts);
    new("txet=a").exits(1).says("Did you mean text?");
    with(&[], &["ops", "new", "unseen", "--cluster", "shop", "--component", "db"]).ok().says("not checked");
}

#[test]
fn import_carries_over_what_it_can_and_names_the_rest() {
    let file = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: shop}\nspec:\n  project: default
  source: {repoURL: 'https://example.com/a.git', targetRevision: main, path: chart, helm: {valueFiles: [prod.yaml], values: 'a: 1', skipCrds: true}}
  destination: {server: 'https://other.example.com', namespace: shop}
  syncPolicy: {automated: {prune: true}, syncOptions: [CreateNamespace=true, Validate=false]}
  ignoreDifferences: [{group: apps, kind: Deployment, jsonPointers: [/spec/replicas], jqPathExpressions: [.a]}]\n---
apiVersion: source.toolkit.fluxcd.io/v1\nkind: GitRepository\nmetadata: {name: fleet}
spec: {url: 'ssh://git@example.com/a', interval: 5m, ref: {tag: v1}, secretRef: {name: key}}\n---
apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: apps}
spec: {sourceRef: {kind: GitRepository, name: fleet}, path: ./apps, prune: true, interval: 10m, dependsOn: [{name: infra}], postBuild: {substitute: {a: b}}}\n";
    let mut imported = with(&[("a.yaml", file)], &["import", "a.yaml"]).exits(1).hides("project");
    for left in [
        "skipCrds",
        "destination.server",
        "Validate=false",
        "jqPathExpressions",
        "apps: not carried over: spec.postBuild.substitute.a",
    ] {
        imported = imported.says(left);
    }
    let objects = with(&[("a.yaml", &imported.stdout)], &["render", "a.yaml", "-o", "json"]).ok().json();
    let argo = serde_json::json!({
        "repo": "https://example.com/a.git", "branch": "main", "path": "chart", "targetNamespace": "shop", "createNamespace": true, "selfHeal": false,
        "helm": {"valueFiles": ["prod.yaml"], "values": {"a": 1}}, "ignoreDifferences": [{"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]}],
    });
    let flux = serde_json::json!({"repo": "ssh://git@example.com/a", "upTo": "v1", "path": "./apps", "pollSeconds": 300, "secretRef": {"name": "key"}, "dependsOn": [{"name": "infra"}]});
    assert_eq!((objects.at("0.spec"), objects.at("1.spec")), (&argo, &flux));
    let same = file
        .replace(", skipCrds: true", "")
        .replace("other.example.com", "kubernetes.default.svc")
        .replace(", postBuild: {substitute: {a: b}}", "");
    with(&[("a.yaml", &same)], &["import", "a.yaml"]).ok().says("Validate=false");
    let simple = |revision: &str| {
        let source = format!("source: {{repoURL: 'https://example.com/a.git', targetRevision: '{revision}', path: a}}");
        let head = file.split("  source:").next().unwrap();
        with(&[("a.yaml", &format!("{head}  {source}\n  syncPolicy: {{automated: {{}}}}\n"))], &["import", "a.yaml"])
            .ok()
    };
    assert!(simple("main").text == simple("main").stdout, "it says nothing beside the GitSync");
    simple("1.28").says("branch: ").says("if it is a tag");
    simple("v1.28.0").says("upTo: v1.28.0");
    with(&[("a.yaml", &config("a", 1))], &["import", "a.yaml"]).exits(1).says("no Argo CD Application");
}

#[test]
fn a_request_that_is_an_edit_names_the_file_the_field_and_the_value() {
    let folder = tempfile::TempDir::new().unwrap();
    for name in ["postgres.yaml", "parameters.yaml", "component.yaml", "backup.yaml"] {
        std::fs::copy(crate::support::project("examples/postgres").join(name), folder.path().join(name)).unwrap();
    }
    let set = |field: &str, value: &str| format!("In ./postgres.yaml, set {field} of StatefulSet postgres to {value}.");
    let of = "componentName: postgres";
    for (kind, spec, advice) in [
        (
            "HorizontalScaling",
            format!("horizontalScaling: [{{{of}, scaleOut: {{replicaChanges: 2}}}}]"),
            set("spec.replicas", "5"),
        ),
        ("Stop", String::new(), set("spec.replicas", "0")),
        ("Start", String::new(), set("spec.replicas", "the count that it had")),
        (
            "VerticalScaling",
            format!("verticalScaling: [{{{of}, limits: {{cpu: 2}}}}]"),
            set("spec.template.spec.containers[0].resources", "{limits: {cpu: 2}}"),
        ),
        (
            "Upgrade",
            format!("upgrade: {{components: [{{{of}, serviceVersion: 15.14.0}}]}}"),
            set("the annotation lockstep.dev/service-version", "\"15.14.0\""),
        ),
        (
            "VolumeExpansion",
            format!("volumeExpansion: [{{{of}, volumeClaimTemplates: [{{name: data, storage: 30Gi}}]}}]"),
            set("spec.volumeClaimTemplates[0].spec.resources.requests.storage", "30Gi"),
        ),
        (
            "Reconfiguring",
            format!("reconfigures: [{{{of}, parameters: [{{key: shared_buffers, value: 1GB}}]}}]"),
            "In ./parameters.yaml, set shared_buffers to 1GB under data.startup.conf of ConfigMap postgres-startup."
                .into(),
        ),
    ] {
        let head = "apiVersion: operations.kubeblocks.io/v1alpha1\nkind: OpsRequest\nmetadata: {name: a}\nspec:\n  clusterName: shop";
        std::fs::write(folder.path().join("request.yaml"), format!("{head}\n  type: {kind}\n  {spec}\n")).unwrap();
        let mut validate = std::process::Command::new(crate::support::program());
        validate.args(["validate", "."]).current_dir(folder.path()).env("KUBECONFIG", "/dev/null");
        crate::support::run(&mut validate, "").exits(1).says("request.yaml:6").says(&advice);
    }
}

#[test]
fn each_link_in_the_docs_leads_somewhere() {
    let pages = std::fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let mut broken = Vec::new();
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(project)).filter(|it| it.extension().unwrap() == "md") {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let has =
                |wanted: regex::Match| text.lines().any(|it| it.starts_with('#') && anchor(it) == wanted.as_str());
            broken.extend(
                (!target.exists() || !found.get(2).is_none_or(has))
                    .then(|| format!("{}: {}", page.display(), &found[0])),
            );
        }
    }
    assert_eq!(broken, [""; 0]);
}
