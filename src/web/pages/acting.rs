//! What a person can do from here, and the form that shows what will follow.

use super::parts;
use crate::api::{GitSyncStatus, Phase, Verb, WayOn};
use crate::destination::Place;
use crate::model::text;
use maud::{Markup, html};

pub fn path_of(place: &Place) -> String {
    format!("/{}/{}/{}", place.resource.plural, place.namespace, place.name)
}

/// The ways on that need no more than a reason, and suspending.
pub fn actions(status: &GitSyncStatus) -> Vec<WayOn> {
    let is_own = |way: &WayOn| status.fleet.is_some() || !way.is_for_a_set();
    let is_plain = |way: &&WayOn| way.is_aimed() || (way.is_plain_resume() && is_own(way));
    let effect = "stops all writes, drift repair included, until someone resumes".into();
    let suspend =
        WayOn { action: Verb::Suspend, command: String::new(), effect, commit: None, member: None, ticket: 0 };
    status
        .ways_on
        .iter()
        .filter(is_plain)
        .cloned()
        .chain((status.phase != Phase::Suspended).then_some(suspend))
        .collect()
}

fn label(verb: Verb) -> String {
    format!("{verb:?}")
}

/// `path` is that of the GitSync or the set whose status it is.
pub fn buttons(status: &GitSyncStatus, path: &str) -> Markup {
    let namespace = path.split('/').nth(2).unwrap_or_default();
    html! {
        nav.actions aria-label="Actions" {
            @for way in actions(status) {
                @let target = way.member.as_ref().map_or(path.into(), |member| format!("/gitsyncs/{namespace}/{member}"));
                a.button.main[matches!(way.action, Verb::Approve | Verb::Retry | Verb::Resume)] href={ (target) "/act/" (way.action) } title=(way.effect) {
                    (label(way.action)) @if let Some(member) = &way.member { " in " (member) } "…"
                }
            }
        }
    }
}

pub fn confirmation(place: &Place, status: &GitSyncStatus, way: &WayOn, seen: &str, viewer: &str) -> Markup {
    let stops = matches!(way.action, Verb::Suspend | Verb::Cancel);
    let steps: Vec<_> = status.steps_after(way.action).cloned().collect();
    let behind: Vec<_> = status.later_commits().collect();
    html! {
        nav.crumbs aria-label="Breadcrumb" { a href="/" { "GitSyncs" } " / " (place.namespace) " / " a href=(path_of(place)) { (place.name) } }
        form.ask method="post" {
            h1 { (label(way.action)) " " (place.name) "?" }
            section.notice.(parts::phase_tone(status.phase)) { p.lead { (status.headline()) } (parts::problems(&status.problems, "")) }
            p { "This " (way.effect) "." }
            h2 { @if stops { "What will then wait" } @else { "What runs next" } }
            @if let Some(caveat) = status.skip_caveat().filter(|_| way.action == Verb::Skip) { p { (caveat) } }
            (parts::steps(&steps, false))
            @if !behind.is_empty() { ol { @for it in &behind { li { code { (text::short(&it.commit)) } " " (it.subject) } } } }
            @if status.queued > status.queue.len() { p.quiet { "And " (text::count(status.queued - status.queue.len(), "later commit")) "." } }
            @if steps.is_empty() && behind.is_empty() { p.quiet { "No step and no other commit waits." } }
            input type="hidden" name="seen" value=(seen);
            label for="reason" { "Reason" @if !way.needs_reason() { span.quiet { " (optional)" } } }
            input #reason name="reason" maxlength="1000" required[way.needs_reason()] autocomplete="off";
            p.quiet { "It is recorded under the name " b { (viewer) } "." }
            p.line { button.main { (label(way.action)) } a href=(path_of(place)) { "Go back" } }
        }
    }
}
