//! Finds what a unit refers to: in itself, above it, elsewhere in the tree, and last in the cluster.

use super::Composer;
use super::checkout::{Aliases, Wanted, mount};
use super::overlay::{Mount, Mounts, Overlay};
use super::unit::{Catalog, Unit};
use crate::api::foreign::application::SECRET_TYPE;
use crate::api::foreign::values::entries;
use crate::api::foreign::{Reference, Repo};
use crate::api::{Layout, SecretRef};
use crate::destination::{Destination, Resource};
use crate::model::{Json, Key, Object, Objects, View};
use crate::source::access::{credentials_in, credentials_of, reach_of, tenant_of};
use crate::source::charts::{self, Library};
use crate::source::failure::Failure;
use crate::source::git::{self, Credentials, Endpoint, redact};
use crate::source::memo::Life;
use crate::source::render::{Outside, Tools};
use crate::state::Config;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex as Locked;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How far back a source is looked for while the unit that holds it cannot be built.
const EARLIER_COMMITS: usize = 20;
const MOST_MOUNTS: usize = 100;

/// How the rest of the tree is known.
#[derive(Clone, Copy)]
pub enum Far<'a> {
    /// It is composed when it is first needed.
    OnDemand,
    /// It is being composed, and this much is known. Unless this is the last round, what is missing may yet come.
    SoFar { catalog: &'a Catalog, is_last_round: bool },
}

pub struct Sight<'a> {
    pub composer: Composer<'a>,
    pub unit: &'a Unit,
    /// The unit as its GitSync has it. A root may be built otherwise, as its own definition says.
    pub declared: &'a Config,
    pub far: Far<'a>,
    pub aliases: Aliases,
    pub own: Locked<Objects>,
    pub life: Locked<Life>,
    pub warnings: Locked<Vec<String>>,
}

impl<'a> Sight<'a> {
    pub async fn new(composer: Composer<'a>, unit: &'a Unit, far: Far<'a>) -> git::Result<Self> {
        let (own, life, warnings) = Default::default();
        Ok(Self {
            composer,
            unit,
            declared: &unit.config,
            far,
            aliases: composer.checkout.aliases().await?,
            own,
            life,
            warnings,
        })
    }

    pub fn config(&self) -> &Config {
        &self.unit.config
    }

    /// With the unit's rights. `None` where there is no cluster.
    fn destination(&self) -> Result<Option<Destination>, Failure> {
        Ok(self.composer.destination.map(|it| it.with(self.config().clone())).transpose()?)
    }

    fn rests_on(&self, life: Life) {
        let mut own = self.life.lock();
        *own = life.max(*own);
    }

    /// The top unit's definition may carry what it needs of the tree above its branch.
    pub fn context(&self) -> &[Value] {
        let top = self.unit.above.first().map_or(self.config(), |top| &top.unit.config);
        top.spec.parent.as_ref().map_or(&[], |parent| parent.context.list("items"))
    }

    /// A Secret of Git's is shown only to units with the rights of the one that holds it, or with all rights.
    fn may_see(&self, object: &Object, holder: &Config) -> bool {
        !object.is_secret() || self.config().account().is_none_or(|own| Some(own) == holder.account())
    }

