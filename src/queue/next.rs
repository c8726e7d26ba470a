//! What a queue wants done.

use super::machine::{Queue, Stand};
use crate::model::Time;
use crate::model::directives::HookPhase;
use crate::plan::{self, Step};
use std::time::Duration;

/// How often a rejected commit is checked again, in case the cluster was at fault, and a barred fix is asked about.
const RECHECK_SECONDS: u64 = 30;
/// How long a closed window is believed.
const WINDOW_PERIOD: Duration = Duration::from_secs(30);

pub enum Chore {
    /// Nothing moves until a person, the GitSync or the branch says so.
    Hold,
    /// Find the next commit that changes anything.
    Open,
    Plan,
    /// Ask policy, the dependencies, the windows and the API server, in that order.
    Check,
    /// Drop the plan of a rejected commit, so that it is made and checked again.
    Recheck,
    /// Until then only a fix can help.
    AwaitRecheck(Duration),
    Run(Step),
    /// These steps, whose outcome changes nothing.
    RunFailureHooks(Vec<Step>),
    Close,
}

impl Queue {
    pub fn next(&self, now: Time) -> Chore {
        let attempt = match (self.stand(), &self.attempt) {
            _ if self.is_blocked() || self.lag_behind_notes().is_some() => return Chore::Hold,
            (Stand::Suspended(_) | Stand::Restored, _) => return Chore::Hold,
            (Stand::Idle, _) => return Chore::Open,
            (_, None) => return Chore::Plan,
            (_, Some(attempt)) => attempt,
        };
        match (self.stand(), attempt.checked) {
            (Stand::Failed, _) => Chore::RunFailureHooks(
                plan::hooks_of_phase(attempt.wanted(), HookPhase::SyncFail).into_values().collect(),
            ),
            (_, None) => Chore::Check,
            (Stand::Rejected, Some(checked)) => {
                let left = checked.left_of(RECHECK_SECONDS, now).filter(|_| !attempt.is_recheck_due);
                left.map_or(Chore::Recheck, Chore::AwaitRecheck)
            }
            _ => attempt.remaining().first().cloned().map_or(Chore::Close, Chore::Run),
        }
    }

    /// Whether the open commit has to ask its dependencies. One that writes nothing has none, unless it is a child's that
    /// cannot be planned, since its parent may be about to remove it.
    pub fn has_dependencies(&self) -> bool {
        let asks = |plan: &plan::Plan| {
            !plan.steps.is_empty() || (!plan.problems.is_empty() && self.config.spec.parent.is_some())
        };
        self.open().is_some_and(|open| !open.written) && self.attempt().is_some_and(|it| asks(&it.planned.plan))
    }

    /// Whether the step is through, as far as it can tell.
    pub fn is_waiting(&self) -> bool {
        self.attempt().is_some_and(|attempt| attempt.wait.is_some())
    }

    /// How soon to look again, if the windows hold the open commit.
    pub fn window_pause(&self, now: Time) -> Option<Duration> {
        let opens = self.attempt()?.closed.as_ref()?.as_ref().ok().and_then(|closed| closed.opens);
        Some(opens.map_or(WINDOW_PERIOD, |opens| Time(opens).since(now).min(WINDOW_PERIOD)))
    }

    /// How soon to look again for a fix. The forge may have been away, or may yet get the review.
    pub fn fix_pause(&self) -> Option<Duration> {
        self.attempt()?.no_fix.barred.as_ref().map(|_| Duration::from_secs(RECHECK_SECONDS))
    }
}
