//! Runs another program: with a timeout, an empty home, and none of this process's environment.

use crate::model::text;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(90);
const MAX_OUTPUT_BYTES: u64 = 128 << 20;
/// What a download through the machine's proxy needs.
const NETWORK: [&str; 8] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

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
        let mut command = Command::new(which::which(name).map_err(|_| format!("{name} is not installed"))?);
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
    pub fn offline(self) -> Self {
        self.through("http://127.0.0.1:0").without_plain_http()
    }

    /// In place of this machine's proxy, and with no exceptions but Go's own for loopback.
    pub fn through(mut self, proxy: &str) -> Self {
        NETWORK.iter().filter(|name| !name.starts_with("SSL_")).for_each(|name| _ = self.command.env_remove(name));
        self.command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, proxy)));
        self
    }

    /// A Go program with a proxy that takes itself for a CGI script refuses plain HTTP, to loopback too.
    pub fn without_plain_http(self) -> Self {
        self.env("REQUEST_METHOD", "GET")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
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
