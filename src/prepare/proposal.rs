//! What merging a pull request would do.

use super::family::Family;
use super::fleet::for_members;
use super::rehearsal::{Preview, Rehearsal};
use crate::api::Layout;
use crate::destination::Destination;
use crate::ledger::Stored;
use crate::model::{CommitId, Problem, text};
use crate::queue::windows;
use crate::source::git::Remotes;
use crate::source::render::Tools;
use crate::source::{Result, Source};

pub enum Proposal {
    Unaffected,
    /// It is a stranger's, whose files could put a secret where the plan shows it.
    Withheld,
    Conflicts(Vec<String>),
    /// As one commit, once those that are ahead of it in the queue have been applied.
    Planned {
        plan: Box<Preview>,
        closed: Option<String>,
    },
    /// Of a set: a plan for each group of members.
    Grouped(Vec<Preview>),
}

/// `head` must be in the clone.
pub async fn propose(
    destination: &Destination,
    remotes: &Remotes,
    tip: CommitId,
    head: CommitId,
    is_strangers: bool,
) -> Result<Proposal> {
    if destination.config.set_name().is_none() {
        return propose_to_one(destination, remotes, tip, head, is_strangers).await;
    }
    let groups = for_members(destination, |member| async move {
        Ok(match Box::pin(propose_to_one(&member, remotes, tip, head, is_strangers)).await? {
            Proposal::Planned { plan, .. } => vec![Preview { commit: String::new(), ..*plan }],
            Proposal::Conflicts(files) => {
                let problems = vec![Problem::new(format!("it conflicts with the branch in {}", text::list(files)), "")];
                vec![Preview { problems, ..Preview::default() }]
            }
            Proposal::Withheld => {
                let problems = vec![Problem::new("a fork is not planned where a plan could show a secret", "")];
                vec![Preview { problems, unknown: true, ..Preview::default() }]
            }
            Proposal::Unaffected | Proposal::Grouped(_) => Vec::new(),
        })
    });
    Ok(Some(groups.await?).filter(|it| !it.is_empty()).map_or(Proposal::Unaffected, Proposal::Grouped))
}

async fn propose_to_one(
    destination: &Destination,
    remotes: &Remotes,
    tip: CommitId,
    head: CommitId,
    is_strangers: bool,
) -> Result<Proposal> {
    let source = Source::new(destination, remotes);
    let (merged, base) =
        source.remote.read(|history| Ok((history.merge(tip, head)?, history.merge_base(tip, head)))).await?;
    let (before, after) = merged.as_ref().map_or((base.unwrap_or(tip), head), |merged| (tip, *merged));
    let is_tree = destination.config.spec.layout != Layout::Plain;
    if !is_tree && source.folder(before).await? == source.folder(after).await? {
        return Ok(Proposal::Unaffected);
    }
    let (config, has_own_keys) = (&destination.config, || Tools::own_age_keys().is_some());
    // A child can name any Secret as its values or its keys.
    if is_strangers && (is_tree || config.spec.decryption.is_some() || (config.is_trusted() && has_own_keys())) {
        return Ok(Proposal::Withheld);
    }
    let merged = match merged {
        Ok(merged) => merged,
        Err(files) => return Ok(Proposal::Conflicts(files)),
    };
    let (mut family, mut plans) = (Family::of(destination).await?, Vec::new());
    let remote = source.remote.clone();
    plans.extend(plan_merge(source, tip, merged, &mut family).await?);
    while let Some(child) = family.next() {
        if child.spec.is_defined_in_git() {
            let source = Source::through(&destination.with(child)?, remote.clone());
            plans.extend(Box::pin(plan_merge(source, tip, merged, &mut family)).await?);
        }
    }
    let closed =
        windows::closed(&destination.config.spec.policy, destination.now().0).ok().flatten().map(|closed| closed.why);
    Ok(plans
        .into_iter()
        .reduce(Preview::and)
        .map_or(Proposal::Unaffected, |plan| Proposal::Planned { plan: Box::new(plan), closed }))
}

/// `None` if the merge changes nothing of this GitSync's own.
async fn plan_merge(
    mut source: Source,
    tip: CommitId,
    merged: CommitId,
    family: &mut Family,
) -> Result<Option<Preview>> {
    let destination = &source.destination.clone();
    let stored = Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    let known = if destination.config.spec.layout == crate::api::Layout::Plain {
        Default::default()
    } else {
        stored.inventory.clone()
    };
    let is_new = destination.config.since() == Some(merged);
    if !is_new && source.folder(tip).await? == source.folder(merged).await? {
        let behind = (stored.head().applied != Some(tip))
            .then_some(tip)
            .filter(|_| known.is_empty() || stored.head().open.is_some());
        source.stand_at(stored.head());
        family.add_children(&mut source, behind.as_slice(), &known).await?;
        return Ok(None);
    }
    let mut rehearsal = Rehearsal::new(destination, source, stored).await?;
    rehearsal.pending = std::mem::take(&mut family.pending);
    // A tip that does not render has no state to build on, and this may be its fix.
    let builds_on_tip = !is_new
        && rehearsal.head.applied != Some(tip)
        && rehearsal.source.tree(tip).await?.problems.is_empty()
        && rehearsal.source.folder(tip).await?.is_some();
    if builds_on_tip {
        rehearsal.reach_all();
        rehearsal.plan(tip, None).await?;
    }
    rehearsal.reach_all();
    let plan = rehearsal.plan(merged, None).await?;
    family.add_children(&mut rehearsal.source, &[tip, merged][usize::from(!builds_on_tip)..], &known).await?;
    family.pending = rehearsal.pending;
    Ok(Some(plan))
}
