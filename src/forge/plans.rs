//! Keeps a plan and a commit status on each open pull request.

use super::client::Forge;
use super::comment::PLAN;
use super::dialect::{Pull, State, Status};
use super::markdown::{self, Page, code};
use super::{Error, Result};
use crate::api::{GitSyncStatus, Phase};
use crate::model::{CommitId, text};
use crate::prepare::{self, Proposal};
use crate::reconcile::Subscription;
use crate::source::git::Remote;
use std::collections::HashMap;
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
}

#[derive(Default)]
pub struct Plans {
    planned: HashMap<u64, Planned>,
    posted: HashMap<u64, (CommitId, Status)>,
}

fn describe(name: &str, proposal: &Proposal, queue: &GitSyncStatus) -> (Status, Page) {
    let mut page = Page::default();
    let (state, description) = match proposal {
        Proposal::Unaffected => (State::Success, format!("no change to {name}")),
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
    /// One pull request's trouble keeps no other from its plan.
    pub async fn update(
        &mut self,
        forge: &Forge,
        subscription: &Subscription,
        remote: &Remote,
        queue: &GitSyncStatus,
    ) -> Result<()> {
        let refs = remote.snapshots().borrow().refs.clone().unwrap_or_default();
        let branch = subscription.destination.config.spec.branch.as_deref();
        let Some((branch, tip)) = branch.or(refs.default_branch.as_deref()).zip(refs.tip(branch)) else {
            return Ok(());
        };
        let pulls = forge.open_pulls(branch).await?;
        let is_open = |number: &u64| pulls.iter().any(|pull| pull.number == *number);
        self.planned.retain(|number, _| is_open(number));
        self.posted.retain(|number, _| is_open(number));
        let mut trouble = Ok(());
        for (pull, head) in pulls.iter().filter_map(|pull| Some((pull, pull.head?))) {
            let basis = (head, tip, queue.applied_commit.clone(), queue.phase, queue.observed_refresh.clone());
            match self.update_one(forge, subscription, remote, queue, pull, basis).await {
                Err(error @ Error::Limited(_)) => return Err(error),
                Err(error) => trouble = Err(Error::new(format!("pull request {}: {error}", pull.number))),
                Ok(()) => {}
            }
        }
        trouble
    }

    async fn update_one(
        &mut self,
        forge: &Forge,
        subscription: &Subscription,
        remote: &Remote,
        queue: &GitSyncStatus,
        pull: &Pull,
        basis: Basis,
    ) -> Result<()> {
        let (destination, (head, tip, ..)) = (&subscription.destination, basis.clone());
        let is_allowed = !pull.is_fork || destination.config.spec.forge.as_ref().is_some_and(|forge| forge.plan_forks);
        if is_allowed
            && self.planned.get(&pull.number).is_none_or(|old| old.basis != basis || old.at.elapsed() > SHELF_LIFE)
        {
            let has_head = async || remote.read(|history| Ok(history.has(head))).await;
            if !has_head().await? {
                remote.fetch_aside(&forge.dialect.head_ref(pull.number)).await?;
            }
            if !has_head().await? {
                return Err(Error::new(format!("the repository does not have {} yet", head.short())));
            }
            // It has been merged, and the forge's list has yet to show that.
            if remote.read(|history| history.contains(tip, head)).await? {
                return Ok(());
            }
            let proposal = prepare::propose(destination, &subscription.remotes, tip, head).await?;
            let ((verdict, page), is_affected) = (
                describe(destination.config.set_name().unwrap_or(&destination.config.name), &proposal, queue),
                !matches!(proposal, Proposal::Unaffected),
            );
            // A squash leaves nothing to tell from a change that was taken back, so the plan stays unless the head has moved.
            let is_same_head = self.planned.get(&pull.number).is_some_and(|old| old.basis.0 == head);
            if is_affected || !is_same_head {
                forge.say(destination, pull.number, PLAN, &page, is_affected).await?;
            }
            self.planned.insert(pull.number, Planned { basis, at: Instant::now(), verdict, is_affected });
        }
        let needed = destination.config.spec.policy.approvals as usize;
        let status = match self.planned.get(&pull.number) {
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
        if self.posted.get(&pull.number) != Some(&(head, status.clone())) {
            forge.set_status(head, &format!("lockstep/{}", destination.config.name), &status).await?;
            self.posted.insert(pull.number, (head, status));
        }
        Ok(())
    }
}
