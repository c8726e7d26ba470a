//! Stands in for `sh` in a member's container. Each piece of work that it is given leaves an Event in the model.

use super::link::Link;
use crate::destination::{Error, Process, Result};
use crate::simulation::cluster::{Actor, Cluster, Kind, PROCESS, number};
use crate::simulation::faults::Fault;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::sync::oneshot;

pub fn launch(link: &Arc<Link>, pod: &str) -> Result<Process> {
    if link.stage.world().suffers(Fault::ServerOutage) || link.stage.world().cluster.get(Kind::Pod, pod).is_none() {
        return Err(Error::Unavailable("no connection".into()));
    }
    let ((stdin, input), (output, stdout), (tell, status)) = (duplex(4096), duplex(4096), oneshot::channel());
    let (link, pod) = (link.clone(), pod.to_string());
    tokio::spawn(async move { tell.send(shell(&link, &pod, input, output).await) });
    Ok(Process {
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(tokio::io::empty()),
        status: Box::pin(async { status.await.ok()? }),
    })
}

/// `None` if the connection ends first.
async fn shell(link: &Link, pod: &str, input: DuplexStream, mut output: DuplexStream) -> Option<Status> {
    let mut lines = BufReader::new(input).lines();
    lines.next_line().await.ok()??;
    link.thaw().await;
    output.write_all(b"7\n").await.ok()?;
    loop {
        let line = lines.next_line().await.ok()??;
        if line.starts_with("set --") {
            return Some(ending(false));
        } else if let Some(work) = line.strip_prefix("export text=") {
            return do_work(link, work.trim_matches('\'')).await;
        } else if line == "exec 'reload'" {
            return reload(link, pod).await;
        } else if line.contains("sha256sum") {
            let pod = link.stage.world().cluster.get(Kind::Pod, pod)?;
            let file = pod[PROCESS]["file"].as_str();
            let (digest, count) = (hex::encode(Sha256::digest(file.unwrap_or_default())), file.iter().count());
            return output.write_all(format!("{digest}  -\n{count}\n").as_bytes()).await.ok().map(|()| ending(false));
        }
    }
}

fn ending(fails: bool) -> Status {
    let (status, reason) = if fails { ("Failure", Some("NonZeroExitCode".into())) } else { ("Success", None) };
    Status { status: Some(status.into()), reason, ..Status::default() }
}

async fn do_work(link: &Link, work: &str) -> Option<Status> {
    let leave_event = |cluster: &mut Cluster| {
        let event = json!({"metadata": {"name": cluster.log.len().to_string()}, "command": work});
        cluster.send(http::Method::POST, Kind::Event, "", event);
    };
    run(link, work, leave_event).await
}

async fn reload(link: &Link, pod: &str) -> Option<Status> {
    let read_file = |pod: &mut Value| {
        let process = &mut pod[PROCESS];
        (process["loaded"], process["reloads"]) = (process["file"].clone(), (number(&process["reloads"]) + 1).into());
    };
    run(link, "reload", |cluster| cluster.edit(Actor::Other, Kind::Pod, pod, read_file)).await
}

/// A command has its effect at once, and then takes its time to end.
async fn run(link: &Link, command: &str, effect: impl FnOnce(&mut Cluster)) -> Option<Status> {
    if link.state.lock().is_dead {
        return None;
    }
    let mut dice = link.dice(command);
    let is_cut_off = {
        let world = &mut *link.stage.world();
        effect(&mut world.cluster);
        world.happens_with(Fault::CommandCutOff, dice.f64())
    };
    tokio::time::sleep(Duration::from_millis(dice.u64(50..5000))).await;
    link.thaw().await;
    (!is_cut_off).then(|| ending(command.starts_with("bad")))
}
