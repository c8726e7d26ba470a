//! The GitSyncs that go before this one: its parent, and those that it depends on.

use super::neighbours::Neighbours;
use crate::api::{Awaited, GitSync, GitSyncStatus, PARENT_LABEL, Phase};
use crate::destination::{Lease, Resource};
use crate::ledger::{Records, Stored};
use crate::model::{CommitId, Key, Object, Origin, Problem, group_of};
use crate::plan::health::{self, Health};
use crate::queue::Dependency;
use crate::source::Result;
use crate::state::Config;
use std::collections::{BTreeSet, VecDeque};

type Name = (String, String);

fn dependencies_of(sync: &GitSync) -> impl Iterator<Item = Name> {
    sync.spec.depends_on.iter().map(|it| it.resolve(sync.metadata.namespace.as_deref().unwrap_or_default()))
}

impl Neighbours<'_> {
    /// The first that is not there yet. One on the same branch must have applied this commit; any other must be Synced.
    /// A child's commit that `is_flawed` does not wait for one that does not exist, since that name may be the flaw.
    pub async fn dependency(&self, is_flawed: bool) -> Result<Option<Dependency>> {
        let config = &self.destination.config;
        let (parent, own) = (config.spec.parent.as_ref(), (config.namespace.clone(), config.name.clone()));
        let is_above = |(namespace, name): &Name| {
            *namespace == config.namespace && parent.is_some_and(|it| it.names.contains(name))
        };
        let (mut unread, mut seen) = (VecDeque::from(config.dependencies()), BTreeSet::new());
        for name in parent.iter().flat_map(|it| it.names.iter().rev().skip(1)) {
            let status = self.get(&config.namespace, name).await?.and_then(|it| it.status);
            if let Some(status) = status.filter(|it| it.phase == Phase::Suspended) {
                return self.behind(&(config.namespace.clone(), name.clone()), Some(status)).await.map(Some);
            }
        }
        while let Some(name) = unread.pop_front() {
            if !seen.insert(name.clone()) || (name == own && parent.is_some()) {
                continue;
            }
            let Some(other) = self.get(&name.0, &name.1).await? else {
                // A parent that is gone has left it to itself, and a child that was removed has left its ledger.
                if is_above(&name) || (parent.is_some() && (is_flawed || self.has_ended(&name).await?)) {
                    continue;
                }
                return self.behind(&name, None).await.map(Some);
            };
            if !self.is_there(&other, is_above(&name)).await? {
                return self.behind(&name, Some(other.status.unwrap_or_default())).await.map(Some);
            }
            if is_above(&name) {
                continue;
            }
            // One that the commit does not change has passed it without waiting for its own.
            unread.extend(dependencies_of(&other).filter(|_| parent.is_some()));
            if other.spec.awaits_children {
                let children = self
                    .destination
                    .home
                    .cluster
                    .list_metadata(&Resource::GIT_SYNC, &name.0, &format!("{PARENT_LABEL}={}", name.1))
                    .await?;
                unread.extend(children.iter().map(|it| (name.0.clone(), crate::model::Json::name(it).into())));
            }
            for awaited in &other.spec.awaits {
                if awaited.kind == "Kustomization" {
                    unread.push_back((name.0.clone(), awaited.name.clone()));
                } else if let Some(why) = self.obstacle(&other, awaited).await? {
                    return Ok(Some(Dependency::Behind(
                        format!("waiting for GitSync {}/{}, {why}", name.0, name.1),
                        true,
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Whether one that goes before has taken any of these later commits up into this one.
    pub async fn have_moved_up(&self, later: &[CommitId]) -> Result<bool> {
        let (config, commit) = (&self.destination.config, self.commit.to_string());
        let above = config.spec.parent.iter().flat_map(|it| &it.names);
        let mut unread: Vec<Name> = above.map(|name| (config.namespace.clone(), name.clone())).collect();
        unread.extend(config.dependencies());
        let mut seen = BTreeSet::from([(config.namespace.clone(), config.name.clone())]);
        while let Some((namespace, name)) = unread.pop() {
            if !seen.insert((namespace.clone(), name.clone())) {
                continue;
            }
            let other = self.get(&namespace, &name).await?;
            let cluster = &self.ledger_of(other.as_ref())?;
            // A move passes from the head to a record, so they are read in that order.
            let stored = Stored::read_head(cluster, &namespace, &name).await?;
            let records = Records { cluster, namespace: &namespace, git_sync: &name }.of_commit(&commit).await?;
            let recorded = stored.head().outbox.iter().chain(&records).flat_map(|record| &record.moved_up);
            let mut moves = stored.head().moved.iter().chain(recorded);
            if moves.any(|it| it.into == commit && later.iter().any(|id| id.to_string() == it.commit)) {
                return Ok(true);
            }
            unread.extend(other.iter().flat_map(dependencies_of));
        }
        Ok(false)
    }

    /// Whether a GitSync that is not there has been through this commit.
    async fn has_ended(&self, (namespace, name): &Name) -> Result<bool> {
        let stored = Stored::read_head(&self.destination.own, namespace, name).await?;
        let Some(applied) = stored.head().applied else { return Ok(false) };
        Ok(self.remote.read(|history| Ok(history.has(applied) && history.contains(applied, self.commit)?)).await?)
    }

    async fn is_there(&self, other: &GitSync, is_above: bool) -> Result<bool> {
        let status = other.status.as_ref().filter(|status| status.observed_generation == other.metadata.generation);
        let applied = status.and_then(|status| CommitId::try_from(status.applied_commit.clone()?).ok());
        // A member that waits for its stage is not Synced, and says how far it has come.
        let applied = status.and_then(|status| status.member.as_ref()?.reached).or(applied);
        let phase = status.map(|status| status.phase);
        Ok(match self.source(other).zip(applied) {
            _ if is_above && phase == Some(Phase::Suspended) => false,
            Some((source, applied)) if source.remote.read(|history| Ok(history.has(applied))).await? => {
                source.remote.read(|history| history.contains(applied, self.commit)).await?
                    || ((phase == Some(Phase::Synced) || is_above)
                        && source.folder(applied).await? == source.folder(self.commit).await?)
            }
            Some(_) => false,
            // A parent of another branch holds its child only while it is at work.
            None if is_above && !self.destination.config.spec.is_defined_in_git() => {
                phase.is_some_and(|it| it != Phase::Applying)
            }
            None => phase == Some(Phase::Synced),
        })
    }

    /// It is read with this GitSync's rights.
    async fn obstacle(&self, other: &GitSync, awaited: &Awaited) -> Result<Option<String>> {
        let key = Key::new(group_of(&awaited.api_version), &awaited.kind, &awaited.namespace, &awaited.name);
        let mut config = Config::clone(&self.destination.config);
        config.spec.cluster.clone_from(&other.spec.cluster);
        let there = self.destination.with(config)?;
        let live = match there.own.place_of(&key, &awaited.api_version).await? {
            Some(place) => there.cluster.get(&place).await?,
            None => None,
        };
        let Some(live) = live else { return Ok(Some(format!("whose {key} does not exist"))) };
        let object = Object::new(live.clone(), key.namespace(), Origin { file: "".into(), line: 0, blob: None });
        let health =
            health::stated(&other.spec.health_checks, &object, &live).unwrap_or_else(|| health::assess(&key, &live));
        Ok((health != Health::Healthy).then(|| format!("whose {key} is not healthy")))
    }

    async fn behind(&self, (namespace, name): &Name, standing: Option<GitSyncStatus>) -> Result<Dependency> {
        if let Some(cycle) = self.cycle().await? {
            return Ok(Dependency::Cycle(Problem::new(
                format!("dependsOn goes in a circle: {cycle}"),
                "Remove one of them.",
            )));
        }
        let config = &self.destination.config;
        let is_moving = match standing.as_ref().filter(|status| matches!(status.phase, Phase::Applying | Phase::Synced))
        {
            Some(status) => Lease::is_live(&self.destination.home.cluster, &status.holder).await,
            None => false,
        };
        let why = standing.map_or("which does not exist".into(), |status| {
            match *namespace != config.namespace && !config.is_trusted() {
                true => format!("which is {:?}", status.phase),
                false => format!("which is {:?}: {}", status.phase, status.message),
            }
        });
        Ok(Dependency::Behind(format!("waiting for GitSync {namespace}/{name}, {why}"), is_moving))
    }

    async fn cycle(&self) -> Result<Option<String>> {
        let own = (self.destination.config.namespace.clone(), self.destination.config.name.clone());
        let (mut paths, mut seen) = (vec![vec![own.clone()]], BTreeSet::new());
        while let Some(path) = paths.pop() {
            let Some((namespace, name)) = path.last().filter(|last| seen.insert((*last).clone())) else { continue };
            for next in self.get(namespace, name).await?.iter().flat_map(dependencies_of) {
                paths.push([path.clone(), vec![next.clone()]].concat());
                if next == own {
                    return Ok(paths
                        .pop()
                        .map(|path| path.into_iter().map(|(_, name)| name).collect::<Vec<_>>().join(" → ")));
                }
            }
        }
        Ok(None)
    }
}
