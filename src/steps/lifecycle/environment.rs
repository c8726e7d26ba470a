//! The variables of a lifecycle action. One that lockstep cannot supply is an error, never an empty value.

use super::members::Members;
use crate::api::{DefinedVar, LifecycleExec};
use crate::destination::{Error, Resource, Result};
use crate::model::{Json, View, pod, to_json};
use crate::plan::{Env, Part, Var, expand};
use crate::state::Occasion;
use crate::steps::action::variables;
use serde_json::Value;

/// Documented upstream, and there only where the component has what they tell of.
const SOMETIMES: [&str; 7] = [
    "KB_PRIMARY_POD_FQDN",
    "KB_LEADER_POD_NAME",
    "KB_LEADER_POD_FQDN",
    "KB_LEADER_POD_IP",
    "KB_SERVICE_PORT",
    "KB_SERVICE_USER",
    "KB_SERVICE_PASSWORD",
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Whether the action runs code that is not written out in it, and so may read any variable.
fn is_opaque(exec: &LifecycleExec) -> bool {
    let is_shell = exec
        .command
        .first()
        .is_some_and(|program| matches!(program.rsplit('/').next(), Some("sh" | "bash" | "ash" | "dash")));
    let text = [exec.command.join(" "), exec.args.join(" ")].join(" ");
    let is_inline = text.split(' ').any(|word| word.starts_with('-') && word.ends_with('c'));
    let is_script = |word: &str| [".sh", ".bash", ".py", ".pl", ".js"].iter().any(|end| word.ends_with(end));
    !is_shell || !is_inline || text.split(|c: char| c.is_whitespace() || ";'\")".contains(c)).any(is_script)
}

impl Members<'_> {
    fn names(&self) -> (&str, &str) {
        pod::component_of(&self.workload).unwrap_or((self.key.name(), self.key.name()))
    }

    fn account(&self, name: &str, key: &str) -> Var {
        let (cluster, component) = self.names();
        Var::secret(&format!("{cluster}-{component}-account-{name}"), key)
    }

    fn fqdn(&self, pod: &str) -> String {
        format!("{pod}.{}.{}.svc.cluster.local", self.workload.as_workload().service_name(), self.key.namespace())
    }

    fn describe(&self, env: &mut Env, prefix: &str, pod: &str) {
        env.set(&format!("{prefix}_NAME"), pod);
        env.set(&format!("{prefix}_FQDN"), self.fqdn(pod));
        env.set(&format!("{prefix}_IP"), self.pod(pod).map_or("", |pod| pod.as_pod().address()));
    }

    async fn service_port(&self, container: &Value) -> Result<Option<i64>> {
        let service = self
            .cluster
            .get(&Resource::SERVICE.at(self.key.namespace(), self.workload.as_workload().service_name()))
            .await?;
        let port = service.and_then(|service| service.as_service().ports().first()?.int("port"));
        Ok(port.or(container.as_container().ports().first().and_then(|port| port.int("containerPort"))))
    }

    fn built_ins(&self, event: Option<&Occasion>, pod: &Value, port: Option<i64>) -> Env {
        let (mut env, (cluster, component)) = (Env::default(), self.names());
        let own = [
            ("KB_NAMESPACE", self.key.namespace()),
            ("KB_CLUSTER_NAME", cluster),
            ("KB_COMP_NAME", component),
            ("KB_CLUSTER_COMP_NAME", self.key.name()),
        ];
        own.iter().for_each(|(name, value)| env.set(name, value));
        env.set("KB_COMP_REPLICAS", pod::replicas(&self.workload));
        self.describe(&mut env, "KB_POD", pod.name());
        port.iter().for_each(|port| env.set("KB_SERVICE_PORT", port));
        if let Some(account) = self.definition.system_accounts.iter().find(|account| account.init_account) {
            env.set("KB_SERVICE_USER", &account.name);
            env.0.insert("KB_SERVICE_PASSWORD".into(), self.account(&account.name, "password"));
        }
        let Some(event) = event else { return env };
        for (name, path) in [
            ("NAME", "metadata.name"),
            ("IP", "status.podIP"),
            ("HOST_NAME", "spec.nodeName"),
            ("HOST_IP", "status.hostIP"),
        ] {
            let list = self.pods.iter().map(|pod| pod.text(path)).collect::<Vec<_>>().join(",");
            ["KB_CLUSTER_POD", "KB_CLUSTER_COMPONENT_POD"]
                .iter()
                .for_each(|prefix| env.set(&format!("{prefix}_{name}_LIST"), &list));
        }
        let first = pod::ordinals(&self.workload).start;
        let port: String = port.iter().map(|port| format!(":{port}")).collect();
        let members = (first..first.saturating_add(pod::replicas(&self.workload)))
            .map(|i| self.fqdn(&format!("{}-{i}", self.key.name())) + &port);
        env.set("KB_MEMBER_ADDRESSES", members.collect::<Vec<_>>().join(","));
        if let Some(primary) = self.primary() {
            ["KB_PRIMARY_POD", "KB_LEADER_POD"]
                .iter()
                .for_each(|prefix| self.describe(&mut env, prefix, primary.name()));
        }
        self.add_occasion(&mut env, event);
        env
    }

    fn add_occasion(&self, env: &mut Env, event: &Occasion) {
        match event {
            Occasion::PostProvision | Occasion::Reconfigure(_) => {}
            Occasion::Join(pod) => {
                ["KB_JOIN_MEMBER_POD", "KB_NEW_MEMBER_POD"].iter().for_each(|prefix| self.describe(env, prefix, pod))
            }
            Occasion::Leave(pod) => self.describe(env, "KB_LEAVE_MEMBER_POD", pod),
            Occasion::Switchover { from, to } => {
                self.describe(env, "KB_SWITCHOVER_CURRENT", from);
                self.describe(env, "KB_SWITCHOVER_CANDIDATE", to);
                env.set("KB_SWITCHOVER_ROLE", self.pod(from).map_or("", pod::role));
            }
            Occasion::PreTerminate => {
                let component = self.names().1;
                let lists = [
                    ("LIST", component),
                    ("DELETING_LIST", component),
                    ("UNDELETED_LIST", ""),
                    ("IS_SCALING_IN", "false"),
                ];
                lists.iter().for_each(|(name, value)| env.set(&format!("KB_CLUSTER_COMPONENT_{name}"), value));
            }
            Occasion::Account(name) => {
                let account = self.definition.system_accounts.iter().find(|account| account.name == *name);
                let statement =
                    expand(account.map_or("", |account| &account.statement.create), |variable| match variable {
                        "USERNAME" | "KB_ACCOUNT_NAME" => Some(Var::text(name)),
                        "PASSWD" | "KB_ACCOUNT_PASSWORD" => Some(self.account(name, "password")),
                        _ => None,
                    });
                env.set("KB_ACCOUNT_NAME", name);
                env.0.extend([
                    ("KB_ACCOUNT_PASSWORD".into(), self.account(name, "password")),
                    ("KB_ACCOUNT_STATEMENT".into(), statement),
                ]);
                env.0.extend(env.0.get("KB_POD_IP").cloned().map(|ip| ("KB_ACCOUNT_ENDPOINT".into(), ip)));
            }
        }
    }

    /// `None` if it is of a kind that lockstep cannot supply.
    fn defined(&self, var: &DefinedVar, earlier: &Env) -> Option<Var> {
        let credential = &var.value_from["credentialVarRef"];
        let is_own = self.definition.system_accounts.iter().any(|account| account.name == credential.text("name"));
        let key = ["username", "password"].into_iter().find(|key| is_own && !credential[key].is_null());
        let reference =
            var.key_ref("secretKeyRef").map(Part::Secret).or(var.key_ref("configMapKeyRef").map(Part::ConfigMap));
        let value = match (reference, key) {
            (Some(part), _) => Some(Var(vec![part])),
            (None, Some(key)) => Some(self.account(credential.text("name"), key)),
            (None, None) => var.value_from.is_null().then(|| expand(&var.value, |name| earlier.0.get(name).cloned())),
        };
        value.filter(|_| var.expression.is_empty())
    }

    pub(super) async fn environment(
        &self,
        name: &str,
        exec: &LifecycleExec,
        event: Option<&Occasion>,
        pod: &Value,
        container: &Value,
    ) -> Result<Env> {
        let mut written = to_json(exec).to_string().replace("\\n", " ");
        let inherited = variables::environment(self.cluster, pod, container).await?;
        let port = if event.is_some() || is_opaque(exec) || written.contains("KB_SERVICE_PORT") {
            self.service_port(container).await?
        } else {
            None
        };
        let mut env = self.built_ins(event, pod, port);
        env.0.retain(|name, _| !(SOMETIMES.contains(&name.as_str()) && inherited.0.contains_key(name)));
        // What a variable that the action names refers to is needed too.
        for var in self.definition.vars.iter().rev() {
            written +=
                &if words(&written).any(|word| word == var.name) { format!(" {}", var.value) } else { String::new() };
        }
        let is_named = |name: &str| words(&written).any(|word| word == name);
        let is_supplied_otherwise =
            |name: &str| inherited.0.contains_key(name) || exec.env.iter().any(|var| var.text("name") == name);
        let mut known = Env(inherited.0.clone().into_iter().chain(env.0.clone()).collect());
        for var in &self.definition.vars {
            let is_optional =
                var.value_from.as_object().into_iter().flatten().any(|(_, source)| source["optional"] == true);
            match self.defined(var, &known) {
                Some(value) => {
                    [&mut env, &mut known].into_iter().for_each(|env| _ = env.0.insert(var.name.clone(), value.clone()))
                }
                None if is_optional
                    || is_supplied_otherwise(&var.name)
                    || !(is_named(&var.name) || is_opaque(exec)) => {}
                None => {
                    let kind = var
                        .value_from
                        .as_object()
                        .and_then(|source| source.keys().next())
                        .map_or("expression", String::as_str);
                    return Err(Error::refusal(&format!(
                        "{name} needs the variable {}, and lockstep cannot supply its {kind}; give it a value, or set it in the container",
                        var.name,
                    )));
                }
            }
        }
        variables::extend(&mut known, &exec.env, pod, container);
        if let Some(lacking) = SOMETIMES.iter().find(|name| is_named(name) && !known.0.contains_key(**name)) {
            return Err(Error::refusal(&format!(
                "{name} needs the variable {lacking}, and this component has nothing to fill it with"
            )));
        }
        // The container has its own variables already. They are passed only where `$(NAME)` is to be expanded.
        let is_passed =
            |name: &str| exec.env.iter().any(|var| var.text("name") == name) || written.contains(&format!("$({name})"));
        env.0.extend(known.0.into_iter().filter(|(name, _)| is_passed(name)));
        // A missing Secret is an error only for an action that may read it.
        env.0.retain(|name, value| {
            value.literal().is_some() || is_named(name) || is_opaque(exec) || name.starts_with("KB_ACCOUNT_")
        });
        Ok(env)
    }
}
