//! A tree becomes objects that remember their file and line. Files are parsed once for each Git blob.

mod assemble;
mod below;
mod build;
mod export;
mod folder;
mod ignore;
mod jsonnet;
pub(super) mod kinds;
mod links;
mod locate;
mod manifest;
mod patch;
#[cfg(test)]
pub mod tests;
mod tools;
mod unread;
mod yaml;

pub use self::ignore::Ignored;
pub use assemble::Kinds;
pub use below::Below;
pub use build::{
    Builder, Inputs, Keeper, Outside, Release, Tree, Variables, ask_each, builder_of, digest_of, without_repeats,
};
pub use folder::{Disk, Folder};
pub use jsonnet::{Sources as Programs, evaluate_here as evaluate_jsonnet};
pub use links::list_through_links;
pub use locate::locate;
pub use manifest::Content;
pub use tools::Tools;
pub use unread::{KUSTOMIZATIONS, is_overrides};
pub use yaml::{decode, first, write_yaml};

use super::git::{self, History, Listing};
use crate::model::{Build, IGNORED, Object, Problem, is_ignore_file, is_within};
use git2::Oid;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub const MAX_FILE_BYTES: usize = 32 << 20;

/// Where files' content comes from.
pub trait Blobs {
    /// `None` if the blob is larger than [`MAX_FILE_BYTES`].
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>>;
}

impl Blobs for History<'_> {
    fn read(&self, id: Oid) -> git::Result<Option<Vec<u8>>> {
        self.blob(id, MAX_FILE_BYTES)
    }
}

pub struct Renderer {
    /// The folder of manifests, from the repository's root. What is hidden below it is left out.
    root: Option<String>,
    namespace: String,
    /// Whether it is no fault that the files hold no manifest, because others do.
    pub may_be_empty: bool,
    /// Whether the last counts of a key that is written twice, as it does for Argo CD.
    pub is_lenient: bool,
    parsed: HashMap<(Arc<str>, Oid), Arc<Content>>,
}

/// A tree whose files are read, but whose objects' scopes are not settled yet.
#[derive(Clone, Default)]
pub struct Parsed {
    pub listing: Listing,
    pub contents: Vec<(Arc<str>, Arc<Content>)>,
    pub unbuilt: Option<BTreeSet<Arc<str>>>,
    pub is_built: bool,
    pub build: Build,
}

impl Renderer {
    pub fn new(root: &str, namespace: &str) -> Self {
        Self {
            root: Some(root.into()),
            namespace: namespace.into(),
            may_be_empty: false,
            is_lenient: false,
            parsed: HashMap::new(),
        }
    }

    /// For a [`Folder`], which leaves hidden files out itself.
    pub fn for_folders(namespace: &str) -> Self {
        Self { root: None, ..Self::new("", namespace) }
    }

    pub fn parse(&mut self, listing: Listing, blobs: &dyn Blobs) -> git::Result<Parsed> {
        let ignored = Ignored::read(&listing.files, blobs)?;
        let (unread, mut found) =
            (|why: unread::Unread, path: &str| Arc::new(Content::Broken(why.problem(path))), BTreeMap::new());
        let links: BTreeSet<_> = listing.links.iter().collect();
        let own = listing.files.keys().filter(|path| !listing.targets.contains_key(*path)).map(|path| [path, path]);
        for [name, path] in own.chain(listing.targets.values().flatten().map(|names| names.each_ref())) {
            let Some(&id) = listing.files.get(path).filter(|_| self.is_shown(name)) else { continue };
            let is_link = links.contains(path);
            let content = match () {
                () if ignored.has(name, is_link) => Arc::new(Content::Other(IGNORED)),
                () if is_link && unread::is_harmless(name) => Arc::new(Content::Other("a symbolic link")),
                () if is_link => unread(unread::DEAD_LINK, path),
                () => self.content(name, path, id, blobs)?,
            };
            // A file that is reached by two names is read by the one that makes it a manifest.
            if name == path || !matches!(*content, Content::Other(_)) || !found.contains_key(path) {
                found.insert(path.clone(), content);
            }
        }
        for path in listing.submodules.iter().filter(|path| self.is_shown(path)) {
            let is_ignored = ignored.has(path, true);
            found.insert(
                path.clone(),
                if is_ignored { Arc::new(Content::Other(IGNORED)) } else { unread(unread::SUBMODULE, path) },
            );
        }
        if !self.may_be_empty && found.values().all(|content| matches!(**content, Content::Other(_))) {
            for (path, content) in found.iter_mut().filter(|(path, _)| unread::may_be_input(path)) {
                if !matches!(**content, Content::Other(IGNORED | manifest::EMPTY)) {
                    *content = unread(unread::ALONE, path);
                }
            }
        }
        let bad_patterns =
            ignored.problems.into_iter().map(|problem| (Arc::default(), Arc::new(Content::Broken(problem))));
        let contents = bad_patterns.chain(found).collect();
        // Neighbouring commits share most blobs, so some slack spares parsing them again.
        if self.parsed.len() > listing.files.len() * 5 / 4 + 16 {
            self.parsed.retain(|(path, id), _| listing.files.get(path) == Some(id));
        }
        Ok(Parsed { listing, contents, unbuilt: None, is_built: false, build: Build::default() })
    }

