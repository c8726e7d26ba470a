//! The dashboard's pages. They are pure, and `html!` escapes all that is put into them.

mod commit;
mod objects;
mod overview;
mod parts;
mod queue;
mod set;

pub use overview::overview;
pub use set::set;

use crate::api::{GitSync, GitSyncStatus, Phase};
use crate::model::text;
use crate::source::git;
use kube::ResourceExt;
use maud::{DOCTYPE, Markup, html};

/// One GitSync.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub sync: &'a GitSync,
    pub status: &'a GitSyncStatus,
    /// Whether a daemon writes for it.
    pub is_served: bool,
}

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · lockstep" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script type="module" src="/live.js" {}
            }
            body {
                a.skip href="#main" { "Skip to content" }
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "lockstep" }
                    span #connection role="status" {}
                }
                main #main tabindex="-1" { (body) }
            }
        }
    }
}

pub fn error(message: &str) -> Markup {
    html! { section.notice.bad { h1 { "This cannot be shown" } p { (message) } p { a href="/" { "All GitSyncs" } } } }
}

impl View<'_> {
    fn path(&self) -> String {
        format!("/gitsyncs/{}/{}", self.sync.namespace().unwrap_or_default(), self.sync.name_any())
    }

    fn commit_path(&self, id: &str) -> String {
        format!("{}/commits/{id}", self.path())
    }

    /// The name, the source and the tabs.
    fn heading(&self, tab: &str) -> Markup {
        let (spec, status) = (&self.sync.spec, self.status);
        let facts = [("Branch", &spec.branch), ("Path", &spec.path), ("Up to", &spec.up_to)];
        html! {
            nav.crumbs aria-label="Breadcrumb" { a href="/" { "GitSyncs" } " / " (self.sync.namespace().unwrap_or_default()) }
            div.title { h1 { (self.sync.name_any()) } (parts::phase(status.phase)) }
            dl.facts {
                div { dt { "Repository" } dd { (git::redact(&spec.repo)) } }
                @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } }
                @if let Some(cluster) = &spec.cluster { div { dt { "Destination" } dd { (cluster) } } }
                @if let Some(member) = &spec.member {
                    div { dt { "Set" } dd { a href={ "/gitsyncsets/" (self.sync.namespace().unwrap_or_default()) "/" (member.set) } { (member.set) } } }
                }
                div { dt { "Applied" } dd { code { (text::short(status.applied_commit.as_deref().unwrap_or("nothing"))) } } }
            }
            (self.call_to_act())
            nav.tabs aria-label="Views" {
                a href=(self.path()) aria-current=[(tab == "queue").then_some("page")] { "Queue" @if status.queued > 0 { span.count { (status.queued) } } }
                a href={ (self.path()) "/objects" } aria-current=[(tab == "objects").then_some("page")] {
                    "Objects" @if !status.drift.is_empty() { span.count.warn { (status.drift.len()) " drifted" } }
                }
            }
        }
    }

    fn needs_a_person(&self) -> bool {
        let is_unattended = !self.is_served && self.status.phase == Phase::Applying;
        matches!(self.status.phase, Phase::Halted | Phase::Waiting | Phase::Suspended)
            || !self.status.problems.is_empty()
            || is_unattended
    }

    /// What is wrong or waits, and the commands that go on.
    fn call_to_act(&self) -> Markup {
        let status = self.status;
        html! {
            div.notices {
                @if self.needs_a_person() {
                    section.notice.(if status.phase == Phase::Halted { "bad" } else { "warn" }) aria-label="Needs a person" {
                        (parts::trouble(status))
                    }
                }
                @if !self.is_served { p.notice { "No daemon serves this GitSync, so this is as of its last sync." } }
                @for schedule in &status.schedules {
                    @if let Some(run) = schedule.failure() { p.notice.bad { "Schedule " (schedule.name) ": " (run.describe()) } }
                }
                @for trouble in status.troubles() { p.notice.warn { (trouble) } }
            }
        }
    }
}
