//! How things read in a terminal. Text from Git, pods and servers passes through [`tame`] or [`plain`] first.

use super::{Exit, Result};
use crate::api::{Change, ChangeAction, GitSyncStatus, MoveCause, Outcome, Phase, Record, Step, StepState};
use crate::model::{Problem, text, to_json};
use console::{StyledObject, style};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fmt::Display;
use std::io::Write;

/// A reader that has gone away, as `head` does, is no error.
pub use crate::model::text::plain;

pub fn line(text: impl Display) {
    drop(writeln!(std::io::stdout(), "{text}"));
}

pub fn lines(lines: Vec<String>) {
    lines.into_iter().for_each(line);
}

pub fn aside(text: impl Display) {
    drop(writeln!(std::io::stderr(), "{text}"));
}

pub fn error(message: &str) {
    aside(format!("{} {}", style("error:").for_stderr().red().bold(), plain(message)));
}

pub fn json(value: &impl Serialize) -> Result<Exit> {
    line(serde_json::to_string_pretty(value)?);
    Ok(Exit::Done)
}

pub fn yaml(documents: &[Value]) -> Result<Exit> {
    for document in documents {
        line(format!("---\n{}", crate::source::render::write_yaml(document).trim_end()));
    }
    Ok(Exit::Done)
}

/// [`plain`], for every string in a value.
pub fn tame<T: Serialize + DeserializeOwned>(value: T) -> T {
    fn walk(value: &mut Value) {
        match value {
            Value::String(text) => *text = plain(text),
            Value::Array(items) => items.iter_mut().for_each(walk),
            Value::Object(fields) => fields.values_mut().for_each(walk),
            _ => {}
        }
    }
    let mut json = to_json(&value);
    walk(&mut json);
    serde_json::from_value(json).unwrap_or(value)
}

