//! Which tool builds each part of a definition, and from which files.

use super::overlay::Overlay;
use crate::api::foreign::argo_source::{Directory, Tool};
use crate::api::foreign::{ArgoWay, ChartSource, Edits, FluxWay, Location, Order, Part, Values, Way};
use crate::model::{Files, Flaw, folder_of, is_within, join};
use crate::source::git::{self, Listing};
use crate::source::render::{self, Builder, Ignored, Inputs, KUSTOMIZATIONS, Programs, Tree, builder_of};
use crate::state::Config;
use globset::Glob;
use serde_json::{Value, json};

/// What Flux leaves out of a source, as far as it may be YAML.
const NO_MANIFESTS: &str = ".github/\n.circleci/\n.travis.yml\n.gitlab-ci.yml\nappveyor.yml\n.drone.yml\ncloudbuild.yaml\n\
    codeship-services.yml\ncodeship-steps.yml\n.goreleaser.yml\n.sops.yaml\n.flux.yaml\n";
const SOURCE_IGNORE: &str = ".sourceignore";

pub enum Job {
    Kustomize(Box<Inputs>),
    Chart(Box<Order>),
    Files(Box<Loose>),
    /// What is wrong with the definition.
    Flawed(Vec<Flaw>),
}

/// Plain manifests and Jsonnet.
pub struct Loose {
    pub listing: Listing,
    /// Set where hidden files have yet to be left out.
    pub root: Option<String>,
    pub programs: Programs,
    /// With what the programs import.
    pub files: Files,
}

impl Job {
    pub fn files(&self) -> Option<&Files> {
        match self {
            Self::Kustomize(inputs) => Some(&inputs.files),
            Self::Files(loose) => Some(&loose.files),
            Self::Chart(_) | Self::Flawed(_) => None,
        }
    }

    pub fn find(tree: &Overlay, part: &Part, config: &Config) -> git::Result<Self> {
        let folder = tree.path_of(&part.location);
        match &part.way {
            Way::Plain => plain(tree, part, &folder, config),
            Way::Flux(way) => flux(tree, &folder, way),
            Way::Argo(way) => argo(tree, part, &folder, way.clone(), config),
        }
    }

    fn flawed(field: &str, message: String, hint: &str) -> Self {
        Self::Flawed(vec![Flaw::new(field, message, hint)])
    }

    fn missing(field: &str, folder: &str) -> Self {
        Self::flawed(
            field,
            format!("there is no folder {folder:?} in this commit"),
            "Correct the path, or add the folder.",
        )
    }
}

/// What is at a path, with the content of those submodules that it `takes`.
fn list(tree: &Overlay, path: &str, takes: &dyn Fn(&str) -> bool) -> git::Result<Listing> {
    let mut listing = render::list_through_links(tree, path)?;
    for submodule in listing.submodules.extract_if(.., |it| **it != *path && takes(it)).collect::<Vec<_>>() {
        let Listing { files, links, submodules, targets } = list(tree, &submodule, takes)?;
        listing.files.extend(files);
        listing.links.extend(links);
        listing.submodules.extend(submodules);
        listing.targets.extend(targets);
    }
    Ok(listing)
}

fn loose(tree: &Overlay, listing: Listing, root: Option<&str>, directory: Directory) -> git::Result<Job> {
    let mut files = listing.files.clone();
    let programs = Programs::gather(tree, &mut files, directory.jsonnet)?;
    Ok(Job::Files(Box::new(Loose { listing, root: root.map(Into::into), programs, files })))
}

