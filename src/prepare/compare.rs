//! The live objects held against Git, as the API server would store both.

use super::family::Family;
use super::ground::Ground;
use crate::api::{Change, ChangeAction};
use crate::destination::{self, Destination, each};
use crate::ledger::Stored;
use crate::model::{CommitId, Object, Role};
use crate::source::git::Remotes;
use crate::source::{Result, Source, missing_branch};
use crate::state::Config;

/// How the cluster differs from a GitSync and all below it. Each is held against the commit that it is applying, which is
/// given for the first, or else against the applied one. One that has applied nothing is held against its branch.
pub async fn compare(destination: &Destination, remotes: &Remotes) -> Result<(Vec<Change>, Option<CommitId>)> {
    let (mut family, source) = (Family::of(destination).await?, Source::new(destination, remotes));
    let _shared = source.remote.clone();
    let (mut changes, open) = compare_one(source, &mut family).await?;
    while let Some(child) = family.next() {
        changes.extend(Box::pin(compare_one(Source::new(&destination.with(child)?, remotes), &mut family)).await?.0);
    }
    Ok((changes, open))
}

async fn compare_one(mut source: Source, family: &mut Family) -> Result<(Vec<Change>, Option<CommitId>)> {
    let config = source.destination.config.clone();
    let (branch, known) = (config.spec.branch.as_deref(), source.remote.snapshots().borrow().refs.clone());
    let refs = match known.filter(|_| config.spec.is_defined_in_git()) {
        Some(refs) => refs,
        None => source.remote.fetch_once(branch).await?,
    };
    let stored = Stored::read(&source.destination.own, &config.namespace, &config.name).await?;
    let (head, holds) = (stored.head(), &stored.head().holds);
    let lost = || crate::source::git::Error::Refused("the repository no longer has the applied commit".into());
    let (mut desired, open) =
        (source.applied(head).await?.ok_or_else(lost)?, head.open.as_ref().filter(|it| it.written).map(|it| it.commit));
    let tip = || {
        refs.tip(branch).ok_or_else(|| crate::source::git::Error::Refused(missing_branch(&config, &refs).to_string()))
    };
    let commit = open.or(head.applied).map_or_else(tip, Ok)?;
    let destination =
        &source.destination.with(Config { spec: source.spec_at(commit).await?, ..Config::clone(&config) })?;
    if Some(commit) != head.applied || open.is_some() {
        let ground = Ground { head, inventory: &stored.inventory, previous: &desired };
        desired = ground.render(destination, &mut source, commit).await?.desired;
    }
    let is_new = head.applied.is_none();
    family.add_children(&mut source, is_new.then_some(commit).as_slice(), &stored.inventory).await?;
    if let Some(problem) = desired.problems.first() {
        return Err(crate::source::git::Error::Refused(problem.to_string()).into());
    }
    let lasting = desired
        .objects
        .values()
        .filter(|object| object.hook.is_empty() && !object.key.is_request() && !object.runs_once())
        .filter(|object| !is_new || object.role != Role::Child);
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
