//! One set: its commits against its members.

use super::acting::buttons;
use super::parts;
use crate::api::{BatchStatus, GitSync, GitSyncSet, GitSyncStatus, Phase};
use crate::model::text;
use kube::ResourceExt;
use maud::{Markup, html};
use std::collections::BTreeMap;

/// A commit's id and subject.
type Column<'a> = (&'a str, &'a str);

/// Its tone, its sign, and its words.
fn cell(
    columns: &[Column],
    index: usize,
    batch: &BatchStatus,
    status: &GitSyncStatus,
) -> (&'static str, &'static str, &'static str) {
    // A commit that is not shown is a later one.
    let holds = |id: Option<crate::model::CommitId>| {
        id.is_some_and(|id| columns.iter().position(|(it, _)| *it == id.to_string()).is_none_or(|place| place >= index))
    };
    let is_open = status.open_commit.as_deref() == columns.get(index).map(|it| it.0);
    match status.phase {
        Phase::Halted if is_open => ("bad", "✗", "halted"),
        Phase::Waiting | Phase::Suspended if is_open => ("warn", "‖", "waiting"),
        _ if is_open => ("busy", "▸", "applying"),
        _ if !holds(status.member.as_ref().and_then(|it| it.reached)) && holds(batch.cleared) => {
            ("plain", "○", "cleared")
        }
        _ if !holds(status.member.as_ref().and_then(|it| it.reached)) => ("plain", "·", "not yet"),
        _ if holds(batch.passed) => ("good", "✓", "passed"),
        _ => ("busy", "✓", "applied"),
    }
}

pub fn set(set: &GitSyncSet, status: &GitSyncStatus, members: &[GitSync], may_act: bool) -> Markup {
    let (namespace, nothing) = (set.namespace().unwrap_or_default(), GitSyncStatus::default());
    let members: BTreeMap<_, _> =
        members.iter().map(|it| (it.name_any(), it.status.as_ref().unwrap_or(&nothing))).collect();
    let everywhere = status.applied_commit.iter().map(|it| (&**it, "in all members"));
    let columns: Vec<Column> = everywhere.chain(status.queue.iter().map(|it| (&*it.commit, &*it.subject))).collect();
    html! {
        nav.crumbs aria-label="Breadcrumb" { a href="/" { "GitSyncs" } " / " (namespace) }
        div.title { h1 { (set.name_any()) } (parts::phase(status.phase)) @if may_act { (buttons(status, &format!("/gitsyncsets/{namespace}/{}", set.name_any()))) } }
        div.notices {
            section.notice.(parts::phase_tone(status.phase)) { (parts::trouble(status, "")) }
            @for trouble in status.troubles() { p.notice.warn { (trouble) } }
        }
        div.fleet tabindex="0" role="region" aria-label="Commits against members" {
            table {
                thead { tr {
                    th scope="col" { "Member" }
                    @for (id, subject) in &columns { th.commit scope="col" title=(subject) { code { (text::short(id)) } br; span.quiet { (text::head(subject, 24)) } } }
                    th scope="col" { "Status" }
                } }
                @for batch in status.fleet.iter().flat_map(|it| &it.batches) {
                    tbody {
                        tr.stage { th scope="rowgroup" colspan=(columns.len() + 2) { (batch.title()) @if !batch.waits_for.is_empty() { span.quiet { " · " (batch.waits_for) } } } }
                        @for name in &batch.members {
                            @let member = members.get(name).copied().unwrap_or(&nothing);
                            tr {
                                th scope="row" { a href={ "/gitsyncs/" (namespace) "/" (name) } { (name) } }
                                @for index in 0..columns.len() {
                                    @let (tone, sign, words) = cell(&columns, index, batch, member);
                                    td { span.badge.(tone) { span aria-hidden="true" { (sign) " " } (words) } }
                                }
                                td { span.quiet { (text::head(&member.message, 120)) } }
                            }
                        }
                    }
                }
            }
        }
        @if status.queued > status.queue.len() { p.quiet { "And " (text::count(status.queued - status.queue.len(), "later commit")) "." } }
    }
}
