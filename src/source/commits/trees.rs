//! What a commit renders to, by the cheapest way that fits: a patch of the last tree, plain files, or a composition.

use super::{Folder, KEPT_TREES, Source, TreeId};
use crate::model::{CommitId, Json, Problem, Rendered, Role, group_of};
use crate::plan::Desired;
use crate::source::compose::{Composer, mentions};
use crate::source::error::Result;
use crate::source::memo;
use crate::source::render::{self, Inputs, Kinds, Parsed, Renderer};
use crate::source::view::{FilePins, View};
use crate::state::{Config, Pins, Settings};
use std::collections::HashMap;
use std::sync::Arc;

impl Source {
    pub(super) fn patchable(&self) -> Option<&Rendered> {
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
}
