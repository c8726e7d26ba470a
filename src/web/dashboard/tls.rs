//! The daemon's certificate, and a listener that speaks TLS with it.

use crate::api::foreign::values::entries;
use crate::destination::{Cluster, Place};
use crate::model::Json;
use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use serde_json::json;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_native_tls::{TlsAcceptor, TlsStream, native_tls};
use tokio_util::sync::CancellationToken;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon a certificate that was renewed is taken up.
const PERIOD: Duration = Duration::from_secs(30);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Identity {
    acceptor: TlsAcceptor,
    /// Seals the cookies. It follows from the private key, so that every replica has the same.
    pub(super) cookie_key: [u8; 32],
}

/// `None` until there is one.
pub type Current = watch::Receiver<Option<Arc<Identity>>>;

/// The certificate and the key, in PEM.
fn self_signed(namespace: &str) -> Result<[String; 2], ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let (mut name, mut serial, mut new) = (X509Name::builder()?, BigNum::new()?, X509::builder()?);
    name.append_entry_by_nid(Nid::COMMONNAME, "lockstep")?;
    serial.rand(127, MsbOption::MAYBE_ZERO, false)?;
    let name = name.build();
    new.set_version(2)?;
    new.set_serial_number(&*serial.to_asn1_integer()?)?;
    new.set_subject_name(&name)?;
    new.set_issuer_name(&name)?;
    new.set_pubkey(&key)?;
    new.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    new.set_not_after(&*Asn1Time::days_from_now(3650)?)?;
    let mut hosts = SubjectAlternativeName::new();
    hosts.dns("localhost").dns(&format!("lockstep.{namespace}.svc")).ip("127.0.0.1");
    new.append_extension(hosts.build(&new.x509v3_context(None, None))?)?;
    new.sign(&key, MessageDigest::sha256())?;
    Ok([new.build().to_pem()?, key.private_key_to_pem_pkcs8()?].map(|pem| String::from_utf8_lossy(&pem).into_owned()))
}

impl Identity {
    fn new(certificate: &str, key: &str) -> Result<Self, Failure> {
        let key = PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")?.private_key_to_pem_pkcs8()?;
        let acceptor = native_tls::TlsAcceptor::new(native_tls::Identity::from_pkcs8(certificate.as_bytes(), &key)?)?;
        Ok(Self { acceptor: acceptor.into(), cookie_key: sha256(&[b"lockstep cookies\n", &*key].concat()) })
    }

    /// A Secret that is missing is made, with a self-signed certificate.
    async fn read(cluster: &Cluster, secret: Option<&Place>) -> Result<Self, Failure> {
        let Some(place) = secret else { return self_signed("lockstep").map(|[it, key]| Self::new(&it, &key))? };
        let stored = match cluster.get(place).await? {
            Some(stored) => stored,
            None => {
                let ([certificate, key], mut new) = (self_signed(&place.namespace)?, place.manifest());
                new.set("type", "kubernetes.io/tls");
                new.set("stringData", json!({"tls.crt": certificate, "tls.key": key}));
                cluster.create_or_adopt(place, &new).await?
            }
        };
        let values = entries(&stored);
        let (certificate, key) =
            values.get("tls.crt").zip(values.get("tls.key")).ok_or("it needs tls.crt and tls.key")?;
        Self::new(certificate, key)
    }

    /// With no Secret, a self-signed certificate is made for the first visitor, and lasts as long as the process.
    /// Trouble here stops no queue.
    fn follow(cluster: Cluster, secret: Option<Place>, first_visit: CancellationToken) -> Current {
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            if secret.is_none() {
                first_visit.cancelled().await;
            }
            while secret.is_some() || sender.borrow().is_none() {
                match Self::read(&cluster, secret.as_ref()).await {
                    Ok(identity) => drop(sender.send_replace(Some(Arc::new(identity)))),
                    Err(error) => tracing::warn!(%error, "cannot read the Secret with the dashboard's certificate"),
                }
                let pause = if sender.borrow().is_some() { PERIOD } else { Duration::from_secs(5) };
                tokio::time::sleep(pause).await;
            }
        });
        receiver
    }
}

pub struct Listener {
    socket: TcpListener,
    pub identity: Current,
    first_visit: CancellationToken,
    /// They run side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    /// `secret` is where the certificate is kept.
    pub fn new(socket: TcpListener, cluster: Cluster, secret: Option<Place>) -> Self {
        let first_visit = CancellationToken::new();
        let identity = Identity::follow(cluster, secret, first_visit.clone());
        Self { socket, identity, first_visit, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    self.first_visit.cancel();
                    let mut current = self.identity.clone();
                    let greet = async move {
                        let identity = current.wait_for(Option::is_some).await.ok()?.clone()?;
                        Some((identity.acceptor.accept(stream).await.ok()?, peer))
                    };
                    self.handshakes.spawn(async { tokio::time::timeout(HANDSHAKE_TIMEOUT, greet).await.ok()? });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(greeted)) = ended {
                        return greeted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
