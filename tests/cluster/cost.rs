//! What work costs in requests to the API server. Times are for `tests/bench`.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Daemon, Json, World, run, until};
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

/// A daemon for these folders of the repository, once it has synced each to `commit`.
fn serve_apps(world: &World, proxy: &Proxy, apps: &[&str], commit: &str) -> Daemon {
    let (url, _) = crate::remotes::git_daemon(world);
    let git_sync = |app| {
        let metadata = json!({"name": app, "labels": {"world": world.namespace}});
        let spec = json!({"repo": url, "path": app, "pollSeconds": 1});
        json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec})
            .to_string()
    };
    world.apply(&apps.iter().map(git_sync).collect::<Vec<_>>().join("\n"));
    let selector = format!("world={}", world.namespace);
    let daemon =
        Daemon::start(world.command(&["run", "--no-dashboard", "-l", &selector]).env("KUBECONFIG", &proxy.kubeconfig));
    until("all apps", || {
        world
            .list("gitsyncs")
            .iter()
            .all(|it| it["status"]["appliedCommit"] == commit && it["status"]["observedGeneration"] == 1)
    });
    daemon
}

#[test]
fn new_apps_share_the_search_for_their_ledgers_and_read_nothing_that_they_create() {
    let (world, apps) = (World::new(), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    let start =
        apps.map(|app| world.commit("Start", &[(&format!("{app}/a.yaml"), &workload("Deployment", app, 0, V1, ""))]));
    world.repo.push();
    let proxy = Proxy::start(&world);
    let _daemon = serve_apps(&world, &proxy, &apps, &start[7]);
    let spent = spent(&proxy);
    let count = |request| spent.iter().filter(|it| *it == request).count();
    let once_each = ["CHECK deployments", "POST ledgers", "PATCH deployments", "POST commitrecords"];
    assert_eq!(once_each.map(count), [apps.len(); 4], "{spent:?}");
    assert!(count("GET ledgers") < apps.len() && count("GET commitrecords") < apps.len(), "{spent:?}");
    assert_eq!(spent.iter().find(|it| it.ends_with("deployments")).unwrap(), "CHECK deployments");
}

#[test]
fn an_app_that_is_done_is_recorded_while_others_have_yet_to_begin() {
    let (world, apps) = (World::new(), (0..64).map(|i| format!("app-{i}")).collect::<Vec<_>>());
    let push = |value: u32| {
        let files: Vec<_> = apps.iter().map(|app| (format!("{app}/a.yaml"), config(app, value))).collect();
        world.commit("All", &files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
        world.push("None", &[("README.md", &value.to_string())])
    };
    let (proxy, start) = (Proxy::start(&world), push(0));
    let assert_recorded_early = || {
        let spent = spent(&proxy);
        let until_a_record = spent.iter().take_while(|it| *it != "POST commitrecords");
        assert!(until_a_record.filter(|it| *it == "CHECK configmaps").count() <= 48, "{spent:?}");
    };
    let _daemon = serve_apps(&world, &proxy, &apps.iter().map(|it| &**it).collect::<Vec<_>>(), &start);
    assert_recorded_early();
    push(1);
    until("all apps", || world.list("gitsyncs").iter().all(|it| it["status"]["records"] == 2));
    assert_recorded_early();
}

#[test]
fn a_set_at_rest_makes_no_requests_for_its_members() {
    let (world, envs) = (World::new(), ["staging", "eu", "us"]);
    envs.iter().for_each(|env| drop(world.push("Start", &[(&format!("{env}/a.yaml"), &config(env, 0))])));
    let (proxy, (url, _)) = (Proxy::start(&world), crate::remotes::git_daemon(&world));
    world.apply(&set(&url, &envs, json!({"template": {"spec": {"pollSeconds": 1}}})));
    let mut daemon = world.command(&["run", "app", "--lease-seconds", "4", "--no-dashboard"]);
    let _daemon = Daemon::start(daemon.env("KUBECONFIG", &proxy.kubeconfig));
    world.await_set("Synced", "in 3 members");
    // The Lease is the clock. Five renewals outlast several polls of Git.
    let mut renewals = 0;
    until("a run of renewals with nothing between them", || {
        for request in proxy.requests() {
            renewals = if request.contains("/leases") { renewals + 1 } else { 0 };
        }
        renewals >= 5
    });
}

#[test]
fn a_new_workload_is_read_once_its_controller_has_seen_it() {
    let world = World::new();
    let add = |name: &str| world.push("Add", &[(&format!("{name}.yaml"), &workload("Deployment", name, 0, V1, ""))]);
    let (proxy, start) = (Proxy::start(&world), add("first"));
    let _daemon = world.start(&mut proxy.daemon(&world));
    world.await_synced(&start);
    let least = [
        "CHECK deployments",
        "PUT ledgers",
        "PATCH deployments",
        "GET deployments",
        "PUT ledgers",
        "POST commitrecords",
    ];
    let mut names = (0..).map(|i| format!("w{i}"));
    // A watch that lags costs another read.
    until("a commit at the least cost", || {
        spent(&proxy);
        world.await_synced(&add(&names.next().unwrap()));
        spent(&proxy) == least
    });
}

#[test]
fn a_git_sync_made_anew_goes_on_from_what_is_left_even_if_the_cache_lags() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let proxy = Proxy::start(&world);
    let sync_anew = |value: u32| {
        world.delete("gitsyncs", "app");
        world.push(&format!("Set {value}"), &[("a.yaml", &config("a", value))]);
        let mut sync = world.command(&["sync", "app", "--repo", world.repo.url()]);
        run(sync.env("KUBECONFIG", &proxy.kubeconfig), "").ok();
    };
    world.delete("ledgers", "head.app");
    sync_anew(2);
    world.push("Set 3", &[("a.yaml", &config("a", 3))]);
    // An answer with no items.
    proxy.rule(|request| if request.contains("resourceVersion=0&") { Fate::Refuse(200) } else { Fate::Pass });
    sync_anew(4);
    assert_eq!(world.story(), ["Applied Set 2", "Applied Set 3", "Applied Set 4"]);
    world.ask("verify", &[]).ok();
}

#[test]
fn a_wait_for_health_is_stored_only_once_it_lasts() {
    let gated = |value: u32| {
        let condition = format!("lockstep.dev/healthy-when: '{{{{ eq .data.seen \"{value}\" }}}}'");
        annotated(&config("a", value), &condition)
    };
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let proxy = Proxy::start(&world);
    let _daemon = world.start(&mut proxy.daemon(&world));
    world.ask("sync", &[]).ok();
    let writes = || spent(&proxy).iter().filter(|it| *it == "PUT ledgers").count();
    let mut values = 1..;
    let mut writes_for_a_commit = |meanwhile: &dyn Fn()| {
        let value = values.next().unwrap();
        writes();
        let commit = world.push("Next", &[("a.yaml", &gated(value))]);
        world.await_phase("Applying", &format!("\"{value}\" }}}} is not true yet"));
        meanwhile();
        world.patch("configmaps", "a", json!({"data": {"seen": value.to_string()}}));
        world.await_synced(&commit);
        writes()
    };
    // On a machine that stalls, any one wait may last.
    until("a short wait to add no write", || writes_for_a_commit(&|| {}) == 2);
    let await_second_write = || {
        let mut count = 0;
        until("a long wait to be stored", || {
            count += writes();
            count == 2
        });
    };
    assert_eq!(writes_for_a_commit(&await_second_write), 1);
}

#[test]
fn a_commit_to_one_app_costs_the_others_nothing() {
    let (world, apps) = (World::new(), ["app", "b", "c", "d"]);
    let start = apps.map(|app| world.push("Start", &[(&format!("{app}/a.yaml"), &config(app, 0))]));
    let proxy = Proxy::start(&world);
    let _daemon = serve_apps(&world, &proxy, &apps, &start[3]);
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
fn a_fetch_names_two_commits_of_a_long_history_and_follows_a_deep_force_push() {
    let world = World::new();
    let (url, _) = crate::remotes::git_daemon(&world);
    let line: Vec<_> = (0..40).map(|i| world.commit("Next", &[("a.yaml", &config("a", i))])).collect();
    world.repo.push();
    world.ask("sync", &["--repo", &url]).ok();
    world.push("One more", &[("a.yaml", &config("a", 40))]);
    world.ask("sync", &[]).ok();
    let packets = std::fs::read_to_string(world.folder.path().join("packets")).unwrap();
    let named: BTreeSet<_> = packets.lines().filter_map(|it| Some(it.split_once("< have ")?.1)).collect();
    assert_eq!(named, [&*line[24], &line[39]].into());

    world.repo.git(&["reset", "-q", "--hard", &line[0]]);
    let tip = world.push("Rewritten", &[("a.yaml", &config("a", "new"))]);
    world.ask("sync", &[]).exits(1).says("force-push");
    world.ask("resume", &["--at", &tip]).ok();
    world.ask("sync", &[]).ok();
    assert_eq!(world.value("a"), "new");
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
            ["a.yaml", "c.yaml", "c/d.yaml", "c/d/e.yaml", "c0.yaml", ".e.yaml", "f.md"][random.usize(..7)],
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
