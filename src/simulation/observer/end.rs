//! Once the faults have stopped, the cluster comes to match the tip of the branch.

use super::members::is_held;
use super::objects::stamp_of;
use super::{Observer, Verdict, require};
use crate::simulation::cast::kind_of;
use crate::simulation::cluster::{Cluster, Kind, items, name, text};
use crate::simulation::manifests::{MEMBERS, object};
use crate::simulation::story::Story;

impl Observer {
    pub fn is_through(&self, story: &Story) -> bool {
        let (head, tip) = (&self.head, story.tip());
        let is_tip = |applied: usize| {
            story.ancestry(tip).any(|it| it == applied) && story.commits[applied].tree == story.commits[tip].tree
        };
        head.open.is_none() && head.applied.is_some_and(is_tip) && self.records.status["phase"] == "Synced"
    }

    pub fn check_end(&self, cluster: &Cluster, story: &Story) -> Verdict {
        require(self.is_through(story), || format!("status says {}", self.records.status["message"]))?;
        require(self.head.unfinished.is_empty(), || format!("the head still has {:?}", self.head.unfinished))?;
        require(self.head.pins.values().all(|pin| pin.until.is_none()), || "a pin has outlived its commit".into())?;
        self.records.check_chain(self.head.sequence)?;
        let wanted = self.head.wanted(story);
        for (name, item) in wanted.iter().filter_map(|(name, item)| Some((name, (*item)?))) {
            let Some(kind) = kind_of(name).filter(|kind| !matches!(kind, Kind::Job | Kind::OpsRequest)) else {
                continue;
            };
            let live = cluster.get(kind, name).ok_or_else(|| format!("{name} is missing"))?;
            require(stamp_of(&live) == item.stamp && live["data"] == object(name, item)["data"], || {
                format!("{name} is not Git's")
            })?;
            require(!is_held(&live), || format!("{name} is still held"))?;
            require(!kind.is_workload() || self.members.ready_at(name, item.stamp) == MEMBERS, || {
                format!("{name} has other members")
            })?;
        }
        if let Some(db) = wanted.get("db").copied().flatten().filter(|_| story.style.has_second_day) {
            self.check_second_day(cluster, db)?;
            self.check_reloaded(&wanted)?;
        }
        // What a late write has made again is not deleted past the gate.
        let is_shown_as_left = |name: &str| {
            items(&self.records.status["drift"])
                .iter()
                .any(|it| text(it).contains(&format!("/{name}: Git has dropped it")))
        };
        for kind in [Kind::ConfigMap, Kind::Deployment, Kind::Database, Kind::Claim] {
            for live in cluster.all(kind).iter().filter(|it| kind_of(name(it)) == Some(kind)) {
                let is_excused = || self.objects[name(live)].may_be_forgotten || is_shown_as_left(name(live));
                require(wanted.contains_key(name(live)) || is_excused(), || format!("{} is not pruned", name(live)))?;
            }
        }
        Ok(())
    }
}
