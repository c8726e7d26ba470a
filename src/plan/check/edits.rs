//! Upstream has requests for what is an edit in Git here. This says which edit.

use crate::model::volume::{REQUEST, size_text};
use crate::model::{Json, Object, Objects, SERVICE_VERSION, View, pod, text};
use crate::plan::references::references;
use crate::state::Inventory;
use serde_json::Value;

struct Target<'a> {
    name: &'a str,
    /// `None` if these files do not hold it.
    workload: Option<&'a Object>,
}

impl Target<'_> {
    fn set(&self, field: &str, value: impl std::fmt::Display) -> String {
        match self.workload {
            Some(it) => format!("In {}, set {field} of {} to {value}.", it.origin.file, it.key),
            None => format!("In the workload of component {}, set {field} to {value}.", self.name),
        }
    }
}

/// What to write instead of a request. `None` if it does not say enough.
pub fn edits_for(request: &Object, wanted: &Objects, inventory: &Inventory) -> Option<String> {
    let spec = request.body.at("spec");
    let cluster = spec["clusterName"].as_str().or(spec["clusterRef"].as_str())?;
    let components = || {
        let workloads =
            wanted.values().filter(|it| it.key.is_workload() && it.key.namespace() == request.key.namespace());
        workloads.filter_map(|it| Some((pod::component_of(&it.body).filter(|(of, _)| *of == cluster)?.1, &**it)))
    };
    let list = match spec.text("type") {
        "HorizontalScaling" => "horizontalScaling",
        "VerticalScaling" => "verticalScaling",
        "Upgrade" => "upgrade.components",
        "VolumeExpansion" => "volumeExpansion",
        "Reconfiguring" => "reconfigures",
        "Stop" => "stop",
        "Start" => "start",
        _ => return None,
    };
    let mut entries: Vec<_> =
        spec.list(list).iter().chain(spec.get("reconfigure")).map(|it| (it.text("componentName"), it)).collect();
    if entries.is_empty() && matches!(list, "stop" | "start") {
        entries = components().map(|(name, _)| (name, &Value::Null)).collect();
    }
    let edits = entries.into_iter().take(10).flat_map(|(name, entry)| {
        let target = Target { name, workload: components().find(|(other, _)| *other == name).map(|(_, it)| it) };
        match list {
            "horizontalScaling" => scale(&target, entry),
            "verticalScaling" => resize(&target, entry),
            "upgrade.components" => upgrade(&target, entry),
            "volumeExpansion" => grow(&target, entry),
            "reconfigures" => reconfigure(&target, entry, wanted),
            "stop" => vec![target.set("spec.replicas", 0)],
            _ => {
                let members = target.workload.and_then(|it| inventory.get(&it.key)?.members);
                vec![target.set("spec.replicas", members.map_or("the count that it had".into(), |it| it.to_string()))]
            }
        }
    });
    let edits: Vec<_> = edits.take(20).map(|edit| text::head(&edit, 300)).collect();
    (!edits.is_empty()).then(|| format!("{} Then remove this request.", edits.join(" ")))
}

fn scale(target: &Target, entry: &Value) -> Vec<String> {
    let count =
        |way: &str, named: &str| entry[way].int("replicaChanges").unwrap_or(entry[way].list(named).len() as i64);
    let change =
        count("scaleOut", "offlineInstancesToOnline").saturating_sub(count("scaleIn", "onlineInstancesToOffline"));
    let now = target.workload.map(|it| i64::from(pod::replicas(&it.body)));
    let value = match entry.int("replicas").or(now.map(|now| now.saturating_add(change).max(0))) {
        Some(replicas) => replicas.to_string(),
        None => format!("{} {}", change.unsigned_abs(), if change < 0 { "fewer" } else { "more" }),
    };
    vec![target.set("spec.replicas", value)]
}

fn resize(target: &Target, entry: &Value) -> Vec<String> {
    let of_bound = |bound: &str| {
        let amounts = entry[bound].as_object()?.iter().map(|(name, amount)| format!("{name}: {}", size_text(amount)));
        Some(format!("{bound}: {{{}}}", amounts.collect::<Vec<_>>().join(", ")))
    };
    let bounds: Vec<_> = ["requests", "limits"].into_iter().filter_map(of_bound).collect();
    let field = "spec.template.spec.containers[0].resources";
    Vec::from_iter((!bounds.is_empty()).then(|| target.set(field, format!("{{{}}}", bounds.join(", ")))))
}

fn upgrade(target: &Target, entry: &Value) -> Vec<String> {
    let edit = |version| match target.workload.filter(|it| it.component.is_none()) {
        Some(_) => target.set("spec.template.spec.containers[0].image", format!("the image of version {version}")),
        None => target.set(&format!("the annotation {SERVICE_VERSION}"), format!("{version:?}")),
    };
    entry["serviceVersion"].as_str().filter(|it| !it.is_empty()).map(edit).into_iter().collect()
}

fn grow(target: &Target, entry: &Value) -> Vec<String> {
    let templates = target.workload.map_or(&[][..], |it| it.body.as_workload().claim_templates());
    let edit = |wish: &Value| {
        let index = templates.iter().position(|it| it.name() == wish.text("name"));
        let index = index.map_or(wish.text("name").into(), |index| index.to_string());
        target.set(&format!("spec.volumeClaimTemplates[{index}].{REQUEST}"), size_text(&wish["storage"]))
    };
    entry.list("volumeClaimTemplates").iter().map(edit).collect()
}

fn reconfigure(target: &Target, entry: &Value, wanted: &Objects) -> Vec<String> {
    let used = target.workload.map(references).unwrap_or_default();
    let configs: Vec<_> = used.iter().filter(|it| it.is("", "ConfigMap")).filter_map(|it| wanted.get(it)).collect();
    let files =
        || configs.iter().flat_map(|it| it.body["data"].as_object().into_iter().flatten().map(move |file| (*it, file)));
    let of_files = entry.list("configurations").iter().flat_map(|it| it.list("keys"));
    let wishes = [entry]
        .into_iter()
        .chain(of_files)
        .flat_map(|it| it.list("parameters").iter().map(|wish| (it.text("key"), wish)));
    let edit = |(file, wish): (&str, &Value)| {
        let (key, value) = (wish.text("key"), size_text(&wish["value"]));
        let place = (files()
            .find(|(_, (name, text))| *name == key || text.as_str().is_some_and(|it| it.contains(key))))
        .or(files().find(|(_, (name, _))| *name == file))
        .or(files().next());
        match place {
            Some((it, (name, _))) => {
                format!("In {}, set {key} to {value} under data.{name} of {}.", it.origin.file, it.key)
            }
            None => format!("In the ConfigMap of component {}, set {key} to {value}.", target.name),
        }
    };
    let mut edits: Vec<_> = wishes.map(edit).collect();
    if !edits.is_empty() && target.workload.is_none_or(|it| crate::plan::following::followed(it, wanted).is_empty()) {
        edits.push(target.set("the annotation lockstep.dev/restart-on-change", "\"true\" or \"reload\""));
    }
    edits
}
