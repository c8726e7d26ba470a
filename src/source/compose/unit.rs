//! One GitSync of a tree, and what it comes to at one commit.

use crate::api::foreign::Order;
use crate::api::foreign::project::Project;
use crate::model::{CommitId, Digest, Flaw, Key, Object, Objects, Origin, Problem, Rendered};
use crate::source::failure::Failure;
use crate::source::memo::Life;
use crate::source::render::{self, Content, Kinds, Parsed};
use crate::state::Config;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Unit {
    pub config: Arc<Config>,
    /// The Kustomization or Application that it stands for, if that is in this commit.
    pub definition: Option<Arc<Object>>,
    /// The units above it on this branch, from the top.
    pub above: Vec<Arc<Composed>>,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a unit has only a few")]
pub enum Piece {
    Parsed(Parsed),
    Chart(Arc<Ordered>),
}

/// A chart that has yet to be built.
pub struct Ordered {
    pub order: Order,
    /// The object that asks for it.
    pub origin: Origin,
    /// Stands for the order and the files that it names.
    pub basis: Digest,
    pub may_hold_applications: bool,
}

#[derive(Clone)]
pub struct Composed {
    /// With what its releases add to its spec.
    pub unit: Unit,
    /// Stands for all that its objects are made from.
    pub id: Digest,
    /// Stands for its own files alone.
    pub inputs: Digest,
    pub pieces: Vec<Piece>,
    /// Those of its objects that others may refer to.
    pub named: Objects,
    pub children: Vec<Child>,
    pub project: Option<Project>,
    pub life: Life,
    /// Set if its files are those of an earlier commit.
    pub read_at: Option<CommitId>,
}

#[derive(Clone)]
pub struct Child {
    pub config: Arc<Config>,
    pub definition: Arc<Object>,
}

/// What all units of a tree hold that others may refer to, each with its unit.
#[derive(Clone, Default)]
pub struct Catalog {
    pub named: BTreeMap<Key, (Arc<Object>, Arc<Config>)>,
    pub units: Vec<Arc<Config>>,
    /// Whether a unit could not be built, and whether that was for an outage.
    pub has_gap: bool,
    pub outage: Option<String>,
}

/// Why a unit cannot be composed.
pub struct Stop {
    pub problems: Vec<Problem>,
    pub is_outage: bool,
}

impl Stop {
    pub fn at(origin: &Origin, failure: Failure) -> Self {
        let (cause, hint, is_outage) = match failure {
            Failure::Wrong(cause) => (cause, "Correct it in a new commit.", false),
            Failure::Outage(cause) => (cause, "", true),
        };
        let problem = Problem::new(cause, hint);
        let problem = if origin.file.is_empty() { problem } else { problem.in_file(&origin.file, Some(origin.line)) };
        Self { problems: vec![problem], is_outage }
    }

    /// They are the file's, since no such object is among those that are applied.
    pub fn flaws(object: &Object, flaws: Vec<Flaw>) -> Self {
        let problem = |flaw| {
            let Problem { object, field, message, .. } = &object.problem(Flaw::clone(&flaw));
            let message =
                [object, field].into_iter().flatten().chain([message]).cloned().collect::<Vec<_>>().join(": ");
            Problem::new(message, flaw.hint)
        };
        let origin = &object.origin;
        Self {
            problems: flaws.into_iter().map(|it| problem(it).in_file(&origin.file, Some(origin.line))).collect(),
            is_outage: false,
        }
    }
}

impl From<Stop> for Piece {
    fn from(stop: Stop) -> Self {
        Self::Parsed(Parsed::broken(stop.problems, stop.is_outage))
    }
}

impl Unit {
    pub fn top(config: Arc<Config>) -> Self {
        Self { config, definition: None, above: Vec::new() }
    }

    /// Tells it from every other in this process.
    pub fn shelf(&self) -> String {
        format!("{}/{}", self.config.namespace, self.config.name)
    }

    pub fn origin(&self) -> Origin {
        let own = || Origin { file: self.config.path().into(), line: 0, blob: None };
        self.definition.as_ref().map_or_else(own, |it| it.origin.clone())
    }

    pub fn stop(&self, flaws: Vec<Flaw>) -> Stop {
        match &self.definition {
            Some(definition) => Stop::flaws(definition, flaws),
            None => {
                let problem = |flaw: Flaw| Problem {
                    field: Some(flaw.field).filter(|it| !it.is_empty()),
                    ..Problem::new(flaw.message, flaw.hint)
                };
                let path = self.config.path();
                Stop {
                    problems: flaws
                        .into_iter()
                        .map(|it| problem(it).in_file(if path.is_empty() { "." } else { &path }, None))
                        .collect(),
                    is_outage: false,
                }
            }
        }
    }
}

impl Composed {
    pub fn empty(unit: Unit, id: Digest) -> Self {
        Self {
            unit,
            id,
            inputs: id,
            pieces: Vec::new(),
            named: Objects::new(),
            children: Vec::new(),
            project: None,
            life: Life::Lasting,
            read_at: None,
        }
    }

    pub fn parsed(&self) -> impl Iterator<Item = &Parsed> {
        self.pieces.iter().filter_map(|piece| if let Piece::Parsed(parsed) = piece { Some(parsed) } else { None })
    }

    pub fn charts(&self) -> impl Iterator<Item = &Arc<Ordered>> {
        self.pieces.iter().filter_map(|piece| if let Piece::Chart(chart) = piece { Some(chart) } else { None })
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.parsed().flat_map(Parsed::problems)
    }

    pub fn is_outage(&self) -> bool {
        self.parsed().any(|it| it.build.is_outage)
    }

    /// Its charts that are only ordered are not built after that.
    pub fn give_up(&mut self, stop: Stop) {
        self.pieces.retain(|piece| matches!(piece, Piece::Parsed(_)));
        self.pieces.push(stop.into());
    }

    pub fn life(&self) -> Life {
        match () {
            () if self.is_outage() => Life::Passing,
            () if self.problems().next().is_some() => self.life.max(Life::UntilForgotten),
            () => self.life,
        }
    }

    pub fn unit_of(self: &Arc<Self>, child: &Child) -> Unit {
        let above = self.unit.above.iter().chain([self]).cloned().collect();
        Unit { config: child.config.clone(), definition: Some(child.definition.clone()), above }
    }

    /// All that has been built, as one tree.
    pub fn merged(&self) -> Parsed {
        let mut parsed = self.parsed().cloned().fold(Parsed::default(), Parsed::and);
        let mut told = std::collections::BTreeSet::new();
        parsed.build.warnings.retain(|warning| told.insert(warning.clone()));
        // Of an Application's files and sources the last wins.
        if self.unit.config.spec.layout == crate::api::Layout::Argo && self.unit.config.spec.parent.is_some() {
            let objects = render::without_repeats(parsed.objects().cloned().collect());
            parsed.contents.retain(|(_, content)| content.objects().is_empty());
            parsed.contents.push((Arc::default(), Arc::new(Content::Objects(objects))));
        }
        parsed
    }

    pub fn assemble(&self, parsed: Parsed, kinds: Kinds) -> Rendered {
        let mut rendered = Rendered { is_patchable: false, ..parsed.assemble(kinds) };
        if let Some(project) = &self.project {
            let written = rendered.objects.values().filter(|it| it.role != crate::model::Role::Child);
            let converted = rendered.ignored.values().filter(|(_, why)| *why == crate::api::foreign::CONVERTED);
            let refused = written
                .chain(converted.map(|(object, _)| object))
                .filter_map(|it| Some((it, project.objection(&it.key)?)));
            rendered.problems.extend(refused.flat_map(|(object, flaw)| Stop::flaws(object, vec![flaw]).problems));
        }
        let chain = self.unit.config.chain();
        rendered.problems.iter_mut().for_each(|problem| problem.chain = problem.chain.take().or(chain.clone()));
        rendered
    }
}
