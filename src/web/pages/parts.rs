//! What several pages show: badges, times, problems, steps and pods.

use crate::api::{GitSyncStatus, Member, Outcome, Phase, Step, StepState};
use crate::destination::Ambient;
use crate::model::{Problem, Time, text};
use maud::{Markup, html};
use std::collections::BTreeMap;

pub fn phase_tone(phase: Phase) -> &'static str {
    match phase {
        Phase::Synced => "good",
        Phase::Applying => "busy",
        Phase::Waiting | Phase::Suspended => "warn",
        Phase::Halted => "bad",
    }
}

pub fn outcome_tone(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Applied | Outcome::Passed => "good",
        Outcome::Rejected | Outcome::Failed => "bad",
        Outcome::Skipped | Outcome::Suspended | Outcome::Cancelled => "warn",
        Outcome::Resumed | Outcome::Repaired => "plain",
    }
}

pub fn phase(phase: Phase) -> Markup {
    html! { span.badge.(phase_tone(phase)) { (format!("{phase:?}")) } }
}

/// The phase, and what it does not tell.
pub fn standing(status: &GitSyncStatus) -> Markup {
    html! { span.line { (phase(status.phase)) @if !status.stuck.is_empty() { span.badge.bad { (status.stuck.len()) " stuck" } } } }
}

/// `path` is the GitSync's.
pub fn object_path(path: &str, page: &str, object: impl std::fmt::Display) -> String {
    format!("{path}/{page}?name={}", text::escape(&object.to_string()))
}

/// What a program has printed. A long one is scrolled to its end.
pub fn output(text: &str) -> Markup {
    html! { div.output tabindex="0" { pre { (text::plain(text)) } } }
}

pub fn outcome(outcome: Outcome) -> Markup {
    html! { span.badge.(outcome_tone(outcome)) { (format!("{outcome:?}")) } }
}

pub fn ago(at: Time) -> Markup {
    let words = match Ambient::system().now().since(at).as_secs() {
        0..60 => "just now".into(),
        seconds @ 60..3600 => format!("{} min ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    html! { time datetime=(at) title=(at) { (words) } }
}

/// Without the address.
pub fn person(author: &str) -> &str {
    author.split(" <").next().unwrap_or(author)
}

/// With the `path` of their GitSync, each leads to its object.
pub fn problems(problems: &[Problem], path: &str) -> Markup {
    html! {
        @if !problems.is_empty() {
            ul.problems {
                @for problem in problems {
                    li {
                        code { (text::plain(&problem.to_string())) }
                        @if !problem.hint.is_empty() { p.quiet { (problem.hint) } }
                        @if let Some(object) = problem.object.as_ref().filter(|it| !path.is_empty() && !it.starts_with("OpsRequest ")) {
                            p { a href=(object_path(path, "object", object)) { "The pods, events and history of " (object) } }
                        }
                    }
                }
            }
        }
    }
}

pub fn pager(path: &str, page: u32, has_more: bool, [back, forth]: [&str; 2]) -> Markup {
    let start = format!("{path}{}page=", if path.contains('?') { '&' } else { '?' });
    html! {
        nav.pager aria-label="Pages" {
            @if page > 0 { a href={ (start) (page - 1) } { (back) } }
            @if has_more { a href={ (start) (page.saturating_add(1)) } { (forth) } }
        }
    }
}

/// With `in_full`, the output of every step is unfolded.
pub fn steps(steps: &[Step], in_full: bool) -> Markup {
    html! {
        ol.steps {
            @for step in steps {
                @let (tone, mark) = match step.state {
                    StepState::Pending => ("plain", ""),
                    StepState::Running => ("busy", ""),
                    StepState::Done => ("good", "✓"),
                    StepState::Failed => ("bad", "✗"),
                    StepState::Skipped => ("warn", "↷"),
                };
                li.(tone) {
                    span.mark role="img" aria-label=(format!("{:?}", step.state)) { (mark) }
                    div {
                        div.line {
                            span.what { (step.title) }
                            @if let Some((end, start)) = step.finished_at.zip(step.started_at) { span.quiet { (text::duration(end.since(start))) } }
                        }
                        @if !step.detail.is_empty() { p.quiet { (text::plain(&step.detail)) } }
                        (batches(&step.pods))
                        @if !step.log.is_empty() {
                            details open[in_full || step.state == StepState::Failed] { summary { "Output" } (output(&step.log.join("\n"))) }
                        }
                    }
                }
            }
        }
    }
}

fn batches(pods: &[Member]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pods.iter().for_each(|pod| groups.entry(pod.batch.unwrap_or(u32::MAX)).or_default().push(pod));
    html! {
        @if !groups.is_empty() {
            div.batches {
                @for (batch, pods) in groups {
                    figure {
                        figcaption { @if batch == u32::MAX { "Not updated yet" } @else { "Batch " (batch) } }
                        ul {
                            @for pod in pods {
                                @let tone = match (pod.batch, pod.ready) { (Some(_), true) => "good", (Some(_), false) => "busy", (None, true) => "plain", (None, false) => "warn" };
                                li.pod.(tone) {
                                    span.name { (pod.name) }
                                    span.line { code { (pod.version) } @if !pod.role.is_empty() { span.role.primary[pod.is_primary()] { (pod.role) } } }
                                    @if !pod.ready { span.quiet { "not ready" } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// What is wrong, and the commands that go on.
pub fn trouble(status: &GitSyncStatus, path: &str) -> Markup {
    let failed = status.steps.iter().find(|it| it.state == StepState::Failed && !it.log.is_empty());
    html! {
        @if !status.headline().is_empty() { p.lead { (text::plain(status.headline())) } }
        (problems(&status.problems, path))
        @if let Some(step) = failed { (output(&step.log[step.log.len().saturating_sub(8)..].join("\n"))) }
        @if !status.ways_on.is_empty() {
            ul.ways {
                @for way in &status.ways_on {
                    li {
                        div.command { code { (way.command) } button.copy type="button" aria-label={ "Copy " (way.command) } { "Copy" } }
                        span.quiet { (way.effect) }
                    }
                }
            }
        }
        @if let Some(open) = &status.commit_to_fix() {
            p.quiet { "Or push a commit that corrects or reverts it, or that has the trailer " code { "Lockstep-Fixes: " (text::short(open)) } }
        }
    }
}
