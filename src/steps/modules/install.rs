//! Makes the base pods hold what the Modules say.

use super::arklet::{Arklet, Blame, Reply, State};
use super::placement::Age;
use super::{Fleet, Member, objects};
use crate::api::{ModuleInfo, ModulePhase, ModuleStatus, UpgradePolicy};
use crate::destination::{Resource, Result};
use crate::model::{Json, text, to_json};
use futures::future::try_join_all;

/// How long after a failed install it is tried again.
const RETRY_SECONDS: u64 = 5;
/// The same where the URL gave another module. Each try starts that, and only a new upload would help.
const WRONG_JAR_SECONDS: u64 = 600;

#[derive(Default)]
pub struct Headway {
    /// Something changed, so it is worth looking again at once.
    pub moved: bool,
    pub obstacle: Option<String>,
}

impl Headway {
    pub(super) fn add(&mut self, reply: Reply<bool>) {
        match reply {
            Ok(moved) => self.moved |= moved,
            Err(obstacle) => self.obstacle = self.obstacle.take().or(Some(obstacle.cause)),
        }
    }
}

impl Fleet<'_> {
    fn arklet(&self, member: &Member) -> Arklet<'_> {
        Arklet { cluster: self.cluster, pod: &self.pods[member.pod] }
    }

    /// Takes a step towards `target` modules of the latest version. Without one, it only keeps what has worked.
    pub async fn advance(&self, target: Option<u32>) -> Result<Headway> {
        for orphan in &self.orphans {
            self.delete(orphan).await?;
        }
        if self.make_latest_set().await? {
            return Ok(Headway { moved: true, obstacle: None });
        }
        let placement = self.placement(target.unwrap_or(self.census().updated));
        let mut headway = Headway { moved: !placement.add.is_empty(), obstacle: None };
        for (pod, age) in &placement.add {
            let set = if *age == Age::Latest { self.latest_set() } else { self.stable() };
            if let Some(set) = set {
                self.make_module(set, *pod).await?;
            }
        }
        for index in &placement.remove {
            headway.add(self.retire(&self.members[*index]).await?);
        }
        let mut work = Vec::new();
        for (index, member) in self.members.iter().enumerate().filter(|(index, _)| !placement.remove.contains(index)) {
            let is_latest = self.slot(member).age == Age::Latest;
            let is_outranked = |(i, other): (usize, &Member)| {
                i != index && other.pod == member.pod && (self.slot(other).age == Age::Latest || i < index)
            };
            let is_due = if is_latest {
                target.is_some() || member.status.status == ModulePhase::Available
            } else {
                !self.members.iter().enumerate().any(is_outranked)
            };
            work.extend(
                (is_due && !placement.add.iter().any(|(pod, _)| *pod == member.pod)).then(|| self.converge(member)),
            );
        }
        try_join_all(work).await?.into_iter().for_each(|reply| headway.add(reply));
        if placement.homeless > 0 {
            let silent =
                self.reports.iter().find_map(|report| report.as_ref().err()).map(|it| format!(" ({})", it.cause));
            let modules = text::count(placement.homeless, "module");
            headway.add(Err(format!("no base pod has room for {modules}{}", silent.unwrap_or_default()).into()));
        }
        // Until the rollout is complete, what has lost its Module may still serve, and may get one again.
        let census = self.census();
        if !headway.moved && target.is_some() && census.ready == census.replicas && census.old == 0 {
            self.sweep(&mut headway).await?;
        }
        if !headway.moved {
            self.show().await?;
        }
        Ok(headway)
    }

    /// Uninstalls every module. Returns what stands in the way, if anything does.
    pub async fn empty(mut self) -> Result<Option<String>> {
        let mut headway = Headway::default();
        for member in &self.members {
            self.label_pod(member, false).await?;
            headway.add(self.remove(member).await?);
        }
        if headway.obstacle.is_none() {
            self.members.clear();
            self.sweep(&mut headway).await?;
        }
        Ok(headway.obstacle)
    }

    /// Takes one module a step towards being the active one in its pod. Returns whether anything changed.
    async fn converge(&self, member: &Member) -> Result<Reply<bool>> {
        let (arklet, status, state) = (self.arklet(member), &member.status, self.state(member));
        if let Err(silence) = &self.reports[member.pod] {
            return Ok(Err(silence.cause.clone().into()));
        }
        // The set has the URL that was last written for this version.
        let module =
            self.sets.iter().map(super::Set::module).find(|it| it.is(&member.module)).unwrap_or(&member.module);
        let failed_at =
            status.last_transition_time.filter(|_| !status.message.is_empty() && state != Some(State::Active));
        let pause = if status.wrong_url == module.url { WRONG_JAR_SECONDS } else { RETRY_SECONDS };
        if failed_at.is_some_and(|at| at.left_of(pause, self.cluster.now()).is_some()) {
            return Ok(Err(status.message.clone().into()));
        }
        let reply = match state {
            Some(State::Starting) => return Ok(Ok(false)),
            Some(State::Active) => return self.settle(member).await,
            Some(State::Inactive) => arklet.activate(module).await?,
            Some(State::Broken) => {
                let broken = format!("it is broken in pod {}", arklet.pod.name());
                arklet.uninstall(&module.name, &module.version).await?.and(Err(broken.into()))
            }
            None => self.install(member, module).await?,
        };
        let failure = match reply {
            // As a failure it would make the next version in the queue count as a correction, and this one be skipped.
            Err(obstacle) if matches!(obstacle.blame, Blame::Transit | Blame::Busy) => return Ok(Err(obstacle)),
            reply => reply.err(),
        };
        let wrong_url = failure.iter().filter(|it| it.blame == Blame::Jar).map(|_| &*module.url).collect();
        let (status, message) = (ModulePhase::Upgrading, failure.map(|it| it.cause).unwrap_or_default());
        self.report(member, ModuleStatus { status, message, wrong_url, last_transition_time: None }).await?;
        Ok(Ok(true))
    }

    async fn install(&self, member: &Member, module: &ModuleInfo) -> Result<Reply<()>> {
        let has_other_version = self.reports[member.pod].iter().flatten().any(|it| it.name == module.name);
        if self.spec.operation_strategy.upgrade_policy != UpgradePolicy::UninstallThenInstall {
            if !has_other_version {
                self.label_pod(member, false).await?;
            }
            match self.arklet(member).install(module).await? {
                // The two versions cannot run side by side, so the old one has to go first after all.
                Err(obstacle) if obstacle.blame == Blame::ContextPath && has_other_version => {}
                reply => return Ok(reply),
            }
        }
        self.label_pod(member, false).await?;
        match self.clear_pod(member).await? {
            Ok(_) => self.arklet(member).install(module).await,
            Err(obstacle) => Ok(Err(obstacle)),
        }
    }

    async fn settle(&self, member: &Member) -> Result<Reply<bool>> {
        self.mark(member.pod, &member.module).await?;
        let cleared = self.clear_pod(member).await?;
        self.label_pod(member, true).await?;
        if cleared.is_ok() && member.status.status != ModulePhase::Available {
            let status = ModuleStatus { status: ModulePhase::Available, ..ModuleStatus::default() };
            return self.report(member, status).await.map(|()| Ok(true));
        }
        Ok(cleared)
    }

    /// Uninstalls what this module replaces in its pod. Returns whether there was anything.
    async fn clear_pod(&self, member: &Member) -> Result<Reply<bool>> {
        let mut replies = Vec::new();
        let replaced: Vec<_> =
            self.members.iter().filter(|it| it.pod == member.pod && !it.module.is(&member.module)).collect();
        for other in &replaced {
            if other.module.name != member.module.name {
                self.label_pod(other, false).await?;
            }
            replies.push(self.remove(other).await?);
        }
        let is_stray = |version: &str| [member].iter().chain(&replaced).all(|it| it.module.version != version);
        for stray in self.reports[member.pod]
            .iter()
            .flatten()
            .filter(|it| it.name == member.module.name && is_stray(&it.version))
        {
            replies.push(self.arklet(member).uninstall(&stray.name, &stray.version).await?.map(|()| true));
        }
        Ok(replies.into_iter().try_fold(false, |moved, reply| Ok(reply? || moved)))
    }

    /// Removes a module that nothing replaces in its pod.
    async fn retire(&self, member: &Member) -> Result<Reply<bool>> {
        let pod = &self.pods[member.pod];
        let is_alone = self.members.iter().filter(|other| other.pod == member.pod).count() == 1;
        if is_alone {
            self.label_pod(member, false).await?;
        }
        let removed = self.remove(member).await?;
        let scales_down = self.spec.operation_strategy.upgrade_policy == UpgradePolicy::ScaleupThenScaledown;
        let was_upgraded = self.slot(member).age != Age::Latest && self.slot(member).is_active;
        if removed.is_ok()
            && scales_down
            && was_upgraded
            && is_alone
            && !self.neighbours.iter().any(|it| objects::is_in(it, pod))
        {
            // If a disruption budget refuses, the pod just stays, empty.
            self.cluster.evict(&Resource::POD.at(self.key.namespace(), pod.name()), pod.uid()).await?;
        }
        Ok(removed)
    }

    async fn remove(&self, member: &Member) -> Result<Reply<bool>> {
        let reply = self.arklet(member).uninstall(&member.module.name, &member.module.version).await?;
        if reply.is_ok() {
            self.delete(&member.object).await?;
        }
        Ok(reply.map(|()| true))
    }

    async fn report(&self, member: &Member, status: ModuleStatus) -> Result<()> {
        let status = ModuleStatus { last_transition_time: Some(self.cluster.now()), ..status };
        let place = Resource::MODULE.at(self.key.namespace(), member.object.name());
        objects::unless_gone(self.cluster.replace_status(&place, &to_json(&status)).await)
    }
}
