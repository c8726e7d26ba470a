//! Edits which field managers own an object.

use super::client::Cluster;
use super::error::Result;
use super::resource::Place;
use crate::model::ownership::HELPER;
use crate::model::{Json, View};
use serde_json::{Value, json};

impl Cluster {
    /// Ends these managers' claims on an object's fields, and changes none of them.
    pub async fn disown(&self, place: &Place, live: &Value, managers: &[&str]) -> Result<()> {
        let entries = live.meta().managers().iter();
        self.set_managers(
            place,
            live,
            entries.filter(|entry| !managers.contains(&entry.text("manager"))).cloned().collect(),
        )
        .await
    }

    pub async fn set_managers(&self, place: &Place, live: &Value, mut kept: Vec<Value>) -> Result<()> {
        if kept == live.meta().managers() {
            return Ok(());
        }
        if kept.is_empty() {
            // An empty list would mean "leave them as they are".
            kept.push(json!({}));
        }
        let patch = json!({"metadata": {"resourceVersion": live.version(), "managedFields": kept}});
        self.merge(place, &patch).await.map(drop)
    }

    /// Gives an object a new resource version, and leaves it as it was. It is no error if it is missing or refuses.
    pub async fn renew_version(&self, place: &Place) -> Result<()> {
        // A Deployment would hand an annotation on to its ReplicaSet.
        for mark in [self.ambient.random().to_string().into(), Value::Null] {
            match self.merge(place, &json!({"metadata": {"labels": {"lockstep.dev/fence": mark}}})).await {
                Err(error) if error.is_verdict() => break,
                patched => drop(patched?),
            }
        }
        Ok(())
    }

    /// Ends the claim that our own patches left, so that dropping a field from Git removes it.
    pub async fn disown_patches(&self, place: &Place, live: &Value) -> Result<()> {
        self.disown(place, live, &[HELPER]).await
    }
}
