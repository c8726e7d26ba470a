//! Holds commits against the GitSync's policy: signatures, reviews and windows.

use super::fix::{Later, Lift};
use super::intervene::Answer;
use super::policy::{self, Provenance, Vetted};
use super::windows::{self, Closed};
use super::worker::Worker;
use super::{Error, Result};
use crate::api::{Intervention, Problem, PullRequest};
use crate::git::{Commit, CommitId};
use crate::ledger::Timing;
use crate::text;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long a commit waits to learn its pull request, where only its record needs that.
const COURTESY: Duration = Duration::from_secs(2);
/// How long a forge that failed that is not asked again, and a refusal is believed.
const RESPITE: Duration = Duration::from_secs(30);
/// A forge moves the branch before it marks the pull request as merged.
const MERGE_LAG: Duration = Duration::from_secs(10);

pub const NO_FORGE: &str = "policy asks for approvals, and the GitSync names no forge";

#[derive(Default)]
pub struct Vetting {
    known: HashMap<CommitId, (Instant, Provenance)>,
    first_asked: HashMap<CommitId, Instant>,
    forge_failed: Option<(Instant, String)>,
}

impl Vetting {
    pub fn forget(&mut self, commit: CommitId) {
        self.known.remove(&commit);
        self.first_asked.remove(&commit);
    }

    pub fn forget_refusals(&mut self) {
        self.known.retain(|_, (_, provenance)| provenance.refusal.is_none());
    }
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

impl Worker {
    async fn vet(&mut self, commit: &Commit) -> Result<Provenance> {
        if let Some((_, known)) =
            self.vetting.known.get(&commit.id).filter(|(at, it)| it.refusal.is_none() || at.elapsed() < RESPITE)
        {
            return Ok(known.clone());
        }
        // An abbreviated id that two commits share names neither.
        let read = self.source.remote.read(|history| {
            Ok((history.signed(commit.id), commit.fixes.iter().filter_map(|id| history.resolve(id)).collect()))
        });
        let ((signed, endorses), policy) = (read.await?, &self.scope.spec.policy);
        let signer = match signed {
            _ if policy.signers.is_empty() => Ok(String::new()),
            Some(signed) => signed.verify(&policy.signers).await,
            None => Err("it is not signed".into()),
        };
        let needed = policy.approvals;
        let (pull_request, gap) = match self.pull_request(commit.id).await {
            Ok(pull) => (pull, None),
            Err(cause) if needed > 0 => return Err(Error::Forge(cause)),
            Err(cause) => (None, Some(format!("its pull request is not on record: {cause}"))),
        };
        let refusal = signer.clone().err().or(lack_of_approvals(pull_request.as_ref(), needed));
        let provenance = Provenance { signer: signer.unwrap_or_default(), pull_request, refusal, gap, endorses };
        self.vetting.known.insert(commit.id, (Instant::now(), provenance.clone()));
        Ok(provenance)
    }

    async fn pull_request(&mut self, commit: CommitId) -> std::result::Result<Option<PullRequest>, String> {
        let is_needed = self.scope.spec.policy.approvals > 0;
        match (&self.scope.spec.forge, &self.vetting.forge_failed) {
            (None, _) if is_needed => return Err(NO_FORGE.into()),
            (None, _) => return Ok(None),
            (_, Some((at, cause))) if !is_needed && at.elapsed() < RESPITE => return Err(cause.clone()),
            _ => {}
        }
        let asked = self.host.outside.pull_request(&self.scope, &self.source.remote, commit);
        let patience = if is_needed { RESPITE } else { COURTESY };
        let answer = tokio::time::timeout(patience, asked).await.unwrap_or(Err("the forge does not answer".into()));
        self.vetting.forge_failed = answer.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        let is_early = self.vetting.first_asked.entry(commit).or_insert_with(Instant::now).elapsed() < MERGE_LAG;
        match answer {
            Ok(None) if is_needed && is_early => {
                Err(format!("the forge knows no pull request for {} yet", commit.short()))
            }
            answer => answer,
        }
    }

    /// Puts the open commit's provenance into its story. Returns the problem, if policy refuses it.
    pub async fn admit(&mut self) -> Result<Option<Problem>> {
        let (head, spec) = (&self.ledger.head, &self.scope.spec);
        let Some(id) = head
            .open
            .as_ref()
            .filter(|open| open.admitted != Some(spec.policy.rules()) && !open.written)
            .map(|open| open.commit)
        else {
            return Ok(None);
        };
        let mut provenance = Provenance::default();
        if spec.policy.has_rules() || spec.forge.is_some() {
            // A commit that brings nothing new has nothing to answer for.
            let is_news = match head.applied {
                Some(applied) => self.source.folder(applied).await? != self.source.folder(id).await?,
                None => true,
            };
            if is_news {
                let commit = self.commit(id).await?;
                provenance = self.vet(&commit).await?;
            }
        }
        let Some(open) = &mut self.ledger.head.open else { return Ok(None) };
        (open.story.signer, open.story.pull_request) = (provenance.signer, provenance.pull_request);
        (open.admitted, open.story.refusal) =
            (provenance.refusal.is_none().then(|| self.scope.spec.policy.rules()), provenance.refusal.clone());
        open.story.warnings.extend(provenance.gap.filter(|gap| !open.story.warnings.contains(gap)));
        let hint = format!(
            "Revert it, or push a commit that passes policy and has the trailer `Lockstep-Fixes: {}`.",
            id.short()
        );
        Ok(provenance.refusal.map(|why| Problem::new(format!("policy refuses it: {why}"), hint)))
    }

