//! Has Helm download the charts that a chart depends on, from no further than the GitSync may reach.

use super::Failure;
use super::inputs::{Inputs, join};
use crate::model::{Digest, Json};
use crate::source::network::{self, Gateway, Reach};
use crate::source::render::yaml;
use crate::source::tool::Tool;
use serde_json::Value;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

/// How Helm tells of a server that is away or overloaded, as against one that has no such chart.
const OUTAGE: &str = r"(?i): (408|429|5\d\d)\b|status code (408|429|5\d\d)|dial tcp|connection re|timeout|deadline exceeded|\bEOF\b|did not end";

pub async fn fetch(inputs: &Inputs, root: &Path, reach: &Reach) -> Result<(), Failure> {
    for (chart, dependencies) in &inputs.dependents {
        let is_vendored = |dependency: &Value| {
            let start = join(chart, &format!("charts/{}", dependency.text("name"))).unwrap_or_default();
            inputs.files.keys().filter_map(|file| file.strip_prefix(&start)).any(|rest| rest.starts_with(['/', '-']))
        };
        if dependencies.iter().all(is_vendored) {
            continue;
        }
        let (folder, urls) =
            (root.join(chart), dependencies.iter().map(|it| it.text("repository")).collect::<BTreeSet<_>>());
        let download = Download::within(reach, &folder, &urls).await?;
        for url in urls.iter().filter(|url| url.starts_with("http")) {
            download.helm(root, &["repo", "add", "--force-update", &Digest::of_text(url).short(), url]).await?;
        }
        download.helm(root, &["dependency", "build", &folder.to_string_lossy()]).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Download {
    gateway: Option<Gateway>,
    takes_plain_http: bool,
    /// Helm's words may quote a server's.
    is_discreet: bool,
}

fn unreachable(error: io::Error) -> Failure {
    let cause = format!("cannot download the chart's dependencies: {error}");
    if network::is_forbidden(&error) { Failure::Wrong(cause) } else { Failure::Outage(cause) }
}

/// Every repository that Helm may take from a chart's files. It ignores the case of their keys.
fn repositories(folder: &Path) -> Result<BTreeSet<String>, String> {
    fn field<'a>(value: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
        value.as_object().into_iter().flatten().filter(move |(key, _)| key.to_uppercase() == name).map(|it| it.1)
    }
    let mut urls = BTreeSet::new();
    for file in ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"] {
        let bytes = std::fs::read(folder.join(file)).unwrap_or_default();
        for document in yaml::documents::<Value>(&bytes).map_err(|bad| format!("{file}: {}", bad.message))? {
            let dependencies = field(&document.value, "DEPENDENCIES").filter_map(Value::as_array).flatten();
            urls.extend(
                dependencies.flat_map(|it| field(it, "REPOSITORY")).filter_map(Value::as_str).map(String::from),
            );
        }
    }
    Ok(urls)
}

impl Download {
    async fn within(reach: &Reach, folder: &Path, urls: &BTreeSet<&str>) -> Result<Self, Failure> {
        if !reach.is_tenant() {
            return Ok(Self { takes_plain_http: true, ..Self::default() });
        }
        if !repositories(folder)?.iter().all(|url| url.is_empty() || urls.contains(&**url)) {
            return Err(Failure::Wrong(
                "Chart.lock names a repository that Chart.yaml does not; run `helm dependency update`".into(),
            ));
        }
        let remote = urls.iter().filter(|url| !url.is_empty() && !url.starts_with("file://"));
        let unclear = |_| "a dependency's repository is no URL".to_string();
        let remote: Vec<_> = remote.map(|url| reqwest::Url::parse(url).map_err(unclear)).collect::<Result<_, _>>()?;
        let takes_plain_http = remote.iter().any(|url| url.scheme() == "http");
        for host in remote.iter().map(|url| url.host_str().unwrap_or_default()).filter(|host| !reach.trusts(host)) {
            // Helm uses no proxy for loopback, so with plain HTTP open to it, any of its servers could lead it there.
            if takes_plain_http {
                return Err(unreachable(network::forbidden("use plain HTTP for a chart's dependencies", host)));
            }
            reach.resolve(host, 0).await.map_err(unreachable)?;
        }
        Ok(Self { gateway: reach.gateway().map_err(unreachable)?, takes_plain_http, is_discreet: !remote.is_empty() })
    }

    async fn helm(&self, root: &Path, arguments: &[&str]) -> Result<(), Failure> {
        let mut helm = Tool::new("helm", root)?.args(arguments);
        if let Some(gateway) = &self.gateway {
            helm = helm.through(gateway.url());
        }
        if !self.takes_plain_http {
            helm = helm.without_plain_http();
        }
        let Err(mut cause) = helm.run(b"").await else { return Ok(()) };
        if let Some(failure) = self.gateway.as_ref().and_then(Gateway::take_failure) {
            return Err(unreachable(failure));
        }
        let is_outage = regex::Regex::new(OUTAGE).is_ok_and(|outage| outage.is_match(&cause));
        if self.is_discreet {
            tracing::info!(error = cause, "cannot download a tenant's chart");
            cause = "helm cannot download the dependencies of Chart.yaml; the daemon's log has its words".into();
        }
        Err(if is_outage { Failure::Outage(cause) } else { Failure::Wrong(cause) })
    }
}
