//! A repository that GitSyncs share, kept current by one background task.

#[cfg(test)]
mod tests;

use super::access::Credentials;
use super::fetch::{self, Wanted};
use super::github_app::App;
use super::history::{Entries, History};
use super::packs::Packs;
use super::refs::Refs;
use super::route::Route;
use super::url::redact;
use super::{Error, Result, repack};
use crate::api::local_path;
use crate::destination::{Ambient, Backoff};
use crate::model::{CommitId, Digest};
use crate::source::network::{Network, Reach};
use crate::source::private;
use futures::future::BoxFuture;
use git2::Repository;
use notify::{RecursiveMode, Watcher};
use parking_lot::Mutex as Locked;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::{Instant, timeout};

/// A fetch that receives nothing for this long is abandoned and tried again.
const STALL: Duration = Duration::from_secs(30);
const READS_AN_OPENING: u32 = 100;

/// The last refs that were fetched whole, and why the latest attempt failed if it did.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot {
    pub refs: Option<Arc<Refs>>,
    pub error: Option<Error>,
}

/// Gives the credentials for each fetch, so that a changed Secret counts from the next one.
pub type Access = Box<dyn Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync>;

/// Lets a simulation say what a local repository has, and when it or a chart repository is away.
pub trait StandIn: Send + Sync {
    fn fetch(&self) -> Result<Refs>;
    #[cfg(test)]
    fn is_chart_repository_away(&self) -> bool;
}

/// Hands out one [`Remote`] for each URL.
#[derive(Clone)]
pub struct Remotes {
    pub network: Arc<Network>,
    pub cache: PathBuf,
    ambient: Ambient,
    stand_in: Option<Arc<dyn StandIn>>,
    open: Arc<Locked<HashMap<String, Weak<Remote>>>>,
}

impl Remotes {
    pub fn new(cache: PathBuf) -> Self {
        // The cache itself may be a folder that others use too, so only what lockstep names there is closed.
        for entry in fs::read_dir(&cache).into_iter().flatten().flatten() {
            let is_ours = hex::decode(entry.file_name().as_encoded_bytes()).is_ok_and(|digest| digest.len() == 16);
            if is_ours && entry.file_type().is_ok_and(|it| it.is_dir()) {
                drop(private::folder(&entry.path()));
            }
        }
        Self { network: Arc::default(), cache, ambient: Ambient::system(), stand_in: None, open: Arc::default() }
    }

    pub fn within(self, network: Arc<Network>) -> Self {
        Self { network, ..self }
    }

    #[cfg(test)]
    pub fn simulated(ambient: Ambient, stand_in: Arc<dyn StandIn>) -> Self {
        Self { network: Arc::default(), cache: PathBuf::new(), ambient, stand_in: Some(stand_in), open: Arc::default() }
    }

    /// How many fetches of each remote have failed.
    pub fn fetch_errors(&self) -> Vec<(String, u64)> {
        self.open
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .map(|remote| (redact(&remote.url), remote.failures.load(SeqCst)))
            .collect()
    }

    /// Clones are shared only within a `tenant`, which stands for all that decides the `reach` and the `access`.
    pub fn get(&self, url: &str, tenant: &str, reach: Reach, access: Access) -> Arc<Remote> {
        let id = Digest::of_text(&format!("{tenant} {url}")).to_string();
        let mut open = self.open.lock();
        open.retain(|_, remote| remote.strong_count() > 0);
        open.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let remote = Remote::start(url, reach, access, self.cache.join(&id), self);
            open.insert(id, Arc::downgrade(&remote));
            remote
        })
    }
}

pub struct Remote {
    pub url: String,
    /// For the other repositories that its files name.
    pub others: Remotes,
    pub reach: Reach,
    access: Access,
    cache: PathBuf,
    pub stand_in: Option<Arc<dyn StandIn>>,
    store: Mutex<Store>,
    wanted: Locked<Wanted>,
    polls: Locked<Vec<Weak<Duration>>>,
    damaged: AtomicBool,
    requested: AtomicU64,
    failures: AtomicU64,
    wake: Arc<Notify>,
    /// The newest request that an attempt began after.
    served: watch::Sender<u64>,
    snapshot: watch::Sender<Snapshot>,
}

