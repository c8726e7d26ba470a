//! Symbolic links in a folder of plain manifests. They lead anywhere in the repository, and nowhere else.

use super::build::Tree;
use super::unread;
use crate::model::{is_within, join};
use crate::source::git::{self, Listing};
use git2::Oid;
use std::sync::Arc;

pub const MAX_HOPS: usize = 8;
/// Links to folders of links multiply.
const MAX_LOOKUPS: usize = 100_000;

/// What is at `path`, with what its links lead to.
pub fn list_through_links(tree: &dyn Tree, path: &str) -> git::Result<Listing> {
    let mut listing = tree.list(path)?;
    let mut walk = Walk { tree, lookups: 0, found: Listing::default(), names: Vec::new() };
    for link in listing.links.iter().filter(|link| !unread::is_harmless(link)) {
        let Some(id) = listing.files.get(link) else { continue };
        let is_whole = walk.follow(link, link, *id, 0)?;
        let names = std::mem::take(&mut walk.names);
        listing.targets.extend(is_whole.then(|| (link.clone(), names)));
    }
    listing.files.extend(walk.found.files);
    Ok(listing)
}

struct Walk<'a> {
    tree: &'a dyn Tree,
    lookups: usize,
    found: Listing,
    /// Each file's name through the link, and its own.
    names: Vec<[Arc<str>; 2]>,
}

impl Walk<'_> {
    /// Where the link at `path` points, if that is in the repository and no folder around the link itself.
    fn target(&self, path: &str, id: Oid) -> git::Result<Option<String>> {
        let (text, folder) = (self.tree.read(id)?.unwrap_or_default(), path.rsplit_once('/').map_or("", |it| it.0));
        Ok(join(folder, &String::from_utf8_lossy(&text)).filter(|target| !is_within(path, target)))
    }

    /// Returns whether all that the link leads to is there.
    fn follow(&mut self, name: &str, path: &str, id: Oid, hops: usize) -> git::Result<bool> {
        self.target(path, id)?.map_or(Ok(false), |target| self.add(name, &target, hops + 1))
    }

    fn add(&mut self, name: &str, path: &str, hops: usize) -> git::Result<bool> {
        if hops > MAX_HOPS || self.lookups > MAX_LOOKUPS {
            return Ok(false);
        }
        let Listing { files, links, submodules, .. } = self.tree.list(path)?;
        self.lookups += 1 + files.len();
        if files.is_empty() {
            return self.add_behind_link(name, path, hops);
        }
        let mut is_whole = submodules.is_empty();
        for (file, id) in files {
            let name = format!("{name}{}", &file[path.len()..]);
            if !links.contains(&file) {
                self.names.push([name.into(), file.clone()]);
            } else if !unread::is_harmless(&name) {
                is_whole &= self.follow(&name, &file, id, hops)?;
            }
            self.found.files.insert(file, id);
        }
        Ok(is_whole)
    }

    /// A folder on the way to `path` may itself be a link.
    fn add_behind_link(&mut self, name: &str, path: &str, hops: usize) -> git::Result<bool> {
        for (folder, rest) in path.rmatch_indices('/').map(|(at, _)| path.split_at(at)) {
            let Listing { files, links, .. } = self.tree.list(folder)?;
            match files.get_key_value(folder).filter(|_| !links.is_empty()) {
                None if files.is_empty() => {}
                None => break,
                Some((link, id)) => {
                    self.found.files.insert(link.clone(), *id);
                    let target = self.target(link, *id)?;
                    return target.map_or(Ok(false), |target| self.add(name, &format!("{target}{rest}"), hops + 1));
                }
            }
        }
        Ok(false)
    }
}
