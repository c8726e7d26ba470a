//! Once: an operation runs in its commit's turn, and again only for a person or, after a failure, for a fix.

use super::{Observer, Scene, Verdict, require};
use crate::simulation::cast::Item;
use crate::simulation::cluster::{Write, items, text};
use crate::simulation::manifests::read_version;
use serde_json::Value;

pub struct Run {
    item: Item,
    commit: Option<usize>,
    /// Since it began, a person has had it stopped or repeated.
    is_excused: bool,
    /// Since it began, a later commit has moved up.
    pub got_a_fix: bool,
}

impl Observer {
    pub(super) fn excuse_work(&mut self, grant: &Value) {
        let repeats = matches!(text(&grant["action"]), "retry" | "cancel") || grant["operations"] == "Run";
        for (name, run) in &mut self.work {
            run.is_excused |= repeats || (name == "hook" && grant["rev"].is_string());
        }
    }

    /// The model has a pod for a Job's work, and an Event for a command.
    pub(super) fn see_work(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let Some(object) = write.after.as_ref().filter(|_| write.before.is_none()) else { return Ok(()) };
        let variable = items(&object["spec"]["containers"][0]["env"]).iter().find(|it| it["name"] == "text");
        let Some((name, item)) = read_version(text(variable.map_or(&object["command"], |it| &it["value"]))) else {
            return Ok(());
        };
        scene.journal.say(format!("{name}={} runs", item.stamp));
        if super::second_day::is_second_day_work(name) {
            return Ok(());
        }
        let (wanted, commit) = (self.head.wanted(scene.story), self.head.open);
        let last = self.work.insert(name.into(), Run { item, commit, is_excused: false, got_a_fix: false });
        if name == "hook" {
            let is_repeated = last
                .is_some_and(|last| (last.item, last.commit) == (item, commit) && !last.is_excused && !last.got_a_fix);
            return require(!is_repeated || self.head.open == self.head.applied, || {
                "once: the hook runs twice in a commit".into()
            });
        }
        // A Job may get its pod just after a force-push or a fix has given it up.
        let is_due = commit.is_some() && wanted.contains_key(name);
        require(is_due || self.head.unfinished.contains(&"operations"), || {
            format!("order: {name} runs outside its commit")
        })?;
        if let Some(last) = last {
            scene.journal.reach("an operation runs again");
            let is_fixed = last.item.flaw.is_some() && (last.got_a_fix || last.item != item);
            return require(last.is_excused || is_fixed, || format!("once: {name} runs again unasked"));
        }
        if self.head.is_urgent || !is_due {
            Ok(())
        } else {
            self.check_checked(scene).and_then(|()| self.check_landed(&wanted))
        }
    }

    pub(super) fn is_finished(&self, operation: &str) -> bool {
        self.work.get(operation).is_some_and(|run| run.item.flaw.is_none()) || self.is_given_up(operation)
    }

    pub(super) fn is_given_up(&self, operation: &str) -> bool {
        self.records.given_up.contains(operation)
    }

    /// The memory of operations may call one skipped only once a person has asked for some such thing.
    pub(super) fn see_memory(&mut self, write: &Write) -> Verdict {
        let Some(memory) = write.after.as_ref().map(|it| &it["spec"]["operation"]) else { return Ok(()) };
        if memory["state"] == "Skipped" && write.by != crate::simulation::cluster::Actor::Other {
            require(self.records.may_skip, || format!("once: {} is skipped unasked", memory["name"]))?;
            self.records.given_up.insert(text(&memory["name"]).into());
        }
        Ok(())
    }

    pub(super) fn has_run(&self, operation: &str) -> bool {
        self.work.contains_key(operation)
    }
}
