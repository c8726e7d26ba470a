//! Where an action runs: in a container that has its image already, or in an ephemeral one beside it.

use super::members::Members;
use crate::api::LifecycleAction;
use crate::destination::{Error, Resource, Result};
use crate::model::{Digest, Json, View, pod};
use crate::plan::{action_image, is_updated_in_place};
use crate::state::Occasion;
use crate::steps::action::Exec;
use serde_json::{Value, json};

/// Why an action cannot start in a pod yet.
#[derive(Debug, thiserror::Error)]
pub enum Delay {
    #[error("container {container} of pod {pod} is not running")]
    Container { container: String, pod: String },
    #[error("waiting for image {image} in pod {pod}")]
    Image { image: String, pod: String },
    #[error("waiting for image {image} in pod {pod}: it cannot be pulled")]
    Unpullable { image: String, pod: String },
}

/// It sleeps, and has the container's variables and mounts. Kubernetes refuses `subPath` in an ephemeral container.
fn companion(name: &str, image: &str, container: &Value) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"],
        "env": container["env"],
        "envFrom": container["envFrom"],
        "securityContext": container["securityContext"],
        "volumeMounts": container.as_container().mounts().iter().filter(|it| is_updated_in_place(it)).collect::<Vec<_>>(),
    })
}

impl Members<'_> {
    /// The exec that runs an action in a pod, or what that waits for.
    pub(super) async fn command(
        &self,
        name: &str,
        action: &LifecycleAction,
        event: Option<&Occasion>,
        pod: &Value,
    ) -> Result<std::result::Result<Exec, Delay>> {
        let Some(exec) = action.exec.as_ref().filter(|exec| !exec.command.is_empty()) else {
            return Err(Error::refusal(&match action.builtin_handler.as_str() {
                "" | "custom" => format!("{name} has no exec command, and lockstep runs no other kind"),
                handler => format!(
                    "{name} is the builtinHandler {handler}, which lockstep does not have; give it an exec command"
                ),
            }));
        };
        let image = action_image(pod, name, action);
        let with_image =
            pod.as_pod().containers().iter().find(|it| exec.container.is_empty() && it.as_container().image() == image);
        let missing = || Error::refusal(&format!("pod {} has no container {}", pod.name(), exec.container));
        let container = with_image.or(pod::container(pod, &exec.container)).ok_or_else(missing)?;
        let command: Vec<_> = exec.command.iter().chain(&exec.args).cloned().collect();
        let env = self.environment(name, exec, event, pod, container).await?;
        let place = match image.is_empty() || image == container.as_container().image() {
            true if pod::is_running(pod, container.as_container().name()) => Ok(container.as_container().name().into()),
            true => Err(Delay::Container { container: container.as_container().name().into(), pod: pod.name().into() }),
            false => self.companion_for(pod, container, &image).await?,
        };
        Ok(place.map(|container| Exec { container, command, env }))
    }

    async fn companion_for(
        &self,
        pod: &Value,
        container: &Value,
        image: &str,
    ) -> Result<std::result::Result<String, Delay>> {
        let prefix = format!("lockstep-{}-", Digest::of(&json!([image, container["name"]])).short());
        let earlier: Vec<_> = pod
            .as_pod()
            .ephemeral_containers()
            .iter()
            .map(|it| it.text("name"))
            .filter(|it| it.starts_with(&prefix))
            .collect();
        let state = earlier
            .last()
            .map(|name| pod.named("status.ephemeralContainerStatuses", name).map_or(&Value::Null, |it| &it["state"]));
        let waiting = Ok(Err(Delay::Image { image: image.into(), pod: pod.name().into() }));
        match earlier.last().zip(state) {
            Some((name, state)) if state["running"].is_object() => return Ok(Ok(name.to_string())),
            // One that has ended is never started again, and none can be removed.
            Some((_, state))
                if state["terminated"].is_object()
                    && (earlier.len() >= 5 || state.text("terminated.reason") == "StartError") =>
            {
                let cause = state.text("terminated.message");
                return Err(Error::refusal(&format!(
                    "a container of image {image} does not keep running sh in pod {}. {cause}",
                    pod.name()
                )));
            }
            Some((_, state)) if state["terminated"].is_object() => {}
            Some((_, state)) if state.text("waiting.reason").contains("Image") => {
                return Ok(Err(Delay::Unpullable { image: image.into(), pod: pod.name().into() }));
            }
            Some(_) => return waiting,
            None => {}
        }
        let companion = companion(&format!("{prefix}{}", earlier.len()), image, container);
        self.cluster
            .add_ephemeral_container(&Resource::POD.at(self.key.namespace(), pod.name()), pod.uid(), companion)
            .await?;
        waiting
    }
}
