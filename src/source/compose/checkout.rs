//! One commit, or a folder on disk, with a way to what its files name outside it.

use super::overlay::{Mount, Mounts, Overlay};
use crate::api::foreign::{Repo, Revision};
use crate::model::{CommitId, Digest, FolderMove, range, to_json};
use crate::source::failure::Failure;
use crate::source::git::{self, Endpoint, Remote, redact};
use crate::source::render::{Disk, Tree};
use crate::source::view::{FilePins, View};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum Checkout<'a> {
    Git { remote: &'a Remote, commit: CommitId, pins: &'a FilePins, moved: Option<&'a FolderMove> },
    Disk(&'a Disk),
}

pub static NO_PINS: FilePins = FilePins::new();

/// The same for each spelling of a repository.
fn identity(url: &str) -> String {
    let local = || url.trim_start_matches("file://").trim_end_matches('/').to_string();
    Endpoint::of(url).map_or_else(local, |it| format!("{}/{}", it.host(), it.path()).to_lowercase())
}

/// The URLs that lead to a checkout's repository.
pub struct Aliases {
    urls: Vec<String>,
    /// `None` on disk, where the folder stands for any branch.
    default_branch: Option<Option<String>>,
}

impl Aliases {
    /// `branch` is the one that the GitSync follows.
    pub fn cover(&self, repo: &Repo, branch: Option<&str>) -> bool {
        let is_same = |default: &Option<String>| {
            let own = branch.map(|it| it.trim_start_matches("refs/heads/")).or(default.as_deref());
            match &repo.revision {
                Revision::Head => own == default.as_deref(),
                Revision::Branch(name) | Revision::Fixed(name) => own == Some(name),
            }
        };
        let is_branch = !matches!(repo.revision, Revision::Fixed(_));
        self.has(&repo.url) && self.default_branch.as_ref().map_or(is_branch, is_same)
    }

    pub fn has(&self, url: &str) -> bool {
        self.urls.contains(&identity(url))
    }

    /// Whether a URL is on the same server, where the same credentials may be shown.
    pub fn shares_host(own: &str, url: &str) -> bool {
        let place = |url| Endpoint::of(url).map(|it| (it.scheme().to_string(), it.host().to_string(), it.port()));
        place(own).is_some_and(|own| Some(own) == place(url))
    }
}

impl<'a> Checkout<'a> {
    pub fn of(remote: &'a Remote, commit: CommitId) -> Self {
        Self::Git { remote, commit, pins: &NO_PINS, moved: None }
    }

    pub fn id(self) -> serde_json::Value {
        match self {
            Self::Git { remote, commit, pins, .. } => json!([remote.url, commit, pins]),
            Self::Disk(disk) => json!(disk.root),
        }
    }

    /// The commit before, on the branch.
    pub async fn earlier(self) -> git::Result<Option<Self>> {
        let Self::Git { remote, commit, .. } = self else { return Ok(None) };
        Ok(remote.glance(|history| history.commit(commit)).await?.parent.map(|parent| Self::of(remote, parent)))
    }

    /// No commit bears on them.
    pub async fn aliases_of(remote: &Remote) -> git::Result<Aliases> {
        Checkout::of(remote, CommitId(git2::Oid::ZERO_SHA1)).aliases().await
    }

    /// A clone on this machine also goes by the URLs of its remotes.
    pub async fn aliases(self) -> git::Result<Aliases> {
        let remotes = |repository: &git2::Repository| {
            let config = repository.config().and_then(|mut it| it.snapshot());
            let mut urls = Vec::new();
            drop(config.and_then(|config| {
                config
                    .entries(Some(r"^remote\..*\.url$"))?
                    .for_each(|it| urls.push(String::from_utf8_lossy(it.value_bytes()).into_owned()))
            }));
            urls
        };
        let (urls, default_branch) = match self {
            Self::Git { remote, .. } => {
                let mut urls = vec![remote.url.clone()];
                if crate::api::local_path(&remote.url).is_some() {
                    urls.extend(remote.glance(|history| Ok(remotes(history.0))).await?);
                }
                (urls, Some(remote.snapshots().borrow().refs.as_ref().and_then(|refs| refs.default_branch.clone())))
            }
            Self::Disk(disk) => (git2::Repository::open(&disk.root).iter().flat_map(remotes).collect(), None),
        };
        Ok(Aliases { urls: urls.iter().map(|url| identity(url)).collect(), default_branch })
    }

    /// Also gives what `read` has asked for and `mounts` lacks.
    pub async fn read<T>(
        self,
        mounts: &Mounts,
        read: impl FnOnce(&Overlay) -> git::Result<T>,
    ) -> git::Result<(T, Wanted)> {
        let through = |tree: &dyn Tree, url: &str| {
            let overlay = Overlay::new(tree, url, mounts)?;
            Ok((read(&overlay)?, Wanted(overlay.into_wanted())))
        };
        match self {
            Self::Git { remote, commit, pins, moved } => {
                remote.read(|history| through(&View { history, commit, pins, moved }, &remote.url)).await
            }
            Self::Disk(disk) => through(disk, ""),
        }
    }
}

/// What is outside the repository, by the place that it is to have.
pub struct Wanted(pub BTreeMap<String, crate::source::render::Outside>);

impl Wanted {
    /// A branch or a URL may give other content tomorrow, and that alone changes no commit.
    pub fn digest(&self) -> Digest {
        Digest::of(&to_json(&self.0))
    }
}

/// Also says whether the revision is a branch.
pub async fn mount(remote: &Remote, revision: &Revision) -> Result<(Mount, bool), Failure> {
    let (commit, is_branch) = fetch(remote, revision).await?;
    Ok((Mount::Git { url: remote.url.clone(), clone: remote.reopen().await?.into(), commit }, is_branch))
}

/// A branch is followed from now on, and is read as it was last fetched.
pub async fn revision_in(remote: &Remote, revision: &Revision) -> Result<CommitId, Failure> {
    let branch = match revision {
        Revision::Head => None,
        Revision::Branch(name) => Some(&**name),
        Revision::Fixed(_) => return Ok(fetch(remote, revision).await?.0),
    };
    remote.follow(branch);
    let tip = remote.snapshots().borrow().refs.as_ref().and_then(|refs| refs.tip(branch));
    match tip {
        Some(tip) if remote.glance(|history| Ok(history.has(tip))).await? => Ok(tip),
        _ => Ok(fetch(remote, revision).await?.0),
    }
}

async fn fetch(remote: &Remote, revision: &Revision) -> Result<(CommitId, bool), Failure> {
    let name = match revision {
        Revision::Head => "HEAD",
        Revision::Branch(name) | Revision::Fixed(name) => name,
    };
    let is_id = name.len() >= 7 && name.bytes().all(|it| it.is_ascii_hexdigit());
    let held = || remote.read(|history| Ok(history.resolve(name).filter(|_| is_id)));
    let (mut commit, mut is_branch) = (held().await?, false);
    if commit.is_none() {
        let refs = remote.fetch_once(None).await?;
        let tag = range::best(name, refs.tips.keys().filter_map(|it| it.strip_prefix("refs/tags/")));
        let branch = format!("refs/heads/{name}");
        let whole = match revision {
            Revision::Fixed(_) => [
                Some(name.into()),
                Some(format!("refs/tags/{name}")),
                Some(branch),
                tag.map(|it| format!("refs/tags/{it}")),
            ],
            _ => [Some(name.into()), Some(branch), None, None],
        };
        match whole.into_iter().flatten().find(|it| refs.tips.contains_key(it)) {
            Some(whole) => {
                is_branch = !whole.starts_with("refs/tags/");
                let refs = if whole == "HEAD" { refs } else { remote.fetch_aside(&whole).await? };
                commit = refs.tips.get(&whole).copied();
            }
            None if is_id => {
                // Not every server gives out a commit by its id, so it is looked for on the branches and tags.
                let mut names: Vec<_> = refs
                    .tips
                    .iter()
                    .filter(|(it, _)| it.starts_with("refs/heads/") || it.starts_with("refs/tags/"))
                    .collect();
                names.sort_by_key(|(_, tip)| !tip.to_string().starts_with(name));
                let mut names = names.into_iter().take(50);
                while let Some((other, _)) = names.next().filter(|_| commit.is_none()) {
                    commit = held().await?;
                    if commit.is_none() {
                        remote.fetch_aside(other).await?;
                        commit = held().await?;
                    }
                }
            }
            None => {}
        }
    }
    let commit = commit.ok_or_else(|| format!("{} has no revision {name}", redact(&remote.url)))?;
    Ok((commit, is_branch))
}
