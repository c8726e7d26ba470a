//! A set's real decisions, over members that are only a place on the branch. A tick is a second.

mod member;
mod observer;

use super::faults::Fault;
use super::journal::Journal;
use crate::api::{Check, FleetStatus, GitSyncSpec, Intervention, OperationStrategy, Phase, Request, Stage, Verb};
use crate::model::{Digest, Time};
use crate::queue::fleet::{News, Order, Overview, Sighting, Survey, WaveRules};
use crate::queue::{Clearance, Event, Queue};
use crate::state::{Config, Head, Reading};
use fastrand::Rng;
use member::{Commit, Flaw, Member, STAGES, id, number};
use observer::Observer;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const STORM: u64 = 150;
const LONGEST_RUN: u64 = 3000;

struct Run {
    dice: Rng,
    now: u64,
    journal: Journal,
    commits: Vec<Commit>,
    members: BTreeMap<String, Member>,
    stages: Vec<Stage>,
    /// The template's own version.
    edition: usize,
    queue: Queue,
    /// What the members hear, which may lag.
    heard: FleetStatus,
    prometheus_back_at: u64,
    observer: Observer,
}

fn queue_of(head: Head) -> Queue {
    Queue::new(Arc::new(Config::of_set("a", "a", "shop", GitSyncSpec::default())), head, Default::default())
}

impl Run {
    fn new(seed: u64, size: usize) -> Self {
        let mut dice = Rng::with_seed(seed);
        let stage = |place: usize| {
            let check = Check {
                name: "errors".into(),
                max: Some(0.5),
                interval_seconds: Some(4),
                count: Some(3),
                ..Check::default()
            };
            let operation_strategy = OperationStrategy {
                batch_count: dice.i32(1..=3),
                need_confirm: dice.u8(..4) == 0,
                ..Default::default()
            };
            let (name, soak_seconds) = (format!("s{place}"), dice.u64(15..25));
            Stage {
                name,
                soak_seconds,
                checks: vec![check],
                operation_strategy,
                progress_deadline_seconds: Some(20),
                ..Stage::default()
            }
        };
        let stages = (0..STAGES).map(stage).collect();
        let member = |index: usize| {
            (format!("m{:04}", index * 2), Member::new(if index < STAGES { index } else { dice.usize(1..STAGES) }))
        };
        let members = (0..size).map(member).collect();
        let (journal, heard, observer) = Default::default();
        let commits = vec![Commit { touches: [true; STAGES], flaw: None, fixes: None }];
        let queue = queue_of(Head::default());
        Self {
            dice,
            now: 0,
            journal,
            commits,
            members,
            stages,
            edition: 0,
            queue,
            heard,
            prometheus_back_at: 0,
            observer,
        }
    }

    fn time(&self) -> Time {
        member::time(self.now)
    }

    fn happens(&mut self, fault: Fault, one_in: u32) -> bool {
        let happens = self.now < STORM && self.dice.u32(..one_in) == 0;
        *self.journal.tally.faults.entry(fault).or_default() += u64::from(happens);
        happens
    }

    fn push(&mut self) {
        let unfixed = (0..self.commits.len())
            .find(|it| self.commits[*it].flaw.is_some() && member::fix_of(&self.commits, *it).is_none());
        let commit = match unfixed {
            // People fix what they have seen go wrong.
            Some(bad) if self.observer.has_shown(bad) && self.dice.u8(..8) == 0 => {
                Commit { flaw: None, fixes: Some(bad), ..self.commits[bad] }
            }
            _ if self.now >= STORM || self.now < 20 || self.dice.u8(..12) > 0 => return,
            _ => {
                let flaws = [Flaw::Fails, Flaw::Crashes, Flaw::ReturnsErrors];
                let flaw = self.dice.choice(flaws).filter(|_| unfixed.is_none() && self.dice.u8(..3) == 0);
                Commit { touches: [(); STAGES].map(|()| flaw.is_some() || self.dice.bool()), flaw, fixes: None }
            }
        };
        self.journal.say(format!("push #{}: {commit:?}", self.commits.len()));
        self.commits.push(commit);
    }

