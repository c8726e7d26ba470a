//! A ModuleDeployment's modules. A Module object says where one is meant to be; the base pod says whether it is.

mod arklet;
mod install;
mod marks;
mod objects;
mod placement;

pub use install::Headway;

use crate::api::{ModuleDeploymentSpec, ModuleInfo, ModulePhase, ModuleReplicaSetSpec, ModuleStatus};
use crate::destination::{Cluster, Resource, Result};
use crate::model::{Json, Key, PodPhase, View, directives, pod};
use crate::state::Census;
use arklet::{Answer, Arklet, Blame, Installed, State};
use futures::future::try_join_all;
use placement::{Age, Floor, Host, Slot};
use serde::Deserialize;
use serde_json::Value;

struct Member {
    object: Value,
    module: ModuleInfo,
    status: ModuleStatus,
    /// An index into the pods.
    pod: usize,
}

struct Set {
    object: Value,
    spec: ModuleReplicaSetSpec,
}

/// One look at a ModuleDeployment's modules and its base.
pub struct Fleet<'a> {
    cluster: &'a Cluster,
    key: &'a Key,
    spec: ModuleDeploymentSpec,
    /// The ModuleDeployment as it is in the cluster, or null.
    live: Value,
    /// `None` if there is no such Deployment.
    base: Option<Value>,
    pods: Vec<Value>,
    /// What each pod's arklet lists.
    reports: Vec<Answer>,
    /// Oldest first.
    sets: Vec<Set>,
    /// Also of the sets that a deleted ModuleDeployment of this name has left, whose names are still taken.
    last_revision: u64,
    members: Vec<Member>,
    /// Its Modules whose pods or sets are gone.
    orphans: Vec<Value>,
    /// The Modules of other ModuleDeployments.
    neighbours: Vec<Value>,
}

impl<'a> Fleet<'a> {
    /// `None` if the ModuleDeployment is not in the cluster. Without a `spec`, its own counts.
    pub async fn look(cluster: &'a Cluster, key: &'a Key, spec: Option<ModuleDeploymentSpec>) -> Result<Option<Self>> {
        let Some(live) = cluster.get(&Resource::MODULE_DEPLOYMENT.of(key)).await? else { return Ok(None) };
        let Some(spec) = spec.or_else(|| ModuleDeploymentSpec::deserialize(&live["spec"]).ok()) else {
            return Ok(None);
        };
        Self::gather(cluster, key, spec, live).await.map(Some)
    }

    /// What a ModuleDeployment that is no longer in the cluster has left. Git may have forgotten it too, so only
    /// the marks on the pods tell where.
    pub async fn left_by(cluster: &'a Cluster, key: &'a Key) -> Result<Self> {
        Self::gather(cluster, key, ModuleDeploymentSpec::default(), Value::Null).await
    }

    async fn gather(cluster: &'a Cluster, key: &'a Key, spec: ModuleDeploymentSpec, live: Value) -> Result<Self> {
        let namespace = key.namespace();
        let base = cluster.get(&Resource::DEPLOYMENT.at(namespace, &spec.base_deployment_name)).await?;
        let mut pods = match &base {
            Some(base) => cluster.list(&Resource::POD, namespace, &pod::selector(base)).await?,
            None if live.is_null() => {
                let all = cluster.list(&Resource::POD, namespace, "").await?;
                all.into_iter().filter(|pod| marks::is_marked_by(pod, key.name())).collect()
            }
            None => Vec::new(),
        };
        let of_base = pods.len();
        let sets = cluster.list(&Resource::MODULE_REPLICA_SET, namespace, "").await?;
        let last_revision =
            sets.iter().filter(|set| objects::is_of(set, key)).map(objects::revision).max().unwrap_or(0);
        let mut sets: Vec<Set> = (sets.into_iter())
            .filter(|set| pod::is_owned_by(set, &live))
            .filter_map(|object| Some(Set { spec: Deserialize::deserialize(&object["spec"]).ok()?, object }))
            .collect();
        sets.sort_by_key(|set| objects::revision(&set.object));
        let modules = cluster.list(&Resource::MODULE, namespace, "").await?;
        let is_own = |module: &Value| sets.iter().any(|set| pod::is_owned_by(module, &set.object));
        let (own, mut neighbours): (Vec<_>, Vec<_>) = modules.into_iter().partition(is_own);
        // Those of a deleted set are on their way out, unless it has orphaned them, and then their names are needed.
        let left = neighbours.extract_if(.., |module| objects::is_of(module, key));
        let mut orphans: Vec<_> = left.filter(|module| module.meta().owners().is_empty()).collect();
        // After a change of base, the old one's pods still hold modules.
        for name in own.iter().map(objects::pod_name) {
            if pods.iter().all(|pod| pod.name() != name) {
                pods.extend(cluster.get(&Resource::POD.at(namespace, name)).await?);
            }
        }
        pods.iter_mut().skip(of_base).for_each(|pod| pod.set("former", true));
        pods.retain(|pod| !pod.is_terminating() && !pod.as_pod().has_ended());
        let mut members = Vec::new();
        for object in own {
            let pod = pods.iter().position(|pod| objects::is_in(&object, pod));
            match pod.zip(ModuleInfo::deserialize(object.at("spec.module")).ok()) {
                Some((pod, module)) => {
                    members.push(Member {
                        status: ModuleStatus::deserialize(&object["status"]).unwrap_or_default(),
                        object,
                        module,
                        pod,
                    });
                }
                None => orphans.push(object),
            }
        }
        let mut queries = Vec::new();
        for pod in &pods {
            queries.push(async move {
                let is_up = pod.as_pod().phase() == PodPhase::Running;
                if is_up {
                    Arklet { cluster, pod }.list().await
                } else {
                    Ok(Err(format!("pod {} has not started", pod.name()).into()))
                }
            });
        }
        let reports = try_join_all(queries).await?;
        Ok(Self { cluster, key, spec, live, base, pods, reports, sets, last_revision, members, orphans, neighbours })
    }

