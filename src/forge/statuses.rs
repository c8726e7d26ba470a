//! Commit statuses.
//!
//! GitLab makes a status a job of a pipeline, and makes a pipeline if there is none. That one would pass for the project's CI,
//! so there a status goes only into pipelines in which something else runs.

use super::client::Forge;
use super::dialect::{State, Status, commit_id};
use super::{Error, Result};
use crate::model::{CommitId, Digest, Json};
use crate::state::Config;
use http::Method;
use serde_json::{Value, json};
use std::time::Duration;

/// Each of lockstep's statuses has a name that begins so.
pub const CONTEXT: &str = "lockstep/";
const SIGNATURE: usize = 6;
const NEWEST_PIPELINES: usize = 5;
/// GitLab answers 409 while another status of the commit is being set.
const CONFLICT_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// Where a status goes.
#[derive(Clone, PartialEq)]
pub struct Slot {
    commit: CommitId,
    pipeline: Option<u64>,
}

pub fn status_name(config: &Config) -> &str {
    config.spec.forge.as_ref().and_then(|it| it.name.as_deref()).unwrap_or(&config.name)
}

impl Forge {
    /// Sets the status that branch protection goes by. It is signed, and fails if another GitSync has set one of that name,
    /// since the success of either would hide the other's failure. Returns what was set.
    pub async fn set_verdict(&self, slots: &[Slot], config: &Config, mut status: Status) -> Result<Status> {
        let (name, own) = (status_name(config), Digest::of(&json!([config.namespace, config.path()])).short());
        let own = own.get(..SIGNATURE).unwrap_or_default();
        let is_anothers = |it: &Value| {
            let signature = it.text("description").strip_suffix(']').and_then(|it| it.rsplit_once(" [by "));
            [it.text("context"), it.text("name")].contains(&&*format!("{CONTEXT}{name}"))
                && signature.is_some_and(|(_, it)| it != own)
        };
        if let Some(slot) = slots.last()
            && self.list(&self.dialect.statuses(slot.commit)).await?.iter().any(is_anothers)
        {
            let description = format!("two GitSyncs report as {name}; give each its own forge.name");
            status = Status { state: State::Failure, description };
        }
        let description = format!("{} [by {own}]", String::from_iter(status.description.chars().take(125)));
        self.set_status(slots, name, &Status { description, ..status }).await.map(|()| status)
    }

    /// `pull` is the open pull request whose head the commit is.
    pub async fn slots(&self, commit: CommitId, pull: Option<u64>) -> Result<Vec<Slot>> {
        if !self.dialect.has_pipelines() {
            return Ok(vec![Slot { commit, pipeline: None }]);
        }
        let listed = self.get(&format!("/pipelines?sha={commit}&per_page={NEWEST_PIPELINES}")).await?;
        let merged = match pull {
            Some(number) => self.pipeline_of_merge(number, commit).await?,
            None => None,
        };
        let mut slots = Vec::new();
        for pipeline in listed.as_array().into_iter().flatten().chain(&merged) {
            let Some((id, commit)) = pipeline["id"].as_u64().zip(commit_id(pipeline.text("sha"))) else { continue };
            let path = format!("{}/repository/commits/{commit}/statuses?pipeline_id={id}&per_page=100", self.project);
            let is_ci = |job: &Value| {
                job["pipeline_id"] == id
                    && !job.text("name").starts_with(CONTEXT)
                    && !matches!(job.text("status"), "manual" | "skipped")
            };
            if self.http.list_until(&path, is_ci).await?.iter().any(is_ci) {
                slots.push(Slot { commit, pipeline: Some(id) });
            }
        }
        Ok(slots)
    }

    /// The pipeline that runs on a merge of `head` with the branch, if that is the one which the merge request goes by.
    async fn pipeline_of_merge(&self, number: u64, head: CommitId) -> Result<Option<Value>> {
        let mut pull = self.get(&self.dialect.one_pull(number)).await?;
        let pipeline = pull["head_pipeline"].take();
        let merge = commit_id(pipeline.text("sha")).filter(|it| *it != head);
        let Some(merge) = merge.filter(|_| pipeline["project_id"] == pull["target_project_id"]) else {
            return Ok(None);
        };
        let merge = self.get(&format!("/repository/commits/{merge}")).await?;
        Ok(merge.list("parent_ids").iter().any(|it| *it == head.to_string()).then_some(pipeline))
    }

    /// `name` follows [`CONTEXT`]. One slot that refuses it keeps it from no other.
    pub async fn set_status(&self, slots: &[Slot], name: &str, status: &Status) -> Result<()> {
        // GitHub takes 140 characters, and none of four bytes.
        let description =
            status.description.chars().filter(|c| c.len_utf8() < 4 && !c.is_control()).take(140).collect();
        let (body, mut result) =
            (self.dialect.status(&format!("{CONTEXT}{name}"), &Status { description, ..*status }), Ok(()));
        for Slot { commit, pipeline } in slots {
            let (mut body, mut pauses) = (body.clone(), CONFLICT_PAUSES.into_iter());
            pipeline.iter().for_each(|id| body.set("pipeline_id", *id));
            result = result.and(loop {
                match self.write(Method::POST, &format!("/statuses/{commit}"), &body).await {
                    // GitLab's word for a pending status that stays pending.
                    Err(Error::Answered { code: 400, said, .. }) if said.contains("Cannot transition") => break Ok(()),
                    Err(Error::Answered { code: 409, .. }) if let Some(pause) = pauses.next() => {
                        tokio::time::sleep(pause).await;
                    }
                    Err(error) if !error.is_refusal() => return Err(error),
                    answer => break answer.map(drop),
                }
            });
        }
        result
    }
}
