//! Fills the template for each member, and puts the members into stages.

use super::dialect::Dialect;
use super::generator::{Generator, MOST_MEMBERS, overlay, selector};
use crate::api::{GitSyncSetSpec, GitSyncSpec, Stage};
use crate::model::{Flaw, Json, text};
use crate::plan::check::{check_checks, check_strategy, stage_variables};
use kube::core::SelectorExt;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// A member as it is to be.
#[derive(Clone)]
pub struct Drafted {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub spec: GitSyncSpec,
}

/// What is wrong with a set whatever its generators give.
pub fn check_set(spec: &GitSyncSetSpec) -> Vec<Flaw> {
    let generators = spec.generators.iter().enumerate();
    let mut flaws: Vec<_> =
        generators.filter_map(|(index, it)| Generator::read(it, &format!("spec.generators[{index}]")).err()).collect();
    for (index, stage) in spec.stages.iter().enumerate() {
        let place = format!("spec.stages[{index}]");
        if stage.name.is_empty() || spec.stages[..index].iter().any(|it| it.name == stage.name) {
            flaws.push(Flaw::new(
                format!("{place}.name"),
                "it is empty, or another stage has it",
                "Give each a name of its own.",
            ));
        }
        if stage.max_update.as_ref().is_some_and(|it| it.of(1).is_none()) {
            flaws.push(Flaw::new(
                format!("{place}.maxUpdate"),
                "not a number or a percentage",
                "Write one such as 2 or 25%.",
            ));
        }
        flaws.extend(selector(stage.selector.clone(), &format!("{place}.selector")).err());
        flaws.extend(check_checks(&place, &stage.checks, &stage_variables("", "", 1, &[])));
        let within = |flaw: Flaw| Flaw { field: flaw.field.replacen("spec", &place, 1), ..flaw };
        flaws.extend(check_strategy(&stage.operation_strategy).into_iter().map(within));
    }
    flaws
}

/// The template for one entry of a generator.
pub fn draft(spec: &GitSyncSetSpec, generator: &Generator, values: &Value) -> Result<Value, Flaw> {
    let mut template = spec.template.clone();
    overlay(&mut template, &generator.template);
    Dialect::of(spec).fill(&template, values, "spec.template")
}

fn is_word(text: &str, more: &str) -> bool {
    let ends_well = [text.chars().next(), text.chars().last()].iter().flatten().all(char::is_ascii_alphanumeric);
    text.len() <= 63 && ends_well && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
}

impl Drafted {
    /// `spec` is what the filled template comes to.
    pub fn of(filled: &Value, spec: GitSyncSpec) -> Result<Self, Flaw> {
        let (name, hint) = (filled.name(), "Correct the template, or its generator.");
        if name.split('.').any(|it| it.is_empty() || !is_word(it, "-"))
            || name.len() > 63
            || name != name.to_lowercase()
        {
            let message = format!(
                "{:?} is not a name of at most 63 small letters, digits, dashes and dots",
                text::head(name, 100)
            );
            return Err(Flaw::new("spec.template.metadata.name", message, hint));
        }
        let mut labels = BTreeMap::new();
        for (key, value) in filled.at("metadata.labels").as_object().into_iter().flatten() {
            let is_key = key.splitn(2, '/').all(|it| !it.is_empty() && is_word(it, "-_."));
            match value.as_str().filter(|it| is_key && is_word(it, "-_.")) {
                Some(value) => labels.insert(key.clone(), value.to_string()),
                None => {
                    return Err(Flaw::new(
                        format!("spec.template.metadata.labels.{key}"),
                        format!("for {name}, {value} is no label"),
                        hint,
                    ));
                }
            };
        }
        Ok(Self { name: name.into(), labels, spec })
    }
}

pub fn check_names(members: &[Drafted]) -> Result<(), Flaw> {
    let mut seen = BTreeSet::new();
    match members.iter().find(|it| !seen.insert(&it.name)) {
        _ if members.len() > MOST_MEMBERS => {
            Err(Flaw::new("spec.generators", format!("they give more than {MOST_MEMBERS} members"), "Split the set."))
        }
        Some(twice) => {
            let hint = "Put a value into it that differs between them.";
            Err(Flaw::new("spec.template.metadata.name", format!("two members are named {}", twice.name), hint))
        }
        None => Ok(()),
    }
}

/// Each stage that has members, with their names in order.
pub fn sort_into_stages<'a>(
    spec: &'a GitSyncSetSpec,
    members: &[Drafted],
) -> Result<Vec<(&'a Stage, Vec<String>)>, Flaw> {
    let (mut left, mut stages) = (members.iter().collect::<Vec<_>>(), Vec::new());
    left.sort_by_key(|it| &it.name);
    let branch = |it: &'_ Drafted| (it.spec.repo.clone(), it.spec.branch.clone());
    if let Some([one, other]) = left.array_windows().find(|[one, other]| branch(one) != branch(other)) {
        let message = format!(
            "{} and {} follow different branches, so no commit can go from one to the other",
            one.name, other.name
        );
        return Err(Flaw::new("spec.stages", message, "Give all members one repo and branch, and a path each."));
    }
    for (index, stage) in spec.stages.iter().enumerate() {
        let place = format!("spec.stages[{index}].selector");
        let selector = selector(stage.selector.clone(), &place)?;
        let own: Vec<_> = left.extract_if(.., |it| selector.matches(&it.labels)).map(|it| it.name.clone()).collect();
        // A misspelt label would send each commit straight to the next stage. Argo CD passes over such a step.
        if own.is_empty() && !left.is_empty() && spec.application_set.is_none() {
            let hint = "Correct the selector or the template's labels, or remove the stage.";
            return Err(Flaw::new(place, format!("stage {} has no member", stage.name), hint));
        }
        stages.extend((!own.is_empty()).then_some((stage, own)));
    }
    match left.is_empty() {
        true => Ok(stages),
        false => {
            let message = format!("no stage selects {}", text::list(left.iter().map(|it| &it.name)));
            Err(Flaw::new("spec.stages", message, "Correct the labels, or end with a stage whose selector is {}."))
        }
    }
}
