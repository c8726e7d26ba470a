//! `restart-on-change`: the ConfigMaps and Secrets that a workload follows.
//!
//! Their digest goes into its pod template. A change to them is then a rollout like any other, with its batches, its
//! fixes and its way back.

use crate::model::{Digest, Flaw, Json, Key, Object, Objects, RECONFIGURE, View, of_kind, pod};
use crate::state::Entry;
use serde_json::{Value, json};
use std::sync::Arc;

const FOLLOWS: &str = "lockstep.dev/restart-on-change";
const CONFIG_DIGEST: &str = "lockstep.dev/config-digest";
pub(super) const SECRET_DIGEST: &str = "lockstep.dev/secret-digest";
const KINDS: [&str; 3] = ["StatefulSet", "Deployment", "DaemonSet"];

fn reloads(workload: &Object) -> bool {
    workload.body.annotation(FOLLOWS) == Some("reload")
}

fn follows(workload: &Object) -> bool {
    matches!(workload.body.annotation(FOLLOWS), Some("true" | "reload"))
}

fn named(workload: &Key, pod_spec: &Value) -> Vec<Key> {
    let mut spec = pod_spec.clone();
    // The kubelet reads these, and no process in the pod does.
    spec.unset("imagePullSecrets");
    let named = pod::references(&spec).into_iter().filter(|(kind, _)| matches!(*kind, "ConfigMap" | "Secret"));
    named.map(|(kind, name)| workload.sibling("", kind, name)).collect()
}

fn used<'a>(workload: &Key, pod_spec: &Value, objects: &'a Objects) -> Vec<&'a Arc<Object>> {
    named(workload, pod_spec).iter().filter_map(|key| objects.get(key)).filter(|it| it.hook.is_empty()).collect()
}

/// Kubernetes updates a file in a running container only if its whole volume is mounted.
pub fn is_updated_in_place(mount: &Value) -> bool {
    mount.text("subPath").is_empty() && mount.text("subPathExpr").is_empty()
}

/// The pod spec in two: what a running pod never sees change, and the volumes that it does.
fn split(pod_spec: &Value) -> (Value, Value) {
    let containers = pod_spec.list("initContainers").iter().chain(pod_spec.list("containers"));
    let pod = json!({"spec": pod_spec});
    let is_live = |volume: &&Value| {
        let is_it = |mount: &&Value| mount["name"] == volume["name"];
        containers.clone().flat_map(|it| it.as_container().mounts()).filter(is_it).all(is_updated_in_place)
            && pod::containers(&pod).flat_map(|it| it.as_container().mounts()).any(|it| is_it(&it))
    };
    let (live, fixed): (Vec<_>, Vec<_>) = pod_spec.list("volumes").iter().partition(is_live);
    let mut rest = pod_spec.clone();
    rest.set("volumes", json!(fixed));
    (rest, json!({"volumes": live}))
}

fn content<'a>(objects: impl Iterator<Item = &'a Arc<Object>>) -> Option<Digest> {
    let all: Vec<_> =
        objects.map(|it| json!([it.key, it.body["data"], it.body["binaryData"], it.body["stringData"]])).collect();
    (!all.is_empty()).then(|| Digest::of(&all.into()))
}

/// All that it follows, by a restart or by a reload.
pub fn followed<'a>(workload: &Object, objects: &'a Objects) -> Vec<&'a Arc<Object>> {
    if follows(workload) { used(&workload.key, workload.body.as_workload().pod_spec(), objects) } else { Vec::new() }
}

/// What the commit changes of that, as it was before.
pub fn followed_before<'a>(workload: &Key, previous: &'a Objects, wanted: &Objects) -> Vec<&'a Arc<Object>> {
    let Some(workload) = wanted.get(workload) else { return Vec::new() };
    let before = |new: &Arc<Object>| previous.get(&new.key).filter(|old| old.digest != new.digest);
    followed(workload, wanted).into_iter().filter_map(before).collect()
}

/// The ConfigMaps and Secrets whose changes its running pods see, whether or not they exist.
pub(super) fn mounted(workload: &Object) -> Vec<Key> {
    let (_, volumes) = split(workload.body.as_workload().pod_spec());
    named(&workload.key, &volumes)
}

/// The digest of what its pods reload, as `objects` have that.
pub(super) fn reloaded(workload: &Object, objects: &Objects) -> Digest {
    if !reloads(workload) {
        return Entry::nothing_loaded();
    }
    let (_, volumes) = split(workload.body.as_workload().pod_spec());
    content(used(&workload.key, &volumes, objects).into_iter()).unwrap_or_else(|| Digest::of(&json!([])))
}

fn stamped(workload: &Object, objects: &Objects) -> Option<Object> {
    let (spec, mut body) = (workload.body.as_workload().pod_spec(), Value::clone(&workload.body));
    let fixed = used(&workload.key, &if reloads(workload) { split(spec).0 } else { spec.clone() }, objects);
    for (annotation, is_secret) in [(CONFIG_DIGEST, false), (SECRET_DIGEST, true)] {
        match content(fixed.iter().copied().filter(|it| it.has_secrets() == is_secret)) {
            Some(digest) => body.put("spec.template.metadata.annotations", annotation, digest.to_string()),
            None => drop(template_annotations(&mut body).map(|it| it.remove(annotation))),
        }
    }
    // It must come out as it is rendered when it has nothing to follow.
    if body != *workload.body && template_annotations(&mut body).is_some_and(|it| it.is_empty()) {
        body.unset("spec.template.metadata.annotations");
    }
    (body != *workload.body).then(|| Object { digest: Digest::of(&body), body: Arc::new(body), ..workload.clone() })
}

