//! Keeps a plan and a commit status on each open pull request.

use super::client::Forge;
use super::comment::PLAN;
use super::dialect::{Pull, State, Status, commit_id};
use super::markdown::{self, Page, code};
use super::statuses::Slot;
use super::{Error, Result};
use crate::api::{GitSyncStatus, Phase};
use crate::destination::Destination;
use crate::model::{CommitId, Json, text};
use crate::prepare::{self, Proposal};
use crate::source::git::Remotes;
use crate::source::remote_of;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A plan rests on the cluster too, which may change while Git does not.
const SHELF_LIFE: Duration = Duration::from_secs(300);

/// The pull request's head, the branch's tip, and where the queue stands.
type Basis = (CommitId, CommitId, Option<String>, Phase, Option<String>);

struct Planned {
    basis: Basis,
    at: Instant,
    verdict: Status,
    is_affected: bool,
    text: String,
}

/// A commit that may be merged: a pull request's head, or what a merge queue has made of it.
struct Candidate {
    pull: Pull,
    commit: CommitId,
    /// The ref that has it.
    source: String,
    is_in_merge_queue: bool,
}

pub struct Plans {
    destination: Destination,
    remotes: Arc<Remotes>,
    /// Both by a candidate's ref.
    planned: HashMap<String, Planned>,
    posted: HashMap<String, (Vec<Slot>, Status)>,
}

impl Candidate {
    fn of(forge: &Forge, pull: Pull) -> Option<Self> {
        Some(Self { commit: pull.head?, source: forge.dialect.head_ref(pull.number), pull, is_in_merge_queue: false })
    }
}

/// Those of the pull requests' commits that GitHub's merge queue waits for a status of.
async fn merge_queue(forge: &Forge, branch: &str, pulls: &[Pull]) -> Result<Vec<Candidate>> {
    let Some(path) = forge.dialect.merge_queue(branch).filter(|_| !pulls.is_empty()) else { return Ok(Vec::new()) };
    let read = |entry: &Value| {
        let number: u64 = entry.text("ref").rsplit_once("/pr-")?.1.split('-').next()?.parse().ok()?;
        let (pull, commit) =
            (pulls.iter().find(|it| it.number == number)?.clone(), commit_id(entry.text("object.sha"))?);
        Some(Candidate { pull, commit, source: entry.text("ref").into(), is_in_merge_queue: true })
    };
    Ok(forge.unless_missing(forge.list(&path).await).await?.iter().flatten().filter_map(read).collect())
}

fn describe(name: &str, proposal: &Proposal, queue: &GitSyncStatus) -> (Status, Page) {
    let mut page = Page::default();
    let (state, description) = match proposal {
        Proposal::Unaffected => (State::Success, format!("no change to {name}")),
        Proposal::Withheld => (State::Pending, "a fork is not planned where a plan could show a secret".into()),
        Proposal::Conflicts(files) => {
            (State::Failure, format!("it conflicts with the branch in {}", text::list(files)))
        }
        Proposal::Planned { plan, .. } => plan
            .problems
            .first()
            .map_or((State::Success, markdown::tally(plan)), |problem| (State::Failure, problem.to_string())),
        Proposal::Grouped(groups) => {
            let count: usize = groups.iter().map(|it| it.members.len()).sum();
            let summary =
                format!("it changes {}, in {}", text::count(count, "member"), text::count(groups.len(), "way"));
            let failure =
                groups.iter().find_map(|it| Some(format!("{}: {}", text::list(&it.members), it.problems.first()?)));
            failure.map_or((State::Success, summary), |it| (State::Failure, it))
        }
    };
    match proposal {
        Proposal::Planned { plan, closed } => {
            page.paragraph(format!(
                "### Plan for {}: {}",
                code(name),
                if state == State::Success { &description } else { "it fails" }
            ));
            if let Some(why) = closed {
                page.paragraph(format!("If it is merged now it waits: {}.", code(why)));
            }
            if matches!(queue.phase, Phase::Halted | Phase::Suspended | Phase::Waiting) {
                page.paragraph(format!("The queue is {:?}: {}", queue.phase, code(&queue.message)));
            }
            page.queue("Ahead of it in the queue", &queue.queue, queue.queued);
            page.plan(plan)
        }
        Proposal::Grouped(groups) => {
            page.paragraph(format!(
                "### Plan for {}: {}",
                code(name),
                if state == State::Success { &description } else { "it fails" }
            ));
            page.queue("Ahead of it on the way through the stages", &queue.queue, queue.queued);
            for group in groups {
                page.paragraph(format!("#### {}: {}", code(&text::list(&group.members)), markdown::tally(group)))
                    .plan(group);
            }
            &mut page
        }
        _ => page.paragraph(format!("### Plan for {}: {}", code(name), code(&description))),
    };
    (Status { state, description }, page)
}

