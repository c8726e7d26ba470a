//! Runs the tools for a unit's own files. The result is shared for as long as those files are the same.

use super::jobs::{Job, Loose};
use super::mentions::mentions;
use super::overlay::{Mounts, Overlay};
use super::sight::Sight;
use super::unit::Stop;
use crate::api::foreign::{Definition, Order, PostBuild};
use crate::model::{Digest, Files};
use crate::source::failure::Failure;
use crate::source::git;
use crate::source::memo::{Life, Memo};
use crate::source::render::{Content, Inputs, Parsed, Programs, Renderer, Tools, Variables, digest_of};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Children that are at different commits each need their parent as it was there.
static BUILDS: Memo<Arc<Vec<Built>>> = Memo::keeping(4);

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a unit has only a few")]
pub enum Built {
    Parsed(Parsed),
    Chart(Box<Order>),
}

/// What can be said of a unit's files without a tool.
pub struct Survey {
    pub id: Digest,
    /// Whether what they build may be a chart, or name one.
    pub may_hold_charts: bool,
    pub may_hold_applications: bool,
    has_inflations: bool,
}

/// A job with its files' content.
enum Loaded {
    Kustomize(Box<Inputs>, BTreeMap<Arc<str>, Vec<u8>>),
    Files(Parsed, Programs),
    Done(Built),
}

