//! `log` and `verify`. They read the cluster, or with `--repo` only the notes of a repository.

use super::args::{Filter, Global, Output, Trail};
use super::session::{self, Session};
use super::{Exit, Result, Stop, print, report};
use crate::api::{Record, SET_PREFIX};
use crate::ledger::Stored;
use crate::ledger::audit::{self, Verdict, Whole};
use crate::ledger::notes::{self, Notes};
use crate::ledger::records::{self, Records};
use crate::model::{CommitId, text};
use crate::source::git::{Credentials, Remote, Remotes};
use crate::source::{credentials_of, remote_of};
use console::style;
use serde_json::json;
use std::sync::Arc;

/// With the user's own access to the repository.
fn own_remote(cache: std::path::PathBuf, repo: &str) -> Arc<Remote> {
    let access = Box::new(|| Box::pin(async { Ok(Credentials { ambient: true, ..Credentials::default() }) }) as _);
    Remotes::new(cache).get(repo, "", crate::source::network::Reach::Anywhere, access)
}

async fn read_notes(
    global: &Global,
    name: &str,
    repo: &str,
    branch: Option<&str>,
) -> Result<(Arc<Remote>, Notes, Option<CommitId>)> {
    let (remote, reference) = (own_remote(session::cache(global), repo), notes::reference(name));
    let (notes, tip) = audit::read_notes(&remote, name, branch).await?;
    let missing = || {
        Stop::failed(format!(
            "there is no {reference}. In a clone, first run `git fetch origin {reference}:{reference}`"
        ))
    };
    Ok((remote, notes.ok_or_else(missing)?, tip))
}

impl Filter {
    fn passes(&self, record: &Record) -> bool {
        let has = |text: &str, part: &str| text.to_lowercase().contains(&part.to_lowercase());
        // `Deployment/web`, `shop/web` and `web` all name `Deployment shop/web`.
        let is_named = |object: &str, name: &str| {
            name.split(['/', ' ']).all(|word| object.split(['/', ' ']).any(|it| it.eq_ignore_ascii_case(word)))
        };
        let objects =
            || record.changes.iter().map(|it| &it.object).chain(record.problems.iter().flat_map(|it| &it.object));
        let people =
            || [&record.author, &record.signer].into_iter().chain(record.pull_request.iter().map(|pull| &pull.author));
        let requests =
            || record.steps.iter().filter_map(|step| step.title.strip_prefix("run OpsRequest ")?.rsplit('/').next());
        let is_defined_by = |name: &str| {
            let line = format!("opsDefinitionName: {name}\n");
            requests().next().is_some()
                && record.changes.iter().any(|it| it.object.starts_with("OpsRequest ") && it.diff.contains(&line))
        };
        self.object.as_ref().is_none_or(|name| objects().any(|object| is_named(object, name)))
            && self.author.as_ref().is_none_or(|name| people().any(|person| has(person, name)))
            && self
                .operation
                .as_ref()
                .is_none_or(|name| requests().any(|request| has(request, name)) || is_defined_by(name))
            && self.since.is_none_or(|since| record.finished_at >= since)
            && self.until.is_none_or(|until| record.finished_at <= until)
    }
}

