//! HTTP on loopback: asking, and answering.

use super::api::RUNTIME;
use axum::body::Bytes;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use serde_json::Value;
use std::sync::{Arc, LazyLock};

/// The dashboard's certificate is its own. No connection is kept, since tests kill the servers.
static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).pool_max_idle_per_host(0).build().unwrap()
});

/// A body that is a string is a form. The status is 0 if nothing answers.
pub fn ask(method: &str, url: &str, headers: &[(&str, &str)], body: &Value) -> (u16, String) {
    RUNTIME.block_on(async {
        let mut request = CLIENT.request(method.parse().unwrap(), url);
        request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        request = match body {
            Value::Null => request,
            Value::String(form) => {
                request.header("content-type", "application/x-www-form-urlencoded").body(form.clone())
            }
            _ => request.json(body),
        };
        match request.send().await {
            Ok(response) => (response.status().as_u16(), response.text().await.unwrap()),
            Err(error) => (0, error.to_string()),
        }
    })
}

pub fn get(url: &str) -> (u16, String) {
    ask("GET", url, &[], &Value::Null)
}

/// Returns its URL.
pub fn serve<R: IntoResponse>(answer: impl Fn(Parts, Value) -> R + Send + Sync + 'static) -> String {
    let (listener, answer) =
        (RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    let handle = async move |request: Request| -> Response {
        let (parts, body) = request.into_parts();
        let body: Bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        answer(parts, serde_json::from_slice(&body).unwrap_or_default()).into_response()
    };
    RUNTIME.spawn(
        axum::serve(
            listener,
            axum::Router::new().fallback(move |request| {
                let handle = handle.clone();
                async move { handle(request).await }
            }),
        )
        .into_future(),
    );
    url
}

/// For a program that cannot choose its own. It is below the range that the kernel hands out.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