impl Sight<'_> {
    fn jobs(&self, tree: &Overlay, definition: &Definition) -> git::Result<Vec<Job>> {
        definition.parts.iter().map(|part| Job::find(tree, part, self.config())).collect()
    }

    pub async fn survey(&self, definition: &Definition) -> git::Result<Survey> {
        let mounts = Mounts::new();
        let read = self.composer.checkout.read(&mounts, |tree| {
            let (jobs, mut files, mut others) = (self.jobs(tree, definition)?, Files::new(), Vec::new());
            for job in &jobs {
                files.extend(job.files().into_iter().flatten().map(|(name, id)| (name.clone(), *id)));
                others.push(match job {
                    Job::Chart(order) => json!(order),
                    Job::Flawed(flaws) => flaws.iter().map(|it| json!([it.field, it.message])).collect(),
                    Job::Files(loose) => json!([loose.listing.submodules, loose.listing.targets, loose.programs]),
                    Job::Kustomize(inputs) => json!(inputs.problem),
                });
            }
            let (mentioned, has_chart) = (mentions(tree, &files)?, jobs.iter().any(|job| matches!(job, Job::Chart(_))));
            Ok(Survey {
                id: Digest::of(&json!([digest_of(&files), others])),
                may_hold_charts: mentioned.chart || has_chart,
                may_hold_applications: mentioned.argo || has_chart,
                has_inflations: jobs.iter().any(|job| matches!(job, Job::Kustomize(it) if !it.inflations.is_empty())),
            })
        });
        let (survey, wanted) = read.await?;
        Ok(match wanted.0.is_empty() {
            true => survey,
            false => Survey { id: Digest::of(&json!([survey.id, wanted.digest()])), may_hold_charts: true, ..survey },
        })
    }

    pub async fn variables(&self, post_build: &PostBuild) -> Result<Option<Variables>, Failure> {
        let mut variables = Variables::default();
        for reference in &post_build.from {
            let entries = self.entries(reference).await?;
            variables.are_incomplete |= entries.is_none() && self.composer.destination.is_none();
            for (name, value) in entries.into_iter().flatten() {
                variables.secret.extend((reference.key.kind() == "Secret").then(|| name.clone()));
                variables.values.insert(name, value);
            }
        }
        variables.secret.extend(post_build.inline.keys().filter(|_| self.is_secretly_defined()).cloned());
        variables.values.extend(post_build.inline.clone());
        variables.values.values_mut().for_each(|value| value.retain(|it| it != '\n'));
        Ok((post_build.is_always || variables.are_incomplete || !variables.values.is_empty()).then_some(variables))
    }

    fn load(&self, tree: &Overlay, job: Job) -> git::Result<Loaded> {
        Ok(match job {
            Job::Kustomize(mut inputs) => {
                let contents = inputs.read(tree)?;
                Loaded::Kustomize(inputs, contents)
            }
            Job::Files(loose) => {
                let (Loose { listing, root, programs, files }, namespace) = (*loose, self.config().target_namespace());
                let mut renderer =
                    root.map_or_else(|| Renderer::for_folders(namespace), |root| Renderer::new(&root, namespace));
                renderer.is_lenient = self.config().spec.layout == crate::api::Layout::Argo;
                let mut parsed = renderer.parse(listing, tree)?;
                parsed.listing.files = files;
                Loaded::Files(parsed, programs)
            }
            Job::Chart(order) => {
                Loaded::Done(Built::Chart(Order { has_secret_values: self.is_secretly_defined(), ..*order }.into()))
            }
            Job::Flawed(flaws) => Loaded::Done(Built::Parsed(Parsed::broken(self.unit.stop(flaws).problems, false))),
        })
    }

    async fn run(&self, definition: &Definition, tools: &mut Tools) -> Result<Vec<Built>, Failure> {
        let loaded =
            self.read(|tree| self.jobs(tree, definition)?.into_iter().map(|job| self.load(tree, job)).collect());
        let (loaded, namespace, mut built): (Vec<_>, _, _) =
            (loaded.await?, self.config().target_namespace(), Vec::new());
        tools.age_keys = self.age_keys().await?;
        for job in loaded {
            built.push(match job {
                Loaded::Done(done) => done,
                Loaded::Kustomize(inputs, contents) => {
                    Built::Parsed(inputs.build(None, contents, tools, namespace).await)
                }
                Loaded::Files(mut parsed, programs) => {
                    Renderer::for_folders(namespace).decrypt(&mut parsed, tools).await;
                    for (file, content) in parsed.contents.iter_mut().filter(|(_, it)| matches!(**it, Content::Program))
                    {
                        (*content, parsed.is_built) = (Arc::new(programs.evaluate(file, namespace).await), true);
                    }
                    Built::Parsed(parsed)
                }
            });
        }
        built.extend(Parsed::of_warnings(std::mem::take(&mut self.warnings.lock())).map(Built::Parsed));
        Ok(built)
    }

    /// Also gives a digest of all that went into it.
    pub async fn build(&self, definition: &Definition, survey: &Survey) -> Result<(Arc<Vec<Built>>, Digest), Stop> {
        let failed = |failure| Stop::at(&self.unit.origin(), failure);
        let mut tools = Tools { common_metadata: definition.common_metadata.clone(), ..Tools::default() };
        if let Some(post_build) = &definition.post_build {
            tools.variables = self.variables(post_build).await.map_err(failed)?;
        }
        let config = self.config();
        let id = Digest::of(&json!([survey.id, tools.variables, tools.common_metadata, config.target_namespace()]));
        let key = Digest::of(&json!([
            id,
            config.spec.repo,
            config.account(),
            config.spec.decryption,
            self.unit.origin().file
        ]));
        if survey.has_inflations {
            tools.library = self.library(&config.spec.helm.secret_refs, "", true).await.map_err(failed)?;
            // What such a chart makes at random is kept for this GitSync alone.
            if let Some(keeping) = self.composer.keeping {
                keeping.equip(&mut tools, false).await.map_err(|error| failed(error.into()))?;
                return Ok((Arc::new(self.run(definition, &mut tools).await.map_err(failed)?), id));
            }
        }
        let make = async {
            let built = self.run(definition, &mut tools).await?;
            let life = |it: &Built| match it {
                Built::Parsed(parsed) if parsed.build.is_outage => Life::Passing,
                Built::Parsed(parsed) if parsed.problems().next().is_some() => Life::UntilForgotten,
                _ => Life::Lasting,
            };
            let life = built.iter().map(life).max().unwrap_or_default();
            Ok((Arc::new(built), life))
        };
        Ok((BUILDS.get(&self.unit.shelf(), key, make).await.map_err(failed)?, id))
    }
}
