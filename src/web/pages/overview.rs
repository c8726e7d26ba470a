//! All GitSyncs, those that need a person first.

use super::{View, parts};
use crate::api::{GitSyncSet, GitSyncStatus, Phase};
use crate::model::text;
use crate::source::git;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use maud::{Markup, html};

const ROWS_A_PAGE: usize = 50;

/// Whether each word is in its name, repository, path, phase or message, or begins a commit that it has applied last or has queued.
fn matches(words: &str, texts: &[&str], status: &GitSyncStatus) -> bool {
    let all = format!("{} {:?} {}", texts.join(" "), status.phase, status.message).to_lowercase();
    let commits = || status.applied_commit.iter().chain(status.queue.iter().map(|it| &it.commit));
    words
        .split_whitespace()
        .all(|word| all.contains(word) || (word.len() >= 6 && commits().any(|it| it.starts_with(word))))
}

pub fn overview(mut views: Vec<View>, sets: &[GitSyncSet], search: &str, page: u32) -> Markup {
    let (words, nothing) = (search.trim().to_lowercase(), GitSyncStatus::default());
    let full_name = |it: &ObjectMeta| {
        format!("{}/{}", it.namespace.as_deref().unwrap_or_default(), it.name.as_deref().unwrap_or_default())
    };
    views.retain(|View { sync, status, .. }| {
        words.is_empty()
            || matches(
                &words,
                &[
                    &full_name(&sync.metadata),
                    &git::redact(&sync.spec.repo),
                    sync.spec.path.as_deref().unwrap_or_default(),
                ],
                status,
            )
    });
    let urgency = |phase| {
        [Phase::Halted, Phase::Waiting, Phase::Applying, Phase::Suspended]
            .iter()
            .position(|it| *it == phase)
            .unwrap_or(9)
    };
    let mut sets: Vec<_> = sets.iter().map(|it| (it, it.status.as_ref().unwrap_or(&nothing))).collect();
    sets.retain(|(set, status)| matches(&words, &[&full_name(&set.metadata)], status));
    sets.sort_by_key(|(_, status)| urgency(status.phase));
    views.sort_by_cached_key(|it| {
        (!it.needs_a_person(), it.tone() != "bad", urgency(it.status.phase), it.status.drift.is_empty())
    });
    let held_sets = sets.iter().filter(|(_, it)| matches!(it.phase, Phase::Halted | Phase::Waiting | Phase::Suspended));
    let (in_need, first) =
        (views.iter().filter(|it| it.needs_a_person()).count() + held_sets.count(), page as usize * ROWS_A_PAGE);
    let (needy, calm): (Vec<View>, Vec<View>) =
        views.iter().skip(first).take(ROWS_A_PAGE).partition(|it| it.needs_a_person());
    html! {
        div.title {
            h1 { "GitSyncs" }
            span.quiet {
                (views.len()) @if words.is_empty() { " in all; " } @else { " found for “" (search.trim()) "”; " }
                @match in_need { 0 => "none needs", 1 => "1 needs", _ => { (in_need) " need" } } " a person"
            }
        }
        @if views.is_empty() && words.is_empty() {
            p.notice {
                "There is no GitSync that you may list. The role " code { "lockstep-viewer" } " lets you see those of a namespace. "
                "To make one, run " code { "lockstep sync NAME --repo URL" }
            }
        }
        @if !needy.is_empty() {
            h2 { "Needs a person" }
            div.notices {
                @for view in &needy {
                    section.notice.(view.tone()) { h3.line { (name(view)) (parts::standing(view.status)) (counts(view)) } (view.reasons()) }
                }
            }
        }
        @if sets.len() > first {
            h2 { "Sets" }
            ul.rows {
                @for (set, status) in sets.iter().skip(first).take(ROWS_A_PAGE) {
                    li {
                        span { a.name href={ "/gitsyncsets/" (full_name(&set.metadata)) } { span.quiet { (set.namespace().unwrap_or_default()) " / " } (set.name_any()) } }
                        span { (parts::phase(status.phase)) }
                        span.quiet { (status.message) }
                    }
                }
            }
        }
        @if !calm.is_empty() {
            h2 { @if in_need == 0 { "All" } @else { "The rest" } }
            ul.rows {
                @for view in &calm {
                    li { span { (name(view)) } span { (parts::phase(view.status.phase)) } span.line { span.quiet { (view.status.message) } (counts(view)) } }
                }
            }
        }
        (parts::pager(&format!("/?q={}", text::escape(search.trim())), page, views.len().max(sets.len()) > first + ROWS_A_PAGE, ["Previous", "Next"]))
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
        @if status.troubles().next().is_some() { span.count.warn { "warnings" } }
        @if !view.is_served { span.count { "no daemon" } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::GitSync;

    #[test]
    fn of_thousands_those_in_need_come_first_and_a_page_stays_small() {
        let syncs: Vec<_> = (0..2000).map(|i| GitSync::new(&format!("app-{i}"), Default::default())).collect();
        let calm = GitSyncStatus { phase: Phase::Synced, ..Default::default() };
        let stuck = GitSyncStatus { stuck: vec!["Deployment a/b: it crashes".into()], ..calm.clone() };
        let view = |(index, sync)| View {
            sync,
            status: if index == 1234 { &stuck } else { &calm },
            is_served: true,
            may_act: false,
        };
        let page =
            |search, page| overview(syncs.iter().enumerate().map(view).collect(), &[], search, page).into_string();
        let first = page("", 0);
        assert!(first.contains("2000 in all; 1 needs a person") && first.find("app-1234") < first.find("app-0"));
        assert_eq!(first.matches("class=\"name\"").count(), ROWS_A_PAGE);
        assert!(page("", 39).contains("app-1999") && !page("", 39).contains("Next"));
        assert!(page(" APP-199 synced", 0).contains("11 found"));
    }
}