    fn harm(&mut self) {
        let (name, until) = (self.dice.choice(self.members.keys()).unwrap().clone(), self.now + self.dice.u64(1..40));
        for (fault, one_in) in
            [(Fault::ServerOutage, 30), (Fault::MemberUnready, 30), (Fault::Crash, 30), (Fault::WatchLags, 2)]
        {
            if self.happens(fault, one_in) {
                self.members
                    .get_mut(&name)
                    .unwrap()
                    .suffer(fault, if fault == Fault::WatchLags { self.now + 3 } else { until });
            }
        }
        if self.happens(Fault::WebhookDown, 100) {
            self.journal.say(format!("Prometheus is away until {until}"));
            self.prometheus_back_at = until;
        }
        if self.happens(Fault::HandEdit, 100) {
            self.journal.say("the template changes");
            self.edition += 1;
        }
        // What a stage has found out is safe once one of its members has heard of it.
        if self.observer.is_all_told(&self.commits, &self.members) && self.happens(Fault::Restore, 150) {
            self.journal.say("the managing cluster is rebuilt");
            (self.queue, self.heard) = (queue_of(Head::default()), FleetStatus::default());
            self.members.values_mut().for_each(Member::lose_status);
        }
        if self.now < STORM && self.dice.u8(..80) == 0 {
            let name = format!("m{:04}", self.dice.usize(..self.members.len()) * 2 + 1);
            self.journal.say(format!("{name} joins"));
            self.members.entry(name).or_insert(Member::new(self.dice.usize(..STAGES)));
        }
    }

