use super::{OpsPhase, OpsRequestSpec};
use crate::model::{Calendar, Flaw, Time, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Runs an operation at set times, each at most once.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "OpsSchedule", namespaced, status = "OpsScheduleStatus")]
#[kube(category = "lockstep", doc = "An operation that runs at set times")]
#[kube(printcolumn = r#"{"name": "Schedule", "type": "string", "jsonPath": ".spec.schedule"}"#)]
#[kube(printcolumn = r#"{"name": "Last", "type": "string", "jsonPath": ".status.runs[0].phase"}"#)]
#[kube(printcolumn = r#"{"name": "Succeeded", "type": "date", "jsonPath": ".status.lastSuccessfulTime"}"#)]
#[kube(printcolumn = r#"{"name": "Next", "type": "string", "jsonPath": ".status.nextScheduleTime"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct OpsScheduleSpec {
    /// Minute, hour, day, month and weekday, as in a CronJob.
    pub schedule: String,
    /// An IANA name. Default: UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// A slot that could not start within this many seconds is missed. Default: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starting_deadline_seconds: Option<u64>,
    /// The spec of an OpsRequest of type Custom.
    pub request: OpsRequestSpec,
}

impl OpsScheduleSpec {
    pub fn calendar(&self) -> Result<Calendar, Flaw> {
        Calendar::read(&self.schedule, self.time_zone.as_deref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OpsScheduleStatus {
    #[serde(flatten)]
    pub standing: ScheduleStanding,
    /// The latest slot that was taken. It keeps a restored ledger, or another GitSync, from running that again.
    pub last_schedule_time: Option<Time>,
    /// The run that took it.
    pub last_run_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduleStanding {
    /// Its namespace and name.
    pub name: String,
    pub next_schedule_time: Option<Time>,
    pub last_successful_time: Option<Time>,
    /// The slot whose run is under way.
    pub running: Option<Time>,
    /// What that run does, or why a slot that is due waits.
    pub message: String,
    /// The latest runs, newest first.
    pub runs: Vec<PastRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastRun {
    pub slot: Time,
    /// A slot that was missed is Skipped.
    pub phase: OpsPhase,
    pub finished_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The end of its output. Only the newest run keeps it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Vec<String>,
}

impl PastRun {
    pub fn has_succeeded(&self) -> bool {
        self.phase == OpsPhase::Succeed
    }

    pub fn describe(&self) -> String {
        let fate = match self.phase {
            OpsPhase::Succeed => return format!("the run of {} succeeded", self.slot),
            OpsPhase::Skipped => "was missed",
            _ => "failed",
        };
        format!("the run of {} {fate}: {}", self.slot, self.message)
    }
}

impl ScheduleStanding {
    /// Its newest run, unless that has succeeded.
    pub fn failure(&self) -> Option<&PastRun> {
        self.runs.first().filter(|run| !run.has_succeeded())
    }

    /// On one line, without its name.
    pub fn describe(&self) -> String {
        let now = match (self.running, self.next_schedule_time) {
            (Some(slot), _) => format!("the run of {slot} is under way"),
            (None, Some(next)) if self.message.is_empty() => format!("next at {next}"),
            (None, Some(due)) => format!("due since {due}"),
            (None, None) => "it has no more slots".into(),
        };
        let why = if self.message.is_empty() { String::new() } else { format!(" ({})", self.message) };
        let last: String = self.runs.iter().take(1).map(|run| format!("; {}", run.describe())).collect();
        format!("{now}{why}{last}")
    }
}
