//! One contract for every forge: against a real Gitea, and against stand-ins for GitHub and GitLab.

use crate::support::forge::{Forge, Style, WEBHOOK_SECRET};
use crate::support::gitea::Gitea;
use crate::support::manifests::*;
use crate::support::stand_in::StandIn;
use crate::support::{Daemon, Json, World, until};
use serde_json::json;

const PLAN: &str = "lockstep/app";
const SYNC: &str = "lockstep/app/sync";

struct Review<'a> {
    world: &'a World,
    forge: &'a dyn Forge,
}

impl Review<'_> {
    /// Syncs `app/` as it is in the work tree, and starts a daemon with these further settings.
    fn start(&self, settings: serde_json::Value) -> Daemon {
        let (world, forge) = (self.world, self.forge);
        world.repo.git(&["push", "-q", &forge.url(), "HEAD:refs/heads/main"]);
        world.secret("git", json!({"username": "bot", "token": forge.token(), "webhookSecret": WEBHOOK_SECRET}));
        world.ask("sync", &["--repo", forge.spec().text("repo"), "--path", "app", "--secret", "git", "--notes"]).ok();
        world.configure(forge.spec());
        world.configure(settings);
        world.start(&mut world.command(&["run", "app", "--no-dashboard", "--listen", "127.0.0.1:0"]))
    }

    fn pull_main(&self) -> String {
        self.world.repo.git(&["fetch", "-q", &self.forge.url(), "main"]);
        self.world.repo.git(&["reset", "-q", "--hard", "FETCH_HEAD"]);
        self.world.repo.head()
    }

    fn push(&self, branch: &str, message: &str, files: &[(&str, &str)]) -> String {
        let commit = self.world.commit(message, files);
        self.world.repo.git(&["push", "-q", &self.forge.url(), &format!("HEAD:refs/heads/{branch}")]);
        self.forge.pushed(branch);
        commit
    }

    /// A pull request of one commit on the main branch. Returns its number and its head.
    fn propose(&self, branch: &str, files: &[(&str, &str)]) -> (u64, String) {
        self.pull_main();
        let head = self.push(branch, branch, files);
        (self.forge.open(branch), head)
    }

    fn land(&self, number: u64, style: Style) -> String {
        self.forge.approve(number, "reviewer");
        self.forge.merge(number, style);
        self.pull_main()
    }
}

