//! Who lockstep is to a remote, and how it knows the remote.

use super::authority;
use super::github_app::App;
use super::route::Route;
use super::url::Endpoint;
use crate::source::network::Reach;
use base64::prelude::{BASE64_STANDARD, Engine};
use git2::{CertificateCheckStatus, Cred, CredentialType, RemoteCallbacks};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;

#[derive(Clone, Default)]
pub struct Credentials {
    /// Whether this process's own SSH agent, keys and credential helper may be used.
    pub ambient: bool,
    pub username: Option<String>,
    /// Or a token, or the passphrase of the key.
    pub password: Option<String>,
    pub ssh_key: Option<String>,
    pub known_hosts: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub ca: Option<String>,
    pub app: Option<App>,
}

fn refuse(message: String) -> git2::Error {
    git2::Error::new(git2::ErrorCode::Auth, git2::ErrorClass::Callback, message)
}

impl Credentials {
    /// With a GitHub App's token as the password. `app` is left only if that is so.
    pub(super) async fn for_use_at(mut self, url: &str, reach: &Reach) -> super::Result<Self> {
        let endpoint = Endpoint::of(url).filter(|it| it.scheme().starts_with("http"));
        let Some((app, endpoint)) = self.app.take().zip(endpoint) else { return Ok(self) };
        let token = app.token(&endpoint.github_api(), &endpoint.owner_and_name(), self.ca.as_deref(), reach).await?;
        Ok(Self { username: Some("x-access-token".into()), password: Some(token), app: Some(app), ..self })
    }

    pub(super) fn offer<'a>(&'a self, route: &'a Route, callbacks: &mut RemoteCallbacks<'a>) {
        let mut attempts = 0..;
        callbacks.credentials(move |url, user, wanted| {
            if wanted == CredentialType::USERNAME {
                return Cred::username(self.username.as_deref().unwrap_or("git"));
            }
            let mut offers = self.offers(url, user, wanted.contains(CredentialType::SSH_KEY)).into_iter().flatten();
            offers
                .nth(attempts.next().unwrap_or(0))
                .ok_or_else(|| refuse("authentication failed: it took none of the credentials".into()))
        });
        callbacks.certificate_check(move |certificate, host| {
            let is_trusted = match (
                certificate.as_x509(),
                certificate.as_hostkey().and_then(|it| it.hostkey()),
                &self.known_hosts,
            ) {
                (Some(leaf), ..) => self.ca.as_ref().is_some_and(|ca| authority::vouches(ca, leaf.data(), host, route)),
                (_, Some(key), Some(known)) if is_known(known, &host_name(&route.named, &route.name_of(host)), key) => {
                    true
                }
                (.., None) if self.ambient => false,
                _ => return Err(refuse("unknown hostkey".into())),
            };
            Ok(if is_trusted {
                CertificateCheckStatus::CertificateOk
            } else {
                CertificateCheckStatus::CertificatePassthrough
            })
        });
    }

    fn offers(&self, url: &str, user: Option<&str>, is_ssh: bool) -> Vec<Result<Cred, git2::Error>> {
        let name = user.filter(|_| is_ssh).or(self.username.as_deref()).or(user).unwrap_or("git");
        match (is_ssh, &self.ssh_key, &self.password) {
            (true, Some(key), passphrase) => vec![Cred::ssh_key_from_memory(name, None, key, passphrase.as_deref())],
            (false, _, Some(password)) => vec![Cred::userpass_plaintext(name, password.trim())],
            _ if !self.ambient => Vec::new(),
            (false, ..) => {
                vec![git2::Config::open_default().and_then(|config| Cred::credential_helper(&config, url, user))]
            }
            (true, ..) => {
                let files = ["id_ed25519", "id_ecdsa", "id_rsa"]
                    .map(|file| dirs::home_dir().unwrap_or_default().join(".ssh").join(file));
                let keys = files.iter().filter(|file| file.exists()).map(|file| Cred::ssh_key(name, None, file, None));
                std::env::var_os("SSH_AUTH_SOCK")
                    .map(|_| Cred::ssh_key_from_agent(name))
                    .into_iter()
                    .chain(keys)
                    .collect()
            }
        }
    }
}

/// As known_hosts writes it.
fn host_name(url: &str, host: &str) -> String {
    match Endpoint::of(url).and_then(|it| it.port()) {
        Some(port) if port != 22 => format!("[{host}]:{port}"),
        _ => host.into(),
    }
}

fn is_known(known_hosts: &str, host: &str, key: &[u8]) -> bool {
    let is_hash_of_host = |hashed: &str| {
        let (salt, hash) = hashed.split_once('|')?;
        let key = PKey::hmac(&BASE64_STANDARD.decode(salt).ok()?).ok()?;
        Some(
            BASE64_STANDARD
                .encode(Signer::new(MessageDigest::sha1(), &key).ok()?.sign_oneshot_to_vec(host.as_bytes()).ok()?)
                == hash,
        )
    };
    let is_host = |name: &str| {
        name.eq_ignore_ascii_case(host) || name.strip_prefix("|1|").and_then(is_hash_of_host) == Some(true)
    };
    let key = BASE64_STANDARD.encode(key);
    let with_key = known_hosts.lines().filter(|line| line.split_whitespace().any(|word| word == key));
    let firsts: Vec<_> = with_key.filter_map(|line| line.split_whitespace().next()).collect();
    !firsts.contains(&"@revoked") && firsts.iter().any(|names| names.split(',').any(is_host))
}
