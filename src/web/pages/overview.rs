//! All GitSyncs, those that need a person first.

use super::{View, parts};
use crate::api::{GitSyncSet, Phase};
use crate::model::text;
use kube::ResourceExt;
use maud::{Markup, html};

pub fn overview(mut views: Vec<View>, sets: &[GitSyncSet]) -> Markup {
    let urgency = |phase| {
        [Phase::Halted, Phase::Waiting, Phase::Applying, Phase::Suspended]
            .iter()
            .position(|it| *it == phase)
            .unwrap_or(9)
    };
    views.sort_by_key(|view| (urgency(view.status.phase), view.status.drift.is_empty()));
    let (needy, calm): (Vec<View>, Vec<View>) = views.iter().partition(|view| view.needs_a_person());
    html! {
        div.title { h1 { "GitSyncs" } span.quiet { (views.len()) " in all; " @if needy.is_empty() { "none needs" } @else if needy.len() == 1 { "1 needs" } @else { (needy.len()) " need" } " a person" } }
        @if views.is_empty() {
            p.notice { "There is no GitSync yet. Make one with " code { "lockstep sync NAME --repo URL" } }
        }
        @if !sets.is_empty() {
            h2 { "Sets" }
            ul.rows {
                @for set in sets {
                    @let (namespace, status) = (set.namespace().unwrap_or_default(), set.status.clone().unwrap_or_default());
                    li {
                        span { a.name href={ "/gitsyncsets/" (namespace) "/" (set.name_any()) } { span.quiet { (namespace) " / " } (set.name_any()) } }
                        span { (parts::phase(status.phase)) }
                        span.quiet { (status.message) }
                    }
                }
            }
        }
        @if !needy.is_empty() {
            h2 { "Needs a person" }
            div.notices {
                @for view in &needy {
                    section.notice.(if view.status.phase == Phase::Halted { "bad" } else { "warn" }) {
                        h3.line { (name(view)) (parts::phase(view.status.phase)) (counts(view)) }
                        (parts::trouble(view.status))
                    }
                }
            }
        }
        @if !calm.is_empty() {
            h2 { @if needy.is_empty() { "All" } @else { "The rest" } }
            ul.rows {
                @for view in &calm {
                    li { span { (name(view)) } span { (parts::phase(view.status.phase)) } span.line { span.quiet { (view.status.message) } (counts(view)) } }
                }
            }
        }
    }
}

fn name(view: &View) -> Markup {
    html! { a.name href=(view.path()) { span.quiet { (view.sync.namespace().unwrap_or_default()) " / " } (view.sync.name_any()) } }
}

fn counts(view: &View) -> Markup {
    let status = view.status;
    html! {
        @if status.queued > 0 { span.count { (text::count(status.queued, "commit")) " queued" } }
        @if !status.drift.is_empty() { span.count.warn { (status.drift.len()) " drifted" } }
        @if status.troubles().next().is_some() { span.count.warn { "reports fail" } }
        @if !view.is_served { span.count { "no daemon" } }
    }
}
