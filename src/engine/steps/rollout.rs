//! Follows the batch state machine for a StatefulSet, a Deployment or a ModuleDeployment.

use super::{Flow, Gate, Scratch, Wait, blame};
use crate::api::{BatchRolloutSpec, Member, OnFailure, Problem, StepState, Suspect, Time};
use crate::cluster::Resource;
use crate::digest::Digest;
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::to_json;
use crate::ledger::Rolling;
use crate::object::{Key, Object};
use crate::ops::Run;
use crate::plan::Definition;
use crate::rollout::{Census, Fleet, Headway, Hold, Next, Release, Rules, Workload};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// What gives a workload a new pod template.
#[derive(Clone)]
pub enum Edit {
    Apply(Arc<Object>),
    /// Sets or removes the restart annotation.
    Stamp(Option<String>),
}

pub struct Course<'a> {
    pub key: &'a Key,
    /// The BatchRollout or ModuleDeployment, which shows the status.
    pub owner: Option<&'a Key>,
    pub spec: &'a BatchRolloutSpec,
    pub check: Option<&'a Definition>,
    pub edit: Edit,
    /// What undoes the edit, if that is known.
    pub back: Option<Edit>,
    /// The object in Git that asks for this.
    pub subject: Option<&'a Object>,
    pub gated: bool,
}

pub enum Target<'a> {
    Workload(Box<Workload<'a>>, Hold),
    Modules(Box<Fleet<'a>>),
}

/// How getting hold of a target went.
pub enum Engaged<'a> {
    With(Target<'a>, Census),
    /// It was written to, so look again.
    Again,
    Over(Flow),
}

impl Edit {
    pub fn goal(&self) -> Digest {
        match self {
            Self::Apply(object) => object.template_digest().unwrap_or(object.digest),
            Self::Stamp(stamp) => Digest::of(&to_json(stamp)),
        }
    }

    pub fn digest(&self) -> Digest {
        if let Self::Apply(object) = self { object.digest } else { self.goal() }
    }

    pub fn manifest(&self) -> Option<&Value> {
        if let Self::Apply(object) = self { Some(&object.body) } else { None }
    }
}

impl Target<'_> {
    /// The first 200 members, for people to look at.
    fn by_batch(&self, rules: &Rules, census: &Census) -> Vec<Member> {
        let members = match self {
            Self::Workload(workload, _) => workload.members(),
            Self::Modules(fleet) => fleet.members(),
        };
        let ends = crate::rollout::targets(rules.strategy, census.replicas);
        let batch =
            |place: u32| (1..).zip(&ends).find(|(_, end)| place < **end).map_or(ends.len() as u32, |(batch, _)| batch);
        (0..200)
            .zip(members)
            .map(|(place, (member, is_updated))| Member { batch: is_updated.then(|| batch(place)), ..member })
            .collect()
    }
}

impl Course<'_> {
    pub fn rules(&self) -> Rules<'_> {
        let spec = self.spec;
        Rules {
            strategy: &spec.operation_strategy,
            deadline_seconds: spec.progress_deadline_seconds,
            checked: spec.after_batch.is_some(),
        }
    }

    /// Whether a gate or a pause may follow the batch that ends at `target`.
    fn rests_after(&self, target: u32, census: &Census) -> bool {
        let strategy = &self.spec.operation_strategy;
        self.gated
            && target < census.replicas
            && (strategy.need_confirm || strategy.use_beta || strategy.gray_time_between_batch_seconds > 0)
    }

    fn wait(&self, release: &Release, next: &Next, census: Census, headway: Headway) -> Wait {
        let (batch, count) = (release.batch, release.target(&self.rules(), census.replicas).1);
        let way = if release.abandoned.is_some() { "rolling back, " } else { "" };
        let stuck =
            census.trouble.iter().map(|trouble| self.problem(trouble).suspecting(census.shown_fault())).collect();
        let gate = Gate::Batch { owner: self.owner.cloned(), workload: self.key.clone(), batch };
        // No watch tells that a pod has been ready for long enough, or that a module has gone.
        let (why, gate, look_again_in) = match next {
            Next::Update(_, left) => (census.trouble.or(headway.obstacle), None, Duration::from_secs(1).min(*left)),
            Next::Pause(left) => (Some("pausing".into()), None, Duration::from_secs(5).min(*left)),
            _ => (Some("waiting for approval".into()), Some(gate), Duration::from_secs(5)),
        };
        let why: String = why.iter().map(|why| format!("; {why}")).collect();
        let detail = format!("{way}batch {batch} of {count}, {} of {} updated{why}", census.ready, census.replicas);
        Wait { detail, log: release.log.clone(), stuck, gate, look_again_in: Some(look_again_in), ..Wait::default() }
    }

    pub fn end(&self, release: &Release) -> Flow {
        let log = release.log.clone();
        match &release.abandoned {
            None => Flow::Done { state: StepState::Done, detail: String::new(), log },
            Some(cause) => Flow::Failed {
                problems: vec![
                    self.problem(format!("rolled back, so Git and the cluster differ: {cause}"))
                        .suspecting(release.suspect.clone()),
                ],
                log,
            },
        }
    }

    fn problem(&self, message: impl Into<String>) -> Problem {
        match self.subject {
            Some(subject) => blame(subject, message),
            None => Problem::new(message, "").about(self.key),
        }
    }
}

