//! A generated certificate is kept only for as long as it has the names that the chart would give it now. Pure.

use super::shape::{Fillings, Hole};
use openssl::pkey::PKey;
use openssl::x509::X509;
use std::collections::HashSet;

fn names(certificate: &X509) -> (Option<Vec<u8>>, Vec<Option<Vec<u8>>>) {
    let others = certificate.subject_alt_names().into_iter().flatten();
    let others = others.map(|it| it.dnsname().map(str::as_bytes).or(it.ipaddress()).map(Vec::from));
    (certificate.subject_name().to_der().ok(), others.collect())
}

fn signs(issuer: &X509, certificate: &X509) -> bool {
    issuer.public_key().and_then(|key| certificate.verify(&key)).unwrap_or(false)
}

/// The certificates whose names have changed, and all that must be made anew with them: their authority, what else it
/// has signed, and the keys of these. Helm cannot be made to sign with an authority that it made earlier.
pub fn outdated(kept: &Fillings) -> HashSet<Hole> {
    let read = |text: &str| X509::from_pem(text.as_bytes()).ok();
    let fresh: Vec<_> = kept.keys().filter_map(|hole| Some((hole, read(hole.first()?)?))).collect();
    // A chart may give a certificate a random name.
    let has_changed = |(hole, fresh): &&(&Hole, X509)| {
        let is_steady = hole.iter().filter_map(|sample| read(sample)).all(|sample| names(&sample) == names(fresh));
        is_steady && read(&kept[*hole]).is_some_and(|earlier| names(&earlier) != names(fresh))
    };
    let changed: Vec<_> = fresh.iter().filter(has_changed).map(|(_, it)| it).collect();
    let issuers: Vec<_> = fresh
        .iter()
        .map(|(_, it)| it)
        .filter(|it| changed.iter().any(|changed| signs(it, changed)))
        .chain(changed.clone())
        .collect();
    let renewed: Vec<_> =
        fresh.iter().filter(|(_, it)| issuers.iter().any(|issuer| *issuer == it || signs(issuer, it))).collect();
    let is_their_key = |hole: &&Hole| {
        let key = hole.first().and_then(|text| PKey::private_key_from_pem_passphrase(text.as_bytes(), b"").ok());
        key.is_some_and(|key| renewed.iter().any(|(_, it)| it.public_key().is_ok_and(|public| public.public_eq(&key))))
    };
    kept.keys().filter(is_their_key).chain(renewed.iter().map(|(hole, _)| *hole)).cloned().collect()
}
