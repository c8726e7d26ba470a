//! Somebody who pushes commits, reads the GitSync's status, and takes one of the ways on that it offers.

use super::GIT_SYNC;
use super::cluster::{Cluster, Kind, items, text, timestamp};
use super::journal::Journal;
use super::observer::Observer;
use super::story::Story;
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use std::time::Duration;

pub struct Person {
    dice: Rng,
    next_push: Duration,
    next_look: Duration,
    /// The ids of the requests, which are their reasons too.
    asked: Vec<String>,
}

enum Deed {
    Ask(Value),
    Revert(usize),
    Correct(Vec<String>, Option<usize>),
}

fn ask(action: &str) -> Option<Deed> {
    Some(Deed::Ask(json!({"action": action})))
}

impl Person {
    pub fn new(dice: Rng) -> Self {
        Self { dice, next_push: Duration::ZERO, next_look: Duration::ZERO, asked: Vec::new() }
    }

    pub fn act(
        &mut self,
        cluster: &mut Cluster,
        story: &mut Story,
        observer: &Observer,
        journal: &mut Journal,
        is_stormy: bool,
    ) {
        let (now, known, sync) = (cluster.now, story.tip(), cluster.get(Kind::GitSync, GIT_SYNC).unwrap());
        // A daemon at rest meets a restored ledger only when it has something to store.
        if (is_stormy || observer.is_restore_unnoticed) && now >= self.next_push && observer.has_begun() {
            story.go_on(&mut self.dice);
            let longest = self.dice.choice([500, 8000, 24_000]).unwrap();
            self.next_push = now + Duration::from_millis(self.dice.u64(..longest));
        }
        let is_answered = sync["status"]["requests"].as_object().is_none_or(|waiting| waiting.is_empty());
        if now >= self.next_look && is_answered && sync["status"].is_object() {
            self.next_look = now + Duration::from_millis(self.dice.u64(500..6000));
            let folder = story.commits[story.tip()].folder;
            if sync["spec"]["path"] != folder {
                journal.say(format!("the path is set to {folder}"));
                journal.reach("the path changes");
                return cluster.send(
                    Method::PATCH,
                    Kind::GitSync,
                    &format!("/{GIT_SYNC}"),
                    json!({"spec": {"path": folder}}),
                );
            }
            match self.choose(&sync["status"], story, observer, is_stormy) {
                Some(Deed::Ask(intervention)) => self.request(cluster, intervention, &sync["status"], journal),
                Some(Deed::Revert(commit)) => story.revert(commit),
                Some(Deed::Correct(names, fixes)) => story.correct(names, fixes),
                None => {}
            }
        }
        if story.tip() > known {
            self.next_look = self.next_look.max(now + Duration::from_secs(3));
        }
        (known + 1..=story.tip()).for_each(|number| journal.say(format!("push {}", story.describe(number))));
    }

    fn choose(&mut self, status: &Value, story: &Story, observer: &Observer, is_stormy: bool) -> Option<Deed> {
        let offer = |action: &str| items(&status["waysOn"]).iter().find(|way| way["action"] == action);
        let jump = |commit: usize, operations: &str| {
            Some(Deed::Ask(json!({"action": "resume", "rev": story.commits[commit].id, "operations": operations})))
        };
        let open = status["openCommit"].as_str().map(|id| story.number(id));
        let (flawed, roll) = (observer.flawed(story), self.dice.u8(..12));
        if let Some(way) = offer("resume") {
            return match observer.had_last() {
                _ if !text(&way["command"]).contains("--at") => ask("resume"),
                Some(last) if story.ancestry(story.tip()).any(|it| it == last) => jump(last, "Skip"),
                _ => jump(story.tip(), if roll < 6 && observer.had_last().is_none() { "Run" } else { "Skip" }),
            };
        }
        if offer("start").is_some() {
            return jump(story.tip(), "Skip");
        }
        if items(&status["problems"]).iter().any(|problem| text(&problem["hint"]).contains("resume")) {
            return jump(open?, "Skip");
        }
        let expedite = |rev: &str, with_earlier| {
            Some(Deed::Ask(json!({"action": "expedite", "rev": rev, "withEarlier": with_earlier})))
        };
        let later = self.dice.choice(items(&status["queue"]).iter().skip(1)).map(|it| text(&it["commit"]));
        match (roll, open) {
            (0, _) if is_stormy => match self.dice.u8(..4) {
                0 => ask("suspend"),
                1 => offer("cancel").and(ask("cancel")),
                _ => expedite(later?, self.dice.bool()),
            },
            _ if offer("approve").is_some() => ask("approve"),
            (_, None) => None,
            // What merely waits is left to wait.
            _ if offer("retry").is_none() && (flawed.is_empty() || offer("skip").is_none()) => None,
            // A timeout gets its chance too.
            _ if offer("retry").is_none() && story.style.is_impatient && !is_stormy => None,
            (1..=3, _) if offer("expedite").is_some() => {
                expedite(text(&offer("expedite")?["command"]).split(' ').next_back()?, true)
            }
            (1..=3, _) if offer("skip").is_some() => ask("skip"),
            (4..=5, Some(open)) if story.commits[open].parent.is_some() => Some(Deed::Revert(open)),
            (6..=9, open) if !flawed.is_empty() => Some(Deed::Correct(flawed, open.filter(|_| roll < 8))),
            _ => offer("retry").and(ask("retry")),
        }
    }

    fn request(&mut self, cluster: &mut Cluster, mut intervention: Value, status: &Value, journal: &mut Journal) {
        let (id, path) = (format!("r{}", self.asked.len()), format!("/{GIT_SYNC}"));
        journal.say(format!("ask {id}: {intervention}"));
        if intervention["rev"].is_string() {
            cluster.send(
                Method::PATCH,
                Kind::GitSync,
                &path,
                json!({"metadata": {"annotations": {"lockstep.dev/refresh": id}}}),
            );
        }
        json_patch::merge(&mut intervention, &json!({"by": "person", "at": timestamp(cluster.now), "reason": id}));
        let patch = json!({"status": {"requests": {&id: {"intervention": intervention, "ticket": status["ticket"]}}}});
        cluster.send(Method::PATCH, Kind::GitSync, &format!("{path}/status"), patch);
        self.asked.push(id);
    }

    pub fn check_answers(&self, observer: &Observer) -> Result<(), String> {
        match self.asked.iter().find(|id| !observer.is_answered(id)) {
            Some(id) => Err(format!("request {id} is neither on record nor refused")),
            None => Ok(()),
        }
    }
}
