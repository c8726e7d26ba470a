//! A seeded property test of where a head stands after a push.

use super::position;
use crate::model::{CommitId, Time};
use crate::queue::Position;
use crate::source::git::History;
use crate::state::Head;
use fastrand::Rng;
use git2::{Repository, Signature};
use std::collections::HashMap;

/// A repository in memory, and beside it the parents of each commit.
struct Graph {
    repository: Repository,
    parents: HashMap<CommitId, Vec<CommitId>>,
}

impl Graph {
    fn new() -> Self {
        let store = git2::Odb::new().unwrap();
        store.add_new_mempack_backend(1).unwrap();
        Self { repository: Repository::from_odb(store).unwrap(), parents: HashMap::new() }
    }

    fn commit(&mut self, message: &str, parents: &[CommitId]) -> CommitId {
        let repository = &self.repository;
        let author = Signature::new("A", "a@example.com", &git2::Time::new(self.parents.len() as i64, 0)).unwrap();
        let tree = repository.find_tree(repository.treebuilder(None).unwrap().write().unwrap()).unwrap();
        let found: Vec<_> = parents.iter().map(|id| repository.find_commit(id.0).unwrap()).collect();
        let id = CommitId(
            repository.commit(None, &author, &author, message, &tree, &found.iter().collect::<Vec<_>>()).unwrap(),
        );
        self.parents.insert(id, parents.into());
        id
    }

    fn ancestors(&self, tip: CommitId) -> Vec<CommitId> {
        let (mut all, mut next) = (vec![tip], 0);
        while let Some(commit) = all.get(next).copied() {
            let new: Vec<_> = self.parents[&commit].iter().filter(|parent| !all.contains(parent)).copied().collect();
            all.extend(new);
            next += 1;
        }
        all
    }

    fn first_parents(&self, tip: CommitId) -> Vec<CommitId> {
        let mut line: Vec<_> =
            std::iter::successors(Some(tip), |commit| self.parents[commit].first().copied()).collect();
        line.reverse();
        line
    }

    /// Plain commits, merges, and merges that put the old tip on the second parent.
    fn grow(&mut self, mut tip: CommitId, random: &mut Rng) -> CommitId {
        for _ in 0..random.usize(..6) {
            let base = random.choice(self.first_parents(tip)).unwrap();
            let side = self.commit("side", &[base]);
            tip = self.commit("next", [&[tip][..], &[tip], &[tip, side], &[side, tip]][random.usize(..4)]);
        }
        tip
    }
}

#[test]
fn a_force_push_halts_exactly_when_it_removes_an_applied_or_pinned_commit() {
    let mut halts = 0;
    for seed in 0..300 {
        let (mut random, mut graph) = (Rng::with_seed(seed), Graph::new());
        let root = graph.commit("root", &[]);
        let old_tip = graph.grow(root, &mut random);
        let line = graph.first_parents(old_tip);
        let place = random.usize(..line.len());
        let mut head = Head { applied: Some(line[place]), ..Head::default() };
        let open = line.get(place + 1).copied().filter(|_| random.bool());
        open.iter().for_each(|open| {
            _ = head.begin(&History(&graph.repository, &Default::default()).commit(*open).unwrap(), Time::default())
        });
        let pinned = random.choice(line.iter().skip(place + 2).copied()).filter(|_| random.bool());
        head.pins.files.extend(pinned.map(|commit| ("a.yaml".into(), commit)));
        let base = if random.bool() { old_tip } else { random.choice(line.clone()).unwrap() };
        let tip = graph.grow(base, &mut random);

        let kept = graph.ancestors(tip);
        let is_lost = [head.applied, pinned].iter().flatten().any(|commit| !kept.contains(commit));
        match position(&History(&graph.repository, &Default::default()), &head, tip, tip).unwrap() {
            Position::Lost(commit) => {
                assert!(is_lost && !kept.contains(&commit), "seed {seed}");
                halts += 1;
            }
            Position::Line(queue) => {
                // The open commit if it is still there, then each first parent that builds on where the queue stands.
                let open = open.filter(|open| kept.contains(open));
                let stands = open.unwrap_or(line[place]);
                let rest = graph
                    .first_parents(tip)
                    .into_iter()
                    .filter(|it| *it != stands && graph.ancestors(*it).contains(&stands));
                assert!(!is_lost && queue.iter().copied().eq(open.into_iter().chain(rest)), "seed {seed}");
            }
        }
    }
    assert!(halts > 20);
}
