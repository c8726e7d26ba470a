//! What a GitSync's status says: where the queue is, what is wrong, and the commands that go on.

use super::follow::Block;
use super::neighbours::Dependency;
use super::scribe::Scribe;
use super::steps::Gate;
use super::worker::Worker;
use crate::api::{self, Condition, GitSyncStatus, Phase, Problem, StepState, Verb, WayOn};
use crate::git;
use crate::ledger::Open;
use crate::text;

const LISTED: usize = 50;

#[derive(Default)]
struct Standing {
    phase: Phase,
    message: String,
    problems: Vec<Problem>,
    ways_on: Vec<WayOn>,
}

impl Standing {
    fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), ..Self::default() }
    }

    fn halted(problem: Problem, ways_on: Vec<WayOn>) -> Self {
        Self { phase: Phase::Halted, message: problem.to_string(), problems: vec![problem], ways_on }
    }
}

impl Worker {
    /// A phase other than Applying is shown only `at_rest`, when nothing that would end it is still to be tried.
    pub fn publish(&mut self, at_rest: bool) {
        let (head, old) = (&self.ledger.head, self.publisher.latest());
        let mut standing = self.standing();
        // Before the first fetch there is no telling whether a fix waits.
        let at_rest = at_rest && (self.branch.is_located() || self.branch.is_current());
        let is_settled = at_rest && self.branch.is_current();
        if !at_rest && standing.phase != old.phase && standing.phase != Phase::Applying {
            standing = Standing { message: standing.message, ..Standing::default() };
        }
        let Standing { phase, message, problems, ways_on } = standing;
        let (reason, message) = (format!("{phase:?}"), text::head(&message, 500));
        let condition = |kind, holds| Condition::new(kind, holds, &reason, &message, &old.conditions);
        let mut drift = self.drift.remarks.clone();
        drift.extend(
            self.drift
                .unrepaired
                .iter()
                .chain(&self.upkeep.unwell)
                .take(LISTED)
                .map(|(key, why)| (key.clone(), why.clone())),
        );
        let drift: Vec<_> =
            drift.iter().take(LISTED).map(|(key, why)| format!("{key}: {}", text::head(why, 500))).collect();
        let (drift_reason, first_drift) = drift.first().map_or(("AsInGit", ""), |first| ("Unrepaired", first));
        let conditions = vec![
            condition("Ready", phase == Phase::Synced),
            condition("Reconciling", matches!(phase, Phase::Applying | Phase::Waiting)),
            condition("Stalled", phase == Phase::Halted),
            Condition::new("Drifted", !drift.is_empty(), drift_reason, first_drift, &old.conditions),
        ];
        let (scribe, notes) = (self.noting.scribe.as_ref(), self.noting.scribe.as_ref().map(Scribe::progress));
        let has_looked = is_settled
            && (self.drift.is_settled() || phase != Phase::Synced)
            && scribe.is_none_or(|it| it.is_settled(head));
        let status = GitSyncStatus {
            phase,
            message,
            applied_commit: head.applied.map(String::from),
            open_commit: head.open.as_ref().map(|open| open.commit.to_string()),
            queued: self.branch.queue().len(),
            queue: self.branch.listed(),
            steps: head.open.as_ref().map(|open| self.steps(open)).unwrap_or_default(),
            problems,
            ways_on,
            pins: head.pins.describe().take(LISTED).collect(),
            drift,
            records: self.ledger.published(),
            noted: notes.as_ref().map_or(old.noted, |notes| notes.noted),
            warnings: notes.into_iter().flat_map(|notes| notes.error).chain(self.warnings.clone()).collect(),
            reports: Default::default(),
            holder: self.host.lease.holder(),
            ticket: head.ticket,
            observed_generation: if has_looked { self.sync.metadata.generation } else { old.observed_generation },
            observed_refresh: if has_looked { self.branch.refresh.clone() } else { old.observed_refresh.clone() },
            conditions,
            requests: Default::default(),
            refusals: self.refusals.clone(),
        };
        // A commit that could not be stored has not happened.
        let status = match self.ledger.is_saved() || self.trouble.is_none() {
            true => status,
            false => {
                GitSyncStatus { phase, message: status.message, problems: status.problems, ways_on: Vec::new(), ..old }
            }
        };
        let asked = self.sync.status.iter().flat_map(|status| status.requests.keys());
        let handled = asked.filter(|id| head.handled.contains(id) && self.ledger.is_saved()).cloned().collect();
        self.publisher.show(status, handled, &self.sync);
    }

