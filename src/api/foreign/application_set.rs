//! Argo CD's ApplicationSet. Its generators and its template are read by the set that it becomes.

use super::fields::Fields;
use crate::api::{ApplicationSet, GitSyncSetSpec, Stage};
use crate::model::{Flaw, View};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

pub fn read(set: &Value) -> Result<GitSyncSetSpec, Vec<Flaw>> {
    let mut fields = Fields::of("spec", &set["spec"]);
    // A member that goes always leaves its objects, and no person's edit of a member is kept.
    fields.pass_over(
        "syncPolicy.preserveResourcesOnDeletion strategy.deletionOrder applyNestedSelectors preservedFields",
    );
    fields.expect("syncPolicy.applicationsSync", "sync");
    fields.expect("strategy.type", "AllAtOnce");
    let options: Vec<String> = fields.take("goTemplateOptions");
    let is_rolling = set["spec"]["strategy"]["type"] == "RollingSync";
    fields.expect("strategy.type", "RollingSync");
    let mut stages = fields.each("strategy.rollingSync.steps", |it| Stage {
        selector: LabelSelector { match_expressions: it.take("matchExpressions"), match_labels: None },
        max_update: it.take("maxUpdate"),
        ..Stage::default()
    });
    (1..).zip(&mut stages).for_each(|(number, stage)| stage.name = format!("step-{number}"));
    stages.retain(|_| is_rolling);
    let spec = GitSyncSetSpec {
        generators: fields.take("generators"),
        template: fields.value("template"),
        stages,
        service_account_name: None,
        application_set: Some(ApplicationSet {
            namespace: set.meta().namespace().into(),
            go_template: fields.flag("goTemplate"),
            missing_key_is_error: options.iter().any(|it| it == "missingkey=error"),
            template_patch: fields.text("templatePatch"),
            heritage: Value::Null,
        }),
    };
    Some(fields.finish()).filter(|it| !it.is_empty()).map_or(Ok(spec), Err)
}
