//! Answers a chart's `lookup` from the cluster, on loopback, for as long as one build lasts. Helm gets no credentials.

use crate::destination::{Cluster, Error, Veto};
use crate::model::Json;
use axum::response::IntoResponse;
use http::{StatusCode, Uri};
use parking_lot::Mutex as Locked;
use serde_json::json;
use std::path::Path;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

pub struct Lookup {
    /// Why the API server did not answer, if it did not.
    pub outage: Arc<Locked<Option<String>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Lookup {
    /// Writes the kubeconfig that leads there. Only a reader of that file knows the path that is answered.
    pub async fn serve(cluster: Cluster, kubeconfig: &Path) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (origin, prefix) =
            (format!("http://{}", listener.local_addr()?), format!("/{}", crate::source::private::token()?));
        let config = json!({
            "current-context": "lookup",
            // A proxy of its own exempts it from what keeps Helm offline.
            "clusters": [{"name": "lookup", "cluster": {"server": format!("{origin}{prefix}"), "proxy-url": origin}}],
            "contexts": [{"name": "lookup", "context": {"cluster": "lookup"}}],
        });
        std::fs::write(kubeconfig, config.to_string())?;
        let outage = Arc::<Locked<Option<String>>>::default();
        let noted = outage.clone();
        let answer = move |uri: Uri| async move {
            match cluster.read_path(uri.path()).await {
                Ok(mut version) if uri.path() == "/version" => {
                    version
                        .set("gitVersion", crate::destination::plain_version(version.text("gitVersion")).to_string());
                    axum::Json(version).into_response()
                }
                Ok(answer) => axum::Json(answer).into_response(),
                Err(Error::Refused(Veto::Server(status))) => {
                    (StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_REQUEST), status.message)
                        .into_response()
                }
                Err(error) => {
                    *noted.lock() = Some(error.to_string());
                    StatusCode::SERVICE_UNAVAILABLE.into_response()
                }
            }
        };
        let routes = axum::Router::new().nest_service(&prefix, axum::routing::get(answer));
        Ok(Self { outage, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())) })
    }
}
