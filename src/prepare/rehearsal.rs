//! Plans commit after commit as the queue would, on a copy of the ledger.

use super::check::Checker;
use super::ground::Ground;
use super::neighbours::Neighbours;
use crate::api::{self, Change, Fate, Remembered};
use crate::destination::{Destination, Resource};
use crate::ledger::Stored;
use crate::model::{CommitId, Key, Object, Objects, Origin, Problem, text};
use crate::plan::{self, Desired, Step};
use crate::source::{Result, Source, git};
use crate::state::{Config, Head, Inventory};
use crate::steps::Driver;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Preview {
    /// Set for a child of the GitSync that was asked about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    /// The members of a set that have this very plan. The names and files in it are the first one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
    pub commit: String,
    pub subject: String,
    pub steps: Vec<api::Step>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    /// With any, the commit would be rejected, and it is the last that is planned.
    pub problems: Vec<Problem>,
    /// The problems are only why it could not be planned.
    #[serde(default, skip_serializing_if = "crate::model::is_default")]
    pub unknown: bool,
}

impl Preview {
    /// One plan for a commit, in which each step, warning and problem of a child has that child's name.
    pub fn and(self, other: Self) -> Self {
        let [mut all, other] = [self, other].map(|mut plan| {
            if let Some(child) = plan.child.take() {
                plan.steps.iter_mut().for_each(|step| step.title = format!("{child}: {}", step.title));
                plan.warnings.iter_mut().for_each(|warning| *warning = format!("{child}: {warning}"));
                plan.problems.iter_mut().for_each(|problem| _ = problem.chain.get_or_insert(child.as_str().into()));
            }
            plan
        });
        all.steps.extend(other.steps);
        all.changes.extend(other.changes);
        all.warnings.extend(other.warnings);
        all.problems.extend(other.problems);
        all
    }
}

/// The ledger as it would stand.
pub struct Rehearsal {
    pub destination: Destination,
    pub source: Source,
    pub head: Head,
    pub inventory: Inventory,
    pub previous: Desired,
    pub pending: Objects,
    pub finished: BTreeMap<Key, Remembered>,
}

impl Rehearsal {
    pub async fn new(destination: &Destination, mut source: Source, stored: Stored) -> Result<Self> {
        let mut head = stored.head().clone();
        let previous = source.applied(&head).await?.unwrap_or_default();
        head.open = None;
        Ok(Self {
            destination: destination.clone(),
            source,
            head,
            inventory: stored.inventory,
            previous,
            pending: Objects::new(),
            finished: BTreeMap::new(),
        })
    }

    /// Ends the pins that the queue will have reached at the tip.
    pub fn reach_all(&mut self) {
        self.head.pins.commits().collect::<Vec<_>>().into_iter().for_each(|commit| self.head.pins.reach(commit));
    }

    /// Whether a request's preconditions hold at this moment, for each of its components.
    async fn preconditions(&self, step: &Step) -> Result<Vec<String>> {
        let Step::Operation { request, definition: Some(definition), finished: None } = step else {
            return Ok(Vec::new());
        };
        let Some(spec) = plan::native_request(request).filter(|it| !it.force && !definition.pre_conditions.is_empty())
        else {
            return Ok(Vec::new());
        };
        let driver = Driver {
            cluster: &self.destination.cluster,
            key: &request.key,
            request: &spec,
            definition: Some(definition),
            workload: None,
        };
        let mut lines = Vec::new();
        for (index, name) in spec.component_names().into_iter().enumerate() {
            lines.push(match driver.admit(index, name, false).await {
                Ok(()) => format!("{name}: its preconditions hold now"),
                Err(error) if error.is_refusal() => format!("{name}: as things are now, {error}"),
                Err(error) => return Err(error.into()),
            });
        }
        Ok(lines)
    }

