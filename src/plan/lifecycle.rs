//! The lifecycle actions that a commit fires.

use super::component::Component;
use super::step::Step;
use super::{Facts, Input, following};
use crate::model::{Object, RECONFIGURE, SWITCHOVER, View, pod, wanted_members};
use crate::state::{Entry, Occasion};
use std::sync::Arc;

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
    after.extend(reload(component, input, facts).filter(|_| !loses_files(component, input)));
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

/// The step that has each member load its configuration, if any may have another than is wanted.
fn reload(component: &Component, input: &Input, facts: &Facts) -> Option<Step> {
    let (key, entry) = (component.key(), input.inventory.get(component.key()));
    // Pods that this commit is the first to start read the files as they are.
    let has_run = entry.is_some_and(|it| it.digest.or(it.loaded).is_some()) || facts.adopted.contains(key);
    if !has_run || !component.has(RECONFIGURE) {
        return None;
    }
    let applied = || input.previous.get(key).map(|it| following::reloaded(it, input.previous));
    let loaded = entry.and_then(|it| it.loaded).or_else(applied).unwrap_or_else(Entry::nothing_loaded);
    let wanted = following::reloaded(&component.workload, &input.wanted.objects);
    (loaded != wanted).then(|| component.step(Occasion::Reconfigure(wanted), None, component))
}

fn loses_files(component: &Component, input: &Input) -> bool {
    let mounted = following::mounted(&component.workload);
    input.dropped().any(|(key, _)| mounted.contains(key))
}

/// What the commit changes for a reload that is still due. It is applied again, or an edit by hand during a halt would
/// be loaded in its place.
pub fn to_be_loaded<'a>(component: &Component, input: &'a Input, facts: &Facts) -> Vec<&'a Arc<Object>> {
    let mounted = reload(component, input, facts).into_iter().flat_map(|_| following::mounted(&component.workload));
    let is_changed = |new: &&Arc<Object>| input.previous.get(&new.key).is_none_or(|old| old.digest != new.digest);
    mounted.filter_map(|key| input.wanted.objects.get(&key)).filter(is_changed).collect()
}

/// A reload for files that go has to wait until they are gone.
pub fn after_pruning(component: &Component, input: &Input, facts: &Facts) -> Option<Step> {
    reload(component, input, facts).filter(|_| loses_files(component, input))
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
