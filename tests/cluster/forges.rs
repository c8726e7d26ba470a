//! One contract for every forge: against a real Gitea, and against stand-ins for GitHub and GitLab.

use crate::support::forge::{Forge, Style, WEBHOOK_SECRET};
use crate::support::gitea::Gitea;
use crate::support::manifests::*;
use crate::support::stand_in::{Limit, StandIn, merge_of};
use crate::support::{Daemon, Json, World, run, until};
use serde_json::json;

const PLAN: &str = "lockstep/app";
const SYNC: &str = "lockstep/app/sync";

struct Review<'a> {
    world: &'a World,
    forge: &'a dyn Forge,
}

impl Review<'_> {
    /// Syncs `app/` as it is in the work tree, and gives the GitSync its forge and these further settings.
    fn declare(&self, settings: serde_json::Value) {
        let (world, forge) = (self.world, self.forge);
        world.repo.git(&["push", "-q", &forge.url(), "HEAD:refs/heads/main"]);
        world.repo.git(&["push", "-q", &forge.url(), &format!("HEAD:refs/heads/{}", forge.branch())]);
        world.secret("git", json!({"username": "bot", "token": forge.token(), "webhookSecret": WEBHOOK_SECRET}));
        let source = ["--path", "app", "--secret", "git", "--notes", "--branch", forge.branch()];
        world.ask("sync", &[&["--repo", forge.spec().text("repo")], &source[..]].concat()).ok();
        world.configure(forge.spec());
        world.configure(settings);
    }

    fn daemon(&self) -> Daemon {
        self.world.start(&mut self.world.command(&["run", "app", "--no-dashboard", "--listen", "127.0.0.1:0"]))
    }

    fn start(&self, settings: serde_json::Value) -> Daemon {
        self.declare(settings);
        self.daemon()
    }

    fn pull_main(&self) -> String {
        self.world.repo.git(&["fetch", "-q", &self.forge.url(), self.forge.branch()]);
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
fn contract(world: &World, forge: &dyn Forge) -> Daemon {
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
    let daemon = review.start(json!({"pollSeconds": 9999, "policy": {"approvals": 1}, "forge": {"commands": true}}));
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
    if forge.takes_status_of_forks() {
        forge.await_status(&fork_head, PLAN, "pending: pull requests from forks");
    }
    assert_eq!((forge.comments(other), forge.comments(fork)), (vec![], vec![]));

    let nasty = config("a", "``` @everyone </details>");
    let (number, _) =
        review.propose("change", &[("app/a.yaml", &nasty), ("app/old.yaml", ""), ("app/op.yaml", &note("op", "late"))]);
    for _ in 0..3 {
        forge.comment_as("stranger", number, &format!("<!-- lockstep {}/app -->", world.namespace));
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

    commands(&review);

    let (unreviewed, _) = review.propose("unreviewed", &[("app/d.yaml", &config("d", "unreviewed"))]);
    // What was approved is a diff against another branch.
    world.repo.git(&["push", "-q", &forge.url(), "HEAD~:refs/heads/side"]);
    forge.retarget(unreviewed, "side");
    forge.approve(unreviewed, "reviewer");
    forge.retarget(unreviewed, "main");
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
    assert!(!daemon.log().contains("hunter2") && forge.comments(fork).is_empty());
    daemon
}

/// One commit with a gate, and then a failure.
fn commands(review: &Review) {
    let Review { world, forge } = *review;
    let say = |user, number, body, answer| {
        forge.comment_as(user, number, body);
        forge.await_comment(number, answer)
    };
    world.configure(json!({"policy": {"freeze": [{"from": "2000-01-01", "to": "2100-01-01"}]}}));
    let (number, _) = review.propose("gated", &[("app/bad.yaml", &note("bad", "bad"))]);
    forge.await_comment(number, "Plan for");
    forge.comment_as("reviewer", number, "/lockstep approve in advance");
    let commit = review.land(number, Style::Squash);
    let shown = forge.await_comment(number, "written before this was showing");
    assert!(shown.contains("- `/lockstep approve REASON`"), "{shown}");
    say("stranger", number, "/lockstep approve please", "by `stranger` did nothing: it takes write permission");
    say("reviewer", number, "/lockstep approve", "needs a reason");
    forge.comment_as("reviewer", number, "/lockstep approve --for other now");
    say("reviewer", number, "/lockstep skip", "not among the commands");
    assert_eq!((world.status().text("phase"), world.journal().len()), ("Waiting", 1));
    say("reviewer", number, "/lockstep approve it cannot wait", "- `/lockstep retry`");
    // Each of these comments has all the earlier ones read again.
    forge.comment_as("author", number, "/lockstep retry");
    until("the second attempt", || world.journal().len() == 3);
    let ticket = world.await_phase("Halted", "")["ticket"].take();
    until("the second offer", || {
        forge.comment_as("stranger", number, "/lockstep cancel");
        let shown = forge.comments(number).concat();
        shown.contains("has halted") && shown.contains("not among the commands") && shown.contains("/lockstep skip")
    });
    assert_eq!((&world.status()["ticket"], world.journal().len()), (&ticket, 3));
    say("reviewer", number, "/lockstep skip", "was skipped");
    world.await_synced(&commit);
    let records = world.records();
    let asked = records.iter().flat_map(|it| it.list("interventions"));
    let asked: Vec<_> =
        asked.map(|it| format!("{} {}: {}", it.text("action"), it.text("by"), it.text("reason"))).collect();
    let by = format!("on {}, through admin:", forge.spec().text("forge.kind"));
    assert_eq!(
        asked,
        [
            format!("approve reviewer {by} it cannot wait"),
            format!("retry author {by} "),
            format!("skip reviewer {by} ")
        ]
    );
    world.configure(json!({"policy": {"freeze": null}}));
}

#[test]
fn gitea_keeps_the_contract() {
    let (world, gitea) = (World::new(), Gitea::start());
    let (_daemon, review) = (contract(&world, &gitea), Review { world: &world, forge: &gitea });

    // Gitea does not find this approval stale, and afterwards shows the commit that was approved as the head.
    let (number, approved) = review.propose("reopened", &[("app/e.yaml", &config("e", 1))]);
    gitea.approve(number, "reviewer");
    gitea.set_state(number, "closed");
    let unseen = format!("Unseen\n\nLockstep-Fixes: {}", world.status().text("openCommit"));
    let head = review.push("reopened", &unseen, &[("app/e.yaml", &config("e", 2))]);
    gitea.set_state(number, "open");
    gitea.await_status(&head, PLAN, "pending: 0 of 1 approval");
    world.ask("suspend", &[]).ok();
    gitea.merge(number, Style::Rebase);
    world.repo.git(&["push", "-qf", &gitea.url(), &format!("{approved}:refs/heads/reopened")]);
    world.ask("resume", &[]).ok();
    world.await_status("the refusal", |it| it.to_string().contains(&format!("pull request {number} has 0")));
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
        let (review, state) = (Review { world: &world, forge: &forge }, || forge.state());
        world.commit("Start", &[("app/a.yaml", &config("a", 1))]);
        let daemon = review.start(json!({"pollSeconds": 1}));
        let (number, head) = review.propose("change", &[("app/a.yaml", &config("a", 2))]);
        forge.await_status(&head, PLAN, "success");
        until("a conditional request", || state().not_modified > 0);
        forge.add_webhook(&format!("{}/webhook", daemon.url("webhooks are at")));
        assert_eq!((forge.deliver("a guess"), forge.deliver(WEBHOOK_SECRET)), (401, 202));

        for limit in [Limit::Primary, Limit::Secondary] {
            state().exhausted = Some(limit);
            world.await_status("the limit", |status| status.text("reports.forge.error").contains("rate limit"));
            world.await_status("its end", |status| status.text("reports.forge.error").is_empty());
        }
        assert_eq!(state().too_early, 0);

        state().is_down = true;
        let merged = review.land(number, Style::Merge);
        world.await_synced(&merged);
        until("the warning", || world.ask("status", &[]).text.contains("the forge answers 503"));
        daemon.stop();
        state().is_down = false;
        let _daemon = review.daemon();
        forge.await_comment(number, &format!("{} is applied", &merged[..7]));

        // Where policy needs its answer, a commit waits for it.
        let (number, _) = review.propose("reviewed", &[("app/a.yaml", &config("a", 3))]);
        world.configure(json!({"policy": {"approvals": 1}}));
        world.await_status("the policy", |it| {
            it["observedGeneration"] == world.get("gitsyncs", "app")["metadata"]["generation"]
        });
        state().is_down = true;
        let merged = review.land(number, Style::Merge);
        world.await_phase("Applying", "the forge answers 503");
        assert_eq!(world.value("a"), "2");
        state().is_down = false;
        world.await_synced(&merged);
        assert_eq!(world.records().len(), 3);
    }
}

#[test]
fn gitlab_gets_a_status_only_where_ci_has_run_and_a_refused_one_holds_back_no_comment() {
    let world = World::new();
    let forge = StandIn::start(&world, true);
    let review = Review { world: &world, forge: &forge };
    world.commit("Start", &[("app/a.yaml", &config("a", 1))]);
    review.declare(json!({"pollSeconds": 1}));
    let signing_token = "whsec_aHVudGVyMg==";
    world.patch("secrets", "git", json!({"stringData": {"webhookSecret": signing_token}}));
    let proposals = ["none", "manual", "failed"].map(|job| {
        let (number, head) = review.propose(job, &[(&format!("app/{job}.yaml"), &config(job, 1))]);
        forge.state().ci.jobs.insert(head.clone(), job);
        (number, head)
    });
    forge.state().status_refusals = vec![409];
    let daemon = review.daemon();
    forge.add_webhook(&format!("{}/webhook", daemon.url("webhooks are at")));
    proposals.iter().for_each(|(number, _)| drop(forge.await_comment(*number, "1 to create")));
    assert_eq!((forge.deliver("whsec_Z3Vlc3M="), forge.deliver(signing_token)), (401, 202));
    forge.await_status(&proposals[2].1, PLAN, "success");
    assert_eq!([0, 1].map(|it| forge.status(&proposals[it].1, PLAN)), ["", ""]);
    forge.state().ci.jobs.insert(proposals[0].1.clone(), "running");
    forge.await_status(&proposals[0].1, PLAN, "success");
    forge.state().ci.runs_on_merges = true;
    forge.await_status(&merge_of(&proposals[1].1), PLAN, "success");

    forge.state().status_refusals = vec![403; 100];
    for (number, _) in proposals {
        let merged = review.land(number, Style::Merge);
        forge.await_comment(number, &format!("{} is applied", &merged[..7]));
    }
    until("the warning", || world.ask("status", &[]).text.contains("is not set: the forge answers 403"));
}

#[test]
fn a_github_app_clones_renews_its_token_serves_the_merge_queue_and_knows_a_promotion() {
    let world = World::new();
    let mut forge = StandIn::start(&world, false);
    forge.base = "production";
    let review = Review { world: &world, forge: &forge };
    world.commit("Start", &[("app/a.yaml", &config("a", 1))]);
    review.declare(json!({"pollSeconds": 1, "policy": {"approvals": 1}}));
    let ((_server, port, ca), life) = (crate::remotes::https_server(&world), jiff::SignedDuration::from_secs(12));
    let key = forge.install_app(&world, life);
    world.secret(
        "app",
        json!({"githubAppID": "41", "githubAppInstallationID": "5", "githubAppPrivateKey": key, "ca.crt": ca}),
    );
    world.configure(
        json!({"repo": format!("https://127.0.0.1:{port}/fleet.git"), "secretRef": {"name": "app"}, "notes": false}),
    );
    world.ask("sync", &[]).exits(1).says("the GitHub App is not recognised").hides("PRIVATE");
    world.patch("secrets", "app", json!({"stringData": {"githubAppID": "42"}}));
    let daemon = review.daemon();

    let (number, head) = review.propose("queued", &[("app/a.yaml", &config("a", 2))]);
    forge.approve(number, "reviewer");
    forge.await_status(&head, PLAN, "success");
    forge.await_status(&forge.enqueue(number), PLAN, "success: 1 to update");
    for style in [Style::Merge, Style::Squash, Style::Rebase] {
        let name = format!("{style:?}").to_lowercase();
        let (number, _) = review.propose(&name, &[(&format!("app/{name}.yaml"), &config(&name, 1))]);
        review.push(&name, "More", &[(&format!("app/{name}.yaml"), &config(&name, 2))]);
        let merged = review.land(number, style);
        forge.await_comment(number, &format!("{} is applied", &merged[..7]));
    }
    let reviewers: Vec<_> = world.records().iter().map(|it| it.text("pullRequest.reviewers.0").to_string()).collect();
    assert_eq!(reviewers, ["", "reviewer", "reviewer", "reviewer", "reviewer"]);
    until("a third token", || forge.state().app.as_ref().unwrap().tokens.len() >= 3);
    // One that is revoked is replaced.
    forge.state().app.as_mut().unwrap().tokens.iter_mut().for_each(|it| it.0 += "-revoked");
    let merged = review.land(number, Style::Merge);
    forge.await_comment(number, &format!("{} is applied", &merged[..7]));
    assert!(!daemon.log().contains("hunter2"));
}

#[test]
fn a_ci_job_plans_syncs_and_hears_commands_with_no_daemon() {
    for is_gitlab in [false, true] {
        let world = World::new();
        let forge = StandIn::start(&world, is_gitlab);
        let review = Review { world: &world, forge: &forge };
        world.commit("Start", &[("app/a.yaml", &config("a", 1)), ("app/old.yaml", &config("old", 1))]);
        review.declare(json!({"secretRef": null, "pruneLimit": "0", "forge": {"commands": true}}));
        let job = |words: &[&str], token: &str| run(world.command(words).env("LOCKSTEP_FORGE_TOKEN", token), "");
        let plan = |number: u64| job(&["plan", "app", "--pull-request", &number.to_string()], &forge.token());
        let sync = || job(&["sync", "app"], &forge.token());

        let (broken, head) = review.propose("broken", &[("app/a.yaml", "a: [")]);
        plan(broken).exits(1).says("app/a.yaml:1");
        assert!(forge.status(&head, PLAN).starts_with("failure: app/a.yaml:1"));
        // One of the same name, which the pull request does not change.
        let twin = ["plan", "app", "--pull-request", "1", "--path", "other"];
        job(&twin, &forge.token()).exits(1).says("give each its own forge.name");
        assert!(forge.status(&head, PLAN).starts_with("failure: two GitSyncs"));
        world.configure(json!({"forge": {"name": "twin"}}));
        job(&twin, &forge.token()).ok();
        assert!(forge.status(&head, "lockstep/twin").starts_with("success: no change"));
        world.configure(json!({"forge": {"name": null}}));
        job(&["plan", "app", "--pull-request", "1"], "").exits(1).says("has no token");
        job(&["plan", "app", "--pull-request", "1"], "hunter2-old").exits(1).says("expired").hides("hunter2");
        plan(99).exits(1).says("404");

        review.pull_main();
        world.commit("From a fork", &[("app/a.yaml", &config("a", "fork"))]);
        let fork = forge.open_from_fork(&world.repo);
        plan(fork).ok().says("from forks are not planned");
        world.secret("keys", json!({"age": "AGE-SECRET-KEY-hunter2"}));
        world.configure(json!({"forge": {"planForks": true}, "decryption": {"secretRef": {"name": "keys"}}}));
        plan(fork).ok().says("could show a secret");
        world.configure(json!({"decryption": null}));
        plan(fork).ok().says("1 to update");

        let (number, _) = review.propose("change", &[("app/old.yaml", "")]);
        plan(number).ok().says("1 to delete");
        let merged = review.land(number, Style::Merge);
        sync().exits(3);
        assert!(forge.comments(number).concat().contains("`/lockstep approve`"));
        forge.comment_as("stranger", number, "/lockstep approve");
        sync().exits(3);
        forge.comment_as("reviewer", number, "/lockstep approve");
        forge.state().is_down = true;
        sync().exits(3).says("cannot report to the forge");
        forge.state().is_down = false;
        sync().ok();
        assert!(forge.comments(number).concat().contains("approve by `reviewer on Git"));
        assert_eq!(forge.status(&merged, SYNC), "success: applied");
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
    let daemon = review.start(json!({"pollSeconds": 1, "forge": {"planForks": true, "commands": true}}));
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
    forge.comment_as("reviewer", number, "/lockstep aprove");
    forge.await_comment(number, "not among the commands");
    world.await_status("the answer", |it| !it.text("reports.forge.offer.answer").is_empty());
    // A command waits for a daemon.
    daemon.stop();
    forge.comment_as("reviewer", number, "/lockstep approve they are unused");
    let _daemon = review.daemon();
    forge.await_comment(number, "approve by `reviewer on GitHub, through admin` `they are unused`");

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
        "forge": {"commands": true}, "targetNamespace": format!("{}-{{{{.env}}}}", world.namespace),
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
    let (number, _) = review.propose("urgent", &[("staging/a.yaml", &config("own", 3))]);
    review.land(number, Style::Merge);
    forge.await_comment(number, "`/lockstep approve REASON`");
    // The command is the first comment of a new page.
    forge.state().has_real_pages = true;
    (0..98).for_each(|_| forge.comment_as("author", number, "A word"));
    forge.comment_as("stranger", number, "/lockstep approve please");
    forge.await_comment(number, "takes write permission");
    forge.comment_as("reviewer", number, "/lockstep approve it cannot wait");
    world.await_set("Synced", "");
    world.ask("log", &[]).ok().says("let it go on");
    forge.await_status(&merged, "lockstep/set.app/sync", "success");
}
