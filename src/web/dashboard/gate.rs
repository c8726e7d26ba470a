//! Finds out who sends a request.

use super::tls::Current;
use super::viewer::Viewer;
use crate::destination::{Ambient, Cluster, Result};
use crate::model::Digest;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, header};
use openssl::memcmp;
use openssl::sha::sha256;
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};
use parking_lot::Mutex as Locked;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// With this prefix a browser takes it only from this very host, over TLS.
const COOKIE: &str = "__Host-lockstep";
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";
const SESSION_SECONDS: i64 = 12 * 3600;
/// A longer one does not fit into a cookie.
pub const MAX_TOKEN_BYTES: usize = 2900;
/// How long the API server is believed about a person and their rights.
const BELIEVED: Duration = Duration::from_secs(20);

enum Proof {
    /// A password that only the owner of the kubeconfig has been shown.
    Password(String),
    /// A Kubernetes token, in a header or sealed in a cookie.
    Token(Current),
}

pub struct Gate {
    proof: Proof,
    cluster: Cluster,
    viewers: Locked<HashMap<Digest, (Instant, Arc<Viewer>)>>,
}

pub fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A browser sends a cookie to each port of its host, so the token in it must be of no use elsewhere.
fn seal(key: &[u8], token: &str, end: i64) -> Option<String> {
    let (mut nonce, mut tag, end) = ([0; 12], [0; 16], end.to_be_bytes());
    openssl::rand::rand_bytes(&mut nonce).ok()?;
    let sealed = encrypt_aead(Cipher::aes_256_gcm(), key, Some(&nonce), &end, token.as_bytes(), &mut tag).ok()?;
    Some(BASE64_URL_SAFE_NO_PAD.encode([&end[..], &nonce, &tag, &sealed].concat()))
}

fn unseal(key: &[u8], cookie: &str, now: i64) -> Option<String> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cookie).ok()?;
    let (end, rest) = bytes.split_first_chunk::<8>().filter(|(end, _)| i64::from_be_bytes(**end) > now)?;
    let (nonce, rest) = rest.split_first_chunk::<12>()?;
    let (tag, sealed) = rest.split_first_chunk::<16>()?;
    String::from_utf8(decrypt_aead(Cipher::aes_256_gcm(), key, Some(nonce), end, sealed, tag).ok()?).ok()
}

impl Gate {
    /// Whoever has the password is the user of `own`.
    pub fn with_password(own: Cluster, password: String) -> Self {
        Self { proof: Proof::Password(password), cluster: own, viewers: Locked::default() }
    }

    /// `anonymous` has no credentials.
    pub fn with_sign_in(anonymous: Cluster, identity: Current) -> Self {
        Self { proof: Proof::Token(identity), cluster: anonymous, viewers: Locked::default() }
    }

    pub(super) fn has_sign_in(&self) -> bool {
        matches!(self.proof, Proof::Token(_))
    }

    fn cookie_key(&self) -> Option<[u8; 32]> {
        let Proof::Token(identity) = &self.proof else { return None };
        identity.borrow().as_ref().map(|it| it.cookie_key)
    }

    /// `None` if it is from nobody that is known.
    pub(super) async fn viewer(&self, headers: &HeaderMap) -> Result<Option<Arc<Viewer>>> {
        let given = match text(headers, header::AUTHORIZATION).split_once(' ') {
            Some(("Bearer", token)) => Some(token.into()),
            Some(("Basic", pair)) if !self.has_sign_in() => {
                let pair = BASE64_STANDARD.decode(pair).ok().and_then(|it| String::from_utf8(it).ok());
                pair.and_then(|pair| Some(pair.split_once(':')?.1.into()))
            }
            _ => {
                let mut cookies = text(headers, header::COOKIE).split(';').filter_map(|it| it.trim().split_once('='));
                let cookie = cookies.find(|(name, _)| *name == COOKIE).zip(self.cookie_key());
                cookie.and_then(|((_, value), key)| unseal(&key, value, Ambient::system().now().0.as_second()))
            }
        };
        self.admit(&given.unwrap_or_default()).await
    }

    async fn admit(&self, given: &str) -> Result<Option<Arc<Viewer>>> {
        let cluster = match &self.proof {
            Proof::Password(password) => {
                memcmp::eq(&sha256(given.as_bytes()), &sha256(password.as_bytes())).then(|| self.cluster.clone())
            }
            Proof::Token(_) => self.cluster.bearing(given).filter(|_| !given.is_empty()),
        };
        let (Some(cluster), id) = (cluster, Digest::of_text(given)) else { return Ok(None) };
        self.viewers.lock().retain(|_, (since, _)| since.elapsed() < BELIEVED);
        if let Some((_, known)) = self.viewers.lock().get(&id) {
            return Ok(Some(known.clone()));
        }
        let viewer = Viewer::of(cluster).await?.map(Arc::new);
        self.viewers.lock().extend(viewer.clone().map(|it| (id, (Instant::now(), it))));
        Ok(viewer)
    }

    /// Returns the cookie to set, if the API server knows the token.
    pub(super) async fn sign_in(&self, token: &str) -> Result<Option<String>> {
        let (key, end) =
            (self.admit(token).await?.and(self.cookie_key()), Ambient::system().now().0.as_second() + SESSION_SECONDS);
        Ok(key.and_then(|key| seal(&key, token, end)).map(|it| format!("{COOKIE}={it}; {ATTRIBUTES}")))
    }

    pub(super) fn sign_out() -> String {
        format!("{COOKIE}=; Max-Age=0; {ATTRIBUTES}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_opens_only_whole_in_time_and_with_its_key() {
        let (key, token) = ([1; 32], "x".repeat(MAX_TOKEN_BYTES));
        let cookie = seal(&key, &token, 100).unwrap();
        assert!(COOKIE.len() + cookie.len() < 4096);
        assert_eq!(unseal(&key, &cookie, 99), Some(token));
        let prolonged = format!("B{}", &cookie[1..]);
        for (key, cookie, now) in [(key, &*cookie, 100), ([2; 32], &cookie, 0), (key, &prolonged, 0), (key, "AAAA", -1)]
        {
            assert_eq!(unseal(&key, cookie, now), None);
        }
    }
}
