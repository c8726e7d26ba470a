//! What a GitSync has applied: all objects, one with its failing pods, and the commits that changed one.

use super::commit::diff;
use super::{View, parts};
use crate::api::Record;
use crate::model::{Json, Time, text};
use crate::plan::health::Health;
use crate::prepare::{Examination, Inspected, Inspection};
use maud::{Markup, html};
use serde_json::Value;

const COMMITS_A_PAGE: usize = 25;

/// The badge, and why.
fn health(object: &Inspected) -> (Markup, String) {
    let (tone, word, why) = match &object.health {
        Ok(Some(Health::Healthy)) => ("good", "Healthy", ""),
        Ok(Some(Health::Progressing(why))) => ("busy", "Progressing", &**why),
        Ok(Some(Health::Stuck(why, _))) => ("bad", "Stuck", &**why),
        Ok(Some(Health::Failed(why))) => ("bad", "Failed", &**why),
        Ok(None) => ("warn", "Missing", ""),
        Err(why) => ("plain", "Unknown", &**why),
    };
    (html! { span.badge.(tone) { (word) } }, text::plain(why))
}

fn events(events: &[Value]) -> Markup {
    html! {
        ul.events {
            @for event in events {
                li {
                    span.badge.(if event["type"] == "Warning" { "warn" } else { "plain" }) { (event.text("reason")) }
                    " " (text::plain(event.text("message")))
                    @if let Ok(at) = event.text("lastTimestamp").max(event.text("eventTime")).parse() { span.quiet { " · " (parts::ago(Time(at))) } }
                }
            }
        }
    }
}

impl View<'_> {
    pub fn objects(&self, inspection: &Inspection, page: u32) -> Markup {
        html! {
            (self.heading("objects"))
            p.quiet { (text::count(inspection.total, "object")) ". Those that are stuck or have drifted come first." }
            ul.rows {
                @for object in &inspection.objects {
                    @let (badge, why) = health(object);
                    li {
                        a.name href=(parts::object_path(&self.path(), "object", &object.key)) { span.quiet { (object.key.kind()) " " } (object.key.name()) }
                        span { (badge) }
                        span.line {
                            span.quiet { @if why.is_empty() { (object.key.namespace()) } @else { (why) } }
                            @if let Some(drift) = &object.drift { span.count.warn { "drifted: " (drift) } }
                        }
                    }
                }
            }
            (parts::pager(&format!("{}/objects", self.path()), page, inspection.has_more, ["Previous", "Next"]))
        }
    }

    pub fn object(&self, name: &str, found: Option<&Examination>) -> Markup {
        let (badge, why) = found.map_or((html! {}, "This GitSync has not applied it.".into()), |it| health(&it.object));
        html! {
            (self.heading("objects"))
            div.title { h2.subject { (name) } (badge) }
            p.quiet { (why) }
            p { a href=(parts::object_path(&self.path(), "history", name)) { "The commits that changed it" } }
            @if let Some(found) = found {
                @if let Some(drift) = &found.object.drift { p.notice.warn { "It has drifted: " (drift) } }
                @for pod in &found.pods {
                    h2 { "Pod " (pod.name) }
                    section.notice.bad {
                        p { (text::plain(&pod.cause)) }
                        @for (container, log) in &pod.logs { div { p.quiet { "The log of " (container) } (parts::output(log)) } }
                        (events(&pod.events))
                    }
                }
                @if !found.events.is_empty() { h2 { "Events" } (events(&found.events)) }
            }
        }
    }

    pub fn history(&self, name: &str, records: &[Record], page: u32) -> Markup {
        let mut changes =
            records.iter().rev().filter_map(|it| Some((it, it.changes.iter().find(|it| it.object == name)?)));
        let shown: Vec<_> = changes.by_ref().skip(page as usize * COMMITS_A_PAGE).take(COMMITS_A_PAGE).collect();
        html! {
            (self.heading("objects"))
            div.title { h2.subject { "What changed " a href=(parts::object_path(&self.path(), "object", name)) { (name) } } }
            @if records.iter().any(|it| it.omitted_changes > 0) { p.quiet { "Some commits changed more objects than their records list, and may be missing here." } }
            @if shown.is_empty() { p.quiet { "No record has a change of it." } }
            ol.timeline.history {
                @for (index, (record, change)) in shown.iter().enumerate() {
                    li.(parts::outcome_tone(record.outcome)) {
                        div.line { @if record.outcome.is_of_commit() { (self.subject(&record.commit, &record.subject)) } (parts::outcome(record.outcome)) }
                        p.quiet { (if change.by.is_empty() { parts::person(&record.author) } else { &change.by }) " · " (parts::ago(record.finished_at)) }
                        (diff(change, "", index == 0))
                    }
                }
            }
            (parts::pager(&parts::object_path(&self.path(), "history", name), page, changes.next().is_some(), ["Newer", "Older"]))
        }
    }
}
