//! A GitSync's view of its repository: commits, and what they render to.

mod deltas;
mod folders;
mod trees;

use super::access::remote_of;
use super::compose::{Checkout, Composer, Keeping};
use super::error::Result;
use super::git::{Listing, Remote, Remotes};
use super::render::{self, Keeper, Renderer};
use super::view::FilePins;
use crate::api::{GitSyncSpec, Layout, Upstream};
use crate::destination::Destination;
use crate::model::{BuiltRelease, Commit, CommitId, Digest, FolderMove, Problem, Rendered};
use crate::plan::Desired;
use crate::queue::Delta;
use crate::state::{Config, Head, Settings};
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

    fn composer<'a>(&'a self, commit: CommitId, pins: &'a FilePins) -> Composer<'a> {
        let checkout = Checkout::Git { remote: &self.remote, commit, pins, moved: self.moved.as_ref() };
        Composer { checkout, remotes: &self.remote.others, destination: Some(&self.destination), keeping: None }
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
