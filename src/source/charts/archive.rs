//! A packed chart.

use super::server::MAX_BYTES;
use crate::model::join;
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use std::io::{self, Read};

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Its files, by their paths within the chart's folder. Links, and names that lead out of it, are left out.
pub fn unpack(archive: &[u8]) -> Result<Vec<(String, Vec<u8>)>, String> {
    let read = || {
        let (mut tar, mut files) = (tar::Archive::new(GzDecoder::new(archive).take(MAX_BYTES as u64)), Vec::new());
        for entry in tar.entries()? {
            let (mut entry, mut bytes) = (entry?, Vec::new());
            let name = join("", &String::from_utf8_lossy(&entry.path_bytes())).unwrap_or_default();
            if let Some((_, within)) =
                name.split_once('/').filter(|_| entry.header().entry_type() == tar::EntryType::Regular)
            {
                entry.read_to_end(&mut bytes)?;
                files.push((within.to_string(), bytes));
            }
        }
        io::Result::Ok((files, tar.into_inner().limit() > 0))
    };
    match read() {
        Ok((files, true)) if files.iter().any(|(name, _)| name == "Chart.yaml") => Ok(files),
        _ => Err(format!("it is no packed chart, or unpacks to more than {} MiB", MAX_BYTES >> 20)),
    }
}
