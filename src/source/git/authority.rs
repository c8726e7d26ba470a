//! Checks a server's certificate against a GitSync's own authorities. libgit2 has only one list of them for the whole
//! process, and shows only the server's own certificate.

use super::route::Route;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509StoreContext};

pub fn vouches(ca: &str, leaf: &[u8], host: &str, route: &Route) -> bool {
    let is_signed = |between: Vec<X509>| is_signed_by(leaf, between, ca, host).unwrap_or(false);
    is_signed(Vec::new()) || chain_of(host, route).is_some_and(is_signed)
}

/// What the server presents. None of it is trusted: it only links the certificate that libgit2 saw to an authority.
fn chain_of(host: &str, route: &Route) -> Option<Vec<X509>> {
    let mut connector = SslConnector::builder(SslMethod::tls_client()).ok()?;
    connector.set_verify(SslVerifyMode::NONE);
    let stream = connector.build().connect(host, route.connect(host).ok()?).ok()?;
    Some(stream.ssl().peer_cert_chain()?.iter().map(ToOwned::to_owned).collect())
}

fn is_signed_by(leaf: &[u8], between: Vec<X509>, ca: &str, host: &str) -> Result<bool, ErrorStack> {
    let (mut store, mut rules, mut chain) = (X509StoreBuilder::new()?, X509VerifyParam::new()?, Stack::new()?);
    X509::stack_from_pem(ca.as_bytes())?.into_iter().try_for_each(|certificate| store.add_cert(certificate))?;
    between.into_iter().try_for_each(|certificate| chain.push(certificate))?;
    match host.parse() {
        Ok(address) => rules.set_ip(address)?,
        Err(_) => rules.set_host(host)?,
    }
    rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    store.set_param(&rules)?;
    X509StoreContext::new()?.init(&store.build(), &*X509::from_der(leaf)?, &chain, |context| context.verify_cert())
}
