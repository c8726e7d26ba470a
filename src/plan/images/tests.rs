use super::*;
use crate::source::render::tests::render;

const DEFINITIONS: &str = "apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata: {name: redis-7}
spec:
  lifecycleActions:
    memberLeave: {exec: {image: own-leave, command: [a]}}
    switchover: {withCandidate: {image: own-switch, exec: {command: [a]}}}
---
apiVersion: apps.kubeblocks.io/v1alpha1
kind: ComponentVersion
metadata: {name: redis}
spec:
  compatibilityRules:
    - {compDefs: [redis-], releases: [a, b]}
    - {compDefs: ['^re.is-7$'], releases: [b2, c]}
    - {compDefs: [redis-8], releases: [z, z9]}
  releases:
    - {name: a, serviceVersion: 7.2.4, images: {db: 'db:a', init: 'init:a', MEMBERLEAVE: 'leave:a', swichover: typo}}
    - {name: b, serviceVersion: 7.10.0, images: {db: 'db:b', init: 'init:b'}}
    - {name: b2, serviceVersion: 7.10.0, images: {db: 'db:b2', DB: wrong-case}}
    - {name: c, serviceVersion: 7.9.0-rc.1, images: {db: 'db:c'}}
    - {name: z, serviceVersion: 7.2.4, images: {db: incompatible}}
    - {name: z9, serviceVersion: 8.0.0, images: {db: incompatible}}
";

fn workload(definition: &str, version: &str) -> Arc<Object> {
    let set = format!(
        "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {{name: db, annotations: {{{DEFINITION}: {definition}, {SERVICE_VERSION}: '{version}'}}}}
spec: {{template: {{spec: {{initContainers: [{{name: init}}], containers: [{{name: db, image: written}}, {{name: side, image: own}}]}}}}}}"
    );
    render([("a.yaml", DEFINITIONS), ("b.yaml", &set)])
        .objects
        .values()
        .find(|it| it.key.is_workload())
        .unwrap()
        .clone()
}

fn images(workload: &Object) -> Vec<String> {
    let pod = workload.body.at("spec.template");
    let definition: ComponentDefinitionSpec =
        workload.component.as_ref().unwrap().definition.as_ref().unwrap().spec().unwrap();
    let containers =
        pod.list("spec.initContainers").iter().chain(pod.list("spec.containers")).map(|it| it.text("image").into());
    containers
        .chain(definition.lifecycle_actions.iter().map(|(name, action)| action_image(pod, name, action)))
        .collect()
}

#[test]
fn rules_come_first_then_the_version_or_the_highest() {
    assert_eq!(images(&workload("redis-7", "v7.2.4")), ["init:a", "db:a", "own", "leave:a", "own-switch"]);
    assert_eq!(images(&workload("redis", "")), ["init:b", "db:b2", "own", "own-leave", "own-switch"]);
    assert_eq!(images(&workload("redis-7", "7.9"))[1], "db:c");
    for version in ["8.0.0", "7.9.0-rc.2", "7.2"] {
        assert_eq!(workload("redis-7", version).flaws[0].hint, "Its releases are of 7.2.4, 7.9.0-rc.1, 7.10.0.");
    }
}

#[test]
fn a_key_that_matches_nothing_is_named_with_the_nearest() {
    let (old, new) = (workload("redis-7", "7.2.4"), workload("redis-7", "7.10.0"));
    assert_eq!(
        old.warnings,
        ["the image swichover of release a is for no container or action. Did you mean switchover?"]
    );
    assert!(new.warnings[0].ends_with("Did you mean db?"));
    let changes = new.component.as_ref().unwrap().describe_images(old.component.as_deref());
    assert_eq!(changes, ["db: db:a → db:b2 (release b2)", "init: init:a → init:b (release b)"]);
}
