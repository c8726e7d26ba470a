//! Finds the release that a workload asks for, and sets its images. Pure.

#[cfg(test)]
mod tests;

use crate::api::{ComponentDefinitionSpec, ComponentVersionSpec, LifecycleAction, VersionRelease};
use crate::model::{
    Binding, DEFINITION, Digest, Flaw, GROUP, Image, Json, Key, Object, Objects, SERVICE_VERSION, View, entries_mut,
    of_kind, text, to_json,
};
use semver::Version;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// On a pod: the images that its release gives the actions. So an action uses the release that its pod runs.
const ACTION_IMAGES: &str = "lockstep.dev/action-images";
const VERSION_LABEL: &str = "apps.kubeblocks.io/service-version";

/// Takes `v7.2` for 7.2.0.
pub fn parse_version(text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches('v');
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let parts: Vec<u64> =
        numbers.split('.').map(|part| part.parse().ok()).collect::<Option<_>>().filter(|it: &Vec<_>| it.len() <= 3)?;
    let part = |i: usize| parts.get(i).copied().unwrap_or(0);
    Version::parse(&format!("{}.{}.{}{rest}", part(0), part(1), part(2))).ok()
}

/// A pre-release matters only if it is asked for.
fn satisfies(offered: &str, wanted: &str) -> bool {
    let numbers = |version: &Version| (version.major, version.minor, version.patch);
    let both = parse_version(offered).zip(parse_version(wanted));
    both.is_some_and(|(offered, wanted)| {
        numbers(&offered) == numbers(&wanted) && (wanted.pre.is_empty() || offered.pre == wanted.pre)
    })
}

/// The image that an action runs in on this pod, or on a pod of this template. Empty for the container's own.
pub fn action_image(pod: &Value, name: &str, action: &LifecycleAction) -> String {
    let released: Value = serde_json::from_str(pod.annotation(ACTION_IMAGES).unwrap_or_default()).unwrap_or_default();
    released
        .get(name)
        .and_then(Value::as_str)
        .or(action.exec.as_ref().map(|exec| &*exec.image))
        .unwrap_or_default()
        .into()
}

/// Upstream's kinds have no namespace, so another of the tree serves where the workload's own has none.
fn nearest<'a>(objects: &'a Objects, kind: &'a str, workload: &Key) -> Vec<&'a Arc<Object>> {
    let all = || of_kind(objects, GROUP, kind).map(|(_, object)| object);
    let own: Vec<_> = all().filter(|object| object.key.namespace() == workload.namespace()).collect();
    if own.is_empty() { all().collect() } else { own }
}

fn compatible<'a>(versions: &'a [ComponentVersionSpec], definition: &str) -> Vec<&'a VersionRelease> {
    let of_version = |version: &'a ComponentVersionSpec| {
        let rules = version
            .compatibility_rules
            .iter()
            .filter(|rule| rule.comp_defs.iter().any(|it| text::matches_pattern(it, definition)));
        let names: Vec<_> = rules.flat_map(|rule| &rule.releases).collect();
        version.releases.iter().filter(move |release| names.contains(&&release.name))
    };
    versions.iter().flat_map(of_version).collect()
}

/// Gives each workload that names a ComponentDefinition its images.
pub fn bind_components(objects: &mut Objects) {
    let workloads = ["StatefulSet", "Deployment"].into_iter().flat_map(|kind| of_kind(objects, "apps", kind));
    let bound: Vec<_> =
        workloads.filter_map(|(_, it)| Some(bound(it, it.body.annotation(DEFINITION)?, objects))).collect();
    objects.extend(bound.into_iter().map(|workload| (workload.key.clone(), Arc::new(workload))));
}

