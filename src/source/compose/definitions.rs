//! Kustomizations and Applications become children.

use super::sight::{Far, Sight};
use super::unit::{Child, Stop};
use crate::api::foreign::project::Project;
use crate::api::foreign::{
    Definition, FluxWay, Location, Part, Repo, Revision, Way, application, artifact, flux_source, helm_release,
    kustomization,
};
use crate::api::{self, Dependency, GitSyncSpec, Layout, Parent, SecretRef};
use crate::model::{Flaw, Json, Key, Object, Role, View};
use crate::plan::members::cluster_values;
use crate::source::charts::login_for;
use crate::source::failure::Failure;
use crate::source::git::Endpoint;
use crate::state::Config;
use serde_json::{Value, json};
use std::sync::Arc;

/// Marks a stored definition into which a secret was substituted.
pub const SECRET: &str = "holdsSecrets";
const DEEPEST: usize = 12;

/// All of it that lockstep reads.
pub fn essence(object: &Object) -> Value {
    let metadata = json!({"name": object.key.name(), "namespace": object.key.namespace(), "finalizers": object.body.meta().finalizers()});
    json!({"apiVersion": object.api_version(), "kind": object.key.kind(), "metadata": metadata, "spec": object.body["spec"]})
}

pub fn repos(definition: &mut Definition) -> impl Iterator<Item = &mut Option<Repo>> {
    definition.parts.iter_mut().flat_map(|part| {
        let (refs, is_packed) = match &mut part.way {
            Way::Argo(way) => (Some(way.refs.values_mut()), application::is_packed(&way.source)),
            _ => (None, false),
        };
        refs.into_iter().flatten().chain((!is_packed).then_some(&mut part.location.repo))
    })
}

/// What a GitSync that nothing defines builds.
pub fn of_top(config: &Config) -> Definition {
    let way = match config.spec.layout {
        Layout::Flux => Way::Flux(FluxWay::default()),
        Layout::Plain | Layout::Argo => Way::Plain,
    };
    Definition {
        parts: vec![Part { location: Location { repo: None, path: config.path() }, way }],
        ..Definition::default()
    }
}

