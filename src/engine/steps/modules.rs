//! Gets hold of a ModuleDeployment's modules for a rollout.

use super::rollout::{Engaged, Target};
use super::{Flow, Scratch};
use crate::cluster::{Cluster, Resource};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::object::{Key, Object};
use crate::rollout::Fleet;

impl Worker {
    pub(super) async fn engage_modules<'a>(
        &mut self,
        cluster: &'a Cluster,
        key: &'a Key,
        object: &Object,
        scratch: &mut Scratch,
    ) -> Result<Engaged<'a>> {
        let fleet =
            if scratch.written == Some(object.digest) { Fleet::look(cluster, key, object.spec()).await? } else { None };
        let Some(fleet) = fleet else {
            let refusal = self.apply_one(object).await?;
            scratch.written = Some(object.digest);
            return Ok(refusal.map_or(Engaged::Again, Engaged::Over));
        };
        if fleet.is_freed() {
            return Ok(Engaged::Over(Flow::done("left alone: its reconcile is disabled")));
        }
        fleet.selector().iter().for_each(|selector| self.watch(scratch, &Resource::POD, key.namespace(), selector));
        let census = fleet.census();
        Ok(Engaged::With(Target::Modules(Box::new(fleet)), census))
    }
}
