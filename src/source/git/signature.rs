//! Checks a commit's signature as Git does: with `ssh-keygen` or `gpg`, which are given only the allowed keys.

use crate::model::text;
use crate::source::tool::Tool;
use std::path::Path;

const NOT_ALLOWED: &str = "it is not signed by an allowed key";

pub struct Signed {
    pub signature: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Signed {
    /// The signer's name and fingerprint, or why there is none.
    pub async fn verify(&self, allowed: &[String]) -> Result<String, String> {
        let folder = crate::source::private::temporary_folder().map_err(|error| error.to_string())?;
        std::fs::write(folder.path().join("signature"), &self.signature).map_err(|error| error.to_string())?;
        let (gpg, ssh): (Vec<&str>, Vec<&str>) =
            allowed.iter().map(String::as_str).partition(|key| key.contains("BEGIN PGP"));
        let signer = match () {
            () if self.signature.starts_with(b"-----BEGIN SSH") => self.by_ssh(&ssh, folder.path()).await?,
            () if self.signature.starts_with(b"-----BEGIN PGP") => self.by_gpg(&gpg, folder.path()).await?,
            () => None,
        };
        signer.map(|signer| text::head(&signer, 300)).ok_or(NOT_ALLOWED.into())
    }

    async fn by_ssh(&self, keys: &[&str], folder: &Path) -> Result<Option<String>, String> {
        let lines: String = keys.iter().flat_map(|key| key.lines()).map(|line| allowed_signer(line) + "\n").collect();
        std::fs::write(folder.join("allowed"), lines).map_err(|error| error.to_string())?;
        let keygen = || {
            Ok::<_, String>(Tool::new("ssh-keygen", &folder.join("-"))?.args([
                "-f",
                "allowed",
                "-s",
                "signature",
                "-Y",
            ]))
        };
        let Ok(found) = keygen()?.args(["find-principals"]).run(b"").await else { return Ok(None) };
        let found = String::from_utf8_lossy(&found);
        let name = found.lines().next().unwrap_or_default();
        let said = keygen()?.args(["verify", "-n", "git", "-I", name]).run(&self.payload).await.ok();
        Ok(said.map(|said| {
            format!("{name} ({})", String::from_utf8_lossy(&said).split_whitespace().last().unwrap_or_default())
        }))
    }

    async fn by_gpg(&self, keys: &[&str], folder: &Path) -> Result<Option<String>, String> {
        let flags = ["--homedir", ".", "--batch", "--no-autostart", "--status-fd", "1"];
        let gpg = || Ok::<_, String>(Tool::new("gpg", &folder.join("-"))?.args(flags));
        // One bad key fails the import, but the others are in.
        drop(gpg()?.args(["--import"]).run(keys.join("\n").as_bytes()).await);
        let said = gpg()?.args(["--verify", "signature", "-"]).run(&self.payload).await.unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let status = |word: &str| said.lines().find_map(|line| line.strip_prefix("[GNUPG:] ")?.strip_prefix(word));
        // A key that has expired or is revoked gives no GOODSIG.
        let name = status("GOODSIG ").and_then(|rest| rest.split_once(' ')).map(|(_, name)| name);
        let fingerprint = status("VALIDSIG ").and_then(|rest| rest.rsplit(' ').next());
        Ok(name.zip(fingerprint).map(|(name, fingerprint)| format!("{name} ({fingerprint})")))
    }
}

/// A bare public key is named by its comment.
fn allowed_signer(line: &str) -> String {
    let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    match &line.split_whitespace().collect::<Vec<_>>()[..] {
        [kind, key, comment @ ..] if is_type(kind) && key.starts_with("AAAA") => {
            let name = comment.join("-").replace(['"', ',', '!', '#'], "");
            format!("{} {kind} {key}", if name.is_empty() { "unnamed" } else { &name })
        }
        _ => line.trim().into(),
    }
}