/// A wish to have a remote polled, which ends when this is dropped.
#[must_use]
pub struct Poll {
    _period: Arc<Duration>,
}

#[derive(Default)]
struct Store {
    repository: Option<Repository>,
    entries: Entries,
    packs: Packs,
    reads: u32,
    /// The clone's folder, and the lock that keeps other processes out of it.
    slot: Option<(PathBuf, File)>,
}

impl Remote {
    fn start(url: &str, reach: Reach, access: Access, cache: PathBuf, remotes: &Remotes) -> Arc<Self> {
        let remote = Arc::new(Self {
            url: url.into(),
            others: remotes.clone(),
            reach,
            access,
            cache,
            stand_in: remotes.stand_in.clone(),
            store: Mutex::default(),
            wanted: Locked::default(),
            polls: Locked::default(),
            damaged: AtomicBool::new(false),
            requested: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            wake: Arc::default(),
            served: watch::Sender::new(0),
            snapshot: watch::Sender::default(),
        });
        tokio::spawn(keep_current(Arc::downgrade(&remote), remote.wake.clone(), remotes.ambient.backoff(30)));
        remote
    }

    /// Keeps a branch current from the next fetch on.
    pub fn follow(&self, branch: Option<&str>) {
        self.wanted.lock().insert(branch.map(Into::into));
    }

    /// From the next fetch on, polls at least this often.
    pub fn poll_every(&self, seconds: u64) -> Poll {
        let period = Arc::new(Duration::from_secs(seconds.max(1)));
        self.polls.lock().push(Arc::downgrade(&period));
        Poll { _period: period }
    }

    fn poll_period(&self) -> Duration {
        let mut polls = self.polls.lock();
        polls.retain(|period| period.strong_count() > 0);
        polls.iter().filter_map(Weak::upgrade).map(|period| *period).min().unwrap_or(Duration::MAX)
    }

    /// Asks for a fetch. Requests that arrive together share one.
    pub fn request(&self) -> u64 {
        let ticket = self.requested.fetch_add(1, SeqCst) + 1;
        self.wake.notify_one();
        ticket
    }

    pub fn has_served(&self, ticket: u64) -> bool {
        *self.served.borrow() >= ticket
    }

    pub async fn served(&self, ticket: u64) {
        drop(self.served.subscribe().wait_for(|served| *served >= ticket).await);
    }

    pub fn snapshots(&self) -> watch::Receiver<Snapshot> {
        self.snapshot.subscribe()
    }

    /// Fetches now, for a command that runs once.
    pub async fn fetch_once(&self, branch: Option<&str>) -> Result<Arc<Refs>> {
        self.follow(branch);
        self.served(self.request()).await;
        let Snapshot { refs, error } = self.snapshot.borrow().clone();
        error.map_or(Ok(refs.unwrap_or_default()), Err)
    }

    /// Another handle on the clone, for reading beside other repositories.
    pub async fn reopen(&self) -> Result<Repository> {
        self.glance(|history| Ok(Repository::open(history.0.path())?)).await
    }

    /// Fetches a ref that is not to be kept current, such as a pull request's.
    pub async fn fetch_aside(&self, name: &str) -> Result<Arc<Refs>> {
        let refs = self.fetch_once(Some(name)).await;
        self.wanted.lock().remove(&Some(name.into()));
        refs
    }

