//! Plans for all members of a set. Those whose plans are equal share one.

use super::preview::preview;
use super::rehearsal::Preview;
use crate::api::SET_LABEL;
use crate::destination::Destination;
use crate::model::{Digest, Problem};
use crate::source::Result;
use crate::source::git::Remotes;
use crate::state::Config;
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use std::time::Duration;

const AT_ONCE: usize = 8;
/// A cluster that does not answer must not keep the others from their plans.
const PATIENCE: Duration = Duration::from_secs(20);

/// `set` stands for the set. A member's children are planned with it.
pub async fn for_members<F: Future<Output = Result<Vec<Preview>>> + Send>(
    set: &Destination,
    plan: impl Fn(Destination) -> F + Sync,
) -> Result<Vec<Preview>> {
    let mut members = set.git_syncs(&format!("{SET_LABEL}={}", set.config.set_name().unwrap_or_default())).await?;
    members.retain(|it| it.owner_references().iter().any(|owner| owner.kind == "GitSyncSet"));
    let mut plans = Vec::new();
    for member in members {
        let config = Config {
            name: member.name_any(),
            labels: member.labels().clone(),
            spec: member.spec,
            ..Config::clone(&set.config)
        };
        let plan = &plan;
        plans.push(async move {
            let planned = async {
                let destination = Destination::of(&set.home, config.clone())?;
                if config.spec.cluster.is_some() {
                    let answer = tokio::time::timeout(PATIENCE, destination.own.read_once("/version")).await;
                    answer
                        .unwrap_or(Err(crate::destination::Error::Unavailable("its cluster does not answer".into())))?;
                }
                plan(destination).await
            };
            let previews = planned.await.unwrap_or_else(|error| {
                let problems = vec![Problem::new(error.to_string(), "")];
                vec![Preview { subject: "cannot be planned".into(), problems, unknown: true, ..Preview::default() }]
            });
            (config, previews)
        });
    }
    Ok(grouped(futures::stream::iter(plans).buffered(AT_ONCE).collect().await))
}

pub async fn preview_set(
    set: &Destination,
    remotes: &Remotes,
    rev: Option<&str>,
    from: Option<&str>,
) -> Result<Vec<Preview>> {
    // A clone lasts as long as someone holds it, and the members share theirs.
    let clones = parking_lot::Mutex::new(Vec::new());
    for_members(set, |member| {
        clones.lock().push(crate::source::remote_of(&member, remotes));
        async move { preview(&member, remotes, rev, from).await }
    })
    .await
}

/// Stands for all that a reviewer reads in it, except the member's own folder and namespace.
fn signature(config: &Config, plan: &Preview) -> Digest {
    let changes: Vec<_> = plan.changes.iter().map(|it| json!([it.action, it.object, it.images, it.diff])).collect();
    let whole = json!([plan.commit, plan.child, plan.steps, changes, plan.warnings, plan.problems]).to_string();
    let namespace = config.target_namespace();
    Digest::of_text(
        &whole
            .replace(&format!(" {namespace}/"), " */")
            .replace(&format!("namespace: {namespace}\\n"), "namespace: *\\n"),
    )
}

fn grouped(all: Vec<(Config, Vec<Preview>)>) -> Vec<Preview> {
    // Each member has some of the commits, in their order.
    let mut order: Vec<String> = Vec::new();
    for (_, plans) in &all {
        for (index, plan) in plans.iter().enumerate().filter(|(_, it)| !order.contains(&it.commit)).collect::<Vec<_>>()
        {
            let before = order.iter().position(|known| plans[index..].iter().any(|it| it.commit == *known));
            order.insert(before.unwrap_or(order.len()), plan.commit.clone());
        }
    }
    let mut groups: Vec<(Digest, Preview)> = Vec::new();
    for (config, plan) in all.iter().flat_map(|(config, plans)| plans.iter().map(move |it| (config, it))) {
        let id = signature(config, plan);
        match groups.iter_mut().find(|(other, _)| *other == id) {
            Some((_, group)) => group.members.push(config.name.clone()),
            None => groups.push((id, Preview { members: vec![config.name.clone()], ..plan.clone() })),
        }
    }
    groups.sort_by_key(|(_, it)| order.iter().position(|commit| *commit == it.commit));
    groups.into_iter().map(|(_, it)| it).collect()
}
