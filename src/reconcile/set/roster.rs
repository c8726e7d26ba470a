//! The members that a set is to have, and what those are made from.

use super::roll::digest_of;
use crate::api::{self, GitSyncSet, GitSyncSpec, Membership, SET_LABEL};
use crate::destination::{Destination, Resource, Trigger};
use crate::model::{Digest, Flaw, to_json};
use crate::plan::members::{Drafted, sort_into_stages};
use crate::queue::fleet::WaveRules;
use crate::reconcile::host::Host;
use crate::source::git::{Poll, Remote};
use crate::source::members::{Generation, Inputs, Unknown};
use crate::state::Config;
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

const POLL_SECONDS: u64 = 60;

pub struct Roster {
    pub members: BTreeMap<String, (Digest, Drafted)>,
    pub waves: Vec<WaveRules>,
    pub specs: Digest,
    /// What the set itself reads its members' branch with, if they have the same.
    pub source: Option<GitSyncSpec>,
}

/// Tells when anything that the generators have read changes.
#[derive(Default)]
pub struct Lookout {
    pub news: Arc<Notify>,
    secrets: BTreeMap<(String, &'static str), Trigger>,
    remotes: Vec<(Arc<Remote>, Poll, AbortOnDropHandle<()>)>,
}

impl Lookout {
    fn watch(&mut self, host: &Host, Inputs { remotes, secrets }: Inputs) {
        self.secrets.retain(|id, _| secrets.contains(id));
        for (namespace, marks) in secrets {
            let start =
                || Trigger::on_labels(&host.home.cluster, &Resource::SECRET, &namespace, marks, self.news.clone());
            self.secrets.entry((namespace.clone(), marks)).or_insert_with(start);
        }
        self.remotes.retain(|(old, ..)| remotes.iter().any(|it| Arc::ptr_eq(it, old)));
        for remote in remotes
            .into_iter()
            .filter(|it| !self.remotes.iter().any(|(old, ..)| Arc::ptr_eq(it, old)))
            .collect::<Vec<_>>()
        {
            let (mut snapshots, news, poll) = (remote.snapshots(), self.news.clone(), remote.poll_every(POLL_SECONDS));
            // A fetch may have ended since the generator read it, and the next one sets the pace of the polls.
            snapshots.mark_changed();
            remote.request();
            let relay = async move {
                while snapshots.changed().await.is_ok() {
                    news.notify_one();
                }
            };
            self.remotes.push((remote, poll, AbortOnDropHandle::new(tokio::spawn(relay))));
        }
    }
}

/// The rights that a set's generators and checks have.
pub fn config_of(host: &Host, set: &GitSyncSet) -> Config {
    let inherited = set.spec.application_set.as_ref().and_then(|it| it.heritage["serviceAccountNamespace"].as_str());
    let spec = GitSyncSpec {
        // It names no repository, and a tenant may name no path.
        repo: "none:".into(),
        service_account_name: set.spec.service_account_name.clone(),
        service_account_namespace: inherited.map(Into::into),
        ..GitSyncSpec::default()
    };
    Config::of_set(&host.namespace, &set.namespace().unwrap_or_default(), &set.name_any(), spec)
}

impl Roster {
    pub async fn of(
        host: &Host,
        set: &GitSyncSet,
        own: &Destination,
        lookout: &mut Lookout,
        is_refresh: bool,
    ) -> Result<Self, Unknown> {
        let mut generation = Generation {
            spec: &set.spec,
            destination: own,
            remotes: &host.remotes,
            is_refresh,
            inputs: Inputs::default(),
        };
        let drafted = generation.members().await;
        lookout.watch(host, generation.inputs);
        let (mut drafted, is_staged) = (drafted?, !set.spec.stages.is_empty());
        let waves: Vec<_> = match is_staged {
            true => sort_into_stages(&set.spec, &drafted)?
                .iter()
                .flat_map(|(stage, own)| WaveRules::of(stage, own))
                .collect(),
            false => vec![WaveRules::of_all(drafted.iter().map(|it| it.name.clone()).collect())],
        };
        let branch = |it: &Drafted| (it.spec.repo.clone(), it.spec.branch.clone());
        let common = drafted.first().filter(|first| drafted.iter().all(|it| branch(it) == branch(first)));
        let source = common.map(|first| first.spec.for_its_set());
        let is_manual = |stage: &&api::Stage| stage.max_update.as_ref().is_some_and(|it| it.of(1) == Some(0));
        let manual =
            set.spec.stages.iter().filter(is_manual).flat_map(|stage| waves.iter().filter(|it| it.stage == stage.name));
        let manual: BTreeSet<_> = manual.flat_map(|it| &it.members).collect();
        for Drafted { name, labels, spec } in &mut drafted {
            // With the set's labels, the daemon that serves the set serves a member too, unless the template says otherwise.
            let own_labels =
                set.labels().iter().filter(|(key, _)| !key.starts_with("lockstep.dev/") || *key == api::ROOT_LABEL);
            *labels =
                own_labels.map(|(key, value)| (key.clone(), value.clone())).chain(std::mem::take(labels)).collect();
            labels.insert(SET_LABEL.into(), set.name_any());
            let reports_itself = source.is_none() && spec.forge.is_some();
            spec.member = Some(Box::new(Membership { set: set.name_any(), is_staged, reports_itself, start: None }));
            spec.manual |= manual.contains(name);
            let config = Config {
                name: name.clone(),
                spec: spec.clone(),
                labels: BTreeMap::new(),
                ..Config::clone(&own.config)
            };
            let wrong = |error| Flaw::new("spec.template", format!("for {name}, {error}"), "Correct the template.");
            Destination::of(&host.home, config).map_err(wrong)?;
        }
        let entry = |it: Drafted| (it.name.clone(), (digest_of(&it.spec, &it.labels), it));
        let members: BTreeMap<_, _> = drafted.into_iter().map(entry).collect();
        let specs = Digest::of(&to_json(&members.iter().map(|(name, (digest, _))| (name, digest)).collect::<Vec<_>>()));
        Ok(Self { members, waves, specs, source })
    }
}
