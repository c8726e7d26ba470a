//! Tells whether a member's objects stay healthy after their commit, which its set's soaks go by.

use super::context::Context;
use crate::api::MemberHealth;
use crate::destination::{Destination, Result, each};
use crate::model::{Key, Object, View};
use crate::plan::health::Health;
use crate::prepare::read_applied;
use crate::steps::health_of_live;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Vigil {
    /// `None` until each object has been looked at.
    objects: Option<BTreeMap<Key, Seen>>,
}

#[derive(Default)]
struct Seen {
    /// The generation at which it was last healthy. Under a later one it is only on its way, as after an autoscaler's change.
    healthy_at: Option<i64>,
    trouble: Option<(MemberHealth, String)>,
}

async fn look(destination: &Destination, object: &Object) -> Result<(Health, Option<i64>)> {
    let live = match destination.own.place_of(&object.key, object.api_version()).await? {
        Some(place) => destination.cluster.get(&place).await?,
        None => None,
    };
    match live {
        Some(live) => Ok((health_of_live(destination, object, &live, false).await?, live.meta().generation())),
        None => Ok((Health::Progressing("it is missing".into()), None)),
    }
}

impl Seen {
    fn note(&mut self, key: &Key, looked: Result<(Health, Option<i64>)>, is_writing: bool) {
        let was_unwell = matches!(self.trouble, Some((MemberHealth::Unwell, _)));
        let (is_excused, why) = match looked {
            Ok((Health::Healthy, healthy_at)) => return *self = Self { healthy_at, trouble: None },
            Ok((Health::Progressing(why), now)) => {
                (is_writing || (self.healthy_at.is_some() && now > self.healthy_at), why)
            }
            Ok((Health::Stuck(why, ..) | Health::Failed(why), _)) => (is_writing, why),
            Err(error) => (true, error.to_string()),
        };
        let health = if is_excused && !was_unwell { MemberHealth::Unknown } else { MemberHealth::Unwell };
        self.trouble = Some((health, format!("{key}: {why}")));
    }
}

impl Vigil {
    /// Looks at what a watch has seen change, and at all that was not healthy.
    pub(super) async fn keep(&mut self, cx: &mut Context<'_>, changed: &BTreeSet<Key>) {
        let applied = read_applied(cx.ledger, cx.source).await.ok().filter(|_| cx.ledger.queue().applied().is_some());
        let Some(applied) = applied else { return self.objects = None };
        let (objects, queue) = (self.objects.get_or_insert_default(), cx.ledger.queue());
        let lasts = |it: &Object| it.is_assessed() && it.hook.is_empty() && !it.runs_once() && !it.key.is_request();
        let is_watched =
            |key: &Key| applied.objects.get(key).is_some_and(|it| lasts(it)) && queue.inventory().contains_key(key);
        objects.retain(|key, _| is_watched(key));
        let is_due = |key: &Key| changed.contains(key) || objects.get(key).is_none_or(|it| it.trouble.is_some());
        let due: Vec<Arc<Object>> =
            applied.objects.values().filter(|it| is_watched(&it.key) && is_due(&it.key)).cloned().collect();
        let destination = cx.destination;
        let looks = each(due.clone(), |object| async move { look(destination, &object).await }).await;
        for (object, looked) in due.iter().zip(looks) {
            objects.entry(object.key.clone()).or_default().note(
                &object.key,
                looked,
                queue.open().is_some_and(|it| it.written),
            );
        }
    }

    /// It has been away, so what it knew is old.
    pub fn forget(&mut self) {
        self.objects = None;
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.objects.iter().flatten().any(|(_, it)| it.trouble.is_some())
    }

    pub fn health(&self) -> (MemberHealth, String) {
        let Some(objects) = &self.objects else { return (MemberHealth::Unknown, "it has yet to be looked at".into()) };
        let worst = objects.values().filter_map(|it| it.trouble.as_ref()).min_by_key(|it| it.0 != MemberHealth::Unwell);
        worst.cloned().unwrap_or((MemberHealth::Healthy, String::new()))
    }
}
