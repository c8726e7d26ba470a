//! Hooks, in Argo CD's and Helm's spellings.

use crate::support::manifests::*;
use crate::support::{Json, World, until};
use serde_json::{Value, json};

pub fn job(name: &str, annotations: &str, script: &str) -> String {
    let container =
        format!("        - name: main\n          image: {V2}\n          command: {}\n", json!(["sh", "-ec", script]));
    let spec = "spec:\n  backoffLimit: 0\n  template:\n    spec:\n      restartPolicy: Never\n      containers:\n";
    format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {{{name}, annotations: {{{annotations}}}}}\n{spec}{container}{WITH_JOURNAL}"
    )
}

pub fn noting(name: &str, annotations: &str, text: &str) -> String {
    job(
        name,
        annotations,
        &format!(
            "echo {text} | tee -a /journal/log; while [ -e /journal/hold ]; do sleep 0.1; done; [ ! -e /journal/fail-{text} ]"
        ),
    )
}

#[test]
fn hooks_run_in_their_phases_once_for_each_commit_that_changes_something() {
    let world = World::with_db(1, &[]);
    let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: migrator, annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-weight: '-5', helm.sh/hook-delete-policy: hook-succeeded}}\n";
    let hooks = [
        noting(
            "name: post",
            "argocd.argoproj.io/hook: PostSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded",
            "post",
        ),
        noting("generateName: during-", "argocd.argoproj.io/hook: Sync", "during"),
        noting("name: pre", "helm.sh/hook: 'pre-install,pre-upgrade'", "pre") + "      serviceAccountName: migrator\n",
        noting("name: test", "helm.sh/hook: test", "test"),
        noting("name: skipped", "argocd.argoproj.io/hook: Skip", "skipped"),
        account.into(),
    ];
    let first = world.commit("Hooks", &[("hooks.yaml", &hooks.join("---\n")), ("op.yaml", &note("op", "op"))]);
    world.commit("Nothing", &[("README.md", "Hello")]);
    world.push("Only a hook", &[("hooks.yaml", &hooks.join("---\n").replace("echo post", "echo after"))]);
    world.sync().ok();
    world.sync().ok();
    assert_eq!(world.journal(), ["pre", "during", "op", "post", "pre", "during", "after"]);
    let jobs = Value::from(world.list("jobs"));
    let names = jobs.each("", "metadata.name");
    assert!(
        names.len() == 3
            && names[2] == "pre"
            && names.iter().any(|name| name.starts_with(&format!("during-{}-sync-", &first[..7]))),
        "{names:?}"
    );
    assert!(world.get("serviceaccounts", "migrator").is_null());
    world.ask("show", &[&first]).ok().says("pre | pre");
    world.push("Typo", &[("hooks.yaml", &noting("name: a", "argocd.argoproj.io/hook: Presync", "a"))]);
    world.sync().exits(1).says("Did you mean PreSync?");
}

#[test]
fn a_failed_hook_holds_the_commit_and_a_crash_repeats_none() {
    let world = World::with_db(0, &[]);
    let migrate =
        noting("name: migrate", "lockstep.dev/hook: PreSync, lockstep.dev/hook-delete-policy: HookFailed", "migrate");
    world.flag("fail-migrate", true);
    world.push(
        "One",
        &[
            ("migrate.yaml", &migrate),
            ("alarm.yaml", &noting("generateName: alarm-", "lockstep.dev/hook: SyncFail", "alarm")),
            ("a.yaml", &config("a", 1)),
        ],
    );
    world.sync().exits(1).says("migrate | migrate");
    world.sync().exits(1);
    assert_eq!((world.journal(), world.value("a")), (vec!["migrate".into(), "alarm".into()], String::new()));
    assert!(world.get("jobs", "migrate").is_null());

    world.flag("fail-migrate", false);
    world.flag("hold", true);
    world.ask("retry", &[]).ok();
    let daemon = world.daemon();
    until("the hook", || world.journal().len() == 3);
    drop(daemon);
    world.flag("hold", false);
    world.sync().ok();
    world.flag("fail-migrate", true);
    world.push("Two", &[("a.yaml", &config("a", 2))]);
    world.sync().exits(1);
    world.ask("skip", &[]).ok();
    world.sync().ok();
    assert_eq!(
        (world.journal().join(" "), world.value("a")),
        ("migrate alarm migrate migrate alarm".into(), "2".into())
    );
}
