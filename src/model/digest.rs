//! Content digests. They are stored in users' ledgers, so what they cover never changes.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::fmt;

/// The first 128 bits of a SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    pub fn of(value: &Value) -> Self {
        Self::of_text(&value.to_string())
    }

    pub fn of_text(text: &str) -> Self {
        let hash = Sha256::digest(text);
        Self(std::array::from_fn(|i| hash[i]))
    }

    /// Ten hex digits, for use in a name.
    pub fn short(self) -> String {
        hex::encode(&self.0[..5])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.short())
    }
}

/// The whole SHA-256 of compact JSON with sorted keys, in hex.
pub fn sha256(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(serde_json::to_vec(value).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_before_hashing() {
        let value: Value = serde_json::from_str(r#"{"b": 1, "a": 2}"#).unwrap();
        assert_eq!(Digest::of(&value), Digest::of_text(r#"{"a":2,"b":1}"#));
        assert_eq!(Digest::of_text("").to_string(), "e3b0c44298fc1c149afbf4c8996fb924");
    }
}
