//! A base pod is annotated with each module that lockstep puts there. A Module can be deleted by hand, and then only
//! that mark tells what is left to uninstall from what someone else installed.

use super::arklet::{Arklet, Reply};
use super::objects::{self, active_label, label_text, unless_gone};
use super::{Fleet, Headway};
use crate::cluster::{Resource, Result};
use crate::json::Json;
use serde_json::{Value, json};

/// The module's name follows. The value is the ModuleDeployment's name.
const PREFIX: &str = "module.lockstep.dev/";

impl Fleet<'_> {
    pub(super) async fn mark(&self, pod: &Value, module: &str) -> Result<()> {
        let mark = format!("{PREFIX}{}", label_text(module));
        self.edit_pod(pod, json!({"annotations": {mark: self.key.name()}})).await
    }

    pub(super) async fn edit_pod(&self, pod: &Value, metadata: Value) -> Result<()> {
        let place = Resource::POD.at(self.key.namespace(), pod.name());
        unless_gone(self.cluster.merge(&place, &json!({"metadata": metadata})).await)
    }

    /// Uninstalls what is marked as this ModuleDeployment's, and has no Module.
    pub(super) async fn sweep(&self, headway: &mut Headway) -> Result<()> {
        for (index, pod) in self.pods.iter().enumerate() {
            let modules = self.members.iter().map(|member| &member.object).chain(&self.neighbours);
            let in_pod = modules.filter(|module| objects::is_in(module, pod));
            let wanted: Vec<_> = in_pod.map(|module| label_text(module.text("spec.module.name"))).collect();
            let annotations = pod.at("metadata.annotations").as_object().into_iter().flatten();
            for (mark, _) in annotations.filter(|(_, owner)| *owner == self.key.name()) {
                if let Some(name) = mark.strip_prefix(PREFIX).filter(|name| wanted.iter().all(|it| it != name)) {
                    headway.add(self.uninstall_marked(index, name).await?);
                }
            }
        }
        Ok(())
    }

    async fn uninstall_marked(&self, index: usize, name: &str) -> Result<Reply<bool>> {
        let pod = &self.pods[index];
        if pod.label(&active_label(name)).is_some() {
            self.set_pod_labels(index, name, false).await?;
        }
        let installed = match &self.reports[index] {
            Ok(installed) => installed,
            Err(silence) => return Ok(Err(silence.cause.clone().into())),
        };
        for it in installed.iter().filter(|it| label_text(&it.name) == name) {
            if let Err(obstacle) = (Arklet { cluster: self.cluster, pod }).uninstall(&it.name, &it.version).await? {
                return Ok(Err(obstacle));
            }
        }
        self.edit_pod(pod, json!({"annotations": {format!("{PREFIX}{name}"): null}})).await?;
        Ok(Ok(true))
    }
}
