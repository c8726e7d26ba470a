//! Prometheus metrics. Only the replica that writes for a GitSync reports it, so sums over replicas hold.

use crate::api::{GitSyncStatus, Outcome, Phase, Record, Time, Verb};
use crate::engine::Roster;
use crate::git::Remotes;
use kube::ResourceExt;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;
type Reading = fn(&GitSyncStatus) -> u64;

const GAUGES: [(&str, &str, Reading); 5] = [
    ("queue_depth", "Commits that wait, the open one included", |it| it.queued as u64),
    ("queue_age_seconds", "Since the oldest of them was committed", |it| {
        it.queue.first().and_then(|first| first.committed_at).map_or(0, |at| Time::now().since(at).as_secs())
    }),
    ("at_gate", "1 while the queue waits for an approval", |it| {
        it.ways_on.iter().any(|way| way.action == Verb::Approve).into()
    }),
    ("drifted_objects", "Objects that differ from Git and are not repaired, up to 50", |it| it.drift.len() as u64),
    ("reports_failing", "1 while notes, the forge or notifications cannot be written to", |it| {
        it.troubles().next().is_some().into()
    }),
];

pub struct Metrics {
    records: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    interventions: Family<Labels, Counter>,
    latency: Family<Labels, Histogram>,
}

fn labels(namespace: &str, name: &str, more: Option<(&'static str, String)>) -> Labels {
    [("gitsync_namespace", namespace.into()), ("gitsync", name.into())].into_iter().chain(more).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram = || Histogram::new([1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0]);
        let (records, repairs, interventions) = Default::default();
        Self { records, repairs, interventions, latency: Family::new_with_constructor(histogram) }
    }
}

impl Metrics {
    pub fn count(&self, namespace: &str, record: &Record) {
        let with = |more| labels(namespace, &record.git_sync, more);
        match (record.outcome, record.committed_at) {
            (Outcome::Repaired, _) => {
                _ = self
                    .repairs
                    .get_or_create(&with(None))
                    .inc_by((record.changes.len() + record.omitted_changes) as u64)
            }
            (Outcome::Applied, Some(at)) => {
                self.latency.get_or_create(&with(None)).observe(record.finished_at.since(at).as_secs_f64())
            }
            _ => {}
        }
        if record.outcome.is_of_commit() {
            self.records.get_or_create(&with(Some(("outcome", format!("{:?}", record.outcome))))).inc();
        }
        for intervention in &record.interventions {
            self.interventions.get_or_create(&with(Some(("action", intervention.action.to_string())))).inc();
        }
    }

    pub fn scrape(&self, roster: &Roster, remotes: &Remotes) -> String {
        let mut registry = Registry::with_prefix("lockstep");
        let (gauges, phases) = (GAUGES.map(|_| Family::<Labels, Gauge>::default()), Family::<Labels, Gauge>::default());
        for sync in roster.all().iter().flatten().filter(|sync| roster.writes(sync)) {
            let (with, status) = (
                |more| labels(&sync.namespace().unwrap_or_default(), &sync.name_any(), more),
                sync.status.clone().unwrap_or_default(),
            );
            for (family, (_, _, read)) in gauges.iter().zip(GAUGES) {
                family.get_or_create(&with(None)).set(read(&status).cast_signed());
            }
            for phase in [Phase::Synced, Phase::Applying, Phase::Waiting, Phase::Halted, Phase::Suspended] {
                phases.get_or_create(&with(Some(("phase", format!("{phase:?}"))))).set((status.phase == phase).into());
            }
        }
        gauges.into_iter().zip(GAUGES).for_each(|(family, (name, help, _))| registry.register(name, help, family));
        let fetch_errors = Family::<Labels, Counter>::default();
        for (repo, count) in remotes.fetch_errors() {
            // The encoder writes a label as it is given.
            fetch_errors
                .get_or_create(&vec![("repo", repo.replace(|c: char| c.is_control() || "\"\\".contains(c), "_"))])
                .inc_by(count);
        }
        registry.register("phase", "1 for the phase that the queue is in", phases);
        registry.register("commits", "Records of commits, by outcome", self.records.clone());
        registry.register(
            "commit_to_applied_seconds",
            "From a commit's date until it was applied and healthy",
            self.latency.clone(),
        );
        registry.register("drift_repairs", "Objects that were put back", self.repairs.clone());
        registry.register("interventions", "What people asked for, by action", self.interventions.clone());
        registry.register("fetch_errors", "Fetches that failed", fetch_errors);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }
}
