//! Whether an object has become what it was told to be: by rule for built-in kinds, by kstatus conditions for others.

use crate::api::HealthCheck;
use crate::model::{Json, Key, Object, PodPhase, Strategy, Suspect, View, pod, template};
use Health::{Failed, Healthy, Progressing, Stuck};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Progressing(String),
    /// Still worth waiting for, but something keeps its pods from starting.
    Stuck(String, Suspect),
    Failed(String),
}

impl Health {
    pub fn unobserved() -> Self {
        Progressing("waiting for its controller".into())
    }
}

/// The generation that a status or a condition speaks of. Some controllers write it as text.
fn generation_of(report: &Value) -> Option<i64> {
    report.int("observedGeneration").or_else(|| report.text("observedGeneration").parse().ok())
}

/// Whether the status speaks of an earlier spec: by its own word, by `Ready`'s, or by that of all conditions.
pub fn is_stale(object: &Value) -> bool {
    let conditions = object.meta().conditions();
    let ready = conditions.iter().find(|condition| condition["type"] == "Ready").and_then(generation_of);
    let seen = [generation_of(&object["status"]), ready.or(conditions.iter().filter_map(generation_of).max())];
    seen.iter().any(|seen| seen.is_some() && *seen < object.meta().generation())
}

/// Whether it is a new custom resource on which no controller has reported. Some kinds never get a report.
pub fn lacks_first_status(key: &Key, object: &Value) -> bool {
    let is_custom = key.group().contains('.') && !key.group().ends_with(".k8s.io");
    is_custom && object.meta().generation() == Some(1) && object["status"].as_object().is_none_or(|it| it.is_empty())
}

/// How a Job ended, if it has.
pub fn outcome(job: &Value) -> Option<Health> {
    explain(job, "Failed", "True").map(Failed).or(job.condition("Complete", "True").map(|_| Healthy))
}

pub fn assess(key: &Key, object: &Value) -> Health {
    if let Some(outcome) = outcome(object).filter(|_| key.is("batch", "Job")) {
        return outcome;
    }
    if object.is_terminating() {
        return Progressing("being deleted".into());
    }
    if is_stale(object) || (key.needs_controller() && !pod::is_observed(object)) {
        return Health::unobserved();
    }
    let waiting = |why| Stuck(why, Suspect::Nothing);
    let count = |field: &str| object.at("status").int(field).unwrap_or(0);
    let wanted = i64::from(pod::replicas(object));
    let reached = |field: &str, total: i64, what: &str| {
        (count(field) < total).then(|| Progressing(format!("{} of {total} pods {what}", count(field))))
    };
    let no_surplus = || (count("replicas") > wanted).then(|| Progressing("old pods are still running".into()));
    let on_delete = object.as_workload().update_strategy() == Strategy::OnDelete;
    let wait_for =
        |kind: &str| object.condition(kind, "True").is_none().then(|| Progressing(format!("not {kind} yet")));
    let unwell = match (key.group(), key.kind()) {
        ("apps", "Deployment") if object.as_workload().is_paused() => None,
        ("apps", "Deployment") => reached("updatedReplicas", wanted, "updated")
            .or_else(no_surplus)
            .or_else(|| reached("availableReplicas", wanted, "available"))
            .map(|health| explain(object, "Progressing", "False").map_or(health, waiting))
            .map(|health| explain(object, "ReplicaFailure", "True").map_or(health, waiting)),
        ("apps", "StatefulSet") => {
            let partition = object.as_workload().partition().unwrap_or(0);
            reached("updatedReplicas", if on_delete { 0 } else { wanted - partition }, "updated")
                .or_else(|| reached("availableReplicas", wanted, "ready"))
                .or_else(no_surplus)
        }
        ("apps", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            reached("updatedNumberScheduled", if on_delete { 0 } else { wanted }, "updated")
                .or_else(|| reached("numberAvailable", wanted, "available"))
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => explain(object, "ReplicaFailure", "True")
            .map(waiting)
            .or_else(|| reached("availableReplicas", wanted, "available")),
        ("batch", "Job") if object.as_job().is_suspended() => None,
        ("batch", "Job") => wait_for("Complete"),
        ("", "Pod") => assess_pod(object),
        ("", "PersistentVolumeClaim") => match object.as_claim().phase() {
            "Bound" => None,
            "Lost" => Some(Failed("its volume is lost".into())),
            _ => Some(Progressing("not bound yet".into())),
        },
        ("apiextensions.k8s.io", _) => {
            explain(object, "NamesAccepted", "False").map(Failed).or_else(|| wait_for("Established"))
        }
        ("apiregistration.k8s.io", _) => wait_for("Available"),
        _ => explain(object, "Stalled", "True").map(Failed).or_else(|| {
            let unready = [("Reconciling", "True"), ("Ready", "False"), ("Ready", "Unknown")];
            unready.iter().find_map(|(kind, status)| explain(object, kind, status)).map(Progressing)
        }),
    };
    unwell.unwrap_or(Healthy)
}

fn assess_pod(object: &Value) -> Option<Health> {
    match object.as_pod().phase() {
        PodPhase::Succeeded => None,
        PodPhase::Failed => Some(Failed("the pod failed".into())),
        _ if pod::is_ready(object) => None,
        _ => Some(Progressing("not ready yet".into())),
    }
}

fn explain(object: &Value, kind: &str, status: &str) -> Option<String> {
    let is_current = |it: &&Value| generation_of(it).is_none_or(|seen| Some(seen) >= object.meta().generation());
    let condition = object.condition(kind, status).filter(is_current)?;
    let words = [condition.as_condition().message(), condition.as_condition().reason()]
        .into_iter()
        .find(|words| !words.is_empty());
    Some(words.map_or_else(|| format!("{kind} is {status}"), Into::into))
}

/// By the object's own expressions, or else by the GitSync's for its kind. `None` where neither has a say.
pub fn stated(checks: &[HealthCheck], object: &Object, live: &Value) -> Option<Health> {
    let is_for_kind = |check: &&HealthCheck| {
        check.kind == object.key.kind() && (check.group.is_empty() || check.group == object.key.group())
    };
    let check = checks.iter().find(is_for_kind);
    if let Some(check) = check.filter(|it| !it.current.is_empty()) {
        return Some(by_cel(check, live));
    }
    let expression = |name, of_kind: Option<&'_ String>| {
        object.directive(name).map(String::from).or(of_kind.cloned()).filter(|it| !it.is_empty())
    };
    let (healthy, failed) = (
        expression("healthy-when", check.map(|it| &it.healthy_when)),
        expression("failed-when", check.map(|it| &it.failed_when)),
    );
    if let Some(error) = healthy.iter().chain(&failed).find_map(|expression| template::parse(expression).err()) {
        return Some(Health::Failed(format!("its health check does not parse: {error}")));
    }
    // What it says of an earlier spec does not count.
    let is_current = !is_stale(live);
    let holds = |expression: &String| is_current && template::holds(expression, live) == Ok(true);
    match (healthy, failed) {
        (_, Some(failed)) if holds(&failed) => Some(Health::Failed(format!("{failed} is true"))),
        (Some(healthy), _) => Some(if holds(&healthy) {
            Health::Healthy
        } else {
            Health::Progressing(format!("{healthy} is not true yet"))
        }),
        (None, _) => None,
    }
}