    /// The label selector of the base's pods.
    pub fn selector(&self) -> Option<String> {
        self.base.as_ref().map(pod::selector)
    }

    pub fn is_freed(&self) -> bool {
        directives::is_freed(&self.live)
    }

    pub fn replicas(&self) -> u32 {
        u32::try_from(self.spec.replicas).unwrap_or_else(|_| self.base.as_ref().map_or(1, pod::replicas))
    }

    fn state(&self, member: &Member) -> Option<State> {
        let is_it = |it: &&Installed| it.name == member.module.name && it.version == member.module.version;
        self.reports[member.pod].iter().flatten().find(is_it).map(|installed| installed.state)
    }

    /// The set that was last completed, unless that is the latest.
    fn stable(&self) -> Option<&Set> {
        let completed = self.sets.iter().filter(|set| set.spec.completed_at.is_some());
        completed
            .max_by_key(|set| set.spec.completed_at.map(|at| at.0))
            .filter(|set| !set.module().is(self.spec.module()))
    }

    fn slot(&self, member: &Member) -> Slot {
        let age = match () {
            () if member.module.is(self.spec.module()) && self.pods[member.pod]["former"] != true => Age::Latest,
            () if member.module.is(self.spec.module())
                || self.stable().is_some_and(|set| set.module().is(&member.module)) =>
            {
                Age::Stable
            }
            () => Age::Superseded,
        };
        let is_available = member.status.status == ModulePhase::Available;
        // A pod that does not answer for a moment has not lost its module.
        let is_active =
            self.state(member) == Some(State::Active) || (is_available && self.reports[member.pod].is_err());
        let since = member.status.last_transition_time.unwrap_or_default();
        let has_lasted = since.left_of(self.spec.min_ready_seconds, self.cluster.now()).is_none();
        Slot {
            pod: member.pod,
            age,
            is_active,
            is_ready: is_available && has_lasted && self.state(member) == Some(State::Active),
        }
    }

    fn host(&self, index: usize) -> Host {
        let (pod, name) = (&self.pods[index], &self.spec.module().name);
        let others: Vec<_> = self
            .neighbours
            .iter()
            .filter(|module| objects::is_in(module, pod))
            .map(|it| it.text("spec.module.name"))
            .collect();
        Host {
            is_usable: self.reports[index].is_ok() && pod["former"] != true && !others.contains(&name.as_str()),
            others: others.iter().collect::<std::collections::BTreeSet<_>>().len(),
            capacity: objects::capacity(pod),
            has_it: self.reports[index].iter().flatten().any(|installed| installed.name == *name),
        }
    }

    pub fn census(&self) -> Census {
        let (slots, replicas) =
            (self.members.iter().map(|member| self.slot(member)).collect::<Vec<_>>(), self.replicas());
        let latest = || slots.iter().zip(&self.members).filter(|(slot, _)| slot.age == Age::Latest);
        let updated = (latest().count() as u32).min(replicas);
        let failure = latest()
            .filter(|(slot, _)| !slot.is_active)
            .map(|(_, it)| &it.status.message)
            .find(|message| !message.is_empty());
        let mut silences = self.reports.iter().filter_map(|report| report.as_ref().err());
        let refused = silences.find(|silence| silence.blame == Blame::Rights).map(|silence| &silence.cause);
        let no_base = self.base.is_none().then(|| format!("there is no Deployment {}", self.spec.base_deployment_name));
        Census {
            replicas,
            updated,
            ready: (latest().filter(|(slot, _)| slot.is_ready).count() as u32).min(updated),
            old: slots.len() as u32 - updated,
            trouble: no_base.or(failure.or(refused).cloned()),
            ..Census::default()
        }
    }

    /// The updated ones first, oldest first, each with whether it is updated.
    pub fn members(&self) -> Vec<(crate::api::Member, bool)> {
        let mut members: Vec<_> = self.members.iter().map(|member| (member, self.slot(member))).collect();
        members.sort_by_key(|(member, slot)| (slot.age != Age::Latest, member.object.meta().created_at()));
        let told = |(member, slot): (&Member, Slot)| {
            let (name, version) = (self.pods[member.pod].name().into(), member.module.version.clone());
            (crate::api::Member { name, version, ready: slot.is_ready, ..Default::default() }, slot.age == Age::Latest)
        };
        members.into_iter().map(told).collect()
    }

    fn placement(&self, target: u32) -> placement::Placement {
        let slots: Vec<_> = self.members.iter().map(|member| self.slot(member)).collect();
        let hosts: Vec<_> = (0..self.pods.len()).map(|pod| self.host(pod)).collect();
        let answering = self.reports.iter().filter(|report| report.is_ok()).count() as u32;
        let floor = Floor {
            spec: &self.spec,
            replicas: self.replicas() as usize,
            hosts: &hosts,
            slots: &slots,
            has_stable: self.stable().is_some(),
            expects_pods: self.base.as_ref().is_some_and(|base| answering < pod::replicas(base)),
            is_troubled: self.census().trouble.is_some() && slots.iter().any(|slot| slot.age != Age::Latest),
        };
        floor.place(target as usize)
    }
}

impl Set {
    fn module(&self) -> &ModuleInfo {
        &self.spec.template.spec.module
    }
}
