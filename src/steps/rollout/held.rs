//! Holds a workload for a rollout, writes its new template, and lets it go.

use super::course::{Course, Edit, Engaged, Target};
use super::workload::Workload;
use crate::destination::{Error, Resource, Result};
use crate::model::{Json, Key, Object, View, directives, ownership, pod};
use crate::queue::{Progress, Report, Wait};
use crate::state::{Held, Hold, Rolling, Stage, as_held, is_held};
use crate::steps::context::Context;
use crate::steps::modules::Fleet;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

pub async fn engage_workload<'a, 'cx: 'a>(
    cx: &mut Context<'cx>,
    course: &Course<'a>,
    rolling: &Rolling,
    edit: &Edit,
) -> Result<Engaged<'a>> {
    let (key, release) = (course.key, &rolling.release);
    let Some(mut workload) = Workload::look(cx.cluster(), key).await? else {
        return make_anew(cx, course, rolling).await;
    };
    if directives::is_freed(&workload.live) {
        return Ok(Engaged::Over(Report::done("left alone: its reconcile is disabled")));
    }
    if release.stage == Stage::Done && !cx.head().holds.contains_key(key) {
        return Ok(Engaged::Over(course.end(release)));
    }
    let hold = hold(cx, course, &workload, rolling).await?;
    let is_written = cx.scratch.written == Some(edit.digest()) && is_held(key, &workload.live);
    let is_due = !is_written && !release.is_stopped() && release.stage != Stage::Done;
    if is_due && (key.kind() != "StatefulSet" || pod::is_observed(&workload.live)) {
        if write_held(cx, &mut workload, edit).await? {
            cx.scratch.written = Some(edit.digest());
        }
        return Ok(Engaged::Again);
    }
    cx.watch(&Resource::POD, key.namespace(), &pod::selector(&workload.live));
    cx.watch_inventory().await;
    if !pod::is_observed(&workload.live) {
        let look_again_in = Some(Duration::from_millis(200));
        return Ok(Engaged::Over(Report::Wait(Wait { look_again_in, ..Wait::briefly("waiting for its controller") })));
    }
    if std::mem::replace(&mut cx.scratch.batch, release.batch) != release.batch {
        cx.scratch.moves.of_batch.clear();
    }
    if release.stage != Stage::Done {
        workload.renew_hold(&mut cx.scratch.moves).await?;
    }
    workload.batch_size = release.batch_size(&course.rules(), pod::replicas(&workload.live));
    let census = workload.census(hold.min_ready_seconds(&workload.live, edit.manifest())).await?;
    Ok(Engaged::With(Target::Workload(Box::new(workload), hold), census))
}

/// For a workload that is not there. If its rollout has begun, or its pods have outlived it, it is made with the
/// template that it had, and the batches go on from there.
async fn make_anew<'a>(cx: &mut Context<'_>, course: &Course<'_>, rolling: &Rolling) -> Result<Engaged<'a>> {
    let (key, done) = (course.key, Engaged::Over(Report::done("it was not there, so it needs no batches")));
    let Edit::Apply(object) = &course.edit else {
        cx.note(Progress::Hold(key, None));
        return Ok(done);
    };
    let is_under_way = cx.head().holds.contains_key(key) && rolling.release.stage != Stage::Done;
    let has_members = is_under_way
        || !cx.cluster().list_metadata(&Resource::POD, key.namespace(), &pod::selector(&object.body)).await?.is_empty();
    let fits = |before: &&Value| has_members && before.as_workload().selector() == object.body.as_workload().selector();
    let before = course.back.as_ref().and_then(Edit::manifest).filter(fits);
    let mut first = Object::clone(object);
    if let Some(before) = before {
        let body = Arc::make_mut(&mut first.body);
        body.set("spec.template", before.as_workload().template().clone());
        if key.kind() == "StatefulSet" {
            // Otherwise Kubernetes would take the updated members back.
            body.set("spec.updateStrategy", json!({"type": "OnDelete"}));
        }
    } else {
        cx.note(Progress::Hold(key, None));
    }
    cx.dry_runs.remove(key);
    cx.scratch.written = None;
    Ok(match cx.apply(&first).await? {
        Some(refusal) => Engaged::Over(Report::failed(refusal.problems(object))),
        None if before.is_some() => Engaged::Again,
        None => done,
    })
}

