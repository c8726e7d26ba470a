//! A tree becomes objects that remember their file and line. Files are parsed once for each Git blob.

mod assemble;
mod build;
mod folder;
mod kinds;
mod locate;
mod manifest;
mod patch;
mod tools;
mod yaml;

pub use assemble::{Kinds, Rendered};
pub use build::{Build, Inputs, Keeper, Release, Tree, ask_each};
pub use folder::{Disk, Folder};
pub use locate::locate;
pub use tools::Tools;
pub use yaml::write_yaml;

use crate::api::Problem;
use crate::git::{self, History, Listing};
use git2::Oid;
use manifest::Content;
use std::collections::{BTreeSet, HashMap};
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
    parsed: HashMap<(Arc<str>, Oid), Arc<Content>>,
}

/// A tree whose files are read, but whose objects' scopes are not settled yet.
pub struct Parsed {
    listing: Listing,
    contents: Vec<(Arc<str>, Arc<Content>)>,
    unbuilt: Option<BTreeSet<Arc<str>>>,
    is_built: bool,
    build: Build,
}

impl Renderer {
    pub fn new(root: &str, namespace: &str) -> Self {
        Self { root: Some(root.into()), namespace: namespace.into(), parsed: HashMap::new() }
    }

    /// For a [`Folder`], which leaves hidden files out itself.
    pub fn for_folders(namespace: &str) -> Self {
        Self { root: None, ..Self::new("", namespace) }
    }

    pub fn parse(&mut self, listing: Listing, blobs: &dyn Blobs) -> git::Result<Parsed> {
        let mut contents = Vec::new();
        for (path, &id) in &listing.files {
            let inside = self.root.as_ref().and_then(|root| path.strip_prefix(root)).unwrap_or_default();
            if inside.split('/').any(|part| part.starts_with('.')) {
                continue;
            }
            let content = match self.parsed.get(&(path.clone(), id)) {
                Some(content) => content.clone(),
                None => {
                    let content = Arc::new(self.read(path, id, &listing, blobs)?);
                    self.parsed.insert((path.clone(), id), content.clone());
                    content
                }
            };
            contents.push((path.clone(), content));
        }
        contents.extend(listing.submodules.iter().map(|path| (path.clone(), Arc::new(Content::Other("a submodule")))));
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
                Ok(plain) => Arc::new(manifest::read(path, None, &plain, &self.namespace)),
                Err(problem) => {
                    *content = Arc::new(Content::Broken(problem.in_file(path, None)));
                    continue;
                }
            };
            self.parsed.insert((path.clone(), id), content.clone());
        }
    }

    fn read(&self, path: &Arc<str>, id: Oid, listing: &Listing, blobs: &dyn Blobs) -> git::Result<Content> {
        let refuse = |message: &str, hint: &str| Content::Broken(Problem::new(message, hint).in_file(path, None));
        let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
        let is_manifest = matches!(extension.as_deref(), Some("yaml" | "yml" | "json"));
        Ok(match (listing.links.contains(path), is_manifest) {
            (true, true) => refuse("lockstep does not follow symbolic links", "Put the file itself here."),
            (true, false) => Content::Other("a symbolic link"),
            (false, false) => Content::Other("not YAML or JSON"),
            (false, true) => match blobs.read(id)? {
                Some(bytes) => manifest::read(path, Some(id), &bytes, &self.namespace),
                None => refuse("the file is larger than 32 MiB", "Split it."),
            },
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

    /// Makes one tree of two.
    pub fn and(mut self, other: Self) -> Self {
        self.listing.files.extend(other.listing.files);
        self.contents.extend(other.contents);
        self
    }

    /// Each `apiVersion` and `kind` in the tree, both as written and as converted.
    pub fn kinds(&self) -> BTreeSet<(&str, &str)> {
        let objects = self.contents.iter().flat_map(|(_, content)| content.objects());
        let forms = objects.flat_map(|object| [Some(object), object.upstream.as_ref()]).flatten();
        forms.map(|object| (object.api_version(), object.key.kind())).collect()
    }
}

#[cfg(test)]
pub mod tests;
