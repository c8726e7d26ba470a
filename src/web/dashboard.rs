//! The read-only dashboard's server: who may see it, what each page is read from, and the stream that keeps a page current.

use super::pages;
use crate::api::{GitSync, GitSyncSet, SET_LABEL};
use crate::destination::{self, Destination, Home, Lease, Resource, Trigger};
use crate::ledger::Stored;
use crate::prepare;
use crate::reconcile::Serving;
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, Uri, header};
use kube::ResourceExt;
use maud::Markup;
use openssl::memcmp;
use openssl::sha::sha256;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const RECORDS_A_PAGE: u64 = 25;

pub struct Dashboard {
    pub here: Home,
    /// Empty for all.
    pub namespace: String,
    pub serving: Serving,
    /// The daemon's namespace, if a daemon serves this: objects are then read with each GitSync's rights, and not the viewer's.
    pub home: Option<String>,
    pub token: String,
}

#[derive(Clone, Copy, Deserialize)]
struct Paging {
    page: Option<u32>,
}

struct Problem(StatusCode, String);

impl From<destination::Error> for Problem {
    fn from(error: destination::Error) -> Self {
        Self(
            error.code().and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::BAD_GATEWAY),
            error.to_string(),
        )
    }
}

fn not_found(what: &str) -> Problem {
    Problem(StatusCode::NOT_FOUND, format!("There is no such {what}."))
}

impl Dashboard {
    pub fn routes(self) -> Router {
        let (own, asset) = (Arc::new(self), |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text)));
        Router::new()
            .route("/style.css", asset("text/css", include_str!("assets/style.css")))
            .route("/live.js", asset("text/javascript", include_str!("assets/live.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .fallback(get(page))
            .layer(middleware::from_fn_with_state(own.clone(), guard))
            .with_state(own)
    }

    /// The token is a bearer's, or the password of any user name.
    fn admits(&self, headers: &HeaderMap) -> bool {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let given = match header(header::AUTHORIZATION).split_once(' ') {
            Some(("Basic", pair)) => BASE64_STANDARD
                .decode(pair)
                .ok()
                .and_then(|pair| Some(String::from_utf8(pair).ok()?.split_once(':')?.1.into())),
            Some(("Bearer", given)) => Some(given.to_string()),
            _ => None,
        };
        given.is_some_and(|given| memcmp::eq(&sha256(given.as_bytes()), &sha256(self.token.as_bytes())))
    }

    async fn render(&self, path: &str, page: u32) -> Result<(String, Markup), Problem> {
        let (namespace, name, rest) = match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => return self.overview().await.map(|body| ("GitSyncs".into(), body)),
            ["gitsyncsets", namespace, name] => return self.set(namespace, name).await,
            ["gitsyncs", namespace, name, ref rest @ ..] => (namespace, name, rest.to_vec()),
            _ => return Err(not_found("page")),
        };
        let found = self.here.cluster.get(&Resource::GIT_SYNC.at(namespace, name)).await?;
        let is_shown = |it: &GitSync| self.shows(namespace) && self.serving.covers(name, Some(&it.spec));
        let sync = found
            .and_then(|it| serde_json::from_value(it).ok())
            .filter(is_shown)
            .ok_or_else(|| not_found("GitSync"))?;
        let status = sync.status.clone().unwrap_or_default();
        let view = pages::View {
            is_served: Lease::is_live(&self.here.cluster, &status.holder).await,
            sync: &sync,
            status: &status,
        };
        let mut spec = sync.spec.clone();
        spec.service_account_name.take_if(|_| self.home.is_none());
        let destination =
            Destination::new(&self.here, self.home.as_deref().unwrap_or(namespace), namespace, name, spec)
                .map_err(|error| Problem(StatusCode::CONFLICT, error.to_string()));
        // A GitSync whose spec is refused still has its records here.
        let ledger = destination.as_ref().map_or(self.here.cluster.clone(), |it| it.own.clone());
        let records = crate::ledger::Records { cluster: &ledger, namespace, git_sync: name };
        let body = match rest[..] {
            [] => {
                let newest = status.records.saturating_sub(u64::from(page) * RECORDS_A_PAGE);
                // The status says so if another cluster is away, and that is worth seeing without its records.
                let is_away =
                    sync.spec.cluster.is_some() && (status.retrying_since.is_some() || status.holder.is_empty());
                let read = if is_away {
                    Ok(Vec::new())
                } else {
                    records.read(newest.saturating_sub(RECORDS_A_PAGE) + 1..=newest).await
                };
                view.queue(&read?, page)
            }
            ["objects"] => view.objects(&prepare::inspect(&destination?, &status.drift, page as usize).await?, page),
            ["commits", id] if id.len() == 40 && id.bytes().all(|b| b.is_ascii_hexdigit()) => {
                let open = match status.open_commit.as_deref() == Some(id) {
                    true => Stored::read_head(&ledger, namespace, name).await?.head().open.clone(),
                    false => None,
                };
                view.commit(id, &records.of_commit(id).await?, open.map(|open| open.record(Default::default())))
                    .ok_or_else(|| not_found("commit on record"))?
            }
            _ => return Err(not_found("page")),
        };
        Ok((format!("{name} is {:?}", status.phase), body))
    }

    fn shows(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    async fn sets(&self, namespace: &str) -> Result<Vec<GitSyncSet>, Problem> {
        let listed = match self.here.cluster.list(&Resource::GIT_SYNC_SET, namespace, "").await {
            Err(error) if error.is_refusal() => Vec::new(),
            listed => listed?,
        };
        Ok(listed
            .into_iter()
            .filter_map(|it| serde_json::from_value(it).ok())
            .filter(|it| self.serving.covers_set(it))
            .collect())
    }

    async fn set(&self, namespace: &str, name: &str) -> Result<(String, Markup), Problem> {
        let set = self.sets(namespace).await?.into_iter().find(|it| self.shows(namespace) && it.name_any() == name);
        let (set, selector) = (set.ok_or_else(|| not_found("GitSyncSet"))?, format!("{SET_LABEL}={name}"));
        let listed = self.here.cluster.list(&Resource::GIT_SYNC, namespace, &selector).await?;
        let members: Vec<GitSync> = listed.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect();
        let status = set.status.clone().unwrap_or_default();
        Ok((format!("{name} is {:?}", status.phase), pages::set(&set, &status, &members)))
    }

    async fn overview(&self) -> Result<Markup, Problem> {
        let selector = if let Serving::All(selector) = &self.serving { selector } else { "" };
        let listed = match self.here.cluster.list(&Resource::GIT_SYNC, &self.namespace, selector).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let mut syncs: Vec<GitSync> = listed.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect();
        syncs.retain(|sync| self.serving.covers(&sync.name_any(), Some(&sync.spec)));
        let statuses: Vec<_> = syncs.iter_mut().map(|sync| sync.status.take().unwrap_or_default()).collect();
        let mut is_live = BTreeMap::new();
        for holder in statuses.iter().map(|status| &status.holder).collect::<BTreeSet<_>>() {
            is_live.insert(holder, Lease::is_live(&self.here.cluster, holder).await);
        }
        let view = |(sync, status): (_, _)| pages::View { sync, status, is_served: false };
        let views = syncs
            .iter()
            .zip(&statuses)
            .map(view)
            .map(|it| pages::View { is_served: is_live.get(&it.status.holder) == Some(&true), ..it });
        Ok(pages::overview(views.collect(), &self.sets(&self.namespace).await?))
    }

    async fn document(&self, path: &str, page: u32) -> (StatusCode, String) {
        let (code, (title, body)) = match self.render(path, page).await {
            Ok(rendered) => (StatusCode::OK, rendered),
            Err(Problem(code, message)) => (code, ("Error".into(), pages::error(&message))),
        };
        (code, pages::document(&title, body).into_string())
    }
}

async fn guard(State(own): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let response = if own.admits(request.headers()) {
        next.run(request).await
    } else {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"lockstep\"")];
        let advice = "Open the address that lockstep printed, or give its token as the password.\n";
        (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, response).into_response()
}

