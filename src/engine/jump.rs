//! `sync --from` and `resume --at`: the queue goes straight to a commit.

use super::follow::{ambiguity, resolve};
use super::intervene::Answer;
use super::source::Source;
use super::survey::recall;
use super::worker::Worker;
use super::{Result, Scope};
use crate::api::{self, Fate, OnTheWay, Problem, StepState};
use crate::git::{CommitId, Refs, Remotes};
use crate::ledger::{Stance, Stored};
use crate::object::Key;
use crate::plan::{Content, Pin, Pins, Step, Until};
use crate::text;
use std::collections::HashSet;

struct Way {
    target: CommitId,
    commits: Vec<CommitId>,
    /// The unfinished requests on it, each with the last commit that holds it.
    requests: Vec<(Key, CommitId)>,
    /// Whether the branch still has the applied commit.
    is_applied_kept: bool,
}

impl Worker {
    pub async fn start_from(&mut self, rev: &str) -> Result<Answer> {
        let head = &self.ledger.head;
        if head.applied.is_some() || head.open.as_ref().is_some_and(|open| open.written) {
            return Ok(Err("the first sync has begun; to jump, use `lockstep resume --at`".into()));
        }
        if rev != "root" {
            return self.jump(rev, Some(OnTheWay::Skip), false).await;
        }
        self.ledger.head.restored = None;
        self.abandon("");
        (self.ledger.head.from_root, self.ledger.head.pins) = (true, Pins::default());
        self.branch.relocate();
        Ok(Ok(()))
    }

    /// Returns the problem, if the plan has operations that nobody has said are to run.
    pub async fn decide_found_operations(&mut self) -> Result<Option<Problem>> {
        let Some((commit, stance)) =
            self.ledger.head.open.as_ref().filter(|open| !open.written).map(|open| (open.commit, open.stance))
        else {
            return Ok(None);
        };
        let requests = self.active.iter().flat_map(|active| &active.plan.steps).filter_map(Step::runs);
        let requests: Vec<_> = requests.map(|request| request.key.clone()).collect();
        match stance {
            _ if requests.is_empty() => {}
            Stance::Run => {}
            Stance::Skip => {
                for key in &requests {
                    self.remember(key, Fate::Skipped, commit).await?;
                }
                self.active = None;
                self.prepare().await?;
            }
            Stance::Ask => {
                let message = format!(
                    "it holds operations that may have run before: {}",
                    text::list(requests.iter().map(Key::name))
                );
                let (first, jump) = (
                    self.scope.command("sync", "--from root"),
                    self.scope.command("resume", &format!("--at {}", commit.short())),
                );
                let replay = if self.ledger.head.applied.is_none() {
                    format!(" To replay all history: `{first}`.")
                } else {
                    String::new()
                };
                return Ok(Some(Problem::new(message, format!("Run `{jump}` with --run-ops or --skip-ops.{replay}"))));
            }
        }
        Ok(None)
    }

    pub async fn resume_at(&mut self, rev: &str, operations: Option<OnTheWay>) -> Result<Answer> {
        self.jump(rev, operations, true).await
    }

    /// With `whole_way` the operations of the commits that are jumped over count too, not only those of `rev`.
    async fn jump(&mut self, rev: &str, operations: Option<OnTheWay>, whole_way: bool) -> Result<Answer> {
        let applied = self.ledger.head.applied;
        let way =
            find_way(&self.scope, &mut self.source, &self.branch.refs, applied.filter(|_| whole_way), rev, operations)
                .await?;
        let Way { target, commits, requests, is_applied_kept } = match way {
            Ok(way) => way,
            Err(objection) => return Ok(Err(objection)),
        };
        if let Some(objection) = self.objection_to_way(&commits).await? {
            return Ok(Err(objection));
        }
        let names = text::list(requests.iter().map(|(key, _)| key.name()));
        for (key, commit) in requests.iter().filter(|_| operations == Some(OnTheWay::Skip)) {
            self.remember(key, Fate::Skipped, *commit).await?;
        }
        let (commit, tree) = (self.commit(target).await?, self.source.tree(target).await?);

        self.abandon(&format!("the queue jumped to {}", target.short()));
        let head = &mut self.ledger.head;
        (head.applied, head.from_root, head.settings) = (applied.filter(|_| is_applied_kept), false, None);
        (head.pins, head.moved, head.suspended, head.restored) = Default::default();
        head.releases.retain(|_, rolling| !rolling.release.is_stopped());
        head.begin(&commit);
        let stance =
            operations.map_or(Stance::Ask, |choice| if choice == OnTheWay::Run { Stance::Run } else { Stance::Skip });
        head.open.iter_mut().for_each(|open| {
            (open.stance, open.admitted) = (stance, (commits.len() > 1).then(|| self.scope.spec.policy.rules()))
        });
        let runs = operations == Some(OnTheWay::Run);
        for (key, from) in requests.iter().filter(|_| runs) {
            head.operations.get_mut(key).into_iter().for_each(|it| it.run.again = it.run.ending.is_some());
            if !tree.objects.contains_key(key) {
                head.pins
                    .objects
                    .insert(key.clone(), Pin { content: Content::From(*from), until: Until::Reached(target) });
            }
        }
        for open in head.open.iter_mut().filter(|_| !requests.is_empty()) {
            if runs {
                open.order = requests.iter().map(|(key, _)| key.clone()).collect();
            } else {
                let title = format!("remember {} as skipped", text::count(requests.len(), "operation"));
                open.story.add_step(
                    api::Step { title, state: StepState::Skipped, detail: names.clone(), ..Default::default() },
                    "",
                );
            }
        }
        (self.baseline, self.active, self.block) = (None, None, None);
        self.branch.relocate();
        Ok(Ok(()))
    }
}

