//! Asks a component's pods for their roles, and labels them.

use super::command::Delay;
use super::members::Members;
use super::next::is_running;
use crate::api::ComponentDefinitionSpec;
use crate::destination::{Cluster, Error, Resource, Result, Trigger};
use crate::model::{Json, Key, ROLE_PROBE, pod, text};
use crate::steps::action;
use futures::future::join_all;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// A pod's role, which may be none, or why it cannot be told.
type Finding = std::result::Result<String, Doubt>;

pub struct Doubt {
    pub why: String,
    /// The container for the probe is starting.
    pub awaits_image: bool,
    /// The probe did not get through, which says nothing of the pod.
    is_lost: bool,
}

impl From<String> for Doubt {
    fn from(why: String) -> Self {
        Self { why, awaits_image: false, is_lost: false }
    }
}

struct Answer {
    /// As it was before it was asked.
    pod: Value,
    role: Finding,
}

impl Members<'_> {
    async fn ask_role(&self, pod: &Value) -> Result<Finding> {
        let Some(action) = self.definition.lifecycle_actions.get(ROLE_PROBE) else {
            return Ok(Err(String::from("roles are declared, but there is no roleProbe").into()));
        };
        let mut awaits_image = false;
        let asked = async {
            let exec = self.command(ROLE_PROBE, action, None, pod).await?;
            awaits_image = matches!(exec, Err(Delay::Image { .. }));
            let exec = exec.map_err(|delay| Error::refusal(&delay.to_string()))?;
            action::ask(self.cluster, self.key.namespace(), pod, exec, action.timeout().map(Duration::from_secs)).await
        };
        let role = match asked.await {
            Ok(output) => output.split_whitespace().next().unwrap_or_default().to_string(),
            Err(Error::Deposed) => return Err(Error::Deposed),
            Err(error) => {
                let why = format!("roleProbe of {}: {error}", pod.name());
                return Ok(Err(Doubt { why, awaits_image, is_lost: matches!(error, Error::Unavailable(_)) }));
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

    async fn ask(&self, pods: Vec<Value>) -> Result<Vec<Answer>> {
        let answer = |pod: Value| async move {
            let role =
                if is_running(&pod) && !pod.is_terminating() { self.ask_role(&pod).await? } else { Ok(String::new()) };
            Ok(Answer { pod, role })
        };
        join_all(pods.into_iter().map(answer)).await.into_iter().collect()
    }

    fn says_primary(&self, answer: &Answer) -> bool {
        answer.role.as_ref().is_ok_and(|role| self.is_primary_role(role))
    }

    fn has_promotion(&self, answers: &[Answer]) -> bool {
        answers.iter().any(|answer| self.says_primary(answer) && !self.is_primary(&answer.pod))
    }

    /// Answers from before and after a switchover can name two primaries, and another probe may have moved the label
    /// since. So where several pods have a claim, each is asked again.
    async fn hear_rivals(&self, answers: &mut Vec<Answer>) -> Result<()> {
        let has_claim = |pod: &Value| match answers.iter().find(|answer| answer.pod.uid() == pod.uid()) {
            Some(answer) => self.says_primary(answer) || (self.is_primary(pod) && !self.is_primary(&answer.pod)),
            None => self.is_primary(pod),
        };
        let rivals: Vec<_> = self.list().await?.into_iter().filter(has_claim).collect();
        if rivals.len() > 1 {
            answers.retain(|answer| rivals.iter().all(|pod| pod.uid() != answer.pod.uid()));
            answers.extend(self.ask(rivals).await?);
        }
        Ok(())
    }

    async fn label(&mut self, pod: &Value, role: &str) -> Result<()> {
        if let Some(seen) = self.pods.iter_mut().find(|seen| seen.uid() == pod.uid() && pod::role(seen) != role) {
            seen.put("metadata.labels", pod::ROLE_LABEL, role);
        }
        let place = Resource::POD.at(self.key.namespace(), pod.name());
        let labels = json!({pod::ROLE_LABEL: Some(role).filter(|role| !role.is_empty())});
        let mut now = pod.clone();
        while pod::role(&now) != role {
            let patch = json!({"metadata": {"resourceVersion": now.version(), "labels": labels}});
            let conflict = match self.cluster.merge(&place, &patch).await {
                Err(error) if error.is_conflict() => error,
                Err(error) if error.code() == Some(404) => break,
                patched => return patched.map(drop),
            };
            let Some(live) = self.cluster.get_metadata(&place).await?.filter(|it| it.uid() == pod.uid()) else { break };
            // Another probe has found otherwise since, so the rest of this round may be out of date too.
            if ![role, pod::role(pod)].contains(&pod::role(&live)) || live.version() == now.version() {
                return Err(conflict);
            }
            now = live;
        }
        Ok(())
    }

    /// Asks each running pod for its role, and labels it. Returns the pods that could not tell, and why.
    async fn probe(&mut self) -> Result<Vec<(String, Doubt)>> {
        let mut answers = self.ask(self.pods.clone()).await?;
        if self.has_promotion(&answers) {
            self.hear_rivals(&mut answers).await?;
        }
        let has_heir = self.has_promotion(&answers);
        // The old primary's label goes before a new one's comes, so that a Service never selects both.
        answers.sort_by_key(|answer| self.says_primary(answer));
        let mut silent = Vec::new();
        for Answer { pod, role } in answers {
            match &role {
                Ok(role) => self.label(&pod, role).await?,
                Err(_) if has_heir && self.is_primary(&pod) => self.label(&pod, "").await?,
                Err(_) => {}
            }
            silent.extend(role.err().map(|doubt| (pod.name().to_string(), doubt)));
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
    pub async fn probe_afresh(&mut self) -> Result<Option<Doubt>> {
        let mut doubt = None;
        for (name, own) in if self.has_roles() { self.probe().await? } else { Vec::new() } {
            if let Some(pod) = self.pods.iter_mut().find(|pod| pod.name() == name) {
                if own.is_lost && pod::is_ready(pod) {
                    return Err(Error::Unavailable(own.why));
                }
                pod.put("metadata.labels", pod::ROLE_LABEL, "");
                doubt = doubt.or(pod::is_ready(pod).then_some(own));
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
                if let Some(pod) = members.pod(&name).filter(|_| count >= threshold).cloned() {
                    members.label(&pod, "").await?;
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
