//! Stands in for `sh` in a member's container. Each piece of work that it is given leaves an Event in the model.

use super::link::Link;
use crate::destination::{Error, Process, Result};
use crate::simulation::cluster::Kind;
use crate::simulation::faults::Fault;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::sync::oneshot;

pub fn launch(link: &Arc<Link>, pod: &str) -> Result<Process> {
    if link.stage.world().suffers(Fault::ServerOutage) || link.stage.world().cluster.get(Kind::Pod, pod).is_none() {
        return Err(Error::Unavailable("no connection".into()));
    }
    let ((stdin, input), (output, stdout), (tell, status)) = (duplex(4096), duplex(4096), oneshot::channel());
    let link = link.clone();
    tokio::spawn(async move { tell.send(shell(&link, input, output).await) });
    Ok(Process {
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(tokio::io::empty()),
        status: Box::pin(async { status.await.ok()? }),
    })
}

/// `None` if the connection ends first.
async fn shell(link: &Link, input: DuplexStream, mut output: DuplexStream) -> Option<Status> {
    let mut lines = BufReader::new(input).lines();
    lines.next_line().await.ok()??;
    link.thaw().await;
    output.write_all(b"7\n").await.ok()?;
    let work = loop {
        let line = lines.next_line().await.ok()??;
        if line.starts_with("set --") {
            return Some(Status { status: Some("Success".into()), ..Status::default() });
        } else if let Some(work) = line.strip_prefix("export text=") {
            break work.trim_matches('\'').to_string();
        }
    };
    if link.state.lock().is_dead {
        return None;
    }
    let (mut dice, fails) = (link.dice(&work), work.starts_with("bad"));
    let is_cut_off = {
        let world = &mut *link.stage.world();
        let event = json!({"metadata": {"name": world.cluster.log.len().to_string()}, "command": work});
        world.cluster.send(http::Method::POST, Kind::Event, "", event);
        world.happens_with(Fault::CommandCutOff, dice.f64())
    };
    tokio::time::sleep(Duration::from_millis(dice.u64(50..5000))).await;
    link.thaw().await;
    let (status, reason) = if fails { ("Failure", Some("NonZeroExitCode".into())) } else { ("Success", None) };
    (!is_cut_off).then(|| Status { status: Some(status.into()), reason, ..Status::default() })
}