pub fn table(rows: Vec<Vec<String>>) {
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| console::measure_text_width(cell)).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in &rows {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
        line(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}

pub fn phase(phase: Phase) -> StyledObject<String> {
    let text = style(format!("{phase:?}")).bold();
    match phase {
        Phase::Synced => text.green(),
        Phase::Applying => text.cyan(),
        Phase::Waiting | Phase::Suspended => text.yellow(),
        Phase::Halted => text.red(),
    }
}

pub fn outcome(outcome: Outcome) -> StyledObject<String> {
    let text = style(format!("{:<9}", format!("{outcome:?}")));
    match outcome {
        Outcome::Applied | Outcome::Passed | Outcome::Resumed => text.green(),
        Outcome::Skipped | Outcome::Suspended | Outcome::Repaired | Outcome::Cancelled => text.yellow(),
        Outcome::Rejected | Outcome::Failed => text.red(),
    }
}

pub fn commit(id: &str, subject: &str) -> String {
    format!("{}  {subject}", style(text::short(id)).yellow())
}

pub fn problem(problem: &Problem) -> Vec<String> {
    let hint = (!problem.hint.is_empty()).then(|| format!("    {}", style(&problem.hint).dim()));
    [format!("  {} {problem}", style("error:").red())].into_iter().chain(hint).collect()
}

pub fn warning(warning: &String) -> String {
    format!("  {} {warning}", style("warning:").yellow())
}

pub fn step(step: &Step, with_log: bool) -> Vec<String> {
    let mark = match step.state {
        StepState::Pending => style("·").dim(),
        StepState::Running => style("▸").cyan(),
        StepState::Done => style("✓").green(),
        StepState::Failed => style("✗").red(),
        StepState::Skipped => style("↷").yellow(),
    };
    let detail = if step.detail.is_empty() { String::new() } else { format!(": {}", step.detail) };
    let took =
        step.finished_at.zip(step.started_at).map(|(end, start)| end.since(start)).filter(|took| took.as_secs() > 0);
    let took: String = took.iter().map(|took| format!("  {}", style(text::duration(*took)).dim())).collect();
    let log = step.log.iter().filter(|_| with_log).map(|line| format!("      {}", style(line).dim()));
    [format!("  {mark} {}{detail}{took}", step.title)].into_iter().chain(log).collect()
}

pub fn change(change: &Change) -> Vec<String> {
    let action = match change.action {
        ChangeAction::Create => style("create").green(),
        ChangeAction::Update => style("update").yellow(),
        ChangeAction::Delete => style("delete").red(),
    };
    let diff = change.diff.lines().map(|line| match line.chars().next() {
        Some('+') => style(line).green(),
        Some('-') => style(line).red(),
        Some('@') => style(line).cyan(),
        _ => style(line),
    });
    let title = format!("  {} {}  {}", action.bold(), style(&change.object).bold(), style(&change.file).dim());
    let images = change.images.iter().map(|image| format!("    {} {image}", style("image").cyan()));
    [String::new(), title].into_iter().chain(images).chain(diff.map(|line| format!("    {line}"))).collect()
}

/// Who and what bore on a record, besides its own commit.
pub fn influences(record: &Record) -> Vec<String> {
    let moves = record.moved_up.iter().map(|moved| {
        let cause = match moved.cause {
            MoveCause::Stage => "what an earlier stage needed",
            MoveCause::Revert => "a revert",
            MoveCause::Trailer => "a declared fix",
            MoveCause::Correction => "a correction",
            MoveCause::Expedite => "expedited",
            MoveCause::Confirmation => "a confirmation",
        };
        match moved.commit == record.commit {
            true => format!("  ↑ moved up into {} as {cause}: {}", text::short(&moved.into), moved.what),
            false => format!("  ↑ {} moved up into this as {cause}: {}", text::short(&moved.commit), moved.what),
        }
    });
    let interventions = record.interventions.iter().map(|it| {
        let rev: String = it.rev.iter().map(|rev| format!(" {}", text::short(rev))).collect();
        let reason = if it.reason.is_empty() { String::new() } else { format!(": {}", it.reason) };
        format!("  ! {}{rev} by {} at {}{reason}", it.action, it.by, it.at)
    });
    moves.chain(interventions).collect()
}

/// A record as `sync` tells it.
pub fn finished(record: &Record) -> Vec<String> {
    let took = style(text::duration(record.finished_at.since(record.started_at))).dim();
    let mut lines = vec![format!("{} {}  {took}", outcome(record.outcome), commit(&record.commit, &record.subject))];
    lines.extend(influences(record));
    lines.extend(record.steps.iter().flat_map(|it| step(it, it.state == StepState::Failed || !it.pods.is_empty())));
    lines.extend(record.warnings.iter().map(warning));
    lines
}

pub fn headline(name: &str, status: &GitSyncStatus) -> String {
    match status.headline() {
        "" => format!("{name} is {}", phase(status.phase)),
        message if status.phase == Phase::Synced => format!("{name} is {} {message}", phase(status.phase)),
        message => format!("{name} is {}: {message}", phase(status.phase)),
    }
}

/// What is wrong with a queue, what waits, and how to go on.
pub fn standing(status: &GitSyncStatus) -> Vec<String> {
    let mut lines: Vec<String> =
        status.problems.iter().flat_map(problem).chain(status.troubles().map(warning)).collect();
    let mut section = |title: String, entries: Vec<String>| {
        lines.extend([String::new(), title].into_iter().filter(|_| !entries.is_empty()));
        lines.extend(entries.iter().map(|entry| format!("  {entry}")));
    };
    let is_open = |id: &String| Some(id) == status.open_commit.as_ref();
    let behind = status.queue.iter().filter(|it| !is_open(&it.commit)).map(|it| commit(&it.commit, &it.subject));
    let more =
        status.queued.checked_sub(status.queue.len()).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    section(if status.open_commit.is_some() { "Behind it:" } else { "Waiting:" }.into(), behind.chain(more).collect());
    let schedules = status.schedules.iter().flat_map(|schedule| {
        let line = style(format!("{}: {}", schedule.name, schedule.describe()));
        let log =
            schedule.failure().into_iter().flat_map(|run| &run.log).map(|line| format!("    {}", style(line).dim()));
        [if schedule.failure().is_some() { line.red() } else { line }.to_string()].into_iter().chain(log)
    });
    section("Schedules:".into(), schedules.collect());
    section("Pinned:".into(), status.pins.clone());
    section("Stuck:".into(), status.stuck.clone());
    section("Differs from Git:".into(), status.drift.clone());
    let width = status.ways_on.iter().map(|way| way.command.len()).max().unwrap_or(0);
    let ways = status.ways_on.iter().map(|way| {
        format!("{}  {}", style(format!("{:width$}", way.command)).bold(), style(format!("# {}", way.effect)).dim())
    });
    let push = status.commit_to_fix().map(|id| {
        format!(
            "or push a commit that corrects or reverts it, or that has the trailer `Lockstep-Fixes: {}`",
            text::short(&id)
        )
    });
    section("To go on:".into(), ways.chain(push).collect());
    lines
}
