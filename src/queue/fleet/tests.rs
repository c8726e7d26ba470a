use super::*;
use crate::api::{
    Amount, GitSyncSpec, Intervention, MemberHealth, MemberStatus, MoveCause, Phase, RequiredFix, Stage, Verb,
};
use crate::model::{CommitId, Digest};
use crate::queue::{Clearance, Event};
use crate::state::{Config, Head};
use std::sync::Arc;
use std::time::Duration;

fn id(number: usize) -> CommitId {
    format!("{:07x}{:033}", number + 1, 0).try_into().unwrap()
}

fn at(second: u64) -> Time {
    Time(Time::default().0 + Duration::from_secs(second))
}

/// One member in staging, which soaks for 100 s, and one in production, on a branch of twenty commits.
struct Rig {
    queue: Queue,
    staging: MemberStatus,
    stage: &'static str,
    commits: Vec<CommitId>,
}

impl Rig {
    fn new() -> Self {
        let config = Arc::new(Config::of_set("a", "a", "shop", GitSyncSpec::default()));
        let mut rig = Self {
            queue: Queue::new(config, Head::default(), Default::default()),
            staging: Self::healthy(),
            stage: "staging",
            commits: (0..20).map(id).collect(),
        };
        assert_eq!(rig.cleared(0), Some(0));
        rig
    }

    fn healthy() -> MemberStatus {
        MemberStatus {
            reached: Some(id(0)),
            health: MemberHealth::Healthy,
            healthy_since: Some(at(0)),
            ..Default::default()
        }
    }

    fn survey(&self) -> Survey {
        let stage = |name: &str, member: &str| {
            WaveRules::of(&Stage { name: name.into(), soak_seconds: 100, ..Stage::default() }, &[member.into()])
        };
        let seen = |status| {
            Arc::new(Sighting {
                status,
                is_served: true,
                is_observed: true,
                phase: Phase::Synced,
                ..Default::default()
            })
        };
        Survey {
            waves: [stage(self.stage, "staging"), stage("prod", "prod")].concat(),
            members: [("staging".into(), seen(self.staging.clone())), ("prod".into(), seen(Self::healthy()))].into(),
            order: Arc::new(Order::new(self.commits.clone(), Vec::new())),
            specs: Digest::of_text(""),
        }
    }

    fn apply(&mut self, commit: usize, second: u64) {
        (self.staging.reached, self.staging.changed) = (Some(id(commit)), Some(id(commit)));
        self.cleared(second);
    }

    /// The last commit that production may have.
    fn cleared(&mut self, second: u64) -> Option<usize> {
        let survey = self.survey();
        drop(self.queue.handle(Event::Fleet(News::Surveyed(&survey)), at(second)));
        survey.order.place(self.queue.overview(&survey, at(second)).status.batches[1].cleared)
    }

    /// Returns the refusal.
    fn ask(&mut self, action: Verb, reason: &str, ticket: u64) -> Option<String> {
        let (by, reason, id) = ("a".into(), reason.into(), self.queue.head().handled.len().to_string());
        let intervention =
            Intervention { action, by, at: at(0), reason, rev: None, operations: None, with_earlier: false };
        let survey = self.survey();
        drop(self.queue.handle(
            Event::Fleet(News::Asked(id.clone(), Request { intervention, ticket, on_behalf_of: None }, &survey)),
            at(0),
        ));
        self.queue.head().refusals.iter().find(|it| it.request == id).map(|it| it.message.clone())
    }
}

#[test]
fn soaks_overlap_and_a_commit_that_changes_nothing_needs_none() {
    let mut rig = Rig::new();
    (1..=10).for_each(|commit| rig.apply(commit, commit as u64));
    assert_eq!([100, 101, 105, 110].map(|second| rig.cleared(second)), [0, 1, 5, 10].map(Some));
    rig.staging.reached = Some(id(11));
    assert_eq!(rig.cleared(111), Some(11));
}

