//! How a Job or a Pod has ended, by what Kubernetes has left of it. Pure.

use crate::api::WorkloadType;
use crate::model::{Json, PodPhase, View, pod, second_of};
use serde_json::{Value, json};

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Succeeded,
    Failed(String),
    /// It was stopped from outside, so it may or may not have done its work.
    Interrupted(String),
}

/// The exit codes of a command that was killed.
const SIGNALLED: [i64; 2] = [137, 143];

/// Has a Job's own status say how its only pod ended, since Kubernetes may remove that pod before lockstep has seen it.
pub(super) fn failure_policy() -> Value {
    json!({"rules": [
        {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": SIGNALLED}},
    ]})
}

/// `None` while it runs. `last` is its newest pod, or null if none is left.
pub(super) fn of(kind: WorkloadType, object: &Value, last: &Value) -> Option<Outcome> {
    let deleted = || Outcome::Interrupted(format!("{kind:?} {} was deleted before it ended", object.name()));
    match kind {
        WorkloadType::Job => of_job(object, last).or(object.is_terminating().then(deleted)),
        WorkloadType::Pod => match object.as_pod().phase() {
            PodPhase::Succeeded | PodPhase::Failed if was_stopped(object) => Some(stopped(object.name(), object)),
            PodPhase::Succeeded => Some(Outcome::Succeeded),
            PodPhase::Failed => Some(failure(object.name(), object)),
            _ => (object.is_terminating() && object.as_pod().node().is_empty()).then(deleted),
        },
    }
}

fn of_job(job: &Value, last: &Value) -> Option<Outcome> {
    // A command may answer an eviction's SIGTERM by exiting with 0, which a Job takes for success.
    if job.condition("Complete", "True").is_some() {
        return Some(if is_disrupted(last) { stopped(job.name(), last) } else { Outcome::Succeeded });
    }
    let failed = job.condition("Failed", "True")?;
    Some(match (failed.as_condition().reason(), failed.as_condition().message()) {
        ("DeadlineExceeded", _) => past_deadline(),
        (_, message) if message.contains("DisruptionTarget") => stopped(job.name(), last),
        // Its clean-up deletes the pod too.
        (reason, _) if reason != "PodFailurePolicy" && was_stopped(last) && !job.is_terminating() => {
            stopped(job.name(), last)
        }
        _ if !last.is_null() => failure(job.name(), last),
        ("PodFailurePolicy", message) => {
            Outcome::Failed(message.split(" matching ").next().unwrap_or(message).to_lowercase())
        }
        _ => Outcome::Interrupted(format!("Job {} failed, and its pod is gone", job.name())),
    })
}

fn past_deadline() -> Outcome {
    Outcome::Failed("it ran past its activeDeadlineSeconds".into())
}

fn is_disrupted(pod: &Value) -> bool {
    pod.condition("DisruptionTarget", "True").is_some() || pod.as_pod().reason() == "Evicted"
}

/// Whether it was evicted or deleted while it ran. A deletion after its end is only a clean-up.
fn was_stopped(pod: &Value) -> bool {
    let grace = pod.meta().grace_seconds().unwrap_or(0);
    let deleted = second_of(pod.meta().deleted_at()).map(|due| due.saturating_sub(grace));
    let ended = pod.as_pod().container_statuses().iter().filter_map(|it| second_of(it.as_container().ended_at()));
    is_disrupted(pod) || deleted.is_some_and(|deleted| ended.max().is_none_or(|ended| ended >= deleted))
}

fn stopped(name: &str, pod: &Value) -> Outcome {
    let reason = pod.condition("DisruptionTarget", "True").unwrap_or(&pod["status"]).as_condition().reason();
    Outcome::Interrupted(format!("the pod of {name} was stopped from outside{}", aside(reason)))
}

fn failure(name: &str, pod: &Value) -> Outcome {
    let exit = pod::container_statuses(pod).find_map(|container| {
        let code = container.as_container().exit_code().filter(|code| *code != 0)?;
        Some((container.as_container().name(), code, container.as_container().exit_reason()))
    });
    match (pod.as_pod().reason(), exit) {
        ("DeadlineExceeded", _) => past_deadline(),
        (_, Some((_, _, "ContainerStatusUnknown")) | None) => stopped(name, pod),
        (_, Some((container, code, reason))) => {
            Outcome::Failed(format!("container {container} exited with {code}{}", aside(reason)))
        }
    }
}

fn aside(reason: &str) -> String {
    if matches!(reason, "" | "Error") { String::new() } else { format!(" ({reason})") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(code: i64, edit: impl Fn(&mut Value)) -> Value {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": "2030-01-01T00:00:10Z"}});
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        let mut pod = json!({"status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}});
        edit(&mut pod);
        pod
    }

    fn job(condition: &str, reason: &str, message: &str) -> Value {
        json!({"status": {"conditions": [{"type": condition, "status": "True", "reason": reason, "message": message}]}})
    }

    #[test]
    fn a_clean_up_changes_no_outcome_and_an_eviction_leaves_it_unknown() {
        let deleted_at = |second| {
            move |pod: &mut Value| pod.set("metadata.deletionTimestamp", format!("2030-01-01T00:00:{second}Z"))
        };
        let evicted =
            |pod: &mut Value| pod.push("status.conditions", json!({"type": "DisruptionTarget", "status": "True"}));
        let of_pod = |pod: Value| format!("{:?}", of(WorkloadType::Pod, &pod, &pod).unwrap());
        let of_job = |job: Value, pod: Value| format!("{:?}", of(WorkloadType::Job, &job, &pod).unwrap());
        let by_policy = |message| job("Failed", "PodFailurePolicy", message);
        for (outcome, start) in [
            (of_pod(pod(0, deleted_at("30"))), "Succeeded"),
            (of_pod(pod(3, deleted_at("30"))), "Failed(\"container main exited with 3"),
            (of_pod(pod(0, deleted_at("05"))), "Interrupted"),
            (of_pod(pod(137, |pod| pod.set("status.reason", "Evicted"))), "Interrupted"),
            (of_pod(pod(0, evicted)), "Interrupted"),
            (of_pod(pod(137, |pod| pod.set("status.reason", "DeadlineExceeded"))), "Failed(\"it ran past"),
            (of_job(job("Complete", "", ""), Value::Null), "Succeeded"),
            (of_job(job("Complete", "", ""), pod(0, evicted)), "Interrupted"),
            (of_job(job("Failed", "DeadlineExceeded", ""), Value::Null), "Failed(\"it ran past"),
            (of_job(by_policy("Container main failed with exit code 3 matching a rule"), Value::Null), "Failed"),
            (of_job(by_policy("Pod a has condition DisruptionTarget matching a rule"), Value::Null), "Interrupted"),
            (of_job(job("Failed", "BackoffLimitExceeded", ""), Value::Null), "Interrupted"),
        ] {
            assert!(outcome.starts_with(start), "{outcome} is not {start}");
        }
    }
}
