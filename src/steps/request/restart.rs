//! The native request type Restart, and the way back from one that was given up.

use crate::api::{BatchRolloutSpec, OpsRequestSpec};
use crate::destination::{Error, Result};
use crate::model::{Key, Object, Problem, pod};
use crate::plan;
use crate::plan::health::Health;
use crate::queue::{Report, Wait};
use crate::state::Run;
use crate::steps::context::{Context, blame};
use crate::steps::operation::Component;
use crate::steps::rollout::{Course, Edit, Workload, roll};

pub async fn restart_pods(
    cx: &mut Context<'_>,
    request: &Object,
    spec: &OpsRequestSpec,
    index: usize,
    run: &Run,
) -> Result<Report> {
    let name = spec.component_names().get(index).copied().unwrap_or_default();
    let component = match Component::find(cx.cluster(), request.key.namespace(), &spec.cluster_name, name).await {
        Err(error @ Error::Refused(_)) => return Ok(Report::failed(vec![blame(request, error.to_string())])),
        found => found?,
    };
    let key = request.key.sibling("apps", &component.place.resource.kind, &component.place.name);
    // The same for each attempt, so that a retry goes on where the last one stopped.
    let stamp = Some(run.began.0.to_string());
    let wanted = cx.wanted();
    let (owner, spec) = match plan::rollout_for(&wanted, &key) {
        Some((owner, spec)) => (Some(&owner.key), BatchRolloutSpec { after_batch: None, ..spec }),
        None if key.kind() == "Deployment" => {
            return restart_unheld(cx, request, &key, stamp.as_deref(), run).await;
        }
        None => (None, BatchRolloutSpec::one_at_a_time(key.name(), pod::replicas(&component.workload))),
    };
    let back = cx.head().holds.get(&key).map(|held| Edit::Stamp(held.hold.stamp.clone()));
    let course = Course {
        key: &key,
        owner,
        spec: &spec,
        check: None,
        preparation: None,
        edit: Edit::Stamp(stamp),
        back,
        subject: Some(request),
        gated: true,
    };
    roll(cx, &course).await
}

/// A Deployment's own strategy says how many of its pods may be down.
async fn restart_unheld(
    cx: &Context<'_>,
    request: &Object,
    key: &Key,
    stamp: Option<&str>,
    run: &Run,
) -> Result<Report> {
    let Some(workload) = Workload::look(cx.cluster(), key).await? else { return Ok(Report::done("")) };
    let health = match workload.stamp() == stamp {
        true => cx.cluster().health(key, &workload.live).await?,
        false => workload.restamp(stamp, false).await.map(|()| Health::Progressing("restarting".into()))?,
    };
    let is_late = run.started.is_some_and(|at| cx.has_lasted(at, cx.destination.config.health_timeout()));
    Ok(match health {
        Health::Healthy => Report::done(""),
        Health::Progressing(why) | Health::Stuck(why, _) if !is_late => {
            Report::Wait(Wait::briefly(format!("{key}: {why}")))
        }
        Health::Progressing(why) | Health::Stuck(why, _) | Health::Failed(why) => {
            Report::failed(vec![blame(request, format!("{key}: {why}"))])
        }
    })
}

pub async fn unwind(cx: &mut Context<'_>, key: &Key) -> Result<Report> {
    let Some(held) = cx.head().holds.get(key).cloned() else { return Ok(Report::done("")) };
    let edit = Edit::Stamp(held.hold.stamp);
    let course = Course {
        key,
        owner: None,
        spec: &held.spec,
        check: None,
        preparation: None,
        edit,
        back: None,
        subject: None,
        gated: false,
    };
    Ok(match roll(cx, &course).await? {
        // Skipping would leave it half restarted, so the failure names no object to skip.
        Report::Failed { problems, log } => Report::Failed {
            problems: problems.into_iter().map(|problem| Problem { key: None, ..problem }).collect(),
            log,
        },
        report => report,
    })
}
