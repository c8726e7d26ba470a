//! `run` and `ui`: the engine and the servers, joined up.

use super::args::{Daemon, Global, Source};
use super::declare::declare;
use super::session::Session;
use super::surroundings::Surroundings;
use super::{Exit, Result, Stop, print};
use crate::destination::Resource;
use crate::forge::Forges;
use crate::reconcile::{self, Roster, Serving, Settings};
use crate::source::network::{self, Network};
use crate::source::private;
use crate::web::{Dashboard, Endpoints, Gate, Metrics, tls};
use kube::ResourceExt;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

const DASHBOARD: &str = "127.0.0.1:7575";

/// Returns the address too, which has the real port.
async fn bind(address: impl tokio::net::ToSocketAddrs + std::fmt::Display) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(&address).await;
    let socket = bound.map_err(|error| Stop::failed(format!("cannot listen on {address}: {error}")))?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

async fn listen(address: SocketAddr, routes: axum::Router) -> Result<SocketAddr> {
    let (socket, address) = bind(address).await?;
    tokio::spawn(axum::serve(socket, routes).into_future());
    Ok(address)
}

async fn serve_dashboard(session: &Session, settings: &Settings, flags: &Daemon) -> Result<()> {
    let (socket, address) = match bind(flags.dashboard.map_or(DASHBOARD.into(), |it| it.to_string())).await {
        // Another daemon on this machine has the usual port.
        Err(Stop(_, cause)) if flags.dashboard.is_none() => {
            tracing::info!(cause, "there is no dashboard");
            return Ok(());
        }
        bound => bound?,
    };
    let secret = flags.dashboard_secret.as_ref().map(|name| Resource::SECRET.at(&session.namespace, name));
    let listener = tls::Listener::new(socket, session.cluster.clone(), secret);
    let dashboard = Dashboard {
        here: session.home.clone(),
        namespace: session.namespace.clone(),
        serving: settings.serving.clone(),
        roster: settings.roster.clone(),
        gate: Gate::with_sign_in(session.anonymous()?, listener.identity.clone()),
    };
    tokio::spawn(axum::serve(listener, dashboard.routes()).into_future());
    tracing::info!("the dashboard is at https://{address}/");
    Ok(())
}

pub async fn run(global: &Global, name: Option<String>, source: &Source, flags: Daemon) -> Result<Exit> {
    let network = Arc::new(Network::allowing(flags.tenants.allow_host.clone()));
    let session = &Session::within(global, network.clone()).await?;
    let (stop, cluster, metrics) =
        (on_signal()?, session.cluster.clone(), flags.listen.map(|_| Metrics::new()).transpose()?.map(Arc::new));
    if name.is_none() {
        tokio::spawn(network::keep_ranges_current(network.clone(), cluster.clone()));
    }
    let set = match name.as_ref().filter(|_| source.repo.is_none()) {
        Some(name) => session.find_set(name).await.ok().flatten(),
        None => None,
    };
    let (forges, name) = (Arc::new(Forges::new(network.clone())), name.filter(|_| set.is_none()));
    let serving = match (&set, name.clone()) {
        (Some(set), _) => Serving::Set(set.name_any()),
        (_, Some(name)) => Serving::One(name),
        _ => {
            Serving::All { selector: flags.selector.clone().unwrap_or_default(), namespaces: flags.namespaces.clone() }
        }
    };
    let surroundings = Surroundings::of_daemon(network, forges.clone(), metrics.clone());
    let settings = surroundings.settings(session, serving, &flags.lease);
    if let Some((address, metrics)) = flags.listen.zip(metrics) {
        let address = listen(
            address,
            Endpoints { home: session.home.clone(), settings: settings.clone(), forges, metrics }.routes(),
        )
        .await?;
        tracing::info!("probes, metrics and webhooks are at http://{address}/");
    }
    if !flags.no_dashboard {
        serve_dashboard(session, &settings, &flags).await?;
    }
    stop.run_until_cancelled(declare(session, name.as_deref(), source, |message| tracing::warn!(message)))
        .await
        .transpose()?;
    tracing::info!(namespace = session.namespace, gitsync = name.as_deref().unwrap_or("all"), "serving");
    reconcile::serve(session.home.clone(), settings, stop).await?;
    Ok(Exit::Done)
}

/// Shows every namespace, unless one is named or the user may not list them all.
pub async fn ui(session: &Session, name: Option<String>, has_namespace: bool, port: u16, opens: bool) -> Result<Exit> {
    let (stop, cluster) = (on_signal()?, session.cluster.clone());
    let sees_all = match cluster.list_metadata(&Resource::GIT_SYNC, "", "").await {
        Err(error) if !error.is_refusal() => return Err(error.into()),
        listed => listed.is_ok() && !has_namespace,
    };
    let path = match &name {
        Some(name) if let Some(set) = session.find_set(name).await? => {
            format!("gitsyncsets/{}/{}", session.namespace, set.name_any())
        }
        Some(name) => session.git_sync(name).await.map(|_| format!("gitsyncs/{}/{name}", session.namespace))?,
        None => String::new(),
    };
    let (namespace, token, roster) = (session.namespace.clone(), private::token()?, Arc::<Roster>::default());
    let serving =
        Serving::All { selector: String::new(), namespaces: Vec::from_iter((!sees_all).then(|| namespace.clone())) };
    tokio::spawn(roster.clone().keep_current(cluster.clone(), serving.clone(), namespace.clone()));
    let gate = Gate::with_password(cluster, token.clone());
    let routes = Dashboard { here: session.home.clone(), namespace, serving, roster, gate }.routes();
    // Unlike a cookie, a password in the address is sent to no other port.
    let url =
        format!("http://lockstep:{token}@{}/{path}", listen(SocketAddr::from(([127, 0, 0, 1], port)), routes).await?);
    print::line(format!("The dashboard is at {url}\nPress Ctrl-C to stop."));
    let opened = opens.then(|| open_in_browser(&url));
    if let Some(Err(error)) = &opened {
        print::aside(format!("No browser opened: {error}"));
    }
    stop.cancelled().await;
    Ok(Exit::Done)
}

/// Every user can read a program's arguments, so the browser gets a page that leads on. It lasts as long as the folder.
fn open_in_browser(url: &str) -> std::io::Result<tempfile::TempDir> {
    let folder = private::temporary_folder()?;
    let page = folder.path().join("dashboard.html");
    std::fs::write(&page, format!("<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={url}\">"))?;
    open::that_detached(page).map(|()| folder)
}

pub fn on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(stop)
}
