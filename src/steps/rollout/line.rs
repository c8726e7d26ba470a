//! Which members of a StatefulSet go next, and the strategy under which each comes back at the version that it had. Pure.
//!
//! Kubernetes makes a missing pod at the old version if its ordinal is below the `partition`, and otherwise at the new
//! one. So members move from the highest ordinal down. One that must go out of that order needs `OnDelete`, which makes
//! every pod new, for just as long as it is gone.

use crate::model::{Json, Strategy, Time, View, pod};
use crate::state::{Census, Moves};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// An old member that is unready for less than this may only be starting, and keeps its place in the order.
const STARTING_SECONDS: u64 = 60;

pub struct Line<'a> {
    pub set: &'a Value,
    pub updated: &'a [Value],
    pub old: &'a [Value],
    /// The pods that are being deleted.
    pub leaving: &'a [Value],
    pub primaries: &'a [String],
    pub moves: &'a Moves,
    pub batch_size: u32,
}

pub fn revision(pod: &Value) -> &str {
    pod.label("controller-revision-hash").unwrap_or_default()
}

/// The lowest ordinal that Kubernetes updates. The partition counts from the first member.
pub fn first_updated(set: &Value) -> u32 {
    let partition = set.as_workload().partition().unwrap_or(0);
    pod::ordinals(set).start.saturating_add(u32::try_from(partition).unwrap_or(0))
}

pub fn partitioned(partition: u32) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}})
}

fn find(pods: &[Value], ordinal: u32) -> Option<&Value> {
    pods.iter().find(|pod| pod::ordinal(pod) == Some(ordinal))
}

impl<'a> Line<'a> {
    /// The members that run the new version, or will once they are back.
    pub fn moved(&self) -> BTreeSet<u32> {
        let is_on_delete = self.set.as_workload().update_strategy() == Strategy::OnDelete;
        let is_moved = |ordinal: &u32| match find(self.leaving, *ordinal) {
            _ if find(self.old, *ordinal).is_some() => false,
            _ if find(self.updated, *ordinal).is_some() || self.moves.all.contains(ordinal) => true,
            Some(pod) if revision(pod) == self.set.as_workload().update_revision() => true,
            Some(_) if is_on_delete => false,
            _ => *ordinal >= first_updated(self.set),
        };
        pod::ordinals(self.set).filter(is_moved).collect()
    }

    /// The update strategy, once `next` has moved as well.
    pub fn strategy(&self, next: Option<u32>) -> Value {
        let (members, mut moved) = (pod::ordinals(self.set), self.moved());
        moved.extend(next);
        let end = members.clone().rev().find(|it| !moved.contains(it)).map_or(members.start, |last| last + 1);
        let is_gone_out_of_order = moved.range(..end).any(|it| find(self.updated, *it).is_none());
        // Below the partition a pod is made from `currentRevision`, which may be older than what any member runs.
        let staying =
            self.old.iter().chain(self.leaving).filter(|pod| pod::ordinal(pod).is_some_and(|it| !moved.contains(&it)));
        let revisions: BTreeSet<_> = staying.map(revision).collect();
        let is_outdated = !revisions.is_empty() && !revisions.contains(self.set.as_workload().current_revision());
        match is_gone_out_of_order || is_outdated {
            true => json!({"type": "OnDelete", "rollingUpdate": null}),
            false => partitioned(end - members.start),
        }
    }

    /// A member that is not ready, and that neither the current batch took down nor is among `replaced`.
    pub fn down(&self, replaced: &[&Value]) -> Option<String> {
        let moved = self.moved();
        let is_excused = |ordinal: &u32| {
            let pod = find(self.updated, *ordinal).or(find(self.old, *ordinal));
            pod.is_some_and(|pod| pod::is_ready(pod) || replaced.contains(&pod))
                || (self.moves.of_batch.contains(ordinal) && moved.contains(ordinal))
        };
        pod::ordinals(self.set).find(|it| !is_excused(it)).map(|ordinal| format!("{}-{ordinal}", self.set.name()))
    }

    /// How many more members may move in this batch.
    pub fn room(&self, target: u32) -> usize {
        (target as usize).saturating_sub(self.moved().len())
    }

    /// How many more may be down at once. A member of an earlier batch that came back old makes no batch larger.
    fn spare(&self) -> usize {
        let ready = self.updated.iter().chain(self.old).filter(|pod| pod::is_ready(pod)).count();
        (self.batch_size as usize + ready).saturating_sub(pod::ordinals(self.set).len())
    }

