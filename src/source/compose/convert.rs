//! Takes definitions, releases and sources out of what a unit has built, and puts what they stand for in their place.

use super::definitions::essence;
use super::left_out;
use super::sight::Sight;
use super::unit::{Composed, Piece, Stop};
use crate::api::foreign::{self, Definition, Meaning, Order};
use crate::model::{Digest, Flaw, Object, Origin, is_within};
use crate::source::render::{Content, Parsed};
use crate::state::Config;
use serde_json::json;
use std::sync::Arc;

/// What a conversion has taken out.
#[derive(Default)]
pub struct Found {
    pub definitions: Vec<(Arc<Object>, Definition)>,
    pub releases: Vec<Arc<Object>>,
    sets: Vec<Arc<Object>>,
    /// The definition that stands for the unit itself.
    pub itself: Option<Arc<Object>>,
}

fn may_be_named(object: &Object, meaning: Meaning) -> bool {
    matches!(meaning, Meaning::Source | Meaning::Release)
        || foreign::helm_release::is_remote(&object.body)
        || object.key.is("", "ConfigMap")
        || object.key.is("", "Secret")
}

impl Sight<'_> {
    /// Has the unit's own objects be found from now on.
    pub fn learn(&self, parsed: &Parsed) {
        let layout = self.config().spec.layout;
        let named = parsed.objects().filter(|it| may_be_named(it, foreign::meaning(layout, it)));
        self.own.lock().extend(named.map(|it| (it.key.clone(), it.clone())));
    }

    pub async fn take_out(&self, parsed: &mut Parsed, found: &mut Found) -> Result<(), Stop> {
        let layout = self.config().spec.layout;
        let mut refused = Vec::new();
        // A definition or a release that is to be left alone still says which objects that is.
        let meaning = |it: &Object| match foreign::meaning(layout, it) {
            Meaning::Unsupported | Meaning::LeftOut(_) if it.ignored.is_some() => Meaning::Ordinary,
            meaning => meaning,
        };
        for (_, content) in
            parsed.contents.iter_mut().filter(|(_, it)| it.objects().iter().any(|it| meaning(it) != Meaning::Ordinary))
        {
            let mut objects = content.objects().to_vec();
            for object in &mut objects {
                let why = match meaning(object) {
                    Meaning::Ordinary => continue,
                    Meaning::LeftOut(why) => why,
                    Meaning::Source => foreign::CONVERTED,
                    Meaning::Unsupported => {
                        let hint = "Check its spelling. Write out what it stands for, or annotate it lockstep.dev/reconcile: disabled.";
                        refused.extend(
                            Stop::flaws(object, vec![Flaw::new("kind", "lockstep does not run this kind", hint)])
                                .problems,
                        );
                        continue;
                    }
                    Meaning::Release => {
                        found.releases.push(object.clone());
                        foreign::CONVERTED
                    }
                    Meaning::Set => {
                        found.sets.push(object.clone());
                        foreign::CONVERTED
                    }
                    Meaning::Child => {
                        let definition = self
                            .read_definition(&essence(object), false)
                            .await
                            .map_err(|it| Stop::at(&object.origin, it))?;
                        match self.is_itself(object, &definition) {
                            true => found.itself = Some(object.clone()),
                            false => found.definitions.push((object.clone(), definition)),
                        }
                        foreign::CONVERTED
                    }
                };
                *object = left_out(object, why);
            }
            *content = Arc::new(Content::Objects(objects));
        }
        if refused.is_empty() { Ok(()) } else { Err(Stop { problems: refused, is_outage: false }) }
    }

    /// Returns the files and folders that the chart reads.
    pub async fn add_chart(&self, composed: &mut Composed, order: Order, origin: Origin) -> Result<Vec<String>, Stop> {
        if foreign::installs_tool(self.config().spec.layout, order.chart.name()) {
            let warning = format!("release {} is left out: {}", order.id(), foreign::INSTALLATION);
            composed.pieces.extend(Parsed::of_warnings(vec![warning]).map(Piece::Parsed));
            return Ok(Vec::new());
        }
        if composed.charts().any(|it| it.order.id() == order.id() && it.order.wave.is_some()) {
            return Err(Stop::at(&origin, format!("another chart here has the release {} too", order.id()).into()));
        }
        let (ordered, named) = self.place(order, origin.clone()).await.map_err(|it| Stop::at(&origin, it))?;
        composed.id = Digest::of(&json!([composed.id, ordered.basis]));
        composed.pieces.push(Piece::Chart(Arc::new(ordered)));
        Ok(named.into_iter().collect())
    }

    pub async fn add_children(&self, composed: &mut Composed, found: &mut Found) -> Result<(), Stop> {
        let (children, mut objects): (Vec<_>, Vec<_>) =
            self.children(std::mem::take(&mut found.definitions)).await?.into_iter().unzip();
        for set in std::mem::take(&mut found.sets) {
            objects.push(Box::pin(self.set_of(&set)).await?);
        }
        if !objects.is_empty() {
            composed.id =
                Digest::of(&json!([composed.id, objects.iter().map(|it| (it.digest, it.ignored)).collect::<Vec<_>>()]));
            composed.pieces.push(Piece::Parsed(Parsed::of_objects(objects.into_iter().map(Arc::new).collect())));
        }
        composed.children.extend(children.into_iter().filter(|it| it.definition.ignored.is_none()));
        Ok(())
    }

    pub async fn add_releases(&self, composed: &mut Composed, found: &Found) -> Result<(), Stop> {
        let (mut spec, mut read) = (composed.unit.config.spec.clone(), Vec::new());
        for release in &found.releases {
            let mut order = self.order(release, &found.releases, &mut spec).await?;
            order.is_suspended |= release.ignored.is_some();
            order.is_never_pruned = release.is_never_pruned();
            read.extend(self.add_chart(composed, order, release.origin.clone()).await?);
        }
        spec.depends_on.retain(|it| it.name != self.config().name);
        composed.unit.config = Arc::new(Config { spec, ..Config::clone(&composed.unit.config) });
        // A chart's folder and values may lie among plain manifests, and are none.
        let is_input = |file: &str| {
            found.releases.iter().all(|it| *it.origin.file != *file) && read.iter().any(|it| is_within(file, it))
        };
        for piece in composed.pieces.iter_mut().filter(|_| !read.is_empty()) {
            if let Piece::Parsed(parsed) = piece {
                parsed.contents.retain(|(file, _)| !is_input(file) || !parsed.listing.files.contains_key(file));
            }
        }
        Ok(())
    }
}
