//! One action of a definition becomes the work for one pod.

use super::target::Component;
use crate::api::{ComponentInfo, Extractor, OpsAction, OpsDefinitionSpec, WorkloadAction};
use crate::destination::{Cluster, Error, Resource, Result};
use crate::model::{Json, Key, View, entries_mut, pod, text, to_json};
use crate::plan::{Env, Var, parameters};
use crate::steps::action::{Exec, Patch, Work, Workload, read_env, variables};
use serde_json::Value;

pub struct Order<'a> {
    pub cluster: &'a Cluster,
    pub request: &'a Key,
    pub run: &'a str,
    pub service_account: &'a str,
    pub definition: &'a OpsDefinitionSpec,
    pub action: &'a OpsAction,
    pub parameters: &'a Env,
    pub component: &'a Component,
}

/// The Job or Pod of each workload action, by the action's index, for a dry run.
pub fn samples(definition: &OpsDefinitionSpec) -> impl Iterator<Item = (usize, Workload)> {
    definition.actions.iter().enumerate().filter_map(|(i, action)| {
        let mut pod_spec = action.workload.as_ref()?.pod_spec.clone();
        // These are the target pod's at run time.
        let mounts = action.extractor_name().and_then(|name| definition.extractor(name)).map(|it| &it.volume_mounts);
        for mount in mounts.into_iter().flatten() {
            add_volume(&mut pod_spec, serde_json::json!({"name": mount.name, "emptyDir": {}}));
        }
        let kind = crate::api::WorkloadType::Job;
        Some((i, Workload { kind, run: "dry-run".into(), pod_spec, env: Env::default(), backoff_limit: 0 }))
    })
}

fn add_volume(pod_spec: &mut Value, volume: Value) {
    if pod_spec.named("volumes", volume.text("name")).is_none() {
        pod_spec.push("volumes", volume);
    }
}