    fn way(&self, action: Verb, arguments: &str, effect: &str) -> WayOn {
        let verb = if action == Verb::Start { "sync".into() } else { action.to_string() };
        WayOn { action, command: self.scope.command(&verb, arguments), effect: effect.into() }
    }

    fn standing(&self) -> Standing {
        let head = &self.ledger.head;
        let repo = git::redact(&self.scope.spec.repo);
        if let Some(noted) = self.lag_behind_notes() {
            let message = format!(
                "the notes have {}, and the ledger {}: the cluster is new, or was restored from a backup",
                text::count(noted as usize, "record"),
                head.sequence
            );
            let hint = "If the notes are another cluster's, give this GitSync another name.";
            let restore = self.way(Verb::Start, "--from notes", "takes the ledger back, and repeats no operation");
            return Standing::halted(Problem::new(message, hint), vec![restore]);
        }
        if let Some(suspension) = &head.suspended {
            let reason = if suspension.reason.is_empty() { String::new() } else { format!(": {}", suspension.reason) };
            let ways_on = vec![self.way(Verb::Resume, "", "goes on from here")];
            return Standing {
                ways_on,
                ..Standing::new(Phase::Suspended, format!("suspended by {}{reason}", suspension.by))
            };
        }
        match (&self.trouble, &self.branch.error) {
            (Some(error), _) if error.needs_a_person() => {
                return Standing::halted(
                    Problem::new(error.to_string(), "lockstep goes on by itself once that is put right."),
                    vec![],
                );
            }
            (Some(error), _) => {
                let cancel = head
                    .open
                    .iter()
                    .filter(|open| open.failure.is_none())
                    .map(|_| self.way(Verb::Cancel, "", "stops trying"));
                return Standing {
                    ways_on: cancel.collect(),
                    ..Standing::new(
                        Phase::Applying,
                        format!("{}; trying again since {}", text::head(&error.to_string(), 440), self.trouble_since),
                    )
                };
            }
            _ => {}
        }
        match (&self.block, &head.open, &self.branch.error) {
            (Some(block), _, None | Some(git::Error::Away(_))) => self.blocked(block),
            (None, Some(open), None) => self.with_barred_fix(self.working(open)),
            (None, Some(open), _) if self.active.is_some() => self.with_barred_fix(self.working(open)),

            (_, _, Some(error @ (git::Error::Refused(_) | git::Error::Damaged(_)))) => Standing::halted(
                Problem::new(format!("cannot read {repo}: {error}"), "Correct the GitSync's repo, or its access."),
                vec![],
            ),
            (_, _, Some(error)) => {
                let since = self.branch.failing_since.unwrap_or(self.branch.since);
                Standing::new(Phase::Applying, format!("cannot fetch {repo}: {error}; trying again since {since}"))
            }
            (None, None, None) => {
                match head.applied.filter(|_| self.branch.is_located() && self.branch.queue().len() == 0) {
                    Some(applied) => Standing::new(Phase::Synced, format!("at {}", applied.short())),
                    None => {
                        let next = self.branch.queue().next().map(|next| format!("{}: checking", next.short()));
                        Standing::new(Phase::Applying, next.unwrap_or_else(|| format!("reading {repo}")))
                    }
                }
            }
        }
    }

    fn with_barred_fix(&self, mut standing: Standing) -> Standing {
        standing.problems.extend(self.active.iter().flat_map(|active| active.barred_fix.clone()));
        standing
    }

    fn blocked(&self, block: &Block) -> Standing {
        let tip = self.branch.refs.tip(self.scope.spec.branch.as_deref()).map(|tip| tip.short()).unwrap_or_default();
        match block {
            Block::Setting(problem) => Standing::halted(problem.clone(), Vec::new()),
            Block::Restored(problem) => {
                let last = self.branch.queue().last().map(|last| last.short()).unwrap_or_default();
                let way = |flag, effect| self.way(Verb::Resume, &format!("--at {last} {flag}"), effect);
                let ways_on = vec![
                    way("--skip-ops", "if the cluster had all these commits"),
                    way("--run-ops", "if it had none of their operations"),
                ];
                Standing::halted(problem.clone(), ways_on)
            }
            Block::Lost(commit) => Standing::halted(
                Problem::new(
                    format!("a force-push removed {}, which the cluster has had changes from", commit.short()),
                    "Put the commit back, or say where to go on.",
                ),
                vec![self.way(
                    Verb::Resume,
                    &format!("--at {tip}"),
                    "makes the cluster match that commit; no finished operation runs again",
                )],
            ),
            Block::FirstSync(commit, requests) => Standing::halted(
                Problem::new(
                    format!("the first sync would start at {}, which holds operations: {requests}", commit.short()),
                    "Say whether they are to run.",
                ),
                vec![
                    self.way(Verb::Start, "--from root", "replays all history, operations included"),
                    self.way(
                        Verb::Start,
                        &format!("--from {}", commit.short()),
                        "applies its objects, and remembers its operations as skipped",
                    ),
                ],
            ),
        }
    }

