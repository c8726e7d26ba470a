//! The ledger's copy in Git, under `refs/notes/lockstep/<name>`.
//!
//! | path | holds |
//! |---|---|
//! | `<commit>`, split after two digits | the note that `git log` shows |
//! | `records/<thousands>/<sequence>.json` | each record as it is stored |
//! | `state.json` | what a restore needs besides the records |

use super::check_format;
use crate::api::{Fate, Record, Remembered, StepState};
use crate::model::{CommitId, Json, Time, to_json};
use crate::source::git::{self, History};
use crate::state::Pins;
use crate::state::chain::{self, Anchor, FORMAT};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const STATE: &str = "state.json";
const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub format: u32,
    /// The record before the first. It is the chain's start, unless records had expired when notes began.
    pub start: Anchor,
    pub end: Anchor,
    pub applied: Option<CommitId>,
    pub pins: Pins,
    pub operations: Vec<Remembered>,
    /// The last link of the chain: a record's kind of hash over the rest of this, which holds the newest record's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hash: String,
}

/// All that the ref holds.
pub struct Notes {
    pub state: State,
    /// Oldest first.
    pub specs: Vec<Value>,
    texts: BTreeMap<String, String>,
    /// Where the ref's first commit says that the chain starts.
    first_start: Anchor,
    is_state_altered: bool,
}