    /// Reads the files that sops has encrypted. A failure is not kept, since the key may come later.
    pub async fn decrypt(&mut self, parsed: &mut Parsed, tools: &Tools) {
        for (path, content) in &mut parsed.contents {
            let (Content::Encrypted(bytes), Some(&id)) = (&**content, parsed.listing.files.get(path)) else { continue };
            let format = if path.ends_with(".json") { "json" } else { "yaml" };
            *content = match tools.decrypt(bytes, format, true).await {
                Ok(plain) => Arc::new(manifest::read(path, None, &plain, &self.namespace, self.is_lenient)),
                Err(problem) => {
                    *content = Arc::new(Content::Broken(problem.in_file(path, None)));
                    continue;
                }
            };
            self.parsed.insert((path.clone(), id), content.clone());
        }
    }

    /// Whether it is below the folder of manifests, and not hidden there.
    fn is_shown(&self, path: &str) -> bool {
        let Some(root) = &self.root else { return !is_ignore_file(path) };
        let Some(inside) = path.strip_prefix(root).filter(|_| is_within(path, root)) else { return false };
        let (folder, name) = inside.rsplit_once('/').unwrap_or(("", inside));
        !folder.split('/').any(|part| part.starts_with('.')) && (!name.starts_with('.') || unread::is_overrides(name))
    }

    /// `name` differs from `path` where a link leads to the file.
    fn content(&mut self, name: &Arc<str>, path: &Arc<str>, id: Oid, blobs: &dyn Blobs) -> git::Result<Arc<Content>> {
        let name = if unread::is_manifest(path) { path } else { name };
        if let Some(content) = self.parsed.get(&(name.clone(), id)) {
            return Ok(content.clone());
        }
        let content = Arc::new(match (self.read(name, path, id, blobs)?, unread::by_name(name)) {
            // Flux's own Kustomization is often in a kustomization.yaml.
            (Content::Other(_) | Content::Broken(_), Some(why)) => Content::Broken(why.problem(path)),
            (content, _) => content,
        });
        self.parsed.insert((name.clone(), id), content.clone());
        Ok(content)
    }

    fn read(&self, name: &str, path: &Arc<str>, id: Oid, blobs: &dyn Blobs) -> git::Result<Content> {
        if name.ends_with(".jsonnet") {
            return Ok(Content::Program);
        }
        let bytes = if unread::is_worth_a_look(name) { blobs.read(id)? } else { None };
        if let Some(why) = bytes.as_ref().and_then(|bytes| unread::by_content(name, bytes)) {
            return Ok(Content::Broken(why.problem(path)));
        }
        Ok(match bytes {
            _ if !unread::is_manifest(name) => Content::Other("not YAML or JSON"),
            Some(bytes) => manifest::read(path, Some(id), &bytes, &self.namespace, self.is_lenient),
            None => Content::Broken(Problem::new("the file is larger than 32 MiB", "Split it.").in_file(path, None)),
        })
    }
}

/// The documents of any YAML or JSON file, or the line and cause of its fault.
pub fn documents(bytes: &[u8]) -> Result<Vec<serde_json::Value>, String> {
    let documents = yaml::documents(bytes).map_err(|bad| format!("line {}: {}", bad.line.unwrap_or(1), bad.message))?;
    Ok(documents.into_iter().map(|document| document.value).collect())
}

impl Parsed {
    pub fn has_encrypted_files(&self) -> bool {
        self.contents.iter().any(|(_, content)| matches!(**content, Content::Encrypted(_)))
    }

    /// Objects that no file holds.
    pub fn of_objects(objects: Vec<Arc<Object>>) -> Self {
        Self { contents: vec![(Arc::default(), Arc::new(Content::Objects(objects)))], ..Self::default() }
    }

    /// `None` if there are none.
    pub fn of_warnings(warnings: Vec<String>) -> Option<Self> {
        (!warnings.is_empty()).then(|| Self { build: Build { warnings, ..Build::default() }, ..Self::default() })
    }

    /// A tree that cannot be built, for these reasons.
    pub fn broken(problems: Vec<Problem>, is_outage: bool) -> Self {
        Self {
            contents: problems.into_iter().map(|it| (Arc::default(), Arc::new(Content::Broken(it)))).collect(),
            unbuilt: Some(BTreeSet::new()),
            is_built: true,
            build: Build { is_outage, ..Build::default() },
            ..Self::default()
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.contents.iter().flat_map(|(_, content)| content.objects())
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.contents
            .iter()
            .filter_map(|(_, it)| if let Content::Broken(problem) = &**it { Some(problem) } else { None })
    }

    /// Makes one tree of two.
    pub fn and(mut self, other: Self) -> Self {
        if self.unbuilt.is_some() || other.unbuilt.is_some() {
            self.unbuilt = Some(self.free_of_requests().chain(other.free_of_requests()).collect());
        }
        self.listing.files.extend(other.listing.files);
        self.contents.extend(other.contents);
        self.is_built |= other.is_built;
        self.build.add(other.build);
        self
    }

    fn free_of_requests(&self) -> impl Iterator<Item = Arc<str>> {
        let mut doubted: BTreeSet<_> =
            self.objects().filter(|it| it.key.is_request()).map(|it| &*it.origin.file).collect();
        doubted.extend(self.problems().filter_map(|it| it.file.as_deref()));
        let read = self.listing.files.keys().filter(move |file| self.unbuilt.is_none() && !doubted.contains(&***file));
        read.chain(self.unbuilt.iter().flatten()).cloned()
    }

    /// Each `apiVersion` and `kind` in the tree, both as written and as converted.
    pub fn kinds(&self) -> BTreeSet<(&str, &str)> {
        let forms = self.objects().flat_map(|object| [Some(object), object.upstream.as_ref()]).flatten();
        forms.map(|object| (object.api_version(), object.key.kind())).collect()
    }
}