    /// The old pods to replace now: broken ones, then followers from the highest ordinal down, and the primary last,
    /// alone. No ready one goes while another member is down.
    pub fn due(&self, census: &Census, target: u32, now: Time) -> Vec<&'a Value> {
        let (ready, unready): (Vec<_>, Vec<_>) = self.old.iter().rev().partition(|pod| pod::is_ready(pod));
        let is_broken = |pod: &&Value| {
            let since = pod.condition("Ready", "False").map_or(pod.meta().created_at(), |it| it.as_condition().since());
            ready.first().is_none_or(|highest| pod::ordinal(pod) > pod::ordinal(highest))
                || pod::hindrance(pod).is_some()
                || revision(pod) != self.set.as_workload().current_revision()
                || since.parse().is_ok_and(|since| Time(since).left_of(STARTING_SECONDS, now).is_none())
        };
        let broken: Vec<_> = unready.into_iter().filter(is_broken).take(self.room(target)).collect();
        let (primaries, followers): (Vec<_>, Vec<_>) =
            ready.iter().copied().partition(|pod| self.primaries.iter().any(|name| name == pod.name()));
        let others_are_ready =
            followers.is_empty() && census.ready as usize + primaries.len() >= census.replicas as usize;
        let healthy = match () {
            () if census.trouble.is_some() || self.down(&broken).is_some() => Vec::new(),
            () if others_are_ready => primaries.into_iter().take(1).collect(),
            () => followers,
        };
        broken.into_iter().chain(healthy.into_iter().take(self.spare())).take(self.room(target)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Ambient;

    /// A letter a member, from ordinal 5 on: `o` is old and `n` new, in capitals if unready; `x` is old and has long
    /// been unready; `l` is old and `m` new while they are being deleted.
    fn look<T>(members: &str, partition: u32, primary: &str, look: impl Fn(&Line, &Census) -> T) -> T {
        let set = json!({
            "metadata": {"name": "db"},
            "spec": {"replicas": members.len(), "ordinals": {"start": 5}, "updateStrategy": partitioned(partition)},
            "status": {"currentRevision": "old", "updateRevision": "new"},
        });
        let pods = |letters: &str| -> Vec<Value> {
            let pod = |(ordinal, letter): (u32, char)| {
                let is_ready = "on".contains(letter);
                let since = if letter == 'x' { Time::default() } else { Ambient::system().now() };
                let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": since});
                let labels = json!({"controller-revision-hash": if "nNm".contains(letter) { "new" } else { "old" }});
                json!({"metadata": {"name": format!("db-{ordinal}"), "labels": labels}, "status": {"conditions": [ready]}})
            };
            (5..).zip(members.chars()).filter(|(_, letter)| letters.contains(*letter)).map(pod).collect()
        };
        let census =
            Census { replicas: members.len() as u32, ready: members.matches('n').count() as u32, ..Census::default() };
        let (updated, old, leaving, primaries) = (&pods("nN"), &pods("oOx"), &pods("lm"), &[primary.into()]);
        look(&Line { set: &set, updated, old, leaving, primaries, moves: &Moves::default(), batch_size: 2 }, &census)
    }

    #[test]
    fn no_ready_member_goes_while_another_is_down_and_the_primary_goes_last() {
        for (members, partition, target, expected) in [
            ("oooo", 4, 2, "db-7 db-6"),
            ("oxoo", 4, 2, "db-6 db-7"),
            ("oooO", 4, 1, "db-8"),
            ("oOoo", 4, 2, ""),
            ("ooNo", 4, 2, ""),
            ("lono", 4, 2, ""),
            ("-ono", 4, 2, ""),
            ("xxoo", 4, 1, "db-6"),
            ("Nnno", 4, 4, ""),
            ("nnno", 4, 4, "db-8"),
            ("oooo", 4, 4, "db-7 db-6"),
            ("oxoo", 4, 4, "db-6 db-7"),
        ] {
            let names = |line: &Line, census: &Census| {
                line.due(census, target, Ambient::system().now())
                    .iter()
                    .map(|pod| pod.name())
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            assert_eq!(look(members, partition, "db-8", names), expected, "{members}");
        }
    }

    #[test]
    fn each_member_comes_back_at_the_version_that_it_had() {
        for (members, partition, next, expected) in [
            ("oon", 2, None, Some(2)),
            ("lon", 2, None, Some(2)),
            ("o-n", 2, None, Some(2)),
            ("oo-", 2, None, Some(2)),
            ("oom", 2, None, Some(2)),
            ("oon", 0, None, Some(2)),
            ("oon", 2, Some(6), Some(1)),
            ("ooo", 3, Some(6), None),
            ("ono", 3, None, Some(3)),
            ("omo", 3, None, None),
            ("nno", 3, Some(7), Some(0)),
        ] {
            let strategy = look(members, partition, "", |line, _| line.strategy(next));
            assert_eq!(strategy.int("rollingUpdate.partition"), expected, "{members}");
        }
    }
}
