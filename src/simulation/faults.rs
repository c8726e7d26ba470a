//! What goes wrong, and how often. Each seed leaves some faults out, so that the others are not drowned.

use fastrand::Rng;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fault {
    Throttled,
    ServerError,
    LostReply,
    /// A request arrives many seconds after it was sent.
    LateRequest,
    CrashAfterWrite,
    StaleList,
    /// The watch is answered with 410, so that the states before the next list are missed.
    WatchExpires,
    WatchLags,
    CommandCutOff,
    Crash,
    Freeze,
    ClockJump,
    ServerOutage,
    GitOutage,
    ChartOutage,
    Restore,
    MemberDies,
    MemberUnready,
    NoNodes,
    HandEdit,
    WebhookDown,
}

use Fault::*;

/// The greatest chance of each: the first nine at each occasion, and the others in each tick.
pub const CHANCES: [(Fault, f64); 21] = [
    (Throttled, 0.3),
    (ServerError, 0.3),
    (LostReply, 0.35),
    (LateRequest, 0.03),
    (CrashAfterWrite, 0.04),
    (StaleList, 0.5),
    (WatchExpires, 0.2),
    (WatchLags, 0.2),
    (CommandCutOff, 0.3),
    (Crash, 0.01),
    (Freeze, 0.008),
    (ClockJump, 0.01),
    (ServerOutage, 0.004),
    (GitOutage, 0.006),
    (ChartOutage, 0.008),
    (Restore, 0.01),
    (MemberDies, 0.03),
    (MemberUnready, 0.03),
    (NoNodes, 0.006),
    (HandEdit, 0.03),
    (WebhookDown, 0.005),
];

pub struct Chances(BTreeMap<Fault, f64>);

impl Chances {
    pub fn new(dice: &mut Rng) -> Self {
        let pick = |(fault, most): (Fault, f64)| (fault, if dice.bool() { most * dice.f64() } else { 0.0 });
        Self(CHANCES.map(pick).into())
    }

    pub fn rule_out(&mut self, fault: Fault) {
        self.0.insert(fault, 0.0);
    }

    pub fn of(&self, fault: Fault) -> f64 {
        self.0[&fault]
    }
}