    pub fn near(&self, key: &Key) -> Option<Value> {
        let above = self
            .unit
            .above
            .iter()
            .rev()
            .filter_map(|it| it.named.get(key).filter(|object| self.may_see(object, &it.unit.config)));
        let is_it = |it: &&Value| {
            it.kind() == key.kind() && it.name() == key.name() && it.meta().namespace() == key.namespace()
        };
        self.own.lock().get(key).into_iter().chain(above).next().map(|it| it.manifest()).or(self
            .context()
            .iter()
            .find(is_it)
            .cloned())
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>, Failure> {
        self.catalog_of(self.composer).await
    }

    async fn catalog_of(&self, composer: Composer<'_>) -> Result<Arc<Catalog>, Failure> {
        if let Far::SoFar { catalog, .. } = self.far {
            return Ok(Arc::new(catalog.clone()));
        }
        self.rests_on(Life::UntilForgotten);
        Ok(composer.catalog(self.unit.above.first().map_or(&self.unit.config, |top| &top.unit.config)).await?)
    }

    pub async fn find(&self, key: &Key, is_optional: bool) -> Result<Option<Value>, Failure> {
        let in_catalog = |catalog: &Catalog| {
            catalog.named.get(key).filter(|(object, holder)| self.may_see(object, holder)).map(|(it, _)| it.manifest())
        };
        let mut outage = None;
        match (self.near(key), self.far) {
            (Some(found), _) => return Ok(Some(found)),
            (None, Far::SoFar { catalog, is_last_round }) => match in_catalog(catalog) {
                None if is_last_round => {}
                None => return Err(Failure::Outage("it may yet come".into())),
                found => return Ok(found),
            },
            (None, Far::OnDemand) if self.config().spec.layout == Layout::Plain => {}
            (None, Far::OnDemand) => {
                let mut composer = self.composer;
                for _ in 0..if is_optional { 1 } else { EARLIER_COMMITS } {
                    let catalog = self.catalog_of(composer).await?;
                    // What is optional and was ever applied is in the cluster. To wait for it could hold what the outage waits for.
                    outage = outage.or(catalog.outage.clone()).filter(|_| !is_optional);
                    match (in_catalog(&catalog), composer.checkout.earlier().await?) {
                        (Some(found), _) => return Ok(Some(found)),
                        (None, Some(checkout)) if catalog.has_gap && outage.is_none() => composer.checkout = checkout,
                        _ => break,
                    }
                }
            }
        }
        match (self.live(key).await?, outage) {
            (None, Some(cause)) => {
                Err(Failure::Outage(format!("{key} may be in a part of the tree that cannot be built: {cause}")))
            }
            (live, _) => Ok(live),
        }
    }

    /// With lockstep's own rights.
    pub async fn is_live(&self, git_sync: &Key) -> Result<bool, Failure> {
        let Some(destination) = self.composer.destination else { return Ok(false) };
        Ok(destination.home.cluster.get_metadata(&Resource::GIT_SYNC.of(git_sync)).await?.is_some())
    }

    async fn live(&self, key: &Key) -> Result<Option<Value>, Failure> {
        let Some(destination) = self.destination()? else { return Ok(None) };
        self.rests_on(Life::UntilForgotten);
        let Some(resource) = destination.home.cluster.resource_in_group(key.group(), key.kind()).await? else {
            return Ok(None);
        };
        let live = destination.beside()?.get(&resource.of(key)).await?;
        Ok(live.map(|mut live| {
            live.unset("status");
            live.set("metadata", json!({"name": key.name(), "namespace": key.namespace()}));
            live
        }))
    }

    /// `None` if it is optional and absent, or if there is no cluster to ask.
    pub async fn entries(
        &self,
        Reference { key, is_optional }: &Reference,
    ) -> Result<Option<BTreeMap<String, String>>, Failure> {
        match self.find(key, *is_optional).await? {
            Some(object) => return Ok(Some(entries(&object))),
            None if self.composer.destination.is_none() => {
                self.warnings.lock().push(format!("the tree has no {key}, so its values are missing"))
            }
            None if *is_optional => {}
            None => return Err(format!("neither the tree nor the cluster has {key}").into()),
        }
        Ok(None)
    }

    async fn secret(&self, secret: &SecretRef) -> Result<BTreeMap<String, String>, Failure> {
        let key = Key::new("", "Secret", secret.namespace.as_ref().unwrap_or(&self.config().namespace), &secret.name);
        Ok(self.entries(&Reference { key, is_optional: false }).await?.unwrap_or_default())
    }

    /// Where Argo CD has its projects and credentials.
    pub fn home(&self) -> Option<&str> {
        self.config().spec.parent.as_ref().map(|parent| &*parent.home)
    }

    /// Argo CD's Secrets for repositories, each with the URL that it is for.
    pub async fn argo_logins(&self, home: &str) -> Result<Vec<(String, Value)>, Failure> {
        let secrets = self.argo_secrets(home, "repository,repo-creds").await?;
        Ok(secrets.into_iter().filter_map(|it| Some((entries(&it).remove("url")?, it))).collect())
    }

    /// Those of the cluster and of the tree. `types` has commas between them.
    pub async fn argo_secrets(&self, home: &str, types: &str) -> Result<Vec<Value>, Failure> {
        if self.config().spec.layout != Layout::Argo {
            return Ok(Vec::new());
        }
        let mut secrets = Vec::new();
        if let Some(destination) = self.destination()? {
            self.rests_on(Life::UntilForgotten);
            match destination.beside()?.list(&Resource::SECRET, home, &format!("{SECRET_TYPE} in ({types})")).await {
                // One that may not read them goes without.
                Err(error) if error.is_verdict() => {}
                listed => secrets = listed?,
            }
            secrets.iter_mut().for_each(|it| it.set("kind", "Secret"));
        }
        let own = self.own.lock().clone();
        let named = self.unit.above.iter().map(|it| (&it.named, &*it.unit.config)).chain([(&own, self.config())]);
        let in_git = named.flat_map(|(named, holder)| named.values().filter(move |it| self.may_see(it, holder)));
        secrets.extend(
            in_git
                .filter(|it| {
                    it.key.namespace() == home && types.split(',').any(|kind| it.body.label(SECRET_TYPE) == Some(kind))
                })
                .map(|it| it.manifest()),
        );
        Ok(secrets)
    }

    /// `repo` is the URL that `secrets` are for, unless they name their own.
    pub async fn library(&self, secrets: &[SecretRef], repo: &str, needs_logins: bool) -> Result<Library, Failure> {
        let argo = if needs_logins { self.argo_logins(self.home().unwrap_or("argocd")).await? } else { Vec::new() };
        let mut logins: Vec<_> =
            argo.into_iter().map(|(url, secret)| (url, credentials_in(&entries(&secret)))).collect();
        let mut plain = BTreeMap::new();
        for secret in secrets {
            let values = self.secret(secret).await?;
            let docker: Value =
                values.get(".dockerconfigjson").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
            let host = |url: &str| {
                url.rsplit("://")
                    .next()
                    .and_then(|it| it.split('/').next())
                    .map(|it| it.trim_start_matches("index.").to_string())
            };
            if let Some((_, login)) =
                docker["auths"].as_object().into_iter().flatten().find(|(url, _)| host(url) == host(repo))
            {
                let pair = String::from_utf8(BASE64_STANDARD.decode(login.text("auth")).unwrap_or_default())
                    .unwrap_or_default();
                let (username, password) =
                    pair.split_once(':').unwrap_or((login.text("username"), login.text("password")));
                plain.extend([("username".into(), username.into()), ("password".into(), password.into())]);
            }
            match values.get("url") {
                Some(url) => logins.push((url.clone(), credentials_in(&values))),
                None => plain.extend(values),
            }
        }
        logins.extend((!plain.is_empty()).then(|| (repo.into(), credentials_in(&plain))));
        let (remotes, config) = (self.composer.remotes, self.config());
        let tenant = json!([config.namespace, config.account()]).to_string();
        Ok(Library {
            reach: reach_of(config, &remotes.network),
            cache: remotes.cache.clone(),
            known: Vec::new(),
            logins,
            tenant,
        })
    }

    /// The age keys, or why there are none. A failure counts only where there is something to decrypt.
    pub async fn age_keys(&self) -> Result<Option<Result<String, String>>, Failure> {
        let (Some(decryption), Some(destination)) = (&self.config().spec.decryption, self.destination()?) else {
            return Ok((self.composer.destination.is_none() || self.config().is_trusted())
                .then(Tools::own_age_keys)
                .flatten());
        };
        Ok(Some(match destination.secret(&decryption.secret_ref).await {
            Err(error) if error.is_refusal() => Err(error.to_string()),
            values => {
                Ok(values?.into_values().filter(|it| it.contains("AGE-SECRET-KEY-")).collect::<Vec<_>>().join("\n"))
            }
        }))
    }

    /// Those that it names, or Argo CD's for it. The GitSync's own go only to its own repository's server.
    async fn credentials_for(&self, repo: &Repo) -> Result<Credentials, Failure> {
        let logins = self.argo_logins(self.home().unwrap_or("argocd")).await?;
        Ok(match (&repo.secret, charts::login_for(&logins, &repo.url), self.destination()?) {
            (Some(secret), _, Some(_)) => credentials_in(&self.secret(secret).await?),
            (_, Some(secret), _) => credentials_in(&entries(secret)),
            (.., Some(own)) if Aliases::shares_host(&own.config.spec.repo, &repo.url) => credentials_of(&own).await?,
            (.., own) => Credentials { ambient: own.is_none(), ..Credentials::default() },
        })
    }

    pub async fn remote(&self, repo: &Repo) -> Result<Arc<git::Remote>, Failure> {
        let (config, remotes) = (self.config(), self.composer.remotes);
        let reach = reach_of(config, &remotes.network);
        let is_own = self.aliases.has(&repo.url) && self.composer.destination.is_some();
        if Endpoint::of(&repo.url).is_none() && !self.aliases.has(&repo.url) {
            return Err(
                format!("{} is outside the repository, and no URL of another machine", redact(&repo.url)).into()
            );
        }
        let repo = &Repo { url: if is_own { &config.spec.repo } else { &repo.url }.clone(), ..repo.clone() };
        let credentials = self.credentials_for(repo).await?;
        let access: git::Access = Box::new(move || Box::pin(std::future::ready(Ok(credentials.clone()))));
        Ok(remotes.get(&repo.url, &json!([tenant_of(config), repo.secret, repo.revision]).to_string(), reach, access))
    }

    async fn fetch(&self, outside: &Outside) -> Result<Mount, Failure> {
        match outside {
            Outside::File(url) => {
                let bytes = charts::download(url, &reach_of(self.config(), &self.composer.remotes.network)).await;
                bytes.map(Mount::File).map_err(|it| {
                    it.about(format!("cannot fetch {}", redact(url.split('?').next().unwrap_or_default())))
                })
            }
            Outside::Git(repo) => {
                let (url, remote) = (redact(&repo.url), self.remote(repo).await?);
                let (mount, is_branch) =
                    mount(&remote, &repo.revision).await.map_err(|it| it.about(format!("cannot fetch {url}")))?;
                let warning =
                    format!("a branch of {url} is read as it is now, and a push there alone changes nothing here");
                self.warnings.lock().extend(is_branch.then_some(warning));
                Ok(mount)
            }
        }
    }

    /// Reads with all that `read` asks for outside the repository.
    pub async fn read<T>(&self, read: impl Fn(&Overlay) -> git::Result<T>) -> Result<T, Failure> {
        let mut mounts = Mounts::new();
        while mounts.len() <= MOST_MOUNTS {
            let (found, Wanted(wanted)) = self.composer.checkout.read(&mounts, &read).await?;
            if wanted.is_empty() {
                return Ok(found);
            }
            for (place, outside) in wanted.into_iter().take(MOST_MOUNTS + 1) {
                mounts.insert(place, self.fetch(&outside).await?);
            }
        }
        Err(format!("it needs more than {MOST_MOUNTS} files and repositories from outside").into())
    }
}
