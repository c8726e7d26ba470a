//! Brings a GitSync in the cluster up to date with the command line.

use super::args::Source;
use super::session::Session;
use super::{Exit, Result, Stop, install, intervene};
use crate::api::{self, GitSync, Verb};
use crate::destination::{self, Ambient, Resource};
use crate::ledger::Stored;
use crate::model::{Json, to_json};

/// Repeats `attempt` for as long as the API server is away or another writer gets in between.
pub async fn patiently<T>(
    mut say: impl FnMut(&str),
    attempt: impl AsyncFn() -> destination::Result<T>,
) -> destination::Result<T> {
    let mut backoff = Ambient::system().backoff(5);
    loop {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            Err(destination::Error::Unavailable(cause)) => say(&format!("{cause}; trying again")),
            result => return result,
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// A value for the annotation that has a GitSync fetch at once.
pub fn new_refresh() -> String {
    format!("{}-{:04x}", Ambient::system().now().0, Ambient::system().random() >> 48)
}

/// Installs what is missing, and creates or updates the GitSync so that it fetches at once.
pub async fn declare(
    session: &Session,
    name: Option<&str>,
    source: &Source,
    mut say: impl FnMut(&str),
) -> Result<Option<(GitSync, u64)>> {
    if source.operations().is_some() && !source.is_restore() {
        return Err(Stop(Exit::Usage, "--run-ops and --skip-ops go with --from notes".into()));
    }
    let cluster = &session.cluster;
    let namespace = Resource::NAMESPACE.at("", &session.namespace);
    let place = session.place(name.unwrap_or_default());
    let existing = patiently(&mut say, async || cluster.get(&place).await)
        .await?
        .map(serde_json::from_value::<GitSync>)
        .transpose()?;
    let spec = name.map(|name| session.spec(name, existing.as_ref(), source)).transpose()?;
    patiently(&mut say, async || install::ensure(cluster).await).await?;
    if existing.is_none() && matches!(cluster.get_metadata(&namespace).await, Ok(None)) {
        patiently(&mut say, async || cluster.create_or_adopt(&namespace, &namespace.manifest()).await).await?;
    }
    let Some(spec) = spec else { return Ok(None) };
    let ledger = session.ledger_for(&place.name, &spec)?;
    let read = async || Stored::read_head(&ledger.own, &session.namespace, &place.name).await;
    let stored = match (&spec.cluster, existing.and_then(|it| it.status)) {
        (None, _) => patiently(&mut say, read).await?,
        // Its status is to say what is wrong with the other cluster, and its writer refuses a late start.
        (Some(_), status) => match read().await {
            Ok(stored) => stored,
            Err(_) => Stored::ending_at(status.map_or(0, |it| it.records)),
        },
    };
    let head = stored.head();
    let is_first = head.applied.is_none() && !head.from_root && head.open.as_ref().is_none_or(|open| !open.written);
    let start = source.from.clone().filter(|_| is_first || source.is_restore());
    if start.is_none() && source.from.is_some() {
        say("the first sync has begun, so --from changes nothing");
    }
    // A daemon must not start at the head before it hears where to.
    let request = match start {
        Some(rev) => Some(intervene::request(session, Verb::Start, None, Some(rev), source.operations(), 0).await?),
        None => None,
    };
    let write = async || {
        let mut object = cluster.get(&place).await?.unwrap_or_else(|| place.manifest());
        object.set("spec", to_json(&spec));
        object.put("metadata.annotations", api::REFRESH, new_refresh());
        match &request {
            Some(request) => object.put("metadata.annotations", api::START, to_json(request).to_string()),
            None => object["metadata"]
                .get_mut("annotations")
                .and_then(|it| it.as_object_mut())
                .into_iter()
                .for_each(|it| _ = it.remove(api::START)),
        }
        if object.version().is_empty() {
            cluster.create(&place, &object).await
        } else {
            cluster.replace(&place, &object).await
        }
    };
    let declared: GitSync = serde_json::from_value(patiently(&mut say, write).await?)?;
    // A restored head is behind the records that earlier runs have shown.
    let shown = declared.status.as_ref().filter(|_| head.restored.is_some()).map_or(0, |it| it.records);
    Ok(Some((declared, head.sequence.max(shown))))
}