/// Nothing polls here, so each step rests on a webhook.
fn contract(world: &World, forge: &dyn Forge) {
    let guarded = NOTE.replace(
        "  actions:",
        "  preConditions: [{rule: {expression: '{{ ne .parameters.text \"late\" }}', message: too late}}]\n  actions:",
    );
    let (db, a, old) = (db(1), config("a", 1), config("old", 1));
    world.commit(
        "Start",
        &[
            ("app/db.yaml", &db),
            ("app/journal.yaml", JOURNAL),
            ("app/note.yaml", &guarded),
            ("app/a.yaml", &a),
            ("app/old.yaml", &old),
        ],
    );
    let review = Review { world, forge };
    let daemon = review.start(json!({"pollSeconds": 9999, "policy": {"approvals": 1}}));
    forge.add_webhook(&format!("{}/webhook", daemon.url("webhooks are at")));

    let (other, other_head) = review.propose("elsewhere", &[("other/b.yaml", "b: [")]);
    let (broken, broken_head) =
        review.propose("broken", &[("app/b.yaml", &config("b", 1).replace("\ndata:", "\ndta:"))]);
    forge.await_status(&broken_head, PLAN, "failure: app/b.yaml:5");
    forge.await_comment(broken, "app/b.yaml:5");
    forge.await_status(&other_head, PLAN, "success: no change to app");
    review.pull_main();
    let fork_head = world.commit("From a fork", &[("app/a.yaml", &config("a", "fork"))]);
    let fork = forge.open_from_fork(&world.repo);
    forge.await_status(&fork_head, PLAN, "pending: pull requests from forks");
    assert_eq!((forge.comments(other), forge.comments(fork)), (vec![], vec![]));

    let nasty = config("a", "``` @everyone </details>");
    let (number, _) =
        review.propose("change", &[("app/a.yaml", &nasty), ("app/old.yaml", ""), ("app/op.yaml", &note("op", "late"))]);
    for _ in 0..3 {
        forge.comment_as_stranger(number, &format!("<!-- lockstep {}/app -->", world.namespace));
    }
    let plan = forge.await_comment(number, "a precondition does not hold: too late");
    let places = [
        "apply ConfigMap",
        "run OpsRequest",
        "text=\"late\"",
        "prune ConfigMap",
        "**Deletions**",
        "````diff",
        "@everyone",
    ]
    .map(|words| plan.find(words));
    assert!(places.is_sorted() && places[0].is_some(), "{plan}");
    forge.approve(number, "reviewer");
    let head = review.push("change", "In time", &[("app/op.yaml", &note("op", "once"))]);
    forge.await_comment(number, "its preconditions hold now");
    // The reviewer approved an earlier head, and these two do not count.
    ["author", "stranger"].iter().for_each(|user| forge.approve(number, user));
    forge.await_status(&head, PLAN, "pending: 0 of 1 approval");
    assert_eq!((world.value("a"), world.value("old"), world.journal()), ("1".into(), "1".into(), vec![]));
    forge.approve(number, "reviewer");
    forge.await_status(&head, PLAN, "success: 1 to create, 1 to update, 1 to delete, 1 operation");

    world.flag("hold", true);
    forge.merge(number, Style::Merge);
    let merged = review.pull_main();
    forge.await_comment(number, "is being applied");
    let (squashed, _) = review.propose("squashed", &[("app/c.yaml", &config("c", 1))]);
    forge.await_comment(squashed, &format!("**Ahead of it in the queue**\n\n- {}", &merged[..7]));
    world.flag("hold", false);
    assert!(forge.await_comment(number, &format!("{} is applied", &merged[..7])).contains("Plan for"));
    forge.await_status(&merged, SYNC, "success");
    assert_eq!(world.journal(), ["once"]);
    world.await_status("the note", |status| status["noted"] == 2);
    world.repo.git(&["fetch", "-q", &forge.url(), "refs/notes/*:refs/notes/*"]);
    let note = world.repo.git(&["log", "-1", "--notes=lockstep/app", &merged]);
    assert!(note.contains(&format!("/{number} by author")) && note.contains("Approved-By: reviewer\n"), "{note}");

    let commit = review.land(squashed, Style::Squash);
    forge.await_comment(squashed, &format!("{} is applied", &commit[..7]));
    let (rebased, _) = review.propose("rebased", &[("app/d.yaml", &config("d", 1))]);
    let head = review.push("rebased", "More", &[("app/d.yaml", &config("d", 2))]);
    forge.await_status(&head, PLAN, "pending");
    review.pull_main();
    review.push("main", "Meanwhile, elsewhere", &[("README", "text")]);
    let commit = review.land(rebased, Style::Rebase);
    assert_eq!(forge.await_comment(rebased, &format!("{} is applied", &commit[..7])).matches(" is applied").count(), 2);
    let numbers: Vec<_> = world.records().iter().map(|record| record.at("pullRequest.number").as_u64()).collect();
    assert_eq!(numbers, [None, Some(number), Some(squashed), Some(rebased), Some(rebased)]);

    let (unreviewed, _) = review.propose("unreviewed", &[("app/d.yaml", &config("d", "unreviewed"))]);
    forge.merge(unreviewed, Style::Squash);
    let refused = review.pull_main();
    forge.await_comment(unreviewed, &format!("it needs 1 approval, and pull request {unreviewed} has 0"));
    forge.await_status(&refused, SYNC, "failure");
    world.repo.revert(&refused);
    review.push("undo", "Empty", &[]);
    world.await_synced(&review.land(forge.open("undo"), Style::Merge));
    review.push("main", "Straight to the branch", &[("app/d.yaml", &config("d", "direct"))]);
    world.await_phase("Halted", "came by no pull request");
    assert_eq!(world.value("d"), "2");
    world.ask("verify", &[]).ok();
    assert!(!daemon.log().contains("hunter2"));
}

#[test]
fn gitea_keeps_the_contract() {
    contract(&World::new(), &Gitea::start());
}

#[test]
fn github_keeps_the_contract() {
    let world = World::new();
    contract(&world, &StandIn::start(&world, false));
}

#[test]
fn gitlab_keeps_the_contract() {
    let world = World::new();
    contract(&world, &StandIn::start(&world, true));
}

#[test]
fn a_forge_that_is_down_or_out_of_patience_holds_up_nothing() {
    for is_gitlab in [false, true] {
        let world = World::new();
        let forge = StandIn::start(&world, is_gitlab);
        let (review, state) = (Review { world: &world, forge: &forge }, || forge.state.lock().unwrap());
        world.commit("Start", &[("app/a.yaml", &config("a", 1))]);
        let daemon = review.start(json!({"pollSeconds": 1}));
        let (number, head) = review.propose("change", &[("app/a.yaml", &config("a", 2))]);
        forge.await_status(&head, PLAN, "success");
        until("a conditional request", || state().not_modified > 0);
        forge.add_webhook(&format!("{}/webhook", daemon.url("webhooks are at")));
        assert_eq!((forge.deliver("a guess"), forge.deliver(WEBHOOK_SECRET)), (401, 202));

        state().is_exhausted = true;
        world.await_status("the limit", |status| status.text("reports.forge.error").contains("rate limit"));
        world.await_status("its end", |status| status.text("reports.forge.error").is_empty());
        assert_eq!(state().too_early, 0);

        state().is_down = true;
        let merged = review.land(number, Style::Merge);
        world.await_synced(&merged);
        until("the warning", || world.ask("status", &[]).text.contains("the forge answers 503"));
        daemon.stop();
        state().is_down = false;
        let _daemon = world.start(&mut world.command(&["run", "app", "--no-dashboard"]));
        forge.await_comment(number, &format!("{} is applied", &merged[..7]));
    }
}

