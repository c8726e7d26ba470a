//! The digest in the name of a request that has only a `generateName`.

use super::{OpsRequestSpec, Parameter, RequestType};
use crate::model::Digest;
use serde_json::{Value, json};

/// Covers the definition's name, the target and the parameters as written, in any order and spelling.
/// Changing what it covers would run every user's finished requests again.
pub fn identity(request: &OpsRequestSpec) -> Digest {
    let (definition, targets) = match (request.kind, &request.custom) {
        (RequestType::Custom, Some(custom)) => {
            let target =
                |c: &crate::api::CustomComponent| json!([c.component_name, sorted(c.parameters.iter().map(written))]);
            (custom.ops_definition_name.as_str(), sorted(custom.components.iter().map(target)))
        }
        (RequestType::Custom, None) => ("", Vec::new()),
        (RequestType::Restart, _) => ("/restart", sorted(request.restart.iter().map(|c| json!([c.component_name])))),
        (RequestType::Switchover, _) => {
            let targets =
                request.switchover.iter().map(|c| json!([c.component_name, c.instance_name, c.candidate_name]));
            ("/switchover", sorted(targets))
        }
    };
    Digest::of(&json!([definition, request.cluster_name, targets]))
}

fn written(parameter: &Parameter) -> Value {
    let source = parameter.value_from.as_ref().filter(|_| parameter.value.is_empty());
    let secret = source.and_then(|source| Some(("secret", source.secret_key_ref.as_ref()?)));
    match secret.or_else(|| Some(("configMap", source?.config_map_key_ref.as_ref()?))) {
        Some((kind, source)) => json!([parameter.name, kind, source.name, source.key]),
        None => json!([parameter.name, parameter.value]),
    }
}

fn sorted(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.collect();
    values.sort_by_cached_key(Value::to_string);
    values
}
