//! Work in a container that is already running.
//!
//! Exec has no environment, its arguments reach audit logs, and its command outlives the connection. So only `sh` is
//! executed, and the variables and the command travel to it over stdin.

use super::env::{Secrets, read_env};
use super::{OUTPUT_BYTES, Runner};
use crate::destination::{Cluster, Error, Output, Process, Resource, Result};
use crate::model::{Json, pod, text};
use crate::plan::{Env, expand_text};
use crate::state::{Armed, Task, Verdict};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

const KILL_SCRIPT: &str = include_str!("kill.sh");

pub struct Exec {
    pub container: String,
    /// `$(NAME)` is expanded within each argument.
    pub command: Vec<String>,
    pub env: Env,
}

pub(super) enum Shell {
    Armed(Box<Connection>, String, Secrets),
    Running(oneshot::Receiver<Ending>, AbortOnDropHandle<()>),
}

pub(super) struct Connection(Process);

pub(super) struct Ending {
    /// `None` if the connection ended before the command did.
    status: Option<Status>,
    stdout: String,
    stderr: String,
}

impl Connection {
    /// Starts a shell that waits for its script, and learns its process id.
    async fn open(cluster: &Cluster, namespace: &str, pod: &str, container: &str, name: &str) -> Result<(Self, u32)> {
        let process = cluster.exec(&Resource::POD.at(namespace, pod), container, &["sh", "-s", name]).await?;
        let lost = || Error::Unavailable(format!("lost the connection to pod {pod}"));
        let (Process { mut stdin, stdout, stderr, status }, mut line) = (process, String::new());
        let mut stdout = BufReader::new(stdout);
        let greet = async {
            stdin.write_all(b"echo $$\n").await?;
            stdout.read_line(&mut line).await
        };
        drop(tokio::time::timeout(CONNECT_TIMEOUT, greet).await.map_err(|_| lost())?);
        let connection = Self(Process { stdin, stdout: Box::new(stdout), stderr, status });
        match line.trim().parse() {
            Ok(pid) => Ok((connection, pid)),
            Err(_) => match connection.run("").await.status {
                Some(status) => Err(Error::refusal(&format!(
                    "cannot start sh in pod {pod}: {}",
                    status.message.unwrap_or_default()
                ))),
                None => Err(lost()),
            },
        }
    }

    async fn run(mut self, script: &str) -> Ending {
        let Process { stdin, stdout, stderr, status } = &mut self.0;
        let (_, stdout, stderr, status) =
            tokio::join!(stdin.write_all(script.as_bytes()), read_tail(stdout), read_tail(stderr), status);
        Ending { status, stdout, stderr }
    }
}

async fn read_tail(stream: &mut Output) -> String {
    // Far more than is kept, so that masking sees whole values.
    let (mut tail, keep) = (Vec::new(), 16 * OUTPUT_BYTES);
    while stream.read_buf(&mut tail).await.is_ok_and(|count| count > 0) {
        tail.drain(..tail.len().saturating_sub(keep));
    }
    String::from_utf8_lossy(&tail).into_owned()
}

impl Ending {
    fn output(&self) -> String {
        text::tail(&format!("{}{}", self.stdout, self.stderr), OUTPUT_BYTES)
    }

    fn verdict(&self, pod: &str) -> Verdict {
        match &self.status {
            Some(status) if status.status.as_deref() == Some("Success") => Verdict::Succeeded,
            Some(status) if status.reason.as_deref() == Some("NonZeroExitCode") => {
                let code = status
                    .details
                    .iter()
                    .flat_map(|details| &details.causes)
                    .flatten()
                    .filter_map(|cause| cause.message.as_deref());
                Verdict::Failed(format!("the command in {pod} exited with {}", code.collect::<String>()))
            }
            _ => Verdict::Unknown(format!("the connection to {pod} ended before the command did")),
        }
    }
}

/// In braces the shell runs nothing of a script that arrives in part.
fn script(command: &[String], values: &BTreeMap<String, String>) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let is_shell_name = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let exports = values.iter().filter(|(name, _)| is_shell_name(name));
    let exports: String = exports.map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
    let words: Vec<String> = command.iter().map(|word| quote(&expand_text(word, values))).collect();
    format!("{{\n(\nexport LOCKSTEP_SHELL=\"$$;\"\n{exports}exec {}\n) </dev/null\nexit $?\n}}\n", words.join(" "))
}