#[test]
fn a_long_plan_is_cut_a_gate_is_reported_and_a_fix_can_be_planned() {
    let world = World::new();
    let forge = StandIn::start(&world, false);
    let review = Review { world: &world, forge: &forge };
    let many = |name: &str, value: &str| {
        (0..40).map(|i| config(&format!("{name}-{i}"), value)).collect::<Vec<_>>().join("---\n")
    };
    world.commit("Start", &[("app/old.yaml", &many("old", "1")), ("app/a.yaml", &config("a", 1))]);
    let _daemon = review.start(json!({"pollSeconds": 1, "forge": {"planForks": true}}));
    world.commit("Replace them", &[("app/old.yaml", ""), ("app/new.yaml", &many("new", &"x".repeat(3000)))]);
    let number = forge.open_from_fork(&world.repo);
    let plan = forge.await_comment(number, "left out");
    assert!(
        (0..40).all(|i| plan.contains(&format!("/old-{i}`\n"))) && plan.contains("have the deletions approved"),
        "{plan}"
    );
    forge.merge(number, Style::Merge);
    forge.await_comment(number, "`lockstep approve app -n");
    world.await_phase("Waiting", "");
    world.ask("approve", &["--reason", "they are unused"]).ok();
    forge.await_comment(number, "approve by `admin` `they are unused`");

    let (_, stale) = review.propose("stale", &[("app/a.yaml", &config("a", 2))]);
    review.pull_main();
    review.push("main", "A typo", &[("app/a.yaml", "a: [")]);
    forge.await_status(&stale, PLAN, "failure: it conflicts with the branch in app/a.yaml");
    let (_, fix) = review.propose("fix", &[("app/a.yaml", &config("a", 3))]);
    forge.await_status(&fix, PLAN, "success: 1 to update");
}

#[test]
fn a_set_comments_once_for_members_whose_changes_are_equal() {
    let world = World::new();
    let forge = StandIn::start(&world, false);
    let review = Review { world: &world, forge: &forge };
    let envs = ["staging", "eu", "us"];
    let files = |value: u32| [("staging/a.yaml", config("own", value)), ("prod/a.yaml", config("a", value))];
    let (old, new) = (files(0), files(1));
    review.push("main", "Start", &old.each_ref().map(|(name, text)| (*name, &**text)));
    world.secret("git", json!({"username": "bot", "token": forge.token()}));
    let mut spec = forge.spec();
    let own = json!({
        "path": r#"{{ if eq .env "staging" }}staging{{ else }}prod{{ end }}"#, "secretRef": {"name": "git"}, "pollSeconds": 1,
        "targetNamespace": format!("{}-{{{{.env}}}}", world.namespace),
    });
    json_patch::merge(&mut spec, &own);
    let _namespaces = envs.map(|env| {
        world.cluster_wide("/api/v1/namespaces", &json!({"metadata": {"name": format!("{}-{env}", world.namespace)}}))
    });
    world.apply(&set("", &envs, json!({"template": {"spec": spec}})));
    let _daemon = world.set_daemon();
    world.await_set("Synced", "in 3 members");
    let (number, _) = review.propose("change", &new.each_ref().map(|(name, text)| (*name, &**text)));
    let plan = forge.await_comment(number, "eu, us");
    assert!(plan.contains("staging") && plan.matches("```diff").count() == 2, "{plan}");
    let merged = review.land(number, Style::Merge);
    forge.await_status(&merged, "lockstep/set.app/sync", "success");
    assert_eq!(world.get("gitsyncs", "us").text("status.appliedCommit"), merged);

    let (number, _) = review.propose("typo", &[("staging/a.yaml", "a: [")]);
    let merged = review.land(number, Style::Merge);
    forge.await_status(&merged, "lockstep/set.app/sync", "failure");
    forge.await_comment(number, "has halted `stage staging`");
    let soak = |seconds: u64| {
        let mut stages = world.get("gitsyncsets", "app")["spec"]["stages"].take();
        stages[0]["soakSeconds"] = seconds.into();
        world.patch("gitsyncsets", "app", json!({"spec": {"stages": stages}}));
    };
    soak(3600);
    review.push("main", "Correct it", &[("staging/a.yaml", &config("own", 2))]);
    forge.await_comment(number, "soaks until");
    soak(0);
    forge.await_status(&merged, "lockstep/set.app/sync", "success");
}
