//! Hands each member what its set's status says to it. A member wakes only when its own part changes.

use crate::api::{FleetStatus, GitSync};
use crate::queue::Clearance;
use kube::ResourceExt;
use parking_lot::Mutex as Locked;
use std::collections::{BTreeMap, BTreeSet};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

type Members = BTreeMap<String, watch::Sender<Clearance>>;

#[derive(Default)]
pub struct Clearances {
    /// By the namespace and name of the set.
    sets: Locked<BTreeMap<(String, String), Members>>,
    /// A process for one GitSync watches the sets only once it meets a reason to.
    pub are_wanted: CancellationToken,
    /// The namespaces whose sets have been listed. The empty name stands for all.
    pub listed: watch::Sender<BTreeSet<String>>,
}

impl Clearances {
    /// `None` if it is no member. It waits for the first word, which may be that the set is suspended.
    pub async fn of(&self, sync: &GitSync) -> Option<watch::Receiver<Clearance>> {
        let set = (sync.namespace().unwrap_or_default(), sync.spec.member.as_ref()?.set.clone());
        self.are_wanted.cancel();
        drop(self.listed.subscribe().wait_for(|it| it.contains("") || it.contains(&set.0)).await);
        let mut receiver = self.sets.lock().entry(set).or_default().entry(sync.name_any()).or_default().subscribe();
        receiver.mark_changed();
        Some(receiver)
    }

    /// With `None`, the set is gone or says nothing yet.
    pub fn note(&self, namespace: &str, set: &str, status: Option<&FleetStatus>) {
        let (mut sets, mut all) =
            (self.sets.lock(), status.into_iter().flat_map(Clearance::all).collect::<BTreeMap<_, _>>());
        let members = sets.entry((namespace.into(), set.into())).or_default();
        members.retain(|name, sender| sender.receiver_count() > 0 || all.contains_key(name));
        for name in all.keys().filter(|name| !members.contains_key(**name)).collect::<Vec<_>>() {
            members.insert(name.to_string(), Default::default());
        }
        let unlisted = Clearance { suspended: status.and_then(|it| it.suspended.clone()), ..Clearance::default() };
        for (name, sender) in members {
            let new = all.remove(name).unwrap_or(unlisted.clone());
            sender.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
        }
    }
}
