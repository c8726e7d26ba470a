//! Seeded property tests of the queue's pure decisions.

use super::fix::{Correction, Delta, Later, Situation, declared_cause};
use super::queue::{Position, locate};
use crate::git::{Commit, CommitId, History};
use crate::json::Json;
use crate::ledger::{Failure, Head};
use crate::object::{Key, Objects};
use crate::plan::{Content, Pin, Pins, Until};
use crate::render::Rendered;
use crate::render::tests::render;
use fastrand::Rng;
use git2::{Oid, Repository, Signature};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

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
        open.iter()
            .for_each(|open| head.begin(&History(&graph.repository, &Default::default()).commit(*open).unwrap()));
        let pinned = random.choice(line.iter().skip(place + 2).copied()).filter(|_| random.bool());
        head.pins.files.extend(pinned.map(|commit| ("a.yaml".into(), commit)));
        let base = if random.bool() { old_tip } else { random.choice(line.clone()).unwrap() };
        let tip = graph.grow(base, &mut random);

        let kept = graph.ancestors(tip);
        let is_lost = [head.applied, pinned].iter().flatten().any(|commit| !kept.contains(commit));
        match locate(&History(&graph.repository, &Default::default()), &head, tip, tip).unwrap() {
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

type Files = BTreeMap<String, String>;

/// A history of files whose commits may be wrong, and may be corrected, reverted or declared fixed later.
struct Story {
    commits: Vec<Commit>,
    files: Vec<Files>,
    trees: HashMap<CommitId, Arc<Rendered>>,
}

fn take_file(files: &mut Files, from: &Files, name: &str) {
    files.remove(name);
    files.extend(from.get(name).map(|content| (name.into(), content.clone())));
}

fn manifest(file: &str, version: &str) -> String {
    let (name, kind) = (&file[..file.len() - 5], &file[..1]);
    let (api_version, kind, spec) = match kind {
        "w" => ("apps/v1", "Deployment", format!("{{version: {version}}}")),
        "c" => ("v1", "Service", format!("{{version: {version}}}")),
        _ => (
            crate::api::API_VERSION,
            "OpsRequest",
            "{clusterName: a, type: Restart, restart: [{componentName: b}]}".into(),
        ),
    };
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

impl Story {
    fn new(random: &mut Rng) -> Self {
        let mut graph = Graph::new();
        let names = ["w0.yaml", "w1.yaml", "c0.yaml", "c1.yaml"];
        let (mut ids, mut all) =
            (vec![graph.commit("root", &[])], vec![Files::from(names.map(|it| (it.into(), manifest(it, "v0"))))]);
        for i in 1..random.usize(3..12) {
            let (mut files, mut message, earlier) = (all[i - 1].clone(), String::new(), random.usize(1..=i.max(2) - 1));
            let is_wrong = |content: &str| content.contains("bad") || content.contains('[') && !content.contains("Ops");
            let wrong = files.iter().find(|(_, content)| is_wrong(content)).map(|(name, _)| name.clone());
            let any = random.choice(names).unwrap().to_string();
            let (name, version) = match random.usize(..10) {
                0 => (any, format!("bad{i}")),
                1 => (any, "[".into()),
                2 | 3 => (format!("op{i}.yaml"), String::new()),
                4..=6 => (wrong.unwrap_or(any), format!("v{i}")),
                _ => (any, format!("v{i}")),
            };
            match random.usize(..6) {
                0 if earlier < i => {
                    message = format!("Revert\n\nThis reverts commit {}.", ids[earlier]);
                    let changed = all[earlier]
                        .keys()
                        .chain(all[earlier - 1].keys())
                        .filter(|it| all[earlier].get(*it) != all[earlier - 1].get(*it));
                    for name in changed.cloned().collect::<Vec<_>>() {
                        take_file(&mut files, &all[earlier - 1], &name);
                    }
                }
                pick => {
                    if pick == 1 && earlier < i {
                        message = format!("Fix\n\nLockstep-Fixes: {}", ids[earlier].short());
                    }
                    files.insert(name.clone(), manifest(&name, &version));
                }
            }
            let own = graph.commit(&message, &[ids[i - 1]]);
            ids.push(if random.bool() { own } else { graph.commit("Merge", &[ids[i - 1], own]) });
            all.push(files);
        }
        let trees = ids.iter().zip(&all).map(|(id, files)| (*id, Arc::new(render(files)))).collect();
        Self {
            commits: ids
                .iter()
                .map(|id| History(&graph.repository, &Default::default()).commit(*id).unwrap())
                .collect(),
            files: all,
            trees,
        }
    }

    fn index(&self, commit: CommitId) -> usize {
        self.commits.iter().position(|it| it.id == commit).unwrap()
    }

    fn later(&self, index: usize) -> Later {
        let tree = |index: usize| &self.trees[&self.commits[index].id];
        Later { commit: self.commits[index].clone(), delta: Arc::new(Delta::between(tree(index - 1), tree(index))) }
    }

    fn desired(&self, index: usize, pins: &Pins) -> crate::plan::Desired {
        let mut files = self.files[index].clone();
        for (file, from) in &pins.files {
            take_file(&mut files, &self.files[self.index(*from)], file);
        }
        pins.overlay(Arc::new(render(files)), &self.trees)
    }
}

/// Plays the queue as the engine does, where an object is unhealthy if its version is bad. Returns whether it got to the end.
fn play(story: &Story, seed: u64) -> bool {
    let (mut pins, mut live, mut ran) = (Pins::default(), Objects::new(), Vec::<Key>::new());
    for (index, commit) in story.commits.iter().enumerate() {
        pins.reach(commit.id);
        let queue: Vec<_> = (index + 1..story.commits.len()).map(|i| story.later(i)).collect();
        let mut mended = vec![commit.clone()];
        let desired = loop {
            // A crash here loses nothing.
            pins = serde_json::from_value(crate::json::to_json(&pins)).unwrap();
            let desired = story.desired(index, &pins);
            let mut failure = Failure::new(desired.problems.clone(), true);
            let is_bad = |object: &&Arc<crate::object::Object>| object.body.text("spec.version").starts_with("bad");
            failure.keys.extend(
                desired
                    .objects
                    .values()
                    .filter(|_| desired.problems.is_empty())
                    .filter(is_bad)
                    .map(|it| it.key.clone()),
            );
            if failure.keys.is_empty() && failure.files.is_empty() {
                break desired;
            }
            let moved: BTreeSet<_> = mended.iter().map(|commit| commit.id.to_string()).collect();
            let declared = queue.iter().position(|it| {
                !moved.contains(&it.commit.id.to_string()) && declared_cause(&it.commit, &mended).is_some()
            });
            let operations: Vec<_> =
                desired.objects.values().filter(|it| it.key.is_request() && !ran.contains(&it.key)).collect();
            let (keys_at_fault, files_at_fault, in_checks) = (&failure.keys, &failure.files, !failure.files.is_empty());
            let situation = Situation {
                wanted: &desired.objects,
                pins: &pins,
                operations,
                unknown: Vec::new(),
                applied: &live,
                keys_at_fault,
                suspects: &failure.suspects,
                files_at_fault,
                in_checks,
            };
            let (fix, lift) = match (declared, situation.correction(&queue, 0)) {
                (Some(fix), _) => (fix, situation.whole(&queue, fix, false)),
                (None, Some(Correction::Moves(fix, lift))) => {
                    assert!(
                        lift.objects.keys().all(|key| keys_at_fault.contains(key))
                            && lift.files.is_subset(files_at_fault),
                        "seed {seed}"
                    );
                    let adds_request = |i: usize| {
                        story.files[i].keys().any(|it| it.starts_with("op") && !story.files[index].contains_key(it))
                    };
                    let is_workload = lift.objects.keys().any(Key::is_workload)
                        || lift.files.iter().any(|file| file.starts_with('w'));
                    assert!(
                        !is_workload || !(index + 1..=index + fix).any(adds_request),
                        "seed {seed}: a workload passed an operation"
                    );
                    (fix, lift)
                }
                (None, Some(Correction::Blocked(_))) => return false,
                (None, None) => {
                    // It halts only where no later commit puts what is at fault right by itself.
                    let file = failure
                        .files
                        .iter()
                        .cloned()
                        .chain(failure.keys.iter().map(|key| format!("{}.yaml", key.name())))
                        .next()
                        .unwrap();
                    let is_good =
                        |i: usize| !story.files[i][&file].contains("bad") && !story.files[i][&file].contains('[');
                    let is_clean = (index..story.files.len()).all(|i| !story.files[i][&file].contains('['));
                    assert!(
                        !(is_clean && pins == Pins::default() && (index..story.files.len()).any(is_good)),
                        "seed {seed}: trapped"
                    );
                    return false;
                }
            };
            assert!(
                !lift
                    .objects
                    .iter()
                    .any(|(key, is_held)| *is_held && key.is_request() && !desired.objects.contains_key(key)),
                "seed {seed}"
            );
            let before = pins.clone();
            lift.pin(&mut pins, queue[fix].commit.id);
            let end = |pin: &Pin| pin.until.commit().map(|commit| story.index(commit));
            assert!(
                before.objects.iter().all(|(key, pin)| pins.objects.get(key).is_none_or(|new| end(new) >= end(pin))),
                "seed {seed}"
            );
            mended.push(queue[fix].commit.clone());
        };
        for key in
            desired.objects.keys().filter(|key| key.is_request() && !ran.contains(key)).cloned().collect::<Vec<_>>()
        {
            assert!(story.trees[&commit.id].objects.contains_key(&key), "seed {seed}: {key} ran before its turn");
            ran.push(key);
        }
        live = Objects::clone(&desired.objects);
    }
    let digests = |objects: &Objects| objects.values().map(|object| object.digest).collect::<Vec<_>>();
    let tip = story.commits.last().unwrap().id;
    assert_eq!((pins, digests(&live)), (Pins::default(), digests(&story.trees[&tip].objects)), "seed {seed}");
    true
}

#[test]
fn fixes_move_up_alone_pass_no_operation_and_end_at_the_tip() {
    let is_flawed = |story: &Story| {
        story.files.iter().flat_map(Files::values).any(|content| content.contains("bad") || content.contains("[}"))
    };
    let stories = (0..400).map(|seed| (seed, Story::new(&mut Rng::with_seed(seed))));
    let outcomes: Vec<_> = stories.map(|(seed, story)| (is_flawed(&story), play(&story, seed))).collect();
    assert!(!outcomes.contains(&(false, false)));
    assert!([true, false].iter().all(|ended| outcomes.iter().filter(|it| **it == (true, *ended)).count() > 30));
}

#[test]
fn a_skipped_object_stays_back_until_git_changes_it() {
    let tree = |version: &str| render([("w0.yaml", manifest("w0.yaml", version))]);
    let (object, fix) =
        (tree("bad").objects.values().next().unwrap().clone(), CommitId(Oid::from_bytes(&[1; 20]).unwrap()));
    let pin = Pin { content: Content::Untouched, until: Until::ChangedAfter(fix, Some(object.digest)) };
    let mut pins = Pins { objects: [(object.key.clone(), pin)].into(), ..Pins::default() };
    pins.end_changed(&tree("between"));
    pins.reach(fix);
    ["bad", "["].iter().for_each(|version| pins.end_changed(&tree(version)));
    assert_eq!(pins.objects.len(), 1);
    pins.end_changed(&tree("good"));
    assert_eq!(pins, Pins::default());
}
