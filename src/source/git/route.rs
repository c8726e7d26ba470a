//! How libgit2 is led to a remote, so that it goes nowhere that the GitSync may not reach.

use super::url::Endpoint;
use super::{Error, Result};
use crate::source::network::{self, Gateway, Reach};
use git2::ProxyOptions;
use std::io;
use std::net::TcpStream;
use std::time::Duration;
use tokio::runtime::Handle;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How the messages start in which libgit2 and lockstep quote nothing that the remote sent.
const OWN_WORDS: [&str; 9] = [
    "failed to connect to",
    "failed to resolve address",
    "unexpected http status code",
    "authentication failed",
    "its host key",
    "the SSL certificate is invalid",
    "hostname does not match certificate",
    "no answer for",
    "cannot write to",
];

pub struct Route {
    /// As the GitSync has it.
    pub named: String,
    /// For libgit2. It may have an address in place of the name.
    pub url: String,
    /// Whether a redirect may lead to another host.
    pub may_move: bool,
    gateway: Option<Gateway>,
    reach: Reach,
    runtime: Handle,
}

fn unreachable(error: io::Error) -> Error {
    if network::is_forbidden(&error) { Error::Refused(error.to_string()) } else { Error::Away(error.to_string()) }
}

impl Route {
    pub async fn to(url: &str, reach: &Reach) -> Result<Self> {
        let (named, runtime) = (url.into(), Handle::current());
        let mut route = Self { named, url: url.into(), may_move: true, gateway: None, reach: reach.clone(), runtime };
        if !reach.is_tenant() {
            return Ok(route);
        }
        let unclear = "write it as https://host/path, ssh://user@host/path or user@host:path";
        let endpoint = Endpoint::of(url).ok_or_else(|| Error::Refused(unclear.into()))?;
        match endpoint.scheme() {
            "https" => route.gateway = reach.gateway().map_err(unreachable)?,
            _ if reach.trusts(endpoint.host()) => route.may_move = false,
            // libgit2 uses no proxy for this, and a web server needs the name, so nothing could bind it to one address.
            "http" => return Err(unreachable(network::forbidden("fetch over plain HTTP", endpoint.host()))),
            _ => {
                let addresses = reach.resolve(endpoint.host(), 0).await.map_err(unreachable)?;
                let address = addresses.iter().min_by_key(|address| address.is_ipv6());
                route.url = address.map(|address| endpoint.at(address.ip())).unwrap_or_default();
            }
        }
        Ok(route)
    }

    pub fn proxy(&self) -> Result<ProxyOptions<'static>> {
        let mut proxy = ProxyOptions::new();
        match &self.gateway {
            Some(gateway) => proxy.url(gateway.url())?,
            None => proxy.auto(),
        };
        Ok(proxy)
    }

    /// The host that the GitSync names, for the one that libgit2 has connected to.
    pub fn name_of(&self, host: &str) -> String {
        let named = Endpoint::of(&self.named).filter(|_| self.url != self.named);
        named.as_ref().map_or(host, |it| it.host().trim_matches(['[', ']'])).into()
    }

    /// Another connection to the HTTPS server that libgit2 has connected to. It blocks.
    pub fn connect(&self, host: &str) -> io::Result<TcpStream> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        let port =
            Endpoint::of(&self.url).filter(|it| it.scheme() == "https" && it.host() == host).and_then(|it| it.port());
        let connect =
            async { tokio::time::timeout(CONNECT_TIMEOUT, self.reach.tunnel(&host, port.unwrap_or(443))).await };
        let stream = self.runtime.block_on(connect)??.into_std()?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        Ok(stream)
    }

    /// An exchange's failure, as the GitSync may be told it.
    pub fn explain(&self, error: Error) -> Error {
        if let Some(failure) = self.gateway.as_ref().and_then(Gateway::take_failure) {
            return unreachable(failure);
        }
        let shown = |message: String, instead: &str| {
            if !self.reach.is_tenant() || OWN_WORDS.iter().any(|start| message.starts_with(start)) {
                return message;
            }
            tracing::info!(repo = super::redact(&self.named), error = message, "a tenant's remote failed");
            format!("{instead}; the daemon's log has its words")
        };
        match error {
            Error::Away(message) => Error::Away(shown(message, "the exchange with the remote failed")),
            Error::Refused(message) => Error::Refused(shown(message, "the remote refuses, or has no such repository")),
            Error::Damaged(message) => Error::Damaged(shown(message, "what the remote sent is not whole")),
        }
    }
}