    /// Moves a ref from `old` to `new`, which descends from it. It fails if the ref has moved since.
    pub async fn push(&self, name: &str, old: Option<CommitId>, new: CommitId) -> Result<()> {
        if local_path(&self.url).is_some() {
            let update = |history: &History| {
                let moved = match old {
                    Some(old) => history.0.reference_matching(name, new.0, true, old.0, "lockstep"),
                    None => history.0.reference(name, new.0, false, "lockstep"),
                };
                moved.map(drop).map_err(|error| Error::Away(error.message().into()))
            };
            return self.read(update).await;
        }
        let (folder, name) = (self.folder(&mut *self.store.lock().await)?, name.to_string());
        self.converse(move |route, credentials, alive| fetch::push(route, credentials, &folder, &name, new, alive))
            .await
    }

    /// Runs `read` on the repository. If it finds the clone damaged, the next fetch clones again.
    pub async fn read<T>(&self, read: impl FnOnce(&History) -> Result<T>) -> Result<T> {
        self.glance(|history| block_in_place(|| read(history))).await
    }

    /// The same for a read of a few objects, which takes less time than a change of threads would.
    pub async fn glance<T>(&self, read: impl FnOnce(&History) -> Result<T>) -> Result<T> {
        let mut store = self.store.lock().await;
        // libgit2's caches only grow while a repository is open.
        store.reads = (store.reads + 1) % READS_AN_OPENING;
        if store.reads == 0 {
            (store.repository, store.entries) = Default::default();
        }
        let result = self.open(&mut store).and_then(|history| read(&history));
        if matches!(result, Err(Error::Damaged(_))) {
            store.repository = None;
            self.damaged.store(true, SeqCst);
            self.request();
        }
        result
    }

    fn open<'a>(&self, store: &'a mut Store) -> Result<History<'a>> {
        let repository = match (store.repository.take(), local_path(&self.url)) {
            (Some(repository), _) => repository,
            (None, Some(path)) => Repository::open(path).map_err(|error| Error::Refused(error.message().into()))?,
            (None, None) => {
                let folder = self.folder(store)?;
                if folder.exists() { Repository::open_bare(folder)? } else { Repository::init_bare(folder)? }
            }
        };
        store.packs.check(repository.commondir())?;
        Ok(History(store.repository.insert(repository), &store.entries))
    }

    /// The first clone of this remote that no other process is using.
    fn folder(&self, store: &mut Store) -> Result<PathBuf> {
        let unusable = |error| {
            Error::Refused(format!("cannot keep a clone in {}: {error}. Set --cache-dir", self.cache.display()))
        };
        let mut number = 0;
        loop {
            if let Some((folder, _)) = &store.slot {
                return Ok(folder.clone());
            }
            private::folder(&self.cache).map_err(unusable)?;
            let lock = File::create(self.cache.join(format!("{number}.lock"))).map_err(unusable)?;
            match lock.try_lock() {
                Ok(()) => store.slot = Some((self.cache.join(format!("{number}.git")), lock)),
                Err(fs::TryLockError::WouldBlock) => number += 1,
                Err(fs::TryLockError::Error(error)) => return Err(unusable(error)),
            }
        }
    }

    async fn tidy(&self) {
        let Some(clone) = self.store.lock().await.slot.as_ref().map(|(clone, _)| clone.clone()) else { return };
        if let Some(indexes) = repack::due(&clone) {
            let mut store = self.store.lock().await;
            store.repository = None;
            if let Err(error) = block_in_place(|| repack::gather(&clone, &indexes)) {
                tracing::warn!(repo = redact(&self.url), %error, "cannot gather the clone's packs");
            }
        }
    }

    async fn update(&self) -> Result<Refs> {
        if let Some(stand_in) = &self.stand_in {
            return stand_in.fetch();
        }
        if let Some(path) = local_path(&self.url) {
            return block_in_place(|| fetch::read_local(path));
        }
        match self.download().await {
            Err(Error::Damaged(_)) => {
                self.damaged.store(true, SeqCst);
                self.download().await
            }
            result => result,
        }
    }

    async fn download(&self) -> Result<Refs> {
        let mut store = self.store.lock().await;
        let folder = self.folder(&mut store)?;
        let afresh = self.damaged.swap(false, SeqCst);
        if afresh {
            tracing::warn!(repo = redact(&self.url), "the local clone is damaged; cloning again");
            (store.repository, store.packs) = Default::default();
            drop(fs::remove_dir_all(&folder));
            self.snapshot.send_modify(|snapshot| snapshot.refs = None);
        }
        self.open(&mut store)?;
        drop(store);

        let wanted = self.wanted.lock().clone();
        self.converse(move |route, credentials, alive| fetch::fetch(route, credentials, &folder, &wanted, alive)).await
    }

    /// libgit2 has no timeout, so each exchange gets a thread that can be left behind.
    async fn converse<T: Send + 'static>(
        &self,
        exchange: impl FnOnce(&Route, &Credentials, &dyn Fn() -> bool) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let credentials = (self.access)().await?.for_use_at(&self.url, &self.reach).await?;
        let (news, mut heard) = mpsc::unbounded_channel();
        let route = Route::to(&self.url, &self.reach).await?;
        std::thread::spawn(move || {
            let result = exchange(&route, &credentials, &|| news.send(None).is_ok());
            if let (Err(Error::Refused(_)), Some(_), Some(token)) = (&result, &credentials.app, &credentials.password) {
                App::forget(token);
            }
            news.send(Some(result.map_err(|error| route.explain(error))))
        });
        loop {
            match timeout(STALL, heard.recv()).await {
                Ok(Some(None)) => {}
                Ok(Some(Some(result))) => return result,
                _ => return Err(Error::Away(format!("no answer for {} s", STALL.as_secs()))),
            }
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}

