//! Checked first, and no surprise deletes: each write of an object from Git has the open commit's warrant.

use super::head::{Content, Wanted};
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cast::Flaw;
use crate::simulation::cluster::{Actor, Kind, Write, is_terminating, text};
use crate::simulation::manifests::read_version;
use serde_json::Value;

#[derive(Default)]
pub struct Known {
    /// As lockstep last wrote it. `None` once it is pruned.
    pub stamp: Option<usize>,
    pub was_healthy: bool,
    /// A late write has made it, which the manual allows if it is pruned again.
    is_stray: bool,
    is_gone: bool,
    /// A ledger that was restored since may not know of it.
    pub may_be_forgotten: bool,
}

impl Known {
    pub fn is_applied(&self) -> bool {
        self.stamp.is_some() && !self.is_stray && !self.is_gone && !self.may_be_forgotten
    }
}

pub fn stamp_of(object: &Value) -> usize {
    read_version(text(&object["metadata"]["annotations"]["version"])).unwrap().1.stamp
}

fn is_healthy(kind: Kind, object: &Value) -> bool {
    let condition = &object["status"]["conditions"][0];
    let is_ready = condition["type"] == "Ready" && condition["status"] == "True";
    match kind {
        Kind::Database => is_ready && condition["observedGeneration"] == object["metadata"]["generation"],
        Kind::Claim => object["status"]["phase"] == "Bound",
        kind => !kind.is_workload(),
    }
}

impl Observer {
    pub(super) fn see_object(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let (name, live) = (&write.name, write.after.as_ref().filter(|it| !is_terminating(it)));
        if let Actor::Daemon { number, is_late, .. } = write.by {
            let (stamp, old) = (live.map(|it| stamp_of(it)), self.objects.get(name).and_then(|known| known.stamp));
            let is_stray = is_late && write.before.is_none();
            if stamp != old || is_stray {
                let what = stamp.map_or(format!("deletes {name}"), |stamp| format!("writes {name}={stamp}"));
                scene.journal.say(format!("daemon {number} {what}{}", if is_late { ", late" } else { "" }));
                match stamp {
                    _ if is_stray => {}
                    Some(stamp) => self.check_write(write, stamp, scene)?,
                    None => self.check_deletion(write, scene)?,
                }
                self.objects.insert(name.clone(), Known { stamp, is_stray, ..Known::default() });
                self.begin_rollout(write, scene.story)?;
            } else if write.kind == Kind::ConfigMap
                && live.map(|it| &it["data"]) != write.before.as_ref().map(|it| &it["data"])
            {
                scene.journal.say(format!("daemon {number} repairs {name}"));
                scene.journal.reach("drift is repaired");
                scene.journal.reach_if(self.is_git_away, "drift is repaired while Git is away");
            }
            self.note_strategy(write, scene);
        }
        if let Some(known) = self.objects.get_mut(name) {
            known.was_healthy |= live.is_some_and(|it| is_healthy(write.kind, it));
            known.is_gone = live.is_none();
        }
        self.note_ready_members(name);
        Ok(())
    }

    fn check_write(&self, write: &Write, stamp: usize, scene: &mut Scene) -> Verdict {
        let (name, wanted, previous) = (&write.name, self.head.wanted(scene.story), self.head.previous(scene.story));
        let has_it = |tree: &Wanted| tree.get(name).copied().flatten().is_some_and(|it| it.stamp == stamp);
        // What is expedited does not wait for a file that does not parse.
        let pinned = self
            .head
            .pins
            .get(name)
            .filter(|pin| self.head.is_urgent && matches!(pin.content, Content::From(from) if from >= stamp));
        if !(has_it(&wanted) || pinned.is_some()) || self.head.open.is_none() {
            scene.journal.reach_if(write.kind.is_workload(), "a rollout goes back");
            return require(has_it(&previous), || {
                format!("order: {name}={stamp} is neither the open commit's nor the applied one's")
            });
        }
        if let Some(last) = self.had_last.filter(|last| Some(*last) >= self.head.open) {
            let is_as_last = scene.story.commits[last].tree.get(name).is_some_and(|it| it.stamp == stamp);
            require(is_as_last, || format!("once: a restored ledger takes {name} back to {stamp}"))?;
        }
        if has_it(&previous) { Ok(()) } else { self.check_checked(scene) }
    }

    pub(super) fn check_checked(&self, scene: &Scene) -> Verdict {
        let is_refused = |flaw| matches!(flaw, Some(Flaw::Unparsable | Flaw::Invalid)) && !self.head.is_urgent;
        match self.head.wanted(scene.story).into_iter().find(|(_, item)| item.is_some_and(|it| is_refused(it.flaw))) {
            Some((name, _)) => Err(format!("checked first: it writes although {name} cannot pass the checks")),
            None => Ok(()),
        }
    }

    fn check_deletion(&self, write: &Write, scene: &mut Scene) -> Verdict {
        let name = &write.name;
        // A hook is made anew for each run.
        if write.kind == Kind::Job {
            return Ok(());
        }
        require(!self.head.wanted(scene.story).contains_key(name), || {
            format!("no surprise deletes: Git still has {name}")
        })?;
        // Until its operator has been at work, a Database has no claim.
        let has_data = write.before.as_ref().is_some_and(|it| it["status"]["conditions"][0]["status"] == "True");
        if write.kind == Kind::Claim || (write.kind == Kind::Database && has_data) {
            require(self.was_granted("approve"), || {
                format!("no surprise deletes: nobody has approved that {name} goes")
            })?;
            scene.journal.reach("a deletion of data is approved");
        }
        if self.objects.get(name).is_some_and(|it| it.is_stray) { Ok(()) } else { self.check_checked(scene) }
    }
}
