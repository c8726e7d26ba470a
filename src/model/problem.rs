//! Why a commit cannot go on.

use super::json::is_default;
use super::key::Key;
use super::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Why a commit cannot go on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The GitSyncs that lead to it, if it is in a child.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub field: Option<String>,
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hint: String,
    #[serde(skip)]
    pub key: Option<Key>,
    #[serde(skip)]
    pub blob: Option<git2::Oid>,
    #[serde(skip)]
    pub suspect: Suspect,
}

/// What of an object is shown to be at fault. A later commit counts as a correction only if it changes that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Suspect {
    /// Its version too, as when an image cannot be pulled or keeps crashing.
    #[default]
    Anything,
    /// The field that was refused, as the API server writes it.
    Field(String),
    /// Something that it needs, such as a ConfigMap or a right.
    Needs,
    /// It only waits: for a node, a volume, a quota, or to become ready.
    Nothing,
}

impl Problem {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: text::head(&message.into(), 2000), hint: hint.into(), ..Self::default() }
    }

    pub fn in_file(self, file: &str, line: Option<u32>) -> Self {
        Self { file: Some(file.into()), line: line.filter(|line| *line > 0), ..self }
    }

    pub fn suspecting(self, suspect: Suspect) -> Self {
        Self { suspect, ..self }
    }

    pub fn about(self, key: &Key) -> Self {
        Self { object: Some(key.to_string()), key: Some(key.clone()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.chain.iter().try_for_each(|chain| write!(f, "{chain}: "))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        for part in [&self.object, &self.field].into_iter().flatten() {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}
