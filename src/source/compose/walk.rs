//! A whole tree, where there is no cluster.

use super::Composer;
use super::checkout::Checkout;
use super::sight::{Far, Sight};
use super::unit::{Composed, Piece, Stop, Unit};
use crate::api::foreign::{Repo, Revision};
use crate::model::{Digest, Rendered, View};
use crate::source::failure::Failure;
use crate::source::git;
use crate::source::render::Kinds;
use crate::state::Config;
use std::sync::Arc;

impl Composer<'_> {
    /// Each unit before its children. `kinds` learns the CRDs on the way.
    pub async fn walk(
        self,
        unit: Unit,
        kinds: &mut Kinds,
        found: &mut Vec<(Arc<Config>, Rendered)>,
    ) -> git::Result<()> {
        let composed = Arc::new(self.expand(self.compose(&unit, Far::OnDemand).await?).await?);
        let parsed = composed.merged();
        for crd in parsed.objects().filter(|it| it.key.is_crd()).map(|it| it.body.as_crd()) {
            kinds.namespaced.insert((crd.group().into(), crd.kind().into()), crd.scope() != "Cluster");
        }
        found.push((unit.config.clone(), composed.assemble(parsed, kinds.clone())));
        for child in &composed.children {
            let mut child = composed.unit_of(child);
            if child.config.spec.is_defined_in_git() {
                Box::pin(self.walk(child, kinds, found)).await?;
                continue;
            }
            let (spec, sight) = (&child.config.spec, Sight::new(self, &unit, Far::OnDemand).await?);
            let repo = Repo {
                url: spec.repo.clone(),
                revision: spec.branch.clone().map_or(Revision::Head, Revision::Branch),
                secret: None,
            };
            let fetch = async {
                let remote = sight.remote(&repo).await?;
                let tip = remote.fetch_once(spec.branch.as_deref()).await?.tip(spec.branch.as_deref());
                Result::<_, Failure>::Ok((tip.ok_or("it has no such branch".to_string())?, remote))
            };
            match fetch.await {
                Ok((tip, remote)) => {
                    child.above.clear();
                    Box::pin(Composer { checkout: Checkout::of(&remote, tip), ..self }.walk(child, kinds, found))
                        .await?;
                }
                Err(failure) => {
                    let stop =
                        Stop::at(&child.origin(), failure.about(format!("cannot fetch {}", git::redact(&repo.url))));
                    let failed = Composed {
                        pieces: vec![Piece::from(stop)],
                        ..Composed::empty(child.clone(), Digest::of_text(""))
                    };
                    found.push((child.config, failed.assemble(failed.merged(), kinds.clone())));
                }
            }
        }
        Ok(())
    }
}
