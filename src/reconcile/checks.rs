//! All that a commit must pass before it writes, and the fixes that it takes in.

use super::reconciler::Reconciler;
use super::wake::Wake;
use crate::destination::{self, Resource};
use crate::model::{CommitId, Key, Objects, Problem, ownership, text};
use crate::plan::health::{self, Health};
use crate::plan::{Deletion, Means, Step};
use crate::prepare::{Checked, Checker, Neighbours, is_fixed_ahead, seek_fix, seek_required_fix, vet_open};
use crate::queue::{Attempt, Event, Fix};
use crate::source::{Result, git};
use crate::state::Stance;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

/// How soon to look again whether a dependency still has a writer.
const LEASE_PERIOD: Duration = Duration::from_secs(5);

/// `None` if the queue can go on at once.
pub async fn check_commit(reconciler: &mut Reconciler) -> Result<Option<Wake>> {
    let Some(commit) = reconciler.queue().open_commit() else { return Ok(None) };
    if let Some(provenance) = vet_open(&mut reconciler.reader()).await? {
        let is_refused = provenance.refusal.is_some();
        reconciler.tell(Event::Vetted(provenance));
        if is_refused {
            return Ok(Some(Wake::Now));
        }
    }
    match Box::pin(seek_required_fix(&mut reconciler.reader())).await?.transpose() {
        Ok(Some(promotion)) => {
            reconciler.tell(Event::FixSought(Fix::Found(promotion)));
            return Ok(Some(Wake::Now));
        }
        other => reconciler.tell(Event::FixImmovable(other.err())),
    }
    // The checks may need what a dependency makes.
    if reconciler.queue().has_dependencies() {
        let is_flawed = reconciler.queue().attempt().is_some_and(|it| !it.planned.plan.problems.is_empty());
        let dependency = neighbours(reconciler, commit).dependency(is_flawed).await?;
        let is_behind = dependency.is_some();
        reconciler.watch_dependencies(is_behind);
        reconciler.tell(Event::DependenciesAsked(dependency));
        if is_behind || reconciler.queue().attempt().is_none() {
            return Ok(is_behind.then_some(Wake::OnNews(Some(LEASE_PERIOD))));
        }
        // They may have gone on only with a fix, which this queue has to have seen and to take as well.
        let is_outrun = !reconciler.destination.config.dependencies().is_empty() && reconciler.branch.has_news();
        if is_outrun || (is_fixed_ahead(&mut reconciler.reader()).await? && Box::pin(take_fix(reconciler)).await?) {
            return Ok(Some(Wake::Now));
        }
    }
    reconciler.tell(Event::WindowDue);
    if let Some(pause) = reconciler.queue().window_pause(reconciler.destination.now()) {
        return Ok(Some(Wake::OnNews(Some(pause))));
    }
    if let Some(desired) = reconciler.queue().attempt().map(|it| &it.planned.desired).filter(|it| it.is_outage) {
        return Err(git::Error::Away(text::list(&desired.problems)).into());
    }
    let kept_work = remake_failed_work(reconciler).await?;
    let problems = decide_found_operations(reconciler, commit).await?.into_iter().chain(kept_work).collect();
    Ok((!try_out(reconciler, commit, problems).await?).then_some(Wake::Now))
}

fn neighbours(reconciler: &Reconciler, commit: CommitId) -> Neighbours<'_> {
    Neighbours { destination: &reconciler.destination, remote: reconciler.source.remote.clone(), commit }
}

