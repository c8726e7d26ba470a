//! A ledger that was put back from a backup. The cluster may have had any commit since, and nothing says which.

use super::jump::requests_on;
use crate::destination::Destination;
use crate::model::{CommitId, Key, Object, Objects, Problem, text};
use crate::plan::{Component, definition_name, references, rollout_for};
use crate::source::{Result, Source};
use std::collections::HashSet;
use std::sync::Arc;

/// Why these commits cannot simply be applied again, if they cannot.
pub async fn doubt_restore(
    destination: &Destination,
    source: &mut Source,
    queue: &[CommitId],
) -> Result<Option<Problem>> {
    let hint =
        "Find out which commit the cluster had last, and resume at it with --skip-ops. Those after it follow in order.";
    let doubt =
        |cause: String| Ok(Some(Problem::new(format!("the ledger was restored from a backup, and {cause}"), hint)));
    let requests = requests_on(destination, source, queue).await?;
    if !requests.is_empty() {
        return doubt(format!(
            "operations may have run since: {}",
            text::list(requests.iter().map(|(key, _)| key.name()))
        ));
    }
    let mut changed = HashSet::new();
    for &id in queue {
        let commit = source.commit(id).await?;
        let (delta, tree) = (source.delta(&commit).await?, source.tree(id).await?);
        if !tree.problems.is_empty() {
            return doubt(format!("{} cannot be read, so it may hold an operation", id.short()));
        }
        let repeats =
            |key, object: &Object| !object.hook.is_empty() || (object.runs_once() && delta.objects.contains_key(key));
        if let Some((key, _)) = tree.objects.iter().find(|(key, it)| !delta.objects.is_empty() && repeats(*key, it)) {
            return doubt(format!("{key} may have run since"));
        }
        let mut versions = delta.objects.values().filter_map(|(old, new)| new.as_ref().or(old.as_ref()));
        if let Some(key) = versions.find_map(|object| sets_off_work(object, &tree.objects)) {
            return doubt(format!("an operation or an action for {key} may have run since"));
        }
        if let Some(key) = delta.objects.keys().find(|key| !changed.insert((*key).clone())) {
            return doubt(format!("applying the commits since then again could take {key} back in time"));
        }
    }
    Ok(None)
}

/// The workload whose `beforeRollout`, `afterBatch` or lifecycle actions a change of this object may set off.
fn sets_off_work(changed: &Arc<Object>, tree: &Objects) -> Option<Key> {
    let has_operations = match rollout_for(tree, &changed.key) {
        Some((_, spec)) => spec.before_rollout.is_some() || spec.after_batch.is_some(),
        None => changed.key.is_ours("ModuleDeployment") && definition_name(changed).is_some(),
    };
    // A component also acts for its definition, and for the configuration that it mounts.
    let is_concerned = |it: &Component| *it.key() == changed.key || references(&it.workload).contains(&changed.key);
    let mut components = Component::of(changed, tree).into_iter().chain(Component::all(tree));
    let acting = components.find(|it| !it.definition.lifecycle_actions.is_empty() && is_concerned(it));
    has_operations.then(|| changed.key.clone()).or(acting.map(|it| it.key().clone()))
}
