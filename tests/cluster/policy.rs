//! Signatures and windows. Approvals are in the forges' contract.

use crate::support::manifests::*;
use crate::support::{Json, World};
use serde_json::json;

/// A synced world in which only the SSH key `good` may sign.
fn guarded() -> World {
    let world = World::with(&[("a.yaml", &config("a", 0)), ("b.yaml", &config("b", 0))]);
    let key = world.shell(
        "for key in good other; do ssh-keygen -q -t ed25519 -N '' -C $key@example.com -f $key; done; cat good.pub",
    );
    world.configure(json!({"policy": {"signers": [key]}}));
    world
}

/// Signs the newest commit, and pushes.
fn sign(world: &World, key: &str) -> String {
    let key = format!("user.signingKey={}", world.folder.path().join(key).display());
    world.repo.git(&[
        "-c",
        "gpg.format=ssh",
        "-c",
        &key,
        "commit",
        "-q",
        "--amend",
        "--allow-empty",
        "--no-edit",
        "-S",
    ]);
    world.repo.push();
    world.repo.head()
}

fn signed(world: &World, message: &str, files: &[(&str, &str)]) -> String {
    world.commit(message, files);
    sign(world, "good")
}

#[test]
fn nothing_carries_a_refused_commit_in_but_a_signed_trailer() {
    let world = guarded();
    world.commit("By another key", &[("a.yaml", &config("a", "refused"))]);
    let refused = sign(&world, "other");
    world.sync().exits(1).says("policy refuses it: it is not signed by an allowed key");
    world.ask("skip", &[]).exits(1).says("cannot be skipped");
    let later = signed(&world, "On top of it", &[("a.yaml", &format!("{}  more: text\n", config("a", "refused")))]);
    world.push(&format!("Unsigned\n\nLockstep-Fixes: {refused}"), &[]);
    world.sync().exits(1).says("cannot move up").says("it is not signed");
    let daemon = world.daemon();
    world.ask("expedite", &[&later]).exits(1).says("neither reverts");
    world.ask("resume", &["--at", &later]).exits(1).says(&format!("policy refuses {}", &refused[..7]));
    daemon.stop();
    assert_eq!(world.value("a"), "0");

    signed(&world, &format!("Vouch for it\n\nLockstep-Fixes: {}", &refused[..7]), &[]);
    world.sync().ok().says("cleared that");
    assert_eq!(world.value("a"), "refused");
    world.ask("show", &[&later]).ok().says("signed by good@example.com (SHA256:");
}

#[test]
fn a_whole_revert_clears_a_refusal_and_a_partial_one_does_not() {
    let world = guarded();
    let watcher = world.watch("configmaps");
    let refused = world.push("Unsigned", &[("a.yaml", &config("a", "refused")), ("b.yaml", &config("b", "refused"))]);
    signed(&world, &format!("Half\n\nThis reverts commit {refused}."), &[("a.yaml", &config("a", 0))]);
    world.sync().exits(1).says("neither reverts all");
    world.repo.git(&["reset", "-q", "--hard", &refused]);
    signed(&world, "Between", &[("c.yaml", &config("c", 1))]);
    world.repo.revert(&refused);
    sign(&world, "good");
    world.sync().ok();
    assert_eq!(watcher.writes_up_to("c=1"), ["a=0", "b=0", "c=1"]);
}

#[test]
fn a_fix_must_pass_and_must_not_bring_a_refused_change_with_it() {
    let world = guarded();
    signed(&world, "A typo", &[("a.yaml", "a: [")]);
    let unsigned = world.push("An unsigned fix", &[("a.yaml", &config("a", "refused"))]);
    world.sync().exits(1).says(&format!("{} cannot move up", &unsigned[..7]));
    signed(&world, "On top of it", &[("a.yaml", &format!("{}  more: text\n", config("a", "refused")))]);
    world.sync().exits(1).says("it would carry in another commit");
    assert_eq!(world.value("a"), "0");
    signed(&world, &format!("Vouch for it\n\nLockstep-Fixes: {unsigned}"), &[]);
    world.sync().ok();
    assert_eq!(world.get("configmaps", "a").text("data.more"), "text");
}

