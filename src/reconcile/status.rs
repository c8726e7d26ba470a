//! Puts a GitSync's status together.

use super::publish::{Observed, UNREACHABLE};
use super::reconciler::Reconciler;
use crate::api::{
    Condition, GitSyncStatus, MemberHealth, MemberStatus, OpsPhase, Phase, QueuedCommit, ScheduleStanding,
};
use crate::maintenance::NotePusher;
use crate::model::{Commit, Time, text};
use crate::queue::{Outlook, Standing};
use crate::source::git;

pub const LISTED_COMMITS: usize = 20;
const LISTED: usize = 50;

/// A phase other than Applying is shown only `at_rest`, when nothing that would end it is still to be tried.
pub fn show(reconciler: &Reconciler, at_rest: bool) {
    let Reconciler { sync, ledger, branch, maintenance, publisher, .. } = reconciler;
    let (queue, head, old) = (ledger.queue(), ledger.head(), publisher.latest());
    // Before the first fetch there is no telling whether a fix waits.
    let at_rest = at_rest && (queue.line().is_located() || branch.is_current());
    let Standing { phase, message, problems, ways_on, retrying_since } = match standing(reconciler) {
        standing if at_rest || [old.phase, Phase::Applying].contains(&standing.phase) => standing,
        Standing { message, .. } => Standing { message, ..Standing::default() },
    };
    let differences = maintenance.differences().into_iter().take(LISTED);
    let drift: Vec<_> = differences.map(|(key, why)| format!("{key}: {}", text::head(why, 500))).collect();
    let (message, notes) = (text::head(&message, 500), maintenance.notes.as_ref().map(NotePusher::progress));
    let has_looked = at_rest
        && branch.is_current()
        && (phase != Phase::Synced || (reconciler.feeds.is_settled() && maintenance.drift.is_settled()))
        && maintenance.notes.as_ref().is_none_or(|notes| notes.is_settled(head));
    let conditions = conditions(phase, &message, &drift, reconciler.destination.now());
    let schedules: Vec<_> = maintenance.schedules.standings(head).into_iter().take(LISTED).collect();
    let conditions = conditions.into_iter().chain(schedule_condition(&schedules, reconciler.destination.now()));
    let member = sync.spec.member.as_ref().map(|_| {
        let objects = match &reconciler.trouble {
            _ if reconciler.site.is_away() => (MemberHealth::Unreachable, UNREACHABLE.into()),
            Some(trouble) => (MemberHealth::Unknown, text::head(&trouble.message, 300)),
            None => maintenance.vigil.health(),
        };
        let is_resting = at_rest
            && branch.is_current()
            && (phase != Phase::Applying || queue.line().waiting().len() == 0 && retrying_since.is_none());
        let old = old.member.as_deref().cloned().unwrap_or_default();
        let new = queue.member_status(objects, is_resting, &old, reconciler.destination.now());
        // Only what is stored may let a later stage go on.
        Box::new(if ledger.lacks_only_steps() {
            new
        } else {
            MemberStatus {
                health: new.health,
                cause: new.cause,
                healthy_since: new.healthy_since,
                rests_at: None,
                ..old
            }
        })
    });
    // A commit that could not be stored has not happened.
    let status = if reconciler.trouble.is_some() && !ledger.is_saved() {
        GitSyncStatus { phase, message, problems, retrying_since, ways_on: Vec::new(), member, ..old }
    } else {
        GitSyncStatus {
            phase,
            message,
            problems,
            ways_on,
            retrying_since,
            drift,
            stuck: maintenance
                .stuck
                .objects
                .iter()
                .take(LISTED)
                .map(|(key, why)| format!("{key}: {}", text::head(why, 500)))
                .collect(),
            applied_commit: head.applied.map(String::from),
            open_commit: queue.open_commit().map(String::from),
            queued: queue.line().waiting().len(),
            queue: queue
                .line()
                .waiting()
                .take(LISTED_COMMITS)
                .filter_map(|id| reconciler.source.known_commit(id))
                .map(queued)
                .collect(),
            steps: queue.steps(),
            pins: head.pins.describe().take(LISTED).collect(),
            records: ledger.published(),
            noted: notes.as_ref().map_or(old.noted, |notes| notes.noted),
            warnings: notes.into_iter().flat_map(|notes| notes.error).chain(maintenance.warnings.clone()).collect(),
            holder: reconciler.host.holder(),
            ticket: head.ticket,
            observed_generation: if has_looked { sync.metadata.generation } else { old.observed_generation },
            observed_refresh: if has_looked { branch.refresh.clone() } else { old.observed_refresh },
            conditions: conditions.map(|condition| condition.following(&old.conditions)).collect(),
            schedules,
            refusals: head.refusals.clone(),
            reports: Default::default(),
            requests: Default::default(),
            member,
            fleet: None,
        }
    };
    let observed = Observed { metadata: &sync.metadata, status: sync.status.as_ref(), spec: Some(&sync.spec) };
    publisher.show(status, ledger.handled(), observed);
}

fn standing(reconciler: &Reconciler) -> Standing {
    let Reconciler { destination, branch, trouble, .. } = reconciler;
    if reconciler.site.is_away() && trouble.is_none() {
        return Standing::retrying(
            UNREACHABLE,
            reconciler.publisher.latest().retrying_since.unwrap_or(destination.now()),
        );
    }
    let (repo, tip) =
        (&git::redact(&destination.config.spec.repo), branch.refs.tip(destination.config.spec.branch.as_deref()));
    reconciler.queue().standing(&Outlook { repo, tip, turn: trouble.as_ref(), fetch: branch.trouble.as_ref() })
}

pub fn conditions(phase: Phase, message: &str, drift: &[String], now: Time) -> [Condition; 4] {
    let of_phase = |kind, holds| Condition::new(kind, holds, &format!("{phase:?}"), message, now);
    let (reason, first) = drift.first().map_or(("AsInGit", ""), |first| ("Unrepaired", first));
    [
        of_phase("Ready", phase == Phase::Synced),
        of_phase("Reconciling", matches!(phase, Phase::Applying | Phase::Waiting)),
        of_phase("Stalled", phase == Phase::Halted),
        Condition::new("Drifted", !drift.is_empty(), reason, first, now),
    ]
}

/// Only a GitSync with schedules has it.
fn schedule_condition(schedules: &[ScheduleStanding], now: Time) -> Option<Condition> {
    let first = schedules.first()?;
    let (reason, message) = match first.failure() {
        Some(run) => (
            if run.phase == OpsPhase::Skipped { "Missed" } else { "Failed" },
            format!("{}: {}", first.name, run.describe()),
        ),
        None => ("OnSchedule", String::new()),
    };
    Some(Condition::new("ScheduleFailed", first.failure().is_some(), reason, &message, now))
}

pub fn queued(commit: &Commit) -> QueuedCommit {
    let Commit { id, subject, author, committed_at, .. } = commit.clone();
    QueuedCommit { commit: id.to_string(), subject, author, committed_at: Some(committed_at) }
}
