//! Builds the charts that a unit has ordered.

use super::sight::Sight;
use super::unit::Ordered;
use crate::api::foreign::ChartSource;
use crate::model::{BuiltRelease, Digest};
use crate::source::failure::Failure;
use crate::source::render::{Content, Inputs, Parsed, Tools};
use serde_json::json;
use std::sync::Arc;

impl Sight<'_> {
    async fn build_as(&self, ordered: &Ordered, is_upgrade: bool) -> Result<Parsed, Failure> {
        let Ordered { order, origin, basis, .. } = ordered;
        let (mut tools, keeping) = (Tools::default(), self.composer.keeping);
        if let Some(keeping) = keeping {
            keeping.equip(&mut tools, is_upgrade && !order.is_blind).await?;
        }
        let key = Digest::of(&json!([basis, is_upgrade && !order.is_blind, tools.capabilities, origin.file]));
        let built = BuiltRelease { basis: *basis, is_upgrade };
        if let Some(mut known) = keeping.and_then(|it| it.recall(&order.id(), key)) {
            known.build.releases.insert(order.id(), built);
            return Ok(known);
        }
        let read = self.read(|tree| {
            let mut inputs = Inputs::of_chart(tree, order, origin)?;
            Ok((inputs.read(tree)?, inputs))
        });
        let (contents, inputs) = read.await?;
        let repo = if let ChartSource::Packed(packed) = &order.chart { &packed.repo } else { "" };
        let says = |words: &str| contents.values().any(|bytes| String::from_utf8_lossy(bytes).contains(words));
        let library = self.library(&order.secrets, repo, !repo.is_empty() || says("dependencies:")).await?;
        tools.library = crate::source::charts::Library { known: tools.library.known, ..library };
        tools.age_keys = self.age_keys().await?;
        let namespace = if order.wave.is_some() { &order.namespace } else { self.config().target_namespace() };
        let mut parsed = inputs.build(Some(order), contents, &tools, namespace).await;
        parsed.build.releases.insert(order.id(), built);
        parsed.build.namespaces.extend(order.creates_namespace.then(|| order.namespace.clone()));
        parsed.build.warnings.extend(order.warnings.iter().map(|it| format!("release {}: {it}", order.id())));
        parsed.build.warnings.append(&mut self.warnings.lock());
        if let Some(keeping) = keeping.filter(|_| parsed.problems().next().is_none()) {
            keeping.remember(&order.id(), key, &parsed);
        }
        Ok(parsed)
    }

    /// A release that lockstep does not know is upgraded if it is in the cluster already.
    pub async fn build_chart(&self, ordered: &Ordered) -> Result<Parsed, Failure> {
        let keeping = self.composer.keeping;
        let is_upgrade = keeping.map_or(Some(false), |it| it.is_upgrade(&ordered.order.id(), ordered.basis));
        let mut parsed = self.build_as(ordered, is_upgrade.unwrap_or(false)).await?;
        if let Some(keeping) = keeping.filter(|_| is_upgrade.is_none())
            && keeping.is_installed(&parsed).await?
        {
            parsed = self.build_as(ordered, true).await?;
        }
        for (_, content) in
            parsed.contents.iter_mut().filter(|(_, it)| ordered.order.is_suspended && !it.objects().is_empty())
        {
            let left = content.objects().iter().map(|it| super::left_out(it, crate::api::foreign::SUSPENDED));
            *content = Arc::new(Content::Objects(left.collect()));
        }
        Ok(parsed)
    }
}
