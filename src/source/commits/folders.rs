//! Whether two commits have the same manifests, without rendering either.

use super::{Folder, KEPT_TREES, Source};
use crate::api::Layout;
use crate::model::CommitId;
use crate::source::compose::{Unit, mentions};
use crate::source::error::Result;
use crate::source::git;
use crate::source::render::Inputs;
use crate::source::view::FilePins;

impl Source {
    /// `None` if the commit lacks the folder of manifests.
    pub async fn folder(&self, commit: CommitId) -> Result<Option<Folder>> {
        match (self.own_folder(commit).await?, &self.former) {
            (None, Some(former)) => former.own_folder(commit).await,
            (own, _) => Ok(own),
        }
    }

    pub(super) async fn own_folder(&self, commit: CommitId) -> Result<Option<Folder>> {
        if let Some((_, id)) = self.folders.lock().iter().find(|(known, _)| *known == commit) {
            return Ok(*id);
        }
        let (id, mut folders) = (self.identify(commit).await?, self.folders.lock());
        folders.truncate(KEPT_TREES);
        folders.push_front((commit, id));
        Ok(id)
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
}
