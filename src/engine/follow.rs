//! Keeps a worker's queue in step with the branch.

use super::fix::Later;
use super::queue::{self, Position};
use super::source::Source;
use super::worker::Worker;
use super::{Result, Scope};
use crate::api::{self, GitSync, Outcome, Problem, QueuedCommit, Time};
use crate::git::{self, Commit, CommitId, History, Refs, Snapshot};
use crate::text;
use kube::ResourceExt;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use tokio::sync::watch;

/// How many commits behind the open one are searched for a fix, and how many status lists.
const SEARCHED: usize = 1000;
const LISTED: usize = 20;

/// What stops a queue other than its open commit.
#[derive(Clone, PartialEq)]
pub enum Block {
    /// The GitSync names something that the repository lacks.
    Setting(Problem),
    /// A force-push removed this commit.
    Lost(CommitId),
    /// The first sync would start at a commit that holds these operations.
    FirstSync(CommitId, String),
    /// The ledger is an old one, and the commits that wait may have been applied.
    Restored(Problem),
}

pub struct Branch {
    _poll: git::Poll,
    /// When this process began to follow it.
    pub since: Time,
    snapshots: watch::Receiver<Snapshot>,
    /// The fetch that must end before the queue is trusted, and the `refresh` that asked for it.
    awaited: Option<u64>,
    asked_refresh: Option<String>,
    pub refresh: Option<String>,
    /// Why the latest fetch failed.
    pub error: Option<git::Error>,
    pub failing_since: Option<Time>,
    pub refs: Arc<Refs>,
    /// The tip and `upTo` that `line` was made for.
    located: Option<(CommitId, Option<CommitId>)>,
    /// The commits up to the tip, the open one first.
    pub line: VecDeque<CommitId>,
    /// How many at the end of the line lie past `upTo`.
    held_back: usize,
    /// The last commit that was passed because it is outside the folder. That costs no write, so it is not stored.
    pub passed: Option<CommitId>,
    commits: HashMap<CommitId, Commit>,
    deltas: HashMap<CommitId, Later>,
}

fn refresh_of(sync: &GitSync) -> Option<String> {
    sync.annotations().get(api::REFRESH).cloned()
}

/// A tag, a branch, or a commit id.
pub fn resolve(history: &History, refs: &Refs, rev: &str) -> Option<CommitId> {
    refs.find(rev).or_else(|| history.resolve(rev)).filter(|commit| history.has(*commit))
}

/// Whoever can push a tag must not be able to change what a name stands for.
pub fn ambiguity(history: &History, refs: &Refs, rev: &str) -> Option<Problem> {
    let names = ["refs/heads/", "refs/tags/"].map(|prefix| format!("{prefix}{rev}"));
    let mut meanings: Vec<_> = names.into_iter().filter(|name| refs.tips.contains_key(name)).collect();
    let is_id = rev.len() >= 7 && history.0.find_commit_by_prefix(rev).is_ok();
    meanings.extend(is_id.then(|| format!("the commit {rev}")));
    let message = || format!("{rev} is ambiguous: it names {}", meanings.join(" and "));
    (meanings.len() > 1).then(|| Problem::new(message(), "Write the whole name, from refs/ on, or delete the other."))
}

pub fn missing_branch(scope: &Scope, refs: &Refs) -> Problem {
    let repo = git::redact(&scope.spec.repo);
    match (&scope.spec.branch, refs.branches().next()) {
        (_, None) => Problem::new(format!("{repo} has no commits"), "Push one."),
        (Some(branch), _) => {
            Problem::new(format!("{repo} has no branch {branch}"), text::suggest(branch, refs.branches()))
        }
        (None, _) => Problem::new(
            format!("{repo} has no default branch"),
            format!("Name one of: {}.", text::list(refs.branches())),
        ),
    }
}

impl Branch {
    pub fn new(scope: &Scope, source: &Source, sync: &GitSync) -> Self {
        source.remote.follow(scope.spec.branch.as_deref());
        if scope.spec.notes {
            source.remote.follow(Some(&crate::ledger::notes::reference(&scope.name)));
        }
        Self {
            _poll: source.remote.poll_every(scope.spec.poll_seconds.unwrap_or(60)),
            since: Time::now(),
            snapshots: source.remote.snapshots(),
            awaited: Some(source.remote.request()),
            asked_refresh: refresh_of(sync),
            refresh: None,
            error: None,
            failing_since: None,
            refs: Arc::default(),
            located: None,
            line: VecDeque::new(),
            held_back: 0,
            passed: None,
            commits: HashMap::new(),
            deltas: HashMap::new(),
        }
    }

