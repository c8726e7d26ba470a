//! Approving, retrying and the rest. A person first sees what will follow, and the request holds only for what they saw.

use super::reading::{Dashboard, Found, Problem};
use super::viewer::Viewer;
use crate::api::{Intervention, Phase, Request, Verb, WayOn};
use crate::destination::{Ambient, Lease, Place, Trigger};
use crate::model::{Digest, text};
use crate::web::pages::{self, Page};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

/// How long the writer is given to answer before the request is left to it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Decision {
    /// The digest of the state that the form showed.
    seen: String,
    reason: String,
}

fn conflict(message: String) -> Problem {
    Problem(StatusCode::CONFLICT, message)
}

impl Found {
    fn way(&self, verb: &str) -> Result<WayOn, Problem> {
        let way =
            pages::actions(&self.status).into_iter().find(|it| it.member.is_none() && it.action.to_string() == verb);
        let standing = format!("It is {:?}: {}", self.status.phase, self.status.message);
        way.ok_or_else(|| conflict(format!("There is nothing to {verb} now. {standing}")))
    }

    fn digest(&self, way: &WayOn) -> String {
        let state = match way.action {
            // A queue that is moving must not be hard to stop.
            Verb::Suspend => json!(null),
            Verb::Resume => json!(self.status.message),
            _ => json!([self.status.ticket, self.status.phase == Phase::Halted, way]),
        };
        Digest::of(&json!([self.uid, way.action, state])).short()
    }
}

impl Dashboard {
    async fn to_act_on(&self, viewer: &Viewer, place: &Place) -> Result<Found, Problem> {
        let found = self.find(viewer, place).await?;
        if !viewer.may_act_on(place).await? {
            let (name, kind) = (&viewer.name, &place.resource.plural);
            let why = format!(
                "{name} may not patch {kind}/status in {}. The role lockstep-approver allows that.",
                place.namespace
            );
            return Err(Problem(StatusCode::FORBIDDEN, why));
        }
        Ok(found)
    }

    pub(super) async fn propose(&self, viewer: &Viewer, place: &Place, verb: &str) -> Result<Page, Problem> {
        let found = self.to_act_on(viewer, place).await?;
        let way = found.way(verb)?;
        let body = pages::confirmation(place, &found.status, &way, &found.digest(&way), &viewer.name);
        Ok(Page::still(format!("{verb} {}", place.name), body))
    }

    pub(super) async fn act(
        &self,
        viewer: &Viewer,
        place: &Place,
        verb: &str,
        decision: Decision,
    ) -> Result<(), Problem> {
        let found = self.to_act_on(viewer, place).await?;
        let (way, reason) = (found.way(verb)?, text::head(decision.reason.trim(), 1000));
        if decision.seen != found.digest(&way) {
            return Err(conflict("It has moved on since you looked, so nothing was done. Look at it again.".into()));
        }
        if way.needs_reason() && reason.is_empty() {
            return Err(Problem(StatusCode::BAD_REQUEST, "This needs a reason. Go back and give one.".into()));
        }
        let intervention =
            Intervention { by: viewer.name.clone(), ..Intervention::new(way.action, Ambient::system().now(), reason) };
        let request = Request { intervention, ticket: found.status.ticket, on_behalf_of: None };
        let (id, trigger) = (request.id(), Trigger::on_object(&self.here.cluster, place, Default::default()));
        viewer.cluster.merge_status(place, &json!({"status": {"requests": {&id: request}}})).await?;
        let answer = async {
            loop {
                let status = self.find(viewer, place).await?.status;
                match status.refusals.into_iter().find(|it| it.request == id) {
                    Some(refusal) => return Err(conflict(refusal.message)),
                    None if !status.requests.contains_key(&id) => return Ok(()),
                    None => trigger.fired().await,
                }
            }
        };
        match Lease::is_live(&self.here.cluster, &found.status.holder).await {
            true => tokio::time::timeout(PATIENCE, answer).await.unwrap_or(Ok(())),
            false => Ok(()),
        }
    }
}
