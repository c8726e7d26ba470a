//! A command that has been started in a container.

use super::error::Result;
use super::resource::Place;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachedProcess;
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
    pub(super) fn of(mut attached: AttachedProcess) -> Option<Self> {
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
