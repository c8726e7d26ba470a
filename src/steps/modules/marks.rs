//! A base pod is annotated with each module that lockstep puts there. A Module can be deleted by hand, and then only
//! that mark tells what is left to uninstall from what someone else installed.

use super::Fleet;
use super::arklet::{Arklet, Reply};
use super::install::Headway;
use super::objects::{self, active_label, label_text, unless_gone};
use crate::api::ModuleInfo;
use crate::destination::{Resource, Result};
use crate::model::{Json, View, to_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const PREFIX: &str = "module.lockstep.dev/";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mark {
    module_deployment: String,
    name: String,
    versions: BTreeSet<String>,
}

fn annotation(module: &str) -> String {
    format!("{PREFIX}{}", label_text(module))
}

fn marks(pod: &Value) -> Vec<Mark> {
    let annotations = pod.meta().annotations().as_object().into_iter().flatten();
    let read = |(key, text): (&String, &Value)| {
        serde_json::from_str(text.as_str()?).ok().filter(|mark: &Mark| *key == annotation(&mark.name))
    };
    annotations.filter_map(read).collect()
}

pub(super) fn is_marked_by(pod: &Value, module_deployment: &str) -> bool {
    marks(pod).iter().any(|mark| mark.module_deployment == module_deployment)
}

impl Fleet<'_> {
    pub(super) async fn mark(&self, pod: usize, module: &ModuleInfo) -> Result<()> {
        let (name, owner) = (&module.name, self.key.name());
        let mut versions = match marks(&self.pods[pod]).into_iter().find(|mark| mark.name == *name) {
            Some(mark) if mark.module_deployment == owner && mark.versions.contains(&module.version) => return Ok(()),
            mark => mark.map(|mark| mark.versions).unwrap_or_default(),
        };
        if let Ok(installed) = &self.reports[pod] {
            versions.retain(|version| installed.iter().any(|it| it.name == *name && it.version == *version));
        }
        versions.insert(module.version.clone());
        let mark = to_json(&Mark { module_deployment: owner.into(), name: name.clone(), versions });
        self.edit_pod(pod, json!({"annotations": {annotation(name): mark.to_string()}})).await
    }

    pub(super) async fn edit_pod(&self, pod: usize, metadata: Value) -> Result<()> {
        let place = Resource::POD.at(self.key.namespace(), self.pods[pod].name());
        unless_gone(self.cluster.merge(&place, &json!({"metadata": metadata})).await)
    }

    /// Uninstalls what is marked as this ModuleDeployment's, and has no Module.
    pub(super) async fn sweep(&self, headway: &mut Headway) -> Result<()> {
        for (index, pod) in self.pods.iter().enumerate() {
            for mark in marks(pod).into_iter().filter(|mark| mark.module_deployment == self.key.name()) {
                let mut modules = self.members.iter().map(|member| &member.object).chain(&self.neighbours);
                if !modules.any(|it| objects::is_in(it, pod) && it.text("spec.module.name") == mark.name) {
                    headway.add(self.uninstall_marked(index, &mark).await?);
                }
            }
        }
        Ok(())
    }

    async fn uninstall_marked(&self, pod: usize, Mark { name, versions, .. }: &Mark) -> Result<Reply<bool>> {
        let arklet = Arklet { cluster: self.cluster, pod: &self.pods[pod] };
        if arklet.pod.label(&active_label(name)).is_some() {
            self.set_pod_labels(pod, name, false).await?;
        }
        let installed = match &self.reports[pod] {
            Ok(installed) => installed,
            Err(silence) => return Ok(Err(silence.cause.clone().into())),
        };
        for it in installed.iter().filter(|it| it.name == *name && versions.contains(&it.version)) {
            if let Err(obstacle) = arklet.uninstall(name, &it.version).await? {
                return Ok(Err(obstacle));
            }
        }
        self.edit_pod(pod, json!({"annotations": {annotation(name): null}})).await?;
        Ok(Ok(true))
    }
}
