//! What a GitSync's status says of its queue: where it is, what is wrong, and the commands that go on.

use super::attempt::{Dependency, Gate};
use super::line::Block;
use super::machine::{Queue, Stand};
use crate::api::{self, Intervention, Phase, SET_PREFIX, StepState, Verb, WayOn};
use crate::model::{CommitId, Problem, Time, text};
use crate::state::Open;

const LISTED: usize = 50;

/// Something that keeps failing.
pub struct Trouble {
    pub message: String,
    /// Waiting alone will not end it.
    pub needs_a_person: bool,
    pub since: Time,
}

/// What the shell knows of the world.
pub struct Outlook<'a> {
    /// As it may be shown.
    pub repo: &'a str,
    pub tip: Option<CommitId>,
    /// Why the last turn failed.
    pub turn: Option<&'a Trouble>,
    /// Why the last fetch did.
    pub fetch: Option<&'a Trouble>,
}

#[derive(Default)]
pub struct Standing {
    pub phase: Phase,
    pub message: String,
    pub problems: Vec<Problem>,
    pub ways_on: Vec<WayOn>,
    pub retrying_since: Option<Time>,
}

impl Standing {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), ..Self::default() }
    }

    pub fn halted(problem: Problem, ways_on: Vec<WayOn>) -> Self {
        Self {
            phase: Phase::Halted,
            message: problem.to_string(),
            problems: vec![problem],
            ways_on,
            retrying_since: None,
        }
    }

    pub fn retrying(cause: &str, since: Time) -> Self {
        Self {
            retrying_since: Some(since),
            ..Self::new(Phase::Applying, format!("{}; trying again since {since}", text::head(cause, 440)))
        }
    }
}

impl Queue {
    pub(super) fn way(&self, action: Verb, arguments: &str, effect: &str) -> WayOn {
        let verb = if action == Verb::Start { "sync".into() } else { action.to_string() };
        let (command, commit, ticket) = (self.config.command(&verb, arguments), self.open_commit(), self.head.ticket);
        WayOn { action, command, effect: effect.into(), commit, member: None, ticket }
    }

    pub fn standing(&self, outlook: &Outlook) -> Standing {
        let (head, repo) = (&self.head, outlook.repo);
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
        if let Stand::Suspended(suspension) = self.stand() {
            return self.suspended_by(suspension);
        }
        match outlook.turn {
            Some(trouble) if trouble.needs_a_person => {
                return Standing::halted(
                    Problem::new(&trouble.message, "lockstep goes on by itself once that is put right."),
                    vec![],
                );
            }
            Some(Trouble { message, since, .. }) => {
                let cancel = matches!(self.stand(), Stand::Working).then(|| self.way(Verb::Cancel, "", "stops trying"));
                return Standing { ways_on: Vec::from_iter(cancel), ..Standing::retrying(message, *since) };
            }
            None => {}
        }
        match (&self.block, &head.open, outlook.fetch) {
            (Some(block), _, None | Some(Trouble { needs_a_person: false, .. })) => self.blocked(block, outlook.tip),
            (None, Some(open), fetch) if fetch.is_none() || self.attempt.is_some() => {
                self.with_barred_fix(self.working(open))
            }
            (_, _, Some(Trouble { message, needs_a_person: true, .. })) => Standing::halted(
                Problem::new(format!("cannot read {repo}: {message}"), "Correct the GitSync's repo, or its access."),
                vec![],
            ),
            (_, _, Some(Trouble { message, since, .. })) => {
                Standing::retrying(&format!("cannot fetch {repo}: {message}"), *since)
            }
            (None, _, None) if self.holds_new_settings() => {
                Standing::new(Phase::Applying, "its new settings wait for the stages before this one".to_string())
            }
            (None, _, None) if let Some(next) = self.line.first_uncleared() => {
                Standing::new(Phase::Applying, format!("{} waits for the stages before this one", next.short()))
            }
            (None, _, None) => {
                match head.applied.filter(|_| self.line.is_located() && self.line.waiting().len() == 0) {
                    Some(applied) => Standing::new(Phase::Synced, format!("at {}", applied.short())),
                    None => {
                        let next = self.line.waiting().next().map(|next| format!("{}: checking", next.short()));
                        Standing::new(Phase::Applying, next.unwrap_or_else(|| format!("reading {repo}")))
                    }
                }
            }
        }
    }