fn plain(tree: &Overlay, part: &Part, folder: &str, config: &Config) -> git::Result<Job> {
    let Some((builder, _)) = builder_of(tree, folder)? else {
        let ignored = Ignored::read(&tree.list(folder)?.files, tree)?;
        let is_shown =
            |path: &str| !ignored.has(path, true) && !path[folder.len()..].split('/').any(|it| it.starts_with('.'));
        return loose(tree, list(tree, folder, &is_shown)?, Some(folder), Directory::default());
    };
    let files = tree.list(folder)?.files;
    if let Some(file) = files.keys().find(|file| folder_of(file) == folder && render::is_overrides(file)) {
        let message = format!("{file}: not read: this is a file of Argo CD's overrides");
        return Ok(Job::flawed("", message, "Use layout: ArgoCD, or move them into the kustomization or the values."));
    }
    if builder == Builder::Kustomize {
        return kustomization(tree, folder, &Edits::default(), None);
    }
    let helm = &config.spec.helm;
    let file = |path: &String| part.location.join(path).map(|location| Values::File { location, is_optional: false });
    Ok(match helm.value_files.iter().map(file).collect::<Result<Vec<_>, _>>() {
        Err(cause) => Job::flawed("helm.valueFiles", cause, "Copy it into the repository."),
        Ok(files) => Job::Chart(Box::new(Order {
            release: helm.release_name.clone().unwrap_or(config.name.clone()),
            namespace: config.target_namespace().into(),
            chart: ChartSource::Folder(part.location.clone()),
            values: files.into_iter().chain([Values::Inline(helm.values.clone())]).collect(),
            secrets: helm.secret_refs.clone(),
            ..Order::default()
        })),
    })
}

/// `generated` stands in for the kustomization of a folder that has none.
fn kustomization(tree: &Overlay, folder: &str, edits: &Edits, generated: Option<Value>) -> git::Result<Job> {
    let name = tree.among(folder, &KUSTOMIZATIONS)?.first().copied().unwrap_or(KUSTOMIZATIONS[0]);
    let entry = join(folder, name).unwrap_or_default();
    let (is_generated, mut edits) = (generated.is_some(), edits.clone());
    let written = match generated {
        None if edits == Edits::default() => None,
        None => tree
            .content(&entry)?
            .and_then(|bytes| render::documents(&bytes).ok())
            .map(|it| it.into_iter().next().unwrap_or(json!({}))),
        generated => generated,
    };
    if let Some(Value::Array(components)) =
        edits.extended.get_mut("components").filter(|_| edits.ignores_missing_components)
    {
        let is_there = |path: String| tree.among(&path, &KUSTOMIZATIONS).is_ok_and(|it| !it.is_empty());
        components.retain(|it| it.as_str().and_then(|it| join(folder, it)).is_some_and(is_there));
    }
    // One that does not parse stays as it is, so that its own line is told.
    if let Some(before) = written.filter(Value::is_object) {
        let mut after = before.clone();
        edits.make(&mut after);
        if is_generated || after != before {
            tree.write(&entry, after.to_string().into())?;
        }
    }
    Ok(match Inputs::find(tree, folder)?.filter(|_| tree.has(&entry) == Ok(true)) {
        Some(inputs) => Job::Kustomize(Box::new(inputs)),
        None => Job::flawed("", format!("there is no kustomization in {folder:?}"), "Correct the path."),
    })
}

fn flux(tree: &Overlay, folder: &str, way: &FluxWay) -> git::Result<Job> {
    if !tree.among(folder, &KUSTOMIZATIONS)?.is_empty() {
        return kustomization(tree, folder, &way.edits, None);
    }
    let listing = list(tree, folder, &|_| way.takes_submodules)?;
    if listing.files.is_empty() || listing.files.contains_key(folder) {
        return Ok(Job::missing("spec.path", folder));
    }
    let mut rule_files = listing.files.clone();
    for above in folder.match_indices('/').map(|(at, _)| &folder[..at]).chain([""]) {
        rule_files.extend(tree.list(&join(above, SOURCE_IGNORE).unwrap_or_default())?.files);
    }
    let ignored = Ignored::read_named(SOURCE_IGNORE, &rule_files, tree)?.between(NO_MANIFESTS, &way.ignore);
    let files: Vec<_> = listing.files.keys().filter(|it| is_within(it, folder) && !ignored.has(it, false)).collect();
    let is_entry = |file: &str| KUSTOMIZATIONS.contains(&file.rsplit('/').next().unwrap_or_default());
    let bases: Vec<_> = files.iter().filter(|it| is_entry(it)).map(|it| folder_of(it)).collect();
    let mut resources = Vec::new();
    for file in files {
        let base = bases.iter().copied().filter(|base| is_within(file, base)).min_by_key(|base| base.len());
        let taken = base.or(Some(&**file).filter(|it| it.ends_with(".yaml") || it.ends_with(".yml")));
        resources.extend(taken.map(|path| format!("./{}", crate::model::rebase(path, folder, ""))));
    }
    resources.dedup();
    kustomization(tree, folder, &way.edits, Some(json!({"resources": resources})))
}

