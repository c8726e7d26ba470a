//! GitSyncs that stand for another tool's Kustomizations and Applications.

use super::any_object;
use crate::model::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Labels a child with the GitSync that applies it, and with the one at the top of its tree.
pub const PARENT_LABEL: &str = "lockstep.dev/parent";
pub const ROOT_LABEL: &str = "lockstep.dev/root";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Layout {
    #[default]
    Plain,
    Flux,
    #[serde(rename = "ArgoCD")]
    #[value(name = "ArgoCD")]
    Argo,
}

/// What makes a GitSync a child. Its parent writes this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Parent {
    /// The GitSyncs above it, from the top of the tree to the one that applies it.
    pub names: Vec<String>,
    /// The Kustomization or Application, as the parent last applied it.
    #[schemars(schema_with = "any_object")]
    pub definition: Value,
    /// The namespace of the first definition on the way here, where Argo CD has its projects and credentials.
    pub home: String,
    /// For a child of the same branch, how to read its definition at any commit.
    #[serde(skip_serializing_if = "is_default")]
    pub top: Option<Top>,
    /// For a child of another branch, the sources and projects of the parent's tree, as a list of `items`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub context: Value,
    /// The commit that brought it, where its first sync starts.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// That commit had its turn in the parent's queue, so the operations in it have not run anywhere.
    #[serde(skip_serializing_if = "is_default")]
    pub is_new: bool,
    /// The parent has pruned it. It removes or leaves its objects, and then deletes itself.
    pub removed: bool,
}

/// The highest GitSync that reads the same branch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Top {
    /// Its place in `names`.
    pub depth: usize,
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
}

/// An object that has to be healthy before those that depend on a GitSync go on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Awaited {
    /// The object's API version.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Parent {
    pub fn name(&self) -> &str {
        self.names.last().map_or("", String::as_str)
    }
}
