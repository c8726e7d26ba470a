use super::*;
use crate::json::Json;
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
    let (mut listing, mut blobs) = (Listing::default(), Memory::default());
    for (name, content) in files {
        let id = Oid::hash_object(git2::ObjectType::Blob, content.as_ref()).unwrap();
        listing.files.insert(name.as_ref().into(), id);
        blobs.0.insert(id, content.as_ref().into());
    }
    Renderer::new("", "ns").parse(listing, &blobs).unwrap().assemble(Kinds::default())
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
    assert!(problem(&"[".repeat(100_000)).starts_with("a.yaml"));
    let bomb: String = (1..30).map(|i| format!("a{i}: &a{i} [{}]\n", format!("*a{},", i - 1).repeat(9))).collect();
    assert!(problem(&format!("a0: &a0 x\n{bomb}")).starts_with("a.yaml"));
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
    assert_eq!(generated(custom), format!("op-{}", crate::digest::Digest::of_text(covered).short()));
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
