//! All that is not lockstep. First there is a storm of commits and faults, and then a calm in which all must settle.

use super::cast::{FOREIGN, SIDE};
use super::cluster::{Actor, Cluster, Controllers, Kind, is_ready, name, text};
use super::faults::{Chances, Fault};
use super::journal::Journal;
use super::observer::Observer;
use super::person::Person;
use super::story::{FOLDERS, Story};
use super::{GIT_SYNC, NAMESPACE, manifests};
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(200);
const STORM: Duration = Duration::from_secs(100);
const LONGEST_RUN: Duration = Duration::from_secs(5000);

pub struct World {
    pub dice: Rng,
    pub cluster: Cluster,
    pub story: Story,
    pub journal: Journal,
    pub chances: Chances,
    controllers: Controllers,
    observer: Observer,
    person: Person,
    /// When each fault that lasts is over.
    outages: BTreeMap<Fault, Duration>,
    backup: Vec<Arc<Value>>,
    /// How the run has ended.
    pub verdict: Option<Result<(), String>>,
}

impl World {
    pub fn new(mut dice: Rng, story: Story) -> Self {
        let mut cluster = Cluster::new(NAMESPACE);
        let repo = story.repository.as_ref().map_or("/".as_ref(), |it| it.folder.path());
        let timeout = story.style.is_impatient.then_some(manifests::IMPATIENT_SECONDS);
        let spec = json!({"repo": repo, "path": FOLDERS[0], "pollSeconds": 2, "healthTimeoutSeconds": timeout});
        cluster.send(Method::POST, Kind::GitSync, "", json!({"metadata": {"name": GIT_SYNC}, "spec": spec}));
        cluster.send(Method::POST, Kind::ConfigMap, "", json!({"metadata": {"name": FOREIGN}}));
        let mut journal = Journal::default();
        journal.say(format!("{:?}", story.style));
        Self {
            chances: Chances::new(&mut dice),
            controllers: Controllers::new(dice.u64(..), story.style.remounts),
            person: Person::new(dice.fork()),
            observer: Observer::default(),
            outages: BTreeMap::new(),
            backup: Vec::new(),
            verdict: None,
            dice,
            cluster,
            story,
            journal,
        }
    }

    pub fn now(&self) -> Duration {
        self.cluster.now
    }

    pub fn set_time(&mut self, now: Duration) {
        (self.cluster.now, self.journal.now) = (now, now);
    }

    pub fn is_stormy(&self) -> bool {
        self.now() < STORM
    }

    /// Whether the fault happens, at an occasion whose luck is between 0 and 1.
    pub fn happens_with(&mut self, fault: Fault, luck: f64) -> bool {
        let happens = self.is_stormy() && luck < self.chances.of(fault);
        if happens {
            *self.journal.tally.faults.entry(fault).or_default() += 1;
        }
        happens
    }

    pub fn happens(&mut self, fault: Fault) -> bool {
        let luck = self.dice.f64();
        self.happens_with(fault, luck)
    }

    pub fn suffers(&self, fault: Fault) -> bool {
        self.outages.get(&fault).is_some_and(|end| *end > self.now())
    }

    pub fn a_while_from_now(&mut self) -> Duration {
        self.now() + Duration::from_millis(self.dice.u64(500..20_000))
    }

    /// Returns whether it has begun.
    pub fn may_begin(&mut self, outage: Fault) -> bool {
        let begins = !self.suffers(outage) && self.happens(outage);
        if begins {
            let end = self.a_while_from_now();
            self.journal.say(format!("{outage:?} until {:.1}", end.as_secs_f64()));
            self.outages.insert(outage, end);
        }
        begins
    }

    pub fn tick(&mut self) {
        self.harm_members();
        self.may_begin(Fault::GitOutage);
        if self.may_begin(Fault::NoNodes) {
            self.controllers.nodes_back_at = self.outages[&Fault::NoNodes];
        }
        if self.observer.has_applied() {
            self.edit_by_hand();
        }
        self.let_controllers_work();
        let is_stormy = self.is_stormy();
        self.person.act(&mut self.cluster, &mut self.story, &self.observer, &mut self.journal, is_stormy);
        self.judge();
        if !is_stormy && self.now().subsec_millis() == 0 {
            self.look_for_the_end();
        }
    }