impl Worker {
    pub(super) async fn roll_out(
        &mut self,
        workload: &Arc<Object>,
        owner: Option<&Key>,
        spec: &BatchRolloutSpec,
        check: Option<&Definition>,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let key = &workload.key;
        let back = self.baseline().await?.objects.get(key).cloned().map(Edit::Apply);
        let gated = !self.is_way_back(workload).await?;
        let course = Course {
            key,
            owner,
            spec,
            check,
            edit: Edit::Apply(workload.clone()),
            back,
            subject: Some(workload),
            gated,
        };
        match self.roll(&course, scratch).await {
            Err(crate::engine::Error::Cluster(error)) if error.code().is_some_and(|code| code != 409) => {
                Ok(Flow::failed(
                    error.into_flaws(workload.has_secrets())?.into_iter().map(|flaw| workload.problem(flaw)).collect(),
                ))
            }
            Ok(flow @ Flow::Done { .. }) if !workload.is_assessed() => {
                self.settle(workload);
                Ok(flow)
            }
            flow => flow,
        }
    }

    /// Whether this is the template that was last completed, or one that the open commit's revert brings back.
    async fn is_way_back(&mut self, workload: &Object) -> Result<bool> {
        let template = workload.template_digest();
        let Some((entry, open)) = self.ledger.inventory().get(&workload.key).zip(self.ledger.head.open.as_ref()) else {
            return Ok(false);
        };
        let (is_completed, is_earlier, commit) =
            (entry.template == template, entry.earlier_template == template, open.commit);
        Ok(is_completed || (is_earlier && !self.commit(commit).await?.reverts.is_empty()))
    }

    pub(super) async fn roll(&mut self, course: &Course<'_>, scratch: &mut Scratch) -> Result<Flow> {
        let (key, cluster, rules) = (course.key, self.scope.cluster.clone(), course.rules());
        loop {
            let known = self.ledger.head.releases.get(key).filter(|it| it.release.goal == course.edit.goal()).cloned();
            let start =
                || Rolling { release: Release::new(course.edit.goal(), course.gated, Time::now()), check: None };
            let mut rolling = known.unwrap_or_else(start);
            let edit = course.back.as_ref().filter(|_| rolling.release.abandoned.is_some()).unwrap_or(&course.edit);
            self.stop_stale_check(key, &rolling).await?;
            let engaged = match edit {
                Edit::Apply(object) if key.is_ours("ModuleDeployment") => {
                    self.engage_modules(&cluster, key, object, scratch).await?
                }
                _ => self.engage_workload(&cluster, course, &rolling, edit, scratch).await?,
            };
            let (mut members, census) = match engaged {
                Engaged::With(members, census) => (members, Census { obstacle: scratch.obstacle.take(), ..census }),
                Engaged::Again => continue,
                Engaged::Over(flow) => return Ok(flow),
            };
            scratch.pods = members.by_batch(&rules, &census);
            let next = rolling.release.next(&rules, &census, &self.clock, Time::now());
            // A check that failed speaks against the version. A batch that is only late does not.
            let suspect = if rolling.check.is_some() { Suspect::Anything } else { census.shown_fault() };
            if let Next::Failed(cause) = &next
                && course.spec.on_failure == OnFailure::Rollback
                && course.back.is_some()
                && rolling.release.may_roll_back()
                && !rolling.check.as_ref().is_some_and(Run::is_unknown)
            {
                rolling.release.roll_back(cause.clone(), suspect, Time::now());
                self.store_release(key, &rolling).await?;
                continue;
            }
            self.store_release(key, &rolling).await?;
            // A change that replaced nothing leaves the last real rollout's status as it is.
            let is_idle = next == Next::Done && !course.gated && scratch.statuses.is_empty();
            if let Some(owner) = course.owner.filter(|_| next != Next::Changed && !is_idle) {
                let resource = if owner == key { Resource::MODULE_DEPLOYMENT } else { Resource::BATCH_ROLLOUT };
                self.show_status(scratch, &resource, owner, to_json(&rolling.release.status(&rules, &census))).await?;
            }
            return Ok(match next {
                Next::Changed => continue,
                Next::Update(..) | Next::Gate | Next::Pause(_) => {
                    // Also between batches, since an autoscaler may change what the share so far comes to.
                    let target = rolling.release.target(&rules, census.replicas).0;
                    if let Target::Workload(workload, _) = &mut members
                        && let Some(flow) = self
                            .order_by_role(workload, &census, target, course.rests_after(target, &census), scratch)
                            .await?
                    {
                        return Ok(flow);
                    }
                    let headway = match &mut members {
                        Target::Workload(workload, _) => {
                            let obstacle = workload.advance(&census, target).await;
                            scratch.moves.clone_from(&workload.moves);
                            Headway { moved: false, obstacle: obstacle? }
                        }
                        Target::Modules(fleet) => fleet.advance(Some(target)).await?,
                    };
                    scratch.obstacle = headway.obstacle.clone();
                    if headway.moved {
                        self.inbox.wake.notify_one();
                    }
                    Flow::Wait(course.wait(&rolling.release, &next, census, headway))
                }
                Next::Check => match self.check_batch(course, &mut rolling, &census, scratch).await? {
                    Some(wait) => Flow::Wait(wait),
                    None => continue,
                },
                Next::Done => {
                    match &members {
                        Target::Workload(workload, hold) => self.lift(workload, hold, edit).await?,
                        Target::Modules(fleet) => fleet.complete().await?,
                    }
                    course.end(&rolling.release)
                }
                Next::Failed(message) => {
                    self.stop_firing().await?;
                    let log =
                        rolling.release.log.iter().cloned().chain(rolling.check.iter().flat_map(Run::log)).collect();
                    Flow::Failed { problems: vec![course.problem(message).suspecting(suspect)], log }
                }
            });
        }
    }

    pub(super) async fn store_release(&mut self, key: &Key, rolling: &Rolling) -> Result<()> {
        self.ledger.head.releases.insert(key.clone(), rolling.clone());
        Ok(self.ledger.save().await?)
    }
}
