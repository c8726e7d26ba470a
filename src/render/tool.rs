//! Runs kustomize, helm and sops: with a timeout, an empty home, and none of this process's environment.

use crate::api::{HelmSettings, Problem};
use crate::text;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(90);
const MAX_OUTPUT_BYTES: u64 = 128 << 20;
/// What a download through the machine's proxy needs.
const NETWORK: [&str; 8] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// What the tools are given besides the tree.
#[derive(Default)]
pub struct Tools {
    pub helm: HelmSettings,
    /// Helm's flags for the cluster's version and kinds.
    pub capabilities: Vec<String>,
    /// age identities, a line each, or why there are none.
    pub age_keys: Option<Result<String, String>>,
}

pub struct Tool {
    name: &'static str,
    command: Command,
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 == MAX_OUTPUT_BYTES {
        Err(std::io::Error::other("it printed more than 128 MiB"))
    } else {
        Ok(bytes)
    }
}

impl Tool {
    /// Its home is beside `root`.
    pub fn new(name: &'static str, root: &Path) -> Result<Self, String> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
        let mut command = Command::new(
            std::path::absolute(program.ok_or_else(|| format!("{name} is not installed"))?)
                .map_err(|it| it.to_string())?,
        );
        let network = NETWORK.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command
            .env_clear()
            .envs(network)
            .env("HOME", root.with_file_name("home"))
            .current_dir(root.parent().unwrap_or(root));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(Self { name, command })
    }

    /// Sends any download to a proxy that cannot exist, so that a cloud's ambient identity gets it nowhere.
    pub fn offline(mut self) -> Self {
        NETWORK.iter().for_each(|name| _ = self.command.env_remove(name));
        self.command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, "http://127.0.0.1:0")));
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub async fn run(mut self, input: &[u8]) -> Result<Vec<u8>, String> {
        let name = self.name;
        let work = async {
            let mut child = self.command.spawn()?;
            let stdin = child.stdin.take();
            // A tool that fails early has not read it all, and says why itself.
            let feed = async {
                if let Some(mut stdin) = stdin {
                    drop(stdin.write_all(input).await);
                }
                Ok(())
            };
            let ((), stdout, stderr) = tokio::try_join!(feed, read(child.stdout.take()), read(child.stderr.take()))?;
            std::io::Result::Ok((child.wait().await?, stdout, stderr))
        };
        match tokio::time::timeout(TIMEOUT, work).await {
            Ok(Ok((status, stdout, _))) if status.success() => Ok(stdout),
            Ok(Ok((_, _, stderr))) => {
                let said = String::from_utf8_lossy(&stderr);
                let said = said
                    .split_once("Error: ")
                    .map_or(&*said, |(_, error)| error)
                    .split("\nUse --debug")
                    .next()
                    .unwrap_or_default();
                Err(format!("{name}: {}", text::tail(&said.split_whitespace().collect::<Vec<_>>().join(" "), 1200)))
            }
            Ok(Err(error)) => Err(format!("{name}: {error}")),
            Err(_) => Err(format!("{name} did not end in {} s", TIMEOUT.as_secs())),
        }
    }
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
            let mut sops = Tool::new("sops", Path::new("/nonexistent"))?.offline();
            sops.command.env("SOPS_AGE_KEY", keys).env("SOPS_DISABLE_VERSION_CHECK", "1");
            let flags = ["--decrypt", "--input-type", format, "--output-type", format];
            sops.args(flags).args((!checks_mac).then_some("--ignore-mac")).args(["/dev/stdin"]).run(encrypted).await
        };
        let hint = "Name a Secret with its age key in the GitSync's decryption.secretRef, or set SOPS_AGE_KEY_FILE.";
        decrypt.await.map_err(|cause| Problem::new(format!("cannot decrypt it: {}", text::head(&cause, 300)), hint))
    }
}
