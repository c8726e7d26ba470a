//! Side work: drift repair, role labels, schedules, modules, notes and old records. Each kind fails on its own, and holds up no
//! commit. It tells the queue by events.

mod context;
mod drift;
mod health;
mod modules;
mod probes;
mod pusher;
mod repair;
mod retention;
mod schedules;
mod stuck;

pub use context::Context;
pub use pusher::{NotePusher, notes_tip};
pub use retention::Retention;

use crate::model::Key;

use drift::Drift;
use health::Vigil;
use modules::ModuleUpkeep;
use probes::Probes;
use schedules::Schedules;
use std::collections::BTreeMap;
use std::time::Duration;
use stuck::Stuck;

/// How soon to look again at role probes that could not be started, and at what is not healthy.
const SOON: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Maintenance {
    pub drift: Drift,
    pub modules: ModuleUpkeep,
    pub probes: Probes,
    pub schedules: Schedules,
    pub stuck: Stuck,
    pub vigil: Vigil,
    pub notes: Option<NotePusher>,
    /// What failed in the last turn.
    pub warnings: Vec<String>,
}

impl Maintenance {
    /// Returns how soon any of it is due again.
    pub async fn run(&mut self, cx: &mut Context<'_>) -> Option<Duration> {
        let failure = self.probes.keep_going(cx).await.err();
        self.warnings = Vec::from_iter(failure.map(|error| format!("cannot probe the roles: {error}")));
        let probes_in = Some(SOON).filter(|_| !self.warnings.is_empty());
        let has_schedules = !cx.ledger.head().schedules.is_empty();
        let schedules_in = if has_schedules { Box::pin(self.schedules.keep_up(cx)).await } else { None };
        if cx.ledger.queue().suspension().is_some() {
            self.drift.interrupt(|_| true);
            self.vigil.forget();
            return probes_in.into_iter().chain(schedules_in).min();
        }
        let modules_in = if cx.ledger.head().restored.is_none() { self.modules.keep_up(cx).await } else { None };
        let changed = self.drift.gather_suspects(cx).await;
        let (drift_in, repaired) = self.drift.repair(cx).await;
        self.warnings.extend(cx.feeds.refusal().map(|refusal| format!("cannot watch for drift: {refusal}")));
        let stuck_in = Box::pin(self.stuck.keep_up(cx, &changed)).await;
        let is_staged = cx.destination.config.is_staged();
        if is_staged {
            Box::pin(self.vigil.keep(cx, &changed)).await;
        }
        // No watch tells of a pod that has come to crash, or of a request that would get through now.
        let health_in = Some(SOON).filter(|_| is_staged && self.vigil.is_troubled());
        if repaired.iter().any(|key| key.is_ours("ModuleDeployment")) {
            // One that was made again has no Modules, and a rollout would have no version to fall back on.
            self.modules.hurry();
        }
        [probes_in, schedules_in, modules_in, drift_in, health_in, stuck_in].into_iter().flatten().min()
    }

    /// Has the notes follow the ledger, once its records are objects.
    pub fn take_notes(&mut self, cx: &Context, noted: u64) {
        let head = cx.ledger.head();
        if cx.destination.config.spec.notes && cx.ledger.queue().lag_behind_notes().is_none() && head.outbox.is_empty()
        {
            let start = || {
                NotePusher::start(
                    cx.destination.clone(),
                    cx.source.remote.clone(),
                    head,
                    noted,
                    cx.feeds.inbox.wake.clone(),
                )
            };
            self.notes.get_or_insert_with(start).follow(head);
        }
    }

    pub async fn tidy_records(&mut self, cx: &mut Context<'_>) {
        let noted = self.notes.as_ref().map_or(0, |notes| notes.progress().noted);
        if let Err(error) = Retention::of(&cx.destination.config.spec).tidy(cx.ledger, noted).await {
            self.warnings.push(format!("cannot pack the old records: {error}"));
        }
    }

    /// Each object that stays different from Git, and why.
    pub fn differences(&self) -> BTreeMap<&Key, &String> {
        self.drift.remarks.iter().chain(&self.drift.unrepaired).chain(&self.modules.unwell).collect()
    }
}
