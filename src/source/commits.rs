//! A GitSync's view of its repository: commits, and what they render to.

use super::access::remote_of;
use super::error::Result;
use super::git::{self, Listing, Remote, Remotes};
use super::render::{self, Inputs, Keeper, Kinds, Parsed, Release, Renderer, Tools};
use super::view::{FilePins, View};
use crate::api::Upstream;
use crate::destination::Destination;
use crate::model::{Commit, CommitId, FolderMove, Problem, Rendered, group_of};
use crate::plan::Desired;
use crate::queue::{Delta, Later, SEARCHED};
use crate::state::{Config, Head, Pins, Rendering, Settings};
use git2::Oid;
use parking_lot::Mutex as Locked;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// The last is whether a chart was built as an upgrade.
type TreeId = (Option<Oid>, FilePins, bool);
/// The applied tree, the open one, and a fix with its parent.
const KEPT_TREES: usize = 4;

pub struct Source {
    pub remote: Arc<Remote>,
    pub destination: Destination,
    path: String,
    pass_through: bool,
    /// Whether a chart is built as an upgrade of its release.
    pub is_upgrade: bool,
    /// With the settings of the applied commit, while the GitSync has others.
    former: Option<Box<Self>>,
    moved: Option<FolderMove>,
    pub keeper: Arc<Keeper>,
    renderer: Renderer,
    recent: VecDeque<(TreeId, Arc<Rendered>)>,
    /// What [`Self::folder`] last found. A large folder is slow to look into.
    folders: Locked<VecDeque<(CommitId, Option<Oid>)>>,
    /// The plain folder that it last listed, for the render that follows.
    listed: Locked<Option<(Option<Oid>, Listing)>>,
    /// The commits of the line that were asked for, and what they change.
    commits: HashMap<CommitId, Commit>,
    deltas: HashMap<CommitId, Arc<Delta>>,
}

impl Source {
    pub fn new(destination: &Destination, remotes: &Remotes) -> Self {
        Self::through(destination, remote_of(destination, remotes))
    }

    pub fn through(destination: &Destination, remote: Arc<Remote>) -> Self {
        Self::on(
            destination,
            remote,
            Arc::new(Keeper::new(destination.own.clone(), &destination.config.namespace, &destination.config.name)),
        )
    }

    fn on(destination: &Destination, remote: Arc<Remote>, keeper: Arc<Keeper>) -> Self {
        let path = destination.config.path();
        Self {
            remote,
            destination: destination.clone(),
            pass_through: destination.config.spec.upstream == Some(Upstream::PassThrough),
            renderer: Renderer::new(&path, destination.config.target_namespace()),
            recent: VecDeque::new(),
            is_upgrade: false,
            former: None,
            moved: None,
            keeper,
            folders: Locked::default(),
            listed: Locked::default(),
            commits: HashMap::new(),
            deltas: HashMap::new(),
            path,
        }
    }

    /// Tells it how the applied commit was rendered.
    pub fn stand_at(&mut self, head: &Head) {
        let former =
            head.rendering.as_ref().map(|it| &it.settings).filter(|it| **it != self.destination.config.settings());
        if self.former.as_ref().map(|it| it.destination.config.settings()).as_ref() != former {
            self.moved = former.map(|former| FolderMove { old: former.path.clone(), new: self.path.clone() });
            self.former = former.map(|settings| Box::new(self.with(settings)));
        }
    }

    fn with(&self, settings: &Settings) -> Self {
        let mut config = Config::clone(&self.destination.config);
        settings.put_into(&mut config.spec);
        let destination = Destination { config: Arc::new(config), ..self.destination.clone() };
        Self {
            moved: self.moved.clone(),
            is_upgrade: self.is_upgrade,
            ..Self::on(&destination, self.remote.clone(), self.keeper.clone())
        }
    }

    /// A new path takes effect at the commit that brings its folder. Those before it are read where they were.
    async fn is_former(&self, commit: CommitId) -> Result<bool> {
        Ok(match &self.former {
            Some(former) => self.own_folder(commit).await?.is_none() && former.own_folder(commit).await?.is_some(),
            None => false,
        })
    }

    /// How a commit is rendered as things stand.
    pub async fn rendering(&self, commit: CommitId) -> Result<Rendering> {
        let is_former = self.is_former(commit).await?;
        let settings = self.former.as_deref().filter(|_| is_former).unwrap_or(self).destination.config.settings();
        Ok(Rendering { settings, is_upgrade: self.is_upgrade })
    }

