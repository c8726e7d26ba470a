//! Makes, changes and removes a set's members.

use super::conductor::Conductor;
use super::roster::Roster;
use crate::api::{self, Phase, SET_LABEL, Start};
use crate::destination::{Error, Resource, Result, each};
use crate::model::{Json, to_json};
use crate::plan::members::Drafted;
use crate::queue::fleet::Survey;
use kube::ResourceExt;
use serde_json::{Value, json};

enum Write<'a> {
    Make(&'a Drafted, Option<Start>),
    Change(&'a Drafted),
    Patch(String, Value),
    /// By its UID. Its objects and its ledger stay.
    Remove(String, String),
}

/// `refresh` is a new one, to pass on to the members that a clearance alone would not have look again.
fn writes<'a>(conductor: &Conductor, roster: &'a Roster, survey: &Survey, refresh: Option<&str>) -> Vec<Write<'a>> {
    let (live, mut writes) = (conductor.roll.members.borrow(), Vec::new());
    let (Some(live), Some(fleet)) = (&*live, &conductor.ledger.head().fleet) else { return writes };
    for (place, wave) in survey.waves.iter().enumerate() {
        let may_make = survey.may_make(fleet, place);
        for name in &wave.members {
            let (wanted, patch) = (roster.members.get(name), |patch| Write::Patch(name.clone(), patch));
            let Some(live) = live.get(name) else {
                let wanted = wanted.filter(|_| may_make);
                writes.extend(wanted.map(|(_, it)| Write::Make(it, survey.start(fleet, place))));
                continue;
            };
            let asked = fleet.start.as_ref().filter(|it| !live.has_applied && live.start.as_ref() != Some(it));
            let is_deaf = !survey.is_staged() || live.sighting.phase == Phase::Halted;
            writes.extend(match wanted {
                Some((digest, it)) if *digest != live.digest && fleet.may_edit(place) => Some(Write::Change(it)),
                Some(_) if live.start.is_some() && live.has_applied => {
                    Some(patch(json!({"spec": {"member": {"start": null}}})))
                }
                Some(_) if asked.is_some() => Some(patch(json!({"spec": {"member": {"start": asked}}}))),
                _ => None,
            });
            writes.extend(
                refresh.filter(|_| is_deaf).map(|it| patch(json!({"metadata": {"annotations": {api::REFRESH: it}}}))),
            );
        }
    }
    let unwanted = live.iter().filter(|(name, it)| it.is_owned && !roster.members.contains_key(*name));
    writes.extend(unwanted.map(|(name, it)| Write::Remove(name.clone(), it.uid.clone())));
    writes
}

/// Returns whether there was anything to write.
pub async fn bring_in_line(
    conductor: &Conductor,
    roster: &Roster,
    survey: &Survey,
    refresh: Option<&str>,
) -> Result<bool> {
    let writes = writes(conductor, roster, survey, refresh);
    let has_work = !writes.is_empty();
    each(writes, |it| write(conductor, it)).await.into_iter().collect::<Result<()>>().map(|()| has_work)
}

async fn write(conductor: &Conductor, write: Write<'_>) -> Result<()> {
    let (set, cluster) = (&conductor.set, &conductor.host.home.cluster);
    let place = |name: &str| Resource::GIT_SYNC.at(&conductor.destination.config.namespace, name);
    let fill = |mut object: Value, member: &Drafted, start: Value| {
        let owner =
            json!({"apiVersion": api::API_VERSION, "kind": "GitSyncSet", "name": set.name_any(), "uid": set.uid()});
        object.set("metadata.ownerReferences", json!([owner]));
        object.set("metadata.labels", to_json(&member.labels));
        object.set("spec", to_json(&member.spec));
        start.is_object().then(|| object.set("spec.member.start", start));
        object
    };
    let written = match write {
        Write::Make(member, start) => {
            let place = place(&member.name);
            let made = cluster.create_or_adopt(&place, &fill(place.manifest(), member, json!(start))).await?;
            if made.label(SET_LABEL) != Some(&set.name_any()) {
                return Err(Error::refusal(&format!(
                    "GitSync {} exists, and is no member. To make it one, give it the label {SET_LABEL}={}",
                    member.name,
                    set.name_any()
                )));
            }
            made
        }
        Write::Change(member) => {
            let Some(live) = cluster.get(&place(&member.name)).await? else { return Ok(()) };
            let start = live.at("spec.member.start").clone();
            cluster.replace(&place(&member.name), &fill(live, member, start)).await?
        }
        Write::Patch(name, patch) => match cluster.merge(&place(&name), &patch).await {
            Err(error) if error.is_not_found() => return Ok(()),
            patched => patched?,
        },
        Write::Remove(name, uid) => {
            cluster.delete(&place(&name), &uid).await?;
            conductor.roll.members.send_modify(|all| all.iter_mut().for_each(|all| drop(all.remove(&name))));
            return Ok(());
        }
    };
    let unreadable = |error| Error::refusal(&format!("cannot read a member: {error}"));
    serde_json::from_value(written).map(|it| conductor.roll.note_write(it)).map_err(unreadable)
}