    /// Ends when the remote has something new to say.
    pub async fn news(&mut self, source: &Source) {
        let served = async {
            match self.awaited {
                Some(ticket) => source.remote.served(ticket).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(()) = self.snapshots.changed() => {}
            () = served => {}
        }
    }

    /// Whether the queue reflects a fetch that began after the latest `refresh`.
    pub fn is_current(&self) -> bool {
        self.awaited.is_none()
    }

    pub fn is_located(&self) -> bool {
        self.located.is_some()
    }

    /// The commits that wait, the open one first.
    pub fn queue(&self) -> impl ExactSizeIterator<Item = CommitId> {
        self.line.iter().copied().take(self.line.len().saturating_sub(self.held_back))
    }

    pub fn listed(&self) -> Vec<QueuedCommit> {
        let listed = self.queue().take(LISTED).filter_map(|id| self.commits.get(&id));
        listed
            .map(|commit| QueuedCommit {
                commit: commit.id.to_string(),
                subject: commit.subject.clone(),
                author: commit.author.clone(),
                committed_at: Some(commit.committed_at),
            })
            .collect()
    }

    /// Takes the first commit off the line, if it is this one.
    pub fn pass(&mut self, commit: CommitId) {
        self.line.pop_front_if(|first| *first == commit);
        self.commits.remove(&commit);
        self.deltas.remove(&commit);
    }

    /// Has the line made again, after the ledger's position has jumped.
    pub fn relocate(&mut self) {
        self.located = None;
    }
}

impl Worker {
    /// Returns whether the repository can be read yet.
    pub async fn follow(&mut self) -> Result<bool> {
        let (branch, remote) = (&mut self.branch, &self.source.remote);
        if refresh_of(&self.sync) != branch.asked_refresh {
            (branch.asked_refresh, branch.awaited) = (refresh_of(&self.sync), Some(remote.request()));
        }
        branch.awaited = branch.awaited.filter(|ticket| !remote.has_served(*ticket));
        if branch.awaited.is_some() && branch.located.is_none() {
            branch.snapshots.mark_unchanged();
            return Ok(false);
        }
        let Snapshot { refs, error } = branch.snapshots.borrow_and_update().clone();
        branch.failing_since = error.as_ref().map(|_| branch.failing_since.unwrap_or_else(Time::now));
        branch.error = error;
        let is_settled = branch.awaited.is_none() && !matches!(branch.error, Some(git::Error::Away(_)));
        if is_settled && branch.refresh != branch.asked_refresh {
            branch.refresh.clone_from(&branch.asked_refresh);
            self.upkeep.refresh();
            self.drift.look_again();
            self.active.iter_mut().for_each(super::advance::Active::ask_for_recheck);
        }
        let Some(refs) = refs else { return Ok(false) };
        self.branch.refs = refs;
        self.locate().await?;
        for commit in self.branch.queue().take(LISTED).collect::<Vec<_>>() {
            self.commit(commit).await?;
        }
        Ok(true)
    }