fn argo(tree: &Overlay, part: &Part, folder: &str, mut way: ArgoWay, config: &Config) -> git::Result<Job> {
    let is_packed = crate::api::foreign::application::is_packed(&way.source);
    for name in
        [".argocd-source.yaml".into(), format!(".argocd-source-{}.yaml", way.name())].iter().filter(|_| !is_packed)
    {
        let file = join(folder, name).unwrap_or_default();
        match tree.content(&file)?.map(|bytes| render::documents(&bytes)) {
            Some(Ok(documents)) => documents.into_iter().take(1).for_each(|patch| way.override_with(patch)),
            Some(Err(cause)) => return Ok(Job::flawed("", format!("{file}: {cause}"), "Correct the syntax.")),
            None => {}
        }
    }
    let found = builder_of(tree, folder)?
        .map(|(builder, _)| if builder == Builder::Helm { Tool::Helm } else { Tool::Kustomize });
    let parse = |text: &str| render::documents(text.as_bytes()).map(|it| it.into_iter().next().unwrap_or_default());
    let job = match way.tool().or(found).unwrap_or(Tool::Directory) {
        Tool::Helm => {
            way.order(&part.location, config.target_namespace(), parse).map(|it| Ok(Job::Chart(Box::new(it))))
        }
        Tool::Kustomize => way.edits().map(|edits| kustomization(tree, folder, &edits, None)),
        Tool::Directory => way.directory().map(|it| directory(tree, &part.location, &way.field, it)),
    };
    job.unwrap_or_else(|flaws| Ok(Job::Flawed(flaws)))
}

fn directory(tree: &Overlay, location: &Location, field: &str, mut options: Directory) -> git::Result<Job> {
    let folder = &tree.path_of(location);
    let mut listing = list(tree, folder, &|_| options.recurses)?;
    if listing.files.is_empty() {
        return Ok(Job::missing(&format!("{field}.path"), &location.path));
    }
    let glob =
        |pattern: &str| (!pattern.is_empty()).then(|| Glob::new(pattern).map(|it| it.compile_matcher())).transpose();
    let (include, exclude) = match (glob(&options.include), glob(&options.exclude)) {
        (Ok(include), Ok(exclude)) => (include, exclude),
        (Err(error), _) | (_, Err(error)) => {
            return Ok(Job::flawed(&format!("{field}.directory"), error.to_string(), "Correct the pattern."));
        }
    };
    let is_taken = |file: &str| {
        let within = crate::model::rebase(file, folder, "");
        let is_manifest = ["yaml", "yml", "json", "jsonnet"].contains(&file.rsplit('.').next().unwrap_or_default());
        is_manifest
            && (options.recurses || !within.contains('/'))
            && !(render::is_overrides(file) || file.ends_with("/Chart.yaml"))
            && include.as_ref().is_none_or(|it| it.is_match(&within))
            && !exclude.as_ref().is_some_and(|it| it.is_match(&within))
    };
    // Argo CD follows a link to a file, and none to a folder.
    listing.targets.retain(|link, _| is_taken(link));
    let linked: Vec<_> = listing.targets.values().flatten().map(|[_, own]| own.clone()).collect();
    listing.files.retain(|file, _| (is_within(file, folder) && is_taken(file)) || linked.contains(file));
    listing.submodules.retain(|_| options.recurses);
    let root = Location { path: String::new(), ..location.clone() };
    options
        .jsonnet
        .libraries
        .iter_mut()
        .for_each(|it| *it = tree.path_of(&Location { path: it.clone(), ..root.clone() }));
    loose(tree, listing, None, options)
}
