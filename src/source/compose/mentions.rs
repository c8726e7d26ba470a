//! Whether files may hold objects of a kind. It spares a build where all that matters is that they do not.

use crate::source::git;
use crate::source::render::{Blobs, decode};
use git2::Oid;
use parking_lot::Mutex as Locked;
use std::collections::BTreeMap;
use std::sync::Arc;

const MOST_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Default)]
pub struct Mentions {
    /// lockstep's `Chart`, or Jsonnet, which may make one.
    pub chart: bool,
    /// Argo CD's kinds.
    pub argo: bool,
}

pub fn mentions<'a>(
    blobs: &dyn Blobs,
    files: impl IntoIterator<Item = (&'a Arc<str>, &'a Oid)>,
) -> git::Result<Mentions> {
    static KNOWN: Locked<BTreeMap<Oid, Mentions>> = Locked::new(BTreeMap::new());
    let mut all = Mentions::default();
    for (name, id) in files {
        let known = KNOWN.lock().get(id).copied();
        let own = known.map_or_else(|| git::Result::Ok(Mentions::of(&blobs.read(*id)?.unwrap_or_default())), Ok)?;
        if known.is_none() {
            let mut known = KNOWN.lock();
            if known.len() > MOST_REMEMBERED {
                known.clear();
            }
            known.insert(*id, own);
        }
        all.chart |= own.chart || name.ends_with(".jsonnet");
        all.argo |= own.argo;
    }
    Ok(all)
}

impl Mentions {
    fn of(bytes: &[u8]) -> Self {
        let text = decode(bytes).unwrap_or_default();
        let is_kind = |(at, _): (usize, _)| text[..at].trim_end_matches([' ', '"', '\'', ':', '\t']).ends_with("kind");
        let chart = text.contains("lockstep.dev/") && text.match_indices("Chart").any(is_kind);
        Self { chart, argo: text.contains("argoproj.io/v1") }
    }
}
