//! The routes for machines: probes, metrics, and the forges' webhooks.

use super::metrics::Metrics;
use crate::destination::Home;
use crate::forge::{Delivery, Forges};
use crate::reconcile::Settings;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, header};
use std::sync::Arc;

/// A larger delivery is refused, and polling notices its push.
const MAX_DELIVERY_BYTES: usize = 5 << 20;

pub struct Endpoints {
    pub home: Home,
    pub settings: Settings,
    pub forges: Arc<Forges>,
    pub metrics: Arc<Metrics>,
}

impl Endpoints {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route("/webhook", post(webhook).layer(DefaultBodyLimit::max(MAX_DELIVERY_BYTES)))
            .with_state(Arc::new(self))
    }
}

const STARTING: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the GitSyncs are not listed yet\n");

/// A replica that stands by is ready too: it can take over, and it takes webhooks.
async fn ready(State(own): State<Arc<Endpoints>>) -> impl IntoResponse {
    own.settings.roster.all().map_or(STARTING, |_| (StatusCode::OK, "ok\n"))
}

async fn metrics(State(own): State<Arc<Endpoints>>) -> impl IntoResponse {
    let text = own.metrics.scrape(&own.settings.roster, &own.settings.remotes);
    text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn webhook(State(own): State<Arc<Endpoints>>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    let Some(syncs) = own.settings.roster.all() else { return STARTING };
    match own
        .forges
        .deliver(Delivery { headers: &headers, body: &body }, &syncs, &own.home, &own.settings.namespace)
        .await
    {
        0 => (StatusCode::UNAUTHORIZED, "no GitSync of that repository has a webhookSecret that signs this\n"),
        _ => (StatusCode::ACCEPTED, "ok\n"),
    }
}