fn bound(workload: &Object, named: &str, objects: &Objects) -> Object {
    let (mut workload, wanted) =
        (workload.clone(), workload.body.annotation(SERVICE_VERSION).filter(|it| !it.is_empty()));
    let field = |annotation| format!("metadata.annotations.{annotation}");
    let (definitions, versions) =
        (nearest(objects, "ComponentDefinition", &workload.key), nearest(objects, "ComponentVersion", &workload.key));
    let has_versions = !versions.is_empty();
    let versions: Vec<ComponentVersionSpec> = versions.iter().filter_map(|version| version.spec()).collect();
    let supports = |name: &str| {
        compatible(&versions, name).iter().any(|it| wanted.is_none_or(|wanted| satisfies(&it.service_version, wanted)))
    };
    let candidates = definitions.iter().filter(|it| !named.is_empty() && text::matches_pattern(named, it.key.name()));
    let definition = candidates.max_by_key(|it| (it.key.name() == named, supports(it.key.name()), it.key.name()));

    let mut binding = Binding::default();
    match definition {
        Some(definition) => {
            binding.definition = definition.spec::<ComponentDefinitionSpec>().map(|_| Arc::clone(definition))
        }
        None => {
            let hint = text::suggest(named, definitions.iter().map(|it| it.key.name()));
            binding.absent =
                Some(Flaw::new(field(DEFINITION), format!("there is no ComponentDefinition {named}"), hint));
        }
    }
    let (name, spec) = (
        definition.map_or(named, |it| it.key.name()),
        binding.definition.as_ref().and_then(|it| it.spec::<ComponentDefinitionSpec>()).unwrap_or_default(),
    );
    let offered = compatible(&versions, name);
    let highest = offered.iter().map(|release| &*release.service_version).max_by_key(|version| parse_version(version));
    let version = wanted.or(highest).unwrap_or_default();
    let mut releases: Vec<_> =
        offered.iter().copied().filter(|release| satisfies(&release.service_version, version)).collect();
    // For each image the last of these counts.
    releases.sort_by_key(|release| (parse_version(&release.service_version) == parse_version(version), &release.name));

    if !releases.is_empty() {
        set_images(&mut workload, &mut binding, &spec, &releases);
    } else if binding.absent.is_none() && wanted.is_some_and(|wanted| !satisfies(&spec.service_version, wanted)) {
        let mut there: Vec<_> = offered.iter().map(|release| &*release.service_version).collect();
        there.sort_by_key(|version| parse_version(version));
        there.dedup();
        let hint = match there.is_empty() {
            true => {
                format!("Add a ComponentVersion with a compatibility rule for {name}. {}", describe_rules(&versions))
                    .trim_end()
                    .into()
            }
            false => format!("Its releases are of {}.", there.join(", ")),
        };
        let flaw = Flaw::new(field(SERVICE_VERSION), format!("there is no release of {version} for {name}"), hint);
        if has_versions { workload.flaws.push(flaw) } else { binding.absent = Some(flaw) }
    }
    if workload.key.kind() == "Deployment" && !spec.lifecycle_actions.is_empty() {
        workload.warnings.push("lifecycle actions fire only for a StatefulSet".into());
    }
    Object { digest: Digest::of(&workload.body), component: Some(Arc::new(binding)), ..workload }
}

fn describe_rules(versions: &[ComponentVersionSpec]) -> String {
    let rules = versions.iter().flat_map(|version| &version.compatibility_rules);
    rules.map(|rule| format!("{} has {}. ", rule.comp_defs.join(", "), rule.releases.join(", "))).take(10).collect()
}

fn set_images(
    workload: &mut Object,
    binding: &mut Binding,
    definition: &ComponentDefinitionSpec,
    releases: &[&VersionRelease],
) {
    let Some(template) = Arc::make_mut(&mut workload.body).get_mut("spec") else { return };
    let mut note = |name: &str, written: &str, is_key: &dyn Fn(&str) -> bool| {
        let mut keys = releases
            .iter()
            .flat_map(|release| release.images.iter().map(move |(key, image)| (key, image, &release.name)));
        let (_, resolved, release) = keys.rfind(|(key, ..)| is_key(key))?;
        binding.images.insert(
            name.into(),
            Image { written: written.into(), resolved: resolved.clone(), release: release.clone() },
        );
        Some(resolved.clone())
    };
    let mut containers = Vec::new();
    for list in ["template.spec.initContainers", "template.spec.containers"] {
        for container in entries_mut(template, list) {
            let name = container.as_container().name().to_string();
            note(&name, container.as_container().image(), &|key| key == name)
                .into_iter()
                .for_each(|image| container.set("image", image));
            containers.push(name);
        }
    }
    let of_action = |(name, action): (&String, &LifecycleAction)| {
        let written = action.exec.as_ref().map_or("", |exec| &exec.image);
        Some((name.clone(), note(name, written, &|key| key.eq_ignore_ascii_case(name))?))
    };
    let actions: BTreeMap<_, _> = definition.lifecycle_actions.iter().filter_map(of_action).collect();
    if !actions.is_empty() {
        template.put("template.metadata.annotations", ACTION_IMAGES, to_json(&actions).to_string());
    }
    for release in releases {
        template.put("template.metadata.labels", VERSION_LABEL, release.service_version.replace('+', "_"));
        let is_used =
            |key: &&String| containers.contains(key) || actions.keys().any(|action| action.eq_ignore_ascii_case(key));
        for key in release.images.keys().filter(|key| !is_used(key) && binding.definition.is_some()) {
            let names = containers.iter().chain(definition.lifecycle_actions.keys()).map(String::as_str);
            let advice = text::suggest(key, names);
            workload
                .warnings
                .push(format!("the image {key} of release {} is for no container or action. {advice}", release.name));
        }
    }
}
