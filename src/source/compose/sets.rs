//! An ApplicationSet becomes a GitSyncSet, and the Applications that it generates become that one's members.

use super::checkout::{Aliases, Checkout};
use super::definitions::{essence, repos};
use super::sight::Sight;
use super::unit::Stop;
use crate::api::foreign::application::{self, SECRET_TYPE};
use crate::api::foreign::values::entries;
use crate::api::foreign::{Revision, application_set};
use crate::api::{ApplicationSet, GitSyncSetSpec, GitSyncSpec, Parent, SecretRef};
use crate::destination::{Destination, Resource};
use crate::model::{Flaw, Json, Object};
use crate::plan::members::{Dialect, check_set};
use crate::source::access::remote_of;
use crate::source::charts::login_for;
use crate::source::failure::Failure;
use crate::source::git::{Endpoint, Remotes};
use crate::source::render;
use crate::state::Config;
use serde_json::{Value, json};

impl Sight<'_> {
    pub async fn set_of(&self, object: &Object) -> Result<Object, Stop> {
        let spec = application_set::read(&essence(object));
        let mut spec = spec
            .and_then(|it| Some(check_set(&it)).filter(|it| !it.is_empty()).map_or(Ok(it), Err))
            .map_err(|it| Stop::flaws(object, it))?;
        let (own, mut parent) = (&self.config().spec, self.as_parent(object));
        parent.context = self.context_for(object, &parent.home).await.map_err(|it| Stop::at(&object.origin, it))?;
        let heritage =
            GitSyncSpec { parent: Some(parent), decryption: own.decryption.clone(), member: None, ..own.heritage() };
        spec.service_account_name.clone_from(&own.service_account_name);
        spec.application_set.iter_mut().for_each(|it| it.heritage = json!(heritage));
        Ok(self.standing_for(object, "GitSyncSet", object.key.name(), json!(spec)))
    }
}

/// What the members of one ApplicationSet have in common.
pub struct Applications {
    set: ApplicationSet,
    dialect: Dialect,
    is_staged: bool,
    heritage: GitSyncSpec,
    /// Those of the parent's repository.
    aliases: Aliases,
    /// Each URL with the Secret that has its credentials.
    logins: Vec<(String, String)>,
}

impl Applications {
    pub async fn of(
        spec: &GitSyncSetSpec,
        set: &ApplicationSet,
        destination: &Destination,
        remotes: &Remotes,
    ) -> Result<Self, Failure> {
        let heritage: GitSyncSpec = serde_json::from_value(set.heritage.clone()).map_err(|error| error.to_string())?;
        let parent =
            Config { spec: GitSyncSpec { cluster: None, ..heritage.clone() }, ..Config::clone(&destination.config) };
        let remote = remote_of(&Destination::of(&destination.home, parent)?, remotes);
        let aliases = Checkout::aliases_of(&remote).await?;
        let (home, marks) =
            (heritage.parent.as_ref().map_or("", |it| &it.home), format!("{SECRET_TYPE} in (repository,repo-creds)"));
        let secrets = match destination.beside()?.list(&Resource::SECRET, home, &marks).await {
            // One that may not read them goes without.
            Err(error) if error.is_verdict() => Vec::new(),
            listed => listed?,
        };
        let login = |mut it: Value| {
            it.set("kind", "Secret");
            Some((entries(&it).remove("url")?, it.name().to_string()))
        };
        let logins = secrets.into_iter().filter_map(login).collect();
        Ok(Self {
            set: set.clone(),
            dialect: Dialect::of(spec),
            is_staged: !spec.stages.is_empty(),
            heritage,
            aliases,
            logins,
        })
    }

    /// Where Argo CD has its projects and Secrets.
    pub fn home(&self) -> &str {
        self.heritage.parent.as_ref().map_or("", |it| &it.home)
    }

    /// Has a spec read this repository, with the credentials for it.
    pub fn reach(&self, spec: &mut GitSyncSpec, url: &str) {
        let login = login_for(&self.logins, url)
            .map(|name| SecretRef { name: name.clone(), namespace: Some(self.home().into()) });
        (spec.repo, spec.secret_ref) = match self.aliases.has(url) {
            true => (self.heritage.repo.clone(), self.heritage.secret_ref.clone()),
            false => (url.into(), login),
        };
    }

    /// The spec for a filled template, which gets its patch here.
    pub fn member(&self, application: &mut Value, values: &Value) -> Result<GitSyncSpec, Flaw> {
        let wrong = |cause: String| Flaw::new("spec.templatePatch", cause, "Correct it.");
        let patch = self.dialect.fill_text(&self.set.template_patch, values).map_err(wrong)?;
        let (patch, project) =
            (render::first(patch.as_bytes()).map_err(|it| wrong(it.message))?, application.at("spec.project").clone());
        if patch.is_object() {
            json_patch::merge(application, &patch);
            application.set("spec.project", project);
        }
        if self.is_staged {
            // Argo CD's steps sync an Application whatever its policy says.
            application.set("spec.syncPolicy.automated.selfHeal", true);
            application.unset("spec.syncPolicy.automated.enabled");
        }
        let metadata = json!({"name": application.name(), "namespace": self.set.namespace, "finalizers": []});
        let written = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": application["spec"]});
        let mut definition = application::read(&written);
        if let Some(flaw) = definition.flaws.first() {
            let message = format!("for {}, {}", application.name(), flaw.message);
            return Err(Flaw::new(format!("spec.template.{}", flaw.field), message, &flaw.hint));
        }
        let own = &self.heritage;
        let mut spec = GitSyncSpec {
            parent: own.parent.clone().map(|it| Parent { definition: written, ..it }),
            service_account_name: own.service_account_name.clone(),
            service_account_namespace: own.service_account_namespace.clone(),
            ..own.child(&definition.spec, self.home())
        };
        let mut sources = repos(&mut definition).flatten();
        let is_remote = |url: &str| Endpoint::of(url).is_some() || self.aliases.has(url);
        if let Some(repo) = sources.find(|it| !matches!(it.revision, Revision::Fixed(_)) && is_remote(&it.url)) {
            self.reach(&mut spec, &repo.url);
            spec.branch = if let Revision::Branch(branch) = &repo.revision { Some(branch.clone()) } else { None };
            spec.up_to.take_if(|_| (&spec.repo, &spec.branch) != (&own.repo, &own.branch));
        }
        Ok(spec)
    }
}
