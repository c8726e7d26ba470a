//! A queue's progress while `sync` waits: live on a terminal, plain lines elsewhere.

use super::print;
use crate::api::{GitSyncStatus, Record, StepState};
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

pub struct Progress {
    spinner: ProgressBar,
    said: String,
}

impl Progress {
    pub fn start() -> Self {
        let spinner = ProgressBar::new_spinner();
        spinner.set_style(
            ProgressStyle::with_template("{spinner:.cyan} {msg}").unwrap_or(ProgressStyle::default_spinner()),
        );
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Self { spinner, said: String::new() }
    }

    pub fn say(&mut self, message: &str) {
        self.spinner.set_message(print::plain(message));
        if std::mem::replace(&mut self.said, message.into()) != message && self.spinner.is_hidden() {
            print::aside(format!("… {}", print::plain(message)));
        }
    }

    pub fn warn(&self, message: &str) {
        self.spinner.suspend(|| print::aside(print::plain(message)));
    }

    pub fn last_said(&self) -> String {
        print::plain(&self.said)
    }

    pub fn show(&mut self, status: &GitSyncStatus) {
        let is_news =
            status.steps.iter().any(|step| step.state == StepState::Running) || status.retrying_since.is_some();
        if self.spinner.is_hidden() && !is_news {
            return self.said.clone_from(&status.message);
        }
        let open = status.queue.first().filter(|first| Some(&first.commit) == status.open_commit.as_ref());
        let Some(open) = open.filter(|_| !self.spinner.is_hidden() && !status.steps.is_empty()) else {
            return self.say(&status.message);
        };
        self.said.clone_from(&status.message);
        let behind = if status.queued > 1 { format!("  ({} more to come)", status.queued - 1) } else { String::new() };
        let mut lines = vec![format!("{}{behind}", print::commit(&open.commit, &open.subject))];
        lines.extend(status.steps.iter().rev().take(12).rev().flat_map(|step| print::step(step, false)));
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(3);
        self.spinner.set_message(
            lines.iter().map(|line| console::truncate_str(line, width, "…")).collect::<Vec<_>>().join("\n"),
        );
    }

    pub fn tell(&self, child: Option<&str>, record: &Record) {
        let mut lines = print::finished(record);
        lines.iter_mut().zip(child).for_each(|(first, child)| *first = format!("{child}: {first}"));
        self.spinner.suspend(|| print::lines(lines));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