pub(super) fn template_annotations(workload: &mut Value) -> Option<&mut serde_json::Map<String, Value>> {
    workload.pointer_mut("/spec/template/metadata/annotations")?.as_object_mut()
}

/// Whether a path into a workload leads to one of those digests.
pub fn is_stamp(path: &str) -> bool {
    [CONFIG_DIGEST, SECRET_DIGEST].iter().any(|annotation| path.ends_with(annotation))
}

pub fn followers(objects: &Objects) -> impl Iterator<Item = &Arc<Object>> {
    KINDS.into_iter().flat_map(|kind| of_kind(objects, "apps", kind)).map(|(_, it)| it).filter(|it| follows(it))
}

/// Gives each workload the digests of what it follows among these objects, in place of any that it had.
pub fn stamp_followers(objects: &mut Objects) {
    let stamped: Vec<_> = followers(objects).filter_map(|it| stamped(it, objects)).collect();
    objects.extend(stamped.into_iter().map(|it| (it.key.clone(), Arc::new(it))));
}

/// What is wrong with an object's annotation.
pub(super) fn check(workload: &Object, objects: &Objects) -> Option<Flaw> {
    let flaw = |message: String, hint: &str| Some(Flaw::new(format!("metadata.annotations.{FOLLOWS}"), message, hint));
    let (key, written) = (&workload.key, workload.body.annotation(FOLLOWS).filter(|it| *it != "false")?);
    let can_reload =
        super::component::Component::of(&Arc::new(workload.clone()), objects).is_some_and(|it| it.has(RECONFIGURE));
    if !follows(workload) {
        flaw(format!("{written:?} means nothing here"), "Write \"true\", \"reload\" or \"false\".")
    } else if key.group() != "apps" || !KINDS.contains(&key.kind()) {
        flaw(format!("a {} cannot be restarted", key.kind()), "Put it on the StatefulSet, Deployment or DaemonSet.")
    } else if reloads(workload) && !can_reload {
        let hint =
            "Give the StatefulSet a ComponentDefinition with that action, or write \"true\" to restart its pods.";
        flaw("it has no reconfigure action".into(), hint)
    } else {
        let late = followed(workload, objects).into_iter().find(|it| it.wave() > workload.wave())?;
        flaw(format!("{} is in a later wave, so the pods would miss its change", late.key), "Move that to this wave.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Origin;

    fn tree(mode: &str, changed: &str) -> Objects {
        let config = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": name == changed}});
        let volume = |name: &str| json!({"name": name, "configMap": {"name": name}});
        let container = json!({
            "envFrom": [{"configMapRef": {"name": "env"}}],
            "volumeMounts": [{"name": "whole"}, {"name": "part", "subPath": "a"}],
        });
        let spec = json!({
            "initContainers": [{"volumeMounts": [{"name": "init"}]}],
            "containers": [container],
            "volumes": (["whole", "part", "init"].map(volume)),
        });
        let metadata = json!({"name": "db", "annotations": {FOLLOWS: mode}});
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": {"template": {"spec": spec}}});
        let bodies = ["env", "whole", "part", "init", "unused"].map(config).into_iter().chain([set]);
        let objects = bodies.map(|it| Object::new(it, "shop", Origin { file: "a".into(), line: 1, blob: None }));
        let mut objects = objects.map(|it| (it.key.clone(), Arc::new(it))).collect();
        stamp_followers(&mut objects);
        objects
    }

    #[test]
    fn a_workload_that_has_lost_all_that_it_followed_keeps_no_trace_of_that() {
        let mut objects = tree("true", "");
        objects.retain(|key, _| key.is_workload());
        stamp_followers(&mut objects);
        assert_eq!(objects.values().next().unwrap().body.at("spec.template.metadata.annotations"), &Value::Null);
    }

    #[test]
    fn a_change_reloads_only_where_a_running_pod_can_see_it() {
        let effect = |mode, changed| {
            let [old, new] = [tree(mode, ""), tree(mode, changed)].map(|objects| {
                let set = &objects[&Key::new("apps", "StatefulSet", "shop", "db")];
                (set.template_digest(), reloaded(set, &objects))
            });
            [(old.0 != new.0, "restart"), (old.1 != new.1, "reload")]
                .iter()
                .filter(|it| it.0)
                .map(|it| it.1)
                .collect::<String>()
        };
        let effects = |mode| ["env", "whole", "part", "init", "unused"].map(|changed| effect(mode, changed));
        assert_eq!(effects("true"), ["restart", "restart", "restart", "restart", ""]);
        assert_eq!(effects("reload"), ["restart", "reload", "restart", "restart", ""]);
        assert_eq!(effects("false"), [""; 5]);
    }
}