pub fn reference(git_sync: &str) -> String {
    format!("refs/notes/lockstep/{git_sync}")
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> git::Error {
    git::Error::Refused(format!("cannot read {path} of the notes: {cause}"))
}

fn read_text(history: &History, tip: CommitId, path: &str) -> git::Result<String> {
    let blob = history.entry(tip, path)?.map(|id| history.blob(id, MAX_FILE_BYTES)).transpose()?;
    Ok(String::from_utf8_lossy(&blob.flatten().unwrap_or_default()).into())
}

/// A record as its note tells it. `verify` compares notes with this, so it is part of the stored format.
fn summary(record: &Record) -> String {
    let Record { sequence, outcome, started_at, finished_at, .. } = record;
    let mut lines = vec![format!("{outcome:?} at {finished_at}, begun at {started_at}")];
    let mut field = |name: &str, value: String| lines.extend((!value.is_empty()).then(|| format!("{name}: {value}")));
    field("Author", record.author.clone());
    field("Signer", record.signer.clone());
    if let Some(pull) = &record.pull_request {
        field("Pull-Request", format!("{} by {}", pull.url, pull.author));
        field("Approved-By", pull.reviewers.join(", "));
    }
    for it in &record.interventions {
        let reason = if it.reason.is_empty() { String::new() } else { format!(": {}", it.reason) };
        field("Intervention", format!("{} by {} at {}{reason}", it.action, it.by, it.at));
    }
    record.moved_up.iter().for_each(|it| field("Moved-Up", format!("{} into {}", it.commit, it.into)));
    for step in &record.steps {
        field(if step.state == StepState::Done { "Step" } else { "Unfinished-Step" }, step.title.clone());
    }
    for change in record.changes.iter().take(20) {
        let by = if change.by.is_empty() { String::new() } else { format!(", after a change by {}", change.by) };
        field(&format!("{:?}", change.action), format!("{}{by}", change.object));
    }
    let more = record.changes.len().saturating_sub(20) + record.omitted_changes;
    field("More-Changes", if more > 0 { more.to_string() } else { String::new() });
    record.problems.iter().take(5).for_each(|problem| field("Problem", problem.to_string()));
    field("Record", format!("{sequence} {}", record.hash));
    // Nothing that people write can pass for a line of its own.
    lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
}

/// The namespace and name of the operation that a step ran. Format 1 has them only in the title, so this spelling is frozen.
fn operation_in_format_one(step: &crate::api::Step) -> Option<(&str, &str)> {
    step.title.strip_prefix("run OpsRequest ")?.split_once('/')
}

fn add_summary(note: &mut String, spec: &Value) {
    note.push_str(if note.is_empty() { "" } else { "\n" });
    note.push_str(&Record::deserialize(spec).as_ref().map(summary).unwrap_or_default());
}

impl State {
    pub fn read(history: &History, tip: CommitId) -> git::Result<Self> {
        let state: Self =
            serde_json::from_str(&read_text(history, tip, STATE)?).map_err(|error| unreadable(STATE, error))?;
        check_format(STATE, state.format).map_err(|error| git::Error::Refused(error.to_string()))?;
        Ok(state)
    }

    /// A commit on `tip` that adds these records, and stores this state.
    pub fn commit(
        &self,
        history: &History,
        tip: Option<CommitId>,
        specs: &[Value],
        now: Time,
    ) -> git::Result<CommitId> {
        let mut state = to_json(&Self { format: FORMAT, ..self.clone() });
        state.set("hash", chain::hash(&state));
        let mut files = BTreeMap::from([(STATE.into(), format!("{state:#}\n"))]);
        for spec in specs {
            let sequence = chain::sequence(spec);
            files.insert(format!("records/{:03}/{sequence:06}.json", sequence / 1000), format!("{spec:#}\n"));
            let Some((folder, name)) = spec.text("commit").split_at_checked(2) else { continue };
            let path = format!("{folder}/{name}");
            let mut note = match (files.remove(&path), tip) {
                (None, Some(tip)) => read_text(history, tip, &path)?,
                (note, _) => note.unwrap_or_default(),
            };
            add_summary(&mut note, spec);
            files.insert(path, note);
        }
        history.commit_files(tip, &format!("Note up to record {}", self.end.sequence), &Vec::from_iter(files), now)
    }
}

impl Notes {
    pub fn read(history: &History, tip: CommitId) -> git::Result<Self> {
        let line = history.after(None, tip)?.unwrap_or_default();
        let first = line.first().copied().unwrap_or(tip);
        let (state, first_start) = (State::read(history, tip)?, State::read(history, first)?.start);
        let stored: Value = serde_json::from_str(&read_text(history, tip, STATE)?).unwrap_or_default();
        let is_state_altered = match &*state.hash {
            // Notes that never had the hash have none to lose.
            "" => line.iter().any(|it| State::read(history, *it).is_ok_and(|earlier| !earlier.hash.is_empty())),
            hash => hash != chain::hash(&stored),
        };
        let mut notes = Self { state, specs: Vec::new(), texts: BTreeMap::new(), first_start, is_state_altered };
        for (path, id) in history.list(tip, "")?.files.into_iter().filter(|(path, _)| &**path != STATE) {
            let bytes = history.blob(id, MAX_FILE_BYTES)?.unwrap_or_default();
            match path.starts_with("records/") {
                true => notes.specs.push(serde_json::from_slice(&bytes).map_err(|error| unreadable(&path, error))?),
                // Git may split the name in other places when a person edits a note.
                false => {
                    notes.texts.entry(path.replace('/', "")).or_default().push_str(&String::from_utf8_lossy(&bytes))
                }
            }
        }
        notes.specs.sort_by_key(chain::sequence);
        Ok(notes)
    }

    pub fn last_applied(&self) -> Option<CommitId> {
        let last = self.specs.iter().rfind(|spec| spec["outcome"] == "Applied" || spec["outcome"] == "Skipped")?;
        CommitId::try_from(last.text("commit").to_string()).ok()
    }

    /// An operation that a record shows as finished counts even if the state lacks it.
    pub fn add_recorded_operations(&mut self) {
        let finished: BTreeSet<_> = self
            .state
            .operations
            .iter()
            .filter(|it| it.state.is_finished())
            .map(|it| format!("{}/{}", it.namespace, it.name))
            .collect();
        for record in self.specs.iter().filter_map(|spec| Record::deserialize(spec).ok()) {
            let done =
                record.steps.iter().filter(|step| step.state == StepState::Done).filter_map(operation_in_format_one);
            for (namespace, name) in done.filter(|(namespace, name)| !finished.contains(&format!("{namespace}/{name}")))
            {
                self.state.operations.retain(|it| it.namespace != namespace || it.name != name);
                let (git_sync, commit, at) = (record.git_sync.clone(), record.commit.clone(), record.finished_at);
                self.state.operations.push(Remembered {
                    namespace: namespace.into(),
                    name: name.into(),
                    state: Fate::Succeeded,
                    git_sync,
                    commit,
                    run: String::new(),
                    at,
                });
            }
        }
    }

    pub fn hash_of(&self, sequence: u64) -> Option<&str> {
        match sequence.checked_sub(self.first_start.sequence)? {
            0 => Some(&self.first_start.hash),
            place => Some(self.specs.get(usize::try_from(place - 1).ok()?)?.text("hash")),
        }
    }

    /// That the chain is whole, and that each note says what its records do.
    pub fn check(&self) -> Result<(), String> {
        chain::check_chain(&self.specs, &self.first_start, &self.state.end)
            .map_err(|fault| format!("in the notes, {fault}"))?;
        if self.specs.last().is_some_and(|last| chain::sequence(last) > self.state.end.sequence) {
            return Err(format!("in the notes, record {} was inserted", self.state.end.sequence + 1));
        }
        if self.is_state_altered {
            return Err(format!("in the notes, {STATE} was altered"));
        }
        let mut expected = BTreeMap::<&str, String>::new();
        for spec in self.specs.iter().filter(|spec| !spec.text("commit").is_empty()) {
            let (commit, note) = (spec.text("commit"), expected.entry(spec.text("commit")).or_default());
            add_summary(note, spec);
            match self.texts.get(commit) {
                Some(text) if text.starts_with(&**note) => {}
                Some(_) => return Err(format!("the note of record {} was altered", chain::sequence(spec))),
                None => return Err(format!("the note of record {} was removed", chain::sequence(spec))),
            }
        }
        match self.texts.iter().find(|(commit, text)| expected.get(commit.as_str()) != Some(text)) {
            Some((commit, _)) => Err(format!("a note on {} was inserted", crate::model::text::short(commit))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read this record, find its hash right, and write the same note.
    #[test]
    fn format_one_reads_and_is_told_the_same() {
        let spec: Value = serde_json::from_str(include_str!("notes/record-1.json")).unwrap();
        assert_eq!(chain::hash(&spec), spec.text("hash"));
        assert_eq!(summary(&Record::deserialize(&spec).unwrap()), include_str!("notes/record-1.txt"));
        let stored: Value = serde_json::from_str(include_str!("notes/state-1.json")).unwrap();
        assert_eq!(to_json(&State::deserialize(&stored).unwrap()), stored);
    }
}
