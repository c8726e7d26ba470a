//! `plan` and `diff`.

use super::args::{Output, PlanFormat, Source};
use super::{Exit, Result, Session, Stop, print};
use crate::api::{ChangeAction, OnTheWay};
use crate::engine::{self, Preview, Scope};
use crate::git::Remotes;
use crate::text;

pub async fn plan(
    session: &Session,
    name: &str,
    source: &Source,
    rev: Option<&str>,
    format: PlanFormat,
) -> Result<Exit> {
    let spec = session.spec(name, session.find(name).await?.as_ref(), source)?;
    let scope = Scope::new(session.cluster.clone(), &session.namespace, &session.namespace, name, spec)?;
    let previews = engine::preview(&scope, &Remotes::new(session.cache.clone()), rev, source.from.as_deref()).await?;
    let exit = if previews.iter().all(|preview| preview.problems.is_empty()) { Exit::Done } else { Exit::Failed };
    match format {
        PlanFormat::Json => drop(print::json(&previews)?),
        _ if previews.is_empty() => print::line("Nothing to do."),
        PlanFormat::Text => print::line(print::tame(previews).iter().map(as_text).collect::<Vec<_>>().join("\n\n")),
        PlanFormat::Markdown => {
            print::line(print::tame(previews).iter().map(as_markdown).collect::<Vec<_>>().join("\n\n"))
        }
    }
    Ok(exit)
}

pub async fn diff(session: &Session, name: &str, output: &Output) -> Result<Exit> {
    let scope = Scope::new(
        session.cluster.clone(),
        &session.namespace,
        &session.namespace,
        name,
        session.git_sync(name).await?.spec,
    )?;
    let changes = engine::compare(&scope, &Remotes::new(session.cache.clone())).await?;
    let exit = if changes.is_empty() { Exit::Done } else { Exit::Failed };
    match () {
        () if output.is_json() => drop(print::json(&changes)?),
        () if changes.is_empty() => print::line("The cluster is as Git has it."),
        () => print::lines(
            ["- is live, + is Git".into()]
                .into_iter()
                .chain(print::tame(changes).iter().flat_map(print::change))
                .collect(),
        ),
    }
    Ok(exit)
}

/// With no daemon to answer at once, says now what the next `sync` would say of a jump.
pub async fn check_jump(session: &Session, name: &str, rev: &str, operations: Option<OnTheWay>) -> Result<()> {
    let scope = Scope::new(
        session.cluster.clone(),
        &session.namespace,
        &session.namespace,
        name,
        session.git_sync(name).await?.spec,
    )?;
    let objection = engine::objection_to_jump(&scope, &Remotes::new(session.cache.clone()), rev, operations).await;
    // This machine need not be able to read the repository.
    objection.ok().flatten().map_or(Ok(()), |objection| Err(Stop::failed(format!("cannot resume: {objection}"))))
}

const REJECTED: &str = "would be rejected, and the queue would halt here";

fn as_text(preview: &Preview) -> String {
    let mut lines = vec![print::commit(&preview.commit, &preview.subject)];
    lines.extend(preview.warnings.iter().map(print::warning));
    if preview.problems.is_empty() {
        lines.extend(preview.steps.iter().flat_map(|step| print::step(step, false)));
        lines.extend(preview.changes.iter().flat_map(print::change));
    } else {
        lines.extend([format!("  {REJECTED}")].into_iter().chain(preview.problems.iter().flat_map(print::problem)));
    }
    lines.join("\n")
}

/// Backticks enough that nothing in `text` can close them.
fn fence(text: &str, at_least: usize) -> String {
    "`".repeat(at_least.max(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1))
}

fn code(text: &str) -> String {
    let (fence, pad) = (fence(text, 1), if text.contains('`') || text.is_empty() { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", text.replace('\n', " "))
}

fn as_markdown(preview: &Preview) -> String {
    let mut blocks = vec![format!("### {} {}", text::short(&preview.commit), code(&preview.subject))];
    blocks.extend(preview.warnings.iter().map(|warning| format!("**Warning:** {}", code(warning))));
    if !preview.problems.is_empty() {
        let problems = preview.problems.iter().map(|it| format!("- {}", code(format!("{it}. {}", it.hint).trim_end())));
        blocks.extend([format!("**This commit {REJECTED}.**"), problems.collect::<Vec<_>>().join("\n")]);
        return blocks.join("\n\n");
    }
    let steps = preview.steps.iter().enumerate().map(|(i, step)| match step.detail.is_empty() {
        true => format!("{}. {}", i + 1, code(&step.title)),
        false => format!("{}. {}: {}", i + 1, code(&step.title), code(&step.detail)),
    });
    blocks.push(steps.collect::<Vec<_>>().join("\n"));
    for change in &preview.changes {
        blocks.push(format!("**{:?}** {}", change.action, code(&change.object)));
        blocks.extend(change.images.iter().map(|image| format!("- image {}", code(image))));
        if change.action != ChangeAction::Delete {
            blocks.push(format!("{fence}diff\n{}{fence}", change.diff, fence = fence(&change.diff, 3)));
        }
    }
    blocks.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_code_span() {
        assert_eq!(code("a `b` @c\n# d"), "`` a `b` @c # d ``");
        assert_eq!(fence("+ ````\n", 3), "`````");
    }
}
