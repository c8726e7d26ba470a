//! Which later commit moves up into the open one, and what of it. Pure.

use super::delta::{ChangedFile, Delta, Later};
use super::suspects;
use crate::api::MoveCause;
use crate::model::{
    Commit, CommitId, FolderMove, Json, Key, Object, Objects, Suspect, View, is_ignore_file, is_within, text,
};
use crate::plan;
use crate::state::{Content, Pin, Pins, Until};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What moves up from one commit.
#[derive(Debug, Default, PartialEq)]
pub struct Lift {
    /// Whether the commit holds each object, or has dropped it.
    pub objects: BTreeMap<Key, bool>,
    pub files: BTreeSet<String>,
    /// The files that hold the objects.
    pub(super) origins: BTreeSet<String>,
    /// A request that is gone, and the one that takes its place.
    pub replaced: Vec<(Key, Key)>,
}

pub enum Correction {
    Moves(usize, Lift),
    /// This commit would correct the fault, but only a person may let it pass an operation.
    Blocked(usize),
}

/// The open commit.
#[derive(Clone)]
pub struct Situation<'a> {
    pub applied: &'a Objects,
    pub wanted: &'a Objects,
    pub pins: &'a Pins,
    /// The requests that it has yet to finish.
    pub operations: Vec<&'a Arc<Object>>,
    /// The requests, and the workloads by their `afterBatch`, whose work may or may not have been done.
    pub unknown: Vec<&'a Key>,
    pub keys_at_fault: &'a BTreeSet<Key>,
    pub suspects: &'a BTreeMap<Key, Suspect>,
    pub files_at_fault: BTreeSet<String>,
    /// A file is pinned under both its names, since the commits behind the open one may have either.
    pub moved: FolderMove,
    /// Whether the checks found the fault. Only then can a change of labels or annotations be a correction.
    pub in_checks: bool,
}

/// Whether `later` says that it fixes one of `targets`: the open commit, and those that moved up into it.
pub fn declared_cause(later: &Commit, targets: &[Commit]) -> Option<MoveCause> {
    let names = |ids: &[String]| targets.iter().any(|commit| commit.is_among(ids) && commit.id != later.id);
    // A revert of a commit that the same merge brings in is no news to the queue.
    names(&later.reverts).then_some(MoveCause::Revert).or(names(&later.fixes).then_some(MoveCause::Trailer))
}

impl Lift {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.files.is_empty()
    }

    pub fn describe(&self) -> String {
        text::list(self.files.iter().cloned().chain(self.objects.keys().map(Key::to_string)))
    }

    fn has_file(&self, file: &str) -> bool {
        self.files.iter().any(|path| is_within(file, path))
    }

    fn takes(&self, object: &Object) -> bool {
        self.objects.contains_key(&object.key) || self.has_file(&object.origin.file)
    }

    /// Under a new name a request is a new operation, which would run only after what was to follow the old one.
    fn renames(&self, request: &Object, delta: &Delta) -> bool {
        let is_dropped =
            self.objects.get(&request.key) == Some(&false) && self.replaced.iter().all(|(it, _)| *it != request.key);
        is_dropped && delta.new_requests().any(|new| new.origin.file == request.origin.file)
    }

    /// The objects of the files that it takes whole.
    pub fn in_files<'a>(&'a self, delta: &'a Delta) -> impl Iterator<Item = &'a Arc<Object>> {
        let files = delta.files.iter().filter(|(file, _)| self.has_file(file));
        files.flat_map(|(_, file)| &file.objects)
    }

    pub fn pin(&self, pins: &mut Pins, commit: CommitId) {
        for (key, is_held) in &self.objects {
            let content = if *is_held { Content::From(commit) } else { Content::Absent };
            pins.objects.insert(key.clone(), Pin { content, until: Until::Reached(commit) });
        }
        for path in &self.files {
            pins.files.retain(|pinned, _| !is_within(pinned, path));
            pins.files.insert(path.clone(), commit);
        }
    }
}

