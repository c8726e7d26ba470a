//! The lifecycle actions that a commit fires.

use super::component::Component;
use super::step::Step;
use super::{Facts, Input, following};
use crate::model::{RECONFIGURE, SWITCHOVER, View, pod, wanted_members};
use crate::state::{Entry, Occasion};

impl Component {
    fn step(&self, event: Occasion, members: Option<u32>, image_from: &Self) -> Step {
        Step::Lifecycle { component: self.clone(), image: image_from.image(event.action()), event, members }
    }
}

/// The steps that come before a component is changed, and those that come once it is healthy.
pub fn steps(component: &Component, input: &Input, facts: &Facts) -> (Vec<Step>, Vec<Step>) {
    let (workload, unknown) = (&component.workload, Entry::default());
    let entry = input.inventory.get(&workload.key).unwrap_or(&unknown);
    let previous =
        input.previous.get(&workload.key).and_then(|previous| Component::of(previous, &input.wanted.objects));
    let (mut before, mut after) = (Vec::new(), Vec::new());
    if let Some((members, wanted)) =
        entry.members.or(facts.members.get(&workload.key).copied()).zip(wanted_members(workload))
    {
        let pod = |index: u32| {
            format!("{}-{}", workload.key.name(), pod::ordinals(&workload.body).start.saturating_add(index))
        };
        let was_stopped = previous.as_ref().is_some_and(|it| it.workload.body.as_workload().replicas() == Some(0));
        let leaving = (wanted..members)
            .rev()
            .take(MAX_CHANGES)
            .filter(|_| component.has("memberLeave") || component.has(SWITCHOVER));
        let leaves = leaving.map(|index| {
            component.step(Occasion::Leave(pod(index)), Some(index), previous.as_ref().unwrap_or(component))
        });
        if was_stopped {
            after.extend(leaves)
        } else {
            before.extend(leaves)
        }
        let joining = (members..wanted).take(MAX_CHANGES).filter(|_| component.has("memberJoin"));
        after.extend(joining.map(|index| component.step(Occasion::Join(pod(index)), Some(index + 1), component)));
    }
    if let Some(wanted) = following::reloaded(workload, &input.wanted.objects).filter(|_| component.has(RECONFIGURE)) {
        // A pod that has started while there were no files has not loaded what the others last did.
        let loaded = following::reloaded(workload, input.previous).map(|before| entry.loaded.unwrap_or(before));
        // Pods that this commit is the first to start read the files as they are.
        let is_due = loaded != Some(wanted)
            && (entry.digest.is_some() && input.previous.contains_key(&workload.key)
                || entry.loaded.is_some()
                || facts.adopted.contains(&workload.key));
        after.extend(is_due.then(|| component.step(Occasion::Reconfigure(wanted), None, component)));
    }
    let accounts = component.definition.system_accounts.iter().filter(|account| !account.init_account);
    let once =
        [Occasion::PostProvision].into_iter().chain(accounts.map(|account| Occasion::Account(account.name.clone())));
    let is_due = |event: &Occasion| {
        component.has(event.action()) && event.mark().is_some_and(|mark| !entry.provisioned.contains(&mark))
    };
    after.extend(
        once.filter(is_due)
            .filter(|_| workload.body.as_workload().replicas() != Some(0))
            .map(|event| component.step(event, None, component)),
    );
    (before, after)
}

/// Far more pods than a StatefulSet with members has. It bounds the plan of a mistyped count.
const MAX_CHANGES: usize = 1000;

pub fn before_pruning<'a>(input: &'a Input, facts: &'a Facts) -> impl Iterator<Item = Step> + 'a {
    let dropped = input
        .dropped()
        .filter(|(key, _)| !facts.keeps(key))
        .filter_map(|(key, _)| Component::of(input.previous.get(key)?, &input.wanted.objects));
    dropped
        .filter(|component| component.has("preTerminate"))
        .map(|component| component.step(Occasion::PreTerminate, None, &component))
}
