//! Requests to a chart's repository or registry. No error quotes the server.

use crate::source::failure::Failure;
use crate::source::git::{Credentials, redact};
use crate::source::network::{self, Client, Reach};
use reqwest::{RequestBuilder, Response, Url};
use std::time::Duration;

/// Helm's own limit for a chart. The largest indexes are a third of it.
pub const MAX_BYTES: usize = 100 << 20;

pub struct Server {
    client: Client,
    /// The credentials go to this one's host alone.
    home: Url,
    pub credentials: Credentials,
}

pub fn parse(url: &str) -> Result<Url, Failure> {
    let parsed = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
    Ok(parsed.ok_or_else(|| format!("{} is no http://, https:// or oci:// URL", redact(url)))?)
}

impl Server {
    pub async fn at(home: Url, credentials: Credentials, reach: &Reach) -> Result<Self, Failure> {
        let unreachable = |error: std::io::Error| match network::is_forbidden(&error) {
            true => Failure::Wrong(error.to_string()),
            false => Failure::Outage(error.to_string()),
        };
        if let Some(host) = home.host_str().filter(|host| !reach.trusts(host)) {
            reach.resolve(host, 0).await.map_err(unreachable)?;
        }
        let mut builder = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(30))
            .timeout(Duration::from_secs(180))
            .user_agent("lockstep");
        let roots = reqwest::Certificate::from_pem_bundle(credentials.ca.as_deref().unwrap_or_default().as_bytes());
        for root in roots.map_err(|_| "its ca.crt holds no certificate".to_string())? {
            builder = builder.add_root_certificate(root);
        }
        Ok(Self { client: Client::new(reach, builder).map_err(unreachable)?, home, credentials })
    }

    pub fn request(&self, url: Url) -> RequestBuilder {
        self.client.http.get(url)
    }

    pub fn logged_in(&self, request: RequestBuilder) -> RequestBuilder {
        let Credentials { username, password, .. } = &self.credentials;
        match password {
            Some(_) => request.basic_auth(username.as_deref().unwrap_or_default(), password.as_deref()),
            None => request,
        }
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        self.client.send(request).await.map_err(Failure::Outage)
    }

    pub async fn download(&self, url: Url) -> Result<Vec<u8>, Failure> {
        let is_home = url.origin() == self.home.origin();
        let request = self.request(url);
        body(self.send(if is_home { self.logged_in(request) } else { request }).await?).await
    }
}

pub async fn body(mut response: Response) -> Result<Vec<u8>, Failure> {
    match response.status().as_u16() {
        200..300 => {}
        code @ (408 | 429 | 500..) => return Err(Failure::Outage(format!("it answers {code}"))),
        code @ (401 | 403) => return Err(format!("it answers {code}; see to its credentials").into()),
        code => return Err(format!("it answers {code}").into()),
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Failure::Outage(network::cause(&error)))? {
        bytes.extend(chunk);
        if bytes.len() > MAX_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20).into());
        }
    }
    Ok(bytes)
}
