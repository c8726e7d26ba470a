//! Finds a child's definition at a commit, by composing the units above it.

use super::Composer;
use super::checkout::Checkout;
use super::definitions::essence;
use super::overlay::Mounts;
use super::sight::Far;
use super::unit::{Catalog, Composed, Piece, Unit};
use crate::api::Parent;
use crate::api::foreign::{application, helm_release, kustomization};
use crate::model::{Digest, Files, Json, Problem, text};
use crate::source::git;
use crate::source::memo::{Life, Memo};
use crate::source::render::Parsed;
use crate::source::render::Tree;
use crate::state::Config;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use std::sync::Arc;

static COMPOSED: Memo<Arc<Composed>> = Memo::keeping(4);
static EXPANDED: Memo<Arc<Composed>> = Memo::keeping(4);
static CATALOGS: Memo<Arc<Catalog>> = Memo::keeping(24);

/// How far back a definition is looked for while a unit above cannot be built.
const EARLIER_COMMITS: usize = 50;

enum Search {
    Found(Unit),
    /// With the units above that there are.
    Absent(Vec<Arc<Composed>>),
    /// This unit would hold it.
    Hidden(Arc<Composed>),
}

fn cascades(definition: &Value) -> bool {
    match definition.kind() {
        "Application" => application::read(definition).cascades,
        "HelmRelease" => helm_release::as_child(definition).cascades,
        _ => kustomization::read(definition, None).cascades,
    }
}

/// A child with no objects. Its last definition says whether those that it had are deleted.
fn gone(config: &Config, last: Option<&Value>) -> Composed {
    let mut config = config.clone();
    (config.spec.prune, config.spec.manual, config.spec.depends_on) =
        (Some(last.is_some_and(cascades)), false, Vec::new());
    Composed::empty(Unit::top(Arc::new(config)), Digest::of_text("removed"))
}

/// The highest GitSync of a child's branch, and the names of those between.
fn top_of(config: &Config) -> Option<(Arc<Config>, &[String])> {
    let parent = config.spec.parent.as_ref()?;
    let (name, between) = parent.names.get(parent.top.as_ref()?.depth..)?.split_first()?;
    Some((Arc::new(Config { name: name.clone(), spec: config.spec.top()?, ..config.clone() }), between))
}

impl<'a> Composer<'a> {
    fn blind(self) -> Self {
        Self { keeping: None, ..self }
    }

    /// A unit as others read it.
    async fn shared(self, unit: Unit) -> git::Result<Arc<Composed>> {
        let make = async {
            let composed = self.blind().compose(&unit, Far::OnDemand).await?;
            let life = composed.life();
            Ok((Arc::new(composed), life))
        };
        COMPOSED.get(&unit.shelf(), Digest::of(&json!([self.checkout.id(), unit.config.spec])), make).await
    }

    async fn shared_expansion(self, composed: &Arc<Composed>) -> git::Result<Arc<Composed>> {
        let make = async {
            let expanded = self.blind().expand(Composed::clone(composed)).await?;
            let life = expanded.life();
            git::Result::Ok((Arc::new(expanded), life))
        };
        let expanded = EXPANDED
            .get(&composed.unit.shelf(), Digest::of(&json!([composed.id, composed.unit.config.spec])), make)
            .await?;
        // It may be of another commit, at which the units above were others.
        Ok(Arc::new(Composed { unit: composed.unit.clone(), ..Composed::clone(&expanded) }))
    }

    async fn search(self, config: &Arc<Config>) -> git::Result<Search> {
        let Some((top, between)) = top_of(config) else { return Ok(Search::Found(Unit::top(config.clone()))) };
        let (mut unit, names) = (Unit::top(top), between.iter().chain([&config.name]));
        for name in names {
            let mut above = self.shared(unit).await?;
            let find = |above: &Arc<Composed>| {
                above.children.iter().find(|it| it.config.name == *name).map(|it| above.unit_of(it))
            };
            if find(&above).is_none() && above.charts().next().is_some() {
                above = self.shared_expansion(&above).await?;
            }
            unit = match find(&above).filter(|it| it.config.spec.is_defined_in_git()) {
                Some(unit) => unit,
                None if above.is_outage() => return Err(git::Error::Away(text::list(above.problems()))),
                None if above.problems().next().is_some() => return Ok(Search::Hidden(above)),
                None => return Ok(Search::Absent(above.unit.above.iter().chain([&above]).cloned().collect())),
            };
        }
        Ok(Search::Found(unit))
    }

    /// Whether the commit is from before the one that brought the child.
    async fn predates(self, config: &Config) -> git::Result<bool> {
        let (Checkout::Git { remote, commit, .. }, Some(since)) = (self.checkout, config.since()) else {
            return Ok(false);
        };
        remote.read(|history| Ok(commit != since && history.has(since) && history.contains(since, commit)?)).await
    }

    /// The latest earlier commit whose search `is_it`, with that search.
    async fn look_back(self, config: &Arc<Config>, is_it: fn(&Search) -> bool) -> git::Result<Option<(Self, Search)>> {
        let mut earlier = self.blind();
        for _ in 0..EARLIER_COMMITS {
            let Some(checkout) = earlier.checkout.earlier().await? else { break };
            earlier.checkout = checkout;
            let search = Box::pin(earlier.search(config)).await?;
            if is_it(&search) {
                return Ok(Some((earlier, search)));
            }
        }
        Ok(None)
    }

