//! Requests to a forge with one token: one at a time, conditional where they can be, and none while a rate limit lasts.

use super::dialect::header;
use super::{Error, Result};
use crate::destination::Ambient;
use crate::model::{Json, text};
use crate::source::git::github_app::{API_VERSION, App};
use crate::source::network::{self, Client, Reach};
use http::{HeaderMap, Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::Value;
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

const FULL_PAGE: usize = 100;
const MAX_PAGES: usize = 100;
const MAX_ANSWER_BYTES: usize = 32 << 20;
const CACHED_BYTES: usize = 4 << 20;

pub struct Http {
    client: Client,
    shows_answers: bool,
    root: String,
    token: String,
    pause_between_writes: Duration,
    next_write: Mutex<Instant>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    limited_until: Option<Instant>,
    answers: HashMap<String, (HeaderMap, Vec<u8>)>,
}

/// How long the forge asks to be left alone.
fn limit(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Option<Duration> {
    let number = |name| header(headers, name).parse::<i64>().ok();
    let reset = [("x-ratelimit-remaining", "x-ratelimit-reset"), ("ratelimit-remaining", "ratelimit-reset")]
        .into_iter()
        .find_map(|(left, reset)| {
            Some(
                number(reset)
                    .filter(|_| number(left) == Some(0))?
                    .saturating_sub(Ambient::system().now().0.as_second()),
            )
        });
    let is_limited = status == 429 || (status == 403 && String::from_utf8_lossy(body).contains("rate limit"));
    let seconds = number("retry-after").or(reset).or(is_limited.then_some(60))?;
    Some(Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs()))
}

/// Only the query is taken from a link, so the token goes nowhere else, and a forge may go by another name than its own.
fn next_query(headers: &HeaderMap) -> Option<&str> {
    let link = header(headers, "link").split('<').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('>')?.0.split_once('?')?.1)
}

/// A new item would begin another page and leave this one unmodified, so remembering it would hide that item.
fn is_full_last_page(headers: &HeaderMap, body: &[u8]) -> bool {
    next_query(headers).is_none()
        && serde_json::from_slice::<Vec<IgnoredAny>>(body).is_ok_and(|it| it.len() >= FULL_PAGE)
}

fn unreachable(cause: String) -> Error {
    Error::new(format!("cannot reach the forge: {cause}"))
}

impl Http {
    /// `ca` holds certificates to trust beside the system's.
    pub fn new(root: &str, token: &str, ca: &str, reach: &Reach, pause_between_writes: Duration) -> Result<Self> {
        let builder = reqwest::Client::builder().user_agent("lockstep").timeout(Duration::from_secs(20));
        let trusted = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).map_err(Error::new)?;
        let (root, token, next_write) = (root.trim_end_matches('/').into(), token.into(), Instant::now().into());
        Ok(Self {
            client: Client::new(reach, builder.tls_certs_merge(trusted)).map_err(Error::new)?,
            shows_answers: !reach.is_tenant(),
            root,
            token,
            pause_between_writes,
            next_write,
            memory: Mutex::default(),
        })
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(HeaderMap, Value)> {
        let mut memory = self.memory.lock().await;
        if let Some(left) = memory.limited_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            return Err(Error::Limited(left));
        }
        let mut request =
            self.client.http.request(method.clone(), format!("{}{path}", self.root)).bearer_auth(&self.token);
        request = match (body, memory.answers.get(path)) {
            (Some(body), _) => request.json(body),
            (None, Some((headers, _))) => request.header("if-none-match", header(headers, "etag")),
            (None, None) => request,
        };
        let request = request.header("accept", "application/json").header(API_VERSION.0, API_VERSION.1);
        let mut response = self.client.send(request).await.map_err(unreachable)?;
        let (status, mut headers, mut bytes) = (response.status(), response.headers().clone(), Vec::new());
        let cut_off = |error| unreachable(network::cause(&error));
        while let Some(chunk) = response.chunk().await.map_err(cut_off)?.filter(|_| bytes.len() < MAX_ANSWER_BYTES) {
            bytes.extend(chunk);
        }
        let limit = limit(status, &headers, &bytes);
        memory.limited_until = limit.map(|limit| Instant::now() + limit);
        match (status.as_u16(), limit, memory.answers.get(path)) {
            (304, _, Some(known)) => (headers, bytes) = known.clone(),
            (200, ..) if body.is_none() && headers.contains_key("etag") && !is_full_last_page(&headers, &bytes) => {
                if memory.answers.values().map(|(_, bytes)| bytes.len() + 1000).sum::<usize>() > CACHED_BYTES {
                    memory.answers.clear();
                }
                memory.answers.insert(path.into(), (headers.clone(), bytes.clone()));
            }
            (204, ..) => return Ok((headers, Value::Null)),
            (200..300, ..) => {}
            (_, Some(limit), _) => return Err(Error::Limited(limit)),
            (code, ..) => {
                let said = text::head(serde_json::from_slice::<Value>(&bytes).unwrap_or_default().text("message"), 200);
                let path = path.split('?').next().unwrap_or(path);
                let mut message = format!("the forge answers {code} to {method} {path}");
                if self.shows_answers {
                    message = format!("{message}: {}", said.replace(&self.token, "(secret)"));
                }
                if code == 401 {
                    App::forget(&self.token);
                    message += "; its token has expired or was revoked, so put a new one in the Secret";
                }
                return Err(Error::Answered { code, said, message });
            }
        }
        Ok((
            headers,
            serde_json::from_slice(&bytes)
                .map_err(|_| Error::new("the forge's answer is not JSON; check forge.url"))?,
        ))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.send(Method::GET, path, None).await?.1)
    }

    /// Every page. An answer that is no list counts as a list of one.
    pub async fn list(&self, first: &str) -> Result<Vec<Value>> {
        self.list_until(first, |_| false).await
    }

    /// Ends with the page that has an item for which `is_last` holds.
    pub async fn list_until(&self, first: &str, is_last: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let (mut items, mut path) = (Vec::new(), first.to_string());
        for page in 2..2 + MAX_PAGES {
            let (headers, answer) = self.send(Method::GET, &path, None).await?;
            let Value::Array(more) = answer else { return Ok(vec![answer]) };
            let (is_empty, is_enough) = (more.is_empty(), more.iter().any(&is_last));
            items.extend(more);
            if is_enough {
                return Ok(items);
            }
            // Some of Gitea's lists give only their length.
            let is_short =
                header(&headers, "x-total-count").parse().is_ok_and(|total: usize| items.len() < total) && !is_empty;
            path = match (next_query(&headers), first.split_once('?')) {
                (Some(query), split) => format!("{}?{query}", split.map_or(first, |(path, _)| path)),
                (None, Some(_)) if is_short => format!("{first}&page={page}"),
                (None, _) => return Ok(items),
            };
        }
        Err(Error::new(format!("a list of the forge has more than {MAX_PAGES} pages")))
    }

    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let mut next = self.next_write.lock().await;
        tokio::time::sleep_until(*next).await;
        let answer = self.send(method, path, Some(body)).await;
        *next = Instant::now() + self.pause_between_writes;
        Ok(answer?.1)
    }
}
