//! Requests and answers.

use super::acting::Decision;
use super::gate::{Gate, MAX_TOKEN_BYTES, text};
use super::reading::{Dashboard, Parameters, Problem, not_found, subject_of};
use super::viewer::Viewer;
use crate::destination::Trigger;
use crate::web::pages::{self, Page};
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use serde::Deserialize;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
const MAX_FORM_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct SignIn {
    token: String,
    /// The page that they asked for.
    next: String,
}

impl Dashboard {
    pub fn routes(self) -> Router {
        let asset = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
        Router::new()
            .route("/style.css", asset("text/css", include_str!("../assets/style.css")))
            .route("/live.js", asset("text/javascript", include_str!("../assets/live.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
            .route("/sign-in", post(sign_in).get(Redirect::to("/")))
            .route("/sign-out", post(([(header::SET_COOKIE, Gate::sign_out())], Redirect::to("/"))))
            .fallback(get(show).post(act))
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(middleware::from_fn_with_state(!self.gate.has_sign_in(), guard))
            .with_state(Arc::new(self))
    }

    fn document(&self, viewer: Option<&Viewer>, page: Result<Page, Problem>, back: &str) -> (StatusCode, Html<String>) {
        let (code, page) = match page {
            Ok(page) => (StatusCode::OK, page),
            Err(Problem(code, message)) => (code, pages::error(&message, back, code.is_server_error() || code == 404)),
        };
        (code, Html(page.document(viewer.map(|it| &*it.name), self.gate.has_sign_in()).into_string()))
    }

    fn refuse_stranger(&self, next: &str, complaint: &str) -> (StatusCode, Html<String>) {
        let page = match self.gate.has_sign_in() {
            true => pages::sign_in(next, complaint),
            false => {
                pages::error("Open the address that lockstep printed, or give its token as the password.", "/", false)
            }
        };
        (StatusCode::UNAUTHORIZED, self.document(None, Ok(page), "/").1)
    }

    async fn page(&self, uri: &Uri, parameters: &Parameters, headers: &HeaderMap) -> (StatusCode, Html<String>) {
        let viewer = match self.gate.viewer(headers).await {
            Ok(Some(viewer)) => viewer,
            Ok(None) => return self.refuse_stranger(uri.path_and_query().map_or("/", |it| it.as_str()), ""),
            Err(error) => return self.document(None, Err(error.into()), "/"),
        };
        match subject_of(uri.path()) {
            Some((place, rest)) if let ["act", verb] = rest[..] => {
                self.document(Some(&viewer), self.propose(&viewer, &place, verb).await, &pages::path_of(&place))
            }
            _ => self.document(Some(&viewer), self.render(&viewer, uri.path(), parameters).await, "/"),
        }
    }
}

/// A browser says where a request comes from. What sends neither header is no browser, and so carries nobody else's credentials.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        ("", "") => false,
        ("", origin) => origin.split_once("://").is_none_or(|(_, host)| host != text(headers, header::HOST)),
        (site, _) => site != "same-origin",
    }
}

async fn guard(State(has_password): State<bool>, request: Request, next: Next) -> Response {
    let response = match request.method() != Method::GET && is_cross_site(request.headers()) {
        true => (StatusCode::FORBIDDEN, "This request comes from another site.\n").into_response(),
        false => next.run(request).await,
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    let is_challenged = has_password && response.status() == StatusCode::UNAUTHORIZED;
    (headers, is_challenged.then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"lockstep\"")]), response)
        .into_response()
}

async fn sign_in(State(own): State<Arc<Dashboard>>, Form(form): Form<SignIn>) -> Response {
    // Only a page of this site, so that a link cannot lead on to another.
    let next = form
        .next
        .parse::<http::uri::PathAndQuery>()
        .ok()
        .filter(|it| it.path() == "/" || subject_of(it.path()).is_some());
    let next =
        next.as_ref().map(|it| it.as_str()).filter(|it| it.starts_with('/') && !it.starts_with("//")).unwrap_or("/");
    let token = form.token.trim();
    if token.len() > MAX_TOKEN_BYTES {
        return own
            .refuse_stranger(next, &format!("A token may have up to {MAX_TOKEN_BYTES} characters."))
            .into_response();
    }
    match own.gate.sign_in(token).await {
        Ok(Some(cookie)) => ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response(),
        Ok(None) => {
            own.refuse_stranger(next, "Kubernetes does not accept this token. It may have expired.").into_response()
        }
        Err(error) => own.refuse_stranger(next, &error.to_string()).into_response(),
    }
}

async fn act(
    State(own): State<Arc<Dashboard>>,
    uri: Uri,
    headers: HeaderMap,
    Form(decision): Form<Decision>,
) -> Response {
    let viewer = match own.gate.viewer(&headers).await {
        Ok(Some(viewer)) => viewer,
        Ok(None) => {
            return own.refuse_stranger(uri.path(), "Nothing was done, since you are not signed in.").into_response();
        }
        Err(error) => return own.document(None, Err(error.into()), "/").into_response(),
    };
    let (done, back) = match subject_of(uri.path()) {
        Some((place, rest)) if let ["act", verb] = rest[..] => {
            (own.act(&viewer, &place, verb, decision).await, pages::path_of(&place))
        }
        _ => (Err(not_found("page")), "/".into()),
    };
    match done {
        Ok(()) => Redirect::to(&back).into_response(),
        Err(Problem(code, message)) => {
            (code, own.document(Some(&viewer), Ok(pages::error(&message, &back, false)), "/").1).into_response()
        }
    }
}

/// The page, or for an EventSource the page again each time that it changes.
async fn show(
    State(own): State<Arc<Dashboard>>,
    uri: Uri,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
) -> Response {
    if text(&headers, header::ACCEPT) != "text/event-stream" || !matches!(own.gate.viewer(&headers).await, Ok(Some(_)))
    {
        return own.page(&uri, &parameters, &headers).await.into_response();
    }
    let trigger =
        subject_of(uri.path()).map(|(place, _)| Trigger::on_object(&own.here.cluster, &place, Arc::default()));
    let wanted = Arc::new((own, uri, parameters, headers, trigger));
    let next = move |last: String| {
        let wanted = wanted.clone();
        async move {
            let (own, uri, parameters, headers, trigger) = &*wanted;
            loop {
                match trigger {
                    // Health and ages change with no word from the GitSync.
                    Some(trigger) => drop(tokio::time::timeout(Duration::from_secs(5), trigger.fired()).await),
                    None if last.is_empty() => {}
                    None => tokio::time::sleep(Duration::from_millis(1800)).await,
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
                // Each time, so that a token which has expired shows nothing more.
                let (_, Html(text)) = own.page(uri, parameters, headers).await;
                if text != last {
                    return Some((
                        Ok::<_, Infallible>(Event::default().data(serde_json::Value::from(&*text).to_string())),
                        text,
                    ));
                }
            }
        }
    };
    Sse::new(futures::stream::unfold(String::new(), next)).keep_alive(KeepAlive::default()).into_response()
}
