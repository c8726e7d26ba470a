//! Rules C and I: a later commit's content comes early only for a reason that the manual gives.

use super::head::{Head, Pin, Pins, Wanted, object_of};
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cast::{is_operation, kind_of};
use crate::simulation::cluster::{Kind, text};
use crate::simulation::manifests::{FOLLOWED, volume_size};
use crate::simulation::story::Story;
use serde_json::Value;

impl Observer {
    pub(super) fn check_pins(&mut self, new: &Head, grants: &[Value], scene: &mut Scene) -> Verdict {
        for (commit, cause) in &new.moves {
            if self.moved_up.insert(*commit) {
                self.work.values_mut().for_each(|run| run.got_a_fix = true);
                scene.journal.say(format!("#{commit} moves up: {cause}"));
                scene.journal.reach(match &**cause {
                    "Correction" => "a correction moves up",
                    "Revert" => "a revert moves up",
                    "Trailer" => "a trailer moves up",
                    _ => "an expedited commit moves up",
                });
            }
        }

        let grant = |action: &str| grants.iter().find(|it| it["action"] == action);
        for (name, pin) in new.pins.iter().filter(|(name, pin)| self.head.pins.get(*name) != Some(pin)) {
            scene.journal.say(format!("{name} is pinned: {pin:?}"));
            scene.journal.reach_if(name != object_of(name), "a file is pinned");
            match (pin.until, new.open, grant("expedite")) {
                (None, ..) => require(grant("skip").is_some(), || format!("{name} is skipped unasked"))?,
                (Some(fix), Some(open), expedite) => {
                    self.check_move(object_of(name), (open, fix), expedite, scene.story)?
                }
                _ => return Err(format!("{name} is pinned with no commit open")),
            }
        }
        Ok(())
    }

    fn check_move(&self, name: &str, (open, fix): (usize, usize), expedite: Option<&Value>, story: &Story) -> Verdict {
        let between = story.between(open, fix).ok_or_else(|| format!("order: #{fix} is not behind #{open}"))?;
        let changes = |commit: &usize| story.changes(*commit);
        let earlier: Vec<_> = self.pins_at(open).into_iter().filter(|(pinned, _)| object_of(pinned) == name).collect();
        if let Some(expedite) = expedite.filter(|it| it["rev"].as_str().is_some_and(|rev| story.number(rev) == fix)) {
            let has_moved =
                |commit: &usize| earlier.iter().any(|(_, pin)| pin.until.is_none_or(|until| until >= *commit));
            let carried = between.iter().find(|it| changes(it).iter().any(|it| it == name) && !has_moved(it));
            return require(carried.is_none() || expedite["withEarlier"] == true, || {
                format!("rule I: #{fix} takes {carried:?} along")
            });
        }
        if story.commits[fix].fixes.is_some_and(|it| it == open || self.moved_up.contains(&it)) {
            return Ok(());
        }
        let before = Head { open: Some(open), pins: self.pins_at(open), ..Head::default() }.wanted(story);
        // A workload that a skip has left alone follows nothing.
        let is_followed = story.style.has_second_day && name == FOLLOWED && matches!(before.get("db"), Some(Some(_)));
        let moves_pods =
            (is_followed && story.commits[fix].tree.contains_key(name)) || kind_of(name).is_some_and(Kind::is_workload);
        // What `db` follows may be what is wrong with it. And its volumes may be too small, which is no item's flaw.
        let name = if story.style.has_second_day
            && name == FOLLOWED
            && before.get("db").copied().flatten().is_some_and(|it| it.flaw.is_some())
        {
            "db"
        } else {
            name
        };
        let is_flawed = before.get(name).copied().flatten().is_some_and(|item| item.flaw.is_some())
            || (story.style.has_second_day && [FOLLOWED, "db"].contains(&name) && self.may_shrink(&before));
        // A volume that grows only at a restart takes longer than the impatient wait, and another size may correct that.
        let resizes = [FOLLOWED, "db"].contains(&name) && changes(&fix).iter().any(|it| it == "db");
        let may_be_late = story.style.remounts && story.style.is_impatient && resizes;
        // Work can fail with no flaw, as when a person cancels it. And what is dropped can be refused an approval.
        let may_fail = is_operation(name) || name == "hook" || !before.contains_key(name) || self.was_granted("cancel");
        // A reload that has failed, if only by a lost command, speaks against the configuration.
        let last_problem = self.records.chain.values().rev().map(|it| &it["problems"][0]).find(|it| !it.is_null());
        let was_not_loaded =
            name == FOLLOWED && last_problem.is_some_and(|it| text(&it["message"]).starts_with("reconfigure"));
        require(is_flawed || may_be_late || may_fail || was_not_loaded, || {
            format!("rule C: #{fix} moves up for {name}, of which nothing is shown to be wrong")
        })?;
        let is_new = |name: &String| is_operation(name) && !before.contains_key(name);
        let adds_operation = |commit: &&usize| {
            changes(commit).iter().any(|it| is_new(it) && story.commits[**commit].tree.contains_key(it))
        };
        let passed = between.iter().find(adds_operation).filter(|_| moves_pods);
        require(passed.is_none(), || format!("order: {name} of #{fix} passes the operation of {passed:?}"))
    }

    pub(super) fn may_shrink(&self, wanted: &Wanted) -> bool {
        wanted.get("db").copied().flatten().is_some_and(|it| volume_size(it) < self.second_day.largest)
    }

    /// The pins that are left once this commit has opened.
    fn pins_at(&self, open: usize) -> Pins {
        let lasts = |(_, pin): &(String, Pin)| pin.until.is_none_or(|until| until > open);
        self.head.pins.clone().into_iter().filter(lasts).collect()
    }
}
