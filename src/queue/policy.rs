//! What keeps a commit that policy refuses out of the cluster. Pure.
//!
//! A later commit's tree holds all that came before it. So whatever lets that tree in early, a move or a jump, must answer for the
//! commits that it passes.

use super::delta::Later;
use super::fix::Lift;
use crate::api::PullRequest;
use crate::model::{CommitId, Object, is_within};
use serde_json::Value;
use std::sync::Arc;

/// Where a commit comes from, and what policy makes of that.
#[derive(Clone, Default)]
pub struct Provenance {
    pub signer: String,
    pub pull_request: Option<PullRequest>,
    pub refusal: Option<String>,
    /// Why the pull request is not known, where policy can do without it.
    pub gap: Option<String>,
    /// What its `Lockstep-Fixes` trailers name without doubt.
    pub endorses: Vec<CommitId>,
}

pub struct Vetted {
    pub later: Later,
    pub provenance: Provenance,
}

fn endorses(line: &[Vetted], by: usize, refused: usize) -> bool {
    let Provenance { refusal, endorses, .. } = &line[by].provenance;
    refusal.is_none() && endorses.iter().any(|id| line[refused].later.commit.ids.contains(id))
}

fn passes(line: &[Vetted], index: usize) -> bool {
    line[index].provenance.refusal.is_none() || (index + 1..line.len()).any(|by| endorses(line, by, index))
}

/// Whether each field that `changed` differs in is as it was `before`. Other commits may have changed the rest.
fn is_taken_back(before: &Value, changed: &Value, after: &Value) -> bool {
    match (before, changed) {
        _ if before == changed || before == after => true,
        (Value::Object(old), Value::Object(new)) => {
            old.keys().chain(new.keys()).all(|key| is_taken_back(&before[key], &changed[key], &after[key]))
        }
        (Value::Array(old), Value::Array(new))
            if old.len() == new.len() && after.as_array().is_some_and(|it| it.len() == old.len()) =>
        {
            (0..old.len()).all(|i| is_taken_back(&before[i], &changed[i], &after[i]))
        }
        _ => false,
    }
}

/// Saying so is not enough: each change must be gone.
fn undoes(line: &[Vetted], by: usize, refused: usize) -> bool {
    let (old, new) = (&line[refused].later, &line[by].later);
    let body = |side: &Option<Arc<Object>>| side.as_ref().map(|object| object.body.clone()).unwrap_or_default();
    let is_undone = |(key, (before, changed)): (_, &(_, _))| {
        let is_in_repaired_file =
            |object: &Arc<Object>| new.delta.files.get(&object.origin.file).is_some_and(|file| file.was_broken);
        match new.delta.objects.get(key) {
            Some((_, after)) => is_taken_back(&body(before), &body(changed), &body(after)),
            None => before.as_ref().is_some_and(is_in_repaired_file),
        }
    };
    old.commit.is_among(&new.commit.reverts)
        && passes(line, by)
        && old.delta.objects.iter().all(is_undone)
        && old
            .delta
            .files
            .iter()
            .all(|(path, file)| !(file.is_broken || file.was_broken) || new.delta.files.contains_key(path))
}

/// The commits before `index` whose changes its tree holds against policy.
fn smuggled(line: &[Vetted], index: usize) -> impl Iterator<Item = &Vetted> {
    let is_in = move |it: &usize| !passes(line, *it) && !(it + 1..=index).any(|by| undoes(line, by, *it));
    (0..index).filter(is_in).map(|it| &line[it]).filter(|it| !it.later.delta.files.is_empty())
}

fn complaint(refused: &Vetted) -> String {
    let (id, why) = (refused.later.commit.id.short(), refused.provenance.refusal.as_deref().unwrap_or_default());
    format!("policy refuses {id}: {why}")
}

/// Why `lift` of the commit at `index` cannot move up into the first of the line, if it cannot.
pub fn objection_to_move(line: &[Vetted], index: usize, lift: &Lift) -> Option<String> {
    if !passes(line, index) {
        return Some(complaint(&line[index]));
    }
    // The move would have a refused commit go on, so it must be what clears that.
    if line[0].provenance.refusal.is_some() && !endorses(line, index, 0) && !undoes(line, index, 0) {
        return Some("it neither reverts all of the refused commit nor names it in Lockstep-Fixes".into());
    }
    let lifted = line[index].later.delta.objects.iter().filter(|(key, _)| lift.objects.contains_key(key));
    let files: Vec<_> = lifted.flat_map(|(_, (_, new))| new).map(|object| &object.origin.file).collect();
    let is_carried = |refused: &&Vetted| {
        let delta = &refused.later.delta;
        // A template or a ComponentVersion can hold a change that shows only in an object which comes later.
        let is_latent = delta.is_built
            || line[index].later.delta.is_built
            || delta.objects.keys().any(|key| key.is_ours("ComponentVersion") || key.is_ours("ComponentDefinition"));
        (is_latent && !lift.is_empty() && !undoes(line, index, 0))
            || delta.objects.keys().any(|key| lift.objects.contains_key(key))
            || delta.files.iter().any(|(path, file)| {
                // What a file that did not parse or build has changed is not known object by object.
                let is_opaque = file.is_broken || file.was_broken;
                (is_opaque && (files.contains(&path) || delta.rebuilt.is_some()))
                    || lift.files.iter().any(|it| is_within(path, it))
            })
    };
    smuggled(line, index)
        .find(is_carried)
        .map(|refused| format!("it would carry in another commit, and {}", complaint(refused)))
}

/// Why the queue cannot jump to the last of the line, if it cannot.
pub fn objection_to_jump(line: &[Vetted]) -> Option<String> {
    let last = line.len().checked_sub(1)?;
    let own = line.last().filter(|it| it.provenance.refusal.is_some() && !it.later.delta.files.is_empty());
    smuggled(line, last).chain(own).next().map(complaint)
}