    fn survey(&self) -> Survey {
        let names = |place| {
            self.members.iter().filter(|(_, it)| it.stage == place).map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        let waves =
            self.stages.iter().enumerate().flat_map(|(place, stage)| WaveRules::of(stage, &names(place))).collect();
        let sighting =
            |it: &Member| Arc::new(Sighting { is_outdated: it.edition != self.edition, ..it.seen(self.now) });
        let members: BTreeMap<_, _> =
            self.members.iter().filter(|(_, it)| it.is_made).map(|(name, it)| (name.clone(), sighting(it))).collect();
        let stored = self.queue.head().fleet.clone().unwrap_or_default();
        let starts = self.members.values().filter_map(|it| it.start.filter(|_| it.place.is_none())).map(id);
        let base = stored.landmarks(&members).chain(starts).map(number).min().unwrap_or(self.commits.len() - 1);
        let order = Arc::new(Order::new((base..self.commits.len()).map(id).collect(), Vec::new()));
        Survey { waves, members, order, specs: Digest::of_text(&format!("{} {}", self.edition, self.members.len())) }
    }

    fn tell(&mut self, news: News) {
        drop(self.queue.handle(Event::Fleet(news), self.time()));
    }

    /// What the shell does in one turn.
    fn conduct(&mut self) -> (Survey, Overview) {
        let survey = self.survey();
        self.tell(News::Surveyed(&survey));
        let fleet = self.queue.head().fleet.clone().unwrap();
        for (place, wave) in survey.waves.iter().enumerate() {
            if fleet.measurements(&survey, place, self.time()).iter().any(|(_, left)| left.is_zero()) {
                let bad = wave.members.iter().find_map(|it| self.members[it].runs(&self.commits, Flaw::ReturnsErrors));
                let reading = match bad {
                    _ if self.prometheus_back_at > self.now => Reading::Unknown("away".into()),
                    Some(bad) => Reading::Outside(format!("#{bad}")),
                    None => Reading::Inside("0".into()),
                };
                bad.filter(|_| self.prometheus_back_at <= self.now)
                    .into_iter()
                    .for_each(|bad| self.observer.note_shown(bad, wave));
                self.tell(News::Measured(place, vec![("errors".into(), reading)]));
            }
            let may_make = survey.may_make(&fleet, place);
            for name in &wave.members {
                let member = self.members.get_mut(name).unwrap();
                if !member.is_made && may_make {
                    self.observer.edits(name, self.edition);
                    (member.is_made, member.edition) = (true, self.edition);
                    member.start = survey.start(&fleet, place).map(|it| number(it.rev.try_into().unwrap()));
                } else if member.is_made && member.edition != self.edition && fleet.may_edit(place) {
                    self.observer.edits(name, self.edition);
                    member.edit(self.edition);
                }
            }
        }
        let overview = self.queue.overview(&survey, self.time());
        (survey, overview)
    }

    /// A person opens gates, has checks tried again, and now and then goes on without a cluster that is away.
    fn intervene(&mut self, survey: &Survey, overview: &Overview) {
        let is_fixed = (0..self.commits.len())
            .all(|it| self.commits[it].flaw.is_none() || member::fix_of(&self.commits, it).is_some());
        let way = self.dice.choice(&overview.standing.ways_on).filter(|it| !it.command.contains("--reason"));
        let Some(action) =
            way.map(|it| it.action).filter(|it| *it != Verb::Retry || is_fixed || self.prometheus_back_at > 0)
        else {
            return;
        };
        if self.dice.u8(..if action == Verb::Skip { 30 } else { 4 }) > 0 {
            return;
        }
        self.journal.say(format!("ask {action}: {}", way.unwrap().effect));
        let (by, reason, at) = ("person".into(), String::new(), self.time());
        let intervention = Intervention { action, by, at, reason, rev: None, operations: None, with_earlier: false };
        self.tell(News::Asked(
            format!("r{}", self.now),
            Request { intervention, ticket: self.queue.head().ticket, on_behalf_of: None },
            survey,
        ));
        if action == Verb::Skip {
            let away = self.members.iter().filter(|(_, it)| it.seen(self.now).is_stopped());
            self.observer.note_skip(away.map(|(name, _)| name.clone()), self.commits.len() - 1);
        }
    }

    fn tick(&mut self) -> Result<bool, String> {
        self.now += 1;
        self.journal.now = Duration::from_secs(self.now);
        self.push();
        self.harm();
        if self.happens(Fault::CrashAfterWrite, 20) {
            self.queue = queue_of(serde_json::from_value(serde_json::json!(self.queue.head())).unwrap());
        }
        let (survey, overview) = self.conduct();
        self.observer.note_waves(&survey.waves, &self.members, self.commits.len());
        self.intervene(&survey, &overview);
        if !self.happens(Fault::LateRequest, 3) {
            if self.heard.batches.iter().map(|it| it.cleared).ne(overview.status.batches.iter().map(|it| it.cleared)) {
                let cleared: Vec<_> = overview.status.batches.iter().map(|it| it.cleared.map(number)).collect();
                self.journal.say(format!("cleared: {cleared:?}; {}", overview.standing.message));
            }
            for required in overview.status.required_fixes.iter().filter(|it| !self.heard.required_fixes.contains(it)) {
                let [first, last, fix] = [required.first, required.last, required.fix].map(number);
                self.journal.say(format!("#{first} to #{last} take #{fix} along"));
            }
            self.heard = overview.status;
        }
        let clearances: BTreeMap<_, _> = Clearance::all(&self.heard).collect();
        for (name, member) in self.members.iter_mut().filter(|(_, it)| it.is_made) {
            let clearance = clearances.get(name).cloned().unwrap_or_default();
            let deed = member.work(&self.commits, &clearance, self.now, &mut self.dice);
            self.observer.watch(name, member, deed, &self.commits, self.now)?;
        }
        let is_through = |it: &Member| it.place == Some(self.commits.len() - 1) && it.edition == self.edition;
        match overview.standing.phase {
            Phase::Synced if self.now > STORM + 40 && self.members.values().all(is_through) => Ok(true),
            _ if self.now > LONGEST_RUN => Err(format!("it does not settle: {}", overview.standing.message)),
            _ => Ok(false),
        }
    }
}

/// Returns the journal, and how many fixes later stages took along.
pub fn run(seed: u64, size: usize) -> (Journal, Result<usize, String>) {
    let mut run = Run::new(seed, size);
    let verdict = std::iter::repeat_with(|| run.tick()).find(|it| *it != Ok(false)).unwrap();
    (run.journal, verdict.map(|_| run.observer.fixes_taken))
}
