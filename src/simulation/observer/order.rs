//! Order: commits open one after another, and each closes only once all that it changed has been healthy.

use super::head::{Head, Wanted, with_pins};
use super::{Observer, Scene, Verdict, require};
use crate::simulation::cast::{is_operation, kind_of};
use crate::simulation::cluster::{Actor, Kind, Write, text};
use crate::simulation::story::Story;

/// Whether a queue may go from one commit to a later one with no turn for those between.
fn is_next(story: &Story, from: usize, to: usize) -> bool {
    let is_idle = |it: &usize| story.commits[*it].tree == story.commits[from].tree;
    from == to || story.between(from, to).is_some_and(|line| line.iter().all(is_idle))
}

impl Observer {
    pub(super) fn see_head(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let Some(object) = &write.after else { return Ok(()) };
        let new = Head::read(object, scene.story);
        self.is_restore_unnoticed = write.by == Actor::Other;
        if self.is_restore_unnoticed {
            self.had_last = self.head.applied;
            self.records.forget_unrecorded();
            self.members.settled.clear();
            self.objects.values_mut().for_each(|known| known.may_be_forgotten = true);
            self.head = Head { unfinished: vec!["restored"], ..new };
            return Ok(());
        }
        let grants = self.records.take_up(&new.interventions)?;
        let has_jumped = grants.iter().any(|it| it["action"] == "resume" && it["rev"].is_string());
        for grant in &grants {
            scene.journal.say(format!("{} is granted", text(&grant["reason"])));
            self.granted.push(text(&grant["action"]).into());
            self.excuse_work(grant);
            self.members.approvals += usize::from(grant["action"] == "approve");
        }
        scene.journal.reach_if(has_jumped, "the queue jumps");
        scene
            .journal
            .reach_if(new.holder != self.head.holder && self.head.open.is_some(), "a successor takes over in a commit");
        if new.applied != self.head.applied || new.open != self.head.open {
            let number = |commit: Option<usize>| commit.map_or("none".into(), |it| format!("#{it}"));
            scene.journal.say(format!("head: applied {}, open {}", number(new.applied), number(new.open)));
            if !has_jumped {
                self.check_step(&new, scene)?;
            }
            if new.applied != self.head.applied && !has_jumped && self.had_last.is_none() {
                let is_known = |name: &String| self.objects.get(name).is_some_and(|known| !known.may_be_forgotten);
                let closed =
                    new.previous(scene.story).into_iter().filter(|(name, item)| item.is_some() && is_known(name));
                self.members.settled.extend(closed.map(|(name, _)| name));
            }
            (self.granted, self.moved_up) = Default::default();
        }
        if !has_jumped {
            self.check_pins(&new, &grants, scene)?;
        }
        if !new.holds_db {
            self.let_db_go();
        }
        let is_back = new.applied >= self.had_last && new.unfinished.is_empty();
        self.had_last = self.had_last.filter(|_| !has_jumped && !is_back);
        self.head = new;
        Ok(())
    }

    fn check_step(&self, new: &Head, scene: &mut Scene) -> Verdict {
        let (old, story) = (&self.head, scene.story);
        let is_removed = |commit: usize| story.ancestry(story.tip()).all(|it| it != commit);
        let has_closed = |open: usize| new.applied.is_some_and(|applied| is_next(story, open, applied));
        if let Some(open) = old.open.filter(|open| !has_closed(*open)) {
            require(is_removed(open), || format!("order: #{open} is given up unasked"))?;
            scene.journal.reach("a force-push removes the open commit");
        }
        // One that has nothing to write opens and closes between two stores.
        let from = old.open.filter(|open| has_closed(*open)).or(old.applied);
        if let Some((from, applied)) = from.zip(new.applied) {
            require(is_next(story, from, applied), || format!("order: #{applied} is applied right after #{from}"))?;
        }
        if let Some((applied, open)) = new.applied.zip(new.open) {
            require(is_next(story, applied, open), || format!("order: #{open} opens right after #{applied}"))?;
        }
        if new.applied != old.applied || (old.open.is_some() && old.open == new.applied) {
            scene.journal.reach_if(self.is_webhook_down, "a commit is applied while a repair fails");
            let wanted = with_pins(story, new.applied, &new.pins_before);
            self.check_closed(&wanted)?;
            self.check_reloaded(&wanted)?;
        }
        Ok(())
    }

    fn check_closed(&self, wanted: &Wanted) -> Verdict {
        if self.had_last.is_some() {
            return Ok(());
        }
        self.check_landed(wanted)?;
        for name in wanted.keys().filter(|name| is_operation(name) && wanted[*name].is_some()) {
            require(self.is_finished(name), || format!("order: a commit closes, and {name} has not succeeded"))?;
        }
        let is_left = |name: &&String| !wanted.contains_key(*name) && self.objects[*name].is_applied();
        match self.objects.keys().filter(|name| !is_operation(name)).find(is_left) {
            Some(name) => Err(format!("order: a commit closes, and {name} is not pruned")),
            None => Ok(()),
        }
    }

    /// Each lasting object was written as it is wanted, and has been healthy so.
    pub(super) fn check_landed(&self, wanted: &Wanted) -> Verdict {
        let lasting = wanted.iter().filter(|(name, _)| !matches!(kind_of(name), Some(Kind::OpsRequest | Kind::Job)));
        for (name, item) in lasting.filter_map(|(name, item)| Some((name, (*item)?))) {
            // The end has to show that drift repair has seen to it.
            if self.objects.get(name).is_some_and(|known| known.may_be_forgotten) {
                continue;
            }
            let known = self.objects.get(name).filter(|known| known.stamp == Some(item.stamp));
            let known =
                known.ok_or_else(|| format!("order: the queue goes on, and {name} is not at {}", item.stamp))?;
            require(known.was_healthy, || format!("order: the queue goes on, and {name} has not been healthy"))?;
        }
        Ok(())
    }
}
