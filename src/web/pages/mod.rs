//! The dashboard's pages. They are pure, and `html!` escapes all that is put into them.

mod acting;
mod commit;
mod frame;
mod objects;
mod overview;
mod parts;
mod queue;
mod set;
mod tree;

pub use acting::{actions, confirmation, path_of};
pub use frame::{Page, error, sign_in};
pub use overview::overview;
pub use set::set;
pub use tree::tree;

use crate::api::{GitSync, GitSyncStatus, Phase};
use crate::model::text;
use crate::source::git;
use kube::ResourceExt;
use maud::{Markup, html};

/// One GitSync.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub sync: &'a GitSync,
    pub status: &'a GitSyncStatus,
    /// Whether a daemon writes for it.
    pub is_served: bool,
    pub may_act: bool,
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
            div.title { h1 { (self.sync.name_any()) } (parts::standing(status)) @if self.may_act { (acting::buttons(status, &self.path())) } }
            dl.facts {
                div { dt { "Repository" } dd { (git::redact(&spec.repo)) } }
                @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } }
                @if let Some(cluster) = &spec.cluster { div { dt { "Destination" } dd { (cluster) } } }
                @if let Some(member) = &spec.member {
                    div { dt { "Set" } dd { a href={ "/gitsyncsets/" (self.sync.namespace().unwrap_or_default()) "/" (member.set) } { (member.set) } } }
                }
                @if let Some(parent) = spec.parent.as_ref().and_then(|it| it.names.last()) {
                    div { dt { "Parent" } dd { a href={ "/gitsyncs/" (self.sync.namespace().unwrap_or_default()) "/" (parent) } { (parent) } } }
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

    fn is_held(&self) -> bool {
        let is_unattended = !self.is_served && self.status.phase == Phase::Applying;
        matches!(self.status.phase, Phase::Halted | Phase::Waiting | Phase::Suspended)
            || !self.status.problems.is_empty()
            || is_unattended
    }

    fn needs_a_person(&self) -> bool {
        self.is_held() || !self.status.stuck.is_empty() || self.status.schedules.iter().any(|it| it.failure().is_some())
    }

    /// Why it needs a person.
    fn reasons(&self) -> Markup {
        let status = self.status;
        html! {
            @if self.is_held() {
                (parts::trouble(status, &self.path()))
                @if let Some(open) = &status.open_commit { p { a href=(self.commit_path(open)) { "The steps and the diff of " (text::short(open)) } } }
            }
            @for (object, why) in status.stuck.iter().filter_map(|it| it.split_once(": ")) {
                p { a.lead href=(parts::object_path(&self.path(), "object", object)) { (object) } " is stuck: " (text::plain(why)) }
            }
            @for schedule in &status.schedules {
                @if let Some(run) = schedule.failure() { p { b { "Schedule " (schedule.name) } ": " (run.describe()) } }
            }
        }
    }

    fn tone(&self) -> &'static str {
        if self.status.phase == Phase::Halted || !self.is_held() { "bad" } else { "warn" }
    }

    fn call_to_act(&self) -> Markup {
        html! {
            div.notices {
                @if self.needs_a_person() { section.notice.(self.tone()) aria-label="Needs a person" { (self.reasons()) } }
                @if !self.is_served { p.notice { "No daemon serves this GitSync, so this is as of its last sync." } }
                @for it in self.status.requests.values().map(|it| &it.intervention) { p.notice { (it.by) " has asked to " (it.action) ". That is not taken up yet." } }
                @for trouble in self.status.troubles() { p.notice.warn { (trouble) } }
            }
        }
    }
}
