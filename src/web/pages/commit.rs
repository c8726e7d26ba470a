//! One commit: who stands behind it, its steps and their output, and its diffs.

use super::{View, parts};
use crate::api::{Change, ChangeAction, Record};
use crate::model::text;
use maud::{Markup, html};

impl View<'_> {
    /// `open` is what its record would say now, if it is the open commit. `None` if nothing is known of it.
    pub fn commit(&self, id: &str, records: &[Record], open: Option<Record>) -> Option<Markup> {
        let mut records: Vec<_> = records.iter().filter(|record| record.outcome.is_of_commit()).collect();
        let queued = self.status.queue.iter().find(|it| it.commit == id);
        let last = if open.is_none() { records.pop() } else { None };
        let story = open.as_ref().or(last);
        let (subject, author) =
            story.map(|it| (&it.subject, &it.author)).or(queued.map(|it| (&it.subject, &it.author)))?;
        Some(html! {
            (self.heading(""))
            div.title {
                h2.subject { code { (text::short(id)) } " " (subject) }
                @match (last, &open) {
                    (Some(last), _) => (parts::outcome(last.outcome)),
                    (None, Some(_)) => (parts::phase(self.status.phase)),
                    (None, None) => span.badge.plain { "Queued" },
                }
            }
            dl.facts {
                div { dt { "Author" } dd { (author) } }
                @if let Some(story) = story { (provenance(story)) }
                @if let Some(last) = last { div { dt { "Finished" } dd { (parts::ago(last.finished_at)) ", as record " (last.sequence) } } }
            }
            @if let Some(story) = story {
                @if last.is_some() { (parts::problems(&story.problems, "")) }
                @for warning in &story.warnings { p.notice.warn { (warning) } }
                (influences(story))
                h2 { "Steps" }
                (parts::steps(if last.is_some() { &story.steps } else { &self.status.steps }, true))
                @if !story.changes.is_empty() { h2 { "Changes" } }
                @for change in &story.changes { (diff(change, &self.path(), story.changes.len() <= 10 && change.action == ChangeAction::Update)) }
                @if story.omitted_changes > 0 { p.quiet { "and " (story.omitted_changes) " more; see " code { "git show " (text::short(id)) } } }
            } @else {
                p.quiet { "It has not had its turn. " code { "lockstep plan" } " shows what it will do." }
            }
            @if !records.is_empty() { h2 { "Earlier records" } }
            @for record in records.iter().rev() {
                details.card {
                    summary { (parts::outcome(record.outcome)) " " (parts::ago(record.finished_at)) }
                    div.inside { (parts::problems(&record.problems, "")) (influences(record)) (parts::steps(&record.steps, false)) }
                }
            }
        })
    }
}

fn provenance(record: &Record) -> Markup {
    html! {
        @if !record.signer.is_empty() { div { dt { "Signed by" } dd { (record.signer) } } }
        @if let Some(pull) = &record.pull_request {
            div {
                dt { "Pull request" }
                dd { a href=[["https://", "http://"].iter().any(|it| pull.url.starts_with(it)).then_some(&pull.url)] { "#" (pull.number) } " by " (pull.author) }
            }
            @if !pull.reviewers.is_empty() { div { dt { "Approved by" } dd { (pull.reviewers.join(", ")) } } }
        }
    }
}

fn influences(record: &Record) -> Markup {
    html! {
        ul.influences {
            @for it in &record.interventions { li { b { (it.action) } " by " (it.by) ", " (parts::ago(it.at)) @if !it.reason.is_empty() { ": " (it.reason) } } }
            @for it in &record.moved_up { li { code { (text::short(&it.commit)) } " moved up into " code { (text::short(&it.into)) } ": " (it.what) } }
        }
    }
}

/// With the `path` of its GitSync, it leads to the object.
pub fn diff(change: &Change, path: &str, is_unfolded: bool) -> Markup {
    let tone = match change.action {
        ChangeAction::Create => "good",
        ChangeAction::Update => "busy",
        ChangeAction::Delete => "bad",
    };
    let class = |line: &str| {
        [('+', "added"), ('-', "removed"), ('@', "hunk")]
            .into_iter()
            .find(|(mark, _)| line.starts_with(*mark))
            .map(|(_, class)| class)
    };
    html! {
        details.card open[is_unfolded] {
            summary { span.badge.(tone) { (format!("{:?}", change.action)) } " " (change.object) " " span.quiet { (change.file) } }
            @if !path.is_empty() { p.inside { a href=(parts::object_path(path, "history", &change.object)) { "All commits that changed it" } } }
            @for image in &change.images { p.inside { "image " code { (image) } } }
            @if !change.diff.is_empty() { pre.diff tabindex="0" { @for line in change.diff.lines() { span class=[class(line)] { (line) "\n" } } } }
        }
    }
}