    /// A child that Git no longer defines goes on as it last was, until its parent prunes it.
    async fn compose_absent(self, config: &Arc<Config>, above: Vec<Arc<Composed>>) -> git::Result<Composed> {
        let is_removed = config.spec.parent.as_ref().is_some_and(|it| it.removed);
        if !is_removed && self.predates(config).await? {
            return Ok(gone(config, None));
        }
        // Its own spec has the parent's latest word, which may be that of a later commit.
        let Some((earlier, Search::Found(last))) = self.look_back(config, |it| matches!(it, Search::Found(_))).await?
        else {
            return match is_removed {
                true => Ok(gone(config, config.spec.parent.as_ref().map(|it| &it.definition))),
                false => self.compose(&Unit { config: config.clone(), definition: None, above }, Far::OnDemand).await,
            };
        };
        if is_removed {
            return Ok(gone(config, last.definition.as_deref().map(essence).as_ref()));
        }
        let (path, mounts) = (last.config.path(), Mounts::new());
        let (has_folder, _) = self.checkout.read(&mounts, |tree| Ok(!tree.list(&path)?.files.is_empty())).await?;
        match (has_folder, earlier.checkout) {
            (false, Checkout::Git { commit, .. }) => {
                Ok(Composed { read_at: Some(commit), ..earlier.compose(&last, Far::OnDemand).await? })
            }
            _ => self.compose(&last, Far::OnDemand).await,
        }
    }

    /// A GitSync as this commit defines it.
    pub async fn compose_git_sync(self, config: &Arc<Config>) -> git::Result<Composed> {
        // What was held back until its removal is never applied.
        let is_over =
            |it: &&Parent| it.removed && (it.top.is_none() || (config.spec.manual && !cascades(&it.definition)));
        if let Some(parent) = config.spec.parent.as_ref().filter(is_over) {
            return Ok(gone(config, Some(&parent.definition)));
        }
        let broken = match Box::pin(self.search(config)).await? {
            Search::Found(unit) => return self.compose(&unit, Far::OnDemand).await,
            Search::Absent(above) => return Box::pin(self.compose_absent(config, above)).await,
            Search::Hidden(broken) => broken,
        };
        // A fault above is none of the child's, unless the commit changes the child too: that change may need the other.
        let search = self.look_back(config, |it| !matches!(it, Search::Hidden(_))).await?;
        let mut now = match search {
            Some((earlier, Search::Found(unit))) => {
                let now = self.compose(&unit, Far::OnDemand).await?;
                if now.inputs == earlier.compose(&unit, Far::OnDemand).await?.inputs {
                    return Ok(now);
                }
                now
            }
            _ => Composed::empty(Unit::top(config.clone()), broken.id),
        };
        let chain = broken.unit.config.chain().unwrap_or(broken.unit.config.name.as_str().into());
        let problems = broken.problems().map(|it| Problem { chain: Some(chain.clone()), ..it.clone() }).collect();
        let listing = now.merged().listing;
        (now.id, now.children) = (Digest::of(&json!([now.id, broken.id])), Vec::new());
        now.pieces = vec![Piece::Parsed(Parsed { listing, ..Parsed::broken(problems, false) })];
        Ok(now)
    }

    /// The children that the GitSync's whole tree has in this commit, and whether that is surely all.
    pub async fn units(self, config: &Arc<Config>) -> git::Result<(Vec<Arc<Config>>, bool)> {
        let catalog = self.catalog(&top_of(config).map_or(config.clone(), |(top, _)| top)).await?;
        Ok((catalog.units.clone(), !catalog.has_gap))
    }

    /// The files of the units above a child.
    pub async fn files_above(self, config: &Arc<Config>) -> git::Result<Files> {
        let above = match self.search(config).await? {
            Search::Found(Unit { above, .. }) | Search::Absent(above) => above,
            Search::Hidden(broken) => broken.unit.above.iter().chain([&broken]).cloned().collect(),
        };
        Ok(above.iter().flat_map(|it| it.parsed()).flat_map(|it| it.listing.files.clone()).collect())
    }

    /// A unit may need what a later one holds, so those that lack something are tried again until no more comes.
    pub(super) fn catalog(self, top: &Arc<Config>) -> BoxFuture<'a, git::Result<Arc<Catalog>>> {
        let top = Unit::top(Arc::new(Config { spec: top.spec.as_top(), ..Config::clone(top) }));
        let (shelf, key) = (top.shelf(), Digest::of(&json!([self.checkout.id(), top.config.spec])));
        let make = async move {
            let (mut catalog, mut waiting, mut is_last_round, mut life) =
                (Catalog::default(), vec![top], false, Life::Lasting);
            while !waiting.is_empty() {
                let mut has_news = false;
                for unit in std::mem::take(&mut waiting) {
                    let far = Far::SoFar { catalog: &catalog, is_last_round };
                    let mut composed = self.blind().compose(&unit, far).await?;
                    if composed.is_outage() && !is_last_round {
                        waiting.push(unit);
                        continue;
                    }
                    composed.pieces.retain(|piece| !matches!(piece, Piece::Chart(it) if !it.may_hold_applications));
                    if composed.charts().next().is_some() {
                        composed = self.blind().expand_within(composed, far).await?;
                    }
                    let composed = Arc::new(composed);
                    (has_news, is_last_round, life) = (true, false, life.max(composed.life()));
                    catalog.units.extend(composed.children.iter().map(|it| it.config.clone()));
                    catalog.has_gap |= composed.problems().next().is_some();
                    catalog.outage = catalog.outage.or(composed.is_outage().then(|| text::list(composed.problems())));
                    catalog.named.extend(
                        composed.named.iter().map(|(key, it)| (key.clone(), (it.clone(), unit.config.clone()))),
                    );
                    let children = composed.children.iter().filter(|it| it.config.spec.is_defined_in_git());
                    waiting.extend(children.map(|it| composed.unit_of(it)));
                }
                is_last_round = !has_news;
            }
            Ok((Arc::new(catalog), life))
        };
        Box::pin(async move { CATALOGS.get(&shelf, key, make).await })
    }
}
