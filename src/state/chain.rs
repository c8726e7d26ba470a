//! The hash chain of records.

use crate::model::{Json, sha256};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

pub fn sequence(spec: &Value) -> u64 {
    spec["sequence"].as_u64().unwrap_or(0)
}

pub fn hash(spec: &Value) -> String {
    let fields = spec.as_object().into_iter().flatten().filter(|(name, _)| *name != "hash");
    sha256(&fields.collect::<BTreeMap<_, _>>())
}

/// The chain may go on past `end`, since a writer may add to it while it is read.
pub fn check_chain(specs: &[Value], start: &Anchor, end: &Anchor) -> std::result::Result<(), String> {
    let (mut count, mut previous) = (start.sequence, &*start.hash);
    for spec in specs {
        count += 1;
        match sequence(spec) {
            sequence if sequence > count => return Err(format!("record {count} was removed")),
            sequence if sequence < count => return Err(format!("a second record {sequence} was inserted")),
            _ if spec.text("hash") != hash(spec) => return Err(format!("record {count} was altered")),
            _ if spec.text("previous") != previous => return Err(format!("record {} was replaced", count - 1)),
            _ if count == end.sequence && spec.text("hash") != end.hash => {
                return Err(format!("record {count} was replaced"));
            }
            _ => previous = spec.text("hash"),
        }
    }
    if count < end.sequence { Err(format!("record {} was removed", count + 1)) } else { Ok(()) }
}

/// A place in the hash chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub sequence: u64,
    pub hash: String,
}

/// The version of everything that is stored. A later format must migrate this one.
pub const FORMAT: u32 = 1;
