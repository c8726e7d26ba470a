//! One instant query.

use crate::api::{Prometheus, ServicePort};
use crate::destination::{Destination, Resource};
use crate::model::{Json, text};
use crate::source::network::{Client, Network, cause};
use crate::source::reach_of;
use crate::state::Answer;
use serde_json::Value;
use std::sync::Arc;

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub async fn ask(destination: &Destination, network: &Arc<Network>, server: &Prometheus, query: &str) -> Answer {
    let path = format!("api/v1/query?query={}", text::escape(query));
    let body = match &server.service {
        Some(ServicePort { namespace, name, port }) => destination
            .cluster
            .get_from(&Resource::SERVICE.at(namespace, name), *port, &path)
            .await
            .map_err(|error| error.to_string())?,
        None => get(destination, network, server, &path).await?,
    };
    series_in(&body)
}

async fn get(
    destination: &Destination,
    network: &Arc<Network>,
    server: &Prometheus,
    path: &str,
) -> Result<String, String> {
    let secret = match &server.secret_ref {
        Some(secret) => destination.secret(secret).await.map_err(|error| error.to_string())?,
        None => Default::default(),
    };
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    if let Some(pem) = secret.get("ca.crt") {
        let bundle = reqwest::Certificate::from_pem_bundle(pem.as_bytes());
        builder = builder.tls_certs_merge(bundle.map_err(|_| "its Secret's ca.crt is no certificate")?);
    }
    let client = Client::new(&reach_of(&destination.config, network), builder).map_err(|error| error.to_string())?;
    let request = client.http.get(format!("{}/{path}", server.url.trim_end_matches('/')));
    let request = match ["token", "username", "password"].map(|key| secret.get(key).map(|it| it.trim())) {
        [Some(token), ..] => request.bearer_auth(token),
        [_, Some(user), password] => request.basic_auth(user, password),
        _ => request,
    };
    let (mut answer, mut body) = (client.send(request).await?, Vec::new());
    // With these two Prometheus says what is wrong with the query.
    if ![200, 400, 422].contains(&answer.status().as_u16()) {
        return Err(format!("the server answers {}", answer.status()));
    }
    while let Some(chunk) = answer.chunk().await.map_err(|error| cause(&error))? {
        body.extend(chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err("the answer is over 1 MiB; have the query sum its series".into());
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn series_in(body: &str) -> Answer {
    let answer: Value = body.parse().unwrap_or_default();
    let number = |sample: &Value| sample[1].as_str().and_then(|it| it.parse().ok()).unwrap_or(f64::NAN);
    let labels = |series: &Value| {
        let all = series["metric"].as_object().into_iter().flatten().filter(|(name, _)| *name != "__name__");
        let all: Vec<_> = all.map(|(name, value)| format!("{name}={value}")).collect();
        if all.is_empty() { String::new() } else { format!("{{{}}}", all.join(",")) }
    };
    match (answer.text("status"), answer.text("data.resultType")) {
        ("success", "scalar") => Ok(vec![(String::new(), number(answer.at("data.result")))]),
        ("success", "vector") => {
            Ok(answer.list("data.result").iter().map(|it| (labels(it), number(&it["value"]))).collect())
        }
        ("success", _) => Err("the query gives a range or text, and has to give numbers".into()),
        ("error", _) => Err(format!("Prometheus refuses the query: {}", answer.text("error"))),
        _ => Err("the answer is not Prometheus's".into()),
    }
}
