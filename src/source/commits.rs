//! A GitSync's view of its repository: commits, and what they render to.

use super::access::remote_of;
use super::compose::{Checkout, Composer, Keeping, Unit, mentions};
use super::error::Result;
use super::git::{self, Listing, Remote, Remotes};
use super::memo;
use super::render::{self, Inputs, Keeper, Kinds, Parsed, Renderer};
use super::view::{FilePins, View};
use crate::api::{GitSyncSpec, Layout, Upstream};
use crate::destination::Destination;
use crate::model::{BuiltRelease, Commit, CommitId, Digest, FolderMove, Json, Problem, Rendered, Role, group_of};
use crate::plan::Desired;
use crate::queue::{Delta, Later, SEARCHED};
use crate::state::{Config, Head, Pins, Settings};
use git2::Oid;
use parking_lot::Mutex as Locked;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

/// The last stands for how its charts were built.
type TreeId = (Option<Folder>, FilePins, Digest);

/// Stands for all that a commit's objects are made from.
#[derive(Clone, Copy, PartialEq)]
pub enum Folder {
    /// Plain manifests, by their tree in Git.
    Plain(Oid),
    Composed(Digest),
}

/// The applied tree, the open one, and a fix with its parent.
const KEPT_TREES: usize = 4;

pub struct Source {
    pub remote: Arc<Remote>,
    pub destination: Destination,
    path: String,
    pass_through: bool,
    settings: Settings,
    /// With the settings of the applied commit, while the GitSync has others.
    former: Option<Box<Self>>,
    moved: Option<FolderMove>,
    keeping: Keeping,
    renderer: Renderer,
    recent: VecDeque<(TreeId, Arc<Rendered>)>,
    /// What [`Self::folder`] last found. A large folder is slow to look into.
    folders: Locked<VecDeque<(CommitId, Option<Folder>)>>,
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
            settings: destination.config.settings(),
            former: None,
            moved: None,
            keeping: Keeping::new(destination, keeper),
            folders: Locked::default(),
            listed: Locked::default(),
            commits: HashMap::new(),
            deltas: HashMap::new(),
            path,
        }
    }

    /// Tells it how the applied commit was rendered.
    pub fn stand_at(&mut self, head: &Head) {
        let former = head.rendering.as_ref().map(|it| &it.settings).filter(|it| **it != self.settings);
        if self.former.as_ref().map(|it| &it.settings) != former {
            self.moved = former.map(|former| FolderMove { old: former.path.clone(), new: self.settings.path.clone() });
            self.former = former.map(|settings| Box::new(self.with(settings)));
        }
        self.keeping.stand_at(head);
        self.former.iter_mut().for_each(|former| former.keeping.stand_at(head));
    }

    /// Tells it how the applied commit's charts have just been built, which an old head does not say.
    pub fn follow_releases(&mut self, releases: &BTreeMap<String, BuiltRelease>) {
        self.keeping.releases.extend(releases.clone());
        self.former.iter_mut().for_each(|former| former.follow_releases(releases));
    }

    pub fn keeper(&self) -> &Keeper {
        &self.keeping.keeper
    }

    fn with(&self, settings: &Settings) -> Self {
        let mut config = Config::clone(&self.destination.config);
        settings.put_into(&mut config.spec);
        let mut destination = self.destination.clone();
        destination.config = Arc::new(config);
        Self {
            moved: self.moved.clone(),
            settings: settings.clone(),
            ..Self::on(&destination, self.remote.clone(), self.keeping.keeper.clone())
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
    pub async fn settings_at(&self, commit: CommitId) -> Result<Settings> {
        let is_former = self.is_former(commit).await?;
        Ok(self.former.as_deref().filter(|_| is_former).unwrap_or(self).settings.clone())
    }

    /// The GitSync's spec, with what this commit says of it: a child's definition, and what its releases need.
    pub async fn spec_at(&self, commit: CommitId) -> Result<GitSyncSpec> {
        self.spec_with(commit, &FilePins::new()).await
    }

    pub async fn spec_with(&self, commit: CommitId, pins: &FilePins) -> Result<GitSyncSpec> {
        let config = &self.destination.config;
        if config.spec.layout == Layout::Plain {
            return Ok(config.spec.clone());
        }
        let composed = Box::pin(self.composer(commit, pins).compose_git_sync(config)).await?;
        Ok(config.spec.redefined(&composed.unit.config.spec))
    }

    /// The children that its tree has in this commit, whether or not they are in the cluster yet, and whether that is surely all.
    pub async fn units(&self, commit: CommitId) -> Result<(Vec<Arc<Config>>, bool)> {
        Ok(match self.destination.config.spec.layout {
            Layout::Plain => (Vec::new(), false),
            _ => self.composer(commit, &FilePins::new()).units(&self.destination.config).await?,
        })
    }

    /// What was applied, as it was rendered then. `None` if the clone lacks it, as a new one does after a force-push.
    pub async fn applied(&mut self, head: &Head) -> Result<Option<Desired>> {
        self.stand_at(head);
        let Some(applied) = head.applied else { return Ok(Some(Desired::default())) };
        let mut commits = head.applied_pins().files.values().copied().chain([applied]);
        if !self.remote.read(|history| Ok(commits.all(|commit| history.has(commit)))).await? {
            return Ok(None);
        }
        let source = if let Some(former) = &mut self.former { former } else { &mut *self };
        source.keeping.replay();
        let desired = source.desired(applied, head.applied_pins()).await;
        self.stand_at(head);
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
        let has_moved = self
            .former
            .as_ref()
            .map_or(!is_known && head.settings.is_some(), |former| former.settings.path != self.settings.path);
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

    /// `None` if the commit lacks the folder of manifests.
    pub async fn folder(&self, commit: CommitId) -> Result<Option<Folder>> {
        match (self.own_folder(commit).await?, &self.former) {
            (None, Some(former)) => former.own_folder(commit).await,
            (own, _) => Ok(own),
        }
    }

    async fn own_folder(&self, commit: CommitId) -> Result<Option<Folder>> {
        if let Some((_, id)) = self.folders.lock().iter().find(|(known, _)| *known == commit) {
            return Ok(*id);
        }
        let (id, mut folders) = (self.identify(commit).await?, self.folders.lock());
        folders.truncate(KEPT_TREES);
        folders.push_front((commit, id));
        Ok(id)
    }

    fn composer<'a>(&'a self, commit: CommitId, pins: &'a FilePins) -> Composer<'a> {
        let checkout = Checkout::Git { remote: &self.remote, commit, pins, moved: self.moved.as_ref() };
        Composer { checkout, remotes: &self.remote.others, destination: Some(&self.destination), keeping: None }
    }

    /// A plain folder is known by its own id, and any other by that of its inputs.
    async fn identify(&self, commit: CommitId) -> git::Result<Option<Folder>> {
        let (config, pins) = (&self.destination.config, FilePins::new());
        if config.spec.parent.is_some() {
            return Ok(Some(Folder::Composed(
                Box::pin(self.composer(commit, &pins).compose_git_sync(config)).await?.id,
            )));
        }
        let own = self.remote.glance(|history| history.entry(commit, &self.path)).await?;
        if let Some(id) = own.filter(|_| config.spec.layout == Layout::Plain) {
            if self.folders.lock().iter().any(|(_, known)| *known == Some(Folder::Plain(id))) {
                return Ok(Some(Folder::Plain(id)));
            }
            let last = self.patchable().map(|last| &last.files);
            let read = self.remote.read(|history| {
                let listing = history.list_like(commit, &self.path, last.unwrap_or(&Default::default()))?;
                let changed = crate::model::beside(&listing.files, last.unwrap_or(&listing.files))
                    .filter(|(_, id, old)| last.is_none() || Some(*id) != *old);
                let changed: Vec<_> = changed.map(|(name, id, _)| (name, id)).collect();
                let is_plain = Inputs::are_absent(&listing, &self.path) && !mentions(history, changed)?.chart;
                Ok(is_plain.then_some(listing))
            });
            if let Some(listing) = read.await? {
                *self.listed.lock() = last.map(|_| (own, listing));
                return Ok(Some(Folder::Plain(id)));
            }
        }
        let is_in_submodule = self.remote.glance(|history| {
            Ok(own.is_none()
                && history.submodules(commit)?.iter().any(|it| crate::model::is_within(&self.path, &it.path)))
        });
        if !is_in_submodule.await? && own.is_none() {
            return Ok(None);
        }
        Ok(Some(Folder::Composed(Box::pin(self.composer(commit, &pins).identify(&Unit::top(config.clone()))).await?)))
    }

    fn patchable(&self) -> Option<&Rendered> {
        self.recent.front().map(|(_, last)| &**last).filter(|last| last.is_patchable)
    }

    /// For when the kinds that the cluster serves may have changed.
    pub fn forget(&mut self) {
        self.recent.clear();
        self.folders.lock().retain(|(_, folder)| !matches!(folder, Some(Folder::Composed(_))));
        self.keeping.forget();
        memo::forget();
        self.former.iter_mut().for_each(|former| former.forget());
    }

    pub async fn tree(&mut self, commit: CommitId) -> Result<Arc<Rendered>> {
        self.tree_with(commit, &FilePins::new()).await
    }

    pub async fn tree_with(&mut self, commit: CommitId, pins: &FilePins) -> Result<Arc<Rendered>> {
        if self.is_former(commit).await?
            && let Some(former) = &mut self.former
        {
            return Box::pin(former.tree_with(commit, pins)).await;
        }
        let id = (self.own_folder(commit).await?, pins.clone(), self.keeping.state());
        let is_it = |(other, tree): &(TreeId, Arc<Rendered>)| {
            (other.0, &other.1) == (id.0, &id.1) && (other.2 == id.2 || tree.build.releases.is_empty())
        };
        let known = self.recent.iter().position(is_it).and_then(|i| self.recent.remove(i));
        let tree = match known {
            Some((_, tree)) => tree,
            None => Arc::new(Box::pin(self.render(commit, pins, id.0)).await?),
        };
        if !tree.build.is_outage {
            self.recent.push_front((id, tree.clone()));
            self.recent.truncate(KEPT_TREES);
        }
        Ok(tree)
    }

    /// `None` if a file has to be decrypted, or the pins have brought in what is no plain manifest.
    async fn parse(&mut self, commit: CommitId, pins: &FilePins) -> Result<Option<Parsed>> {
        let read = self.remote.read(|history| {
            let listing = render::Tree::list(&View { history, commit, pins, moved: self.moved.as_ref() }, &self.path)?;
            let is_plain = Inputs::are_absent(&listing, &self.path)
                && (pins.is_empty() || !mentions(history, &listing.files)?.chart);
            is_plain.then(|| self.renderer.parse(listing, history)).transpose()
        });
        Ok(read.await?.filter(|parsed| !parsed.has_encrypted_files()))
    }

    async fn compose(&mut self, commit: CommitId, pins: &FilePins) -> Result<Rendered> {
        self.keeping.forget_kinds();
        let config = &self.destination.config;
        if config.spec.is_defined_in_git() {
            // Its charts look things up with the rights that this commit gives it.
            self.keeping.destination =
                self.destination.with(Config { spec: self.spec_with(commit, pins).await?, ..Config::clone(config) })?;
        }
        let composer = Composer { keeping: Some(&self.keeping), ..self.composer(commit, pins) };
        let composed = composer.expand(composer.compose_git_sync(config).await?).await?;
        let parsed = composed.merged();
        let kinds = self.kinds(&parsed).await?;
        let mut tree = composed.assemble(parsed, kinds);
        if composed.unit.config.spec.cluster != config.spec.cluster {
            let hint = "It goes on once its parent has applied this commit.";
            tree.problems.push(Problem::new("this commit sends it to another cluster", hint));
        }
        for child in Arc::make_mut(&mut tree.objects).values_mut().filter(|it| it.role == Role::Child) {
            let body = Arc::make_mut(&mut Arc::make_mut(child).body);
            for (key, value) in config.labels.iter().filter(|(key, _)| !key.starts_with("lockstep.dev/")) {
                body.put("metadata.labels", key, value.as_str());
            }
        }
        Ok(tree)
    }

    async fn render(&mut self, commit: CommitId, pins: &FilePins, folder: Option<Folder>) -> Result<Rendered> {
        #[cfg(test)]
        if self.remote.stand_in.as_ref().is_some_and(|it| it.is_chart_repository_away()) {
            let files = self.remote.read(|history| history.list(commit, &self.path)).await?.files;
            return Ok(render::tests::unbuilt_for_an_outage(files));
        }
        let is_plain = !matches!(folder, Some(Folder::Composed(_)));
        if is_plain
            && pins.is_empty()
            && let Some(patched) = self.patch(commit).await?
        {
            return Ok(patched);
        }
        if is_plain && let Some(parsed) = self.parse(commit, pins).await? {
            return self.assemble(parsed).await;
        }
        Box::pin(self.compose(commit, pins)).await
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
        let kinds = self.kinds(&parsed).await?;
        Ok(parsed.assemble(kinds))
    }

    async fn kinds(&self, parsed: &Parsed) -> Result<Kinds> {
        let mut kinds = Kinds { pass_through: self.pass_through, ..Kinds::default() };
        for (api_version, kind) in parsed.kinds() {
            if let Some(resource) = self.destination.own.resource(api_version, kind).await? {
                kinds.namespaced.insert((group_of(api_version).into(), kind.into()), resource.namespaced);
            }
        }
        Ok(kinds)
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
        let mut sides = [before, self.tree(commit.id).await?];
        // What is wrong with a child may be in the file that defines it.
        if self.destination.config.spec.is_defined_in_git() && sides.iter().any(|it| !it.problems.is_empty()) {
            for (side, id) in sides.iter_mut().zip([commit.parent, Some(commit.id)]) {
                let Some(id) = id else { continue };
                let above = Box::pin(self.composer(id, &FilePins::new()).files_above(&self.destination.config)).await?;
                Arc::make_mut(side).files.extend(above);
            }
        }
        let mut delta = Delta::between(&sides[0], &sides[1]);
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
