//! One Lease a process. A successor deletes an expired Lease before it takes over, so a renewal that succeeds proves
//! that nobody has, however long the API server was away.

use super::client::{Call, Cluster, parse};
use super::error::Result;
use super::fence::{Fence, Standing};
use super::resource::{Place, Resource};
use super::watch::Trigger;
use crate::model::{Json, Time, View};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use jiff::Timestamp;
use parking_lot::Mutex as Locked;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// How far two machines' clocks may differ. A Lease older than this needs no watching to be called expired.
const CLOCK_SKEW: i64 = 60;

pub struct Lease {
    cluster: Cluster,
    place: Place,
    uid: String,
    fence: Fence,
    renewal: AbortOnDropHandle<()>,
    /// Many GitSyncs may wait for one holder.
    vigils: Locked<HashMap<String, Shared<BoxFuture<'static, ()>>>>,
}

impl Lease {
    pub async fn take(cluster: &Cluster, namespace: &str, seconds: u64) -> Result<Self> {
        let place = Resource::LEASE.at(namespace, &format!("lockstep-{:012x}", cluster.ambient.random() >> 16));
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let mut lease = place.manifest();
        lease.set("spec", renewed(cluster));
        lease.set("spec.holderIdentity", format!("{}:{}", host.trim(), std::process::id()));
        lease.set("spec.leaseDurationSeconds", seconds);

        let (duration, asked) = (Duration::from_secs(seconds), Instant::now());
        let uid = cluster.create_or_adopt(&place, &lease).await?.uid().to_string();
        let (standing, fence) = watch::channel(held(asked, duration));
        let renewal = AbortOnDropHandle::new(tokio::spawn(renew(cluster.clone(), place.clone(), duration, standing)));
        Ok(Self { cluster: cluster.clone(), place, uid, fence: Fence(fence), renewal, vigils: Locked::default() })
    }

    /// How a ledger head names this process.
    pub fn holder(&self) -> String {
        format!("{}/{}", self.place.namespace, self.place.name)
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Lets a successor take over at once. If this fails, the Lease expires.
    pub async fn release(&self) {
        self.renewal.abort();
        drop(timeout(Duration::from_secs(3), self.cluster.delete(&self.place, &self.uid)).await);
    }

    pub async fn is_gone(&self, holder: &str) -> Result<bool> {
        Ok(self.cluster.get(&place_of(holder)).await?.is_none())
    }

    /// Waits until another holder's Lease is gone, deleting it once it has expired.
    pub async fn outlive(&self, holder: &str) {
        let vigil = || watch_until_gone(self.cluster.clone(), place_of(holder)).boxed().shared();
        let vigil = self.vigils.lock().entry(holder.into()).or_insert_with(vigil).clone();
        vigil.await;
        self.vigils.lock().remove(holder);
    }

    /// Whether a holder's Lease looks current by this machine's clock.
    pub async fn is_live(cluster: &Cluster, holder: &str) -> bool {
        matches!(cluster.get(&place_of(holder)).await, Ok(Some(lease)) if overdue(&lease, cluster.now()) < 0)
    }
}

fn place_of(holder: &str) -> Place {
    let (namespace, name) = holder.split_once('/').unwrap_or_default();
    // A head is in a tenant's namespace, and must not get another program's Lease deleted.
    Resource::LEASE.at(namespace, if name.starts_with("lockstep-") { name } else { "" })
}

fn renewed(cluster: &Cluster) -> Value {
    json!({"renewTime": format!("{:.6}", cluster.now().0)})
}

/// Writing stops a little before anyone else may call the Lease expired.
fn held(asked: Instant, duration: Duration) -> Standing {
    Standing::HeldUntil(asked + duration.mul_f64(0.8))
}

fn overdue(lease: &Value, now: Time) -> i64 {
    let renewed = lease.as_lease().renewed_at().parse::<Timestamp>().unwrap_or_default();
    now.0.duration_since(renewed).as_secs() - lease.as_lease().seconds().unwrap_or(0)
}

async fn renew(cluster: Cluster, place: Place, duration: Duration, standing: watch::Sender<Standing>) {
    let mut pause = duration / 4;
    loop {
        sleep(pause).await;
        let (asked, patch) = (Instant::now(), json!({"spec": renewed(&cluster)}));
        let answer = cluster.attempt(&Call::merge(place.path(), &patch), duration.max(Duration::from_secs(5))).await;
        pause = duration / if answer.is_ok() { 4 } else { 10 };
        match answer.and_then(|text| parse(&text)) {
            Ok(_) => drop(standing.send_replace(held(asked, duration))),
            Err(error) if error.is_not_found() => break,
            Err(error) => tracing::info!(%error, "cannot renew the Lease"),
        }
    }
    standing.send_replace(Standing::Lost);
}

async fn watch_until_gone(cluster: Cluster, place: Place) {
    let mut changes = None;
    let mut last_seen = (String::new(), Instant::now());
    loop {
        let pause = match cluster.get(&place).await {
            Ok(None) => return,
            Ok(Some(lease)) => {
                if lease.version() != last_seen.0 {
                    last_seen = (lease.version().into(), Instant::now());
                }
                let duration = Duration::from_secs(lease.as_lease().seconds().unwrap_or(0).unsigned_abs());
                let left = duration.saturating_sub(last_seen.1.elapsed());
                let expired = left.is_zero() || overdue(&lease, cluster.now()) > CLOCK_SKEW;
                if expired && cluster.delete_if(&place, json!({"resourceVersion": lease.version()})).await.is_ok() {
                    return;
                }
                left.max(Duration::from_millis(100))
            }
            Err(error) => {
                tracing::warn!(%error, lease = place.name, "cannot read the writer's Lease");
                Duration::from_secs(1)
            }
        };
        let changes = changes.get_or_insert_with(|| Trigger::on_object(&cluster, &place, Default::default()));
        drop(timeout(pause, changes.fired()).await);
    }
}
