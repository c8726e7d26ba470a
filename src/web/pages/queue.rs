//! A queue as a timeline, newest first: what waits, the open commit, and the records.

use super::{View, parts};
use crate::api::{QueuedCommit, Record, ScheduleStanding};
use crate::model::text;
use maud::{Markup, html};

fn schedules(schedules: &[ScheduleStanding]) -> Markup {
    html! {
        @for schedule in schedules {
            details.schedule {
                summary { strong { "Schedule " (schedule.name) } " " span.quiet { (schedule.describe()) } }
                @if schedule.runs.is_empty() { p.quiet { "It has not run yet." } }
                ul {
                    @for run in &schedule.runs {
                        li {
                            (run.describe()) ", " (parts::ago(run.finished_at))
                            @if !run.log.is_empty() { (parts::output(&run.log.join("\n"))) }
                        }
                    }
                }
            }
        }
    }
}

impl View<'_> {
    pub fn queue(&self, read: &Result<Vec<Record>, String>, children: Markup, page: u32) -> Markup {
        let (status, records) = (self.status, read.as_deref().unwrap_or_default());
        let unlisted = status.queued.saturating_sub(status.queue.len());
        // The open commit's own entry tells how it failed.
        let is_told = |record: &&Record| {
            record.outcome.is_of_commit()
                && !record.outcome.is_final()
                && status.open_commit.as_ref() == Some(&record.commit)
        };
        html! {
            (self.heading("queue"))
            @if page == 0 { (children) (schedules(&status.schedules)) }
            ol.timeline {
                @if page == 0 {
                    @if unlisted > 0 { li.queued { span.quiet { "and " (unlisted) " more" } } }
                    @for commit in status.queue.iter().rev() { (self.waiting(commit)) }
                }
                @for record in records.iter().rev().filter(|record| !is_told(record)) { (self.recorded(record)) }
            }
            @if let Err(why) = read { p.notice.warn { "The records cannot be shown: " (why) } } @else if records.is_empty() && status.queue.is_empty() { p.quiet { "Nothing is on record here." } }
            (parts::pager(&self.path(), page, records.first().is_some_and(|oldest| oldest.sequence > 1), ["Newer", "Older"]))
            @if !status.pins.is_empty() { h2 { "Pinned" } ul { @for pin in &status.pins { li { (pin) } } } }
        }
    }

    pub(super) fn subject(&self, id: &str, subject: &str) -> Markup {
        html! { a.subject href=(self.commit_path(id)) { code { (text::short(id)) } " " (subject) } }
    }

    fn waiting(&self, commit: &QueuedCommit) -> Markup {
        let (status, is_open) = (self.status, self.status.open_commit.as_ref() == Some(&commit.commit));
        html! {
            li.(if is_open { parts::phase_tone(status.phase) } else { "queued" }).open[is_open] {
                div.line {
                    (self.subject(&commit.commit, &commit.subject))
                    @if is_open { (parts::phase(status.phase)) } @else { span.badge.plain { "Queued" } }
                }
                p.quiet { (parts::person(&commit.author)) @if let Some(at) = commit.committed_at { " · committed " (parts::ago(at)) } }
                @if is_open { (parts::steps(&status.steps, false)) }
            }
        }
    }

    fn recorded(&self, record: &Record) -> Markup {
        let changes = record.changes.len() + record.omitted_changes;
        html! {
            li.(parts::outcome_tone(record.outcome)) {
                div.line {
                    @if record.outcome.is_of_commit() { (self.subject(&record.commit, &record.subject)) } @else if !record.subject.is_empty() { span { (record.subject) } }
                    (parts::outcome(record.outcome))
                }
                p.quiet {
                    @if record.outcome.is_of_commit() {
                        (parts::person(&record.author)) " · " (text::count(changes, "change")) " in " (text::duration(record.finished_at.since(record.started_at))) " · "
                    }
                    @for change in record.changes.iter().filter(|it| !it.by.is_empty()).take(1) { "changed by " (change.by) " · " }
                    @for it in &record.interventions { (it.action) " by " (it.by) " · " }
                    (parts::ago(record.finished_at))
                }
            }
        }
    }
}
