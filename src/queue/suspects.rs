//! Whether a later version of an object changes what is shown to be at fault in it. Pure.

use crate::model::{Object, Suspect, each_leaf};
use crate::plan;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Fields that say where a pod runs and when it counts as ready. A change of these alone passes over no version.
const CIRCUMSTANCES: [&str; 13] = [
    "affinity",
    "livenessProbe",
    "nodeName",
    "nodeSelector",
    "priorityClassName",
    "readinessProbe",
    "replicas",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "startupProbe",
    "tolerations",
    "topologySpreadConstraints",
];

fn changed_paths(old: &Object, new: &Object) -> BTreeSet<String> {
    let [old, new] = [old, new].map(|object| {
        let mut leaves = BTreeMap::new();
        each_leaf(&mut Value::clone(&object.body), &mut |path, value| {
            _ = leaves.insert(path.to_string(), value.take())
        });
        leaves
    });
    old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)).cloned().collect()
}

/// Follows a path such as `spec.ports[0].port` or `spec.containers[name="a"].env` as far as the object has it.
fn field<'a>(body: &'a Value, path: &str) -> &'a Value {
    let step = |value: &'a Value, step: &str| match step.strip_prefix("name=") {
        Some(name) => value.as_array()?.iter().find(|item| item["name"] == name.trim_matches('"')),
        None => step.parse::<usize>().ok().and_then(|index| value.get(index)).or(value.get(step)),
    };
    path.split(['.', '[', ']']).filter(|it| !it.is_empty()).try_fold(body, step).unwrap_or(&Value::Null)
}

/// `new` is `None` if the later commit drops the object.
pub fn is_corrected(suspect: &Suspect, wanted: &Object, new: Option<&Object>) -> bool {
    let Some(new) = new else { return *suspect != Suspect::Nothing };
    let changed = changed_paths(wanted, new);
    let keeps_version = !changed.iter().any(|path| path.ends_with("/image") || path.ends_with("/version"));
    match suspect {
        Suspect::Anything => true,
        // Only the configuration that it follows has changed.
        Suspect::Field(_) if !changed.is_empty() && changed.iter().all(|path| plan::is_stamp(path)) => false,
        Suspect::Field(path) => keeps_version || field(&wanted.body, path) != field(&new.body, path),
        Suspect::Needs => keeps_version || !plan::references(wanted).is_subset(&plan::references(new)),
        Suspect::Nothing => changed
            .iter()
            .all(|path| path.starts_with("/metadata/") || path.split('/').any(|step| CIRCUMSTANCES.contains(&step))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Origin;
    use serde_json::json;

    #[test]
    fn a_version_is_passed_over_only_if_it_is_at_fault_or_the_same_commit_corrects_the_fault() {
        let pod = |image: &str, node: &str, map: &str, port: u32| {
            let container = json!({"name": "a", "image": image, "ports": [{"port": port}], "envFrom": [{"configMapRef": {"name": map}}]});
            let body = json!({"kind": "Pod", "spec": {"nodeSelector": {"zone": node}, "containers": [container]}});
            Object::new(body, "ns", Origin { file: "".into(), line: 0, blob: None })
        };
        let later = [
            pod("v3", "a", "m", 0),
            pod("v2", "b", "m", 0),
            pod("v3", "b", "m", 0),
            pod("v3", "a", "n", 0),
            pod("v3", "a", "m", 1),
        ];
        for (suspect, expected) in [
            (Suspect::Anything, [true; 5]),
            (Suspect::Nothing, [false, true, false, false, false]),
            (Suspect::Needs, [false, true, false, true, false]),
            (Suspect::Field("spec.containers[name=\"a\"].ports[0].port".into()), [false, true, false, false, true]),
        ] {
            let corrects = later.each_ref().map(|new| is_corrected(&suspect, &pod("v2", "a", "m", 0), Some(new)));
            assert_eq!(corrects, expected, "{suspect:?}");
        }
    }
}
