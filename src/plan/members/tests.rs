use super::*;
use crate::api::{GitSyncSetSpec, GitSyncSpec};
use crate::model::template::Missing;
use serde_json::{Value, json};

const GO: Dialect = Dialect::Go(Missing::Error);

fn fault(generator: Value) -> String {
    Generator::read(&generator, "g")
        .err()
        .map(|it| format!("{}: {} {}", it.field, it.message, it.hint))
        .unwrap_or_default()
}

#[test]
fn a_bad_generator_is_named() {
    assert_eq!(fault(json!({"lst": {}})), "g: lockstep has no generator lst Did you mean list?");
    assert!(fault(json!({"list": {"element": [1]}})).starts_with("g.list.element: lockstep does not support"));
    assert!(fault(json!({"git": {"repoURL": "a"}})).starts_with("g.git: it needs either"));
    assert!(fault(json!({"git": {"repoURL": "a", "files": [{"path": "[a"}]}})).starts_with("g.git.files[0].path"));
    assert!(fault(json!({"matrix": {"generators": [{}]}})).starts_with("g.matrix.generators"));
    let selector = json!({"matchExpressions": [{"key": "a", "operator": "Is"}]});
    assert!(fault(json!({"clusters": {"selector": selector}})).starts_with("g.clusters.selector"));
    assert!(
        fault(json!({"clusters": {"selector": {"matchLabel": {"a": "b"}}}}))
            .starts_with("g.clusters.selector.matchLabel")
    );
    assert_eq!(fault(json!({"clusters": {}})), "");
}

#[test]
fn both_dialects_name_a_path() {
    let fill =
        |dialect: Dialect, text| dialect.fill_text(text, &dialect.of_path("", "apps/My_App", Some("a.json"))).unwrap();
    let flat =
        fill(Dialect::Flat, "{{path}} {{ path.basenameNormalized }} {{path[0]}} {{path.filename}} {{ .Release.Name }}");
    assert_eq!(flat, "apps/My_App my-app apps a.json {{ .Release.Name }}");
    assert_eq!(
        fill(GO, "{{.path.path}} {{.path.basenameNormalized}} {{index .path.segments 0}}"),
        "apps/My_App my-app apps"
    );
}

#[test]
fn a_merge_overrides_by_key_and_a_matrix_prefers_its_first() {
    let lists = vec![
        vec![json!({"a": "1", "v": {"x": 1}}), json!({"a": "2"})],
        vec![json!({"a": "1", "v": {"y": 2}}), json!({"a": "3"})],
    ];
    assert_eq!(merge(lists, &["a".into()], "g"), Ok(vec![json!({"a": "1", "v": {"x": 1, "y": 2}}), json!({"a": "2"})]));
    assert!(merge(vec![vec![json!({"a": 1}); 2]], &["a".into()], "g").is_err());
    assert_eq!(combine(&json!({"a": "1"}), json!({"a": "2", "b": "3"}), GO, "g"), Ok(json!({"a": "1", "b": "3"})));
    assert!(combine(&json!({"a": "1"}), json!({"a": "2"}), Dialect::Flat, "g").is_err());
}

#[test]
fn each_member_is_in_the_first_stage_that_selects_it_and_no_stage_is_empty() {
    let member = |env: &str| {
        Drafted::of(&json!({"metadata": {"name": env, "labels": {"env": env}}}), GitSyncSpec::default()).unwrap()
    };
    let sort = |selectors: &[Value]| {
        let stages: Vec<_> = selectors.iter().map(|it| json!({"name": "s", "selector": {"matchLabels": it}})).collect();
        let spec: GitSyncSetSpec =
            serde_json::from_value(json!({"generators": [], "template": {}, "stages": stages})).unwrap();
        let sorted = sort_into_stages(&spec, &["us", "test", "eu"].map(member));
        sorted.map(|all| all.into_iter().map(|(_, names)| names.join(" ")).collect::<Vec<_>>()).map_err(|it| it.message)
    };
    assert_eq!(sort(&[json!({"env": "test"}), json!({})]), Ok(vec!["test".into(), "eu us".into()]));
    assert_eq!(sort(&[json!({"env": "tset"}), json!({})]), Err("stage s has no member".into()));
    assert_eq!(sort(&[json!({"env": "test"})]), Err("no stage selects eu, us".into()));
    assert!(Drafted::of(&json!({"metadata": {"name": "a-<no value>"}}), GitSyncSpec::default()).is_err());
}
