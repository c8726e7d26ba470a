//! A component's pods, and the roles that its `roleProbe` finds them in.

use super::ROLE_PROBE;
use crate::action;
use crate::api::ComponentDefinitionSpec;
use crate::cluster::{Cluster, Error, Resource, Result, Trigger, pod};
use crate::json::Json;
use crate::object::Key;
use crate::text;
use futures::future::join_all;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// One look at a StatefulSet and its pods.
pub struct Members<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a Key,
    pub definition: &'a ComponentDefinitionSpec,
    pub workload: Value,
    /// By ordinal. None is being deleted.
    pub pods: Vec<Value>,
}

/// A pod's role, which may be none, or why it cannot be told.
type Finding = std::result::Result<String, Doubt>;

struct Doubt {
    why: String,
    /// The probe did not get through, which says nothing of the pod.
    is_lost: bool,
}

impl From<String> for Doubt {
    fn from(why: String) -> Self {
        Self { why, is_lost: false }
    }
}

impl<'a> Members<'a> {
    /// `None` if there is no such StatefulSet.
    pub async fn look(
        cluster: &'a Cluster,
        key: &'a Key,
        definition: &'a ComponentDefinitionSpec,
    ) -> Result<Option<Self>> {
        let Some(workload) = cluster.get(&Resource::STATEFUL_SET.of(key)).await? else { return Ok(None) };
        let mut pods = cluster.list(&Resource::POD, key.namespace(), &pod::selector(&workload)).await?;
        pods.retain(|pod| pod::is_owned_by(pod, &workload) && !pod.is_terminating());
        pods.sort_by_key(pod::ordinal);
        Ok(Some(Self { cluster, key, definition, workload, pods }))
    }

    pub fn pod(&self, name: &str) -> Option<&Value> {
        self.pods.iter().find(|pod| pod.name() == name)
    }

