//! The submodules of a commit.

use super::Result;
use super::history::History;
use crate::model::{CommitId, join};

pub struct Submodule {
    pub path: String,
    /// As `.gitmodules` has it.
    url: String,
    pub commit: CommitId,
}

impl Submodule {
    /// `around` is the URL of the repository that holds it.
    pub fn url(&self, around: &str) -> String {
        if !self.url.starts_with('.') {
            return self.url.clone();
        }
        let start = match around.split_once("://") {
            Some((scheme, rest)) => scheme.len() + 3 + rest.find('/').map_or(rest.len(), |at| at + 1),
            None => around.find([':', '/']).map_or(0, |at| at + 1),
        };
        let (origin, path) = around.split_at(start);
        join(path, &self.url).map_or(self.url.clone(), |path| format!("{origin}{path}"))
    }
}

impl History<'_> {
    /// libgit2's reader of such files follows their `include`s, which may name any file of this machine.
    pub fn submodules(&self, commit: CommitId) -> Result<Vec<Submodule>> {
        let Some(id) = self.entry(commit, ".gitmodules")? else { return Ok(Vec::new()) };
        let (bytes, mut found) = (self.blob(id, 1 << 20)?.unwrap_or_default(), Vec::new());
        for section in String::from_utf8_lossy(&bytes).split("[submodule") {
            let value = |key: &str| {
                let mut pairs = section.lines().filter_map(|line| line.split_once('='));
                pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches('"'))
            };
            let Some((path, url)) = value("path").and_then(|it| join("", it)).zip(value("url")) else { continue };
            if let Some(id) = self.entry(commit, &path)?.filter(|id| self.0.find_tree(*id).is_err()) {
                found.push(Submodule { path, url: url.into(), commit: CommitId(id) });
            }
        }
        Ok(found)
    }
}