    /// For a commit that opened before the forge had marked its pull request as merged.
    pub async fn complete_provenance(&mut self) {
        let lacking = self
            .ledger
            .head
            .open
            .as_ref()
            .filter(|open| open.written && open.story.pull_request.is_none())
            .map(|open| open.commit);
        if let Some(commit) =
            lacking.filter(|_| self.scope.spec.forge.is_some() && self.scope.spec.policy.approvals == 0)
        {
            let pull = self.pull_request(commit).await.ok().flatten();
            self.ledger.head.open.iter_mut().for_each(|open| open.story.pull_request.clone_from(&pull));
        }
    }

    async fn vet_all(&mut self, commits: Vec<Later>) -> Result<Vec<Vetted>> {
        let mut line = Vec::new();
        for later in commits {
            let matters =
                !later.delta.files.is_empty() || !later.commit.fixes.is_empty() || !later.commit.reverts.is_empty();
            line.push(Vetted {
                provenance: if matters { self.vet(&later.commit).await? } else { Provenance::default() },
                later,
            });
        }
        Ok(line)
    }

    async fn with_delta(&mut self, id: CommitId) -> Result<Later> {
        let commit = self.commit(id).await?;
        Ok(Later { delta: self.source.delta(&commit).await?.into(), commit })
    }

    /// Why policy keeps this much of a later commit from moving up, if it does.
    pub async fn objection_to_move(&mut self, index: usize, lift: &Lift) -> Result<Option<String>> {
        let Some(open) = self.ledger.head.open.as_ref().filter(|_| self.scope.spec.policy.has_rules()) else {
            return Ok(None);
        };
        let id = open.commit;
        let vetted = async {
            let later = self.with_delta(id).await?;
            self.admit().await?;
            let refusal = self.ledger.head.open.as_ref().and_then(|open| open.story.refusal.clone());
            let provenance = Provenance { refusal, ..Provenance::default() };
            let rest = self.later(usize::MAX).await?;
            Result::Ok([Vetted { later, provenance }].into_iter().chain(self.vet_all(rest).await?).collect::<Vec<_>>())
        };
        match vetted.await {
            // What is under way goes on without the forge.
            Err(error @ Error::Forge(_)) => Ok(Some(error.to_string())),
            line => Ok(policy::objection_to_move(&line?, index + 1, lift)),
        }
    }

    /// Why policy keeps the queue from passing these commits, if it does.
    pub async fn objection_to_way(&mut self, way: &[CommitId]) -> Result<Option<String>> {
        let (Some(&target), true, head) = (way.last(), self.scope.spec.policy.has_rules(), &self.ledger.head) else {
            return Ok(None);
        };
        let line = self.source.remote.read(|history| {
            let holds = |commit| history.contains(target, commit) == Ok(true);
            let uncleared = head
                .cleared
                .iter()
                .filter(|(refused, by)| holds(*refused) && !holds(*by) && !way.contains(refused))
                .map(|(refused, _)| *refused);
            // Before anything is applied, the way begins at the commit that the first sync began with.
            let first =
                head.open.as_ref().map(|open| open.commit).filter(|first| head.applied.is_none() && holds(*first));
            let rest = first.map(|first| history.after(Some(first), target)).transpose()?.flatten();
            Ok(uncleared.chain(first).chain(rest.unwrap_or(way.into())).collect::<Vec<_>>())
        });
        let mut commits = Vec::new();
        for id in line.await? {
            commits.push(self.with_delta(id).await?);
        }
        Ok(policy::objection_to_jump(&self.vet_all(commits).await?))
    }

    /// Returns how soon to look again, if the windows hold the open commit. One that writes nothing needs none.
    pub fn await_window(&mut self) -> Option<Duration> {
        let (active, open) = self.active.as_mut().zip(self.ledger.head.open.as_mut())?;
        let writes = !active.plan.steps.is_empty() && active.plan.problems.is_empty();
        let now = jiff::Timestamp::now();
        let closed = windows::closed(&self.scope.spec.policy, now)
            .transpose()
            .filter(|_| writes && open.timing == Timing::Unchecked);
        self.ledger.head.ticket += u64::from(active.closed.is_some() != closed.is_some());
        let opens_in = |closed: &Closed| Some(closed.opens?.duration_since(now).unsigned_abs());
        let pause = closed.as_ref().map(|it| it.as_ref().ok().and_then(opens_in).unwrap_or(RESPITE).min(RESPITE));
        active.closed = closed;
        pause
    }

    /// `None` unless a window holds the open commit.
    pub fn override_window(&mut self, approval: &Intervention) -> Option<Answer> {
        self.await_window();
        let (active, open) = self.active.as_mut().zip(self.ledger.head.open.as_mut())?;
        let closed = active.closed.as_ref()?.as_ref().ok()?;
        if approval.reason.trim().is_empty() {
            return Some(Err(format!("{}, so say why with --reason", closed.why)));
        }
        open.story.warnings.push(format!("{} let it pass although {}", approval.by, closed.why));
        (open.timing, active.closed) = (Timing::Overridden, None);
        self.ledger.head.ticket += 1;
        Some(Ok(()))
    }
}