pub async fn log(global: &Global, name: &str, trail: &Trail, filter: &Filter, output: &Output) -> Result<Exit> {
    let mut records = match &trail.repo {
        Some(repo) => read_notes(global, name, repo, trail.branch.as_deref())
            .await?
            .1
            .specs
            .iter()
            .map(records::parse)
            .collect::<std::result::Result<_, _>>()?,
        None => report::records(&Session::open(global).await?, name).await?,
    };
    if let Some(first) = records.first().filter(|first| first.sequence > 1 && trail.repo.is_none()) {
        print::aside(format!(
            "The records before {} have left the cluster. With notes on, --repo reads them all.",
            first.sequence
        ));
    }
    records.retain(|record| filter.passes(record));
    if output.is_json() {
        return print::json(&records);
    }
    let mut rows = vec![["#", "FINISHED", "OUTCOME", "TOOK", "COMMIT"].map(String::from).to_vec()];
    for record in print::tame(records) {
        let people = record.interventions.iter().map(|it| format!("{} by {}", it.action, it.by));
        let fixes = record.moved_up.iter().map(|it| match it.commit == record.commit {
            true => format!("moved up into {}", text::short(&it.into)),
            false => format!("with {}", text::short(&it.commit)),
        });
        let culprits: std::collections::BTreeSet<_> =
            record.changes.iter().filter(|it| !it.by.is_empty()).map(|it| format!("changed by {}", it.by)).collect();
        let pull = record.pull_request.iter().map(|pull| format!("pull request {}", pull.number));
        let stage = record.steps.iter().filter(|_| record.git_sync.starts_with(SET_PREFIX)).map(|it| it.title.clone());
        let notes: String =
            pull.chain(stage).chain(people).chain(fixes).chain(culprits).map(|note| format!(" ({note})")).collect();
        rows.push(vec![
            record.sequence.to_string(),
            record.finished_at.to_string(),
            print::outcome(record.outcome).to_string(),
            text::duration(record.finished_at.since(record.started_at)),
            format!("{}{}", print::commit(&record.commit, &record.subject), style(notes).dim()),
        ]);
    }
    print::table(rows);
    Ok(Exit::Done)
}

async fn verify_in_cluster(session: &Session, name: &str) -> Result<Verdict> {
    let ledger = session.ledger(name).await?;
    let read_head = async || {
        Result::Ok(Stored::read_head(&ledger.own, &session.namespace, &ledger.config.name).await?.head().clone())
    };
    loop {
        let (sync, head) = (session.find(name).await?, read_head().await?);
        let verdict = match sync {
            Some(sync) => {
                let destination = session.destination(name, sync.spec)?;
                // A viewer may not read the GitSync's Secret.
                let remote = match credentials_of(&destination).await {
                    Ok(_) => remote_of(&destination, &Remotes::new(session.cache.clone())),
                    Err(_) => own_remote(session.cache.clone(), &destination.config.spec.repo),
                };
                let unread = |error| {
                    Stop::failed(format!(
                        "cannot check {name} against {}: {error}",
                        crate::source::git::redact(&destination.config.spec.repo)
                    ))
                };
                audit::verify(&destination, &remote, &sync.status.unwrap_or_default(), &head).await.map_err(unread)?
            }
            // Without its GitSync there is no repository to ask.
            None => {
                report::records(session, name).await?;
                Records::of(&ledger).verify(&head, 0).await?.map(|_| Whole { records: head.sequence, noted: 0 })
            }
        };
        // Records that expired meanwhile would look removed.
        if verdict.is_ok() || read_head().await?.expired == head.expired {
            return Ok(verdict);
        }
    }
}

pub async fn verify(global: &Global, name: &str, trail: &Trail, output: &Output) -> Result<Exit> {
    let verdict = match &trail.repo {
        Some(repo) => {
            let (remote, notes, tip) = read_notes(global, name, repo, trail.branch.as_deref()).await?;
            audit::verify_notes(&remote, &notes, tip).await?
        }
        None => verify_in_cluster(&Session::open(global).await?, name).await?,
    };
    let whole = verdict.as_ref().ok();
    if output.is_json() {
        let (records, noted) = (whole.map(|it| it.records), whole.map(|it| it.noted));
        print::json(
            &json!({"whole": whole.is_some(), "records": records, "noted": noted, "problem": verdict.as_ref().err()}),
        )?;
    } else if let Some(&Whole { records, noted }) = whole {
        let notes = match noted {
            0 => "no notes bear it out".into(),
            _ if noted == records => "the notes have all of them".into(),
            _ => format!("the notes have {noted} of them so far"),
        };
        print::line(format!("{name}: the chain of {} is whole, and {notes}", text::count(records as usize, "record")));
    }
    verdict.map(|_| Exit::Done).map_err(|problem| Stop::failed(format!("{name}: {problem}")))
}
