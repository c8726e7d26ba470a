//! A proxy on loopback that connects only where a [`Reach`] allows. A client that uses it cannot be led elsewhere by a
//! redirect or by DNS, whichever library or program it is.

use super::{Hop, Reach};
use crate::source::private;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use parking_lot::Mutex as Locked;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const MAX_HEAD_BYTES: usize = 64 << 10;
const CHALLENGE: &str = "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"lockstep\"";

/// It closes, with all its connections, when it is dropped.
pub struct Gateway {
    url: String,
    rules: Arc<Rules>,
    _serving: AbortOnDropHandle<()>,
}

struct Rules {
    reach: Reach,
    /// Keeps this machine's other users out.
    authorization: String,
    failure: Locked<Option<io::Error>>,
}

impl Gateway {
    pub(super) fn open(reach: Reach) -> io::Result<Self> {
        let (listener, user) =
            (std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, format!("lockstep:{}", private::token()?));
        listener.set_nonblocking(true)?;
        let (url, listener) = (format!("http://{user}@{}", listener.local_addr()?), TcpListener::from_std(listener)?);
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(user));
        let rules = Arc::new(Rules { reach, authorization, failure: Locked::default() });
        Ok(Self { url, _serving: AbortOnDropHandle::new(tokio::spawn(serve(listener, rules.clone()))), rules })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Why it last could not connect. Its client saw only that the proxy failed.
    pub fn take_failure(&self) -> Option<io::Error> {
        self.rules.failure.lock().take()
    }
}

async fn serve(listener: TcpListener, rules: Arc<Rules>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(relay(client, rules.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

/// Reads no byte of what follows the headers.
pub(super) async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}

async fn decline(mut client: TcpStream, status: &str) -> io::Result<()> {
    client.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").as_bytes()).await
}

async fn relay(mut client: TcpStream, rules: Arc<Rules>) -> io::Result<()> {
    let (head, mut headers) = (read_head(&mut client).await?, [httparse::EMPTY_HEADER; 64]);
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let given = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"));
    if given.is_none_or(|given| given.value != rules.authorization.as_bytes()) {
        return decline(client, CHALLENGE).await;
    }
    let uri: Uri = request.path.unwrap_or_default().parse().map_err(io::Error::other)?;
    let is_tunnel = request.method == Some("CONNECT");
    let connected = match is_tunnel {
        true => rules.reach.tunnel(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(443)).await,
        false => forward(&rules.reach, &uri, &request).await,
    };
    let mut server = match connected {
        Ok(server) => server,
        Err(error) => {
            *rules.failure.lock() = Some(error);
            return decline(client, "502 Bad Gateway").await;
        }
    };
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Sends the head of a plain HTTP request on. Each gets a connection of its own, since the next may be for another host.
async fn forward(reach: &Reach, uri: &Uri, request: &httparse::Request<'_, '_>) -> io::Result<TcpStream> {
    let (mut server, target, more) =
        match reach.dial("http", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80)).await? {
            Hop::Host(server) => (server, uri.path_and_query().map_or("/".into(), ToString::to_string), String::new()),
            Hop::Proxy(server, header) => (server, uri.to_string(), header),
        };
    let method = request.method.unwrap_or_default();
    let mut head = format!("{method} {target} HTTP/1.1\r\nConnection: close\r\n{more}").into_bytes();
    let is_for_proxy =
        |name: &str| ["connection", "proxy-connection", "proxy-authorization"].contains(&&*name.to_lowercase());
    for header in request.headers.iter().filter(|header| !is_for_proxy(header.name)) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    server.write_all(&head).await?;
    Ok(server)
}
