//! Reads a cluster's Secret. No error quotes it.

use crate::model::Json;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const KEYS: [&str; 3] = ["kubeconfig", "value", "value.yaml"];
pub const ALLOWING_FLAG: &str = "--allow-kubeconfig-programs";

/// Argo CD keeps the server apart from the credentials, which it spells as client-go's `rest.Config` does.
fn of_argo(server: &str, config: &str) -> Result<Kubeconfig, String> {
    let config: Value = serde_json::from_str(config).map_err(|_| "its key config is not JSON")?;
    if !config["awsAuthConfig"].is_null() {
        return Err("lockstep does not support awsAuthConfig; use execProviderConfig or a token".into());
    }
    let (tls, program) = (&config["tlsClientConfig"], &config["execProviderConfig"]);
    let variables = program["env"].as_object().into_iter().flatten();
    let variables: Vec<_> = variables.map(|(name, value)| json!({"name": name, "value": value})).collect();
    let exec = json!({"apiVersion": program["apiVersion"], "command": program["command"], "args": program["args"], "env": variables});
    let given = |value: &Value| Some(value.clone()).filter(|it| *it != "");
    let cluster = json!({
        "server": server, "certificate-authority-data": given(&tls["caData"]), "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": given(&tls["serverName"]), "proxy-url": given(&config["proxyUrl"]),
    });
    let user = json!({
        "token": given(&config["bearerToken"]), "username": given(&config["username"]), "password": given(&config["password"]),
        "client-certificate-data": given(&tls["certData"]), "client-key-data": given(&tls["keyData"]),
        "exec": (!program.text("command").is_empty()).then_some(exec),
    });
    let whole = json!({
        "clusters": [{"name": "it", "cluster": cluster}], "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    });
    serde_json::from_value(whole).map_err(|_| "its key config is not as Argo CD has it".into())
}

fn parse(values: &BTreeMap<String, String>, key: Option<&str>) -> Result<Kubeconfig, String> {
    let keys = key.as_ref().map_or(&KEYS[..], std::slice::from_ref);
    match (keys.iter().find_map(|key| values.get_key_value(*key)), values.get("server").filter(|_| key.is_none())) {
        (Some((key, text)), _) => Kubeconfig::from_yaml(text).map_err(|_| format!("its key {key} holds no kubeconfig")),
        (None, Some(server)) => of_argo(server.trim(), values.get("config").map_or("{}", String::as_str)),
        (None, None) => Err(format!("it has no key {}", keys.join(" or "))),
    }
}

/// The field through which the context would run a program or read a file of this machine.
fn local_field(file: &Kubeconfig, context: &kube::config::Context) -> Option<&'static str> {
    let clusters = file.clusters.iter().filter(|it| it.name == context.cluster).filter_map(|it| it.cluster.as_ref());
    let users = file.auth_infos.iter().filter(|it| Some(&it.name) == context.user.as_ref());
    let of_users = users.filter_map(|it| it.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let of_clusters = clusters.map(|it| ("certificate-authority", it.certificate_authority.is_some()));
    of_users.chain(of_clusters).find(|(_, is_set)| *is_set).map(|(field, _)| field)
}

pub async fn read(
    values: &BTreeMap<String, String>,
    key: Option<&str>,
    allows_programs: bool,
) -> Result<kube::Config, String> {
    let mut file = parse(values, key)?;
    let chosen = file.current_context.clone().filter(|it| !it.is_empty());
    let is_only = file.contexts.len() == 1;
    file.contexts.retain(|it| chosen.as_ref().map_or(is_only, |name| it.name == *name));
    file.contexts.truncate(1);
    let Some((name, context)) = file.contexts.first().and_then(|it| Some((&it.name, it.context.as_ref()?))) else {
        return Err("its kubeconfig names no current-context that it has".into());
    };
    if let Some(field) = local_field(&file, context).filter(|_| !allows_programs) {
        return Err(format!(
            "its kubeconfig has {field}, which would run a program or read a file; put the credentials into it. \
             {ALLOWING_FLAG} allows that in the daemon's own namespace"
        ));
    }
    let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
    let config = kube::Config::from_custom_kubeconfig(file, &options).await;
    config.map_err(|_| "its kubeconfig lacks a server, or has a certificate that cannot be read".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(key: &str, cluster: &str, user: &str) -> BTreeMap<String, String> {
        let text = format!(
            "clusters: [{{name: c, cluster: {{server: 'https://a.example.com', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}, {{name: other, user: {{tokenFile: /a}}}}]\n\
             contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n"
        );
        [(key.into(), text)].into()
    }

    #[tokio::test]
    async fn each_key_is_found_however_its_file_was_saved() {
        for key in KEYS {
            let clean = secret(key, "", "token: hunter2");
            let saved = [(key.into(), format!("\u{feff}{}", clean[key].replace('\n', "\r\n")))].into();
            for values in [clean, saved] {
                assert_eq!(read(&values, None, false).await.unwrap().cluster_url, "https://a.example.com/");
            }
        }
        let error = read(&secret("config.yaml", "", ""), None, false).await.err();
        assert_eq!(error.unwrap(), "it has no key kubeconfig or value or value.yaml");
        assert!(read(&secret("config.yaml", "", ""), Some("config.yaml"), false).await.is_ok());
    }

    #[tokio::test]
    async fn no_program_is_run_and_no_file_is_read_or_quoted() {
        for (cluster, user, field) in [
            ("", "exec: {command: sh}", "exec"),
            ("", "auth-provider: {name: gcp}", "auth-provider"),
            ("", "tokenFile: /token", "tokenFile"),
            ("", "client-certificate: /a", "client-certificate"),
            ("", "client-key: /a", "client-key"),
            ("certificate-authority: /a", "", "certificate-authority"),
        ] {
            let error = read(&secret("value", cluster, user), None, false).await.err().unwrap();
            assert!(error.contains(&format!("has {field},")), "{error}");
        }
        let argo =
            |config: &str| [("server", "https://a.example.com"), ("config", config)].map(|(k, v)| (k.into(), v.into()));
        let error = read(&argo(r#"{"execProviderConfig": {"command": "sh"}}"#).into(), None, false).await.err();
        assert!(error.unwrap().contains("has exec,"));
        assert!(
            read(&argo(r#"{"bearerToken": "a", "tlsClientConfig": {"caData": ""}}"#).into(), None, false).await.is_ok()
        );
        let error = read(&secret("value", "", "token: [hunter2"), None, false).await.err();
        assert_eq!(error.unwrap(), "its key value holds no kubeconfig");
    }
}
