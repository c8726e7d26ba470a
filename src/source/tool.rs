//! Runs another program: with a timeout, an empty home, no network, and none of this process's environment.

use crate::model::text;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

const TIMEOUT: Duration = Duration::from_secs(90);
const MAX_OUTPUT_BYTES: u64 = 128 << 20;

/// Each takes a core, and more memory than all the rest of lockstep.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8)));
/// A tool that runs for longer gives its turn up, so that one which never ends holds no other GitSync.
const TURN: Duration = Duration::from_secs(2);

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
        Ok(Self::of(name, &which::which(name).map_err(|_| format!("{name} is not installed"))?, root))
    }

    /// One of lockstep's own commands.
    pub fn this_program(name: &'static str, root: &Path) -> Result<Self, String> {
        Ok(Self::of(name, &std::env::current_exe().map_err(|error| error.to_string())?, root).args([name]))
    }

    fn of(name: &'static str, program: &Path, root: &Path) -> Self {
        let mut command = Command::new(program);
        command
            .env_clear()
            // Any download goes to a proxy that cannot exist, so that a cloud's ambient identity gets a tool nowhere.
            .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, "http://127.0.0.1:0")))
            // A Go program with a proxy that takes itself for a CGI script refuses plain HTTP, to loopback too.
            .env("REQUEST_METHOD", "GET")
            .env("HOME", root.with_file_name("home"))
            .current_dir(root.parent().unwrap_or(root));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Self { name, command }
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
        let (mut work, turn) = (std::pin::pin!(work), TURNS.acquire().await);
        let soon = tokio::time::timeout(TURN, &mut work).await;
        drop(turn);
        let ended = match soon {
            Err(_) => tokio::time::timeout(TIMEOUT - TURN, work).await,
            ended => ended,
        };
        match ended {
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
