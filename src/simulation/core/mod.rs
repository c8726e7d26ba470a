//! Runs the queue, the planner and the choice of fixes in a plain loop, with no runtime. The steps are simple ones, and Git is
//! the story itself.

mod branch;
mod requests;
mod steps;

use super::cast::Style;
use super::cluster::{Actor, Kind, Refusal, Request};
use super::faults::Fault;
use super::story::Story;
use super::world::{TICK, World};
use super::{GIT_SYNC, NAMESPACE};
use crate::api::{GitSync, Remembered};
use crate::model::{Key, Time};
use crate::queue::{Chore, Event, Fix, Link, Outlook, Queue};
use crate::state::{Config, Head, Inventory};
use branch::Branch;
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

enum Stop {
    Killed,
    Unavailable,
}

type Result<T> = std::result::Result<T, Stop>;

/// A daemon, and what outlives it.
struct Core {
    world: World,
    branch: Branch,
    number: usize,
    queue: Queue,
    stored: (Head, Inventory),
    /// The operations that have run or were skipped.
    memory: BTreeMap<Key, Remembered>,
}

fn take_over(world: &World, (head, inventory): (Head, Inventory)) -> Queue {
    let sync: GitSync =
        serde_json::from_value(Value::clone(&world.cluster.get(Kind::GitSync, GIT_SYNC).unwrap())).unwrap();
    let config = Config {
        namespace: NAMESPACE.into(),
        name: GIT_SYNC.into(),
        home: NAMESPACE.into(),
        spec: sync.spec,
        labels: Default::default(),
    };
    Queue::new(Arc::new(config), head, inventory)
}

impl Core {
    fn now(&self) -> Time {
        Time(super::cluster::timestamp(self.world.now()))
    }

    fn tell(&mut self, event: Event) {
        drop(self.queue.handle(event, self.now()));
    }

    /// The faults that may come before a request.
    fn connect(&mut self) -> Result<()> {
        let is_refused = self.world.happens(Fault::Throttled) || self.world.happens(Fault::ServerError);
        if is_refused { Err(Stop::Unavailable) } else { Ok(()) }
    }

    /// Those that may come after a write.
    fn await_reply(&mut self) -> Result<()> {
        self.world.judge();
        match () {
            () if self.world.happens(Fault::CrashAfterWrite) => Err(Stop::Killed),
            () if self.world.happens(Fault::LostReply) => Err(Stop::Unavailable),
            () => Ok(()),
        }
    }

    fn send(
        &mut self,
        method: Method,
        kind: Kind,
        rest: &str,
        body: Value,
    ) -> std::result::Result<Arc<Value>, Refusal> {
        let content_type =
            if rest.contains("fieldManager") { "application/apply-patch+yaml" } else { "application/json" };
        let request = Request::new(method, &format!("{}{rest}", kind.path(NAMESPACE)), content_type, body);
        self.world.cluster.answer(Actor::Daemon { number: self.number, is_late: false, looked: 0 }, &request, 0)
    }

    /// Creates or replaces a Ledger object.
    fn put(&mut self, name: &str, spec: Value) {
        let exists = self.world.cluster.get(Kind::Ledger, name).is_some();
        let (method, path) = if exists { (Method::PUT, format!("/{name}")) } else { (Method::POST, String::new()) };
        let mut object = json!({"metadata": {"name": name}});
        object["spec"] = spec;
        self.send(method, Kind::Ledger, &path, object).unwrap();
    }

    fn save(&mut self) -> Result<()> {
        if (self.queue.head(), self.queue.inventory()) != (&self.stored.0, &self.stored.1) {
            self.connect()?;
            self.stored = (self.queue.head().clone(), self.queue.inventory().clone());
            self.put("head.app", json!({"holder": self.number.to_string(), "head": self.stored.0}));
            self.await_reply()?;
        }
        for record in self.queue.head().outbox.clone() {
            self.connect()?;
            let object = json!({"metadata": {"name": record.sequence.to_string()}, "spec": record});
            drop(self.send(Method::POST, Kind::CommitRecord, "", object));
            self.await_reply()?;
        }
        self.tell(Event::Chain(Link::Published));
        self.stored.0.outbox.clear();
        Ok(())
    }

