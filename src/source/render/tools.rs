//! What kustomize, helm and sops are given besides the tree, and decryption.

use super::build::Variables;
use crate::model::{Problem, text};
use crate::source::charts::Library;
use crate::source::tool::Tool;
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Tools {
    /// Helm's flags for the cluster's version and kinds.
    pub capabilities: Vec<String>,
    /// Set where a chart is built for a cluster.
    pub release: Option<super::Release>,
    pub library: Library,
    pub variables: Option<Variables>,
    /// The labels and annotations that each object of a kustomization gets.
    pub common_metadata: Value,
    /// age identities, a line each, or why there are none.
    pub age_keys: Option<Result<String, String>>,
}

/// The format that sops has stored a file in, if it has encrypted it.
pub fn encrypted_format(bytes: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(bytes);
    let marks = [("sops_mac=ENC[", "dotenv"), ("\"mac\": \"ENC[", "json"), ("mac: ENC[", "yaml"), ("[sops]", "ini")];
    marks.into_iter().find(|(mark, _)| text.contains(mark) && text.contains("ENC[")).map(|(_, format)| format)
}

impl Tools {
    /// The keys that sops itself would use on this machine.
    pub fn own_age_keys() -> Option<Result<String, String>> {
        let file = std::env::var_os("SOPS_AGE_KEY_FILE")
            .map(PathBuf::from)
            .or(dirs::config_dir().map(|it| it.join("sops/age/keys.txt")));
        std::env::var("SOPS_AGE_KEY").ok().or_else(|| std::fs::read_to_string(file?).ok()).map(Ok)
    }

    pub(super) async fn decrypt(&self, encrypted: &[u8], format: &str, checks_mac: bool) -> Result<Vec<u8>, Problem> {
        self.decrypt_as(encrypted, [format; 2], checks_mac).await
    }

    /// A tool has reordered and added fields, so the checksum over all of them cannot hold. Each value's own still does.
    pub(super) async fn decrypt_object(&self, document: &Value) -> Result<Value, Problem> {
        let plain = self.decrypt(document.to_string().as_bytes(), "json", false).await?;
        Ok(serde_json::from_slice(&plain).unwrap_or_default())
    }

    /// Both the key and the plain text go through memory only.
    pub(super) async fn decrypt_as(
        &self,
        encrypted: &[u8],
        [from, to]: [&str; 2],
        checks_mac: bool,
    ) -> Result<Vec<u8>, Problem> {
        let decrypt = async {
            let keys = self.age_keys.clone().unwrap_or(Err("there is no age key".into()))?;
            let sops = Tool::new("sops", Path::new("/nonexistent"))?
                .env("SOPS_AGE_KEY", &keys)
                .env("SOPS_DISABLE_VERSION_CHECK", "1");
            let flags = ["--decrypt", "--input-type", from, "--output-type", to];
            sops.args(flags).args((!checks_mac).then_some("--ignore-mac")).args(["/dev/stdin"]).run(encrypted).await
        };
        let hint = "Name a Secret with its age key in the GitSync's decryption.secretRef, or set SOPS_AGE_KEY_FILE.";
        decrypt.await.map_err(|cause| Problem::new(format!("cannot decrypt it: {}", text::head(&cause, 300)), hint))
    }
}
