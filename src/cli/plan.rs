//! `plan` and `diff`.

use super::args::{Output, PlanFormat, Source};
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api::{OnTheWay, SET_LABEL};
use crate::destination::Destination;
use crate::forge::markdown::{Page, REJECTED, code};
use crate::forge::{self, Forges};
use crate::model::text;
use crate::prepare::{self, Preview};
use crate::source::git::Remotes;
use crate::state::Config;
use kube::ResourceExt;

pub async fn plan(
    session: &Session,
    name: &str,
    source: &Source,
    rev: Option<&str>,
    expedite: Option<&str>,
    format: PlanFormat,
) -> Result<Exit> {
    if source.is_restore() {
        return Err(Stop(Exit::Usage, "a restore has no plan; `lockstep log --repo` shows what the notes hold".into()));
    }
    let (remotes, from) = (Remotes::new(session.cache.clone()), source.from.as_deref());
    let previews = match session.find_set(name).await? {
        Some(_) if expedite.is_some() => {
            return Err(Stop(Exit::Usage, format!("{name} is a set, so ask that of a member")));
        }
        Some(set) => {
            source.refuse_for_set(name)?;
            prepare::preview_set(&session.of_set(&set.name_any())?, &remotes, rev, from).await?
        }
        None => {
            let destination =
                session.destination(name, session.spec(name, session.find(name).await?.as_ref(), source)?)?;
            match expedite {
                Some(rev) => vec![prepare::preview_expedite(&destination, &remotes, rev).await?.0],
                None => prepare::preview(&destination, &remotes, rev, from).await?,
            }
        }
    };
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

pub async fn pull_request(session: &Session, name: &str, source: &Source, number: u64) -> Result<Exit> {
    let (destination, status) = match session.find_set(name).await? {
        Some(set) => {
            source.refuse_for_set(name)?;
            let (name, namespace) = (set.name_any(), &session.namespace);
            let members = session.of_set(&name)?.git_syncs(&format!("{SET_LABEL}={name}")).await?;
            let first = members.into_iter().find(|it| it.owner_references().iter().any(|it| it.kind == "GitSyncSet"));
            let spec = first.ok_or_else(|| Stop::failed(format!("{name} has no member yet")))?.spec.for_its_set();
            (Destination::of(&session.home, Config::of_set(namespace, namespace, &name, spec))?, set.status)
        }
        None => {
            let existing = session.find(name).await?;
            (
                session.destination(name, session.spec(name, existing.as_ref(), source)?)?,
                existing.and_then(|it| it.status),
            )
        }
    };
    let planned = async {
        let (forge, remotes) =
            (Forges::from_environment().get(&destination).await?, Remotes::new(session.cache.clone()));
        forge::plan_one(forge, destination, remotes.into(), &status.unwrap_or_default(), number).await
    };
    let (text, is_rejected) =
        planned.await.map_err(|error| Stop::failed(format!("cannot plan pull request {number}: {error}")))?;
    print::line(text);
    Ok(if is_rejected { Exit::Failed } else { Exit::Done })
}

pub async fn diff(session: &Session, name: &str, source: &Source, output: &Output) -> Result<Exit> {
    let existing = if source.repo.is_some() { session.find(name).await? } else { Some(session.git_sync(name).await?) };
    let destination = session.destination(name, session.spec(name, existing.as_ref(), source)?)?;
    let (changes, open) = prepare::compare(&destination, &Remotes::new(session.cache.clone())).await?;
    let exit = if changes.is_empty() { Exit::Done } else { Exit::Failed };
    match () {
        () if output.is_json() => drop(print::json(&changes)?),
        () if changes.is_empty() => print::line("The cluster is as Git has it."),
        () => print::lines(
            [open.map_or("- is live, + is Git".into(), |it| {
                format!("- is live, + is {}, which is being applied", it.short())
            })]
            .into_iter()
            .chain(print::tame(changes).iter().flat_map(print::change))
            .collect(),
        ),
    }
    Ok(exit)
}

/// With no daemon to answer at once, says now what the next `sync` would say of a jump.
pub async fn check_jump(session: &Session, name: &str, rev: &str, operations: Option<OnTheWay>) -> Result<()> {
    let destination = session.destination(name, session.git_sync(name).await?.spec)?;
    let objection =
        prepare::objection_to_jump(&destination, &Remotes::new(session.cache.clone()), rev, operations).await;
    // This machine need not be able to read the repository.
    objection.ok().flatten().map_or(Ok(()), |objection| Err(Stop::failed(format!("cannot resume: {objection}"))))
}

/// The same for an `expedite` that would take other commits' changes along.
pub async fn check_expedite(session: &Session, name: &str, rev: &str) -> Result<()> {
    let destination = session.destination(name, session.git_sync(name).await?.spec)?;
    let previewed = prepare::preview_expedite(&destination, &Remotes::new(session.cache.clone()), rev).await;
    let refuse = |what| {
        Err(Stop::failed(format!("cannot expedite: it would also apply {what}; to have that, add --with-earlier")))
    };
    previewed.ok().and_then(|(_, carried)| carried).map_or(Ok(()), refuse)
}

fn in_child(preview: &Preview) -> String {
    let members = Some(preview.members.join(", ")).filter(|it| !it.is_empty());
    members.iter().chain(&preview.child).map(|name| format!(" (in {name})")).collect()
}

fn as_text(preview: &Preview) -> String {
    let mut lines = vec![print::commit(&preview.commit, &preview.subject) + &in_child(preview)];
    lines.extend(preview.warnings.iter().map(print::warning));
    if preview.problems.is_empty() {
        lines.extend(preview.steps.iter().flat_map(|step| print::step(step, true)));
        lines.extend(preview.changes.iter().flat_map(print::change));
    } else {
        lines.extend((!preview.unknown).then(|| format!("  {REJECTED}")));
        lines.extend(preview.problems.iter().flat_map(print::problem));
    }
    lines.join("\n")
}

fn as_markdown(preview: &Preview) -> String {
    Page::default()
        .paragraph(format!("### {} {}{}", text::short(&preview.commit), code(&preview.subject), in_child(preview)))
        .plan(preview)
        .cut_to(usize::MAX)
}
