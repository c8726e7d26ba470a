//! A GitHub App's identity: its key buys a token that lasts an hour, for Git and for the API.

use super::{Error, Result};
use crate::destination::Ambient;
use crate::model::{Digest, Json, Time};
use crate::source::network::{Client, Reach};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use parking_lot::Mutex as Locked;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Later versions of the API leave out fields that lockstep reads.
pub const API_VERSION: (&str, &str) = ("x-github-api-version", "2022-11-28");
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct App {
    /// Its number or its client id.
    pub id: String,
    installation: Option<String>,
    key: String,
    /// The root of the API, if the Secret names one.
    pub root: Option<String>,
}

#[derive(Clone)]
struct Token {
    text: String,
    renew_at: Instant,
    ends_at: Instant,
}

#[derive(Default)]
struct Slot {
    /// Held while a token is bought, so that a thousand GitSyncs buy one.
    buying: Mutex<()>,
    token: Locked<Option<Token>>,
}

/// By all that a token was bought with.
static TOKENS: Locked<BTreeMap<Digest, Arc<Slot>>> = Locked::new(BTreeMap::new());

impl App {
    /// Takes the keys of Flux and Argo CD alike.
    pub fn in_secret(values: &BTreeMap<String, String>) -> Option<Self> {
        let first = |keys: &[&str]| {
            keys.iter().filter_map(|key| values.get(*key)).map(|it| it.trim().to_string()).find(|it| !it.is_empty())
        };
        Some(Self {
            key: first(&["githubAppPrivateKey"])?,
            id: first(&["githubAppID", "githubAppClientID"]).unwrap_or_default(),
            installation: first(&["githubAppInstallationID"]),
            root: first(&["githubAppBaseURL", "githubAppEnterpriseBaseUrl"]),
        })
    }

    /// For a token that was refused before its end, so that the next use buys another.
    pub fn forget(token: &str) {
        TOKENS.lock().values().for_each(|slot| drop(slot.token.lock().take_if(|it| it.text == token)));
    }

    /// It is renewed at half its life, which leaves the other half to outlast an outage of the API.
    pub async fn token(&self, root: &str, project: &str, ca: Option<&str>, reach: &Reach) -> Result<String> {
        let root = self.root.as_deref().unwrap_or(root).trim_end_matches('/');
        let installation = self.installation.as_deref().unwrap_or(project);
        let id = Digest::of(&json!([root, self.id, installation, self.key, reach.is_tenant()]));
        let slot = {
            let mut all = TOKENS.lock();
            let is_valid = |slot: &Slot| slot.token.lock().as_ref().is_some_and(|it| it.ends_at > Instant::now());
            all.retain(|_, slot| Arc::strong_count(slot) > 1 || is_valid(slot));
            all.entry(id).or_default().clone()
        };
        let _buying = slot.buying.lock().await;
        let old = slot.token.lock().clone().filter(|it| it.ends_at > Instant::now());
        let token = match old {
            Some(old) if old.renew_at > Instant::now() => old,
            old => match (self.buy(root, project, ca, reach).await, old) {
                (Err(Error::Away(_)), Some(old)) => Token { renew_at: Instant::now() + RENEWAL_PAUSE, ..old },
                (bought, _) => bought?,
            },
        };
        Ok(slot.token.lock().insert(token).text.clone())
    }

    /// GitHub asks for a start that allows for a clock ahead of its own, and an end within ten minutes.
    fn proof(&self, now: Time) -> Option<String> {
        let (now, encode) = (now.0.as_second(), |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let claims = json!({"iat": now - 60, "exp": now + 480, "iss": self.id});
        let signed = format!("{}.{}", encode(json!({"alg": "RS256", "typ": "JWT"})), encode(claims));
        let key = PKey::private_key_from_pem_passphrase(self.key.as_bytes(), b"").ok()?;
        let signature = Signer::new(MessageDigest::sha256(), &key).ok()?.sign_oneshot_to_vec(signed.as_bytes()).ok()?;
        Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    async fn buy(&self, root: &str, project: &str, ca: Option<&str>, reach: &Reach) -> Result<Token> {
        let (now, refuse) = (Ambient::system().now(), |why: &str| Error::Refused(format!("the GitHub App {why}")));
        let away = |cause: String| Error::Away(format!("cannot get a token for the GitHub App: {cause}"));
        if self.id.is_empty() {
            return Err(refuse("has no githubAppID in its Secret"));
        }
        let proof = self.proof(now).ok_or_else(|| refuse("has a githubAppPrivateKey that is no RSA key in PEM"))?;
        let trusted = reqwest::Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes())
            .map_err(|_| refuse("has a ca.crt that is not PEM"))?;
        let builder = reqwest::Client::builder().user_agent("lockstep").timeout(Duration::from_secs(10));
        let client = Client::new(reach, builder.tls_certs_merge(trusted)).map_err(|error| away(error.to_string()))?;
        let ask = async |method: Method, path: String| {
            let request = client.http.request(method, format!("{root}{path}")).bearer_auth(&proof);
            let answer = client.send(request.header(API_VERSION.0, API_VERSION.1)).await.map_err(away)?;
            let is_limited = answer.headers().contains_key("retry-after")
                || answer.headers().get("x-ratelimit-remaining").is_some_and(|it| it == "0");
            match answer.status().as_u16() {
                200..300 => answer.json::<Value>().await.map_err(|_| away("the answer is not JSON".into())),
                401 => {
                    Err(refuse("is not recognised; check githubAppID, githubAppPrivateKey and this machine's clock"))
                }
                403 if !is_limited => Err(refuse("has had its installation suspended")),
                404 => Err(refuse("is not installed there; check githubAppInstallationID and the API's URL")),
                code => Err(away(format!("the forge answers {code}"))),
            }
        };
        let installation = match &self.installation {
            Some(id) => crate::model::text::escape(id),
            None => ask(Method::GET, format!("/repos/{project}/installation")).await?["id"].to_string(),
        };
        let bought = ask(Method::POST, format!("/app/installations/{installation}/access_tokens")).await?;
        let end = bought.text("expires_at").parse().map_err(|_| away("the answer has no expires_at".into()))?;
        let (life, start) = (Time(end).since(now).min(Duration::from_secs(3600)), Instant::now());
        Ok(Token { text: bought.text("token").into(), renew_at: start + life / 2, ends_at: start + life * 9 / 10 })
    }
}