/// Lets the runtime's other threads take over this one's tasks, if it has any.
fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        work()
    } else {
        tokio::task::block_in_place(work)
    }
}

async fn keep_current(remote: Weak<Remote>, wake: Arc<Notify>, mut backoff: Backoff) {
    let mut watcher = None;
    let mut pause = Duration::MAX;
    loop {
        drop(timeout(pause, wake.notified()).await);
        let Some(remote) = remote.upgrade() else { return };
        let (ticket, began) = (remote.requested.load(SeqCst), Instant::now());
        if watcher.is_none() && remote.stand_in.is_none() {
            watcher = local_path(&remote.url).and_then(|path| watch_refs(path, wake.clone()));
        }
        let mut snapshot = remote.snapshot.borrow().clone();
        pause = remote.poll_period();
        match remote.update().await {
            Ok(refs) => {
                snapshot = Snapshot { refs: Some(Arc::new(refs)), error: None };
                backoff.reset();
            }
            Err(error) => {
                tracing::info!(repo = redact(&remote.url), %error, "cannot fetch");
                snapshot.refs.clone_from(&remote.snapshot.borrow().refs);
                snapshot.error = Some(error);
                remote.failures.fetch_add(1, SeqCst);
                pause = pause.min(backoff.pause());
            }
        }
        let is_news =
            remote.snapshot.send_if_modified(|current| std::mem::replace(current, snapshot.clone()) != snapshot);
        remote.served.send_replace(ticket);
        if is_news {
            remote.tidy().await;
        }
        // Many GitSyncs that start together each ask for a fetch, and would keep the remote busy with finding nothing.
        if !is_news && remote.requested.load(SeqCst) > ticket {
            tokio::time::sleep(began.elapsed().min(Duration::from_millis(200)) * 3).await;
        }
    }
}

/// Without a watcher, polling still notices a push.
fn watch_refs(path: &Path, wake: Arc<Notify>) -> Option<notify::RecommendedWatcher> {
    let folder = Repository::open(path).ok()?.commondir().to_owned();
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            wake.notify_one();
        }
    })
    .ok()?;
    watcher.watch(&folder, RecursiveMode::NonRecursive).ok()?;
    watcher.watch(&folder.join("refs"), RecursiveMode::Recursive).ok()?;
    Some(watcher)
}
