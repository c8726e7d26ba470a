//! On record, and rule B: the chain only grows, each request is answered, and a halt has a true cause.

use super::{Observer, Scene, Verdict, require};
use crate::simulation::cluster::{Write, items, text};
use crate::simulation::faults::Fault;
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Records {
    pub chain: BTreeMap<u64, Value>,
    /// By id, the requests that a head has shown, and whether a record has too.
    granted: BTreeMap<String, bool>,
    asked: BTreeSet<String>,
    refused: BTreeSet<String>,
    /// A person has asked to skip or to jump.
    pub may_skip: bool,
    pub given_up: BTreeSet<String>,
    pub status: Value,
}

impl Records {
    /// Returns those that are new.
    pub fn take_up(&mut self, interventions: &[Value]) -> Result<Vec<Value>, String> {
        let new: Vec<_> =
            interventions.iter().filter(|it| !self.granted.contains_key(text(&it["reason"]))).cloned().collect();
        for id in new.iter().map(|it| text(&it["reason"])) {
            require(self.asked.contains(id), || format!("on record: nobody asked for {id}"))?;
            self.granted.insert(id.into(), false);
        }
        Ok(new)
    }

    /// What only a head knew goes with it, and a request that still stands may be granted again.
    pub fn forget_unrecorded(&mut self) {
        self.granted.retain(|id, _| self.status["requests"][id].is_null());
        self.granted.values_mut().for_each(|is_recorded| *is_recorded = true);
        self.refused.extend(self.asked.iter().cloned());
    }

    pub fn check_chain(&self, length: u64) -> Verdict {
        let mut previous = "";
        for sequence in 1..=length {
            let record = self.chain.get(&sequence).ok_or_else(|| format!("record {sequence} is missing"))?;
            require(record["previous"] == previous, || format!("record {sequence} does not follow the one before"))?;
            previous = text(&record["hash"]);
        }
        require(self.chain.len() as u64 == length, || "the head does not know the last record".into())
    }
}

impl Observer {
    pub fn is_answered(&self, id: &str) -> bool {
        let is_held = self.head.interventions.iter().any(|it| it["reason"] == id);
        is_held || self.records.granted.get(id) == Some(&true) || self.records.refused.contains(id)
    }

    pub(super) fn see_status(&mut self, write: &Write, scene: &mut Scene) {
        let (status, records) = (&write.after.as_ref().unwrap()["status"], &mut self.records);
        for (id, request) in status["requests"].as_object().into_iter().flatten() {
            records.asked.insert(id.clone());
            records.may_skip |=
                request["intervention"]["action"] == "skip" || request["intervention"]["operations"] == "Skip";
        }
        for refusal in
            items(&status["refusals"]).iter().filter(|it| records.refused.insert(text(&it["request"]).into()))
        {
            scene.journal.say(format!("{} is refused: {}", text(&refusal["request"]), text(&refusal["message"])));
            scene.journal.reach("a request is refused");
        }
        let (message, journal) = (text(&status["message"]), &mut *scene.journal);
        if status["message"] != records.status["message"] {
            let folder =
                scene.story.repository.as_ref().map_or("the repository", |it| it.folder.path().to_str().unwrap());
            journal.say(format!("status: {} {}", text(&status["phase"]), message.replace(folder, "the repository")));
            let is_offered = |action: &str| items(&status["waysOn"]).iter().any(|way| way["action"] == action);
            journal.reach_if(is_offered("expedite"), "a correction waits behind an operation");
            journal.reach_if(
                message.contains("no node") && status["queued"].as_u64() > Some(1),
                "a commit waits for a node with another behind it",
            );
            journal.reach_if(message.contains("restored from a backup"), "a restored ledger asks a person");
        }
        records.status = status.clone();
    }

    pub(super) fn see_record(&mut self, write: &Write, scene: &mut Scene) -> Verdict {
        let (None, Some(object)) = (&write.before, &write.after) else {
            return Err(format!("on record: {} is altered", write.name));
        };
        let (mut hashed, record) = (object["spec"].clone(), &object["spec"]);
        let (hash, sequence) =
            (hashed.as_object_mut().unwrap().remove("hash").unwrap(), record["sequence"].as_u64().unwrap());
        require(hash == hex::encode(Sha256::digest(hashed.to_string())), || {
            format!("on record: record {sequence} has a wrong hash")
        })?;
        self.records
            .granted
            .extend(items(&record["interventions"]).iter().map(|it| (text(&it["reason"]).into(), true)));
        self.records.chain.insert(sequence, record.clone());
        let problem = &record["problems"][0];
        scene.journal.say(format!(
            "record {sequence}: {} {} {}",
            text(&record["outcome"]),
            text(&problem["object"]),
            text(&problem["message"])
        ));
        scene.journal.reach_if(text(&problem["hint"]).contains("may or may not"), "an outcome is unknown");
        match text(&record["outcome"]) {
            "Rejected" => scene.journal.reach("a commit is rejected"),
            "Failed" => scene.journal.reach("a commit fails"),
            "Skipped" => {
                scene.journal.reach("a commit is skipped");
                return Ok(());
            }
            _ => return Ok(()),
        }
        // A successor may publish it when the queue has gone on.
        if sequence == self.head.sequence && self.head.open.is_some() { self.check_halt(record, scene) } else { Ok(()) }
    }

    fn check_halt(&self, record: &Value, scene: &Scene) -> Verdict {
        let (problem, story) = (&record["problems"][0], scene.story);
        let (object, message) = (text(&problem["object"]).rsplit('/').next().unwrap(), text(&problem["message"]));
        let is_flawed = self.head.wanted(story).values().flatten().any(|item| item.flaw.is_some());
        // A command is lost with its connection or its pod.
        let is_work = object.starts_with("exec-") || self.has_run(object) || message.contains("may have run before");
        let says = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
        let is_late = story.style.is_impatient
            && (says(&["not healthy after", "not done"]) || (story.style.remounts && says(&["Gi of", "grows only"])));
        // A time limit goes by the daemon's clock.
        let has_leapt = (says(&["timed out after"]) || (story.style.is_impatient && says(&["Gi of"])))
            && scene.journal.tally.faults.contains_key(&Fault::ClockJump);
        // Until the rest of the fix has followed, or the GitSync has its new path.
        let is_incomplete = text(&problem["object"]).starts_with("BatchRollout") || message.contains("no such folder");
        // A force-push may have removed the commit that made the volumes grow.
        let shrinks = message.contains("cannot shrink") && self.may_shrink(&self.head.wanted(story));
        let has_cause =
            is_flawed || shrinks || is_work || is_late || has_leapt || is_incomplete || self.was_granted("cancel");
        require(has_cause, || format!("rule B: nothing is wrong with the commit, and it halts with: {message}"))
    }
}
