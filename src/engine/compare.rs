//! The live objects held against the applied commit, as the API server would store both.

use super::source::Source;
use super::{Result, Scope, each};
use crate::api::{Change, ChangeAction};
use crate::cluster::{self, Expect};
use crate::git::Remotes;
use crate::json::Json;
use crate::ledger::Stored;
use crate::object::Object;
use crate::plan;
use serde_json::Value;

/// For an object that never stands still.
const MOST_LOOKS: u32 = 5;

/// Without what the server or lockstep keeps for itself.
fn essence(mut object: Value) -> Value {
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
    /// What an apply would change. Defaults, order and spelling are the server's on both sides, so they never show.
    pub async fn compare(&self, object: &Object) -> cluster::Result<Option<Change>> {
        let mut looks = 0;
        let (examined, wanted, live) = loop {
            let Some((examined, wanted)) = self.dry_run(object, false).await? else { return Ok(None) };
            let live = self.cluster.get(&examined.place).await?;
            looks += 1;
            // What a controller writes between the two requests would show as drift.
            if Expect::like(live.as_ref()) == examined.expect || looks == MOST_LOOKS {
                break (examined, essence(wanted), live.map(essence));
            }
        };
        if live.as_ref() == Some(&wanted) || examined.is_left_alone {
            return Ok(None);
        }
        let like = |body: Value| Object { body: body.into(), ..object.clone() };
        Ok(Some(Change {
            action: if live.is_some() { ChangeAction::Update } else { ChangeAction::Create },
            object: object.key.to_string(),
            file: object.origin.file.to_string(),
            diff: match live {
                Some(live) => plan::diff(Some(&like(live)), &like(wanted)),
                None => plan::diff(None, object),
            },
            ..Change::default()
        }))
    }
}

/// What drift repair would do, were nothing spared. Nothing is written.
pub async fn compare(scope: &Scope, remotes: &Remotes) -> Result<Vec<Change>> {
    let mut source = Source::new(scope, remotes);
    source.remote.fetch_once(scope.spec.branch.as_deref()).await?;
    let stored = Stored::read_head(&scope.own, &scope.namespace, &scope.name).await?;
    let Some(applied) = stored.head().applied else { return Ok(Vec::new()) };
    let desired = source.desired(applied, stored.head().applied_pins()).await?;
    if let Some(problem) = desired.problems.first() {
        return Err(crate::git::Error::Refused(problem.to_string()).into());
    }
    let lasting = desired
        .objects
        .values()
        .filter(|object| object.hook.is_empty() && !object.key.is_request() && !object.runs_once());
    let compare = |object: std::sync::Arc<Object>| async move {
        scope.compare(&object).await.or_else(|error| {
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
    Ok(each(lasting.cloned().collect::<Vec<_>>(), compare)
        .await
        .into_iter()
        .filter_map(|it| it.transpose())
        .collect::<cluster::Result<_>>()?)
}
