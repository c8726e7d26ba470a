//! Hands a person's requests to the queue.

use super::branch::promotion;
use super::{Core, Result};
use crate::api::{Fate, Intervention, MoveCause, OnTheWay, Request, Verb};
use crate::model::{CommitId, Key};
use crate::queue::{Act, Event, Jump, Skip};
use crate::simulation::GIT_SYNC;
use crate::simulation::cluster::Kind;
use crate::state::{Pins, Until};
use serde::Deserialize;

type Answer = std::result::Result<Act, String>;

impl Core {
    /// Returns whether there was one.
    pub(super) fn take_request(&mut self) -> Result<bool> {
        let sync = self.world.cluster.get(Kind::GitSync, GIT_SYNC).unwrap();
        let mut waiting = sync["status"]["requests"].as_object().into_iter().flatten();
        let Some((id, request)) = waiting.find(|(id, _)| !self.queue.head().handled.contains(id)) else {
            return Ok(false);
        };
        let request = Request::deserialize(request).unwrap();
        let act = match self.queue.consider(&request) {
            Ok(()) => self.prepare(&request.intervention)?,
            Err(objection) => Err(objection),
        };
        self.tell(Event::Asked(id.clone(), request.intervention, act));
        Ok(true)
    }

    fn prepare(&mut self, intervention: &Intervention) -> Result<Answer> {
        let rev = intervention.rev.as_ref().map(|rev| self.id(self.story().number(rev)));
        if matches!(intervention.action, Verb::Approve | Verb::Expedite) && !self.queue.is_blocked() {
            self.plan();
        }
        Ok(match (intervention.action, rev) {
            (Verb::Resume, Some(rev)) => self.jump(rev, intervention.operations)?,
            (Verb::Expedite, Some(rev)) => self.expedite(rev),
            (Verb::Skip, _) => Ok(self.skip()?),
            (Verb::Approve, _) => Ok(Act::Approve),
            (Verb::Retry, _) => Ok(Act::Retry),
            (Verb::Cancel, _) => Ok(Act::Cancel),
            (Verb::Suspend, _) => Ok(Act::Suspend),
            _ => Ok(Act::Resume),
        })
    }

    fn jump(&mut self, target: CommitId, choice: Option<OnTheWay>) -> Result<Answer> {
        if !self.is_on_branch(target) {
            return Ok(Err("the branch has no such commit".into()));
        }
        let requests: Vec<_> = self.unfinished(target).into_iter().map(|key| (key, target)).collect();
        for (key, _) in requests.iter().filter(|_| choice == Some(OnTheWay::Skip)) {
            self.remember(key, Fate::Skipped)?;
        }
        let is_applied_kept = self.queue.head().applied.is_some_and(|it| self.is_on_branch(it));
        Ok(Ok(Act::Jump(Jump { target: self.commit(target), is_vetted: false, requests, choice, is_applied_kept })))
    }

    fn expedite(&self, rev: CommitId) -> Answer {
        let later = self.later();
        let is_sound =
            |index: &usize| !self.queue.is_blocked() && later[*index].delta.files.values().all(|it| !it.is_broken);
        let found = later.iter().position(|it| it.commit.id == rev).filter(is_sound).zip(self.queue.situation());
        let (index, situation) = found.ok_or("it is not waiting, or cannot be read")?;
        let lift =
            Some(situation.whole(&later, index, true)).filter(|it| !it.is_empty()).ok_or("it changes nothing")?;
        Ok(Act::Expedite(promotion(&later, index, lift, MoveCause::Expedite)))
    }

    fn skip(&mut self) -> Result<Act> {
        let (queue, pins) = (&self.queue, &self.queue.head().pins);
        let until = |key: &Key| {
            let digest = |id, pins| self.tree(id, pins).objects.get(key).map(|it| it.digest);
            match pins.objects.get(key).map(|pin| pin.until) {
                Some(Until::Reached(fix)) if queue.later_ids().contains(&fix) => {
                    Until::ChangedAfter(fix, digest(fix, &Pins::default()))
                }
                _ => Until::Changed(digest(queue.open_commit().unwrap(), pins)),
            }
        };
        let skip = Skip {
            applied: self.applied(),
            until: queue.at_fault().iter().map(|key| (key.clone(), until(key))).collect(),
        };
        for key in skip.until.keys() {
            if self.queue.is_pending_request(key) {
                self.remember(key, Fate::Skipped)?;
            }
        }
        Ok(Act::Skip(skip))
    }
}