/// Runs the dry runs and, if they pass, stores what is about to be written. Returns whether they did.
async fn try_out(reconciler: &mut Reconciler, commit: CommitId, mut problems: Vec<Problem>) -> Result<bool> {
    let Some(Attempt { planned, .. }) = reconciler.queue().attempt() else { return Ok(false) };
    let (destination, mut plan, mut dry_runs) = (&reconciler.destination, planned.plan.clone(), BTreeMap::new());
    problems.extend(plan.problems.clone());
    if problems.is_empty() {
        let pending: Objects = plan.objects().map(|object| (object.key.clone(), object.clone())).collect();
        let checker = Checker {
            destination,
            neighbours: &neighbours(reconciler, commit),
            facts: &planned.facts,
            pending: &pending,
            namespaces: &planned.desired.tree.build.namespaces,
        };
        Checked { problems, examined: dry_runs } = checker.check(&mut plan).await?;
    }
    if !problems.is_empty() {
        reconciler.source.locate(&mut problems).await?;
        reconciler.tell(Event::Rejected(problems));
        return Ok(false);
    }
    let writes = !plan.steps.is_empty();
    if writes {
        if let Some(generated) = &planned.desired.tree.build.generated {
            reconciler.source.keeper().store(generated).await?;
        }
        let target = destination.config.spec.create_namespace.then(|| destination.config.target_namespace());
        for name in planned.desired.tree.build.namespaces.iter().map(String::as_str).chain(target) {
            let namespace = Resource::NAMESPACE.at("", name);
            if destination.cluster.get_metadata(&namespace).await?.is_none() {
                destination.cluster.create_or_adopt(&namespace, &namespace.manifest()).await?;
            }
        }
    }
    reconciler.tell(Event::Checked(plan));
    reconciler.steps.dry_runs = dry_runs;
    if writes {
        reconciler.ledger.save().await?;
    }
    Ok(true)
}

/// Returns the problem, if the plan has operations that nobody has said are to run.
async fn decide_found_operations(reconciler: &mut Reconciler, commit: CommitId) -> Result<Option<Problem>> {
    let (queue, config) = (reconciler.queue(), &reconciler.destination.config);
    let steps = queue.attempt().into_iter().flat_map(|attempt| &attempt.planned.plan.steps);
    let requests: Vec<_> = steps.filter_map(Step::runs).map(|request| request.key.clone()).collect();
    match queue.open().filter(|open| !open.written && !requests.is_empty()).map_or(Stance::Run, |open| open.stance) {
        Stance::Run => Ok(None),
        Stance::Skip => {
            for key in &requests {
                reconciler.ledger.remember_as_skipped(key, commit).await?;
            }
            reconciler.tell(Event::Outdated);
            reconciler.plan().await.map(|()| None)
        }
        Stance::Ask => {
            let message =
                format!("it holds operations that may have run before: {}", text::list(requests.iter().map(Key::name)));
            let mut hint = format!(
                "Run `{}` with --run-ops or --skip-ops.",
                config.command("resume", &format!("--at {}", commit.short()))
            );
            if queue.head().applied.is_none() {
                hint += &format!(" To replay all history: `{}`.", config.command("sync", "--from root"));
            }
            Ok(Some(Problem::new(message, hint)))
        }
    }
}

/// A Job or a Pod cannot be changed or started again, so one that failed is deleted before it is applied anew.
/// Returns the problem, if one cannot be.
async fn remake_failed_work(reconciler: &mut Reconciler) -> Result<Option<Problem>> {
    for key in reconciler.queue().open().map(|open| open.recreate.clone()).unwrap_or_default() {
        let (destination, queue) = (&reconciler.destination, reconciler.queue());
        let place = if key.kind() == "Job" { Resource::JOB.of(&key) } else { Resource::POD.of(&key) };
        let is_wanted = queue.attempt().and_then(|it| it.wanted().get(&key)).is_some_and(|it| it.hook.is_empty());
        let live = if is_wanted { destination.cluster.get(&place).await? } else { None };
        let has_failed = |live: &Value| {
            ownership::owned_fields(live, &destination.manager).is_some()
                && health::assess(&key, live) != Health::Healthy
        };
        if let Some(live) = live.filter(has_failed) {
            match destination
                .clear(&[Deletion::new(&key, &place.resource.api_version, Means::Replace)], &queue.approved())
                .await?
            {
                Ok(clearance) => destination.delete(&clearance, &place, &live).await?,
                Err(objection) => {
                    return Ok(Some(Problem::new(objection.to_string(), "Delete it by hand, then retry.").about(&key)));
                }
            }
            if destination.cluster.get_metadata(&place).await?.is_some() {
                return Err(destination::Error::Unavailable(format!("{key} is still being deleted")).into());
            }
        }
        reconciler.tell(Event::Remade(&key));
    }
    Ok(None)
}

/// Moves one later commit up, if one should. Returns whether it did.
pub async fn take_fix(reconciler: &mut Reconciler) -> Result<bool> {
    if !reconciler.queue().may_take_a_fix() {
        return Ok(false);
    }
    let fix = seek_fix(&mut reconciler.reader()).await?;
    let is_found = !matches!(fix, Fix::None(_));
    reconciler.tell(Event::FixSought(fix));
    Ok(is_found)
}
