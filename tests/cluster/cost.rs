//! What work costs in requests to the API server. Times are for `tests/bench`.

use crate::support::manifests::*;
use crate::support::proxy::Proxy;
use crate::support::{Daemon, Json, World, until};
use serde_json::json;
use std::collections::BTreeSet;

/// The requests since the last call, as method and kind, without the Lease's renewals and the statuses, which follow the clock.
fn spent(proxy: &Proxy) -> Vec<String> {
    let requests = proxy
        .requests()
        .into_iter()
        .filter(|it| !["/leases", "/status", "watch=true"].iter().any(|part| it.contains(part)));
    let describe = |request: String| {
        let kind = request
            .split('?')
            .next()
            .unwrap()
            .split("/namespaces/")
            .nth(1)
            .and_then(|rest| rest.split('/').nth(1))
            .unwrap_or(&request);
        format!("{} {kind}", if request.contains("dryRun") { "CHECK" } else { request.split(' ').next().unwrap() })
    };
    requests.map(describe).collect()
}

const ONE_COMMIT: [&str; 5] =
    ["CHECK configmaps", "PUT ledgers", "PATCH configmaps", "PUT ledgers", "POST commitrecords"];

#[test]
fn a_commit_costs_what_it_changes() {
    let world = World::new();
    let many: Vec<_> = (0..350).map(|i| config(&format!("c{i}"), 0)).collect();
    let (proxy, start) =
        (Proxy::start(&world), world.push("Start", &[("many.yaml", &many.join("---\n")), ("a.yaml", &config("a", 0))]));
    let _daemon = world.start(&mut proxy.daemon(&world));
    world.await_status("the first look", |it| it["appliedCommit"] == *start && it["observedGeneration"] == 1);
    let first = spent(&proxy);
    assert!(first.len() < 2 * 351 + 30, "{first:?}");

    (1..20).for_each(|i| drop(world.commit("Next", &[("a.yaml", &config("a", i))])));
    world.await_synced(&world.push("Last", &[("a.yaml", &config("a", 20))]));
    assert_eq!(spent(&proxy), ONE_COMMIT.repeat(20));

    world.patch("configmaps", "c7", json!({"data": {"value": "edited"}}));
    world.await_status("the repair", |it| it["records"] == 22);
    assert_eq!(
        spent(&proxy),
        [
            "GET configmaps",
            "CHECK configmaps",
            "PATCH configmaps",
            "GET configmaps",
            "PUT ledgers",
            "POST commitrecords"
        ]
    );
}

#[test]
fn a_commit_to_one_app_costs_the_others_nothing() {
    let world = World::new();
    let (apps, (url, _)) = (["app", "b", "c", "d"], crate::remotes::git_daemon(&world));
    let start = apps.map(|app| world.push("Start", &[(&format!("{app}/a.yaml"), &config(app, 0))]))[3].clone();
    for app in apps {
        let (metadata, spec) = (
            json!({"name": app, "labels": {"world": world.namespace}}),
            json!({"repo": url, "path": app, "pollSeconds": 1}),
        );
        world.apply(
            &json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec})
                .to_string(),
        );
    }
    let (proxy, selector) = (Proxy::start(&world), format!("world={}", world.namespace));
    let _daemon =
        Daemon::start(world.command(&["run", "--no-dashboard", "-l", &selector]).env("KUBECONFIG", &proxy.kubeconfig));
    until("all apps", || {
        world
            .list("gitsyncs")
            .iter()
            .all(|it| it["status"]["appliedCommit"] == *start && it["status"]["observedGeneration"] == 1)
    });
    let watches = proxy.requests().into_iter().filter(|it| it.contains("configmaps?") && it.contains("watch=true"));
    assert!(watches.count() <= 1);

    let others = || apps[1..].iter().map(|app| world.get("gitsyncs", app)).collect::<Vec<_>>();
    let before = others();
    for value in 1..=3 {
        world.await_synced(&world.push("One app", &[("app/a.yaml", &config("app", value))]));
    }
    assert_eq!((spent(&proxy), others()), (ONE_COMMIT.repeat(3).into_iter().map(String::from).collect(), before));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_daemon_keeps_one_heap_unless_told_otherwise() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let heaps = |command: &mut std::process::Command| {
        let daemon = world.start(command);
        let heaps = world.shell(&format!("grep -z ^MALLOC_ARENA_MAX= /proc/{}/environ | tr -d '\\0'", daemon.id()));
        daemon.stop();
        heaps
    };
    assert_eq!(heaps(world.daemon_command().env_remove("MALLOC_ARENA_MAX")), "MALLOC_ARENA_MAX=1");
    assert_eq!(heaps(world.daemon_command().env("MALLOC_ARENA_MAX", "3")), "MALLOC_ARENA_MAX=3");
}

/// `plan` renders each commit from the one before where it can, and a first plan renders the whole tree.
#[test]
fn a_tree_rendered_from_its_changes_is_the_tree_rendered_whole() {
    let mut random = fastrand::Rng::with_seed(3);
    let world = World::new();
    (0..12).for_each(|i| {
        std::fs::write(world.repo.work.join(format!("keep-{i}.yaml")), config(&format!("keep-{i}"), 0)).unwrap()
    });
    let mut commits = vec![world.commit("Start", &[])];
    for value in 0..40 {
        // Objects move between files, come twice, and go; a file turns into a hidden one, or a note.
        let (file, name) = (
            ["a.yaml", "b.yaml", "c/d.yaml", ".e.yaml", "f.txt"][random.usize(..5)],
            ["p", "q", "r"][random.usize(..3)],
        );
        let content = [
            config(name, 0),
            config(&format!("{name}-{}", file.len()), 0),
            config(&format!("own-{value}"), 0),
            "# nothing\n".into(),
        ];
        commits.push(world.commit("Next", &[(file, &content[random.usize(..4)])]));
    }
    world.repo.push();
    let changes =
        |flags: &[&str]| world.plan(&[&["-o", "json"], flags].concat()).ok().json().as_array().unwrap().clone();
    let (stepwise, mut objects) = (changes(&["--from", "root"]), BTreeSet::new());
    for commit in &commits {
        for change in stepwise.iter().filter(|it| it["commit"] == **commit).flat_map(|it| it.list("changes")) {
            if change["action"] == "Delete" {
                objects.remove(change.text("object"))
            } else {
                objects.insert(change.text("object"))
            };
        }
        assert_eq!(objects, BTreeSet::from_iter(changes(&["--rev", commit])[0].each("changes", "object")), "{commit}");
    }
}
