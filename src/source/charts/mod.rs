//! Fetches packed charts, once each, and keeps them by their digests.

mod archive;
mod index;
mod registry;
mod server;

pub use archive::unpack;

use super::failure::Failure;
use super::git::{Credentials, redact};
use super::network::Reach;
use super::private;
use crate::api::foreign::Packed;
use crate::api::foreign::project::normal_url;
use crate::model::{Digest, Resolved, range};
use archive::digest_of;
use registry::Registry;
use serde_json::json;
use server::Server;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct Library {
    pub reach: Reach,
    pub cache: PathBuf,
    /// What the ledger has on record. It stands in for a new look at the repository.
    pub known: Vec<Resolved>,
    /// Each for the URLs that begin so.
    pub logins: Vec<(String, Credentials)>,
    /// Tells GitSyncs apart that may not have the same charts.
    pub tenant: String,
}

/// The entry for a URL, among those that are each for the URLs that begin with theirs.
pub fn login_for<'a, T>(logins: &'a [(String, T)], url: &str) -> Option<&'a T> {
    let is_for = |(start, _): &&(String, T)| crate::model::is_within(&normal_url(url), &normal_url(start));
    logins
        .iter()
        .filter(is_for)
        .filter(|(start, _)| !start.is_empty())
        .max_by_key(|(start, _)| start.len())
        .map(|it| &it.1)
}

/// A file that a kustomization names by its URL.
pub async fn download(url: &str, reach: &Reach) -> Result<Vec<u8>, Failure> {
    let url = server::parse(url)?;
    Server::at(url.clone(), Credentials::default(), reach).await?.download(url).await
}

/// A cache that cannot be written only costs another download.
fn keep(folder: &Path, name: &str, bytes: &[u8]) -> std::io::Result<()> {
    private::folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(folder.join(name)).map(drop).map_err(Into::into)
}

fn note_of(version: &str) -> String {
    format!("{}.json", Digest::of_text(version))
}

/// What a version came to when it was fetched.
fn noted(folder: &Path, version: &str) -> Option<Resolved> {
    serde_json::from_slice(&std::fs::read(folder.join(note_of(version))).ok()?).ok()
}

fn kept(folder: &Path, resolved: Resolved) -> Option<(Resolved, Vec<u8>)> {
    let archive = std::fs::read(folder.join(&resolved.digest)).ok()?;
    (digest_of(&archive) == resolved.digest).then_some((resolved, archive))
}

impl Library {
    /// `asked` stands for the object that wants it.
    pub async fn fetch(&self, packed: &Packed, asked: Digest) -> Result<(Resolved, Vec<u8>), Failure> {
        let whole = format!("{}/{}", packed.repo.trim_end_matches('/'), packed.chart);
        let whole = whole.trim_end_matches('/');
        let chart = redact(whole);
        let folder = self.cache.join("charts").join(Digest::of(&json!([self.tenant, whole])).to_string());
        let known = self.known.iter().find(|it| it.asked == asked && it.chart == chart).cloned();
        let is_fixed = range::is_exact(&packed.version) || packed.version.contains("sha256:");
        let noted = || noted(&folder, &packed.version).filter(|_| is_fixed);
        if let Some((resolved, archive)) = known.clone().or_else(noted).and_then(|it| kept(&folder, it)) {
            return Ok((Resolved { asked, ..resolved }, archive));
        }
        let wanted = known
            .as_ref()
            .map_or(&packed.version, |it| if it.manifest.is_empty() { &it.version } else { &it.manifest });
        let pulled = self.pull(packed, whole, wanted, &folder).await;
        let (version, manifest, archive) = pulled.map_err(|it| it.about(format!("cannot fetch the chart {chart}")))?;
        let digest = digest_of(&archive);
        let resolved = known.unwrap_or(Resolved { asked, chart, version, digest: digest.clone(), manifest });
        if resolved.digest != digest {
            let Resolved { chart, version, digest, .. } = resolved;
            return Err(format!(
                "{chart} {version} is no longer the chart that is on record, {digest}; name a version anew"
            )
            .into());
        }
        drop(keep(&folder, &digest, &archive).and_then(|()| {
            keep(
                &folder,
                &note_of(if is_fixed { &packed.version } else { &resolved.version }),
                json!(resolved).to_string().as_bytes(),
            )
        }));
        Ok((resolved, archive))
    }

    async fn pull(
        &self,
        packed: &Packed,
        whole: &str,
        wanted: &str,
        folder: &Path,
    ) -> Result<(String, String, Vec<u8>), Failure> {
        let (url, version) = match whole.starts_with("oci://") {
            true => (whole.to_string(), wanted.to_string()),
            false => {
                let repo = server::parse(&packed.repo)?;
                let server = self.server(repo.clone(), whole).await?;
                let (version, url) = index::find(&server, &repo, &packed.chart, wanted).await?;
                if let Some((_, archive)) = noted(folder, &version).and_then(|it| kept(folder, it)) {
                    return Ok((version, String::new(), archive));
                }
                if url.scheme() != "oci" {
                    return Ok((version, String::new(), server.download(url).await?));
                }
                // An index may point into a registry.
                let name =
                    url.as_str().rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(url.as_str(), |it| it.0);
                (name.into(), version)
            }
        };
        let base = registry::base_of(&url, packed.is_plain_http)?;
        let (version, manifest, archive) =
            Registry::new(self.server(base.clone(), &url).await?, base).pull(&version).await?;
        Ok((version, if url == whole { manifest } else { String::new() }, archive))
    }

    async fn server(&self, home: reqwest::Url, url: &str) -> Result<Server, Failure> {
        Server::at(home, login_for(&self.logins, url).cloned().unwrap_or_default(), &self.reach).await
    }
}
