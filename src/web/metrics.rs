//! Prometheus metrics. Only the replica that writes for a GitSync reports it, so sums over replicas hold.

use crate::api::{GitSyncStatus, Outcome, Phase, Record, Verb};
use crate::destination::Ambient;
use crate::reconcile::Roster;
use crate::source::git::Remotes;
use kube::ResourceExt;
use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result, TextEncoder};

type Reading = fn(&GitSyncStatus) -> u64;

const GAUGES: [(&str, &str, Reading); 9] = [
    ("queue_depth", "Commits that wait, the open one included", |it| it.queued as u64),
    ("queue_age_seconds", "Since the oldest of them was committed", |it| {
        it.queue
            .first()
            .and_then(|first| first.committed_at)
            .map_or(0, |at| Ambient::system().now().since(at).as_secs())
    }),
    ("at_gate", "1 while the queue waits for an approval", |it| {
        it.ways_on.iter().any(|way| way.action == Verb::Approve).into()
    }),
    ("drifted_objects", "Objects that differ from Git and are not repaired, up to 50", |it| it.drift.len() as u64),
    ("stuck_objects", "Objects that have broken down since their commit, up to 50", |it| it.stuck.len() as u64),
    ("retrying", "1 while the repository, a chart or a cluster cannot be reached", |it| {
        it.retrying_since.is_some().into()
    }),
    ("schedules_failing", "Schedules whose latest run failed or was missed", |it| {
        it.schedules.iter().filter(|it| it.failure().is_some()).count() as u64
    }),
    ("schedule_delay_seconds", "How long the slot that is most overdue has waited to start", |it| {
        let due = it.schedules.iter().filter_map(|it| it.next_schedule_time).min();
        due.map_or(0, |at| Ambient::system().now().since(at).as_secs())
    }),
    ("reports_failing", "1 while notes, the forge or notifications cannot be written to", |it| {
        it.troubles().next().is_some().into()
    }),
];

pub struct Metrics {
    commits: IntCounterVec,
    repairs: IntCounterVec,
    interventions: IntCounterVec,
    latency: HistogramVec,
}

fn labels(more: &[&'static str]) -> Vec<&'static str> {
    [&["gitsync_namespace", "gitsync"], more].concat()
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let counter = |name, help, more: &[_]| IntCounterVec::new(Opts::new(name, help), &labels(more));
        let latency =
            HistogramOpts::new("commit_to_applied_seconds", "From a commit's date until it was applied and healthy");
        Ok(Self {
            commits: counter("commits_total", "Records of commits, by outcome", &["outcome"])?,
            repairs: counter("drift_repairs_total", "Objects that were put back", &[])?,
            interventions: counter("interventions_total", "What people asked for, by action", &["action"])?,
            latency: HistogramVec::new(
                latency.buckets(vec![1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0]),
                &labels(&[]),
            )?,
        })
    }

    pub fn count(&self, namespace: &str, record: &Record) {
        let name = &*record.git_sync;
        match (record.outcome, record.committed_at) {
            (Outcome::Repaired, _) => self
                .repairs
                .with_label_values(&[namespace, name])
                .inc_by((record.changes.len() + record.omitted_changes) as u64),
            (Outcome::Applied, Some(at)) => {
                self.latency.with_label_values(&[namespace, name]).observe(record.finished_at.since(at).as_secs_f64())
            }
            _ => {}
        }
        if record.outcome.is_of_commit() {
            self.commits.with_label_values(&[namespace, name, &format!("{:?}", record.outcome)]).inc();
        }
        for intervention in &record.interventions {
            self.interventions.with_label_values(&[namespace, name, &intervention.action.to_string()]).inc();
        }
    }

    pub fn scrape(&self, roster: &Roster, remotes: &Remotes) -> Result<String> {
        let syncs = roster.all().unwrap_or_default();
        let written = syncs.iter().filter(|sync| roster.writes(sync));
        let queues: Vec<_> =
            written.filter_map(|sync| Some((sync.namespace()?, sync.name_any(), sync.status.as_ref()?))).collect();
        let phases = GaugeVec::new(Opts::new("phase", "1 for the phase that the queue is in"), &labels(&["phase"]))?;
        for (namespace, name, status) in &queues {
            for phase in [Phase::Synced, Phase::Applying, Phase::Waiting, Phase::Halted, Phase::Suspended] {
                phases.with_label_values(&[namespace, name, &format!("{phase:?}")]).set((status.phase == phase).into());
            }
        }
        let fetch_errors = IntCounterVec::new(Opts::new("fetch_errors_total", "Fetches that failed"), &["repo"])?;
        remotes
            .fetch_errors()
            .into_iter()
            .for_each(|(repo, count)| fetch_errors.with_label_values(&[repo]).inc_by(count));

        let registry = Registry::new_custom(Some("lockstep".into()), None)?;
        let counters = [&self.commits, &self.repairs, &self.interventions, &fetch_errors]
            .map(|it| Box::new(it.clone()) as Box<dyn Collector>);
        counters
            .into_iter()
            .chain([Box::new(phases) as _, Box::new(self.latency.clone()) as _])
            .try_for_each(|it| registry.register(it))?;
        for (name, help, read) in GAUGES {
            let gauge = GaugeVec::new(Opts::new(name, help), &labels(&[]))?;
            queues.iter().for_each(|(namespace, name, status)| {
                gauge.with_label_values(&[namespace, name]).set(read(status) as f64)
            });
            registry.register(Box::new(gauge))?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
