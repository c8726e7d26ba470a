//! Answers the queue's questions about commits from the story.

use super::Core;
use crate::api::MoveCause;
use crate::model::{Commit, CommitId, Key, Rendered};
use crate::plan::{self, Desired, Facts, Input};
use crate::queue::{
    Correction, Delta, Event, Fix, Later, Lift, Location, NoFix, Opening, Planned, Position, Promotion,
};
use crate::simulation::NAMESPACE;
use crate::simulation::story::{Story, Tree};
use crate::source::render::tests::render_in;
use crate::state::{Pins, Rendering, Settings};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What has been worked out of the story's commits.
#[derive(Default)]
pub struct Branch {
    trees: RefCell<Vec<(Tree, Arc<Rendered>)>>,
    later: RefCell<BTreeMap<usize, Later>>,
}

pub fn promotion(later: &[Later], index: usize, lift: Lift, cause: MoveCause) -> Promotion {
    Promotion { later: later.into(), index, lift, cause, not_yet_due: Vec::new(), provenance: None }
}

impl Core {
    pub(super) fn story(&self) -> &Story {
        &self.world.story
    }

    pub(super) fn id(&self, number: usize) -> CommitId {
        self.story().commits[number].id.clone().try_into().unwrap()
    }

    pub(super) fn number(&self, id: CommitId) -> usize {
        self.story().number(&id.to_string())
    }

    pub(super) fn is_on_branch(&self, id: CommitId) -> bool {
        let number = self.number(id);
        self.story().ancestry(self.story().tip()).any(|it| it == number)
    }

    pub(super) fn tree(&self, id: CommitId, pins: &Pins) -> Arc<Rendered> {
        let mut commit = self.story().commits[self.number(id)].clone();
        for (file, from) in &pins.files {
            let name = file.trim_end_matches(".yaml");
            commit.tree.remove(name);
            commit
                .tree
                .extend(self.story().commits[self.number(*from)].tree.get(name).map(|item| (name.into(), *item)));
        }
        let trees = &mut *self.branch.trees.borrow_mut();
        trees.iter().rfind(|(tree, _)| *tree == commit.tree).map(|(_, rendered)| rendered.clone()).unwrap_or_else(
            || {
                let rendered = Arc::new(render_in(NAMESPACE, self.story().files(&commit)));
                trees.push((commit.tree, rendered.clone()));
                rendered
            },
        )
    }

    pub(super) fn desired(&self, id: CommitId, pins: &Pins) -> Desired {
        let sources = pins.sources().map(|source| (source, self.tree(source, &Pins::default()))).collect();
        Desired::of(pins, self.tree(id, pins), &sources)
    }

    pub(super) fn commit(&self, id: CommitId) -> Commit {
        let own = &self.story().commits[self.number(id)];
        let (author, authored_at, committed_at, ids, reverts, fixes) = Default::default();
        let parent = own.parent.map(|it| self.id(it));
        let mut commit =
            Commit { id, parent, subject: String::new(), author, authored_at, committed_at, ids, reverts, fixes };
        commit.include(id, &own.message);
        commit
    }

    pub(super) fn later(&self) -> Vec<Later> {
        let work_out = |id| {
            let (commit, tree) = (self.commit(id), |id| self.tree(id, &Pins::default()));
            Later { delta: Delta::between(&commit.parent.map(tree).unwrap_or_default(), &tree(id)).into(), commit }
        };
        let known = |id| self.branch.later.borrow_mut().entry(self.number(id)).or_insert_with(|| work_out(id)).clone();
        self.queue.later_ids().into_iter().map(known).collect()
    }

    pub(super) fn locate(&mut self) {
        let (head, tip) = (self.queue.head(), self.story().tip());
        let ends = (self.id(tip), None);
        if self.queue.line().ends == Some(ends) {
            return;
        }
        let first =
            self.queue.open_commit().filter(|it| self.is_on_branch(*it)).or(head.applied.is_none().then_some(ends.0));
        let after =
            self.story().ancestry(tip).map(|it| self.id(it)).take_while(|it| Some(*it) != first.or(head.applied));
        let mut line: Vec<_> = after.chain(first).collect();
        line.reverse();
        let (reach, lost) =
            (Some(line.len()), head.pins.commits().chain(head.applied).find(|it| !self.is_on_branch(*it)));
        let position = lost.map_or(Position::Line(line.into()), Position::Lost);
        self.tell(Event::Located(Location { ends, position, reach, is_extended: false }));
    }