    /// What was applied, as it was rendered then. `None` if the clone lacks it, as a new one does after a force-push.
    pub async fn applied(&mut self, head: &Head) -> Result<Option<Desired>> {
        self.stand_at(head);
        let Some(applied) = head.applied else { return Ok(Some(Desired::default())) };
        let mut commits = head.applied_pins().files.values().copied().chain([applied]);
        if !self.remote.read(|history| Ok(commits.all(|commit| history.has(commit)))).await? {
            return Ok(None);
        }
        let source = if let Some(former) = &mut self.former { former } else { self };
        let mode = std::mem::replace(&mut source.is_upgrade, head.rendering.as_ref().is_some_and(|it| it.is_upgrade));
        let desired = source.desired(applied, head.applied_pins()).await;
        source.is_upgrade = mode;
        desired.map(Some)
    }

    /// Why the queue cannot go on under a new path, if no commit leads there.
    pub async fn misses_folder(&mut self, head: &Head, queue: &[CommitId]) -> Result<Option<Problem>> {
        self.stand_at(head);
        let Some(applied) = head.applied.filter(|_| head.settings != Some(self.destination.config.settings().digest()))
        else {
            return Ok(None);
        };
        let is_known = head.rendering.is_some();
        let reached = if is_known { queue.last() } else { queue.first() };
        let has_moved =
            self.former.as_ref().map_or(!is_known && head.settings.is_some(), |former| former.path != self.path);
        if !has_moved
            || self.own_folder(applied).await?.is_some()
            || self.own_folder(*reached.unwrap_or(&applied)).await?.is_some()
        {
            return Ok(None);
        }
        let hint = match is_known {
            true => "Correct the GitSync's path, or push the commit that brings the folder.",
            false => "Set the path back until the queue has reached the commit that brings the folder.",
        };
        Ok(Some(Problem::new("the path has changed, and there is no such folder yet", hint).in_file(&self.path, None)))
    }

    pub async fn commit(&mut self, id: CommitId) -> Result<Commit> {
        if let Some(commit) = self.known_commit(id) {
            return Ok(commit.clone());
        }
        let commit = self.remote.glance(|history| history.commit(id)).await?;
        if self.commits.len() > 2 * SEARCHED {
            (self.commits, self.deltas) = Default::default();
        }
        self.commits.insert(id, commit.clone());
        Ok(commit)
    }

    pub fn known_commit(&self, id: CommitId) -> Option<&Commit> {
        self.commits.get(&id)
    }

    pub fn forget_commit(&mut self, id: CommitId) {
        self.commits.remove(&id);
        self.deltas.remove(&id);
    }

    /// These commits, with what each changes.
    pub async fn with_deltas(&mut self, ids: &[CommitId]) -> Result<Vec<Later>> {
        let mut line = Vec::new();
        for &id in ids {
            let commit = self.commit(id).await?;
            let delta = match self.deltas.get(&id) {
                Some(delta) => delta.clone(),
                None => Arc::new(self.delta(&commit).await?),
            };
            self.deltas.extend((!delta.is_unsure).then(|| (id, delta.clone())));
            line.push(Later { commit, delta });
        }
        Ok(line)
    }

    /// Stands for all that a commit's objects are made from. `None` if it lacks the folder of manifests.
    pub async fn folder(&self, commit: CommitId) -> Result<Option<Oid>> {
        match (self.own_folder(commit).await?, &self.former) {
            (None, Some(former)) => former.own_folder(commit).await,
            (own, _) => Ok(own),
        }
    }

    async fn own_folder(&self, commit: CommitId) -> Result<Option<Oid>> {
        if let Some((_, id)) = self.folders.lock().iter().find(|(known, _)| *known == commit) {
            return Ok(*id);
        }
        let (id, mut folders) = (self.identify(commit).await?, self.folders.lock());
        folders.truncate(KEPT_TREES);
        folders.push_front((commit, id));
        Ok(id)
    }

    /// A plain folder is known by its own id, and one that is built by that of its inputs.
    async fn identify(&self, commit: CommitId) -> git::Result<Option<Oid>> {
        let own = self.remote.glance(|history| history.entry(commit, &self.path)).await?;
        if self.folders.lock().iter().any(|(_, known)| *known == own) {
            return Ok(own);
        }
        if let Some(last) = self.patchable() {
            let listing = self.remote.read(|history| history.list_like(commit, &self.path, &last.files)).await?;
            if Inputs::are_absent(&listing, &self.path) {
                *self.listed.lock() = Some((own, listing));
                return Ok(own);
            }
        }
        let built = self.remote.glance(|history| {
            let view = View { history, commit, pins: &FilePins::new(), moved: None };
            match Inputs::find(&view, &self.path, &self.destination.config.spec.helm.value_files)? {
                Some(inputs) => inputs.id().map(Some),
                None => render::linked_id(&view, &self.path),
            }
        });
        Ok(built.await?.or(own))
    }