impl Situation<'_> {
    /// All of a commit. Its new requests stay behind, unless `with_requests` or they take an unfinished one's place.
    pub fn whole(&self, queue: &[Later], index: usize, with_requests: bool) -> Lift {
        let delta = &queue[index].delta;
        let mut lift = Lift { replaced: self.replacements(delta), ..Lift::default() };
        for (key, (_, new)) in &delta.objects {
            let is_new_request = key.is_request() && new.is_some() && !self.wanted.contains_key(key);
            if with_requests || !is_new_request || lift.replaced.iter().any(|(_, heir)| heir == key) {
                lift.objects.insert(key.clone(), new.is_some());
            }
        }
        let unreadable = delta.files.iter().filter(|(_, file)| file.was_broken || file.is_broken);
        lift.files.extend(unreadable.map(|(path, _)| path.to_string()));
        lift.files.extend(
            self.files_at_fault.iter().filter(|path| delta.files.keys().any(|it| is_within(it, path))).cloned(),
        );
        self.without_regress(lift, queue, index)
    }

    /// Whether it was skipped while it was new.
    fn is_left_alone(&self, key: &Key) -> bool {
        self.pins.objects.get(key).is_some_and(|pin| pin.content == Content::Untouched)
    }

    /// The first later commit, from `first` on, that changes what is at fault or what that refers to.
    pub fn correction(&self, queue: &[Later], first: usize) -> Option<Correction> {
        let mut blocked = None;
        for index in first..queue.len() {
            let lift = self.without_regress(self.correcting_part(&queue[index].delta), queue, index);
            if lift.is_empty() || queue[index].delta.is_unknown {
                continue;
            }
            let lift = self.as_far_as_shown(lift, &queue[index].delta);
            let is_sure = !lift.is_empty() && !queue[index].delta.is_unsure;
            if is_sure && !self.passes_operation(&lift, queue, index) && !self.drops_unknown_work(&lift) {
                return Some(Correction::Moves(index, lift));
            }
            blocked = blocked.or(Some(Correction::Blocked(index)));
        }
        blocked
    }

    /// Without what only happens to touch an object at fault. Taking that would pass over a version that may be good.
    fn as_far_as_shown(&self, mut lift: Lift, delta: &Delta) -> Lift {
        let only_waits = self.keys_at_fault.iter().all(|key| self.suspects.get(key) == Some(&Suspect::Nothing));
        lift.objects.retain(|key, _| {
            let Some((old, new)) = delta.objects.get(key) else { return true };
            match self.suspects.get(key).zip(self.wanted.get(key)) {
                // It brings back what is there already, and would only pass over the versions between.
                _ if new.is_some() && new.as_ref().map(|it| it.digest) == self.wanted.get(key).map(|it| it.digest) => {
                    false
                }
                Some((suspect, wanted)) => suspects::is_corrected(suspect, wanted, new.as_deref()),
                None => !only_waits || (old.is_none() && !key.is_workload()),
            }
        });
        // What a refused object refers to comes along only with a version of it that may be taken.
        let stays_refused =
            |key| matches!(self.suspects.get(key), Some(Suspect::Field(_))) && !lift.objects.contains_key(key);
        if !self.keys_at_fault.is_empty() && self.keys_at_fault.iter().all(stays_refused) {
            lift.objects.retain(|key, _| !key.group().is_empty());
        }
        lift
    }

    pub fn correcting_part(&self, delta: &Delta) -> Lift {
        let mut lift = Lift::default();
        for path in &self.files_at_fault {
            if delta.excused.contains(path) {
                lift.files.extend(delta.files.keys().filter(|it| is_ignore_file(it)).map(ToString::to_string));
                lift.files.insert(path.clone());
            }
            let changed: Vec<_> = delta.files.iter().filter(|(file, _)| is_within(file, path)).collect();
            if changed.iter().any(|(_, file)| !file.is_broken || delta.rebuilt.is_some()) {
                lift.files.insert(path.clone());
            }
            // Any input may be why a build failed, so those count whose change makes it work.
            let repaired = delta.files.iter().filter(|(_, file)| delta.rebuilt.is_some() && !file.is_broken);
            lift.files.extend(repaired.map(|(path, _)| path.to_string()));
        }
        let mut concerned = self.keys_at_fault.clone();
        for key in self.keys_at_fault {
            let Some((Some(old), None)) = delta.objects.get(key) else { continue };
            // A misspelt name or kind is corrected by another object in the same file.
            let added =
                delta.objects.values().filter(|(before, _)| before.is_none()).filter_map(|(_, new)| new.as_ref());
            let heirs = added.filter(|new| new.origin.file == old.origin.file && !new.key.is_request());
            concerned.extend(heirs.map(|new| new.key.clone()).filter(|_| !key.is_request()));
        }
        lift.replaced = self.replacements(delta);
        lift.replaced.retain(|(old, _)| self.keys_at_fault.contains(old));
        concerned.extend(lift.replaced.iter().map(|(_, new)| new.clone()));
        // What failed for a workload may be the operation that its BatchRollout runs first.
        let needy = self.keys_at_fault.iter().filter(|key| self.suspects.get(key) == Some(&Suspect::Needs));
        let rollouts = needy.filter_map(|key| plan::rollout_for(self.wanted, key));
        concerned.extend(rollouts.filter(|(_, spec)| spec.before_rollout.is_some()).map(|(it, _)| it.key.clone()));
        // A workload is rejected while its BatchRollout is skipped.
        let is_missed = |rollout: &Object| {
            let target = plan::rollout_target(rollout).filter(|_| self.in_checks && self.is_left_alone(&rollout.key));
            target.is_some_and(|it| self.keys_at_fault.contains(&it))
        };
        concerned.extend(
            delta.objects.values().flat_map(|(old, _)| old).filter(|it| is_missed(it)).map(|it| it.key.clone()),
        );
        // Twice, for the objects that a request's definition refers to.
        for _ in 0..2 {
            let after = |key: &Key| delta.objects.get(key).and_then(|(_, new)| new.as_ref());
            let objects: Vec<_> =
                concerned.iter().flat_map(|key| [self.wanted.get(key), after(key)]).flatten().collect();
            let defines = |crd: &&Arc<Object>| objects.iter().any(|object| plan::defines(crd, &object.key));
            let crds =
                delta.objects.values().filter_map(|(_, new)| new.as_ref()).filter(defines).map(|crd| crd.key.clone());
            // No ConfigMap, Secret, claim or account makes the API server take a field that it has refused.
            let may_correct = |object: &Object, other: &Key| {
                let is_refused = matches!(self.suspects.get(&object.key), Some(Suspect::Field(_)));
                !is_refused || !other.group().is_empty() || delta.objects.contains_key(&object.key)
            };
            let needs = |object: &Object| {
                plan::references(object).into_iter().filter(|it| may_correct(object, it)).collect::<Vec<_>>()
            };
            let referred: Vec<_> = objects.iter().flat_map(|object| needs(object)).chain(crds).collect();
            // What got as far as running had its Namespace.
            concerned.extend(referred.into_iter().filter(|key| self.in_checks || !key.is("", "Namespace")));
        }
        for (key, (old, new)) in delta.objects.iter().filter(|(key, _)| concerned.contains(key)) {
            let matters = match (old, new) {
                (Some(old), Some(new)) => self.in_checks || old.differs_in_substance(new),
                // Dropping what the faulty object refers to corrects nothing, unless that object goes with it.
                (_, None) => self.keys_at_fault.contains(key) || old.as_deref().is_some_and(is_missed),
                (None, Some(_)) => true,
            };
            if matters {
                lift.objects.insert(key.clone(), new.is_some());
            }
        }
        lift
    }

    /// An unfinished request that a commit drops, paired with one that it adds to the same file.
    fn replacements(&self, delta: &Delta) -> Vec<(Key, Key)> {
        let mut pairs: Vec<(Key, Key)> = Vec::new();
        for old in self.operations.iter().filter(|old| matches!(delta.objects.get(&old.key), Some((_, None)))) {
            let prefix = |request: &Object| request.body.meta().generate_name().to_string();
            let is_heir = |new: &&Arc<Object>| {
                let is_free = !self.wanted.contains_key(&new.key) && pairs.iter().all(|(_, heir)| *heir != new.key);
                new.origin.file == old.origin.file && is_free && (self.in_checks || !prefix(old).is_empty())
            };
            let heir =
                delta.new_requests().filter(is_heir).min_by_key(|new| (prefix(new) != prefix(old), new.origin.line));
            pairs.extend(heir.map(|new| (old.key.clone(), new.key.clone())));
        }
        pairs
    }

    /// What is pinned to a commit at or behind this one stays so.
    pub(super) fn without_regress(&self, mut lift: Lift, queue: &[Later], index: usize) -> Lift {
        let is_behind = |commit: CommitId| !queue[..index].iter().any(|later| later.commit.id == commit);
        let is_file_ahead = |file: &str| self.pins.file_pin(file).is_some_and(is_behind);
        lift.files =
            lift.files.iter().flat_map(|file| self.moved.names_of(file)).filter(|file| !is_file_ahead(file)).collect();
        lift.objects.retain(|key, _| match self.pins.objects.get(key).and_then(|pin| pin.until.commit()) {
            Some(commit) => !is_behind(commit),
            _ => !self.wanted.get(key).is_some_and(|object| is_file_ahead(&object.origin.file)),
        });
        let lifted = queue[index]
            .delta
            .objects
            .iter()
            .filter(|(key, _)| lift.objects.contains_key(key))
            .flat_map(|(_, (old, new))| old.iter().chain(new));
        lift.origins = lifted.flat_map(|object| self.moved.names_of(&object.origin.file)).collect();
        lift
    }

    /// A commit may have been written before the halt, so it does not show that anyone has found out.
    fn drops_unknown_work(&self, lift: &Lift) -> bool {
        self.unknown.iter().any(|key| lift.objects.get(key).is_some_and(|is_held| !is_held || !key.is_request()))
    }

    /// Whether the open commit has anything to do after this request.
    fn goes_on_after(&self, request: &Object) -> bool {
        let is_changed = |object: &Object| self.applied.get(&object.key).is_none_or(|old| old.digest != object.digest);
        self.operations.iter().any(|other| other.key != request.key)
            || self.wanted.values().any(|object| object.wave() > request.wave() && is_changed(object))
            || self.applied.keys().any(|key| !key.is_request() && !self.wanted.contains_key(key))
    }

    /// Whether the lift would take a workload, a deletion or a renamed request past an operation, which may be its backup.
    pub(super) fn passes_operation(&self, lift: &Lift, queue: &[Later], index: usize) -> bool {
        let delta = &queue[index].delta;
        // A file that does not parse may hold a request.
        let may_add = |later: &Later| {
            let breaks = later.delta.files.iter().any(|(path, file)| file.may_hide_request && !lift.has_file(path));
            breaks || later.delta.new_requests().any(|request| !self.wanted.contains_key(&request.key))
        };
        let between = queue[..index].iter().any(may_add);
        let is_overtaken = |old: &&Arc<Object>| lift.renames(old, delta) && (index > 0 || self.goes_on_after(old));
        let passes = |workload: &Arc<Object>| {
            let own_earlier = delta
                .new_requests()
                .any(|it| it.wave() < workload.wave() && !lift.takes(it) && !self.wanted.contains_key(&it.key));
            between || own_earlier || self.operations.iter().any(|it| it.wave() >= workload.wave() && !lift.takes(it))
        };
        (between && self.loses_objects(lift, delta))
            || self.operations.iter().any(is_overtaken)
            || self.moved_workloads(lift, delta).into_iter().any(passes)
    }

    fn loses_objects(&self, lift: &Lift, delta: &Delta) -> bool {
        let is_held = |key: &Key| {
            lift.objects.get(key) == Some(&true)
                || delta.files.values().any(|file| file.objects.iter().any(|it| it.key == *key))
        };
        delta.rebuilt.is_none()
            && self.applied.values().any(|old| !old.key.is_request() && lift.takes(old) && !is_held(&old.key))
    }

    /// Those that the lift takes, and those that restart or reload with the configuration that it takes.
    fn moved_workloads<'a>(&'a self, lift: &'a Lift, delta: &'a Delta) -> Vec<&'a Arc<Object>> {
        let changed = delta.objects.values().filter_map(|(old, new)| new.as_ref().or(old.as_ref()));
        let in_files =
            delta.files.values().flat_map(|file| &file.objects).filter(|it| !lift.objects.contains_key(&it.key));
        let known = self.applied.values().chain(self.wanted.values()).chain(lift.in_files(delta));
        let mut moved: BTreeSet<_> = known.filter(|it| lift.takes(it)).map(|it| &it.key).collect();
        moved.extend(lift.objects.keys());
        moved.retain(|key| key.is("", "ConfigMap") || key.is("", "Secret"));
        let is_moved = |follower: &&Arc<Object>| plan::references(follower).iter().any(|it| moved.contains(it));
        changed
            .chain(in_files)
            .filter(|object| object.key.is_workload() && lift.takes(object))
            .chain(plan::followers(self.wanted).filter(is_moved))
            .chain(delta.rebuilt.iter().flatten())
            .collect()
    }
}