/// What a writer would say against `resume --at`.
pub async fn objection_to_jump(
    scope: &Scope,
    remotes: &Remotes,
    rev: &str,
    operations: Option<OnTheWay>,
) -> Result<Option<String>> {
    let mut source = Source::new(scope, remotes);
    let refs = source.remote.fetch_once(scope.spec.branch.as_deref()).await?;
    let stored = Stored::read_head(&scope.own, &scope.namespace, &scope.name).await?;
    source.stand_at(stored.head());
    let applied = stored.head().applied;
    Ok(find_way(scope, &mut source, &refs, applied, rev, operations).await?.err())
}

async fn find_way(
    scope: &Scope,
    source: &mut Source,
    refs: &Refs,
    applied: Option<CommitId>,
    rev: &str,
    operations: Option<OnTheWay>,
) -> Result<std::result::Result<Way, String>> {
    let found = source.remote.read(|history| {
        if let Some(problem) = ambiguity(history, refs, rev) {
            return Ok(Some(Err(problem.message)));
        }
        let Some((tip, target)) = refs.tip(scope.spec.branch.as_deref()).zip(resolve(history, refs, rev)) else {
            return Ok(None);
        };
        // A new clone lacks a commit that a force-push removed. With no base, any commit may be on the way.
        let way =
            applied.map(|applied| history.after(history.merge_base(applied, target), target)).transpose()?.flatten();
        let is_applied_kept = applied.map(|applied| history.contains(tip, applied)).transpose()? == Some(true);
        // A commit that a merge brought in has a tree that the branch itself never had.
        let next = history
            .after(Some(target), tip)?
            .map(|rest| rest.first().map(|next| history.commit(*next)).transpose())
            .transpose()?;
        Ok(next
            .is_some_and(|next| next.is_none_or(|next| next.parent == Some(target)))
            .then(|| Ok((target, way.filter(|way| !way.is_empty()).unwrap_or(vec![target]), is_applied_kept))))
    });
    let (target, way, is_applied_kept) = match found.await? {
        Some(Ok(found)) => found,
        Some(Err(objection)) => return Ok(Err(objection)),
        None => return Ok(Err(format!("the branch's first-parent history has no commit {rev}"))),
    };
    let requests = requests_on(scope, source, &way).await?;
    if operations.is_none() && !requests.is_empty() {
        let names = text::list(requests.iter().map(|(key, _)| key.name()));
        return Ok(Err(format!("operations lie on the way ({names}); add --run-ops or --skip-ops")));
    }
    Ok(Ok(Way { target, commits: way, requests, is_applied_kept }))
}

/// The unfinished requests of these commits, in the order that they would run.
pub async fn requests_on(scope: &Scope, source: &mut Source, way: &[CommitId]) -> Result<Vec<(Key, CommitId)>> {
    let (mut requests, mut seen) = (Vec::<(Key, CommitId)>::new(), HashSet::new());
    for &commit in way {
        let tree = source.tree(commit).await?;
        requests.iter_mut().filter(|(key, _)| tree.objects.contains_key(key)).for_each(|(_, last)| *last = commit);
        let mut new: Vec<_> =
            tree.objects.values().filter(|it| it.key.is_request() && seen.insert(it.key.clone())).collect();
        new.sort_by_key(|request| (request.wave(), request.origin.file.clone(), request.origin.line));
        requests.extend(new.into_iter().map(|request| (request.key.clone(), commit)));
    }
    let remembered = recall(scope, requests.iter().map(|(key, _)| key.clone()).collect()).await?;
    requests.retain(|(key, _)| !remembered.get(key).is_some_and(|it| it.state.is_finished()));
    Ok(requests)
}