/// Stores what the workload had, before anything changes it.
async fn hold(cx: &mut Context<'_>, course: &Course<'_>, workload: &Workload<'_>, rolling: &Rolling) -> Result<Hold> {
    let restarted_by = course.subject.map(|subject| subject.key.clone()).filter(Key::is_request);
    let owned =
        ownership::owned_fields(&workload.live, &cx.destination.manager).filter(|_| course.edit.manifest().is_some());
    let first =
        || Held { hold: Hold::of(course.key, &workload.live, owned), spec: course.spec.clone(), restarted_by: None };
    let mut held = cx.head().holds.get(course.key).cloned().unwrap_or_else(first);
    if course.subject.is_some() {
        (held.spec, held.restarted_by) = (course.spec.clone(), restarted_by);
    }
    cx.note(Progress::Hold(course.key, Some(&held)));
    cx.store(Progress::Release(course.key, rolling)).await.map(|()| held.hold)
}

/// Returns false if the workload had to be held first, and is to be looked at again.
async fn write_held(cx: &mut Context<'_>, workload: &mut Workload<'_>, edit: &Edit) -> Result<bool> {
    let is_held = is_held(workload.key, &workload.live);
    let object = match edit {
        Edit::Stamp(stamp) if is_held && workload.stamp() == stamp.as_deref() => return Ok(true),
        Edit::Stamp(_) if workload.hold_all().await? => return Ok(false),
        Edit::Stamp(stamp) => {
            cx.scratch.moves = Default::default();
            return workload.restamp(stamp.as_deref(), true).await.map(|()| true);
        }
        Edit::Apply(object) => object,
    };
    let (examined, result) =
        cx.destination.dry_run(object, true).await?.ok_or_else(|| Error::refusal("its kind is gone"))?;
    let is_new_template = result.as_workload().template() != workload.live.as_workload().template();
    if is_new_template {
        cx.scratch.moves = Default::default();
        if workload.hold_all().await? {
            return Ok(false);
        }
    }
    let mut manifest = as_held(&object.key, examined.manifest(object), &workload.live);
    // A successor must leave a Deployment's split as it is.
    if is_held && object.key.kind() == "Deployment" && !is_new_template {
        manifest.set("spec.strategy", workload.live.at("spec.strategy").clone());
    }
    let examined = examined.expecting(&workload.live);
    let print = cx.destination.write(&examined, manifest, &cx.queue().approved()).await?;
    cx.note_write(object, print);
    Ok(true)
}

/// Pods that are rolled back would otherwise start with the configuration that has just failed.
pub async fn put_back_followed(cx: &mut Context<'_>, key: &Key) -> Result<()> {
    let (previous, wanted) = (cx.previous(), cx.wanted());
    for old in crate::plan::followed_before(key, &previous, &wanted) {
        if !cx.scratch.done.contains(&old.key) {
            cx.store(Progress::Reverting(old)).await?;
            cx.fence_off(std::slice::from_ref(old)).await?;
            cx.dry_runs.remove(&old.key);
            if let Some(refusal) = cx.apply(old).await? {
                return Err(Error::refusal(&format!("{} cannot be put back: {}", old.key, refusal.words())));
            }
            cx.scratch.done.insert(old.key.clone());
        }
    }
    Ok(())
}

pub async fn lift(cx: &mut Context<'_>, workload: &Workload<'_>, hold: &Hold, edit: &Edit) -> Result<()> {
    workload.lift(hold, edit.manifest()).await?;
    if let Edit::Apply(object) = edit {
        let print = cx
            .destination
            .apply(object, None, &cx.queue().approved())
            .await?
            .map_err(|_| Error::refusal("it was refused once its hold was lifted"))?;
        cx.note_write(object, print);
    }
    cx.note(Progress::Hold(workload.key, None));
    Ok(())
}

pub async fn engage_modules<'a, 'cx: 'a>(cx: &mut Context<'cx>, key: &'a Key, object: &Object) -> Result<Engaged<'a>> {
    let is_written = cx.scratch.written == Some(object.digest);
    let fleet = if is_written { Fleet::look(cx.cluster(), key, object.spec()).await? } else { None };
    let Some(fleet) = fleet else {
        let refusal = cx.apply(object).await?;
        cx.scratch.written = Some(object.digest);
        return Ok(refusal.map_or(Engaged::Again, |refusal| Engaged::Over(Report::failed(refusal.problems(object)))));
    };
    if fleet.is_freed() {
        return Ok(Engaged::Over(Report::done("left alone: its reconcile is disabled")));
    }
    fleet.selector().iter().for_each(|selector| cx.watch(&Resource::POD, key.namespace(), selector));
    let census = fleet.census();
    Ok(Engaged::With(Target::Modules(Box::new(fleet)), census))
}