    fn patchable(&self) -> Option<&Rendered> {
        self.recent.front().map(|(_, last)| &**last).filter(|last| last.is_patchable)
    }

    /// For when the kinds that the cluster serves may have changed.
    pub fn forget(&mut self) {
        self.recent.clear();
        self.former.iter_mut().for_each(|former| former.forget());
    }

    pub async fn tree(&mut self, commit: CommitId) -> Result<Arc<Rendered>> {
        self.tree_with(commit, &FilePins::new()).await
    }

    pub async fn tree_with(&mut self, commit: CommitId, pins: &FilePins) -> Result<Arc<Rendered>> {
        if self.is_former(commit).await?
            && let Some(former) = &mut self.former
        {
            former.is_upgrade = self.is_upgrade;
            return Box::pin(former.tree_with(commit, pins)).await;
        }
        let id = (self.own_folder(commit).await?, pins.clone(), self.is_upgrade);
        let is_it = |(other, tree): &(TreeId, Arc<Rendered>)| {
            (other.0, &other.1) == (id.0, &id.1) && (other.2 == id.2 || tree.build.release.is_none())
        };
        let known = self.recent.iter().position(is_it).and_then(|i| self.recent.remove(i));
        let tree = match known {
            Some((_, tree)) => tree,
            None => Arc::new(Box::pin(self.render(commit, pins)).await?),
        };
        if !tree.build.is_outage {
            self.recent.push_front((id, tree.clone()));
            self.recent.truncate(KEPT_TREES);
        }
        Ok(tree)
    }

    async fn tools(&self, for_chart: bool) -> Result<Tools> {
        let destination = &self.destination;
        let mut tools =
            Tools { helm: destination.config.spec.helm.clone(), reach: self.remote.reach.clone(), ..Tools::default() };
        tools.helm.release_name.get_or_insert(destination.config.name.clone());
        tools.age_keys = match &destination.config.spec.decryption {
            None => destination.config.is_trusted().then(Tools::own_age_keys).flatten(),
            Some(decryption) => Some(match destination.secret(&decryption.secret_ref.name).await {
                Err(error) if error.is_refusal() => Err(error.to_string()),
                values => Ok(values?
                    .into_values()
                    .filter(|value| value.contains("AGE-SECRET-KEY-"))
                    .collect::<Vec<_>>()
                    .join("\n")),
            }),
        };
        if for_chart {
            tools.release = Some(Release {
                cluster: destination.cluster.clone(),
                is_upgrade: self.is_upgrade,
                keeper: self.keeper.clone(),
            });
            let (version, served) = destination.own.capabilities().await?;
            tools.capabilities = served
                .iter()
                .map(|it| format!("--api-versions={it}"))
                .chain([format!("--kube-version={version}")])
                .collect();
        }
        Ok(tools)
    }

    async fn parse(&mut self, commit: CommitId, pins: &FilePins) -> Result<Parsed> {
        let read = self.remote.read(|history| {
            let view = View { history, commit, pins, moved: self.moved.as_ref() };
            Ok(match Inputs::find(&view, &self.path, &self.destination.config.spec.helm.value_files)? {
                Some(mut inputs) => Err((inputs.read(&view)?, inputs)),
                None => Ok(self.renderer.parse(render::list_through_links(&view, &self.path)?, history)?),
            })
        });
        // The tools run outside the lock on the clone, which other GitSyncs share.
        Ok(match read.await? {
            Err((contents, inputs)) => {
                let tools = self.tools(inputs.is_chart()).await?;
                inputs.build(contents, &tools, self.destination.config.target_namespace()).await
            }
            Ok(mut parsed) if parsed.has_encrypted_files() => {
                let tools = self.tools(false).await?;
                self.renderer.decrypt(&mut parsed, &tools).await;
                parsed
            }
            Ok(parsed) => parsed,
        })
    }

    async fn render(&mut self, commit: CommitId, pins: &FilePins) -> Result<Rendered> {
        #[cfg(test)]
        if self.remote.stand_in.as_ref().is_some_and(|it| it.is_chart_repository_away()) {
            let files = self.remote.read(|history| history.list(commit, &self.path)).await?.files;
            return Ok(render::tests::unbuilt_for_an_outage(files));
        }
        if pins.is_empty()
            && let Some(patched) = self.patch(commit).await?
        {
            return Ok(patched);
        }
        let parsed = self.parse(commit, pins).await?;
        self.assemble(parsed).await
    }

