//! Looks in the cluster for what a deletion would cost. Nothing from Git is deleted without the [`Clearance`] that it gives.

use super::error::{Error, Result};
use super::parallel::each;
use super::resource::{Place, Resource};
use super::sync::Destination;
use crate::model::ownership::{self, reason_to_keep};
use crate::model::{Json, Key, View};
use crate::plan::{self, Deletion, Holder, Limit, Means, Objection, Stake};
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};

/// The deletions that it was asked about lose no data, or a person has approved them.
pub struct Clearance(());

fn owners(object: &Value) -> &[Value] {
    object.meta().owners()
}

/// The claim of an ephemeral volume lasts no longer than its pod anyway.
fn is_scratch(claim: &Value) -> bool {
    owners(claim).iter().any(|it| it["kind"] == "Pod" && claim.name().starts_with(&format!("{}-", it.text("name"))))
}

/// Whether a GitSync has applied the claim, or the StatefulSet that it is of.
fn is_from_git(claim: &Value, applied_sets: &[Value]) -> bool {
    let stem = claim.name().trim_end_matches(|it: char| it.is_ascii_digit());
    let is_its = |set: &Value| {
        set.at("metadata.namespace") == claim.at("metadata.namespace") && stem.ends_with(&format!("-{}-", set.name()))
    };
    ownership::owners(claim).next().is_some() || applied_sets.iter().any(is_its)
}

impl Destination {
    /// What holds data in a namespace, or with none in the whole cluster. It reads metadata only.
    async fn holders(&self, namespace: &str) -> Result<Vec<Holder>> {
        let mut found = Vec::new();
        for resource in [Resource::CLAIM, Resource::VOLUME, Resource::NAMESPACE, Resource::CRD] {
            if resource.namespaced || namespace.is_empty() {
                let listed = self.own.list_metadata(&resource, namespace, "").await?;
                let key = |it: &Value| Key::new(resource.group(), &resource.kind, it.meta().namespace(), it.name());
                found.extend(listed.into_iter().filter(|it| !is_scratch(it)).map(|it| (key(&it), it)));
            }
        }
        let (mut parents, mut unread) = (HashMap::new(), found.iter().map(|(_, it)| it.clone()).collect::<Vec<_>>());
        while !unread.is_empty() {
            let mut next = HashMap::new();
            for object in &unread {
                parents.insert(
                    object.uid().to_string(),
                    owners(object).iter().map(|it| it.text("uid").to_string()).collect::<Vec<_>>(),
                );
                let namespace = object.meta().namespace();
                next.extend(
                    owners(object).iter().map(|owner| (owner.text("uid"), (namespace.to_string(), owner.clone()))),
                );
            }
            let next: Vec<_> =
                next.into_iter().filter(|(uid, _)| !parents.contains_key(*uid)).map(|(_, it)| it).collect();
            let read = each(next, |(namespace, owner)| async move { self.owner(&namespace, &owner).await }).await;
            unread = read.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        }
        let applied_sets = if found.is_empty() { Vec::new() } else { self.applied_stateful_sets(namespace).await? };
        let holder = |(key, object): (Key, Value)| {
            let (mut ancestors, mut unread) = (BTreeSet::new(), vec![object.uid()]);
            while let Some(uid) = unread.pop() {
                unread.extend(
                    parents
                        .get(uid)
                        .into_iter()
                        .flatten()
                        .filter(|it| ancestors.insert(it.to_string()))
                        .map(String::as_str),
                );
            }
            let labels = object
                .meta()
                .labels()
                .as_object()
                .into_iter()
                .flatten()
                .filter(|_| !key.namespace().is_empty() && !is_from_git(&object, &applied_sets));
            Holder {
                label_values: labels.filter_map(|(_, value)| Some(value.as_str()?.into())).collect(),
                key,
                ancestors,
            }
        };
        Ok(found.into_iter().map(holder).collect())
    }

    async fn applied_stateful_sets(&self, namespace: &str) -> Result<Vec<Value>> {
        let mut sets = match self.own.list_metadata(&Resource::STATEFUL_SET, namespace, ownership::MANAGED_LABEL).await
        {
            Err(Error::Refused(_)) => Vec::new(),
            listed => listed?,
        };
        sets.retain(|set| ownership::owners(set).next().is_some());
        Ok(sets)
    }

    async fn owner(&self, namespace: &str, reference: &Value) -> Result<Option<Value>> {
        let version = reference.api_version();
        let key = Key::new(crate::model::group_of(version), reference.kind(), namespace, reference.text("name"));
        let Some(place) = self.own.place_of(&key, version).await? else { return Ok(None) };
        Ok(self.own.get_metadata(&place).await?.filter(|owner| owner.uid() == reference.text("uid")))
    }

    async fn doomed(&self, deletion: &Deletion) -> Result<Option<Value>> {
        let Some(place) = self.own.place_of(&deletion.key, &deletion.api_version).await? else { return Ok(None) };
        let place = Place { name: deletion.name.clone(), ..place };
        let is_set = deletion.key.is("apps", "StatefulSet");
        let cluster = if deletion.key.is_git_sync_or_set() { &self.own } else { &self.cluster };
        let live = if is_set { cluster.get(&place).await? } else { cluster.get_metadata(&place).await? };
        Ok(live.filter(|live| {
            !live.is_terminating() && (deletion.means != Means::Prune || reason_to_keep(live, &self.manager).is_none())
        }))
    }

    pub async fn stakes(&self, deletions: &[Deletion]) -> Result<Vec<(Deletion, Stake)>> {
        let lives = each(deletions.to_vec(), |deletion| async move { self.doomed(&deletion).await }).await;
        let (mut by_namespace, mut staked) = (HashMap::new(), Vec::new());
        for (deletion, live) in deletions.iter().zip(lives) {
            let namespace = deletion.key.namespace();
            let stake = match live {
                Err(error @ Error::Refused(_)) => deletion.stake(&Value::Null, Err(&error.to_string())),
                Err(error) => return Err(error),
                // A hook makes its object first.
                Ok(None) if deletion.means == Means::Hook && plan::holds_data(&deletion.key) => {
                    deletion.stake(&Value::Null, Ok(&[]))
                }
                Ok(None) => Stake::Nothing,
                Ok(Some(live)) => {
                    if !by_namespace.contains_key(namespace) {
                        let holders = match self.holders(namespace).await {
                            Err(error @ Error::Refused(_)) => Err(error.to_string()),
                            holders => Ok(holders?),
                        };
                        by_namespace.insert(namespace, holders);
                    }
                    deletion.stake(&live, by_namespace[namespace].as_deref().map_err(String::as_str))
                }
            };
            staked.push((deletion.clone(), stake));
        }
        Ok(staked)
    }

    /// Asks just before the deed. The limit is the plan's to keep.
    pub async fn clear(
        &self,
        deletions: &[Deletion],
        approved: &BTreeSet<Key>,
    ) -> Result<std::result::Result<Clearance, Objection>> {
        Ok(plan::objection(&self.stakes(deletions).await?, &Limit::default(), approved).map_or(Ok(Clearance(())), Err))
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn delete(&self, _: &Clearance, place: &Place, live: &Value) -> Result<()> {
        self.cluster.delete_if(place, json!({"uid": live.uid(), "resourceVersion": live.version()})).await
    }
}
