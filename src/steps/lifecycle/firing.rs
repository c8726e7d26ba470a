//! One firing of a lifecycle action. Actions must bear repeating, so one whose outcome a crash hid is run again.

use super::command::Delay;
use super::members::Members;
use super::next::{self, FiringAdvance, Move, Pods, waiting};
use crate::api::LifecycleAction;
use crate::destination::Result;
use crate::model::{Json, View, pod};
use crate::plan::action_image;
use crate::state::{Firing, Occasion, Stopwatch, Task};
use crate::steps::action::{Runner, Work};

/// Stops the command, if one may be running.
pub async fn stop_command(
    firing: &mut Firing,
    cluster: &crate::destination::Cluster,
    runner: &mut Runner,
) -> Result<()> {
    runner.stop(cluster, firing.workload.namespace(), &mut firing.task).await?;
    firing.end_attempt(cluster.now());
    Ok(())
}

pub async fn advance_firing(
    firing: &mut Firing,
    members: &mut Members<'_>,
    runner: &mut Runner,
    stopwatch: &Stopwatch,
) -> Result<FiringAdvance> {
    let (cluster, definition) = (members.cluster, members.definition);
    let Some(action) = definition.lifecycle_actions.get(firing.event.action()).filter(|_| firing.failure.is_none())
    else {
        stop_command(firing, cluster, runner).await?;
        return Ok(firing.failure.clone().map_or(FiringAdvance::Done, FiringAdvance::Failed));
    };
    if firing.is_running() && firing.task.verdict.is_none() {
        runner.step(cluster, firing.workload.namespace(), &mut firing.task, None, 0).await?;
    }
    let advance = match next::next(firing, action, cluster.now()) {
        Move::Tell(advance) => advance,
        Move::Start => match start(firing, action, members, runner).await {
            Err(error) if error.is_verdict() => next::give_up(firing, error.to_string()),
            advance => advance?,
        },
        Move::Stop { failure } => {
            stop_command(firing, cluster, runner).await?;
            next::note_stop(firing, action, failure)
        }
    };
    Ok(next::unless_overdue(advance, firing, action, stopwatch, cluster.now()))
}

async fn start(
    firing: &mut Firing,
    action: &LifecycleAction,
    members: &mut Members<'_>,
    runner: &mut Runner,
) -> Result<FiringAdvance> {
    let (name, doubt) = (firing.event.action(), members.probe_afresh().await?.map(|doubt| doubt.why));
    let pods = Pods {
        all: &members.pods,
        primaries: members.pods.iter().filter(|pod| members.is_primary(pod)).collect(),
        doubt,
    };
    let pod = match next::aim(firing, action, &pods) {
        Ok(pod) => pod,
        Err(advance) => return Ok(advance),
    };
    let exec = match members.command(name, action, Some(&firing.event), pod).await? {
        Ok(exec) => exec,
        Err(delay) => return Ok(waiting(delay.to_string(), matches!(delay, Delay::Unpullable { .. }), next::SOON)),
    };
    if matches!(firing.event, Occasion::Reconfigure(_))
        && let Some(volume) = Box::pin(members.stale_volume(pod, &exec.container)).await?
    {
        return Ok(waiting(
            format!("waiting for {} to see the new files of volume {volume}", pod.name()),
            false,
            next::SOON,
        ));
    }
    let own = pod::container(pod, &exec.container).map(|container| container.as_container().image().to_string());
    firing.image = own.unwrap_or_else(|| action_image(pod, name, action));
    firing.task = Task {
        name: format!("{name}-{:08x}", members.cluster.ambient.random() >> 32),
        target_pod: pod.name().into(),
        ..Task::default()
    };
    runner.step(members.cluster, firing.workload.namespace(), &mut firing.task, Some(Work::Exec(exec)), 0).await?;
    firing.since = members.cluster.now();
    Ok(FiringAdvance::Changed)
}
