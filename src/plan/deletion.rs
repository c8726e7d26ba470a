//! Deletions that wait for a person.

use super::{Facts, Input, Step};
use crate::api::Amount;
use crate::directives::{has_option, is_never_pruned};
use crate::json::Json;
use crate::object::{Key, Object};
use crate::text;

pub fn holds_data(key: &Key) -> bool {
    key.is("", "Namespace") || key.is_crd() || key.is("", "PersistentVolumeClaim") || key.is("", "PersistentVolume")
}

fn is_precious(key: &Key, before: Option<&Object>) -> bool {
    let takes_claims =
        |object: &Object| object.body.text("spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete";
    holds_data(key) || before.is_some_and(|object| takes_claims(object) || has_option(&object.body, "Prune=confirm"))
}

pub fn gate(input: &Input, facts: &Facts) -> Option<Step> {
    let before = |key: &Key| input.previous.get(key).map(|object| &**object);
    let is_lasting = |key: &&Key| !key.is_request() && before(key).is_none_or(|object| object.hook.is_empty());
    let is_deleted = |key: &&Key| !facts.keeps(key) && !before(key).is_some_and(|object| is_never_pruned(&object.body));
    let deleted: Vec<_> = input.dropped().map(|(key, _)| key).filter(is_lasting).filter(is_deleted).cloned().collect();
    if deleted.iter().all(|key| facts.approved.contains(key)) {
        return None;
    }
    // Without what this commit adds, which is in the inventory from its first write on.
    let total = input.inventory.iter().filter(|(key, entry)| is_lasting(key) && entry.digest.is_some()).count();
    let limit = facts.prune_limit.as_ref().and_then(|limit: &Amount| limit.of(u32::try_from(total).ok()?));
    let precious: Vec<_> = deleted.iter().filter(|key| is_precious(key, before(key))).collect();
    let reason = match () {
        () if deleted.len() > limit.map_or((total / 2).max(5), |limit| limit as usize) => {
            format!(
                "it deletes {} of {}: {}",
                deleted.len(),
                text::count(total, "object"),
                text::list(precious.into_iter().chain(deleted.iter().filter(|key| !is_precious(key, before(key)))))
            )
        }
        () if !precious.is_empty() => format!("it deletes {}", text::list(precious)),
        () => return None,
    };
    Some(Step::Approval { reason, deleted })
}