    fn working(&self, open: &Open) -> Standing {
        let (commit, active) = (open.commit.short(), self.active.as_ref());
        let blocked_fix = active.and_then(|active| active.blocked_fix).map(|fix| {
            self.way(
                Verb::Expedite,
                &fix.short(),
                "moves that commit up, past the operations before it; it changes what is at fault",
            )
        });
        let skip = self.way(Verb::Skip, "", "gives up what is at fault, and goes on");
        match (active.and_then(|active| active.dependency.clone()), active.and_then(|active| active.wait.as_ref())) {
            (Some(Dependency::Cycle(problem)), _) => return Standing::halted(problem, Vec::new()),
            (Some(Dependency::Behind(why, is_moving)), _) => {
                return Standing::new(
                    if is_moving { Phase::Applying } else { Phase::Waiting },
                    format!("{commit}: {why}"),
                );
            }
            (None, Some(_)) if open.failure.is_some() => {
                return Standing::new(Phase::Applying, format!("{commit} failed; its SyncFail hooks run"));
            }
            _ => {}
        }
        match active.and_then(|active| active.closed.clone()) {
            Some(Err(problem)) => return Standing::halted(*problem, Vec::new()),
            Some(Ok(closed)) => {
                let ways_on = vec![self.way(Verb::Approve, "--reason TEXT", "lets this commit pass all the same")];
                return Standing { ways_on, ..Standing::new(Phase::Waiting, format!("{commit}: {}", closed.why)) };
            }
            None => {}
        }
        if let Some(failure) = &open.failure {
            let cause = failure.problems.first().map(Problem::to_string).unwrap_or_default();
            let retry = self.way(
                Verb::Retry,
                "",
                if failure.in_checks { "checks the commit again" } else { "runs the failed step again" },
            );
            let ways_on =
                [Some(retry), failure.is_skippable().then_some(skip), blocked_fix].into_iter().flatten().collect();
            let what = if open.written { "failed" } else { "is rejected" };
            return Standing {
                phase: Phase::Halted,
                message: format!("{commit} {what}: {cause}"),
                problems: failure.problems.clone(),
                ways_on,
            };
        }
        let step = active.and_then(|active| active.remaining().first()).map_or("checking".into(), |step| step.title());
        let cancel = self.way(Verb::Cancel, "", "stops the running step, which then counts as failed");
        let Some(wait) = active.and_then(|active| active.wait.as_ref()) else {
            return Standing { ways_on: vec![cancel], ..Standing::new(Phase::Applying, format!("{commit}: {step}")) };
        };
        let approve = wait.gate.as_ref().map(|gate| {
            self.way(
                Verb::Approve,
                "",
                if let Gate::Deletion = gate { "lets it delete them" } else { "starts the next batch" },
            )
        });
        Standing {
            phase: if wait.gate.is_some() { Phase::Waiting } else { Phase::Applying },
            message: format!("{commit}: {step}: {}", wait.detail),
            problems: wait
                .stuck
                .iter()
                .take(LISTED)
                .map(|it| Problem { key: None, blob: None, suspect: Default::default(), ..it.clone() })
                .collect(),
            ways_on: [approve, (!wait.stuck.is_empty()).then_some(skip), Some(cancel), blocked_fix]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    fn steps(&self, open: &Open) -> Vec<api::Step> {
        let mut steps = open.story.steps.clone();
        steps.drain(..steps.len().saturating_sub(LISTED));
        let Some(active) = &self.active else { return steps };
        // After a restart the plan begins again with steps that were done before the one that failed.
        let has_failed = open.failure.is_some();
        for (i, step) in active.remaining().iter().take(LISTED).enumerate() {
            let mut told = api::Step { title: step.title(), detail: step.detail(), ..api::Step::default() };
            if has_failed && steps.iter().any(|old| old.title == told.title) {
                continue;
            }
            steps.retain(|old| old.title != told.title);
            if i == 0 && !has_failed && open.written {
                (told.state, told.started_at) = (StepState::Running, Some(active.scratch.began));
                told.pods.clone_from(&active.scratch.pods);
                if let Some(wait) = &active.wait {
                    told.detail.clone_from(&wait.detail);
                    told.log = wait.log.iter().take(4 * LISTED).cloned().collect();
                }
            }
            steps.push(told);
        }
        steps
    }
}
