use super::desired::Desired;
use super::diff::diff;
use super::step::Step;
use super::*;
use crate::source::render::tests::render;
use crate::state::Pins;
use std::collections::HashMap;

fn object(kind: &str, name: &str, wave: i32, spec: &str) -> String {
    let version = match kind {
        "Deployment" => "apps/v1",
        "OpsRequest" | "BatchRollout" => api::API_VERSION,
        _ => "v1",
    };
    format!(
        "apiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}, annotations: {{lockstep.dev/sync-wave: '{wave}'}}}}\nspec: {spec}\n"
    )
}

fn desired(documents: &[String]) -> Desired {
    let files = documents.iter().enumerate().map(|(i, document)| (format!("{i}.yaml"), document));
    Desired::of(&Pins::default(), Arc::new(render(files)), &HashMap::new())
}

fn titles(before: &[String], after: &[String]) -> Vec<String> {
    let (previous, wanted, mut inventory) = (desired(before), desired(after), Inventory::new());
    previous.objects.values().for_each(|object| inventory.entry(object.key.clone()).or_default().settle(object));
    let no_limit = BTreeSet::new();
    let input = Input::new(&inventory, &previous.objects, &wanted, &no_limit, usize::MAX);
    plan(&input, &Facts::default()).steps.iter().map(Step::title).collect()
}

#[test]
fn each_wave_applies_rolls_waits_and_operates_and_pruning_comes_last() {
    let web = |version| object("Deployment", "web", 0, &format!("{{template: {{version: {version}}}}}"));
    let rollout = object("BatchRollout", "web", 0, "{workloadRef: {kind: Deployment, name: web}}");
    let restart =
        |name, wave| object("OpsRequest", name, wave, "{clusterName: a, type: Restart, restart: [{componentName: b}]}");
    let before = [web(1), rollout.clone(), object("Service", "old", 0, "{}")];
    let after =
        [restart("z", 0), restart("a", 0), restart("early", -1), web(2), rollout, object("Service", "new", 0, "{}")];
    let expected = [
        "run OpsRequest ns/early",
        "apply Service ns/new",
        "roll out Deployment ns/web",
        "wait for Deployment ns/web",
        "run OpsRequest ns/z",
        "run OpsRequest ns/a",
        "prune Service ns/old",
    ];
    assert_eq!(titles(&before, &after), expected);
    assert_eq!(titles(&[], &before), ["apply 3 objects", "wait for Deployment ns/web"]);
    assert_eq!(titles(&before, &before), [""; 0]);
    assert_eq!(titles(&before, &["a: [".into()]), [""; 0]);
}

#[test]
fn a_decrypted_value_shows_in_no_label_or_annotation() {
    let manifest =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, labels: {a: hunter1}, annotations: {b: hunter2}}\n";
    let object = Object::clone(desired(&[manifest.into()]).objects.values().next().unwrap());
    let decrypted = Object { is_decrypted: true, ..object.clone() };
    for told in [
        diff(None, &decrypted),
        diff(Some(&decrypted), &object.renamed("b")),
        diff(Some(&object), &decrypted.renamed("b")),
    ] {
        assert!(told.contains("name: ") && !told.contains("hunter"), "{told}");
    }
}

#[test]
fn a_way_back_from_a_template_that_was_sent_goes_in_batches_too() {
    let rollout = object("BatchRollout", "web", 0, "{workloadRef: {kind: Deployment, name: web}}");
    let [old, new] = [1, 2].map(|it| {
        desired(&[object("Deployment", "web", 0, &format!("{{template: {{version: {it}}}}}")), rollout.clone()])
    });
    let (mut inventory, all, key) = (Inventory::new(), BTreeSet::new(), Key::new("apps", "Deployment", "ns", "web"));
    old.objects.values().for_each(|object| inventory.entry(object.key.clone()).or_default().settle(object));
    // The second plan is a successor's, after the way back has begun.
    for sent in [&new, &old] {
        inventory.get_mut(&key).unwrap().note_sending(&sent.objects[&key]);
        let steps = plan(&Input::new(&inventory, &old.objects, &old, &all, 0), &Facts::default()).steps;
        assert_eq!(steps[0].title(), "roll out Deployment ns/web");
    }
}