    /// The usual commit changes a few plain files of the tree that was rendered last.
    async fn patch(&self, commit: CommitId) -> Result<Option<Rendered>> {
        let Some(last) = self.patchable() else { return Ok(None) };
        let read = self.remote.read(|history| {
            let own = history.entry(commit, &self.path)?;
            let listed = self.listed.lock().take().filter(|(id, _)| *id == own).map(|(_, listing)| listing);
            let listing = listed.map_or_else(|| history.list_like(commit, &self.path, &last.files), Ok)?;
            let is_plain = Inputs::are_absent(&listing, &self.path);
            let Some([old, new]) = last.changed_files(&listing).filter(|_| is_plain) else { return Ok(None) };
            let mut renderer = Renderer::new(&self.path, self.destination.config.target_namespace());
            Ok(Some((renderer.parse(old, history)?, renderer.parse(new, history)?, listing.files)))
        });
        let Some((old, new, files)) = read.await? else { return Ok(None) };
        Ok(last.patched([self.assemble(old).await?, self.assemble(new).await?], files))
    }

    async fn assemble(&self, parsed: Parsed) -> Result<Rendered> {
        let mut kinds = Kinds { pass_through: self.pass_through, ..Kinds::default() };
        for (api_version, kind) in parsed.kinds() {
            if let Some(resource) = self.destination.own.resource(api_version, kind).await? {
                kinds.namespaced.insert((group_of(api_version).into(), kind.into()), resource.namespaced);
            }
        }
        Ok(parsed.assemble(kinds))
    }

    pub async fn desired(&mut self, commit: CommitId, pins: &Pins) -> Result<Desired> {
        let tree = self.tree_with(commit, &pins.files).await?;
        self.overlay(tree, pins).await
    }

    pub async fn overlay(&mut self, tree: Arc<Rendered>, pins: &Pins) -> Result<Desired> {
        let mut sources = HashMap::new();
        for source in pins.sources() {
            if !sources.contains_key(&source) && self.remote.read(|history| Ok(history.has(source))).await? {
                let tree = match pins.paths.get(&source.to_string()) {
                    Some(path) if self.folder(source).await?.is_none() => {
                        self.with(&Settings { path: path.clone(), ..self.destination.config.settings() })
                            .tree(source)
                            .await?
                    }
                    _ => self.tree(source).await?,
                };
                sources.insert(source, tree);
            }
        }
        Ok(Desired::of(pins, tree, &sources))
    }

    /// What a commit changes of its first parent.
    pub async fn delta(&mut self, commit: &Commit) -> Result<Delta> {
        // A folder that has gone may only have moved.
        let folder = self.folder(commit.id).await?;
        let before = match commit.parent {
            Some(parent) if self.folder(parent).await? == folder => {
                return Ok(Delta { is_unsure: folder.is_none(), is_unknown: folder.is_none(), ..Delta::default() });
            }
            Some(parent) => self.tree(parent).await?,
            None => Arc::default(),
        };
        let mut delta = Delta::between(&before, &*self.tree(commit.id).await?);
        delta.is_unknown |= folder.is_none();
        delta.is_unsure |= folder.is_none();
        if let Some(parent) = commit.parent {
            delta.is_unsure |= self.is_former(parent).await? != self.is_former(commit.id).await?;
        }
        Ok(delta)
    }

    /// How often a file has this name in a commit, even if it does not parse there.
    pub async fn mentions(&self, commit: CommitId, file: &str, name: &str) -> Result<usize> {
        let blob = self.remote.read(|history| match history.entry(commit, file)? {
            Some(id) => history.blob(id, render::MAX_FILE_BYTES),
            None => Ok(None),
        });
        let bytes = blob.await?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes)
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c))
            .filter(|word| *word == name)
            .count())
    }

    /// Moves each problem to its field's line.
    pub async fn locate(&self, problems: &mut [Problem]) -> Result<()> {
        if problems.is_empty() {
            return Ok(());
        }
        let located = self.remote.read(|history| {
            render::locate(problems, history);
            Ok(())
        });
        Ok(located.await?)
    }

    /// A folder that is gone is never taken for an empty one.
    pub fn missing_folder(&self) -> Problem {
        let hint = "Correct the GitSync's path. To prune everything, keep the folder, with a file such as .keep in it.";
        Problem::new("there is no such folder in this commit", hint).in_file(&self.path, None)
    }
}
