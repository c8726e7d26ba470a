//! Where a GitSync's connections may go. A tenant must not use the daemon to reach what only the daemon can.

mod address;
mod client;
mod gateway;
mod ranges;

pub use address::Allowed;
pub use client::{Client, cause};
pub use gateway::Gateway;
pub use ranges::keep_ranges_current;

use crate::destination::{Passage, Permissions};
use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use parking_lot::Mutex as Locked;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

/// What a process knows of the network that it is in.
#[derive(Default)]
pub struct Network {
    allowed: Vec<Allowed>,
    /// The cluster's own addresses, which need not be private ones.
    cluster: Locked<Vec<IpNet>>,
}

#[derive(Clone)]
pub enum Reach {
    Anywhere,
    /// Public addresses, and what the daemon's operator allows.
    Tenant(Arc<Network>),
}

/// An open connection on the way to a host.
enum Hop {
    Host(TcpStream),
    /// To this machine's proxy, with the header line that it asks for, if any.
    Proxy(TcpStream, String),
}

impl Network {
    pub fn allowing(allowed: Vec<Allowed>) -> Self {
        Self { allowed, ..Self::default() }
    }
}

impl Passage for Gateway {
    fn url(&self) -> &str {
        self.url()
    }

    fn take_failure(&self) -> Option<String> {
        self.take_failure().map(|it| it.to_string())
    }
}

pub fn permissions(network: Arc<Network>, allows_programs: bool) -> Permissions {
    let open = move || Ok(Box::new(Gateway::open(Reach::Tenant(network.clone()))?) as _);
    Permissions { allows_programs, open_passage: Some(Box::new(open)) }
}

/// Whether the error is the guard's, which waiting does not end.
pub fn is_forbidden(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

pub fn forbidden(what: &str, host: &str) -> io::Error {
    let message = format!("a tenant may not {what}; the daemon's operator can allow that with --allow-host {host}");
    io::Error::new(ErrorKind::PermissionDenied, message)
}

impl Default for Reach {
    fn default() -> Self {
        Self::Tenant(Arc::default())
    }
}

impl Reach {
    /// A tenant is told what went wrong, but never in the other side's words.
    pub fn is_tenant(&self) -> bool {
        matches!(self, Self::Tenant(_))
    }

    /// Whether the host may be reached whatever DNS says of it.
    pub fn trusts(&self, host: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Tenant(network) => network.allowed.iter().any(|allowed| allowed.names(host)),
        }
    }

    /// The host's addresses that may be reached. Connect to these and not to the name, whose next answer may differ.
    pub async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = tokio::net::lookup_host((address::unbracketed(host), port)).await?.collect();
        if let Self::Tenant(network) = self {
            let cluster = network.cluster.lock();
            addresses.retain(|it| address::may_reach(host, it.ip(), &network.allowed, &cluster));
        }
        match addresses.is_empty() {
            true => Err(forbidden(&format!("reach {host}, which is no public address"), host)),
            false => Ok(addresses),
        }
    }

    async fn dial(&self, scheme: &str, host: &str, port: u16) -> io::Result<Hop> {
        let uri = format!("{scheme}://{host}:{port}").parse().map_err(io::Error::other)?;
        let Some(proxy) = Matcher::from_env().intercept(&uri) else {
            return Ok(Hop::Host(TcpStream::connect(&*self.resolve(host, port).await?).await?));
        };
        if !self.trusts(host) {
            self.resolve(host, port).await?;
        }
        let place =
            (address::unbracketed(proxy.uri().host().unwrap_or_default()), proxy.uri().port_u16().unwrap_or(80));
        let credentials = proxy.basic_auth().and_then(|it| it.to_str().ok());
        let header = credentials.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
        Ok(Hop::Proxy(TcpStream::connect(place).await?, header))
    }

    /// A connection for TLS, through this machine's proxy if it has one.
    pub async fn tunnel(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let (mut stream, header) = match self.dial("https", host, port).await? {
            Hop::Host(stream) => return Ok(stream),
            Hop::Proxy(stream, header) => (stream, header),
        };
        let request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{header}\r\n");
        stream.write_all(request.as_bytes()).await?;
        match gateway::read_head(&mut stream).await?.split(|byte| *byte == b' ').nth(1) {
            Some(b"200") => Ok(stream),
            _ => Err(io::Error::other("the proxy refuses the connection")),
        }
    }

    /// The proxy that an HTTP client must use, if it is a tenant's.
    pub fn gateway(&self) -> io::Result<Option<Gateway>> {
        self.is_tenant().then(|| Gateway::open(self.clone())).transpose()
    }
}
