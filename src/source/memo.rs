//! Work that the GitSyncs of one process share, such as the build of a parent that each child reads.

use crate::model::Digest;
use parking_lot::Mutex as Locked;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use tokio::sync::OnceCell;

/// More than a daemon has GitSyncs. It bounds what those that were deleted leave behind.
const MOST_SHELVES: usize = 10_000;

static EPOCH: AtomicU64 = AtomicU64::new(0);

/// How long a result holds.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord, Default)]
pub enum Life {
    /// It rests on nothing but its key.
    #[default]
    Lasting,
    /// It rests on the cluster, or it is a failure that a key or a tool may yet end.
    UntilForgotten,
    /// Only those who already wait for it get it.
    Passing,
}

type Cell<T> = Arc<OnceCell<(T, Life, u64)>>;
type Shelf<T> = VecDeque<(Digest, Cell<T>)>;

/// Each shelf keeps its latest few results.
pub struct Memo<T> {
    shelves: Locked<BTreeMap<String, Shelf<T>>>,
    depth: usize,
}

/// Ends all results that last [`Life::UntilForgotten`].
pub fn forget() {
    EPOCH.fetch_add(1, SeqCst);
}

impl<T: Clone> Memo<T> {
    pub const fn keeping(depth: usize) -> Self {
        Self { shelves: Locked::new(BTreeMap::new()), depth }
    }

    fn cell(&self, shelf: &str, key: Digest) -> Cell<T> {
        let mut shelves = self.shelves.lock();
        if shelves.len() > MOST_SHELVES {
            shelves.clear();
        }
        let (shelf, epoch) = (shelves.entry(shelf.into()).or_default(), EPOCH.load(SeqCst));
        let holds = |(_, life, made): &(T, Life, u64)| {
            *life == Life::Lasting || (*life, *made) == (Life::UntilForgotten, epoch)
        };
        shelf.retain(|(_, cell)| cell.get().is_none_or(holds));
        let known = shelf.iter().position(|(other, _)| *other == key).and_then(|index| shelf.remove(index));
        let cell = known.map(|(_, cell)| cell).unwrap_or_default();
        shelf.truncate(self.depth - 1);
        shelf.push_front((key, cell.clone()));
        cell
    }

    /// Of those who ask at once, one does the work.
    pub async fn get<E>(
        &self,
        shelf: &str,
        key: Digest,
        make: impl Future<Output = Result<(T, Life), E>>,
    ) -> Result<T, E> {
        let made = || async {
            let epoch = EPOCH.load(SeqCst);
            make.await.map(|(value, life)| (value, life, epoch))
        };
        Ok(self.cell(shelf, key).get_or_try_init(made).await?.0.clone())
    }
}
