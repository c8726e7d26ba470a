//! What the queue knows of a commit.

use super::text;
use super::time::Time;
use git2::Oid;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CommitId(pub Oid);

impl CommitId {
    pub fn short(self) -> String {
        text::short(&self.to_string()).into()
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl From<CommitId> for String {
    fn from(id: CommitId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CommitId {
    type Error = git2::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Oid::from_str(&text).map(Self)
    }
}

/// One entry of the queue. A merge speaks for the commits that it brings in.
#[derive(Clone, Debug)]
pub struct Commit {
    pub id: CommitId,
    pub parent: Option<CommitId>,
    pub subject: String,
    pub author: String,
    /// In seconds since 1970. A rebase keeps it.
    pub authored_at: i64,
    pub committed_at: Time,
    /// Its own id, and those of the commits that it merges.
    pub ids: Vec<CommitId>,
    /// Ids, perhaps abbreviated, from Git's "This reverts commit …".
    pub reverts: Vec<String>,
    /// Ids, perhaps abbreviated, from `Lockstep-Fixes:` trailers.
    pub fixes: Vec<String>,
}

impl Commit {
    /// Takes in the id and message of this commit, or of one that it merges.
    pub fn include(&mut self, id: CommitId, message: &str) {
        self.ids.push(id);
        for line in message.lines() {
            let line = line.trim().to_lowercase();
            if let Some(rest) = line.strip_prefix("this reverts commit ") {
                self.reverts.extend(ids_in(rest).next());
            } else if let Some(rest) = line.strip_prefix("lockstep-fixes:") {
                self.fixes.extend(ids_in(rest));
            }
        }
    }

    pub fn is_among(&self, abbreviated: &[String]) -> bool {
        abbreviated.iter().any(|prefix| self.ids.iter().any(|id| id.to_string().starts_with(prefix)))
    }
}

fn ids_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| word.len() >= 7 && word.bytes().all(|b| b.is_ascii_hexdigit())).map(String::from)
}