#[test]
fn a_gpg_key_signs_until_it_is_revoked() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let gpg = |script: &str| {
        world.shell(&format!("export GNUPGHOME=$PWD/gpg; mkdir -pm 700 gpg; trap 'gpgconf --kill all' EXIT; {script}"))
    };
    let key = gpg(
        "for name in good other; do gpg -q --batch --passphrase '' --quick-gen-key \"<$name@example.com>\" ed25519; done; gpg -a --export good",
    );
    let push = |value: u32, name: &str| {
        world.commit("Signed", &[("a.yaml", &config("a", value))]);
        gpg(&format!(
            "git -C fleet -c user.name=Test -c user.email=test@example.com commit -q --amend --no-edit -S{name}@example.com"
        ));
        world.repo.push();
    };
    world.configure(json!({"policy": {"signers": [key]}}));
    push(1, "good");
    world.sync().ok();
    let good = world.repo.head();
    world.ask("show", &[&good]).ok().says("signed by <good@example.com> (");
    push(2, "other");
    world.sync().exits(1).says("not signed by an allowed key");
    world.repo.git(&["reset", "-q", "--hard", &good]);
    push(3, "good");
    let revoked = gpg("sed 's/^:-/-/' $(grep -l good@ gpg/openpgp-revocs.d/*) | gpg -q --import; gpg -a --export good");
    world.configure(json!({"policy": {"signers": [revoked]}}));
    world.sync().exits(1).says("not signed by an allowed key");
    assert_eq!(world.value("a"), "1");
}

#[test]
fn a_freeze_holds_each_commit_until_it_ends_or_a_person_says_why() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let freeze = |to: &str| {
        world.configure(json!({"policy": {"timeZone": "Asia/Tokyo", "freeze": [{"from": "2000-01-01", "to": to, "reason": "the sale"}]}}))
    };
    freeze("2999-01-01");
    let first = world.commit("First", &[("a.yaml", &config("a", 1))]);
    let second = world.push("Second", &[("a.yaml", &config("a", 2))]);
    world.sync().exits(3).says("changes are frozen (the sale) until Wed 2999-01-02 00:00 Asia/Tokyo");
    world.ask("approve", &[]).exits(2).says("--reason");
    world.ask("approve", &["--reason", "an outage"]).ok();
    world.sync().exits(3).says(&format!("{}: changes are frozen", &second[..7]));
    assert_eq!(world.value("a"), "1");
    world.ask("show", &[&first]).ok().says("approve by admin").says("an outage");
    freeze("soon");
    world.sync().exits(1).says("the policy cannot be read");

    let _daemon = world.daemon();
    let end = jiff::Zoned::now().in_tz("Asia/Tokyo").unwrap().datetime() + jiff::SignedDuration::from_secs(4);
    freeze(&end.to_string());
    world.await_synced(&second);
}

#[test]
fn no_jump_revives_what_was_reverted_and_stricter_rules_reach_a_waiting_commit() {
    let world = guarded();
    let refused = world.push("Unsigned", &[("a.yaml", &config("a", "refused"))]);
    let between = signed(&world, "Between", &[("a.yaml", &format!("{}  more: text\n", config("a", "refused")))]);
    signed(
        &world,
        &format!("Not really\n\nThis reverts commit {refused}."),
        &[("a.yaml", &format!("{}  more: other\n", config("a", "refused")))],
    );
    world.sync().exits(1).says("neither reverts all");
    world.repo.git(&["reset", "-q", "--hard", &between]);
    let revert = signed(
        &world,
        &format!("Revert\n\nThis reverts commit {refused}."),
        &[("a.yaml", &format!("{}  more: text\n", config("a", 0)))],
    );
    let _daemon = world.daemon();
    world.await_synced(&revert);
    world.ask("resume", &["--at", &between]).exits(1).says(&format!("policy refuses {}", &refused[..7]));

    world.configure(json!({"policy": {"freeze": [{}]}}));
    world.await_status("the setting", |status| status["observedGeneration"] == 3);
    signed(&world, "By a key that is then withdrawn", &[("a.yaml", &config("a", 1))]);
    world.await_phase("Waiting", "frozen");
    world.configure(json!({"policy": {"freeze": null, "signers": [world.shell("cat other.pub")]}}));
    world.await_phase("Halted", "not signed by an allowed key");
    assert_eq!(world.value("a"), "0");
}

#[test]
fn a_fix_does_not_carry_in_what_a_refused_commit_left_in_a_template() {
    let world = guarded();
    let stuck = signed(
        &world,
        "A bad one",
        &[("kustomization.yaml", "resources: [a.yaml]\n"), ("a.yaml", &config("a", 1).replace("\ndata:", "\ndta:"))],
    );
    let patch = "patches: [{target: {name: b}, patch: '[{op: add, path: /data/value, value: refused}]'}]\n";
    world.push("Unsigned", &[("kustomization.yaml", &format!("resources: [a.yaml]\n{patch}"))]);
    let fix = [("kustomization.yaml", &*format!("resources: [a.yaml, b.yaml]\n{patch}")), ("a.yaml", &config("a", 1))];
    signed(&world, &format!("Fix\n\nLockstep-Fixes: {stuck}"), &fix);
    world.sync().exits(1).says("it would carry in another commit");
    assert_eq!(world.value("b"), "0");
}
