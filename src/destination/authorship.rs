//! Who a client is, what it may do, and whether the name on an intervention can be believed.

use super::client::{Cluster, TIMEOUT};
use super::error::{Error, Result, Veto};
use super::resource::{Place, Resource};
use crate::api;
use crate::model::Json;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use serde_json::json;

const POLICY: &str = "lockstep-interventions";

impl Cluster {
    /// Who the API server takes this client for.
    pub async fn username(&self) -> Result<String> {
        let review = Resource::SELF_REVIEW.at("", "");
        Ok(self.create(&review, &review.manifest()).await?.text("status.userInfo.username").into())
    }

    /// The same with one attempt. `None` if it knows no such user.
    pub async fn identify(&self) -> Result<Option<String>> {
        let (reviews, options) = (kube::Api::<SelfSubjectReview>::all(self.client.clone()), PostParams::default());
        let answer = tokio::time::timeout(TIMEOUT, reviews.create(&options, &SelfSubjectReview::default())).await;
        match answer.map_err(|_| Error::Unavailable("the API server did not answer".into()))? {
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => Ok(None),
            review => Ok(review?.status.and_then(|it| it.user_info?.username).filter(|it| it != "system:anonymous")),
        }
    }

    /// Whether this client may do that. The place's namespace or name may be empty, for all.
    pub async fn may(&self, verb: &str, place: &Place, subresource: &str) -> Result<bool> {
        let (review, Place { resource, namespace, name }) = (Resource::SELF_ACCESS_REVIEW.at("", ""), place);
        let mut question = review.manifest();
        let attributes = json!({
            "verb": verb, "group": resource.group(), "resource": resource.plural, "subresource": subresource,
            "namespace": namespace, "name": name,
        });
        question.set("spec.resourceAttributes", attributes);
        Ok(self.create(&review, &question).await?.at("status.allowed") == true)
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
