//! `ops list` and `ops new`.

use super::args::{Global, NewRequest, Output};
use super::session::Session;
use super::{Exit, Result, Stop, offline, print};
use crate::api::{
    CustomComponent, CustomOps, OpsDefinitionSpec, OpsRequestSpec, Parameter, RequestType, Restart, Switchover,
};
use crate::destination::{Ambient, Resource};
use crate::model::{Json, View, text, to_json};
use crate::plan::check_request_spec;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

async fn listed(session: &Session, resource: &Resource) -> Result<Vec<Value>> {
    match session.cluster.list(resource, &session.namespace, "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

/// `name` if it is required, `[name]` if not, and `[name=default]`.
fn signature(definition: &OpsDefinitionSpec) -> String {
    let required = definition.parameters_schema.as_ref().map_or(&[][..], |schema| schema.schema.list("required"));
    let describe = |(name, schema): (&String, &Value)| match &schema["default"] {
        Value::Null if required.iter().any(|it| it == name) => name.clone(),
        Value::Null => format!("[{name}]"),
        default => format!("[{name}={default}]"),
    };
    definition.parameters().map(describe).collect::<Vec<_>>().join(" ")
}

pub async fn list(session: &Session, output: &Output) -> Result<Exit> {
    let mut definitions = Vec::new();
    for object in listed(session, &Resource::OPS_DEFINITION).await? {
        let spec = OpsDefinitionSpec::deserialize(&object["spec"])?;
        let actions: Vec<_> = spec.actions.iter().map(|action| &action.name).collect();
        let parameters: BTreeMap<_, _> = spec.parameters().collect();
        definitions
            .push((json!({"name": object.name(), "actions": actions, "parameters": parameters}), signature(&spec)));
    }
    let mut requests = listed(session, &Resource::OPS_REQUEST).await?;
    requests.sort_by_key(|request| request.meta().created_at().to_string());
    let describe = |request: &Value| {
        let (status, definition) = (&request["status"], request.at("spec.custom.opsDefinitionName"));
        json!({
            "name": request.name(), "type": request.as_request().kind(), "definition": definition,
            "cluster": request.text("spec.clusterName"), "phase": status["phase"], "progress": status["progress"], "commit": status["commit"],
        })
    };
    let requests: Vec<_> = requests.iter().map(describe).collect();
    if output.is_json() {
        return print::json(
            &json!({"definitions": definitions.iter().map(|(it, _)| it).collect::<Vec<_>>(), "requests": requests}),
        );
    }
    let row = |cells: &[&str]| cells.iter().map(|cell| print::plain(cell)).collect::<Vec<_>>();
    let rows = definitions.iter().map(|(it, signature)| {
        row(&[
            it.text("name"),
            &it.list("actions").iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
            signature,
        ])
    });
    print::table([row(&["DEFINITION", "ACTIONS", "PARAMETERS"])].into_iter().chain(rows).collect());
    print::line("");
    let rows = requests.iter().map(|it| {
        let what = it["definition"].as_str().unwrap_or(it.text("type"));
        row(&[
            it.text("name"),
            what,
            it.text("cluster"),
            it.text("phase"),
            it.text("progress"),
            text::short(it.text("commit")),
        ])
    });
    print::table(
        [row(&["REQUEST", "RUNS", "CLUSTER", "PHASE", "PROGRESS", "COMMIT"])].into_iter().chain(rows).collect(),
    );
    Ok(Exit::Done)
}

/// Looks in the given files, or else in the cluster. Without it, the parameters go unchecked until the commit is planned.
async fn definition(name: &str, new: &NewRequest, global: &Global) -> Result<Option<OpsDefinitionSpec>> {
    if let Some(path) = &new.from {
        let (units, _) = offline::read(std::slice::from_ref(path), &Default::default(), global, "").await?;
        let all: BTreeMap<_, _> = units
            .iter()
            .flat_map(|(_, objects)| objects.values())
            .filter(|it| it.key.is_ours("OpsDefinition"))
            .map(|it| (it.key.name(), it))
            .collect();
        let missing =
            || format!("{} has no OpsDefinition {name}. {}", path.display(), text::suggest(name, all.keys().copied()));
        return all.get(name).map(|object| object.spec()).ok_or_else(|| Stop::failed(missing()));
    }
    let live = async {
        let session = Session::open(global).await.ok()?;
        let object = session.cluster.get(&Resource::OPS_DEFINITION.at(&session.namespace, name)).await.ok()??;
        OpsDefinitionSpec::deserialize(&object["spec"]).ok()
    };
    let found = tokio::time::timeout(std::time::Duration::from_secs(5), live).await.ok().flatten();
    if found.is_none() {
        print::aside(format!(
            "warning: no OpsDefinition {name} in the cluster, so the parameters are not checked; -f names its file"
        ));
    }
    Ok(found)
}

fn spec(new: &NewRequest) -> Result<OpsRequestSpec> {
    let kind = new.kind.unwrap_or_default();
    let mut spec = OpsRequestSpec { cluster_name: new.cluster.clone(), kind, ..OpsRequestSpec::default() };
    let components = new.component.iter().cloned();
    let given = |name: &str| {
        new.set.iter().filter(|(it, _)| it == name).map(|(_, value)| value.clone()).next_back().unwrap_or_default()
    };
    match (kind, &new.definition) {
        (RequestType::Custom, Some(definition)) => {
            let parameters: Vec<_> =
                new.set.iter().cloned().map(|(name, value)| Parameter { name, value, value_from: None }).collect();
            let components = components
                .map(|component_name| CustomComponent { component_name, parameters: parameters.clone() })
                .collect();
            spec.custom =
                Some(CustomOps { ops_definition_name: definition.clone(), components, ..CustomOps::default() });
        }
        (RequestType::Restart, None) if new.set.is_empty() => {
            spec.restart = components.map(|component_name| Restart { component_name }).collect()
        }
        (RequestType::Switchover, None)
            if new.set.iter().all(|(name, _)| name == "instanceName" || name == "candidateName") =>
        {
            let switch = |component_name| Switchover {
                component_name,
                instance_name: given("instanceName"),
                candidate_name: given("candidateName"),
            };
            spec.switchover = components.map(switch).collect();
        }
        (RequestType::Custom, None) => return Err(Stop(Exit::Usage, "name an OpsDefinition".into())),
        (RequestType::Restart, _) => {
            return Err(Stop(Exit::Usage, "a Restart takes no definition and no parameters".into()));
        }
        (RequestType::Switchover, _) => {
            return Err(Stop(
                Exit::Usage,
                "a Switchover takes no definition, and only instanceName and candidateName".into(),
            ));
        }
    }
    Ok(spec)
}

pub async fn new(new: &NewRequest, global: &Global) -> Result<Exit> {
    let spec = spec(new)?;
    let definition = match &new.definition {
        Some(name) => definition(name, new, global).await?,
        None => None,
    };
    let flaws: Vec<_> = check_request_spec(&spec, definition.as_ref())
        .iter()
        .map(|it| format!("{}. {}", it.message, it.hint))
        .collect();
    if !flaws.is_empty() {
        return Err(Stop::failed(flaws.join("\n")));
    }
    let what = new.definition.clone().unwrap_or_else(|| format!("{:?}", spec.kind));
    let when = Ambient::system().now().0.strftime("%Y%m%d-%H%M%S").to_string();
    let name = format!("{}-{when}-{:04x}", text::slug(&what, 40), Ambient::system().random() >> 48);
    let mut request = Resource::OPS_REQUEST.at("", &name).manifest();
    request.set("spec", to_json(&spec));
    print::line(crate::source::render::write_yaml(&request).trim_end());
    Ok(Exit::Done)
}
