//! A merge is one commit. That must not put a change before an operation that its branch had first. Pure.

use super::Plan;
use super::desired::Desired;
use super::references::references;
use super::step::Step;
use crate::model::{CommitId, Flaw, Key, Object, Objects, Problem};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// Where on the merged branch each object got its place: a request where it came or changed its wave, and anything
/// else where it last changed.
#[derive(Default)]
pub struct BranchOrder {
    seen: HashMap<Key, Arc<Object>>,
    places: HashMap<Key, (usize, CommitId)>,
    commits: usize,
}

impl BranchOrder {
    /// The branch's trees in order, from the one that it forked off. What a merge into it brings has no place.
    pub fn add(&mut self, objects: &Objects, commit: Option<CommitId>) {
        self.commits += 1;
        for (key, object) in objects {
            let differs = |old: Arc<Object>| {
                if key.is_request() { old.wave() != object.wave() } else { old.digest != object.digest }
            };
            if self.seen.insert(key.clone(), object.clone()).is_none_or(differs) {
                self.places.extend(commit.map(|commit| (key.clone(), (self.commits, commit))));
            }
        }
    }

    pub fn problems(&self, plan: &Plan, applied: &Objects, wanted: &Desired) -> Vec<Problem> {
        let problem = |(index, step): (usize, &Step)| {
            // A fix that sets its wave has the last word.
            let request =
                step.runs().filter(|it| wanted.tree.objects.get(&it.key).is_some_and(|own| own.wave() == it.wave()))?;
            let (place, commit) = self.places.get(&request.key)?;
            let mut needs: BTreeSet<_> = references(request);
            needs.extend(
                needs
                    .iter()
                    .filter_map(|key| wanted.objects.get(key))
                    .flat_map(|it| references(it))
                    .collect::<Vec<_>>(),
            );
            let changes_state =
                |it: &&Arc<Object>| it.key.is_request() || (applied.contains_key(&it.key) && it.hook.is_empty());
            let mut earlier = plan.steps[..index]
                .iter()
                .flat_map(Step::writes)
                .filter(changes_state)
                .filter(|it| !needs.contains(&it.key));
            let (other, (_, later)) =
                earlier.find_map(|it| Some((it, self.places.get(&it.key).filter(|(at, _)| at > place)?)))?;
            let message = format!(
                "on the merged branch it comes ({}) before {} ({}), but in one commit it would run after that",
                commit.short(),
                other.key,
                later.short()
            );
            let (before, after) = (i64::from(other.wave()) - 1, i64::from(request.wave()) + 1);
            let hint = format!(
                "Give it the annotation lockstep.dev/sync-wave: \"{before}\" to run it first, or \"{after}\" to run it after."
            );
            Some(request.problem(Flaw::new("", message, hint)))
        };
        plan.steps.iter().enumerate().filter_map(problem).collect()
    }
}
