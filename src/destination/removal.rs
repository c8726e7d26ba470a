//! Deletions and evictions. Each names the object that it means, so that a late one spares a successor.

use super::client::{Call, Cluster, TIMEOUT, found};
use super::error::{Error, Result};
use super::resource::Place;
use crate::model::Json;
use http::Method;
use serde_json::{Value, json};

impl Cluster {
    /// Deletes the object with this UID and what it owns. It is no error if that object is gone.
    pub async fn delete(&self, place: &Place, uid: &str) -> Result<()> {
        match self.delete_if(place, json!({"uid": uid})).await {
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

    /// For what is deleted because of its state, such as a pod that is not ready. False if it has changed since.
    pub async fn delete_as_seen(&self, place: &Place, live: &Value) -> Result<bool> {
        match self.delete_if(place, json!({"uid": live.uid(), "resourceVersion": live.version()})).await {
            Err(error) if error.is_conflict() => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub async fn delete_if(&self, place: &Place, preconditions: Value) -> Result<()> {
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        found(self.send(Call::write(Method::DELETE, place.path(), &options)).await).map(drop)
    }

    /// Deletes the object as it was seen, and leaves all that it owns.
    pub async fn orphan(&self, place: &Place, live: &Value, is_dry_run: bool) -> Result<()> {
        let mut options = json!({"preconditions": {"uid": live.uid()}, "propagationPolicy": "Orphan"});
        match is_dry_run {
            true => options.set("dryRun", json!(["All"])),
            false => options.set("preconditions.resourceVersion", live.version()),
        }
        found(self.send(Call::write(Method::DELETE, place.path(), &options)).await).map(drop)
    }

    /// Returns what stands in the way, if a disruption budget does.
    pub async fn evict(&self, pod: &Place, uid: &str) -> Result<Option<String>> {
        self.ask_to_evict(pod, json!({"preconditions": {"uid": uid}})).await
    }

    /// What [`Self::evict`] would say.
    pub async fn dry_run_eviction(&self, pod: &Place) -> Result<Option<String>> {
        self.ask_to_evict(pod, json!({"dryRun": ["All"]})).await
    }

    async fn ask_to_evict(&self, pod: &Place, options: Value) -> Result<Option<String>> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
            "deleteOptions": options,
        });
        match self.attempt(&Call::write(Method::POST, format!("{}/eviction", pod.path()), &eviction), TIMEOUT).await {
            Err(Error::Unavailable(words)) if words.contains("disruption budget") => {
                Ok(Some(format!("a disruption budget protects {}", pod.name)))
            }
            // The API server answers 500, though it will never answer otherwise.
            Err(Error::Unavailable(words)) if words.contains("more than one PodDisruptionBudget") => Ok(Some(format!(
                "{} is under two disruption budgets, so Kubernetes cannot evict it; keep one",
                pod.name
            ))),
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(None),
        }
    }
}