/// The first expression that holds decides. One that cannot be evaluated reads a status that is not there yet.
fn by_cel(check: &HealthCheck, live: &Value) -> Health {
    if is_stale(live) {
        return Health::unobserved();
    }
    let verdicts = [
        (&check.in_progress, Progressing(format!("{} is true", check.in_progress))),
        (&check.failed, Failed(format!("{} is true", check.failed))),
        (&check.current, Healthy),
    ];
    for (expression, verdict) in verdicts.into_iter().filter(|(expression, _)| !expression.is_empty()) {
        match crate::model::cel::holds(expression, live) {
            Ok(true) => return verdict,
            Ok(false) => {}
            Err(_) => return Progressing(format!("{expression} cannot be evaluated yet")),
        }
    }
    Progressing(format!("{} is not true yet", check.current))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn custom_resources_follow_kstatus() {
        let key = Key::new("example.com", "Widget", "a", "b");
        let with = |status: Value| assess(&key, &json!({"metadata": {"generation": 2}, "status": status}));
        let condition = |kind, status| json!({"conditions": [{"type": kind, "status": status, "message": "why"}]});
        assert_eq!(with(Value::Null), Healthy);
        assert_eq!(with(json!({"observedGeneration": 1})), Progressing("waiting for its controller".into()));
        assert_eq!(with(condition("Ready", "False")), Progressing("why".into()));
        assert_eq!(with(condition("Reconciling", "True")), Progressing("why".into()));
        assert_eq!(with(condition("Stalled", "True")), Failed("why".into()));
        assert_eq!(with(condition("Ready", "True")), Healthy);
    }

    #[test]
    fn a_condition_of_an_earlier_generation_says_nothing_of_this_one() {
        let with = |conditions: &[(&str, Value)]| {
            let condition = |(kind, seen): &(_, _)| json!({"type": kind, "status": "True", "observedGeneration": seen});
            let status = json!({"conditions": conditions.iter().map(condition).collect::<Value>()});
            assess(
                &Key::new("example.com", "Widget", "a", "b"),
                &json!({"metadata": {"generation": 2}, "status": status}),
            )
        };
        assert_eq!(with(&[("Ready", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Ready", json!("1")), ("Synced", json!(2))]), Health::unobserved());
        assert_eq!(with(&[("Available", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Stalled", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Stalled", json!(1)), ("Ready", json!(2))]), Healthy);
    }

    #[test]
    fn a_ready_pod_and_a_finished_job_that_is_being_cleaned_up_are_healthy() {
        let object = |condition| json!({"spec": {"restartPolicy": "Never"}, "status": {"conditions": [{"type": condition, "status": "True"}]}});
        assert_eq!(assess(&Key::new("", "Pod", "a", "b"), &object("Ready")), Healthy);
        let mut job = object("Complete");
        job.set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z");
        assert_eq!(assess(&Key::new("batch", "Job", "a", "b"), &job), Healthy);
    }

    #[test]
    fn a_stale_status_is_not_health() {
        let deployment = json!({
            "metadata": {"generation": 2}, "spec": {"replicas": 1},
            "status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1},
        });
        assert!(matches!(assess(&Key::new("apps", "Deployment", "a", "b"), &deployment), Progressing(_)));
    }
}
