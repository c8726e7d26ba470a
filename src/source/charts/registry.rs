//! A chart in an OCI registry.

use super::archive::digest_of;
use super::server::{Server, body, parse};
use crate::model::{Json, range};
use crate::source::failure::Failure;
use reqwest::header::{ACCEPT, LINK, WWW_AUTHENTICATE};
use reqwest::{Response, Url};
use serde_json::Value;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const MOST_PAGES: usize = 200;

pub struct Registry {
    server: Server,
    /// It ends in `/v2/NAME/`.
    base: Url,
    token: Option<String>,
}

/// Where the API has a repository that is written as `oci://host/name`.
pub fn base_of(repository: &str, is_plain_http: bool) -> Result<Url, Failure> {
    let (host, name) = repository.trim_start_matches("oci://").split_once('/').unwrap_or_default();
    let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
    let is_local = ["localhost", "127.0.0.1"].contains(&host.split(':').next().unwrap_or_default());
    parse(&format!("{}://{host}/v2/{name}/", if is_plain_http || is_local { "http" } else { "https" }))
}

fn json(bytes: &[u8]) -> Result<Value, Failure> {
    serde_json::from_slice(bytes).map_err(|_| Failure::Outage("its answer cannot be read".into()))
}

fn header(response: &Response, name: reqwest::header::HeaderName) -> &str {
    response.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
}

impl Registry {
    pub fn new(server: Server, base: Url) -> Self {
        Self { server, base, token: None }
    }

    async fn get(&mut self, path: &str) -> Result<Response, Failure> {
        let url = self.base.join(path).ok().filter(|it| it.origin() == self.base.origin());
        let url = url.ok_or("it leads to another host".to_string())?;
        let request = |registry: &Self| {
            let request = registry.server.request(url.clone()).header(ACCEPT, MANIFEST);
            match &registry.token {
                Some(token) => request.bearer_auth(token),
                None => registry.server.logged_in(request),
            }
        };
        let response = self.server.send(request(self)).await?;
        let Some(challenge) =
            header(&response, WWW_AUTHENTICATE).strip_prefix("Bearer ").filter(|_| response.status() == 401)
        else {
            return Ok(response);
        };
        let field = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let mut realm =
            parse(field("realm").unwrap_or_default()).map_err(|_| "it names no server for tokens".to_string())?;
        realm.query_pairs_mut().extend_pairs(["service", "scope"].iter().filter_map(|it| Some((it, field(it)?))));
        let granted = json(&body(self.server.send(self.server.logged_in(self.server.request(realm))).await?).await?)?;
        self.token = ["token", "access_token"].iter().find_map(|it| granted[it].as_str()).map(Into::into);
        self.server.send(request(self)).await
    }

    /// A tag cannot have a `+`, so Helm writes `_` for it.
    async fn versions(&mut self) -> Result<Vec<String>, Failure> {
        let (mut versions, mut next) = (Vec::new(), Some("tags/list".to_string()));
        for _ in 0..MOST_PAGES {
            let Some(page) = next else { return Ok(versions) };
            let response = self.get(&page).await?;
            next = header(&response, LINK).strip_prefix('<').and_then(|it| it.split_once('>')).map(|it| it.0.into());
            versions.extend(
                json(&body(response).await?)?.list("tags").iter().filter_map(|it| Some(it.as_str()?.replace('_', "+"))),
            );
        }
        Err("it has too many tags; name one version".to_string().into())
    }

    /// The version, the digest of its manifest, and its archive.
    pub async fn pull(&mut self, wanted: &str) -> Result<(String, String, Vec<u8>), Failure> {
        let is_range = wanted.is_empty()
            || wanted.contains([' ', '*', '^', '~', '<', '>', '=', '|', ','])
            || wanted.ends_with(".x");
        let version = match wanted.rsplit('@').next().filter(|it| it.starts_with("sha256:")) {
            Some(digest) => digest.into(),
            None if is_range || (range::version(wanted).is_some() && !range::is_exact(wanted)) => {
                let all = self.versions().await?;
                range::best(wanted, all.iter().map(String::as_str)).ok_or(format!("it has no version {wanted}"))?.into()
            }
            None => wanted.to_string(),
        };
        let response = self.get(&format!("manifests/{}", version.replace(['+', '/'], "_"))).await?;
        if response.status() == 404 {
            return Err(format!("it has no version {version}").into());
        }
        let bytes = body(response).await?;
        let (manifest, digest) = (json(&bytes)?, digest_of(&bytes));
        let layers = manifest.list("layers");
        let layer = layers.iter().find(|it| it["mediaType"] == CHART_LAYER).or(layers.first());
        let layer = layer.ok_or(format!("version {version} holds no chart"))?.text("digest");
        let archive = body(self.get(&format!("blobs/{layer}")).await?).await?;
        if digest_of(&archive) != layer || (version.starts_with("sha256:") && version != digest) {
            return Err(Failure::Outage("what it sent does not have its digest".into()));
        }
        Ok((version, digest, archive))
    }
}
