//! A slot runs once and alone, a rollout follows a backup, and a volume grows with no loss of a pod or a claim.

use super::members::is_held;
use super::objects::stamp_of;
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cast::Item;
use crate::simulation::cluster::{
    Actor, Cluster, Kind, Write, gibibytes, is_terminating, items, requested, resize_pending_since, text,
};
use crate::simulation::manifests::{BACKUP, MEMBERS, SCHEDULES, read_version, volume_size};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct SecondDay {
    /// The names of the requests that schedules have run, which tell their slots.
    slots: BTreeSet<String>,
    /// What each pod of work on `db` is for, while it runs.
    working: BTreeMap<String, String>,
    /// One has succeeded since `db` was last let go.
    has_backup: bool,
    /// It has had a new template since then.
    is_moving: bool,
    /// The largest size that a claim was asked for.
    pub largest: i64,
    /// The claims that grow only once their members restart.
    pending: BTreeSet<String>,
    /// `db` as it was deleted, until it is there again.
    deleted: Option<Arc<Value>>,
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a str {
    items(&pod["spec"]["containers"][0]["env"]).iter().find(|it| it["name"] == name).map_or("", |it| text(&it["value"]))
}

pub fn is_second_day_work(name: &str) -> bool {
    SCHEDULES.contains(&name) || name == BACKUP
}

impl SecondDay {
    fn scheduled(&self) -> Option<&String> {
        self.working.values().find(|it| SCHEDULES.contains(&it.as_str()))
    }
}

impl Observer {
    pub(super) fn see_second_day_pod(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let (day, pod) = (&mut self.second_day, write.after.as_ref().or(write.before.as_ref()).unwrap());
        if write.name.starts_with("db-") && matches!(write.by, Actor::Daemon { is_late: false, .. }) {
            require(day.scheduled().is_none(), || format!("{} is taken down during a scheduled run", write.name))?;
            let is_pending = day.pending.contains(&format!("volume-{}", write.name));
            scene.journal.reach_if(is_pending && !day.is_moving, "a member restarts for its volume");
        }
        let Some((name, _)) = read_version(variable(pod, "text")).filter(|(name, _)| *name != "hook") else {
            return Ok(());
        };
        day.has_backup |= name == BACKUP && pod["status"]["phase"] == "Succeeded";
        if write.after.is_none() || is_terminating(pod) || pod["status"]["phase"] != "Running" {
            day.working.remove(&write.name);
        } else if !day.working.contains_key(&write.name) {
            let is_scheduled = SCHEDULES.contains(&name);
            let rival = if is_scheduled { day.working.values().next() } else { day.scheduled() };
            require(rival.is_none(), || format!("{name} runs beside {}", rival.unwrap()))?;
            day.working.insert(write.name.clone(), name.into());
            let slot = variable(pod, "KB_OPS_NAME");
            require(!is_scheduled || day.slots.insert(slot.into()), || format!("once: {slot} runs again"))?;
            scene.journal.reach_if(is_scheduled, "a slot runs");
            scene.journal.reach_if(is_scheduled && self.records.status["phase"] == "Waiting", "a slot runs at a gate");
            scene.journal.reach_if(is_scheduled && self.is_git_away, "a slot runs while Git is away");
        }
        Ok(())
    }

    pub(super) fn see_volume(&mut self, write: &Write) -> Verdict {
        let is_grown =
            write.after.as_ref().is_some_and(|it| requested(it) >= gibibytes(&it["status"]["capacity"]["storage"]));
        match write.after.as_ref().and_then(|it| resize_pending_since(it)) {
            Some(_) => self.second_day.pending.insert(write.name.clone()),
            None => self.second_day.pending.remove(&write.name),
        };
        self.second_day.largest = write.after.iter().map(|it| requested(it)).fold(self.second_day.largest, i64::max);
        require(is_grown, || format!("no surprise deletes: {} is deleted or shrunk", write.name))
    }

    /// Returns whether the write is part of making `db` again, and so none of a commit's own.
    pub(super) fn see_db(&mut self, write: &Write, scene: &mut Scene) -> Result<bool, String> {
        let day = &mut self.second_day;
        match (&write.before, &write.after) {
            (Some(old), Some(new)) if is_terminating(new) => {
                require(new["metadata"]["finalizers"][0] == "orphan", || "db is deleted with its pods".into())?;
                day.deleted.get_or_insert(old.clone());
                scene.journal.say("db is deleted without its pods");
                Ok(true)
            }
            (_, None) => Ok(day.deleted.is_some()),
            (None, Some(new)) if let Some(old) = day.deleted.take() => {
                let is_same =
                    ["template", "replicas", "updateStrategy"].iter().all(|it| old["spec"][it] == new["spec"][it]);
                scene.journal.reach("a StatefulSet is made again with larger volumes");
                require(is_same, || "db comes back changed, so its pods may restart".into()).map(|()| true)
            }
            (Some(old), Some(new)) => {
                let is_upgrade = self.members.settled.contains("db")
                    && stamp_of(old) != stamp_of(new)
                    && self
                        .head
                        .previous(scene.story)
                        .get("db")
                        .copied()
                        .flatten()
                        .is_some_and(|it| it.stamp != stamp_of(new));
                if is_upgrade && scene.story.style.has_batches && !day.is_moving {
                    require(day.has_backup, || "db is rolled out with no backup".into())?;
                    scene.journal.reach("a backup comes before a rollout");
                }
                let is_restart = stamp_of(old) == stamp_of(new) && old["spec"]["template"] != new["spec"]["template"];
                scene.journal.reach_if(is_restart, "a change of configuration restarts members");
                require(
                    !is_restart
                        || !scene.story.style.has_batches
                        || is_held(new)
                        || !self.members.settled.contains("db"),
                    || "rule F: db restarts for its configuration, and Kubernetes is left to roll it".into(),
                )?;
                day.is_moving |= old["spec"]["template"] != new["spec"]["template"];
                Ok(false)
            }
            (None, Some(_)) => Ok(false),
        }
    }

    /// For when the head no longer holds `db`.
    pub(super) fn let_db_go(&mut self) {
        if std::mem::take(&mut self.second_day.is_moving) {
            self.second_day.has_backup = false;
        }
    }

    pub(super) fn check_second_day(&self, cluster: &Cluster, db: Item) -> Verdict {
        let set = cluster.get(Kind::StatefulSet, "db").ok_or("db is missing")?;
        require(requested(&set["spec"]["volumeClaimTemplates"][0]) >= volume_size(db), || {
            "db's template is too small".into()
        })?;
        for ordinal in 0..MEMBERS {
            let claim = cluster.get(Kind::Claim, &format!("volume-db-{ordinal}")).unwrap_or_default();
            require(gibibytes(&claim["status"]["capacity"]["storage"]) >= volume_size(db), || {
                format!("claim {ordinal} is too small")
            })?;
            let pod = cluster.get(Kind::Pod, &format!("db-{ordinal}")).unwrap_or_default();
            let digest = |it: &Value| it["metadata"]["annotations"]["lockstep.dev/config-digest"].clone();
            require(digest(&pod) == digest(&set["spec"]["template"]), || {
                format!("db-{ordinal} has another configuration")
            })?;
        }
        let has_run = |name: &&str| self.second_day.slots.iter().any(|slot| slot.starts_with(name));
        require(SCHEDULES.iter().all(has_run), || "a schedule has never run".into())
    }
}
