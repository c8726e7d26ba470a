//! Whether a new GitSync has had a ledger before. Those that arrive together ask together.

use crate::api::GIT_SYNC_LABEL;
use crate::destination::{Cluster, Resource, Result};
use crate::model::Json;
use parking_lot::Mutex as Locked;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tokio::sync::{Mutex, oneshot};

/// So many names keep a selector well within the length of a URL.
const NAMES_A_REQUEST: usize = 50;

/// By namespace.
#[derive(Default)]
pub struct Newcomers(Locked<HashMap<String, Arc<Line>>>);

pub struct Newcomer {
    line: Arc<Line>,
    told: oneshot::Receiver<bool>,
}

#[derive(Default)]
struct Line {
    namespace: String,
    waiting: Locked<Vec<(String, oneshot::Sender<bool>)>>,
    /// Held by the one that asks for all.
    asking: Mutex<()>,
}

impl Newcomers {
    /// The next one of this namespace that asks, asks for this GitSync too.
    pub fn join(&self, namespace: &str, name: &str) -> Newcomer {
        let new_line = || Arc::new(Line { namespace: namespace.into(), ..Line::default() });
        let line = self.0.lock().entry(namespace.into()).or_insert_with(new_line).clone();
        let (tell, told) = oneshot::channel();
        line.waiting.lock().push((name.into(), tell));
        Newcomer { line, told }
    }
}

impl Newcomer {
    /// False in any doubt. The answer may lag, which is safe: a second head cannot be stored, and nothing acts before that.
    pub async fn proves_unknown(mut self, cluster: &Cluster) -> bool {
        let _asking = self.line.asking.lock().await;
        loop {
            match self.told.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => self.line.answer(cluster).await,
                answer => return answer == Ok(true),
            }
        }
    }
}

impl Line {
    async fn answer(&self, cluster: &Cluster) {
        let first: Vec<_> = self.waiting.lock().extract_if(.., |_| true).take(NAMES_A_REQUEST).collect();
        let names: Vec<_> = first.iter().map(|(name, _)| name.as_str()).collect();
        if let Ok(known) = with_traces(cluster, &self.namespace, &names).await {
            first.into_iter().for_each(|(name, tell)| _ = tell.send(!known.contains(&name)));
        }
    }
}

/// Those of these GitSyncs that have any part of a ledger, or any record.
async fn with_traces(cluster: &Cluster, namespace: &str, names: &[&str]) -> Result<HashSet<String>> {
    let (selector, mut known) = (format!("{GIT_SYNC_LABEL} in ({})", names.join(",")), HashSet::new());
    for resource in [Resource::LEDGER, Resource::COMMIT_RECORD] {
        let traces = cluster.list_cached(&resource, namespace, &selector).await?;
        known.extend(traces.iter().filter_map(|trace| trace.label(GIT_SYNC_LABEL)).map(String::from));
    }
    Ok(known)
}