/// The commits before `index` whose changes come along with `lift`, since its objects hold them. Each has what of it comes.
pub fn carried(queue: &[Later], index: usize, lift: &Lift, pins: &Pins) -> Vec<(CommitId, String)> {
    let carries = |(place, later): (usize, &Later)| {
        let has_moved =
            |pin: Option<CommitId>| pin.is_some_and(|pin| queue[..place].iter().all(|it| it.commit.id != pin));
        let objects = later.delta.objects.keys().filter(|key| lift.objects.contains_key(key));
        let objects = objects.filter(|key| !has_moved(pins.objects.get(key).and_then(|pin| pin.until.commit())));
        // What changes in a file that does not parse is not known object by object.
        let is_carried = |(file, change): &(&Arc<str>, &ChangedFile)| {
            lift.has_file(file) || ((change.is_broken || change.was_broken) && lift.origins.contains(&***file))
        };
        let files = later.delta.files.iter().filter(is_carried).map(|(file, _)| file);
        let files = files.filter(|file| !has_moved(pins.file_pin(file)));
        let what: Vec<_> = objects.map(Key::to_string).chain(files.map(|file| file.to_string())).collect();
        (!what.is_empty()).then(|| (later.commit.id, text::list(what)))
    };
    queue[..index].iter().enumerate().filter_map(carries).collect()
}

pub fn describe_carried(carried: &[(CommitId, String)]) -> String {
    text::list(carried.iter().map(|(commit, what)| format!("what {} changes in {what}", commit.short())))
}

/// The first later commit that sets `confirmBatchNum` to `batch`, and comes before the next change of the template.
pub fn confirmation(
    queue: &[Later],
    moved: &BTreeSet<String>,
    owner: &Key,
    workload: &Key,
    batch: u32,
) -> Option<usize> {
    let number = |object: &Option<Arc<Object>>| object.as_ref().and_then(|it| it.body.int("spec.confirmBatchNum"));
    let template = |object: &Option<Arc<Object>>| object.as_ref().and_then(|it| it.template_digest());
    let keeps_template =
        |later: &&Later| later.delta.objects.get(workload).is_none_or(|(old, new)| template(old) == template(new));
    queue.iter().take_while(keeps_template).position(|later| {
        let confirms = |(old, new): &(_, _)| number(old) != number(new) && number(new) == Some(batch.into());
        later.delta.objects.get(owner).is_some_and(confirms) && !moved.contains(&later.commit.id.to_string())
    })
}
