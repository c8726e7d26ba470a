//! A StatefulSet that is deleted without its pods, and made again with larger claim templates.

use crate::model::volume::Sizes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remake {
    /// Of the one that goes.
    pub uid: String,
    pub sizes: Sizes,
    /// It has `whenDeleted: Delete`, which is off while it is deleted.
    pub owns_claims: bool,
}
