//! What follows from the health of a wave's objects. Pure.

use crate::model::{Key, Object, Problem, Suspect, text};
use crate::plan::health::Health;
use crate::queue::{Report, Wait};
use crate::steps::context::blame;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// `left` is the time until `timeout`, in seconds, is over. The objects that `unwell` lacks are healthy.
pub fn judge(objects: &[Arc<Object>], unwell: &BTreeMap<Key, Health>, timeout: u64, left: Option<Duration>) -> Report {
    let (mut failed, mut stuck, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for object in objects {
        match unwell.get(&object.key) {
            Some(Health::Failed(why)) => failed.push(blame(object, why)),
            Some(Health::Stuck(why, suspect)) => stuck.push(blame(object, why).suspecting(suspect.clone())),
            Some(Health::Progressing(why)) => waiting.push(blame(object, why).suspecting(Suspect::Nothing)),
            Some(Health::Healthy) | None => {}
        }
    }
    let mut on: Vec<Problem> = stuck.iter().cloned().chain(waiting).collect();
    match on.first() {
        _ if !failed.is_empty() => Report::failed(failed),
        None => Report::done(""),
        Some(_) if left.is_none() => {
            on.iter_mut().for_each(|it| it.message = format!("not healthy after {timeout} s: {}", it.message));
            Report::failed(on)
        }
        Some(Problem { object, message, .. }) => {
            let (count, object) = (text::count(on.len(), "object"), object.as_deref().unwrap_or_default());
            let detail =
                if objects.len() == 1 { message.clone() } else { format!("{count} left; {object}: {message}") };
            Report::Wait(Wait { detail, on, stuck, look_again_in: left, ..Wait::default() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::render::tests::render;

    #[test]
    fn a_wave_waits_until_its_timeout_and_only_what_cannot_start_is_stuck() {
        let tree = render([("a.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n")]);
        let objects: Vec<_> = tree.objects.values().cloned().collect();
        let judge = |health, left| judge(&objects, &[(objects[0].key.clone(), health)].into(), 9, left);
        let (left, slow) = (Some(Duration::from_secs(1)), || Health::Progressing("slow".into()));
        assert!(matches!(judge(Health::Healthy, None), Report::Done { .. }));
        assert!(matches!(judge(slow(), left), Report::Wait(wait) if wait.stuck.is_empty()));
        assert!(
            matches!(judge(Health::Stuck("no".into(), Suspect::Needs), left), Report::Wait(wait) if wait.stuck.len() == 1)
        );
        assert!(
            matches!(judge(slow(), None), Report::Failed { problems, .. } if problems[0].suspect == Suspect::Nothing)
        );
    }
}
