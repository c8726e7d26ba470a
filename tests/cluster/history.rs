//! Force-pushes, jumps and `upTo`.

use crate::remotes::git_daemon;
use crate::support::manifests::*;
use crate::support::{Json, World};

#[test]
fn losing_an_applied_commit_halts_until_resume_even_in_a_new_clone() {
    let world = World::with_db(1, &[]);
    let ((url, _), start) = (git_daemon(&world), world.repo.head());
    world.push("Applied", &[("one.yaml", &note("one", "one")), ("a.yaml", &config("a", 1))]);
    world.ask("sync", &["--repo", &url]).ok();
    world.repo.git(&["reset", "-q", "--hard", &start]);
    world.commit("Rewritten", &[("one.yaml", &note("one", "one")), ("two.yaml", &note("two", "two"))]);
    let tip = world
        .push("Tidied", &[("two.yaml", ""), ("a-three.yaml", &note("three", "three")), ("b.yaml", &config("b", 1))]);
    for _ in ["the old clone", "a new one"] {
        world.ask("sync", &[]).exits(1).says("force-push").says(&format!("--at {}", &tip[..7]));
        std::fs::remove_dir_all(world.folder.path().join("cache")).unwrap();
    }
    assert_eq!((world.value("a"), world.value("b")), ("1".into(), String::new()));
    world.ask("resume", &[]).exits(1).says("--at");
    world.ask("resume", &["--at", &tip[..7]]).exits(1).says("two, three").says("--skip-ops");
    world.ask("resume", &["--at", &tip[..7], "--run-ops"]).ok();
    world.ask("sync", &[]).ok();
    assert_eq!((world.value("a"), world.value("b")), (String::new(), "1".into()));
    assert_eq!(world.journal(), ["one", "two", "three"]);
    assert_eq!(world.records().last().unwrap().text("interventions.0.action"), "resume");
    world.ask("verify", &[]).ok();
}

#[test]
fn up_to_holds_the_queue_at_a_tag() {
    let world = World::new();
    let commits: Vec<_> = (0..4).map(|i| world.commit(&format!("Set {i}"), &[("a.yaml", &config("a", i))])).collect();
    world.repo.push();
    world.sync_with(&["--up-to", "promoted"]).exits(1).says("upTo names promoted");
    for (tagged, value) in [(0, "0"), (2, "2"), (1, "2")] {
        world.repo.git(&["tag", "-f", "-a", "-m", "Promote", "promoted", &commits[tagged]]);
        world.repo.push();
        world.sync().ok();
        assert_eq!(world.value("a"), value);
    }
    world.sync_with(&["--up-to", ""]).ok();
    assert_eq!(world.story(), ["Applied Set 1", "Applied Set 2", "Applied Set 3"]);
}

#[test]
fn a_tag_does_not_take_the_place_of_the_branch_that_up_to_follows() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    world.repo.git(&["push", "-q", world.repo.url(), "HEAD:refs/heads/prod"]);
    world.push("Not promoted", &[("a.yaml", &config("a", 1))]);
    world.sync_with(&["--up-to", "prod"]).ok();
    world.repo.git(&["tag", "prod"]);
    world.repo.push();
    world.plan(&[]).exits(1).says("prod is ambiguous");
    world.sync().exits(1).says("prod is ambiguous: it names refs/heads/prod and refs/tags/prod");
    world.ask("resume", &["--at", "prod"]).exits(1).says("ambiguous");
    world.sync_with(&["--up-to", "refs/heads/prod"]).ok();
    assert_eq!(world.value("a"), "0");
}
