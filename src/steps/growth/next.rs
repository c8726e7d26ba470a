//! What each claim of a growing StatefulSet needs next. Pure.

use crate::model::volume::{REQUEST, is_larger, size_text};
use crate::model::{Json, Time, View, pod};
use serde_json::Value;

/// A kubelet grows a mounted file system at its next pass over the pod, if the driver can do that at all.
const ONLINE_SECONDS: u64 = 180;

#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// Its request is to be set.
    Request,
    /// The driver is at work, and says this.
    Patience(String),
    /// The driver grows its file system only when it is mounted.
    Remount,
}

/// `pod` is the member that has it mounted, if any.
pub fn need(claim: &Value, size: &str, pod: Option<&Value>, now: Time) -> Need {
    let (request, capacity) = (size_text(claim.at(REQUEST)), claim.as_claim().capacity());
    let is_short = is_larger(size, capacity) || capacity.is_empty();
    // An earlier commit may have asked for more than the driver can give.
    if is_larger(size, &request) || (is_larger(&request, size) && is_larger(size, capacity)) {
        return Need::Request;
    }
    let moment = |text: &str| text.parse().ok().map(Time);
    let pending = claim.condition("FileSystemResizePending", "True").and_then(|it| moment(it.as_condition().since()));
    match (pending, pod) {
        _ if !is_short => Need::Nothing,
        // It grows when a pod next mounts it.
        (Some(_), None) => Need::Nothing,
        (Some(since), Some(pod))
            if since.left_of(ONLINE_SECONDS, now).is_none() && moment(pod.meta().created_at()) <= Some(since) =>
        {
            Need::Remount
        }
        _ => {
            let said =
                claim.meta().conditions().iter().map(|it| it.as_condition().message()).rfind(|it| !it.is_empty());
            let said: String = said.iter().map(|it| format!(": {it}")).collect();
            Need::Patience(format!("{} has {capacity} of {size}{said}", claim.name()))
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Turn<'a> {
    Of(&'a Value),
    /// No ready member restarts while another is down.
    Later,
    /// Only the rollout can repair the member that is down, and it replaces each of those that are due.
    InTheRollout,
}

/// Which of the members that are `due` to restart goes next. `wanted` is the StatefulSet as the commit has it.
pub fn turn<'a>(due: &[&'a Value], pods: &[Value], live: &Value, wanted: &Value) -> Turn<'a> {
    let ready = pods.iter().filter(|it| pod::is_owned_by(it, live) && pod::is_ready(it));
    let is_whole = ready.count() >= pod::replicas(live) as usize;
    // One whose volume is full may never be ready.
    let free = due.iter().filter(|it| !it.is_terminating() && (is_whole || !pod::is_ready(it)));
    let is_replaced = |pod: &&Value| {
        let has_other_image =
            |new: &Value| pod::container(pod, new.text("name")).is_none_or(|it| it["image"] != new["image"]);
        wanted.as_workload().pod_spec().list("containers").iter().any(has_other_image)
    };
    match free.max_by_key(|it| (!pod::is_primary(it), pod::ordinal(it))) {
        Some(pod) => Turn::Of(pod),
        None if pods.iter().any(|it| pod::trouble(it).is_some()) && due.iter().all(is_replaced) => Turn::InTheRollout,
        None => Turn::Later,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn at(time: &str) -> String {
        format!("2030-01-01T{time}:00Z")
    }

    /// For a growth to 2Gi, at 10:10.
    fn need_of(request: &str, capacity: &str, pending: Option<&str>, pod: Option<&str>) -> Need {
        let mut claim = json!({"metadata": {"name": "data"}, "status": {"capacity": {"storage": capacity}}});
        claim.set(REQUEST, request);
        let condition =
            |since| json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": at(since)});
        pending.into_iter().for_each(|since| claim.push("status.conditions", condition(since)));
        let pod = pod.map(|made| json!({"metadata": {"creationTimestamp": at(made)}}));
        need(&claim, "2Gi", pod.as_ref(), Time(at("10:10").parse().unwrap()))
    }

    #[test]
    fn a_request_is_lowered_only_while_the_volume_is_still_smaller() {
        assert_eq!(need_of("1Gi", "1Gi", None, None), Need::Request);
        assert_eq!(need_of("9Ti", "1Gi", None, None), Need::Request);
        assert_eq!(need_of("3Gi", "3Gi", None, None), Need::Nothing);
        assert_eq!(need_of("3Gi", "2Gi", None, None), Need::Nothing);
    }

    #[test]
    fn followers_restart_first_and_a_member_that_cannot_start_leaves_the_rest_to_the_rollout() {
        let spec = |image: &str| json!({"containers": [{"name": "main", "image": image}]});
        let set =
            |image| json!({"metadata": {"uid": "set"}, "spec": {"replicas": 2, "template": {"spec": spec(image)}}});
        let member = |name: &str, role: &str, status: &Value| {
            let owners = json!([{"uid": "set", "controller": true}]);
            let metadata = json!({"name": name, "labels": {"kubeblocks.io/role": role}, "ownerReferences": owners});
            json!({"metadata": metadata, "spec": spec("old"), "status": status})
        };
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let broken = json!({"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]});
        let turn_with = |follower: &Value, due: &[usize], image| {
            let pods = [member("db-0", "follower", follower), member("db-1", "primary", &ready)];
            match turn(&due.iter().map(|it| &pods[*it]).collect::<Vec<_>>(), &pods, &set("old"), &set(image)) {
                Turn::Of(pod) => pod.name().to_string(),
                other => format!("{other:?}"),
            }
        };
        assert_eq!([&ready, &broken].map(|follower| turn_with(follower, &[0, 1], "old")), ["db-0"; 2]);
        assert_eq!(turn_with(&ready, &[1], "new"), "db-1");
        assert_eq!(turn_with(&json!({}), &[1], "new"), "Later");
        assert_eq!(["old", "new"].map(|image| turn_with(&broken, &[1], image)), ["Later", "InTheRollout"]);
    }

    #[test]
    fn a_pod_restarts_only_if_the_driver_needs_it_and_then_once() {
        let patience = Need::Patience("data has 1Gi of 2Gi".into());
        assert_eq!(need_of("2Gi", "1Gi", None, Some("09:00")), patience);
        assert_eq!(need_of("2Gi", "1Gi", Some("10:09"), Some("09:00")), patience);
        assert_eq!(need_of("2Gi", "1Gi", Some("10:00"), Some("09:00")), Need::Remount);
        assert_eq!(need_of("2Gi", "1Gi", Some("10:00"), Some("10:05")), patience);
        assert_eq!(need_of("2Gi", "1Gi", Some("10:09"), None), Need::Nothing);
    }
}
