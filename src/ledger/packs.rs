//! Old records, many to an object. They stay as they were stored, so the chain is checked across them.

use super::encoding::{decode, encode};
use super::records::Records;
use crate::api::GIT_SYNC_LABEL;
use crate::destination::{Resource, Result};
use crate::model::Json;
use crate::state::chain::sequence;
use serde_json::Value;
use std::ops::RangeInclusive;

const PACK_LABEL: &str = "lockstep.dev/pack-of";
/// Well within what etcd takes.
const MOST_BYTES: usize = 900_000;

/// The records that a pack's name says that it holds.
fn range(pack: &Value) -> Option<RangeInclusive<u64>> {
    let (first, last) = pack.name().rsplit('.').next()?.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}

impl Records<'_> {
    /// Doing it again is harmless.
    pub async fn pack(&self, specs: &[Value]) -> Result<()> {
        let mut unpacked = vec![specs];
        while let Some(specs) = unpacked.pop() {
            let Some((first, last)) = specs.first().zip(specs.last()) else { continue };
            let spec = encode(&specs);
            if spec.text("data").len() > MOST_BYTES && specs.len() > 1 {
                unpacked.extend(<[_; 2]>::from(specs.split_at(specs.len() / 2)));
                continue;
            }
            let name = format!("records.{}.{}-{}", self.git_sync, sequence(first), sequence(last));
            let place = Resource::LEDGER.at(self.namespace, &name);
            let mut object = place.manifest();
            [GIT_SYNC_LABEL, PACK_LABEL].iter().for_each(|label| object.put("metadata.labels", label, self.git_sync));
            object.set("spec", spec);
            if decode::<Vec<Value>>(&self.cluster.create_or_adopt(&place, &object).await?)? != specs {
                return Err(super::unreadable(&name, "it holds other records than the ledger; delete it"));
            }
        }
        Ok(())
    }

    async fn packs(&self) -> Result<Vec<Value>> {
        self.cluster.list_metadata(&Resource::LEDGER, self.namespace, &format!("{PACK_LABEL}={}", self.git_sync)).await
    }

    /// The packed records among `wanted` that `is_kept` picks, in no order. One pack is in memory at a time.
    pub(super) async fn packed(
        &self,
        wanted: RangeInclusive<u64>,
        is_kept: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let mut specs = Vec::new();
        for pack in self.packs().await? {
            if range(&pack).is_some_and(|held| held.start() <= wanted.end() && wanted.start() <= held.end())
                && let Some(pack) = self.cluster.get(&Resource::LEDGER.at(self.namespace, pack.name())).await?
            {
                specs.extend(
                    decode::<Vec<Value>>(&pack)?.into_iter().filter(|it| wanted.contains(&sequence(it)) && is_kept(it)),
                );
            }
        }
        Ok(specs)
    }

    pub(super) async fn delete_packs_up_to(&self, last: u64) -> Result<()> {
        for pack in self.packs().await? {
            if range(&pack).is_some_and(|held| *held.end() <= last) {
                self.cluster.delete(&Resource::LEDGER.at(self.namespace, pack.name()), pack.uid()).await?;
            }
        }
        Ok(())
    }
}
