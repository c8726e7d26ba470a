//! What a commit does to the sizes in a StatefulSet's `volumeClaimTemplates`.

use crate::model::volume::{self, REQUEST, Sizes, is_larger};
use crate::model::{Flaw, Json, Object, View, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub template: String,
    /// Where the manifest has the size.
    pub field: String,
    pub from: String,
    pub to: String,
}

/// The templates that both have, whatever their sizes.
fn compared(workload: &Object, before: &Sizes) -> Vec<Growth> {
    let growth = |(index, template): (usize, &serde_json::Value)| {
        Some(Growth {
            template: template.name().into(),
            field: format!("spec.volumeClaimTemplates[{index}].{REQUEST}"),
            from: before.get(template.name())?.clone(),
            to: volume::size_text(template.at(REQUEST)),
        })
    };
    workload.body.as_workload().claim_templates().iter().enumerate().filter_map(growth).collect()
}

pub(super) fn growths(workload: &Object, live: &Sizes) -> Vec<Growth> {
    compared(workload, live).into_iter().filter(|it| is_larger(&it.to, &it.from)).collect()
}

/// A size that the commit leaves alone may be below the live one, after a growth that was reverted or skipped halfway.
pub(super) fn shrinkings(workload: &Object, previous: Option<&Object>, live: &Sizes) -> Vec<Flaw> {
    let (previous, mut floor) = (previous.map(|it| volume::sizes(&it.body)).unwrap_or_default(), live.clone());
    for (template, size) in &mut floor {
        previous.get(template).filter(|it| is_larger(it, size)).into_iter().for_each(|it| size.clone_from(it));
    }
    let is_lowered = |it: &Growth| {
        is_larger(&it.from, &it.to)
            && previous.get(&it.template).is_none_or(|old| volume::bytes(old) != volume::bytes(&it.to))
    };
    let flaw = |Growth { field, from, to, .. }| {
        let hint = format!("Write {from} or more. For smaller volumes, restore a backup into a new StatefulSet.");
        Flaw::new(field, format!("a volume cannot shrink from {from} to {to}"), hint)
    };
    compared(workload, &floor).into_iter().filter(is_lowered).map(flaw).collect()
}

pub(super) fn describe(growths: &[Growth]) -> String {
    text::list(growths.iter().map(|it| format!("{} from {} to {}", it.template, it.from, it.to)))
}