#[test]
fn a_soak_starts_again_after_a_member_was_unwell() {
    let mut rig = Rig::new();
    rig.apply(1, 0);
    (rig.staging.health, rig.staging.healthy_since) = (MemberHealth::Unwell, None);
    assert_eq!(rig.cleared(500), Some(0));
    (rig.staging.health, rig.staging.healthy_since) = (MemberHealth::Healthy, Some(at(600)));
    assert_eq!([699, 700].map(|second| rig.cleared(second)), [0, 1].map(Some));
}

#[test]
fn a_commit_is_never_cleared_without_its_fix() {
    let mut rig = Rig::new();
    rig.staging.required_fixes =
        vec![RequiredFix { first: id(2), last: id(2), fix: id(4), cause: MoveCause::Correction }];
    (1..=3).for_each(|commit| rig.apply(commit, 0));
    assert_eq!(rig.cleared(1000), Some(1));
    rig.apply(4, 1000);
    assert_eq!([1099, 1100].map(|second| rig.cleared(second)), [1, 4].map(Some));
}

#[test]
fn what_a_member_gave_up_needs_a_persons_word_on_the_state_that_they_saw() {
    let mut rig = Rig::new();
    rig.staging.given_up = Some(id(1));
    rig.apply(1, 0);
    let seen = rig.queue.head().ticket;
    rig.apply(2, 1);
    assert_eq!(rig.cleared(1000), Some(0));
    assert!(rig.ask(Verb::Approve, "fine", seen).unwrap().contains("has moved on"));
    assert!(rig.ask(Verb::Approve, "", rig.queue.head().ticket).unwrap().contains("--reason"));
    assert_eq!(rig.ask(Verb::Approve, "fine", rig.queue.head().ticket), None);
    assert_eq!(rig.cleared(1001), Some(2));
}

#[test]
fn a_member_that_the_set_has_not_heard_of_waits() {
    let clearance = |base| Clearance { up_to: Some(id(5)), base: Some(id(base)), ..Clearance::default() };
    let line: Vec<_> = (3..9).map(id).collect();
    assert_eq!([2, 3, 4].map(|base| clearance(base).reach(line.iter(), true)), [3, 0, 0]);
    assert_eq!(clearance(3).reach(line.iter(), false), 3);
}

#[test]
fn max_update_is_rounded_down_to_at_least_one() {
    let members: Vec<_> = (0..7).map(|it| it.to_string()).collect();
    let sizes = |most: &str| {
        let stage = Stage { max_update: Some(Amount::Percent(most.into())), ..Stage::default() };
        WaveRules::of(&stage, &members).iter().map(|it| it.members.len()).collect::<Vec<_>>()
    };
    assert_eq!([sizes("50%"), sizes("5"), sizes("1%"), sizes("0%")], [vec![3, 3, 1], vec![5, 2], vec![1; 7], vec![7]]);
}

#[test]
fn a_suspect_stays_bound_to_its_fix_after_a_rename_or_a_force_push() {
    let changes: [fn(&mut Rig); 2] = [|rig| rig.stage = "renamed", |rig| rig.commits.retain(|it| *it != id(2))];
    for change in changes {
        let mut rig = Rig::new();
        (1..=2).for_each(|commit| rig.apply(commit, 0));
        rig.staging.health = MemberHealth::Unwell;
        rig.cleared(1);
        change(&mut rig);
        rig.staging.health = MemberHealth::Healthy;
        rig.apply(3, 2);
        let required_fixes = &rig.queue.head().fleet.as_ref().unwrap().required_fixes;
        let clearance = Clearance { required_fixes: required_fixes.as_slice().into(), ..Clearance::default() };
        let taken: Vec<_> =
            clearance.fixes_required_by(id(1), &rig.commits[2..]).iter().map(|(_, it)| it.fix).collect();
        assert!(taken.contains(&id(3)), "{required_fixes:?}");
    }
}
