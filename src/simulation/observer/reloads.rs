//! A commit closes only once each member that runs has read the configuration that it wants.

use super::head::Wanted;
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cluster::{Actor, PROCESS, Write, is_terminating, text};
use crate::simulation::manifests::{FOLLOWED, read_version};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Reloads {
    /// The stamp of what each member has read, if there was a file.
    loaded: BTreeMap<String, Option<usize>>,
}

impl Reloads {
    /// Returns whether the write is a reload, or lockstep's nudge for one, which leave the pod as it is otherwise.
    pub(super) fn see_pod(&mut self, write: &Write, scene: &mut Scene) -> bool {
        let Some(pod) = write.after.as_ref().filter(|it| it[PROCESS].is_object() && !is_terminating(it)) else {
            self.loaded.remove(&write.name);
            return false;
        };
        let stamp = read_version(text(&pod[PROCESS]["loaded"])).map(|(_, item)| item.stamp);
        let before = self.loaded.insert(write.name.clone(), stamp);
        let is_reload = write.before.as_ref().is_some_and(|it| it[PROCESS]["reloads"] != pod[PROCESS]["reloads"]);
        if is_reload {
            scene.journal.say(format!("{} reloads {stamp:?}", write.name));
            scene.journal.reach(if before == Some(stamp) { "a reload is repeated" } else { "a member reloads" });
        }
        is_reload || matches!(write.by, Actor::Daemon { .. })
    }
}

impl Observer {
    pub(super) fn check_reloaded(&self, wanted: &Wanted) -> Verdict {
        let is_forgotten = self.objects.get(FOLLOWED).is_some_and(|it| it.may_be_forgotten);
        let wanted = match wanted.get(FOLLOWED) {
            _ if self.had_last.is_some() || matches!(wanted.get("db"), Some(None)) => return Ok(()),
            Some(Some(item)) => Some(item.stamp),
            None if !is_forgotten => None,
            _ => return Ok(()),
        };
        self.reloads.loaded.iter().try_for_each(|(member, stamp)| {
            require(*stamp == wanted, || format!("{member} has read {stamp:?} of {FOLLOWED}, and not {wanted:?}"))
        })
    }
}
