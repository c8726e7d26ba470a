//! Whether the name on an intervention can be believed.

use super::client::Cluster;
use super::error::{Error, Result, Veto};
use super::resource::Resource;
use crate::api;
use crate::model::Json;
use kube::api::PostParams;
use std::time::Duration;

const POLICY: &str = "lockstep-interventions";
const TIMEOUT: Duration = Duration::from_secs(35);

impl Cluster {
    /// Who the API server takes this client for.
    pub async fn username(&self) -> Result<String> {
        let review = Resource::SELF_REVIEW.at("", "");
        Ok(self.create(&review, &review.manifest()).await?.text("status.userInfo.username").into())
    }

    /// Whether the API server refuses an intervention in a false name. Only a dry run of one shows that: the policy may be
    /// there and not in force, or be hidden from this user.
    pub async fn checks_names(&self, namespace: &str) -> Result<bool> {
        let mut probe = Resource::GIT_SYNC.at(namespace, POLICY).manifest();
        probe.set("spec.repo", "none");
        probe.put("metadata.annotations", api::START, "by nobody");
        let probe = serde_json::from_value(probe).map_err(|error| Error::refusal(&error.to_string()))?;
        let (git_syncs, dry_run) =
            (self.api(&Resource::GIT_SYNC, namespace), PostParams { dry_run: true, field_manager: None });
        let answer = tokio::time::timeout(TIMEOUT, git_syncs.create(&dry_run, &probe)).await;
        match answer.map_err(|_| Error::Unavailable("the API server did not answer".into()))?.map_err(Error::from) {
            Ok(_) => Ok(false),
            Err(Error::Refused(Veto::Server(status))) => {
                Ok(status.message.contains(&format!("ValidatingAdmissionPolicy '{POLICY}'")))
            }
            Err(error) => Err(error),
        }
    }
}
