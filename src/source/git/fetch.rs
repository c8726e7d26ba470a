//! One round with a remote: list its refs, and download the branches that moved.

use super::access::Credentials;
use super::refs::Refs;
use super::route::Route;
use super::{Error, Result, offer};
use crate::model::CommitId;
use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, RemoteCallbacks, RemoteRedirect, Repository,
};
use std::collections::BTreeSet;
use std::path::Path;

/// The branches, or whole names of refs, to download. `None` is the remote's HEAD.
pub type Wanted = BTreeSet<Option<String>>;

fn callbacks<'a>(route: &'a Route, credentials: &'a Credentials, alive: &'a dyn Fn() -> bool) -> RemoteCallbacks<'a> {
    let mut callbacks = RemoteCallbacks::new();
    callbacks.transfer_progress(|_| alive()).sideband_progress(|_| alive());
    credentials.offer(route, &mut callbacks);
    callbacks
}

/// Moves a ref of the remote forward to `commit`.
pub fn push(
    route: &Route,
    credentials: &Credentials,
    clone: &Path,
    name: &str,
    commit: CommitId,
    alive: &dyn Fn() -> bool,
) -> Result<()> {
    let repository = Repository::open_bare(clone)?;
    let (mut callbacks, mut options) = (callbacks(route, credentials, alive), git2::PushOptions::new());
    callbacks.push_update_reference(|_, refusal| refusal.map_or(Ok(()), |why| Err(git2::Error::from_str(why))));
    options.remote_callbacks(callbacks).proxy_options(route.proxy()?);
    if !route.may_move {
        options.follow_redirects(RemoteRedirect::None);
    }
    let pushed = repository
        .remote_anonymous(&route.url)
        .and_then(|mut remote| remote.push(&[format!("{commit}:{name}")], Some(&mut options)));
    pushed.map_err(|error| Error::Away(error.message().trim().into()))
}

/// `alive` is called as data arrives; returning false abandons the transfer.
pub fn fetch(
    route: &Route,
    credentials: &Credentials,
    clone: &Path,
    wanted: &Wanted,
    alive: &dyn Fn() -> bool,
) -> Result<Refs> {
    let repository = Repository::open_bare(clone)?;
    let local = |name: &str| format!("refs/lockstep/{}", name.trim_start_matches("refs/"));
    let (_folder, offer) =
        offer::view(&repository, wanted.iter().map(|branch| local(&Refs::name_of(branch.as_deref()))))?;
    if !route.may_move {
        offer.config()?.set_bool("http.followRedirects", false)?;
    }
    let callbacks = || callbacks(route, credentials, alive);
    let mut remote = offer.remote_anonymous(&route.url).map_err(|error| Error::Refused(error.message().into()))?;
    let mut connection =
        remote.connect_auth(Direction::Fetch, Some(callbacks()), Some(route.proxy()?)).map_err(classify)?;

    let mut refs = Refs::default();
    for head in connection.list().map_err(classify)? {
        // An annotated tag is listed again with `^{}`, after itself, as the commit that it names.
        refs.tips.insert(head.name().trim_end_matches("^{}").into(), CommitId(head.oid()));
        if head.name() == "HEAD" {
            refs.default_branch =
                head.symref_target().and_then(|name| name.strip_prefix("refs/heads/")).map(Into::into);
        }
    }

    let has = |tip: &CommitId| repository.find_commit(tip.0).is_ok();
    let moved: Vec<(String, CommitId)> = wanted
        .iter()
        .filter_map(|branch| Some((Refs::name_of(branch.as_deref()), refs.tip(branch.as_deref())?)))
        .filter(|(name, tip)| repository.refname_to_id(&local(name)).ok() != Some(tip.0) || !has(tip))
        .collect();
    if !moved.is_empty() {
        let names: Vec<&str> = moved.iter().map(|(name, _)| name.as_str()).collect();
        let mut options = FetchOptions::new();
        // These replace the connection's options, so without a proxy the download would go around it.
        options.remote_callbacks(callbacks()).proxy_options(route.proxy()?).download_tags(AutotagOption::None);
        connection.remote().download(&names, Some(&mut options)).map_err(classify)?;
        for (name, tip) in &moved {
            repository.find_commit(tip.0)?;
            repository.reference(&local(name), tip.0, true, "fetch")?;
        }
    }
    Ok(refs)
}

/// The refs of a repository on this machine, which is read in place.
pub fn read_local(path: &Path) -> Result<Refs> {
    let read = || {
        let repository = Repository::open(path)?;
        let mut refs = Refs::default();
        let head = repository.find_reference("HEAD")?;
        let target = String::from_utf8_lossy(head.symbolic_target_bytes().unwrap_or_default()).into_owned();
        refs.default_branch = target.strip_prefix("refs/heads/").map(Into::into);
        for reference in [Ok(head)].into_iter().chain(repository.references()?) {
            let reference = reference?;
            if let Ok(commit) = reference.peel_to_commit() {
                refs.tips.insert(String::from_utf8_lossy(reference.name_bytes()).into(), CommitId(commit.id()));
            }
        }
        Ok(refs)
    };
    read().map_err(|error: git2::Error| Error::Refused(error.message().into()))
}

fn classify(error: git2::Error) -> Error {
    let message = error.message().trim().to_string();
    let refusals = [
        "status code: 401",
        "status code: 403",
        "status code: 404",
        "authentication",
        "remote error",
        "to authenticate",
        "does not appear to be a git repository",
        "Repository not found",
        "unsupported URL protocol",
        "invalid content-type",
    ];
    match (error.class(), error.code()) {
        _ if message.contains("hostkey") => {
            Error::Refused("its host key is not in known_hosts; add all that ssh-keyscan prints for it".into())
        }
        // After a certificate callback, libgit2 gives the general code.
        (class, code)
            if code == ErrorCode::Certificate || class == ErrorClass::Ssl && message.contains("certificate") =>
        {
            Error::Refused(format!("{message}; if a private CA signed it, give that as ca.crt in the GitSync's Secret"))
        }
        (_, ErrorCode::Auth) => Error::Refused(message),
        _ if refusals.iter().any(|refusal| message.contains(refusal)) => Error::Refused(message),
        (ErrorClass::Odb | ErrorClass::Object | ErrorClass::Reference | ErrorClass::Zlib, _) => Error::Damaged(message),
        // A thin pack builds on objects that the clone claimed to have.
        (ErrorClass::Indexer, _) if message.contains("missing") => Error::Damaged(message),
        _ => Error::Away(message),
    }
}
