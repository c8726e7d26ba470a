//! How a head, a page or a pack lies in a Ledger object: JSON, gzipped, in base64.

use super::{check_format, unreadable};
use crate::api::LedgerSpec;
use crate::destination::Result;
use crate::model::{Json, to_json};
use crate::state::chain::FORMAT;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io::{Read, Write};

/// The object's spec.
pub fn encode(value: &impl Serialize) -> Value {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let bytes = encoder.write_all(&serde_json::to_vec(value).unwrap_or_default()).and_then(|()| encoder.finish());
    to_json(&LedgerSpec { format: FORMAT, data: BASE64_STANDARD.encode(bytes.unwrap_or_default()), operation: None })
}

pub fn decode<T: DeserializeOwned>(object: &Value) -> Result<T> {
    let name = object.name();
    let spec = LedgerSpec::deserialize(&object["spec"]).map_err(|error| unreadable(name, error))?;
    check_format(name, spec.format)?;
    let (bytes, mut json) = (BASE64_STANDARD.decode(spec.data).map_err(|error| unreadable(name, error))?, Vec::new());
    GzDecoder::new(&*bytes).take(256 << 20).read_to_end(&mut json).map_err(|error| unreadable(name, error))?;
    serde_json::from_slice(&json).map_err(|error| unreadable(name, error))
}