impl Sight<'_> {
    /// A source is taken for missing while the tree is being searched, where the definition's own unit looks again.
    pub async fn source(&self, key: &Key, is_own: bool) -> Result<Option<Value>, Failure> {
        let is_hurried = matches!(self.far, Far::SoFar { .. }) && !is_own;
        if flux_source::is_bootstrap(key) {
            return Ok(self.near(key));
        }
        self.find(key, false).await.or_else(|failure| if is_hurried { Ok(None) } else { Err(failure) })
    }

    pub fn localize(&self, repo: &mut Option<Repo>) {
        repo.take_if(|repo| self.aliases.cover(repo, self.config().spec.branch.as_deref()));
    }

    /// Only the root's own branch has the bootstrap repository for its own.
    pub fn objection_to_source(&self, key: &Key) -> Option<Flaw> {
        let top = self.unit.above.first().map_or(self.config(), |top| &top.unit.config);
        let message = "from another repository, lockstep cannot reach back to the one that Flux was bootstrapped from";
        (flux_source::is_bootstrap(key) && top.spec.parent.is_some())
            .then(|| Flaw::new("spec.sourceRef", message, "Give it a GitRepository of its own."))
    }

    async fn without_artifact(&self, kustomization: &Value) -> Result<Result<Value, Flaw>, Failure> {
        let key = kustomization::source_of(kustomization);
        if key.kind() != "ExternalArtifact" {
            return Ok(Ok(kustomization.clone()));
        }
        let is_it = |it: &&Arc<Object>| it.key.namespace() == key.namespace() && artifact::makes(&it.body, key.name());
        let own = self.own.lock().clone();
        let mut generator =
            own.values().chain(self.unit.above.iter().flat_map(|it| it.named.values())).find(is_it).cloned();
        if generator.is_none() {
            generator = self.catalog().await?.named.values().map(|(it, _)| it).find(is_it).cloned();
        }
        let generator = generator.ok_or_else(|| flux_source::missing(&key, "spec.sourceRef"));
        Ok(generator.and_then(|it| artifact::see_through(kustomization, &it.manifest())))
    }

    pub async fn read_definition(&self, object: &Value, is_own: bool) -> Result<Definition, Failure> {
        let mut definition = match object.kind() {
            "Application" => application::read(object),
            "HelmRelease" => helm_release::as_child(object),
            _ => {
                let direct = self.without_artifact(object).await?;
                let object = direct.as_ref().unwrap_or(object);
                let key = kustomization::source_of(object);
                let mut definition = kustomization::read(object, self.source(&key, is_own).await?.as_ref());
                definition.flaws = direct.err().map_or(definition.flaws, |flaw| vec![flaw]);
                definition.flaws.extend(self.objection_to_source(&key));
                definition
            }
        };
        repos(&mut definition).for_each(|repo| self.localize(repo));
        Ok(definition)
    }

    /// Checks the unit's own definition against its rights and its project.
    pub async fn admit(&self, object: &Value, definition: &mut Definition) -> Result<Option<Project>, Failure> {
        let named =
            definition.spec.service_account_namespace.as_deref().zip(definition.spec.service_account_name.as_deref());
        if named.is_some() && named != self.config().account() {
            let hint = "Leave it out, so that it acts as its parent does.";
            definition.flaws.push(Flaw::new(
                "spec.serviceAccountName",
                "a child cannot have other rights than its parent's account",
                hint,
            ));
        }
        let Some(name) = definition.project.clone() else { return Ok(None) };
        let home = self.home().unwrap_or(object.meta().namespace());
        // Whoever may write to Argo CD's own namespace may use any project. Elsewhere a child keeps its parent's.
        let inherited = self
            .unit
            .above
            .last()
            .and_then(|it| it.unit.config.spec.parent.as_ref())
            .map(|it| it.definition.text("spec.project"));
        if object.meta().namespace() != home && inherited.is_some_and(|it| it != name && !["", "default"].contains(&it))
        {
            let message = format!("outside namespace {home}, an Application must be in its parent's project");
            definition.flaws.push(Flaw::new("spec.project", message, "Correct it."));
        }
        let key = Key::new("argoproj.io", "AppProject", home, &name);
        let all = [json!({"group": "*", "kind": "*"})];
        let default = json!({"spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "clusterResourceWhitelist": all}});
        let found = self.find(&key, name == "default").await?.or((name == "default").then_some(default));
        if found.is_none() && self.composer.destination.is_none() {
            self.warnings
                .lock()
                .push(format!("the tree has no {key}, so it has to be in the cluster, and is not checked here"));
            return Ok(None);
        }
        let missing = || {
            vec![Flaw::new(
                "spec.project",
                format!("neither the tree nor the cluster has {key}"),
                "Add it to the repository.",
            )]
        };
        let mut project = found.ok_or_else(missing).and_then(|it| Project::read(&it));
        if let (Ok(project), Some(named)) =
            (&mut project, definition.spec.cluster.as_ref().and_then(|it| it.argo.as_ref()))
        {
            // A project may name the cluster in the other way than the Application does.
            let known = self.argo_secrets(home, "cluster").await?.iter().map(cluster_values).collect::<Vec<_>>();
            project.cluster = match known.iter().find(|it| named.names(it.text("name"), it.text("server"))) {
                Some(it) => ["server", "name"].map(|field| it.text(field).into()),
                None => [named.server.clone(), named.name.clone()],
            };
        }
        definition.flaws.extend(project.as_ref().map_or_else(Clone::clone, |it| it.check(object)));
        Ok(project.ok())
    }

    /// A name that nothing has would be waited for for ever, with its correction behind it.
    pub async fn check_needs(&self, definition: &mut Definition) -> Result<(), Failure> {
        let (Some(parent), Far::OnDemand) =
            (self.unit.above.last().filter(|_| self.unit.definition.is_some()), self.far)
        else {
            return Ok(());
        };
        for (_, name) in &definition.needs {
            let is_sibling = parent
                .parsed()
                .flat_map(|it| it.objects())
                .any(|it| it.key.kind() == "Kustomization" && it.key.name() == name);
            if is_sibling {
                continue;
            }
            let catalog = self.catalog().await?;
            let git_sync = Key::new(crate::model::GROUP, "GitSync", &self.config().namespace, name);
            let is_known =
                catalog.has_gap || catalog.units.iter().any(|it| it.name == *name || !it.spec.is_defined_in_git());
            if !is_known && !self.is_live(&git_sync).await? {
                definition.flaws.push(Flaw::new(
                    "spec.dependsOn",
                    format!("the tree has no Kustomization {name}"),
                    "Correct the name.",
                ));
            }
        }
        Ok(())
    }

    /// Whether its definition may quote a secret.
    pub fn is_secretly_defined(&self) -> bool {
        let stored = || self.config().spec.parent.as_ref().is_some_and(|it| it.definition[SECRET] == true);
        self.unit.definition.as_ref().map_or_else(stored, |it| it.has_secrets())
    }

    /// Whether a definition stands for the very unit that holds it, as that of a bootstrap does.
    pub fn is_itself(&self, object: &Object, definition: &Definition) -> bool {
        let config = self.config();
        let is_here = |part: &Part| part.location == Location { repo: None, path: config.path() };
        definition.parts.iter().any(is_here)
            && config.spec.parent.as_ref().is_none_or(|it| it.definition.name() == object.key.name())
    }

    /// What the tree has that a child of another repository may need.
    pub async fn context_for(&self, object: &Object, home: &str) -> Result<Value, Failure> {
        let (catalog, own) = (self.catalog().await?, self.own.lock().clone());
        let known = catalog.named.values().map(|(it, _)| it).chain(own.values());
        let is_needed = |it: &&Arc<Object>| {
            let is_source = it.key.group() == flux_source::GROUP || it.key.kind() == "AppProject";
            let is_named = object.key.kind() == "Kustomization" && it.key == kustomization::source_of(&essence(object));
            is_named || (is_source && [home, object.key.namespace()].contains(&it.key.namespace()))
        };
        let mut items: Vec<_> =
            known.filter(is_needed).map(|it| essence(it)).chain(self.context().iter().cloned()).collect();
        items.sort_by_cached_key(Value::to_string);
        items.dedup();
        Ok(json!({"items": items}))
    }

    /// What the children of this unit have in common, if `object` defines one.
    pub fn as_parent(&self, object: &Object) -> Parent {
        let config = self.config();
        let (home, mut names) = match &config.spec.parent {
            Some(parent) => (parent.home.clone(), parent.names.clone()),
            None => (object.key.namespace().into(), Vec::new()),
        };
        names.push(config.name.clone());
        Parent { names, home, ..Parent::default() }
    }

    async fn spec_of(&self, object: &Object, mut definition: Definition) -> Result<GitSyncSpec, Failure> {
        let (config, own, top) = (self.config(), &self.config().spec, self.declared.spec.top_of_children());
        let mut parent = Parent { definition: essence(object), top: Some(top), ..self.as_parent(object) };
        let sources: Vec<_> = repos(&mut definition).map(|it| it.clone()).collect();
        let Definition { spec: mut defined, flaws, .. } = definition;
        if config.account().is_some() {
            (defined.service_account_name, defined.service_account_namespace) =
                (own.service_account_name.clone(), own.service_account_namespace.clone());
        }
        let mut spec = own.child(&defined, &parent.home);
        // A tag or a commit changes only with its definition, so only a branch is followed.
        let is_followed = |repo: &Repo| {
            !matches!(repo.revision, Revision::Fixed(_))
                && (Endpoint::of(&repo.url).is_some() || self.aliases.has(&repo.url))
        };
        if let Some(repo) =
            sources.iter().flatten().find(|it| is_followed(it)).filter(|_| !sources.contains(&None) && flaws.is_empty())
        {
            let login = login_for(&self.argo_logins(&parent.home).await?, &repo.url)
                .map(|it| SecretRef { name: it.name().into(), namespace: Some(parent.home.clone()) });
            if !self.aliases.has(&repo.url) {
                (spec.repo, spec.secret_ref) = (repo.url.clone(), repo.secret.clone().or(login));
            }
            spec.branch = if let Revision::Branch(branch) = &repo.revision { Some(branch.clone()) } else { None };
            spec.member.iter_mut().for_each(|it| it.is_staged = false);
            (spec.up_to, parent.top, parent.context) = (None, None, self.context_for(object, &parent.home).await?);
        }
        if object.has_secrets() {
            parent.definition[SECRET] = true.into();
            // One that reads its definition from Git needs only what says how it ends.
            let fields = parent.definition["spec"].as_object_mut().filter(|_| parent.top.is_some());
            fields.into_iter().for_each(|it| {
                it.retain(|field, _| {
                    ["prune", "deletionPolicy", "suspend", "project", "syncPolicy"].contains(&&**field)
                })
            });
        }
        Ok(GitSyncSpec { parent: Some(parent), ..spec })
    }

    /// The object that is applied in the place of a definition.
    pub fn standing_for(&self, object: &Object, kind: &str, name: &str, spec: Value) -> Object {
        let (config, names) = (self.config(), self.as_parent(object).names);
        let metadata =
            json!({"name": name, "labels": {api::PARENT_LABEL: config.name, api::ROOT_LABEL: names.first()}});
        let mut manifest = json!({"apiVersion": api::API_VERSION, "kind": kind, "metadata": metadata, "spec": spec});
        if let Some(member) = config.spec.member.as_ref().filter(|_| kind == "GitSync") {
            manifest.put("metadata.labels", api::SET_LABEL, member.set.as_str());
        }
        if object.is_never_pruned() || crate::model::directives::has_option(&object.body, "Prune=confirm") {
            let option = if object.is_never_pruned() { "Prune=false" } else { "Prune=confirm" };
            manifest.put("metadata.annotations", "lockstep.dev/sync-options", option);
        }
        Object {
            role: Role::Child,
            ignored: object.ignored,
            is_decrypted: object.has_secrets(),
            ..Object::new(manifest, &config.namespace, object.origin.clone())
        }
    }

    /// Each child with the GitSync that is applied for it. What is wrong with a definition is told in its own queue.
    pub async fn children(&self, definitions: Vec<(Arc<Object>, Definition)>) -> Result<Vec<(Child, Object)>, Stop> {
        let keys: Vec<_> = definitions.iter().map(|(it, _)| (it.key.clone(), it.wave())).collect();
        let namesakes =
            |name: &str| keys.iter().filter(|(it, _)| it.name() == name && it.kind() != "HelmRelease").count();
        let name_of = |namespace: &str, name: &str| match namesakes(name) {
            0 | 1 => name.to_string(),
            _ => format!("{name}.{namespace}"),
        };
        let name_for = |key: &Key| match key.kind() {
            "HelmRelease" => helm_release::child_name(key),
            _ => name_of(key.namespace(), key.name()),
        };
        let (config, mut children) = (self.config(), Vec::new());
        for (object, definition) in definitions {
            let name = name_for(&object.key);
            let mut needs: Vec<_> = definition.needs.iter().map(|(namespace, name)| name_of(namespace, name)).collect();
            let earlier = keys.iter().map(|(_, wave)| *wave).filter(|wave| *wave < object.wave()).max();
            needs.extend(keys.iter().filter(|(_, wave)| Some(*wave) == earlier).map(|(key, _)| name_for(key)));
            let mut spec =
                self.spec_of(&object, definition).await.map_err(|failure| Stop::at(&object.origin, failure))?;
            spec.depends_on = needs.into_iter().map(|name| Dependency { name, namespace: None }).collect();
            let names = spec.parent.as_ref().map_or(&[][..], |it| &it.names);
            if names.contains(&name) || names.len() > DEEPEST {
                let message = format!("{} → {name} goes in a circle, or uses a name twice", names.join(" → "));
                return Err(Stop::flaws(
                    &object,
                    vec![Flaw::new("metadata.name", message, "Rename one, or give the top GitSync another name.")],
                ));
            }
            let git_sync = self.standing_for(&object, "GitSync", &name, json!(spec));
            children.push((
                Child { config: Arc::new(Config { name, spec, ..config.clone() }), definition: object },
                git_sync,
            ));
        }
        Ok(children)
    }
}
