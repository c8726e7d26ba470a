//! Judges the promises from the model's log of writes. It shares no code with lockstep: it knows the story, the stored
//! formats, and what the manual says.

mod end;
mod head;
mod members;
mod objects;
mod order;
mod pins;
mod records;
mod reloads;
mod second_day;
mod work;

use super::cast::kind_of;
use super::cluster::{Actor, Kind, Write};
use super::journal::Journal;
use super::story::Story;
use head::Head;
use std::collections::{BTreeMap, BTreeSet};

type Verdict = Result<(), String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

#[derive(Default)]
pub struct Observer {
    pub is_git_away: bool,
    pub is_webhook_down: bool,
    /// No daemon has written the head since it was restored.
    pub is_restore_unnoticed: bool,
    /// How many writes it has judged.
    read: usize,
    /// As last stored.
    head: Head,
    /// The commit that the cluster had last when the ledger was restored, until the queue is there again.
    had_last: Option<usize>,
    /// What people have been granted since the open commit opened.
    granted: Vec<String>,
    /// The commits that have moved up into it.
    moved_up: BTreeSet<usize>,
    objects: BTreeMap<String, objects::Known>,
    members: members::Members,
    work: BTreeMap<String, work::Run>,
    records: records::Records,
    second_day: second_day::SecondDay,
    reloads: reloads::Reloads,
}

/// What a write is judged with.
struct Scene<'a> {
    story: &'a Story,
    journal: &'a mut Journal,
}

impl Observer {
    pub fn read(&mut self, log: &[Write], story: &Story, journal: &mut Journal) -> Verdict {
        let scene = &mut Scene { story, journal };
        while let Some(write) = log.get(self.read) {
            scene.journal.reach_if(matches!(write.by, Actor::Daemon { is_late: true, .. }), "a late write arrives");
            match write.kind {
                Kind::Ledger if write.name.starts_with("head.") => self.see_head(write, scene)?,
                Kind::Ledger => self.see_memory(write)?,
                Kind::CommitRecord => self.see_record(write, scene)?,
                Kind::GitSync => self.see_status(write, scene),
                Kind::Pod if self.reloads.see_pod(write, scene) => {}
                Kind::Pod => {
                    self.see_pod(write, scene)?;
                    self.see_work(write, scene)?;
                    self.see_second_day_pod(write, scene)?
                }
                Kind::Claim if write.name.starts_with("volume-") => self.see_volume(write)?,
                Kind::StatefulSet if story.style.has_second_day && self.see_db(write, scene)? => {}
                Kind::Event => self.see_work(write, scene)?,
                kind if kind_of(&write.name) == Some(kind) => self.see_object(write, scene)?,
                Kind::ConfigMap | Kind::Claim => {
                    require(!matches!(write.by, Actor::Daemon { .. }), || format!("{} is not lockstep's", write.name))?
                }
                _ => {}
            }
            self.read += 1;
        }
        Ok(())
    }

    pub fn has_begun(&self) -> bool {
        self.has_applied() || self.head.open.is_some()
    }

    pub fn has_applied(&self) -> bool {
        self.head.applied.is_some()
    }

    pub fn is_between_commits(&self) -> bool {
        self.has_applied() && self.head.open.is_none() && self.had_last.is_none() && self.head.unfinished.is_empty()
    }

    pub fn had_last(&self) -> Option<usize> {
        self.had_last
    }

    /// What is wrong with the open commit, as its author would find out.
    pub fn flawed(&self, story: &Story) -> Vec<String> {
        let wanted = self.head.wanted(story).into_iter();
        wanted
            .filter(|(name, item)| item.is_some_and(|it| it.flaw.is_some()) && !self.is_given_up(name))
            .map(|it| it.0)
            .collect()
    }

    fn was_granted(&self, action: &str) -> bool {
        self.granted.iter().any(|it| it == action)
    }
}