    pub fn let_controllers_work(&mut self) {
        self.controllers.pass(&mut self.cluster);
    }

    pub fn judge(&mut self) {
        let (is_git_away, is_webhook_down) = (self.suffers(Fault::GitOutage), self.suffers(Fault::WebhookDown));
        (self.observer.is_git_away, self.observer.is_webhook_down) = (is_git_away, is_webhook_down);
        if self.verdict.is_none() {
            self.verdict = self.observer.read(&self.cluster.log, &self.story, &mut self.journal).err().map(Err);
        }
    }

    fn look_for_the_end(&mut self) {
        // The queue has to get through without the webhook.
        if self.observer.is_through(&self.story) {
            self.outages.remove(&Fault::WebhookDown);
        }
        match self
            .observer
            .check_end(&self.cluster, &self.story)
            .and_then(|()| self.person.check_answers(&self.observer))
        {
            _ if self.verdict.is_some() => {}
            Ok(()) => self.verdict = Some(Ok(())),
            Err(lack) if self.now() > LONGEST_RUN => self.verdict = Some(Err(format!("it does not settle: {lack}"))),
            Err(_) => {}
        }
    }

    fn harm_members(&mut self) {
        let (dies, is_unready) = (self.happens(Fault::MemberDies), self.happens(Fault::MemberUnready));
        if !dies && !is_unready {
            return;
        }
        let mut pods = self.cluster.all(Kind::Pod);
        pods.retain(|pod| is_ready(pod) && pod["spec"]["restartPolicy"] != "Never");
        let Some(pod) = self.dice.choice(pods) else { return };
        self.journal.say(format!("{} {}", name(&pod), if dies { "dies" } else { "turns unready" }));
        if dies {
            self.cluster.delete(Actor::Other, Kind::Pod, name(&pod));
        } else {
            let end = self.a_while_from_now();
            self.controllers.unready.insert(text(&pod["metadata"]["uid"]).into(), end);
            self.cluster.edit(Actor::Other, Kind::Pod, name(&pod), |it| {
                it["status"]["conditions"][0]["status"] = "False".into()
            });
        }
    }

    /// Only the shell repairs drift.
    fn edit_by_hand(&mut self) {
        if self.story.repository.is_none() {
            return;
        }
        let name = match self.may_begin(Fault::WebhookDown) {
            true => self.outages.insert(Fault::WebhookDown, Duration::MAX).map_or(SIDE, |_| SIDE),
            false if self.happens(Fault::HandEdit) => self.dice.choice(["a", "b", SIDE]).unwrap(),
            false => return,
        };
        let method = if self.dice.u8(..3) == 0 { Method::DELETE } else { Method::PATCH };
        self.journal.say(format!("{method} {name} by hand"));
        let (path, patch) = (format!("/{name}?fieldManager=kubectl-edit"), json!({"data": {"value": "by hand"}}));
        self.cluster.send(method, Kind::ConfigMap, &path, patch);
    }

    /// Between two commits, takes a backup of the ledger or puts that back. Returns whether it did the latter.
    pub fn may_restore(&mut self) -> bool {
        if !self.observer.is_between_commits() {
            return false;
        }
        if self.backup.is_empty() || self.dice.u8(..) < 2 {
            self.backup = self.cluster.all(Kind::Ledger);
        }
        if !self.happens(Fault::Restore) {
            return false;
        }
        self.journal.say("the ledger is restored");
        // All objects may be applied again now, so the queue does need the webhook.
        self.outages.remove(&Fault::WebhookDown);
        self.chances.rule_out(Fault::WebhookDown);
        self.cluster.all(Kind::Ledger).iter().for_each(|it| self.cluster.delete(Actor::Other, Kind::Ledger, name(it)));
        self.backup.iter().for_each(|it| self.cluster.send(Method::POST, Kind::Ledger, "", Value::clone(it)));
        true
    }
}