    pub(super) fn unfinished(&self, id: CommitId) -> Vec<Key> {
        let is_unfinished =
            |key: &&Key| key.is_request() && !self.memory.get(key).is_some_and(|it| it.state.is_finished());
        self.tree(id, &Pins::default()).objects.keys().filter(is_unfinished).cloned().collect()
    }

    /// Returns whether a commit has opened.
    pub(super) fn open(&mut self) -> bool {
        let (queue, tree) = (&self.queue, |id| &self.story().commits[self.number(id)].tree);
        let is_outside = |id: &CommitId| queue.may_pass_over(*id) && queue.head().applied.map(tree) == Some(tree(*id));
        let outside: Vec<_> = queue.line().waiting().take_while(is_outside).collect();
        let next = queue.line().waiting().nth(outside.len()).or(queue.head().applied.filter(|_| queue.is_stale()));
        self.tell(Event::Opening(Opening { outside, next: next.map(|id| self.commit(id)), ..Opening::default() }));
        self.queue.open().is_some()
    }

    pub(super) fn applied(&self) -> Arc<Desired> {
        let head = self.queue.head();
        self.queue
            .applied()
            .cloned()
            .or(head.applied.map(|id| self.desired(id, head.applied_pins()).into()))
            .unwrap_or_default()
    }

    pub(super) fn plan(&mut self) {
        let Some(open) = self.queue.open().filter(|_| self.queue.attempt().is_none()).cloned() else { return };
        let (previous, mut pins) = (self.applied(), self.queue.head().pins.clone());
        self.tell(Event::AppliedRead(previous.clone()));
        pins.end_changed(&self.tree(open.commit, &pins));
        let desired = Arc::new(self.desired(open.commit, &pins));
        let definition = |request: &crate::model::Object| {
            let name = request.key.sibling("lockstep.dev", "OpsDefinition", plan::definition_name(request)?);
            Some((request.key.clone(), Arc::new(desired.objects.get(&name)?.spec()?)))
        };
        let facts = Facts {
            remembered: self.memory.clone(),
            definitions: desired.objects.values().filter_map(|it| definition(it)).collect(),
            is_written: open.written,
            approved: open.approved,
            order: open.order,
            ..Facts::default()
        };
        let plan =
            plan::plan(&Input::new(self.queue.inventory(), &previous.objects, &desired, &open.urgent, 0), &facts);
        let (path, target_namespace) = (self.story().commits[0].folder.into(), NAMESPACE.into());
        let rendering = Rendering::from(Settings { path, target_namespace, ..Settings::default() });
        self.tell(Event::Planned(Box::new(Planned {
            desired,
            previous,
            rendering,
            pins,
            facts,
            plan,
            is_revert: false,
        })));
    }

    pub(super) fn seek_fix(&self) -> Fix {
        let (queue, later) = (&self.queue, self.later());
        let (open, situation) = queue.open_commit().zip(queue.situation()).unwrap();
        let declared = queue.declared_fixes(self.commit(open), later.iter().map(|it| it.commit.clone()).collect());
        if let Some(&(index, cause)) = declared.first() {
            return Fix::Found(promotion(&later, index, situation.whole(&later, index, false), cause));
        }
        match queue.is_at_fault().then(|| situation.correction(&later, 0)).flatten() {
            Some(Correction::Moves(index, lift)) => Fix::Found(promotion(&later, index, lift, MoveCause::Correction)),
            Some(Correction::Blocked(index)) => {
                Fix::None(NoFix { blocked: Some(later[index].commit.id), barred: None })
            }
            None => Fix::None(NoFix::default()),
        }
    }
}