impl Order<'_> {
    pub async fn work(&self, target_pod: &str) -> Result<Work> {
        let pod = match self.component.pods.iter().find(|pod| pod.name() == target_pod) {
            None if !target_pod.is_empty() => return Err(Error::refusal(&format!("pod {target_pod} is gone"))),
            found => found.unwrap_or(&Value::Null),
        };
        let extractor = self.action.extractor_name().and_then(|name| self.definition.extractor(name));
        let info = self.component_info()?;

        let mut env = self.built_ins(info).await?;
        env.0.extend(variables::extract(self.cluster, pod, extractor.map_or(&[], |it| &it.env)).await?.0);
        let written = to_json(self.action).to_string();
        for (name, _) in self.definition.parameters().filter(|(name, _)| self.action.receives(name)) {
            match self.parameters.0.get(name) {
                Some(value) => drop(env.0.insert(name.clone(), value.clone())),
                // Left as it is, `$(name)` would be a command to a shell.
                None if written.contains(&format!("$({name})")) => _ = env.0.entry(name.clone()).or_default(),
                None => {}
            }
        }

        if let Some(workload) = &self.action.workload {
            return Ok(Work::Workload(self.workload(workload, env, pod, extractor, info).await?));
        }
        if let Some(exec) = &self.action.exec {
            let missing = || Error::refusal(&format!("pod {target_pod} has no container {}", exec.container_name));
            let container = pod::container(pod, &exec.container_name).ok_or_else(missing)?.text("name").into();
            return Ok(Work::Exec(Exec { container, command: exec.command.clone(), env }));
        }
        let modifier =
            self.action.resource_modifier.clone().ok_or_else(|| Error::refusal("the action has no operator"))?;
        let (values, _) = read_env(&env, self.cluster, self.request.namespace()).await?;
        let typed = self
            .definition
            .parameters()
            .filter_map(|(name, schema)| Some((name.clone(), parameters::coerce(schema, values.get(name)?))));
        Ok(Work::Patch(Patch { modifier, typed: typed.collect(), env }))
    }

    fn component_info(&self) -> Result<Option<&ComponentInfo>> {
        let (infos, name) = (&self.definition.component_infos, self.component.definition_name());
        let exact = infos.iter().find(|info| info.component_definition_name == name);
        let found =
            exact.or_else(|| infos.iter().find(|info| text::matches_pattern(&info.component_definition_name, name)));
        if found.is_none() && !infos.is_empty() {
            let known = text::list(infos.iter().map(|info| &info.component_definition_name));
            return Err(Error::refusal(&format!(
                "the definition is for {known}, but the annotation lockstep.dev/component-definition of {} is {name:?}",
                self.component.place.name,
            )));
        }
        Ok(found)
    }

    async fn built_ins(&self, info: Option<&ComponentInfo>) -> Result<Env> {
        let Component { cluster_name, name, workload, place, .. } = self.component;
        let mut env = Env::default();
        env.set("KB_OPS_NAME", self.request.name());
        env.set("KB_OPS_NAMESPACE", self.request.namespace());
        env.set("KB_CLUSTER_NAME", cluster_name);
        env.set("KB_COMP_NAME", name);
        env.set("KB_CLUSTER_COMP_NAME", &place.name);
        env.set("KB_COMP_REPLICAS", pod::replicas(workload));
        env.set("KB_COMP_HEADLESS_SVC_NAME", workload.as_workload().service_name());
        let Some(info) = info else { return Ok(env) };

        env.set("KB_COMP_SERVICE_VERSION", self.component.service_version());
        if !info.account_name.is_empty() {
            let secret = format!("{cluster_name}-{name}-account-{}", info.account_name);
            self.require(Resource::SECRET, &secret).await?;
            env.0.insert("KB_ACCOUNT_USERNAME".into(), Var::secret(&secret, "username"));
            env.0.insert("KB_ACCOUNT_PASSWORD".into(), Var::secret(&secret, "password"));
        }
        if !info.service_name.is_empty() {
            let mut service = None;
            let names = [format!("{cluster_name}-{name}-{}", info.service_name), format!("{cluster_name}-{name}")];
            for candidate in names.iter().chain([&info.service_name]) {
                service = service.or(self.cluster.get(&Resource::SERVICE.at(&place.namespace, candidate)).await?);
            }
            let service = service.ok_or_else(|| Error::refusal(&format!("there is no Service {}", names[0])))?;
            env.set("KB_COMP_SVC_NAME", service.name());
            for port in service.as_service().ports() {
                env.set(
                    &format!("KB_COMP_SVC_PORT_{}", port.text("name").replace('-', "_").to_uppercase()),
                    &port["port"],
                );
            }
        }
        Ok(env)
    }

    async fn require(&self, resource: Resource, name: &str) -> Result<()> {
        let namespace = self.request.namespace();
        let found = self.cluster.get_metadata(&resource.at(namespace, name)).await?;
        found.map(drop).ok_or_else(|| Error::refusal(&format!("namespace {namespace} has no {} {name}", resource.kind)))
    }

    async fn workload(
        &self,
        action: &WorkloadAction,
        env: Env,
        target: &Value,
        extractor: Option<&Extractor>,
        info: Option<&ComponentInfo>,
    ) -> Result<Workload> {
        let mut spec = action.pod_spec.clone();
        let components = self.component.workload.as_workload().pod_spec();
        let accounts =
            [self.service_account, action.pod_spec.text("serviceAccountName"), components.text("serviceAccountName")];
        if let Some(account) = accounts.into_iter().find(|account| !account.is_empty()) {
            self.require(Resource::SERVICE_ACCOUNT, account).await?;
            spec.set("serviceAccountName", account);
        }
        for mount in extractor.iter().flat_map(|extractor| &extractor.volume_mounts) {
            let missing = || Error::refusal(&format!("pod {} has no volume {}", target.name(), mount.name));
            add_volume(&mut spec, target.named("spec.volumes", &mount.name).ok_or_else(missing)?.clone());
            entries_mut(&mut spec, "containers").iter_mut().for_each(|it| it.push("volumeMounts", to_json(mount)));
            spec.set("nodeName", target.as_pod().node());
            if spec["tolerations"].is_null() {
                spec.set("tolerations", target.as_pod().tolerations());
            }
        }
        let version = self.component.service_version();
        let mut mappings = info.iter().flat_map(|info| &info.image_mappings);
        if let Some(mapping) = mappings.find(|mapping| mapping.service_versions.iter().any(|it| it == version)) {
            for list in ["initContainers", "containers"] {
                for container in entries_mut(&mut spec, list) {
                    if let Some(image) = mapping.images.get(container.as_container().name()) {
                        container.set("image", image.as_str());
                    }
                }
            }
        }
        Ok(Workload {
            kind: action.kind,
            run: self.run.into(),
            pod_spec: spec,
            env,
            backoff_limit: action.backoff_limit,
        })
    }
}
