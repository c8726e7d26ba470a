//! Holds a workload for a rollout, writes its new template, and lets it go.

use super::rollout::{Course, Edit, Engaged, Target};
use super::{Flow, Scratch, Wait};
use crate::cluster::{Cluster, Error, Resource, ownership, pod};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::Json;
use crate::ledger::{Held, Rolling};
use crate::object::Key;
use crate::rollout::{self, Hold, Stage, Workload};
use std::time::Duration;

impl Worker {
    pub(super) async fn engage_workload<'a>(
        &mut self,
        cluster: &'a Cluster,
        course: &Course<'a>,
        rolling: &Rolling,
        edit: &Edit,
        scratch: &mut Scratch,
    ) -> Result<Engaged<'a>> {
        let (key, release) = (course.key, &rolling.release);
        let Some(mut workload) = Workload::look(cluster, key).await? else {
            return self.roll_nothing(course).await.map(Engaged::Over);
        };
        if crate::directives::is_freed(&workload.live) {
            return Ok(Engaged::Over(Flow::done("left alone: its reconcile is disabled")));
        }
        if release.stage == Stage::Done && !self.ledger.head.holds.contains_key(key) {
            return Ok(Engaged::Over(course.end(release)));
        }
        let hold = self.hold(course, &workload, rolling).await?;
        let is_written = scratch.written == Some(edit.digest()) && rollout::is_held(key, &workload.live);
        let is_due = !is_written && !release.is_stopped() && release.stage != Stage::Done;
        if is_due && (key.kind() != "StatefulSet" || pod::is_observed(&workload.live)) {
            if self.write_held(&mut workload, edit, scratch).await? {
                scratch.written = Some(edit.digest());
            }
            return Ok(Engaged::Again);
        }
        self.watch(scratch, &Resource::POD, key.namespace(), &pod::selector(&workload.live));
        self.watch_inventory().await;
        if !pod::is_observed(&workload.live) {
            let look_again_in = Some(Duration::from_millis(200));
            return Ok(Engaged::Over(Flow::Wait(Wait {
                look_again_in,
                ..Wait::briefly("waiting for its controller")
            })));
        }
        if std::mem::replace(&mut scratch.batch, release.batch) != release.batch {
            scratch.moves.of_batch.clear();
        }
        if release.stage != Stage::Done {
            workload.renew_hold(&mut scratch.moves).await?;
        }
        let census = workload.census(hold.min_ready_seconds(&workload.live, edit.manifest())).await?;
        Ok(Engaged::With(Target::Workload(Box::new(workload), hold), census))
    }

    /// A workload that is not there has no pods to spare.
    async fn roll_nothing(&mut self, course: &Course<'_>) -> Result<Flow> {
        self.ledger.head.holds.remove(course.key);
        if let Edit::Apply(object) = &course.edit
            && let Some(refusal) = self.apply_one(object).await?
        {
            return Ok(refusal);
        }
        Ok(Flow::done("it was not there, so it needs no batches"))
    }

    /// Stores what the workload had, before anything changes it.
    async fn hold(&mut self, course: &Course<'_>, workload: &Workload<'_>, rolling: &Rolling) -> Result<Hold> {
        let restarted_by = course.subject.map(|subject| subject.key.clone()).filter(Key::is_request);
        let owned =
            ownership::owned_fields(&workload.live, &self.scope.manager).filter(|_| course.edit.manifest().is_some());
        let first = || Held {
            hold: Hold::of(course.key, &workload.live, owned),
            spec: course.spec.clone(),
            restarted_by: None,
        };
        let held = self.ledger.head.holds.entry(course.key.clone()).or_insert_with(first);
        if course.subject.is_some() {
            (held.spec, held.restarted_by) = (course.spec.clone(), restarted_by);
        }
        let hold = held.hold.clone();
        self.store_release(course.key, rolling).await.map(|()| hold)
    }

    /// Returns false if the workload had to be held first, and is to be looked at again.
    async fn write_held(&mut self, workload: &mut Workload<'_>, edit: &Edit, scratch: &mut Scratch) -> Result<bool> {
        let is_held = rollout::is_held(workload.key, &workload.live);
        let object = match edit {
            Edit::Stamp(stamp) if is_held && workload.stamp() == stamp.as_deref() => return Ok(true),
            Edit::Stamp(_) if workload.hold_all().await? => return Ok(false),
            Edit::Stamp(stamp) => {
                scratch.moves = Default::default();
                return Ok(workload.restamp(stamp.as_deref(), true).await.map(|()| true)?);
            }
            Edit::Apply(object) => object,
        };
        let (examined, result) =
            self.scope.dry_run(object, true).await?.ok_or_else(|| Error::refusal("its kind is gone"))?;
        let is_new_template = result.at("spec.template") != workload.live.at("spec.template");
        if is_new_template {
            scratch.moves = Default::default();
            if workload.hold_all().await? {
                return Ok(false);
            }
        }
        let mut manifest = rollout::as_held(&object.key, examined.manifest(object), &workload.live);
        // A successor must leave a Deployment's split as it is.
        if is_held && object.key.kind() == "Deployment" && !is_new_template {
            manifest.set("spec.strategy", workload.live.at("spec.strategy").clone());
        }
        let examined = examined.expecting(&workload.live);
        let print = self.scope.write(&examined, manifest, &self.approved()).await?;
        self.note_write(object, print);
        Ok(true)
    }

    pub(super) async fn lift(&mut self, workload: &Workload<'_>, hold: &Hold, edit: &Edit) -> Result<()> {
        workload.lift(hold, edit.manifest()).await?;
        if let Edit::Apply(object) = edit {
            let print = self
                .scope
                .apply(object, None, &self.approved())
                .await?
                .map_err(|_| Error::refusal("it was refused once its hold was lifted"))?;
            self.note_write(object, print);
        }
        self.ledger.head.holds.remove(workload.key);
        self.drift.look_at(workload.key);
        Ok(())
    }
}
