use super::assemble::Kinds;
use super::*;
use crate::model::{Json, Rendered};
use serde_json::{Value, json};

/// Files in memory, named by their content.
#[derive(Default)]
pub struct Memory(HashMap<Oid, Vec<u8>>);

impl Blobs for Memory {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        Ok(self.0.get(&id).cloned())
    }
}

pub fn render(files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Rendered {
    render_in("ns", files)
}

pub fn render_in(namespace: &str, files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Rendered {
    let (mut listing, mut blobs) = (Listing::default(), Memory::default());
    for (name, content) in files {
        let id = Oid::hash_object(git2::ObjectType::Blob, content.as_ref()).unwrap();
        listing.files.insert(name.as_ref().into(), id);
        blobs.0.insert(id, content.as_ref().into());
    }
    Renderer::new("", namespace).parse(listing, &blobs).unwrap().assemble(Kinds::default())
}

/// What a chart comes to while the repository of its dependency is away.
pub fn unbuilt_for_an_outage(files: crate::model::Files) -> Rendered {
    let problem = Problem::new("the chart repository is away", "").in_file("Chart.yaml", None);
    let build = crate::model::Build { is_outage: true, ..Default::default() };
    Rendered {
        files,
        problems: vec![problem],
        unbuilt: Some(Default::default()),
        is_built: true,
        build,
        ..Rendered::default()
    }
}

fn only(content: impl AsRef<[u8]>) -> Value {
    let rendered = render([("a.yaml", content)]);
    assert_eq!((rendered.problems.clone(), rendered.objects.len()), (vec![], 1));
    rendered.objects.values().map(|object| object.manifest()).next().unwrap()
}

fn problem(content: &str) -> String {
    render([("a.yaml", content)]).problems[0].to_string()
}

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    café\n    two\n";

#[test]
fn a_file_as_people_save_it_is_the_same_object() {
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{MAP}").encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
    let exported = MAP
        .replace("  name: a\n", "  name: a\n  uid: x\n  resourceVersion: '7'\n  creationTimestamp: null\n")
        + "status: {}\n";
    let texts = [format!("\u{feff}{MAP}"), MAP.replace('\n', "\r\n"), format!("# hi\n---\n---\n{MAP}...\n"), exported];
    let in_list = json!({"apiVersion": "v1", "kind": "List", "items": [only(MAP)]}).to_string();
    for variant in texts
        .into_iter()
        .chain([in_list])
        .map(String::into_bytes)
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        assert_eq!(only(&variant), only(MAP), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn scalars_are_those_of_kubectl() {
    let object =
        only("apiVersion: v1\nkind: X\nmetadata: {name: a}\nspec: {mode: 0644, big: 1_000, flag: yes, text: '0644'}\n");
    assert_eq!(object["spec"], json!({"mode": 420, "big": 1000, "flag": true, "text": "0644"}));
}

#[test]
fn what_cannot_be_read_is_a_problem_with_a_line() {
    assert_eq!(
        problem(&format!("{MAP}---\napiVersion: v1\nknid: Pod\nmetadata: {{name: b}}\n")),
        "a.yaml:10: this document has no kind"
    );
    assert!(problem(&format!("{MAP}data: {{}}\n")).starts_with("a.yaml:9: duplicate"));
    assert!(
        problem(&format!("{MAP}---\n{}", MAP.replace("two", "three")))
            .contains("also defined, differently, at a.yaml:10")
    );
    assert_eq!(problem(&"[".repeat(100_000)), "a.yaml:1: it is nested more than 100 levels deep");
    let bomb: String = (1..30).map(|i| format!("a{i}: &a{i} [{}]\n", format!("*a{},", i - 1).repeat(9))).collect();
    assert!(
        problem(&format!("a0: &a0 {}\n{bomb}", "x".repeat(1000))).contains("its anchors and aliases repeat more than")
    );
}

fn names(content: &str) -> Vec<String> {
    let rendered = render([("a.yaml", content)]);
    assert_eq!(rendered.problems, [], "{content}");
    rendered.objects.values().map(|it| format!("{} {}:{}", it.key.kind(), it.key.name(), it.origin.line)).collect()
}

#[test]
fn every_form_of_a_list_is_its_items() {
    let list = |kind: &str, items: &str| format!("apiVersion: v1\nkind: {kind}\nmetadata: {{}}\nitems: {items}\n");
    let map = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let within = |item: Value| json!({"apiVersion": "v1", "kind": "List", "items": [item]});
    ["[]", "null", "", "[null]"].iter().for_each(|items| assert_eq!(names(&list("List", items)), [""; 0]));
    assert_eq!(names(&list("ConfigMapList", "\n- metadata: {name: a}")), ["ConfigMap a:5"]);
    assert_eq!(names(&within(within(within(map("a")))).to_string()), ["ConfigMap a:1"]);
    assert_eq!(
        names(&format!("{:#}\n{} {}\n", map("a"), map("b"), map("c"))),
        ["ConfigMap a:1", "ConfigMap b:8", "ConfigMap c:9"]
    );
    assert_eq!(names("apiVersion: a/v1\nkind: AllowList\nmetadata: {name: a}\nitems:\n"), ["AllowList a:1"]);
    // A list that has lost its items may have been cut short.
    assert!(problem("apiVersion: v1\nkind: List\n").contains("no metadata.name"));
}

#[test]
fn an_export_loses_its_ties_and_keeps_its_digest() {
    let mut job = json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": "a", "ownerReferences": [{"uid": "gone"}]},
        "spec": {"selector": {"matchLabels": {"controller-uid": "u"}}},
    });
    let (written, digest) = (only(job.to_string()), crate::model::Digest::of(&job));
    assert_eq!(written.list("metadata.ownerReferences").len(), 1);
    job.set("metadata.uid", "u");
    let exported = render([("a.json", job.to_string())]).objects.values().next().unwrap().clone();
    assert_eq!(exported.body["metadata"], json!({"name": "a"}));
    assert_eq!(exported.body["spec"]["manualSelector"], true);
    assert_eq!(exported.digest, digest);
}

#[test]
fn what_may_hold_manifests_is_never_passed_over_in_silence() {
    let lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    let unread = [
        ("main.jsonnet", "{}"),
        ("app.cue", "a: 1"),
        ("web.yaml.j2", "{% include 'a' %}"),
        ("web.tpl", MAP),
        ("helmfile.yaml", "releases: []"),
        ("big.yaml", lfs),
        ("charts/a/Chart.yaml", "apiVersion: v2\nname: a"),
        ("base/kustomization.yaml", "resources: []"),
        ("base/Kustomization", "resources: []"),
        (".argocd-source.yaml", "kustomize: {}"),
        ("chart-1.0.0.tgz", ""),
    ];
    for (file, content) in unread {
        let problems = render([("a.yaml", MAP), (file, content)]).problems;
        assert!(matches!(&problems[..], [it] if it.to_string().starts_with(&format!("{file}: not read"))), "{file}");
        let excused = render([("a.yaml", MAP), (file, content), (".lockstepignore", &format!("# no\r\n/{file}\r\n"))]);
        assert!(excused.problems.is_empty() && excused.passed_over.contains_key(file), "{file}");
    }
    let harmless = [("README.md", MAP), ("LICENSE", "x"), ("a.yaml.bak", MAP), (".ci/a.cue", "x")];
    assert_eq!(render(harmless).problems, []);
    let inputs = [("values.yaml", "replicas: 3"), ("app.toml", "a = 1"), ("deploy.sh", MAP)];
    assert_eq!(render(harmless.into_iter().chain(inputs)).problems.len(), 3);
    assert_eq!(render(inputs.into_iter().chain([("a.yaml", MAP)])).problems, []);
    let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: a}\n";
    assert_eq!(render([("a/kustomization.yaml", flux)]).objects.len(), 1);
}

fn generated(spec: &str) -> String {
    let request = format!(
        "apiVersion: apps.kubeblocks.io/v1alpha1\nkind: OpsRequest\nmetadata: {{generateName: op-}}\nspec: {spec}\n"
    );
    only(request).name().into()
}

/// These names are in users' ledgers. If one changes, their finished operations run again.
#[test]
fn the_identity_of_a_request_is_fixed_for_good() {
    let custom =
        "{clusterName: shop, custom: {opsDefinitionName: backup, components: [{componentName: db, parameters: [
        {name: to, value: s3}, {name: key, valueFrom: {secretKeyRef: {name: auth, key: k}}}]}]}}";
    let covered = r#"["backup","shop",[["db",[["key","secret","auth","k"],["to","s3"]]]]]"#;
    assert_eq!(generated(custom), format!("op-{}", crate::model::Digest::of_text(covered).short()));
    assert_eq!(generated(custom), "op-1d60851351");
    assert_eq!(generated("{clusterName: shop, type: Restart, restart: [{componentName: db}]}"), "op-2b87b323c1");
    assert_eq!(
        generated("{clusterName: shop, type: Switchover, switchover: [{componentName: db, instanceName: db-1}]}"),
        "op-9487c1f3a2"
    );

    let respelt =
        "{clusterRef: shop, type: Custom, force: true, customSpec: {opsDefinitionRef: backup, components: [{name: db,
        parameters: [{name: key, valueFrom: {secretKeyRef: {key: k, name: auth}}}, {name: to, value: s3}]}]}}";
    assert_eq!(generated(respelt), generated(custom));
    for (from, to) in [("shop", "other"), ("backup", "restore"), ("db", "cache"), ("s3", "gcs"), ("auth", "other")] {
        assert_ne!(generated(&custom.replace(from, to)), generated(custom), "{from}");
    }
}