    async fn locate(&mut self) -> Result<()> {
        let (scope, branch, head) = (&self.scope, &self.branch, &self.ledger.head);
        let Some(tip) = branch.refs.tip(scope.spec.branch.as_deref()) else {
            self.block = Some(Block::Setting(missing_branch(scope, &branch.refs)));
            self.branch.relocate();
            return Ok(());
        };
        let up_to = match &scope.spec.up_to {
            Some(rev) => {
                let read = self
                    .source
                    .remote
                    .read(|it| Ok((ambiguity(it, &branch.refs, rev), resolve(it, &branch.refs, rev))));
                let (ambiguity, up_to) = read.await?;
                if let Some(problem) = ambiguity {
                    self.block = Some(Block::Setting(Problem { field: Some("upTo".into()), ..problem }));
                    self.branch.relocate();
                    return Ok(());
                }
                up_to
            }
            None => None,
        };
        if branch.located == Some((tip, up_to)) {
            return Ok(());
        }
        let found = self.source.remote.read(|history| {
            history.commit(tip)?;
            // The usual push only adds to the line, however long the history is.
            let known =
                branch.located.filter(|_| self.block.is_none() && (head.applied.is_some() || head.open.is_some()));
            let added = known.map(|(old, _)| history.after(Some(old), tip)).transpose()?.flatten();
            let is_extended = added.is_some();
            let position = match added {
                Some(added) => Position::Line(branch.line.iter().copied().chain(added).collect()),
                None => queue::locate(
                    history,
                    head,
                    up_to.filter(|it| history.contains(tip, *it) == Ok(true)).unwrap_or(tip),
                    tip,
                )?,
            };
            let reach = match (&position, up_to) {
                (Position::Line(line), Some(up_to)) => queue::reach(history, line, up_to, tip)?,
                (Position::Line(line), None) => scope.spec.up_to.is_none().then_some(line.len()),
                (Position::Lost(_), _) => None,
            };
            Ok((position, reach, is_extended))
        });
        let (position, reach, is_extended) = found.await?;
        self.branch.passed = self.branch.passed.filter(|_| is_extended);
        self.branch.located = Some((tip, up_to));
        self.block = None;
        match position {
            Position::Lost(commit) => {
                self.block = Some(Block::Lost(commit));
                self.branch.line.clear();
            }
            Position::Line(line) => self.take_line(line, reach),
        }
        if self.block.is_none() {
            let queue: Vec<_> = self.branch.queue().collect();
            let missing =
                self.source.misses_folder(&self.ledger.head, &queue).await.inspect_err(|_| self.branch.relocate());
            self.block = missing?.map(Block::Setting);
        }
        Ok(())
    }

    fn take_line(&mut self, line: VecDeque<CommitId>, reach: Option<usize>) {
        let head = &mut self.ledger.head;
        if reach.is_none() {
            let rev = self.scope.spec.up_to.as_deref().unwrap_or_default();
            let problem = Problem::new(
                format!("upTo names {rev}, which is not on the branch's first-parent history"),
                "Push it, or correct upTo.",
            );
            self.block = Some(Block::Setting(problem));
        }
        let is_reapplied = head.open.as_ref().map(|open| open.commit) == head.applied;
        if !is_reapplied && head.open.as_ref().is_some_and(|open| line.front() != Some(&open.commit)) {
            self.abandon("a force-push removed this commit from the branch");
        }
        let open = usize::from(self.ledger.head.open.is_some() && !is_reapplied);
        self.branch.held_back = line.len().saturating_sub(reach.unwrap_or(0).max(open));
        self.branch.line = line;
    }

    /// Gives up the open commit. What it wrote is dirty, so the next plan puts that right.
    pub fn abandon(&mut self, why: &str) {
        let head = &mut self.ledger.head;
        let Some(mut open) = head.open.take() else { return };
        if open.written {
            open.story.warnings.push(why.into());
            head.append(&self.scope.name, open.record(Outcome::Skipped));
            head.settings = None;
        }
        head.moved.retain(|moved| moved.into != open.commit.to_string());
        head.ticket += 1;
        (self.baseline, self.active) = (None, None);
    }

    pub async fn commit(&mut self, id: CommitId) -> Result<Commit> {
        if let Some(commit) = self.branch.commits.get(&id) {
            return Ok(commit.clone());
        }
        let commit = self.source.commit(id).await?;
        if self.branch.commits.len() > 2 * SEARCHED {
            self.branch.commits.clear();
            self.branch.deltas.clear();
        }
        self.branch.commits.insert(id, commit.clone());
        Ok(commit)
    }

    /// The commits behind the open one.
    pub fn later_ids(&self) -> Vec<CommitId> {
        let open = self.ledger.head.open.as_ref().map(|open| open.commit);
        self.branch.queue().filter(|commit| Some(*commit) != open).take(SEARCHED).collect()
    }

    /// The first `count` of them, with what each changes.
    pub async fn later(&mut self, count: usize) -> Result<Vec<Later>> {
        let mut queue = Vec::new();
        for id in self.later_ids().into_iter().take(count) {
            let later = match self.branch.deltas.get(&id) {
                Some(later) => later.clone(),
                None => {
                    let commit = self.commit(id).await?;
                    Later { delta: Arc::new(self.source.delta(&commit).await?), commit }
                }
            };
            if !later.delta.is_unsure {
                self.branch.deltas.insert(id, later.clone());
            }
            queue.push(later);
        }
        Ok(queue)
    }
}
