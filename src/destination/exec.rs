//! Starts a command in a container.

use super::client::{Cluster, TIMEOUT};
use super::error::{Error, Result};
use super::resource::Place;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use std::pin::Pin;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Output = Box<dyn AsyncRead + Send + Sync + Unpin>;
pub(super) type Launcher = Arc<dyn Fn(&Place) -> Result<Process> + Send + Sync>;

pub struct Process {
    pub stdin: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    pub stdout: Output,
    pub stderr: Output,
    /// `None` if the connection ends before the command does. Dropping it closes the connection.
    pub status: Pin<Box<dyn Future<Output = Option<Status>> + Send + Sync>>,
}

impl Process {
    fn of(mut attached: AttachedProcess) -> Option<Self> {
        let (stdin, stdout, stderr) = (attached.stdin()?, attached.stdout()?, attached.stderr()?);
        // The output may be read after the status, so the connection has to outlast this future's end.
        let mut status = Box::pin(attached.take_status()?);
        let status = std::future::poll_fn(move |cx| {
            let _connection = &attached;
            status.as_mut().poll(cx)
        });
        Some(Self {
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            status: Box::pin(status),
        })
    }
}

impl Cluster {
    #[cfg(test)]
    pub fn launching(self, launcher: impl Fn(&Place) -> Result<Process> + Send + Sync + 'static) -> Self {
        let mut cluster = self;
        cluster.launcher = Some(Arc::new(launcher));
        cluster
    }

    pub async fn exec(&self, pod: &Place, container: &str, command: &[&str]) -> Result<Process> {
        self.check_fence().await?;
        if let Some(launch) = &self.launcher {
            return launch(pod);
        }
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let streams = AttachParams::default().container(container).stdin(true);
        match tokio::time::timeout(TIMEOUT, pods.exec(&pod.name, command.iter().copied(), &streams)).await {
            Ok(Err(kube::Error::UpgradeConnection(ProtocolSwitch(code))))
                if code.is_client_error() && code != http::StatusCode::TOO_MANY_REQUESTS =>
            {
                Err(Error::refusal(&format!("cannot exec into {}: {code}", pod.name)))
            }
            Ok(attached) => Process::of(attached?)
                .ok_or_else(|| Error::Unavailable(format!("lost the connection to pod {}", pod.name))),
            Err(_) => Err(Error::Unavailable(format!("exec into {} timed out", pod.name))),
        }
    }
}