    /// Returns whether there is more to do at once.
    fn turn(&mut self) -> Result<bool> {
        self.save()?;
        if !self.world.suffers(Fault::GitOutage) {
            self.locate();
        }
        if !self.queue.line().is_located() || self.take_request()? {
            return self.save().map(|()| self.queue.line().is_located());
        }
        let has_moved = match self.do_chores() {
            Err(Stop::Unavailable) if !self.take_fix() => {
                self.tell(Event::Stalled("the API server is away".into()));
                return Err(Stop::Unavailable);
            }
            Err(Stop::Unavailable) => true,
            other => other? || self.take_fix(),
        };
        self.save().map(|()| has_moved)
    }

    /// Until the queue has to wait, or has to be stored. Returns whether it is the latter.
    fn do_chores(&mut self) -> Result<bool> {
        loop {
            match self.queue.next(self.now()) {
                Chore::Hold | Chore::AwaitRecheck(_) | Chore::RunFailureHooks(_) => return Ok(false),
                Chore::Open if !self.open() => return Ok(false),
                Chore::Open => {}
                Chore::Plan => self.plan(),
                Chore::Recheck => self.tell(Event::Outdated),
                Chore::Check => return self.check().map(|()| true),
                Chore::Run(step) => {
                    let report = self.run(&step)?;
                    self.tell(Event::Reported(report, Vec::new()));
                    return Ok(!self.queue.is_waiting());
                }
                Chore::Close => {
                    self.tell(Event::Closed(None));
                    return Ok(true);
                }
            }
        }
    }

    fn take_fix(&mut self) -> bool {
        if !self.queue.may_take_a_fix() {
            return false;
        }
        let fix = self.seek_fix();
        let is_found = !matches!(fix, Fix::None(_));
        self.tell(Event::FixSought(fix));
        is_found
    }

    fn show(&mut self) {
        let (queue, tip) = (&self.queue, self.queue.line().ends.map(|(tip, _)| tip));
        let standing = queue.standing(&Outlook { repo: "the story", tip, turn: None, fetch: None });
        let waiting: Vec<_> = queue.line().waiting().map(|id| json!({"commit": id, "subject": ""})).collect();
        let mut status = json!({
            "phase": standing.phase, "message": standing.message, "problems": standing.problems, "waysOn": standing.ways_on,
            "openCommit": queue.open_commit(), "queued": waiting.len(), "queue": waiting,
            "ticket": queue.head().ticket, "refusals": queue.head().refusals,
        });
        self.world.cluster.edit(Actor::Controller, Kind::GitSync, GIT_SYNC, |sync| {
            let mut requests = sync["status"]["requests"].as_object().cloned().unwrap_or_default();
            requests.retain(|id, _| !queue.head().handled.contains(id));
            status["requests"] = requests.into();
            sync["status"] = status;
        });
    }

    fn work(&mut self) {
        let mut outcome = if self.world.happens(Fault::Crash) { Err(Stop::Killed) } else { Ok(true) };
        for _ in 0..100 {
            match outcome {
                Ok(false) => return self.show(),
                Ok(true) | Err(Stop::Unavailable) => {}
                Err(Stop::Killed) => {
                    self.world.journal.say(format!("daemon {} is killed", self.number));
                    (self.number, self.queue) = (self.number + 1, take_over(&self.world, self.stored.clone()));
                    return;
                }
            }
            outcome = self.turn();
        }
    }
}

pub fn run(seed: u64) -> World {
    let world = World::new(Rng::with_seed(seed), Story::new(Style::default(), None));
    let (queue, (branch, number, stored, memory)) = (take_over(&world, Default::default()), Default::default());
    let mut core = Core { world, branch, number, queue, stored, memory };
    while core.world.verdict.is_none() {
        core.world.set_time(core.world.now() + TICK);
        core.world.tick();
        core.work();
    }
    core.world
}
