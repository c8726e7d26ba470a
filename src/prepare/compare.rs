//! The live objects held against Git, as the API server would store both.

use super::ground::Ground;
use crate::api::{Change, ChangeAction};
use crate::destination::{self, Destination, each};
use crate::ledger::Stored;
use crate::model::{CommitId, Object};
use crate::source::git::Remotes;
use crate::source::{Result, Source};

/// How the cluster differs from the commit that is being applied, which it also gives, or else from the applied one.
pub async fn compare(destination: &Destination, remotes: &Remotes) -> Result<(Vec<Change>, Option<CommitId>)> {
    let mut source = Source::new(destination, remotes);
    source.remote.fetch_once(destination.config.spec.branch.as_deref()).await?;
    let stored = Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    let (head, holds) = (stored.head(), &stored.head().holds);
    let lost = || crate::source::git::Error::Refused("the repository no longer has the applied commit".into());
    let (mut desired, open) =
        (source.applied(head).await?.ok_or_else(lost)?, head.open.as_ref().filter(|it| it.written).map(|it| it.commit));
    if let Some(commit) = open {
        let ground = Ground { head, inventory: &stored.inventory, previous: &desired };
        desired = ground.render(destination, &mut source, commit).await?.desired;
    }
    if let Some(problem) = desired.problems.first() {
        return Err(crate::source::git::Error::Refused(problem.to_string()).into());
    }
    let lasting = desired
        .objects
        .values()
        .filter(|object| object.hook.is_empty() && !object.key.is_request() && !object.runs_once());
    let compare = |object: std::sync::Arc<Object>| async move {
        destination.compare(&object, holds.contains_key(&object.key), true).await.or_else(|error| {
            let cause: String = error
                .into_flaws(object.has_secrets())?
                .iter()
                .map(|flaw| format!("cannot be applied: {} {}\n", flaw.field, flaw.message))
                .collect();
            let (object, file) = (object.key.to_string(), object.origin.file.to_string());
            destination::Result::Ok(Some(Change {
                action: ChangeAction::Update,
                object,
                file,
                diff: cause,
                ..Change::default()
            }))
        })
    };
    let changes = each(lasting.cloned().collect::<Vec<_>>(), compare).await.into_iter().filter_map(|it| it.transpose());
    Ok((changes.collect::<destination::Result<_>>()?, open))
}