    /// `start` is set for the commit that a first sync starts at, and says whether its operations are skipped.
    pub async fn plan(&mut self, id: CommitId, start: Option<bool>) -> Result<Preview> {
        let commit = self.source.commit(id).await?;
        self.head.pins.reach(id);
        let spec = self.source.spec_with(id, &self.head.pins.files).await?;
        self.destination = self.destination.with(Config { spec, ..Config::clone(&self.destination.config) })?;
        let ground = Ground { head: &self.head, inventory: &self.inventory, previous: &self.previous };
        let wanted = ground.render(&self.destination, &mut self.source, id).await?;
        if wanted.desired.is_outage {
            return Err(git::Error::Away(text::list(&wanted.desired.problems)).into());
        }
        for key in wanted.desired.objects.keys().filter(|key| key.is_request() && start == Some(true)) {
            self.finished.insert(key.clone(), finished(&self.destination, key, Fate::Skipped, id));
        }
        let neighbours = Neighbours { destination: &self.destination, remote: self.source.remote.clone(), commit: id };
        let remember = |facts: &mut plan::Facts| facts.remembered.extend(self.finished.clone());
        let (facts, mut plan) = ground.plan(&neighbours, &mut self.source, &wanted, usize::MAX, remember).await?;
        let charts = wanted
            .desired
            .tree
            .build
            .charts
            .iter()
            .filter(|it| self.head.charts.iter().all(|old| old.digest != it.digest));
        plan.warnings.extend(charts.map(|it| format!("it takes version {} of the chart {}", it.version, it.chart)));
        if self.destination.config.spec.manual && !plan.steps.is_empty() {
            plan.warnings.push("it waits for approval, since it is suspended in Git or synced by hand".into());
        }
        self.head.pins = wanted.pins;
        self.head.note_applied(id, wanted.rendering, &wanted.desired.tree.build.charts);
        let wanted = wanted.desired;
        plan.warnings.extend(self.moved_away(&plan, id).await?);
        self.pending.extend(plan.objects().map(|object| (object.key.clone(), object.clone())));
        let target = self.destination.config.spec.create_namespace.then(|| self.destination.config.target_namespace());
        for name in wanted.tree.build.namespaces.iter().map(String::as_str).chain(target) {
            let made = Object::new(
                Resource::NAMESPACE.at("", name).manifest(),
                "",
                Origin { file: "".into(), line: 0, blob: None },
            );
            self.pending.entry(made.key.clone()).or_insert(made.into());
        }
        if plan.problems.is_empty() {
            plan.problems = Checker {
                destination: &self.destination,
                neighbours: &neighbours,
                facts: &facts,
                pending: &self.pending,
                namespaces: &wanted.tree.build.namespaces,
            }
            .check(&mut plan)
            .await?
            .problems;
        }
        self.source.locate(&mut plan.problems).await?;
        // What is wrong with it may be a secret in the wrong place.
        plan.changes.retain(|_| plan.problems.is_empty());

        let requests: Vec<_> = plan.steps.iter().filter_map(Step::runs).map(|request| request.key.clone()).collect();
        if start == Some(false) && !requests.is_empty() {
            let names = text::list(requests.iter().map(Key::name));
            plan.warnings.push(format!(
                "a first sync halts on operations ({names}) until it is given --from root or --from REV"
            ));
        }
        self.finished
            .extend(requests.iter().map(|key| (key.clone(), finished(&self.destination, key, Fate::Succeeded, id))));
        plan.objects()
            .chain(wanted.objects.values().filter(|it| !it.hook.is_empty()))
            .for_each(|object| self.inventory.entry(object.key.clone()).or_default().settle(object));
        for step in &plan.steps {
            if let Step::Lifecycle { component, event, members, .. } = step {
                self.inventory.entry(component.key().clone()).or_default().note_firing(event, *members);
            }
        }
        let mut steps = Vec::new();
        for step in &plan.steps {
            let (mut told, log) = (step.told(&self.previous.objects, &wanted.objects), self.preconditions(step).await?);
            told.iter_mut().take(1).for_each(|first| first.log.clone_from(&log));
            steps.extend(told);
        }
        self.inventory.retain(|key, _| wanted.objects.contains_key(key) || wanted.untouched.contains(key));
        (self.previous, self.head.holds, self.head.operations) = (wanted, BTreeMap::new(), BTreeMap::new());
        let plan::Plan { changes, warnings, problems, .. } = plan;
        Ok(Preview {
            members: Vec::new(),
            unknown: false,
            child: self.destination.config.spec.parent.as_ref().map(|_| self.destination.config.name.clone()),
            commit: id.to_string(),
            subject: commit.subject,
            steps,
            changes,
            warnings,
            problems,
        })
    }

    /// A file that only moves out of the path may be meant for a GitSync that is not there yet.
    async fn moved_away(&self, plan: &plan::Plan, id: CommitId) -> Result<Vec<String>> {
        let pruned = plan
            .deletions
            .iter()
            .filter(|it| it.means == plan::Means::Prune)
            .filter_map(|it| self.previous.objects.get(&it.key));
        let files: BTreeMap<_, _> =
            pruned.filter_map(|object| Some((object.origin.blob?, object.origin.file.clone()))).collect();
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.source.remote.read(|history| history.list(id, "")).await?.files;
        let moves =
            all.iter().filter_map(|(path, blob)| Some((files.get(blob).filter(|old| !all.contains_key(*old))?, path)));
        let warn = |(old, new)| {
            format!(
                "{old} moves to {new}, which no GitSync applies. If one does by this commit's turn, its objects are handed over instead of deleted"
            )
        };
        Ok(moves.take(5).map(warn).collect())
    }
}

fn finished(destination: &Destination, key: &Key, state: Fate, commit: CommitId) -> Remembered {
    let (namespace, name, git_sync) = (key.namespace().into(), key.name().into(), destination.config.name.clone());
    Remembered {
        namespace,
        name,
        state,
        git_sync,
        commit: commit.to_string(),
        run: String::new(),
        at: destination.now(),
    }
}
