//! A repository that is an `index.yaml` and archives on a web server.

use super::server::Server;
use crate::model::{range, text};
use crate::source::failure::Failure;
use reqwest::Url;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Option<Vec<Entry>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    version: String,
    urls: Option<Vec<String>>,
}

/// The version that a range comes to, and where its archive is.
pub async fn find(server: &Server, repo: &Url, chart: &str, wanted: &str) -> Result<(String, Url), Failure> {
    let mut place = repo.clone();
    place.set_path(&format!("{}/index.yaml", repo.path().trim_end_matches('/')));
    let bytes = server.download(place.clone()).await?;
    // A proxy's or a portal's page is no verdict on the commit.
    let index: Index =
        serde_yaml::from_slice(&bytes).map_err(|_| Failure::Outage("its index.yaml cannot be read".into()))?;
    let Some(entries) = index.entries.get(chart).and_then(Option::as_ref) else {
        return Err(format!(
            "it has no such chart. {}",
            text::suggest(chart, index.entries.keys().map(String::as_str))
        )
        .into());
    };
    let version = range::best(wanted, entries.iter().map(|it| &*it.version));
    let entry = entries.iter().find(|it| Some(&*it.version) == version).ok_or(format!("it has no version {wanted}"))?;
    let url = entry.urls.iter().flatten().find_map(|url| place.join(url).ok());
    Ok((entry.version.clone(), url.ok_or(format!("its index has no address for version {}", entry.version))?))
}