impl Plans {
    pub fn new(destination: Destination, remotes: Arc<Remotes>) -> Self {
        Self { destination, remotes, planned: HashMap::new(), posted: HashMap::new() }
    }

    fn branch_and_tip(&self) -> Option<(String, CommitId)> {
        let refs = remote_of(&self.destination, &self.remotes).snapshots().borrow().refs.clone()?;
        let branch = self.destination.config.spec.branch.as_deref();
        Some((branch.or(refs.default_branch.as_deref())?.trim_start_matches("refs/heads/").into(), refs.tip(branch)?))
    }

    /// One pull request's trouble keeps no other from its plan.
    pub async fn update(&mut self, forge: &Forge, queue: &GitSyncStatus) -> Result<()> {
        let Some((branch, tip)) = self.branch_and_tip() else { return Ok(()) };
        let pulls = forge.open_pulls(&branch).await?;
        // A merge queue gives up on a status that is late, so it comes first.
        let (mut candidates, mut trouble) = match merge_queue(forge, &branch, &pulls).await {
            Ok(candidates) => (candidates, Ok(())),
            Err(error) => (Vec::new(), Err(error)),
        };
        candidates.extend(pulls.into_iter().filter_map(|pull| Candidate::of(forge, pull)));
        let is_open = |source: &String| candidates.iter().any(|it| it.source == *source);
        self.planned.retain(|source, _| is_open(source));
        self.posted.retain(|source, _| is_open(source));
        for candidate in &candidates {
            match self.report(forge, candidate, tip, queue).await {
                Err(error @ Error::Limited(_)) => return Err(error),
                Err(error) => trouble = Err(Error::new(format!("pull request {}: {error}", candidate.pull.number))),
                Ok(_) => {}
            }
        }
        trouble
    }

    /// Returns its status, or `None` if it has been merged.
    async fn report(
        &mut self,
        forge: &Forge,
        candidate: &Candidate,
        tip: CommitId,
        queue: &GitSyncStatus,
    ) -> Result<Option<Status>> {
        let (config, Candidate { pull, commit, source, .. }) = (self.destination.config.clone(), candidate);
        let basis = (*commit, tip, queue.applied_commit.clone(), queue.phase, queue.observed_refresh.clone());
        // Only someone who may merge can put it in the queue.
        let is_allowed = !pull.is_fork
            || candidate.is_in_merge_queue
            || config.spec.forge.as_ref().is_some_and(|forge| forge.plan_forks);
        let is_due = self.planned.get(source).is_none_or(|old| old.basis != basis || old.at.elapsed() > SHELF_LIFE);
        if is_allowed && is_due {
            let Some(planned) = self.plan(forge, candidate, basis, queue).await? else { return Ok(None) };
            self.planned.insert(source.clone(), planned);
        }
        let needed = config.spec.policy.approvals as usize;
        let status = match self.planned.get(source) {
            None => Status { state: State::Pending, description: "pull requests from forks are not planned".into() },
            Some(Planned { verdict, is_affected: true, .. }) if verdict.state == State::Success && needed > 0 => {
                match forge.approvers(pull).await?.len() {
                    given if given >= needed => verdict.clone(),
                    given => Status {
                        state: State::Pending,
                        description: format!("{given} of {}; {}", text::count(needed, "approval"), verdict.description),
                    },
                }
            }
            Some(planned) => planned.verdict.clone(),
        };
        let post = (forge.slots(*commit, Some(pull.number)).await?, status.clone());
        if self.posted.get(source) != Some(&post) {
            let set = forge.set_verdict(&post.0, &config, status.clone()).await?;
            self.posted.insert(source.clone(), post);
            if set != status {
                return Err(Error::new(set.description));
            }
        }
        Ok(Some(status))
    }