    pub(super) fn suspended_by(&self, suspension: &Intervention) -> Standing {
        let reason = if suspension.reason.is_empty() { String::new() } else { format!(": {}", suspension.reason) };
        let mut way = self.way(Verb::Resume, "", "goes on from here");
        if let Some(member) = self.config.spec.member.as_ref().filter(|_| self.head.suspended.is_none()) {
            way.command = format!("lockstep resume {SET_PREFIX}{} -n {}", member.set, self.config.namespace);
        }
        Standing {
            ways_on: vec![way],
            ..Standing::new(Phase::Suspended, format!("suspended by {}{reason}", suspension.by))
        }
    }

    fn with_barred_fix(&self, mut standing: Standing) -> Standing {
        standing.problems.extend(self.attempt.iter().flat_map(|attempt| attempt.no_fix.barred.clone()));
        standing
    }

    fn blocked(&self, block: &Block, tip: Option<CommitId>) -> Standing {
        let tip = tip.map(CommitId::short).unwrap_or_default();
        match block {
            Block::Setting(problem) => Standing::halted(problem.clone(), Vec::new()),
            Block::Restored(problem) => {
                let last = self.line.waiting().last().map(|last| last.short()).unwrap_or_default();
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
        let (commit, attempt) = (open.commit.short(), self.attempt.as_ref());
        let blocked_fix = attempt.and_then(|it| it.immovable_fix.or(it.no_fix.blocked)).map(|fix| {
            self.way(
                Verb::Expedite,
                &fix.short(),
                "moves that commit up, past all that is before it; it changes what is at fault",
            )
        });
        let skip = self.way(Verb::Skip, "", "gives up what is at fault, and goes on");
        match (
            attempt.and_then(|attempt| attempt.dependency.clone()),
            attempt.and_then(|attempt| attempt.wait.as_ref()),
        ) {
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
        match attempt.and_then(|attempt| attempt.closed.clone()) {
            Some(Err(problem)) => return Standing::halted(*problem, Vec::new()),
            Some(Ok(closed)) => {
                let approve = self.way(Verb::Approve, "--reason TEXT", "lets this commit pass all the same");
                let ways_on = [approve].into_iter().chain(blocked_fix).collect();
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
                retrying_since: None,
            };
        }
        let step =
            attempt.and_then(|attempt| attempt.remaining().first()).map_or("checking".into(), |step| step.title());
        let cancel = match self.awaited_run() {
            Some(_) => self.way(Verb::Cancel, "", "stops the scheduled run, and the commit goes on"),
            None => self.way(Verb::Cancel, "", "stops the running step, which then counts as failed"),
        };
        let Some(wait) = attempt.and_then(|attempt| attempt.wait.as_ref()) else {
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
            retrying_since: None,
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

    /// The open commit's steps, both done and to come.
    pub fn steps(&self) -> Vec<api::Step> {
        let Some(open) = self.open() else { return Vec::new() };
        let mut steps = open.story.steps.clone();
        steps.drain(..steps.len().saturating_sub(LISTED));
        let Some(attempt) = &self.attempt else { return steps };
        // After a restart the plan begins again with steps that were done before the one that failed.
        let has_failed = open.failure.is_some();
        for (i, step) in attempt.remaining().iter().take(LISTED).enumerate() {
            let mut told = api::Step { title: step.title(), detail: step.detail(), ..api::Step::default() };
            if has_failed && steps.iter().any(|old| old.title == told.title) {
                continue;
            }
            steps.retain(|old| old.title != told.title);
            if i == 0 && !has_failed && open.written {
                (told.state, told.started_at) = (StepState::Running, Some(attempt.step_began));
                told.pods.clone_from(&attempt.pods);
                if let Some(wait) = &attempt.wait {
                    told.detail.clone_from(&wait.detail);
                    told.log = wait.log.iter().take(4 * LISTED).cloned().collect();
                }
            }
            steps.push(told);
        }
        steps
    }
}
