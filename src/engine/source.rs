//! A GitSync's view of its repository: commits, and what they render to.

use super::fix::Delta;
use super::{Result, Scope};
use crate::api::{Problem, Upstream};
use crate::cluster::Cluster;
use crate::git::{Commit, CommitId, Remote, Remotes};
use crate::object::group_of;
use crate::plan::{Desired, Pins, is_within};
use crate::render::{self, Kinds, Rendered, Renderer};
use git2::Oid;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

type FilePins = BTreeMap<String, CommitId>;
type TreeId = (Option<Oid>, FilePins);
/// The applied tree, the open one, and a fix with its parent.
const KEPT_TREES: usize = 4;

pub struct Source {
    pub remote: Arc<Remote>,
    cluster: Cluster,
    path: String,
    pass_through: bool,
    renderer: Renderer,
    recent: VecDeque<(TreeId, Arc<Rendered>)>,
}

impl Source {
    pub fn new(scope: &Scope, remotes: &Remotes) -> Self {
        let path = scope.path();
        Self {
            remote: remotes.get(&scope.spec.repo, &scope.namespace),
            cluster: scope.own.clone(),
            pass_through: scope.spec.upstream == Some(Upstream::PassThrough),
            renderer: Renderer::new(&path, scope.target_namespace()),
            recent: VecDeque::new(),
            path,
        }
    }

    pub async fn commit(&self, id: CommitId) -> Result<Commit> {
        Ok(self.remote.read(|history| history.commit(id)).await?)
    }

    /// The id of the folder of manifests in a commit, if it has that folder.
    pub async fn folder(&self, commit: CommitId) -> Result<Option<Oid>> {
        Ok(self.remote.read(|history| history.entry(commit, &self.path)).await?)
    }

    /// For when the kinds that the cluster serves may have changed.
    pub fn forget(&mut self) {
        self.recent.clear();
    }

    pub async fn tree(&mut self, commit: CommitId) -> Result<Arc<Rendered>> {
        self.tree_with(commit, &FilePins::new()).await
    }

    pub async fn tree_with(&mut self, commit: CommitId, pins: &FilePins) -> Result<Arc<Rendered>> {
        let id = (self.folder(commit).await?, pins.clone());
        let known = self.recent.iter().position(|(other, _)| *other == id).and_then(|i| self.recent.remove(i));
        let tree = match known {
            Some((_, tree)) => tree,
            None => Arc::new(self.render(commit, pins).await?),
        };
        self.recent.push_front((id, tree.clone()));
        self.recent.truncate(KEPT_TREES);
        Ok(tree)
    }

    async fn render(&mut self, commit: CommitId, pins: &FilePins) -> Result<Rendered> {
        let parsed = self.remote.read(|history| {
            let mut listing = history.list(commit, &self.path)?;
            for (path, from) in pins.iter().filter(|(path, _)| is_within(path, &self.path)) {
                let pinned = history.list(*from, path)?;
                listing.files.retain(|file, _| !is_within(file, path));
                listing.links.retain(|file| !is_within(file, path));
                listing.files.extend(pinned.files);
                listing.links.extend(pinned.links);
            }
            self.renderer.parse(listing, history)
        });
        let parsed = parsed.await?;
        let mut kinds = Kinds { pass_through: self.pass_through, ..Kinds::default() };
        for (api_version, kind) in parsed.kinds() {
            if let Some(resource) = self.cluster.resource(api_version, kind).await? {
                kinds.namespaced.insert((group_of(api_version).into(), kind.into()), resource.namespaced);
            }
        }
        Ok(parsed.assemble(kinds))
    }

    pub async fn desired(&mut self, commit: CommitId, pins: &Pins) -> Result<Desired> {
        let mut sources = HashMap::new();
        for source in pins.sources() {
            if !sources.contains_key(&source) && self.remote.read(|history| Ok(history.has(source))).await? {
                sources.insert(source, self.tree(source).await?);
            }
        }
        Ok(pins.overlay(self.tree_with(commit, &pins.files).await?, &sources))
    }

    /// What a commit changes of its first parent.
    pub async fn delta(&mut self, commit: &Commit) -> Result<Delta> {
        let before = match commit.parent {
            Some(parent) if self.folder(parent).await? == self.folder(commit.id).await? => return Ok(Delta::default()),
            Some(parent) => self.tree(parent).await?,
            None => Arc::default(),
        };
        Ok(Delta::between(&before, &*self.tree(commit.id).await?))
    }

    /// Whether a file has these words in a commit, even if it does not parse there.
    pub async fn mentions(&self, commit: CommitId, file: &str, words: &str) -> Result<bool> {
        let blob = self.remote.read(|history| match history.entry(commit, file)? {
            Some(id) => history.blob(id, render::MAX_FILE_BYTES),
            None => Ok(None),
        });
        Ok(blob.await?.is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains(words)))
    }

    /// Moves each problem to its field's line.
    pub async fn locate(&self, problems: &mut [Problem]) -> Result<()> {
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
