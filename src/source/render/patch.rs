//! A tree made from another by its changed files alone, where no other object can be affected.

use crate::model::{Files, Object, Objects, Rendered, beside, is_ignore_file};
use crate::source::git::Listing;
use std::sync::Arc;

impl Rendered {
    /// The files that differ, as they were here and as they are in `listing`. `None` if a whole render is the better way.
    pub fn changed_files(&self, listing: &Listing) -> Option<[Listing; 2]> {
        let only_in = |one: &Files, other: &Files| {
            let files = beside(one, other)
                .filter(|(_, id, other)| Some(*id) != *other)
                .map(|(path, id, _)| (path.clone(), *id));
            Listing { files: files.collect(), ..Listing::default() }
        };
        let mut changed = [only_in(&self.files, &listing.files), only_in(&listing.files, &self.files)];
        let is_little = changed.iter().all(|it| it.files.len() * 4 <= self.files.len());
        if changed.iter().flat_map(|it| it.files.keys()).any(|path| is_ignore_file(path)) {
            return None;
        }
        let rules = listing.files.iter().filter(|(path, _)| is_ignore_file(path)).map(|(path, id)| (path.clone(), *id));
        changed.iter_mut().for_each(|it| it.files.extend(rules.clone()));
        (self.is_patchable && is_little && listing.links.is_empty() && listing.submodules.is_empty()).then_some(changed)
    }

    /// `old` and `new` are those files, each rendered on their own. `None` if their objects bear on others, or others on them.
    pub fn patched(&self, [old, new]: [Self; 2], files: Files) -> Option<Self> {
        let stands_alone = |object: &Object| {
            !object.key.is_crd()
                && object.component.is_none()
                && !["ComponentDefinition", "ComponentVersion"].contains(&object.key.kind())
        };
        if ![&old, &new].iter().all(|it| {
            it.is_patchable && it.ignored.is_empty() && it.objects.values().all(|object| stands_alone(object))
        }) {
            return None;
        }
        let (mut objects, mut passed_over) = (Objects::clone(&self.objects), self.passed_over.clone());
        old.objects.keys().try_for_each(|key| objects.remove(key).map(drop))?;
        old.passed_over.keys().for_each(|file| _ = passed_over.remove(file));
        passed_over.extend(new.passed_over);
        let is_unique = new.objects.iter().all(|(key, object)| objects.insert(key.clone(), object.clone()).is_none());
        // With no objects left, the other files may be an error.
        (is_unique && !objects.is_empty()).then(|| Self {
            files,
            objects: Arc::new(objects),
            passed_over,
            ignored: self.ignored.clone(),
            is_patchable: true,
            ..Self::default()
        })
    }
}
