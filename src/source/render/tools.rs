//! What kustomize, helm and sops are given besides the tree, and decryption.

use crate::api::HelmSettings;
use crate::model::{Problem, text};
use crate::source::network::Reach;
use crate::source::tool::Tool;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Tools {
    pub helm: HelmSettings,
    /// Helm's flags for the cluster's version and kinds.
    pub capabilities: Vec<String>,
    /// Set where a chart is built for a cluster.
    pub release: Option<super::Release>,
    /// Where a chart's dependencies may come from.
    pub reach: Reach,
    /// age identities, a line each, or why there are none.
    pub age_keys: Option<Result<String, String>>,
}

impl Tools {
    /// The keys that sops itself would use on this machine.
    pub fn own_age_keys() -> Option<Result<String, String>> {
        let file = std::env::var_os("SOPS_AGE_KEY_FILE")
            .map(PathBuf::from)
            .or(dirs::config_dir().map(|it| it.join("sops/age/keys.txt")));
        std::env::var("SOPS_AGE_KEY").ok().or_else(|| std::fs::read_to_string(file?).ok()).map(Ok)
    }

    /// Both the key and the plain text go through memory only.
    pub(super) async fn decrypt(&self, encrypted: &[u8], format: &str, checks_mac: bool) -> Result<Vec<u8>, Problem> {
        let decrypt = async {
            let keys = self.age_keys.clone().unwrap_or(Err("there is no age key".into()))?;
            let sops = Tool::new("sops", Path::new("/nonexistent"))?
                .offline()
                .env("SOPS_AGE_KEY", &keys)
                .env("SOPS_DISABLE_VERSION_CHECK", "1");
            let flags = ["--decrypt", "--input-type", format, "--output-type", format];
            sops.args(flags).args((!checks_mac).then_some("--ignore-mac")).args(["/dev/stdin"]).run(encrypted).await
        };
        let hint = "Name a Secret with its age key in the GitSync's decryption.secretRef, or set SOPS_AGE_KEY_FILE.";
        decrypt.await.map_err(|cause| Problem::new(format!("cannot decrypt it: {}", text::head(&cause, 300)), hint))
    }
}
