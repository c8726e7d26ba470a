//! A StatefulSet and its ComponentDefinition.

use super::images::action_image;
use crate::api::ComponentDefinitionSpec;
use crate::model::{Key, Object, Objects, View, of_kind};
use std::sync::Arc;

/// A StatefulSet with the definition that is in force for it.
#[derive(Clone)]
pub struct Component {
    pub workload: Arc<Object>,
    pub definition: Arc<ComponentDefinitionSpec>,
}

impl Component {
    /// A fix may have moved a later definition up into `objects`.
    pub fn of(workload: &Arc<Object>, objects: &Objects) -> Option<Self> {
        let own = workload.component.as_ref().filter(|_| workload.key.kind() == "StatefulSet")?.definition.as_ref()?;
        let definition = Arc::new(objects.get(&own.key).and_then(|it| it.spec()).or_else(|| own.spec())?);
        Some(Self { workload: workload.clone(), definition })
    }

    pub fn all(objects: &Objects) -> impl Iterator<Item = Self> {
        of_kind(objects, "apps", "StatefulSet").filter_map(|(_, workload)| Self::of(workload, objects))
    }

    pub fn key(&self) -> &Key {
        &self.workload.key
    }

    pub fn has(&self, action: &str) -> bool {
        self.definition.lifecycle_actions.contains_key(action)
    }

    /// The image that an action runs in, once the pods run this commit's template.
    pub fn image(&self, name: &str) -> String {
        let (pod, Some(action)) =
            (self.workload.body.as_workload().template(), self.definition.lifecycle_actions.get(name))
        else {
            return String::new();
        };
        let container = crate::model::pod::container(pod, action.exec.as_ref().map_or("", |exec| &exec.container));
        Some(action_image(pod, name, action))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| container.map_or("", |it| it.as_container().image()).into())
    }
}
