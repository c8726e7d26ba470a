//! The role labels, when probes answer late or not at all.

use crate::components::{exec, start, with_roles};
use crate::support::api::Watcher;
use crate::support::{Json, World, eventually, until};
use serde_json::{Value, json};

const LABEL: &str = "kubeblocks.io/role";

/// A pod prints its file `late-<pod>` once, when `hold` is cleared. Otherwise it fails if `mute-<pod>` is set.
const PROBE: &str = "cd /journal
    if late=$(cat late-$HOSTNAME) && rm late-$HOSTNAME; then while [ -e hold ]; do sleep 0.1; done; echo $late; exit; fi 2>/dev/null
    [ ! -e mute-$HOSTNAME ]
    (cat leader || echo db-0) | grep -q $HOSTNAME && echo boss || echo hand";

fn three_members() -> World {
    let mut spec = with_roles(json!({}));
    spec["lifecycleActions"]["roleProbe"] =
        json!({"exec": exec(PROBE)["exec"], "periodSeconds": 1, "timeoutSeconds": 300, "failureThreshold": 1000});
    start(3, spec, &[])
}

fn write(world: &World, file: &str, text: &str) {
    world.exec("journal", &format!("cd /journal; echo {text} >next; mv next {file}"));
}

fn hold_answer(world: &World, pod: &str, role: &str) {
    let file = format!("late-{pod}");
    world.flag("hold", true);
    write(world, &file, role);
    until("the probe to start", || !world.exec("journal", "ls /journal").contains(&file));
}

/// As another probe would.
fn label(world: &World, pod: &str, role: Option<&str>) {
    world.patch("pods", pod, json!({"metadata": {"labels": {LABEL: role}}}));
}

fn bosses(pods: &[Value]) -> String {
    let labelled = pods.iter().filter(|pod| pod["metadata"]["labels"][LABEL] == "boss");
    labelled.map(|pod| pod.text("metadata.name")).collect::<Vec<_>>().join(" ")
}

/// Makes these pods say that they are the primary, and waits for the labels to follow.
fn lead(world: &World, pods: &str) {
    write(world, "leader", pods);
    until(pods, || bosses(&world.list("pods")) == pods);
}

/// Who has had the primary's label, in turn, up to `last`.
fn history(pods: &Watcher, last: &str) -> Vec<String> {
    eventually("the watch", || {
        let mut seen: Vec<_> = pods.states().iter().map(|pods| bosses(pods)).collect();
        seen.dedup();
        Some(seen).filter(|seen| seen.last().is_some_and(|it| it == last))
    })
}

#[test]
fn the_primarys_label_leaves_one_pod_before_it_comes_to_another() {
    let world = three_members();
    let (pods, _daemon) = (world.watch("pods"), world.daemon());

    // The old primary does not answer, as when it restarts.
    world.flag("mute-db-0", true);
    lead(&world, "db-1");
    world.flag("mute-db-0", false);

    // The old primary answers before the switchover, and the new one after it.
    hold_answer(&world, "db-2", "boss");
    write(&world, "leader", "db-2");
    world.flag("hold", false);
    lead(&world, "db-2");

    // A claim arrives after a later probe has moved the label.
    hold_answer(&world, "db-1", "boss");
    write(&world, "leader", "db-0");
    label(&world, "db-2", Some("hand"));
    label(&world, "db-0", Some("boss"));
    world.flag("hold", false);
    label(&world, "db-2", None);
    until("a probe", || world.get("pods", "db-2")["metadata"]["labels"][LABEL] == "hand");

    // The old primary is being deleted.
    world.patch("pods", "db-0", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    world.delete("pods", "db-0");
    lead(&world, "db-2");
    world.patch("pods", "db-0", json!({"metadata": {"finalizers": null}}));

    // Where two pods keep saying so, both are primaries.
    lead(&world, "db-1 db-2");
    let mut seen = history(&pods, "db-1 db-2");
    seen.retain(|bosses| !bosses.is_empty());
    seen.dedup();
    assert_eq!(seen, ["db-0", "db-1", "db-2", "db-0", "db-2", "db-1 db-2"]);
}

#[test]
fn a_late_answer_does_not_take_the_label_from_a_new_primary() {
    let world = three_members();
    world.flag("mute-db-1", true);
    label(&world, "db-1", None);
    let _daemon = world.daemon();
    hold_answer(&world, "db-1", "hand");
    write(&world, "leader", "db-1");
    label(&world, "db-0", Some("hand"));
    label(&world, "db-1", Some("boss"));
    let pods = world.watch("pods");
    world.flag("mute-db-1", false);
    world.flag("hold", false);
    lead(&world, "db-1 db-2");
    let seen = history(&pods, "db-1 db-2");
    assert!(seen.iter().skip_while(|it| it.is_empty()).all(|it| it.contains("db-1")), "{seen:?}");
}
