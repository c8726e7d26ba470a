//! Finds out where a commit comes from: its signature, its pull request and its reviews.

use crate::api::PullRequest;
use crate::destination::Destination;
use crate::model::{Commit, CommitId, text};
use crate::queue::policy::Provenance;
use crate::source::git::Remote;
use crate::source::{Error, Result, Source};
use futures::future::BoxFuture;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long a commit waits to learn its pull request, where only its record needs that.
const COURTESY: Duration = Duration::from_secs(2);
/// How long a forge that failed that is not asked again, and a refusal is believed.
const RESPITE: Duration = Duration::from_secs(30);
/// A forge moves the branch before it marks the pull request as merged.
const MERGE_LAG: Duration = Duration::from_secs(10);

pub trait PullRequests: Send + Sync {
    /// The merged pull request that brought a commit of the branch, or why the forge cannot say.
    fn pull_request<'a>(
        &'a self,
        destination: &'a Destination,
        remote: &'a Remote,
        commit: CommitId,
    ) -> BoxFuture<'a, std::result::Result<Option<PullRequest>, String>>;
}

pub struct Vetting {
    forge: Arc<dyn PullRequests>,
    known: HashMap<CommitId, (Instant, Provenance)>,
    first_asked: HashMap<CommitId, Instant>,
    forge_failed: Option<(Instant, String)>,
}

fn lack_of_approvals(pull: Option<&PullRequest>, needed: u32) -> Option<String> {
    let needs = format!("it needs {}", text::count(needed as usize, "approval"));
    match pull {
        _ if needed == 0 => None,
        None => Some(format!("{needs}, and came by no pull request")),
        Some(pull) if pull.reviewers.len() >= needed as usize => None,
        Some(pull) => Some(format!("{needs}, and pull request {} has {}", pull.number, pull.reviewers.len())),
    }
}

impl Vetting {
    pub fn new(forge: Arc<dyn PullRequests>) -> Self {
        Self { forge, known: HashMap::new(), first_asked: HashMap::new(), forge_failed: None }
    }

    pub fn forget(&mut self, commit: CommitId) {
        self.known.remove(&commit);
        self.first_asked.remove(&commit);
    }

    pub fn forget_refusals(&mut self) {
        self.known.retain(|_, (_, provenance)| provenance.refusal.is_none());
    }

    pub async fn vet(&mut self, source: &Source, commit: &Commit) -> Result<Provenance> {
        if let Some((_, known)) =
            self.known.get(&commit.id).filter(|(at, it)| it.refusal.is_none() || at.elapsed() < RESPITE)
        {
            return Ok(known.clone());
        }
        // An abbreviated id that two commits share names neither.
        let read = source.remote.read(|history| {
            Ok((history.signed(commit.id), commit.fixes.iter().filter_map(|id| history.resolve(id)).collect()))
        });
        let ((signed, endorses), policy) = (read.await?, &source.destination.config.spec.policy);
        let signer = match signed {
            _ if policy.signers.is_empty() => Ok(String::new()),
            Some(signed) => signed.verify(&policy.signers).await,
            None => Err("it is not signed".into()),
        };
        let (pull_request, gap) = match self.pull_request(source, commit.id).await {
            Ok(pull) => (pull, None),
            Err(error) if policy.approvals > 0 => return Err(error),
            Err(error) => (None, Some(format!("its pull request is not on record: {error}"))),
        };
        let refusal = signer.clone().err().or(lack_of_approvals(pull_request.as_ref(), policy.approvals));
        let provenance = Provenance { signer: signer.unwrap_or_default(), pull_request, refusal, gap, endorses };
        self.known.insert(commit.id, (Instant::now(), provenance.clone()));
        Ok(provenance)
    }

    pub async fn pull_request(&mut self, source: &Source, commit: CommitId) -> Result<Option<PullRequest>> {
        let spec = &source.destination.config.spec;
        let is_needed = spec.policy.approvals > 0;
        match (&spec.forge, &self.forge_failed) {
            (None, _) if is_needed => return Err(Error::NoForge),
            (None, _) => return Ok(None),
            (_, Some((at, cause))) if !is_needed && at.elapsed() < RESPITE => {
                return Err(Error::ForgeAway(cause.clone()));
            }
            _ => {}
        }
        let (asked, patience) = (
            self.forge.pull_request(&source.destination, &source.remote, commit),
            if is_needed { RESPITE } else { COURTESY },
        );
        let answer = tokio::time::timeout(patience, asked).await.unwrap_or(Err("the forge does not answer".into()));
        self.forge_failed = answer.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        // The time that a forge is away gives it none to catch up.
        let is_early =
            answer.is_ok() && self.first_asked.entry(commit).or_insert_with(Instant::now).elapsed() < MERGE_LAG;
        match answer {
            Ok(None) if is_needed && is_early => {
                Err(Error::ForgeAway(format!("the forge knows no pull request for {} yet", commit.short())))
            }
            answer => answer.map_err(Error::ForgeAway),
        }
    }
}
