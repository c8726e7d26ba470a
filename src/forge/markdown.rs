//! Plans and outcomes as Markdown. Whatever comes from Git, a pod or a server goes inside a code span or a fence.

use crate::api::{
    BatchStatus, ChangeAction, GitSyncStatus, Outcome, Phase, QueuedCommit, Record, Step, StepState, Weight,
};
use crate::model::{Problem, text};
use crate::prepare::Preview;

pub const REJECTED: &str = "would be rejected, and the queue would halt here";

/// What stays longest when a text is cut comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Frame,
    Fault,
    Operation,
    Deletion,
    Step,
    Change,
    Diff,
}

/// Lines and blocks in the order that they are read in.
#[derive(Default)]
pub struct Page(Vec<(Rank, String)>);

/// Backticks enough that nothing in `text` can close them.
fn fence(text: &str, at_least: usize) -> String {
    "`".repeat(at_least.max(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1))
}

pub fn code(text: &str) -> String {
    let text = text::head(&text.replace(char::is_control, " "), 2500);
    let (fence, pad) = (fence(&text, 1), if text.contains('`') || text.is_empty() { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn is_operation(step: &Step) -> bool {
    step.weight != Weight::Routine
}

/// Such as `1 to create, 2 to delete, 1 operation`.
pub fn tally(plan: &Preview) -> String {
    let actions =
        [(ChangeAction::Create, "create"), (ChangeAction::Update, "update"), (ChangeAction::Delete, "delete")];
    let counts = actions.map(|(action, verb)| (plan.changes.iter().filter(|it| it.action == action).count(), verb));
    let operations = plan.steps.iter().filter(|it| it.weight == Weight::Operation).count();
    let parts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} to {verb}"));
    let parts: Vec<_> = parts.chain((operations > 0).then(|| text::count(operations, "operation"))).collect();
    if parts.is_empty() { "no change".into() } else { parts.join(", ") }
}

impl Page {
    pub fn paragraph(&mut self, text: impl std::fmt::Display) -> &mut Self {
        self.0.push((Rank::Frame, format!("\n{text}\n")));
        self
    }

    fn list(&mut self, title: &str, items: impl IntoIterator<Item = (Rank, String)>) {
        let items: Vec<_> = items.into_iter().map(|(rank, item)| (rank, format!("{item}\n"))).collect();
        if !items.is_empty() {
            self.0.push((Rank::Frame, if title.is_empty() { "\n".into() } else { format!("\n**{title}**\n\n") }));
            self.0.extend(items);
        }
    }

    fn problems(&mut self, problems: &[Problem]) {
        let hint = |problem: &Problem| {
            if problem.hint.is_empty() { String::new() } else { format!(" {}", code(&problem.hint)) }
        };
        self.list(
            "",
            problems.iter().take(50).map(|it| (Rank::Fault, format!("- {}{}", code(&it.to_string()), hint(it)))),
        );
    }

    fn steps(&mut self, title: &str, steps: &[Step]) {
        let told = steps.iter().enumerate().map(|(i, step)| {
            let mark = match step.state {
                StepState::Pending => "",
                StepState::Running => "▸ ",
                StepState::Done => "✓ ",
                StepState::Failed => "✗ ",
                StepState::Skipped => "↷ ",
            };
            let detail = if step.detail.is_empty() { String::new() } else { format!(": {}", code(&step.detail)) };
            // An operation's output is shown only to explain its failure.
            let is_quiet = is_operation(step) && matches!(step.state, StepState::Done | StepState::Running);
            let log = step.log.iter().skip(step.log.len().saturating_sub(12)).filter(|_| !is_quiet);
            let log: String = log.map(|line| format!("\n     - {}", code(&text::head(line, 300)))).collect();
            (
                if is_operation(step) { Rank::Operation } else { Rank::Step },
                format!("{}. {mark}{}{detail}{log}", i + 1, code(&step.title)),
            )
        });
        self.list(title, told);
    }

    pub fn queue(&mut self, title: &str, queue: &[QueuedCommit], total: usize) {
        let more = total.checked_sub(queue.len()).filter(|more| *more > 0).map(|more| format!("- and {more} more"));
        let commits = queue.iter().map(|it| format!("- {} {}", text::short(&it.commit), code(&it.subject)));
        self.list(title, commits.chain(more).map(|line| (Rank::Step, line)));
    }

    pub fn plan(&mut self, plan: &Preview) -> &mut Self {
        self.list("Warnings", plan.warnings.iter().map(|warning| (Rank::Step, format!("- {}", code(warning)))));
        if !plan.problems.is_empty() {
            if !plan.unknown {
                self.paragraph(format!("**This commit {REJECTED}.**"));
            }
            self.problems(&plan.problems);
            return self;
        }
        self.steps("Steps, in order", &plan.steps);
        let (deleted, written): (Vec<_>, Vec<_>) =
            plan.changes.iter().partition(|change| change.action == ChangeAction::Delete);
        self.list("Deletions", deleted.iter().map(|change| (Rank::Deletion, format!("- {}", code(&change.object)))));
        for change in written {
            let images: String = change.images.iter().map(|image| format!("- image {}\n", code(image))).collect();
            self.0.push((
                Rank::Change,
                format!("\n**{:?}** {} in {}\n{images}", change.action, code(&change.object), code(&change.file)),
            ));
            let diff = text::head(&change.diff.replace(|c: char| c.is_control() && c != '\n', " "), 20_000);
            self.0
                .push((Rank::Diff, format!("\n{fence}diff\n{}\n{fence}\n", diff.trim_end(), fence = fence(&diff, 3))));
        }
        self
    }

    pub fn outcome(name: &str, record: &Record) -> Self {
        let verdict = match record.outcome {
            Outcome::Applied => "is applied",
            Outcome::Rejected => "is rejected, and the queue is halted",
            Outcome::Failed => "failed, and the queue is halted",
            _ => "was skipped, in whole or in part",
        };
        let mut page = Self::default();
        page.paragraph(format!("### {}: {} {verdict}", code(name), text::short(&record.commit)));
        page.paragraph(format!("At {}, as record {}.", record.finished_at, record.sequence)).problems(&record.problems);
        page.steps("", &record.steps);
        let people = record.interventions.iter().map(|it| {
            format!(
                "{} by {} {}",
                it.action,
                code(&it.by),
                if it.reason.is_empty() { String::new() } else { code(&it.reason) }
            )
        });
        let moves = record
            .moved_up
            .iter()
            .map(|it| format!("{} moved up into {}", text::short(&it.commit), text::short(&it.into)));
        let lines = people.chain(moves).chain(record.warnings.iter().map(|warning| code(warning)));
        page.list("Along the way", lines.map(|line| (Rank::Step, format!("- {}", line.trim_end()))));
        page
    }

    /// Of the open commit, or of one behind it.
    pub fn progress(name: &str, commit: &str, status: &GitSyncStatus) -> Self {
        let (mut page, is_open) = (Self::default(), status.open_commit.as_deref() == Some(commit));
        let standing = match status.phase {
            _ if !is_open => "waits in the queue",
            Phase::Halted => "has halted the queue",
            Phase::Waiting => "waits at a gate",
            Phase::Suspended => "is suspended",
            Phase::Applying | Phase::Synced => "is being applied",
        };
        page.paragraph(format!("### {}: {} {standing}", code(name), text::short(commit)));
        if !is_open {
            page.paragraph(format!(
                "The queue is {:?} at {}.",
                status.phase,
                text::short(status.open_commit.as_deref().unwrap_or("its start"))
            ));
            return page;
        }
        if status.problems.is_empty() {
            page.paragraph(code(&status.message));
        }
        page.problems(&status.problems);
        page.steps("", &status.steps);
        page.ways_on(status);
        page
    }

    /// Of a commit that not all members of a set have. It has passed the batches before this one.
    pub fn in_stage(name: &str, commit: &str, batch: &BatchStatus, set: &GitSyncStatus, has_halted: bool) -> Self {
        let (mut page, standing) = (Self::default(), if has_halted { "has halted" } else { "has yet to pass" });
        page.paragraph(format!("### {}: {} {standing} {}", code(name), text::short(commit), code(&batch.title())));
        page.paragraph(code(&batch.waits_for));
        page.ways_on(set);
        page
    }

    fn ways_on(&mut self, status: &GitSyncStatus) {
        let ways = status.ways_on.iter().filter(|_| status.phase != Phase::Applying);
        self.commands("To go on", ways.map(|way| (way.command.clone(), way.effect.clone())));
    }

    /// Each with its effect.
    pub fn commands(&mut self, title: &str, commands: impl Iterator<Item = (String, String)>) {
        self.list(title, commands.map(|(command, effect)| (Rank::Fault, format!("- {} {effect}", code(&command)))));
    }

    /// At most `limit` bytes.
    pub fn cut_to(&self, limit: usize) -> String {
        let mut order: Vec<_> = (0..self.0.len()).collect();
        order.sort_by_key(|index| self.0[*index].0);
        let (mut room, mut kept) = (limit.saturating_sub(100), vec![false; self.0.len()]);
        let mut is_full = false;
        for index in order {
            let (rank, part) = &self.0[index];
            // A diff that is too long leaves its room to shorter ones. Nothing else does, or a diff could outlast a deletion.
            kept[index] = !is_full && part.len() <= room;
            is_full |= !kept[index] && *rank != Rank::Diff;
            room -= if kept[index] { part.len() } else { 0 };
        }
        let text: String =
            self.0.iter().zip(&kept).filter(|(_, is_kept)| **is_kept).map(|((_, part), _)| &**part).collect();
        match kept.iter().filter(|is_kept| !**is_kept).count() {
            0 => text.trim().into(),
            left => format!("{}\n\n*For lack of room, {} left out.*", text.trim(), text::count(left, "item")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Change;

    #[test]
    fn text_cannot_leave_its_code_span() {
        assert_eq!(code("a `b` @c\r\n# d"), "`` a `b` @c  # d ``");
        assert_eq!(fence("+ ````\n", 3), "`````");
    }

    #[test]
    fn deletions_and_operations_outlast_the_rest() {
        let change = |action, i: usize| Change {
            action,
            object: format!("{action:?} {i}"),
            diff: "+x\n".repeat(100),
            ..Change::default()
        };
        let step = |title: String| Step { title, ..Step::default() };
        let plan = Preview {
            steps: (0..200)
                .map(|i| step(format!("apply {i}")))
                .chain([Step { weight: Weight::Operation, ..step("run OpsRequest last".into()) }])
                .collect(),
            changes: (0..200)
                .map(|i| change(ChangeAction::Update, i))
                .chain((0..50).map(|i| change(ChangeAction::Delete, i)))
                .collect(),
            ..Preview::default()
        };
        for limit in [2000, 8000, 30_000] {
            let text = Page::default().plan(&plan).cut_to(limit);
            assert!(
                text.len() <= limit && text.contains("run OpsRequest last") && text.contains("Delete 49"),
                "{text}"
            );
            assert!(text.ends_with("left out.*") && text.matches("```").count() % 2 == 0);
        }
    }
}