async fn kill(cluster: &Cluster, namespace: &str, pod: &str, container: &str, pid: u32, name: &str) -> Result<()> {
    let (connection, _) = Connection::open(cluster, namespace, pod, container, "kill").await?;
    let ending = connection.run(&format!("set -- {pid} {name}\n{{\n{KILL_SCRIPT}}} 2>/dev/null\n")).await;
    ending.status.map(drop).ok_or_else(|| Error::Unavailable(format!("lost the connection to {pod}")))
}

/// Runs a command that changes nothing, and so needs no arming. Returns what it printed.
pub async fn ask(
    cluster: &Cluster,
    namespace: &str,
    pod: &Value,
    exec: Exec,
    limit: Option<Duration>,
) -> Result<String> {
    let (values, mut secrets) = read_env(&exec.env, cluster, namespace).await?;
    let (connection, pid) = Connection::open(cluster, namespace, pod.name(), &exec.container, "ask").await?;
    let script = script(&exec.command, &values);
    let Ok(ending) = tokio::time::timeout(limit.unwrap_or(Duration::MAX), connection.run(&script)).await else {
        kill(cluster, namespace, pod.name(), &exec.container, pid, "ask").await?;
        return Err(Error::refusal(&format!("timed out after {} s", limit.unwrap_or_default().as_secs())));
    };
    let cause = match ending.verdict(pod.name()) {
        Verdict::Succeeded => return Ok(ending.stdout),
        Verdict::Unknown(cause) => return Err(Error::Unavailable(cause)),
        Verdict::Failed(cause) => cause,
    };
    secrets.add_from_pod(cluster, namespace, pod).await?;
    Err(Error::refusal(
        format!("{cause}. {}", text::tail(secrets.mask(&ending.stderr).trim(), 200)).trim_end_matches(['.', ' ']),
    ))
}

impl Runner {
    pub(super) async fn arm_shell(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        task: &mut Task,
        exec: Exec,
    ) -> Result<()> {
        let (values, mut secrets) = read_env(&exec.env, cluster, namespace).await?;
        let pod = cluster.get(&Resource::POD.at(namespace, &task.target_pod)).await?.unwrap_or_default();
        if !pod::is_running(&pod, &exec.container) {
            return Err(Error::refusal(&format!(
                "container {} of pod {} is not running",
                exec.container, task.target_pod
            )));
        }
        secrets.add_from_pod(cluster, namespace, &pod).await?;
        let name = task.attempt_name();
        let (connection, pid) = Connection::open(cluster, namespace, &task.target_pod, &exec.container, &name).await?;
        self.shells.insert(name, Shell::Armed(Box::new(connection), script(&exec.command, &values), secrets));
        task.armed = Some(Armed::Shell { container: exec.container, pid });
        Ok(())
    }

    pub(super) async fn follow_shell(&mut self, cluster: &Cluster, task: &mut Task, retry_limit: u32) -> Result<()> {
        cluster.check_fence().await?;
        let name = task.attempt_name();
        match self.shells.remove(&name) {
            Some(Shell::Armed(connection, script, secrets)) => {
                let ((report, ending), wake) = (oneshot::channel(), self.wake.clone());
                let running = tokio::spawn(async move {
                    let Ending { status, stdout, stderr } = connection.run(&script).await;
                    drop(report.send(Ending { status, stdout: secrets.mask(&stdout), stderr: secrets.mask(&stderr) }));
                    wake.notify_one();
                });
                self.shells.insert(name, Shell::Running(ending, AbortOnDropHandle::new(running)));
            }
            Some(Shell::Running(mut ending, running)) => match ending.try_recv() {
                Ok(ending) => {
                    task.output = ending.output();
                    match ending.verdict(&task.target_pod) {
                        Verdict::Failed(message) => task.fail(message, retry_limit),
                        verdict => task.verdict = Some(verdict),
                    }
                }
                Err(_) => drop(self.shells.insert(name, Shell::Running(ending, running))),
            },
            None => {
                let pod = &task.target_pod;
                task.verdict = Some(Verdict::Unknown(format!("lockstep stopped while the command ran in {pod}")));
            }
        }
        Ok(())
    }

    pub(super) async fn kill_shell(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        task: &mut Task,
        container: &str,
        pid: u32,
    ) -> Result<()> {
        let name = task.attempt_name();
        let pod = cluster.get(&Resource::POD.at(namespace, &task.target_pod)).await?.unwrap_or_default();
        // A container that has stopped took the command with it.
        if pod::is_running(&pod, container) {
            kill(cluster, namespace, &task.target_pod, container, pid, &name).await?;
        }
        if let Some(Shell::Running(ending, _running)) = self.shells.remove(&name)
            && let Ok(Ok(ending)) = tokio::time::timeout(Duration::from_secs(2), ending).await
        {
            task.output = ending.output();
        }
        Ok(())
    }
}
