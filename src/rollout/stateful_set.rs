//! A StatefulSet is held with `OnDelete`, and moves as its pods are evicted.

use super::{Census, Workload};
use crate::cluster::{Cluster, Resource, Result, pod};
use crate::json::Json;
use crate::object::Key;
use serde_json::Value;

fn revision(pod: &Value) -> &str {
    pod.label("controller-revision-hash").unwrap_or_default()
}

pub(super) fn sort(workload: &mut Workload, mut pods: Vec<Value>) {
    let set = &workload.live;
    let first = u32::try_from(set.int("spec.ordinals.start").unwrap_or(0)).unwrap_or(0);
    let members = first..first.saturating_add(pod::replicas(set));
    pods.retain(|pod| pod::is_owned_by(pod, set) && pod::ordinal(pod).is_some_and(|it| members.contains(&it)));
    pods.sort_by_key(pod::ordinal);
    (workload.updated, workload.old) =
        pods.into_iter().partition(|pod| revision(pod) == set.text("status.updateRevision"));
}

/// The old pods to replace now: unready ones, then followers from the highest ordinal down, and the primary last, alone.
pub(super) fn choose<'a>(old: &'a [Value], primaries: &[String], census: &Census, target: u32) -> Vec<&'a Value> {
    // A pod that is missing or on its way out comes back updated.
    let room = old.len().saturating_sub(census.replicas.saturating_sub(target) as usize);
    let (ready, unready): (Vec<_>, Vec<_>) = old.iter().partition(|pod| pod::is_ready(pod));
    let (primaries, followers): (Vec<_>, Vec<_>) =
        ready.into_iter().rev().partition(|pod| primaries.iter().any(|name| name == pod.name()));
    let others_are_ready = followers.is_empty() && census.ready as usize + primaries.len() >= census.replicas as usize;
    let healthy = match () {
        () if census.trouble.is_some() => Vec::new(),
        () if others_are_ready => primaries.into_iter().take(1).collect(),
        () => followers,
    };
    unready.into_iter().chain(healthy).take(room).collect()
}

pub(super) async fn advance(workload: &Workload<'_>, census: &Census, target: u32) -> Result<Option<String>> {
    for pod in workload.due(census, target) {
        let place = Resource::POD.at(workload.key.namespace(), pod.name());
        if !pod::is_ready(pod) {
            // A disruption budget may refuse to evict it for ever.
            workload.cluster.delete(&place, pod.uid()).await?;
        } else if let Some(refusal) = workload.cluster.evict(&place, pod.uid()).await? {
            return Ok(Some(refusal));
        }
    }
    Ok(None)
}

/// A StatefulSet that rolls by itself waits for ever for a broken pod, even once its template is corrected.
pub async fn delete_broken_pods(cluster: &Cluster, key: &Key) -> Result<()> {
    let Some(workload) = Workload::look(cluster, key).await? else { return Ok(()) };
    let set = &workload.live;
    if !pod::is_observed(set) || set.text("spec.updateStrategy.type") == "OnDelete" {
        return Ok(());
    }
    let partition = set.int("spec.updateStrategy.rollingUpdate.partition").unwrap_or(0);
    let is_broken = |pod: &&Value| {
        let never_worked = revision(pod) != set.text("status.currentRevision") || pod.text("status.phase") == "Pending";
        !pod::is_ready(pod)
            && (never_worked || pod::trouble(pod).is_some())
            && pod::ordinal(pod).map(i64::from) >= Some(partition)
    };
    for pod in workload.old.iter().filter(is_broken) {
        cluster.delete(&Resource::POD.at(key.namespace(), pod.name()), pod.uid()).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn member(name: &str, ready: bool) -> Value {
        let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
        json!({"metadata": {"name": name, }, "status": {"conditions": conditions}})
    }

    #[test]
    fn unready_pods_go_first_and_the_primary_last() {
        let old = [member("db-0", true), member("db-1", false), member("db-2", true), member("db-3", true)];
        let census = Census { replicas: 4, old: 4, ..Census::default() };
        let names = |old, census, target| {
            choose(old, &["db-3".into()], census, target).iter().map(|pod| pod.name()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(&old, &census, 2), "db-1 db-2");
        assert_eq!(names(&old, &census, 4), "db-1 db-2 db-0");
        let (starting, started) = (Census { ready: 2, ..census.clone() }, Census { ready: 3, ..census.clone() });
        assert_eq!(names(&old[3..], &starting, 4), "");
        assert_eq!(names(&old[3..], &started, 4), "db-3");
        let troubled = Census { trouble: Some("no image".into()), ..census.clone() };
        assert_eq!(names(&old, &troubled, 4), "db-1");
    }
}