/// The page, or for an EventSource the page again each time that it changes.
async fn page(
    State(own): State<Arc<Dashboard>>,
    uri: Uri,
    Query(paging): Query<Paging>,
    headers: HeaderMap,
) -> Response {
    let (path, page) = (uri.path().to_string(), paging.page.unwrap_or(0));
    if headers.get(header::ACCEPT).is_none_or(|accepted| accepted != "text/event-stream") {
        let (code, text) = own.document(&path, page).await;
        return (code, Html(text)).into_response();
    }
    let (trigger, pause) = match path.split('/').collect::<Vec<_>>()[..] {
        [_, "gitsyncs", namespace, name, ..] => {
            (Trigger::on_object(&own.here.cluster, &Resource::GIT_SYNC.at(namespace, name), Arc::default()), 200)
        }
        [_, "gitsyncsets", namespace, name] => {
            (Trigger::on_object(&own.here.cluster, &Resource::GIT_SYNC_SET.at(namespace, name), Arc::default()), 500)
        }
        _ => (Trigger::on_labels(&own.here.cluster, &Resource::GIT_SYNC, &own.namespace, "", Arc::default()), 500),
    };
    let next = move |(own, path, trigger, last): (Arc<Dashboard>, String, Trigger, String)| async move {
        loop {
            // Health and ages change with no word from the GitSync.
            drop(tokio::time::timeout(Duration::from_secs(5), trigger.fired()).await);
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let (_, text) = own.document(&path, page).await;
            if text != last {
                let event = Event::default().data(serde_json::Value::from(&*text).to_string());
                return Some((Ok::<_, Infallible>(event), (own, path, trigger, text)));
            }
        }
    };
    Sse::new(futures::stream::unfold((own, path, trigger, String::new()), next))
        .keep_alive(KeepAlive::default())
        .into_response()
}
