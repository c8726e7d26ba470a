//! What a request does next. Pure.

use crate::api::{Fate, OpsPhase, Remembered};
use crate::model::{Json, Time, View, text};
use crate::state::Operation;
use crate::steps::operation::Advance;
use serde_json::Value;
use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Move {
    /// Stop what the last attempt left running, and make the next.
    StartAgain,
    /// This attempt is about to do work, and the memory of operations does not know of it yet.
    Claim,
    Advance,
}

pub fn next(Operation { run, claimed, .. }: &Operation) -> Move {
    match () {
        () if run.again => Move::StartAgain,
        () if run.started.is_some() && run.ending.is_none() && *claimed != Some(run.attempt) => Move::Claim,
        () => Move::Advance,
    }
}

/// `rival` is a run that has come first, and has not finished.
pub fn note_claim(Operation { run, claimed, .. }: &mut Operation, rival: Option<&Remembered>, now: Time) {
    let Some(Remembered { state, commit, git_sync, .. }) = rival else { return *claimed = Some(run.attempt) };
    let (fate, commit) = (if *state == Fate::Failed { "failed" } else { "was started" }, text::short(commit));
    run.contested = true;
    run.end(
        OpsPhase::Failed,
        format!("it {fate} in {commit} of GitSync {git_sync}, and runs again only by retry"),
        now,
    );
}

/// How a request that upstream's controller runs has ended, if it has.
pub fn ending(live: &Value) -> Option<OpsPhase> {
    let phase = serde_json::from_value(live.at("status.phase").clone()).ok();
    phase
        .filter(|phase| matches!(phase, OpsPhase::Succeed | OpsPhase::Failed | OpsPhase::Aborted | OpsPhase::Cancelled))
}

/// For such a request. `None` if it is to be created now.
pub fn of_upstream(Operation { run, sent, .. }: &mut Operation, live: Option<&Value>, now: Time) -> Option<Advance> {
    if run.started.is_none() {
        run.started = Some(now);
        return Some(Advance::Changed);
    }
    let was_sent = std::mem::replace(sent, true);
    let Some(live) = live else {
        if was_sent {
            run.contested = true;
            run.end(OpsPhase::Failed, "the request vanished before its outcome was read", now);
        }
        return was_sent.then_some(Advance::Changed);
    };
    let said = live.meta().conditions().last().map_or("", |condition| condition.as_condition().message());
    let phase = live["status"]["phase"].as_str().filter(|phase| !phase.is_empty()).unwrap_or("nothing yet");
    let detail = format!("its controller reports {phase}{}{said}", if said.is_empty() { "" } else { ": " });
    let Some(phase) = ending(live) else {
        return Some(Advance::Waiting { detail, stuck: false, look_again_in: Some(Duration::from_secs(5)) });
    };
    run.end(phase, detail, now);
    Some(Advance::Changed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Digest;
    use crate::state::Run;

    fn started() -> Operation {
        let run = Run { started: Some(Time::default()), ..Run::default() };
        Operation { run, content: Digest::of_text(""), claimed: None, sent: false }
    }

    #[test]
    fn each_attempt_claims_the_memory_before_its_work() {
        let mut operation = started();
        assert_eq!(next(&operation), Move::Claim);
        note_claim(&mut operation, None, Time::default());
        assert_eq!(next(&operation), Move::Advance);
        operation.run.again = true;
        assert_eq!(next(&operation), Move::StartAgain);
        operation.run = operation.run.resumed_as(started().run);
        assert_eq!(next(&operation), Move::Claim);
    }

    #[test]
    fn a_request_for_upstream_is_sent_once_even_if_it_vanishes() {
        let (mut operation, now) = (started(), Time::default());
        assert_eq!(of_upstream(&mut operation, None, now), None);
        let running = serde_json::json!({"status": {"phase": "Running"}});
        assert!(matches!(of_upstream(&mut operation, Some(&running), now), Some(Advance::Waiting { .. })));
        assert_eq!(of_upstream(&mut operation, None, now), Some(Advance::Changed));
        assert!(operation.run.is_unknown());
    }
}
