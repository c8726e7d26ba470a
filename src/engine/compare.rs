//! The live objects held against Git, as the API server would store both.

use super::prepare::Ground;
use super::source::Source;
use super::{Result, Scope, each};
use crate::api::{Change, ChangeAction};
use crate::cluster::{self, Addition, Expect};
use crate::git::{CommitId, Remotes};
use crate::json::Json;
use crate::ledger::Stored;
use crate::object::{Key, Object};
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

impl Scope {
    pub fn unignored(&self, key: &Key, mut additions: Vec<Addition>) -> Vec<Addition> {
        let rules = self.spec.ignore_differences.iter().filter(|rule| rule.covers(key));
        additions.retain(|addition| {
            !rules.clone().flat_map(|rule| &rule.json_pointers).any(|pointer| addition.is_within(pointer))
        });
        additions
    }

    /// What an apply would change. Defaults, order and spelling are the server's on both sides, so they never show.
    /// With `additions`, so does what was added by hand, which no apply removes.
    pub async fn compare(&self, object: &Object, held: bool, additions: bool) -> cluster::Result<Option<Change>> {
        let mut looks = 0;
        let (live, mut wanted) = loop {
            let Some((live, wanted)) = self.live_and_wanted(object, held).await? else { return Ok(None) };
            looks += 1;
            // What a controller writes between the two requests would show as drift.
            if Expect::like(live.as_ref()) == Expect::like(Some(&wanted)) || looks == MOST_LOOKS {
                break (live, wanted);
            }
        };
        let is_freed = live.as_ref().is_some_and(crate::directives::is_freed);
        for addition in self.unignored(&object.key, cluster::additions(&wanted)).iter().filter(|_| additions) {
            addition.remove_from(&mut wanted);
        }
        let (live, wanted) = (live.map(essence), essence(wanted));
        if (live.as_ref() == Some(&wanted) && !is_freed)
            || (live.is_some() && crate::directives::is_only_created(&object.body))
        {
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

/// How the cluster differs from the commit that is being applied, which it also gives, or else from the applied one.
pub async fn compare(scope: &Scope, remotes: &Remotes) -> Result<(Vec<Change>, Option<CommitId>)> {
    let mut source = Source::new(scope, remotes);
    source.remote.fetch_once(scope.spec.branch.as_deref()).await?;
    let stored = Stored::read(&scope.own, &scope.namespace, &scope.name).await?;
    let (mut head, holds) = (stored.head().clone(), &stored.head().holds);
    let lost = || crate::git::Error::Refused("the repository no longer has the applied commit".into());
    let (mut desired, open) = (
        source.applied(&head).await?.ok_or_else(lost)?,
        head.open.as_ref().filter(|it| it.written).map(|it| it.commit),
    );
    if let Some(commit) = open {
        let mut ground = Ground { head: &mut head, inventory: &stored.inventory, previous: &desired };
        desired = ground.render(scope, &mut source, commit).await?.desired;
    }
    if let Some(problem) = desired.problems.first() {
        return Err(crate::git::Error::Refused(problem.to_string()).into());
    }
    let lasting = desired
        .objects
        .values()
        .filter(|object| object.hook.is_empty() && !object.key.is_request() && !object.runs_once());
    let compare = |object: std::sync::Arc<Object>| async move {
        scope.compare(&object, holds.contains_key(&object.key), true).await.or_else(|error| {
            let cause: String = error
                .into_flaws(object.has_secrets())?
                .iter()
                .map(|flaw| format!("cannot be applied: {} {}\n", flaw.field, flaw.message))
                .collect();
            let (object, file) = (object.key.to_string(), object.origin.file.to_string());
            cluster::Result::Ok(Some(Change {
                action: ChangeAction::Update,
                object,
                file,
                diff: cause,
                ..Change::default()
            }))
        })
    };
    let changes = each(lasting.cloned().collect::<Vec<_>>(), compare).await.into_iter().filter_map(|it| it.transpose());
    Ok((changes.collect::<cluster::Result<_>>()?, open))
}
