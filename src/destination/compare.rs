//! One live object held against Git, as the API server would store both.

use super::client::Expect;
use super::error::Result;
use super::sync::Destination;
use crate::api::{Change, ChangeAction};
use crate::model::ownership::{self, MANAGED_LABEL};
use crate::model::{Addition, Json, Key, Member, Object, View, additions_of};
use crate::plan;
use serde_json::Value;

/// For an object that never stands still.
const MOST_LOOKS: u32 = 5;

/// Without what the server or lockstep keeps for itself.
pub fn essence(mut object: Value) -> Value {
    for path in [
        "status",
        "metadata.managedFields",
        "metadata.resourceVersion",
        "metadata.generation",
        "metadata.uid",
        "metadata.creationTimestamp",
    ] {
        object.unset(path);
    }
    // It repeats a Secret's values.
    object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|it| it.remove("kubectl.kubernetes.io/last-applied-configuration"));
    object
}

impl Destination {
    pub fn unignored(&self, key: &Key, member: Option<&Member>, mut additions: Vec<Addition>) -> Vec<Addition> {
        let rules = self.config.spec.ignore_differences.iter().filter(|rule| rule.covers(key, member));
        additions.retain(|addition| {
            !rules.clone().flat_map(|rule| &rule.json_pointers).any(|pointer| addition.is_within(pointer))
        });
        additions
    }

    /// What an apply would change. Defaults, order and spelling are the server's on both sides, so they never show.
    /// With `additions`, so does what was added by hand, which no apply removes.
    pub async fn compare(&self, object: &Object, held: bool, additions: bool) -> Result<Option<Change>> {
        let mut looks = 0;
        let (live, mut wanted) = loop {
            let Some((live, wanted)) = self.acting_for(object).live_and_wanted(object, held).await? else {
                return Ok(None);
            };
            looks += 1;
            // What a controller writes between the two requests would show as drift.
            if Expect::like(live.as_ref()) == Expect::like(Some(&wanted)) || looks == MOST_LOOKS {
                break (live, wanted);
            }
        };
        let is_freed = live.as_ref().is_some_and(crate::model::directives::is_freed);
        for addition in
            self.unignored(&object.key, object.member.as_deref(), additions_of(&wanted)).iter().filter(|_| additions)
        {
            addition.remove_from(&mut wanted);
        }
        // Before a takeover, lockstep's own label is no difference.
        if let Some(live) =
            live.as_ref().filter(|it| ownership::owners(it).next().is_none() && it.label(MANAGED_LABEL).is_none())
        {
            wanted["metadata"]["labels"].as_object_mut().into_iter().for_each(|it| _ = it.remove(MANAGED_LABEL));
            if live.meta().labels().is_null() && wanted["metadata"]["labels"] == serde_json::json!({}) {
                wanted.unset("metadata.labels");
            }
        }
        let (live, wanted) = (live.map(essence), essence(wanted));
        if (live.as_ref() == Some(&wanted) && !is_freed) || (live.is_some() && object.is_only_created()) {
            return Ok(None);
        }
        let remark = if is_freed { "its reconcile is disabled, so nothing is put back\n" } else { "" };
        let like = |body: Value| Object { body: body.into(), ..object.clone() };
        Ok(Some(Change {
            action: if live.is_some() { ChangeAction::Update } else { ChangeAction::Create },
            object: object.key.to_string(),
            file: object.origin.file.to_string(),
            diff: remark.to_string()
                + &match live {
                    Some(live) => plan::diff(Some(&like(live)), &like(wanted)),
                    None => plan::diff(None, object),
                },
            ..Change::default()
        }))
    }
}