    async fn plan(
        &self,
        forge: &Forge,
        candidate: &Candidate,
        basis: Basis,
        queue: &GitSyncStatus,
    ) -> Result<Option<Planned>> {
        let (destination, (head, tip, ..)) = (&self.destination, basis.clone());
        let remote = remote_of(destination, &self.remotes);
        let has_head = async || remote.read(|history| Ok(history.has(head))).await;
        if !has_head().await? {
            remote.fetch_aside(&candidate.source).await?;
        }
        if !has_head().await? {
            return Err(Error::new(format!("the repository does not have {} yet", head.short())));
        }
        // It has been merged, and the forge's list has yet to show that.
        if remote.read(|history| history.contains(tip, head)).await? {
            return Ok(None);
        }
        let is_strangers = candidate.pull.is_fork && !candidate.is_in_merge_queue;
        let proposal = prepare::propose(destination, &self.remotes, tip, head, is_strangers).await?;
        let name = destination.config.set_name().unwrap_or(&destination.config.name);
        let ((verdict, page), is_affected) =
            (describe(name, &proposal, queue), !matches!(proposal, Proposal::Unaffected));
        // A squash leaves nothing to tell from a change that was taken back, so the plan stays unless the head has moved.
        let is_same_head = self.planned.get(&candidate.source).is_some_and(|old| old.basis.0 == head);
        if (is_affected || !is_same_head) && !candidate.is_in_merge_queue {
            forge.say(destination, candidate.pull.number, PLAN, &page, is_affected).await?;
        }
        Ok(Some(Planned { basis, at: Instant::now(), verdict, is_affected, text: page.cut_to(usize::MAX) }))
    }
}

/// Plans one pull request, and its commit in the merge queue if it has one. Returns the plan, and whether it would be rejected.
pub async fn plan_one(
    forge: Option<Forge>,
    destination: Destination,
    remotes: Arc<Remotes>,
    queue: &GitSyncStatus,
    number: u64,
) -> Result<(String, bool)> {
    let forge =
        &forge.ok_or_else(|| Error::new("it has no forge with a token; give --forge, and LOCKSTEP_FORGE_TOKEN"))?;
    let remote = remote_of(&destination, &remotes);
    remote.follow(destination.config.spec.branch.as_deref());
    remote.served(remote.request()).await;
    let mut plans = Plans::new(destination, remotes);
    let unread = || remote.snapshots().borrow().error.clone().map_or(Error::new("there is no such branch"), Error::new);
    let ((branch, tip), pull) = (plans.branch_and_tip().ok_or_else(unread)?, forge.pull(number).await?);
    if pull.base != branch {
        return Ok((
            format!("Pull request {number} is for {}, and not for {}.", code(&pull.base), code(&branch)),
            false,
        ));
    }
    let queued = merge_queue(forge, &branch, std::slice::from_ref(&pull)).await?;
    let mut last = (format!("Pull request {number} has been merged."), false);
    for candidate in Candidate::of(forge, pull).into_iter().chain(queued) {
        if let Some(status) = plans.report(forge, &candidate, tip, queue).await? {
            let text = plans.planned.remove(&candidate.source).map_or(status.description, |it| it.text);
            last = (text, status.state == State::Failure);
        }
    }
    Ok(last)
}