    pub fn running(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| {
            pod::container_statuses(pod).any(|it| it.at("state.running").is_object())
                && pod.text("status.phase") == "Running"
        })
    }

    pub fn has_roles(&self) -> bool {
        !self.definition.roles.is_empty() || self.definition.lifecycle_actions.contains_key(ROLE_PROBE)
    }

    /// The declared role that is writable or goes last, or else one of the usual names.
    pub fn is_primary(&self, pod: &Value) -> bool {
        let ranks = || self.definition.roles.iter().map(|role| (role.writable, role.update_priority));
        match self.definition.roles.iter().find(|role| role.name == pod::role(pod)) {
            Some(role) if ranks().min() != ranks().max() => {
                Some((role.writable, role.update_priority)) == ranks().max()
            }
            _ => pod::is_primary(pod),
        }
    }

    pub fn primary(&self) -> Option<&Value> {
        self.pods.iter().find(|pod| self.is_primary(pod))
    }

    async fn ask_role(&self, pod: &Value) -> Result<Finding> {
        let Some(action) = self.definition.lifecycle_actions.get(ROLE_PROBE) else {
            return Ok(Err(String::from("roles are declared, but there is no roleProbe").into()));
        };
        let asked = async {
            let exec = self.command(ROLE_PROBE, action, None, pod).await?.map_err(|wait| Error::refusal(&wait))?;
            action::ask(self.cluster, self.key.namespace(), pod, exec, action.timeout().map(Duration::from_secs)).await
        };
        let role = match asked.await {
            Ok(output) => output.split_whitespace().next().unwrap_or_default().to_string(),
            Err(Error::Deposed) => return Err(Error::Deposed),
            Err(error) => {
                let why = format!("roleProbe of {}: {error}", pod.name());
                return Ok(Err(Doubt { why, is_lost: matches!(error, Error::Unavailable(_)) }));
            }
        };
        let roles = &self.definition.roles;
        let is_label = role.len() <= 63 && role.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        Ok(match roles.iter().find(|declared| declared.name.eq_ignore_ascii_case(&role)) {
            Some(declared) => Ok(declared.name.clone()),
            None if role.is_empty() || (roles.is_empty() && is_label) => Ok(role),
            None => {
                let names = text::list(roles.iter().map(|it| &it.name));
                Err(format!("roleProbe of {} printed something other than {names}", pod.name()).into())
            }
        })
    }

    async fn label(&mut self, name: &str, role: &str) -> Result<()> {
        let Some(pod) = self.pods.iter_mut().find(|pod| pod.name() == name && pod::role(pod) != role) else {
            return Ok(());
        };
        let labels = json!({pod::ROLE_LABEL: Some(role).filter(|role| !role.is_empty())});
        let patch = json!({"metadata": {"uid": pod.uid(), "labels": labels}});
        pod.put("metadata.labels", pod::ROLE_LABEL, role);
        match self.cluster.merge(&Resource::POD.at(self.key.namespace(), name), &patch).await {
            // The pod has been replaced since.
            Err(error) if matches!(error.code(), Some(404 | 409 | 422)) => Ok(()),
            patched => patched.map(drop),
        }
    }

    /// Asks each running pod for its role, and labels it. Returns the pods that could not tell, and why.
    async fn probe(&mut self) -> Result<Vec<(String, Doubt)>> {
        let mut questions = Vec::new();
        for pod in self.running() {
            questions.push(self.ask_role(pod));
        }
        let findings = join_all(questions).await.into_iter().collect::<Result<Vec<_>>>()?;
        let mut findings: Vec<_> =
            self.running().map(|pod| (pod.name().to_string(), self.is_primary(pod))).zip(findings).collect();
        let stopped = self.pods.iter().filter(|pod| self.running().all(|running| running.uid() != pod.uid()));
        findings.extend(stopped.map(|pod| ((pod.name().to_string(), true), Ok(String::new()))));
        // The old primary's label goes before a new one's comes, so that a Service never selects both.
        findings.sort_by_key(|((_, was_primary), _)| !was_primary);
        let mut silent = Vec::new();
        for ((name, _), finding) in findings {
            match finding {
                Ok(role) => self.label(&name, &role).await?,
                Err(why) => silent.push((name, why)),
            }
        }
        Ok(silent)
    }

    /// Losing its label takes a pod out of its Service. So a lost probe does not count against a ready pod, unless it is
    /// labelled the primary and another says that it is.
    fn excuse_lost(&self, silent: &mut Vec<(String, Doubt)>) {
        let has_answered = |pod: &Value| silent.iter().all(|(name, _)| name != pod.name());
        let has_heir = self.pods.iter().any(|pod| self.is_primary(pod) && has_answered(pod));
        let may_serve = |pod: &Value| pod::is_ready(pod) && !(has_heir && self.is_primary(pod));
        silent.retain(|(name, doubt)| !doubt.is_lost || !self.pod(name).is_some_and(may_serve));
    }

    /// Brings the role labels up to date, as far as the pods can tell.
    pub async fn relabel(&mut self) -> Result<()> {
        if self.has_roles() { self.probe().await.map(drop) } else { Ok(()) }
    }

    /// For a decision that rests on roles. A pod that cannot tell counts as having none; for a ready one, this says why.
    /// If the probe of a ready one is lost, that is an error to wait out.
    pub async fn probe_afresh(&mut self) -> Result<Option<String>> {
        let mut doubt = None;
        for (name, Doubt { why, is_lost }) in if self.has_roles() { self.probe().await? } else { Vec::new() } {
            if let Some(pod) = self.pods.iter_mut().find(|pod| pod.name() == name) {
                if is_lost && pod::is_ready(pod) {
                    return Err(Error::Unavailable(why));
                }
                pod.put("metadata.labels", pod::ROLE_LABEL, "");
                doubt = doubt.or(pod::is_ready(pod).then_some(why));
            }
        }
        Ok(doubt)
    }
}

/// Runs a component's `roleProbe` for as long as the task lives. `watcher` has the right to watch its pods.
pub async fn keep_roles_labelled(
    cluster: Cluster,
    watcher: Cluster,
    key: Key,
    definition: Arc<ComponentDefinitionSpec>,
) {
    let Some(action) = definition.lifecycle_actions.get(ROLE_PROBE) else { return };
    let or = |value, default| if value == 0 { default } else { value };
    let (period, threshold) =
        (Duration::from_secs(or(action.period_seconds, 10)), or(action.failure_threshold.into(), 3));
    let (news, mut trigger, mut failures) = (Arc::new(Notify::new()), None, HashMap::<String, u64>::new());
    loop {
        let round = async {
            let Some(mut members) = Members::look(&cluster, &key, &definition).await? else { return Ok(()) };
            let selector = pod::selector(&members.workload);
            trigger.get_or_insert_with(|| {
                Trigger::on_labels(&watcher, &Resource::POD, key.namespace(), &selector, news.clone())
            });
            let mut silent = members.probe().await?;
            members.excuse_lost(&mut silent);
            failures.retain(|name, _| silent.iter().any(|(it, _)| it == name));
            for (name, Doubt { why, .. }) in silent {
                let count = *failures.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                if count == threshold {
                    tracing::warn!(workload = %key, why, "a pod has no known role");
                }
                if count >= threshold {
                    members.label(&name, "").await?;
                }
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = round.await {
            tracing::info!(workload = %key, %error, "cannot probe roles");
        }
        let pause = period.min(Duration::from_secs(1));
        tokio::time::sleep(pause).await;
        drop(tokio::time::timeout(period - pause, news.notified()).await);
    }
}
