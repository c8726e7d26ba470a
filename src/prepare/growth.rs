//! Tries out each write that growing a StatefulSet's volumes would make.

use crate::destination::{DRY_RUN_NAME, Destination, Resource, Result};
use crate::model::volume::{self, REQUEST};
use crate::model::{Flaw, Json, Key, Object, Objects, View, ownership};
use crate::plan::Growth;
use crate::steps::{claims_of, place_of_copy, remake_of, successor_of};
use serde_json::json;

/// `pending` is what the commit applies.
pub async fn check_growth(
    destination: &Destination,
    workload: &Object,
    growths: &[Growth],
    pending: &Objects,
) -> Result<Option<Flaw>> {
    let (cluster, key) = (&destination.cluster, &workload.key);
    let (Some(first), Some(live)) = (growths.first(), cluster.get(&Resource::STATEFUL_SET.of(key)).await?) else {
        return Ok(None);
    };
    let refusal = |result: Result<()>| match result {
        Err(error) if error.is_verdict() => Ok(error.into_flaws(workload.has_secrets())?.pop().map(|it| it.message)),
        other => other.map(|()| None),
    };
    for (claim, _, growth) in claims_of(cluster, key, growths).await? {
        let class = Key::new("storage.k8s.io", "StorageClass", "", claim.as_claim().class());
        let will_allow = pending
            .get(&class)
            .is_some_and(|it| it.body["allowVolumeExpansion"] == true && it.wave() <= workload.wave());
        if will_allow || !volume::is_larger(&growth.to, &volume::size_text(claim.at(REQUEST))) {
            continue;
        }
        let (place, mut patch) = (Resource::CLAIM.at(key.namespace(), claim.name()), json!({}));
        patch.set(REQUEST, &*growth.to);
        if let Some(cause) = refusal(cluster.merge_content(&place, &patch, true).await.map(drop))? {
            let hint = format!(
                "A claim grows only if it is bound, and its StorageClass ({}) has allowVolumeExpansion: true.",
                class.name()
            );
            return Ok(Some(Flaw::new(&growth.field, format!("{} cannot grow: {cause}", claim.name()), hint)));
        }
    }
    let remake = async {
        let (mut successor, copy) = (successor_of(&live, &remake_of(&live, growths)), place_of_copy(key));
        successor.set("metadata.name", DRY_RUN_NAME);
        successor.unset("metadata.deletionTimestamp");
        cluster.dry_run(&copy, &copy.manifest(), ownership::HELPER).await?;
        cluster.orphan(&Resource::STATEFUL_SET.of(key), &live, true).await?;
        cluster
            .dry_run(&Resource::STATEFUL_SET.at(key.namespace(), DRY_RUN_NAME), &successor, ownership::HELPER)
            .await
            .map(drop)
    };
    let hint = "It is deleted without its pods and made again, with a copy in a Secret meanwhile. Allow that.";
    Ok(refusal(remake.await)?
        .map(|cause| Flaw::new(&first.field, format!("its templates cannot be replaced: {cause}"), hint)))
}
