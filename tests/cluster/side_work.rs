//! Side work never holds the queue, and one GitSync never holds another.

use crate::components::{start, with_roles};
use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Daemon, Json, World, until};
use serde_json::json;

#[test]
fn a_repair_that_fails_or_hangs_holds_up_no_commit() {
    let world = World::with(&[("guarded.yaml", &config("guarded", 1)), ("a.yaml", &config("a", 0))]);
    let proxy = Proxy::start(&world);
    let _daemon = world.start(&mut proxy.daemon(&world));
    let is_repair = |request: &str| request.starts_with("PATCH") && request.contains("/guarded");

    // As the API server answers for a webhook that is down.
    proxy.rule(move |request| if is_repair(request) { Fate::Refuse(500) } else { Fate::Pass });
    world.patch("configmaps", "guarded", json!({"data": {"value": "edited"}}));
    let status = world.await_status("the report", |status| status.text("drift.0").contains("its repair fails"));
    let condition = status.list("conditions").iter().find(|it| it["type"] == "Drifted").unwrap();
    assert!(condition["status"] == "True" && condition.text("message").contains("/guarded"), "{condition}");
    world.await_synced(&world.push("Unrelated", &[("a.yaml", &config("a", 1))]));

    proxy.rule(move |request| if is_repair(request) { Fate::Delay } else { Fate::Pass });
    until("the next attempt", || proxy.delayed() > 0);
    world.await_synced(&world.push("Unrelated", &[("a.yaml", &config("a", 2))]));
    assert_eq!(world.value("guarded"), "edited");
    proxy.rule(|_| Fate::Pass);
    proxy.release();
    until("the repair", || world.value("guarded") == "1");
    world.await_status("the report to end", |status| status.list("drift").is_empty());
}

#[test]
fn a_git_sync_whose_requests_hang_holds_up_no_other() {
    let world = World::new();
    let many: Vec<_> = (0..70).map(|i| config(&format!("slow-{i}"), 0)).collect();
    let commit = world.push("Start", &[("slow/all.yaml", &many.join("---\n")), ("app/a.yaml", &config("a", 1))]);
    let declare = |name: &str| {
        let metadata = json!({"name": name, "labels": {"world": world.namespace}});
        let spec = json!({"repo": world.repo.url(), "path": name});
        world.apply(
            &json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec})
                .to_string(),
        );
    };
    declare("slow");
    let proxy = Proxy::start(&world);
    proxy.rule(|request| if request.contains("/slow-") { Fate::Delay } else { Fate::Pass });
    let mut run = world.command(&["run", "--no-dashboard", "-l", &format!("world={}", world.namespace)]);
    let _daemon = Daemon::start(run.env("KUBECONFIG", &proxy.kubeconfig));
    until("its requests", || proxy.delayed() >= 32);
    declare("app");
    world.await_synced(&commit);
    assert_eq!(proxy.delayed(), 32, "none of them has had to time out");
}

#[test]
fn labels_and_repairs_go_on_when_git_is_down_at_a_takeover() {
    let world = start(1, with_roles(json!({})), &[("a.yaml", &config("a", 1))]);
    let (url, is_away) = crate::remotes::git_daemon(&world);
    world.ask("sync", &["--repo", &url]).ok();
    is_away.store(true, std::sync::atomic::Ordering::SeqCst);
    let role = || world.get("pods", "db-0")["metadata"]["labels"]["kubeblocks.io/role"].take();
    for has_clone in [true, false] {
        world.patch("pods", "db-0", json!({"metadata": {"labels": {"kubeblocks.io/role": null}}}));
        world.patch("configmaps", "a", json!({"data": {"value": "edited"}}));
        let daemon = world.start(&mut world.command(&["run", "app", "--no-dashboard"]));
        until("the label", || role() == "boss");
        match has_clone {
            true => until("the repair", || world.value("a") == "1"),
            false => drop(
                world.await_status("the report", |status| status.text("drift.0").contains("cannot be read just now")),
            ),
        }
        daemon.stop();
        world.shell("rm -rf cache");
    }
}
