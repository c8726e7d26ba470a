//! BatchRollout, watched pod by pod from outside lockstep.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Json, World, until};
use serde_json::{Value, json};

struct Rig {
    world: World,
    kind: &'static str,
    replicas: u32,
}

fn on(image: &str, pods: &[Value]) -> usize {
    pods.iter()
        .filter(|pod| pod.text("spec.containers.0.image") == image && pod.text("metadata.name").starts_with("app-"))
        .count()
}

fn ready(pods: &[Value]) -> usize {
    pods.iter().filter(|pod| pod.is_ready() && pod.text("metadata.name").starts_with("app-")).count()
}

impl Rig {
    fn new(kind: &'static str, replicas: u32, strategy: &str, more: &str) -> Self {
        let (app, rollout) = (workload(kind, "app", replicas, V1, ""), batches(kind, "app", strategy, more));
        Self { world: World::with(&[("app.yaml", &app), ("rollout.yaml", &rollout)]), kind, replicas }
    }

    fn push(&self, image: &str) -> String {
        self.world.push(image, &[("app.yaml", &workload(self.kind, "app", self.replicas, image, ""))])
    }

    fn plural(&self) -> String {
        format!("{}s", self.kind.to_lowercase())
    }

    fn spec(&self) -> Value {
        self.world.get(&self.plural(), "app")["spec"].take()
    }

    fn running(&self, image: &str) -> usize {
        let mut pods = self.world.list("pods");
        pods.retain(|pod| pod.at("metadata.deletionTimestamp").is_null());
        on(image, &pods)
    }

    /// The spec is what it was `before`, but for the image.
    #[track_caller]
    fn assert_released(&self, mut before: Value, image: &str) {
        before["template"]["spec"]["containers"][0]["image"] = image.into();
        assert_eq!((self.spec(), self.running(image)), (before, self.replicas as usize));
    }
}

fn five_in_three(kind: &'static str) {
    let rig = Rig::new(kind, 5, "batchCount: 3, needConfirm: true", "");
    let (world, before) = (&rig.world, rig.spec());
    let pods = world.watch("pods");
    let most = |image| pods.states().iter().map(|pods| on(image, pods)).max().unwrap();
    let commit = rig.push(V2);
    world.plan(&[]).ok().says("2, 4, 5");
    for (batch, updated) in [(1, 2), (2, 4)] {
        world.sync().exits(3).says(&format!("batch {batch} of 3")).says("lockstep approve app");
        assert_eq!((most(V2), rig.running(V2), rig.running(V1)), (updated, updated, 5 - updated));
        assert_eq!(world.get("batchrollouts", "app").text("status.releaseStatus.progress"), "WaitingForConfirmation");
        world.ask("approve", &[]).ok();
    }
    world.sync().ok();
    rig.assert_released(before, V2);
    assert_eq!(world.records()[1].each("interventions", "action"), ["approve"; 2]);
    assert_eq!(world.status()["appliedCommit"], commit);

    let _daemon = world.daemon();
    rig.push(BAD);
    world.await_phase("Applying", "cannot pull image");
    until("the whole batch", || most(BAD) >= 2);
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled in batch 1");
    assert_eq!(most(BAD), 2);
    let least = pods.states().iter().skip(5).map(|pods| ready(pods)).min().unwrap();
    assert_eq!(least, if kind == "Deployment" { 5 } else { 3 });
}

#[test]
fn a_stateful_set_stops_after_each_batch() {
    five_in_three("StatefulSet");
}

#[test]
fn a_deployment_stops_after_each_batch_and_never_dips() {
    five_in_three("Deployment");
}

#[test]
fn a_fix_on_top_of_a_half_done_rollout_loses_no_healthy_pod() {
    let rig = Rig::new("Deployment", 4, "batchCount: 2, needConfirm: true", "");
    let (world, before) = (&rig.world, rig.spec());
    let (pods, _daemon) = (world.watch("pods"), world.daemon());
    rig.push(V2);
    world.await_phase("Waiting", "batch 1");
    world.ask("expedite", &[&rig.push(BAD)]).ok();
    world.await_phase("Applying", "cannot pull image");
    until("the whole batch", || rig.running(BAD) == 2);
    let seen = pods.events().len();
    let fix = rig.push(V3);
    world.await_phase("Waiting", "batch 1");
    assert_eq!((rig.running(V3), rig.running(BAD)), (2, 0));
    let states = pods.states();
    assert!(states[4..].iter().all(|pods| ready(pods) >= 4));
    // Superseded versions only drain.
    assert!([V1, V2].iter().all(|image| states[seen..].is_sorted_by(|a, b| on(image, a) >= on(image, b))));
    world.ask("approve", &[]).ok();
    world.await_synced(&fix);
    rig.assert_released(before, V3);
}

fn rollback(kind: &'static str) {
    let rig =
        Rig::new(kind, 2, "batchCount: 2, needConfirm: true", "  progressDeadlineSeconds: 2\n  onFailure: Rollback\n");
    let (world, before) = (&rig.world, rig.spec());
    let bad = rig.push(BAD);
    world.sync().exits(1).says("rolled back, so Git and the cluster differ");
    assert_eq!(world.get("batchrollouts", "app").text("status.releaseStatus.progress"), "RolledBack");
    world.patch(&rig.plural(), "app", json!({"metadata": {"labels": {"lockstep.dev/managed": "edited"}}}));
    world.sync().exits(1);
    rig.assert_released(before.clone(), V1);
    world.repo.revert(&bad);
    world.repo.push();
    world.sync().ok();
    rig.assert_released(before, V1);
}

#[test]
fn a_stateful_set_is_rolled_back_and_stays_so() {
    rollback("StatefulSet");
}

#[test]
fn a_deployment_is_rolled_back_and_stays_so() {
    rollback("Deployment");
}

#[test]
fn neither_an_outage_nor_a_restart_uses_up_the_deadline() {
    let rig = Rig::new("StatefulSet", 1, "batchCount: 1", "  progressDeadlineSeconds: 10\n");
    let (world, proxy) = (&rig.world, Proxy::start(&rig.world));
    proxy.rule(|request| if request.contains("/eviction") { Fate::Refuse(503) } else { Fate::Pass });
    let daemon = world.start(&mut proxy.daemon(world));
    rig.push(V2);
    let is_evicting = || proxy.requests().iter().any(|request| request.contains("/eviction"));
    until("the batch to begin", is_evicting);
    let began = std::time::Instant::now();
    until("an attempt after the deadline", || {
        let status = world.status();
        assert_ne!(status["phase"], "Halted", "{status}");
        is_evicting() && began.elapsed().as_secs() > 12
    });
    drop(daemon);

    let _successor = world.daemon();
    until("the pod to be replaced", || rig.running(V2) == 1);
}

#[test]
fn git_opens_a_gate_only_by_a_change_and_a_revert_meets_none() {
    let rollout = |confirmed: u32| {
        batches(
            "Deployment",
            "app",
            "batchCount: 2, useBeta: true, needConfirm: true",
            &format!("  confirmBatchNum: {confirmed}\n"),
        )
    };
    let rig = Rig::new("Deployment", 3, "batchCount: 2, useBeta: true, needConfirm: true", "  confirmBatchNum: 1\n");
    let world = &rig.world;
    let v2 = rig.push(V2);
    world.sync().exits(3).says("batch 1 of 3");
    world.push("Wrong batch", &[("rollout.yaml", &rollout(5))]);
    world.sync().exits(3).says("batch 1 of 3");
    world.push("Confirm", &[("rollout.yaml", &rollout(1)), ("a.yaml", &config("a", 1))]);
    world.sync().exits(3).says("batch 2 of 3");
    assert_eq!(world.value("a"), "");

    let hotfix = world.push("Hotfix", &[("b.yaml", &config("b", 1))]);
    world.ask("expedite", &[&hotfix]).ok();
    world.sync().exits(3).says("batch 2 of 3");
    assert_eq!((world.value("b"), rig.running(V2)), ("1".into(), 2));
    world.push("Confirm again", &[("rollout.yaml", &rollout(2))]);
    world.sync().ok();
    world.repo.revert(&v2);
    world.repo.push();
    world.sync().ok();
    assert_eq!(rig.running(V1), 3);
}

#[test]
fn a_check_after_each_batch_and_a_pause_come_before_the_next() {
    let check = "  afterBatch: {opsDefinitionName: note-exec, parameters: [{name: text, value: checked}]}\n";
    let world = World::with_db(
        3,
        &[("rollout.yaml", &batches("StatefulSet", "db", "batches: [1, 100%], grayTimeBetweenBatchSeconds: 1", check))],
    );
    world.flag("fail", true);
    world.push("Upgrade", &[("db.yaml", &db_at(3, V2))]);
    world.sync().exits(1).says("note-exec failed after batch 1");
    assert_eq!(Value::from(world.list("pods")).each("", "spec.containers.0.image")[..3], [V1, V1, V2]);
    world.flag("fail", false);
    world.ask("retry", &[]).ok();
    world.sync().ok().says("pausing");
    assert_eq!(world.journal(), ["checked"; 3]);
}

#[test]
fn a_disruption_budget_holds_evictions_but_not_a_broken_pod() {
    let budget = |least: u32| {
        format!(
            "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {{name: app}}\nspec: {{minAvailable: {least}, selector: {{}}}}\n"
        )
    };
    let rig = Rig::new("StatefulSet", 3, "batchCount: 1", "");
    let world = &rig.world;
    world.kubectl(&["apply", "-f", "-"], &budget(3)).ok();
    let (pods, _daemon) = (world.watch("pods"), world.daemon());
    rig.push(BAD);
    world.await_phase("Applying", "a disruption budget protects app-2");
    world.kubectl(&["apply", "-f", "-"], &budget(2)).ok();
    world.await_phase("Applying", "cannot pull image");
    world.await_synced(&rig.push(V2));
    assert_eq!(pods.states()[3..].iter().map(|pods| ready(pods)).min(), Some(2));
}

fn autoscaled(kind: &'static str) {
    let rig = Rig::new(kind, 2, "batchCount: 2, needConfirm: true", "");
    let (world, _daemon) = (&rig.world, rig.world.daemon());
    let autoscaler = |least: u32| {
        format!(
            "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {{name: app}}
spec: {{minReplicas: {least}, maxReplicas: 9, scaleTargetRef: {{apiVersion: apps/v1, kind: {kind}, name: app}}}}\n"
        )
    };
    let commit = rig.push(V2);
    world.await_phase("Waiting", "batch 1 of 2, 1 of 2");
    world.kubectl(&["apply", "-f", "-"], &autoscaler(4)).ok();
    // A StatefulSet makes new pods from the new template.
    let updated = if kind == "Deployment" { 2 } else { 3 };
    world.await_phase("Waiting", &format!("batch 1 of 2, {updated} of 4"));
    until("the old pods", || rig.running(V1) == 4 - updated);
    world.ask("approve", &[]).ok();
    world.await_synced(&commit);
    assert_eq!((rig.spec()["replicas"].as_u64(), rig.running(V2)), (Some(4), 4));
}

#[test]
fn an_autoscaler_may_scale_a_deployment_in_mid_rollout() {
    autoscaled("Deployment");
}

#[test]
fn an_autoscaler_may_scale_a_stateful_set_in_mid_rollout() {
    autoscaled("StatefulSet");
}

#[test]
fn a_workload_that_ran_before_lockstep_is_rolled_in_batches_and_keeps_its_own_strategy() {
    let world = World::new();
    let own = workload("Deployment", "app", 2, V1, "").replace("  selector:", "  minReadySeconds: 1\n  selector:");
    world.kubectl(&["apply", "--server-side", "-f", "-"], &own).ok();
    world.kubectl(&["rollout", "status", "deployment/app"], "").ok();
    let rollout = batches("Deployment", "app", "batchCount: 2, needConfirm: true", "");
    world.push("Adopt", &[("app.yaml", &workload("Deployment", "app", 2, V2, "")), ("rollout.yaml", &rollout)]);
    world.sync().exits(3).says("1 of 2 updated");
    world.ask("approve", &[]).ok();
    world.sync().ok();
    assert_eq!(world.get("deployments", "app").at("spec.minReadySeconds"), 1);
    world.push("Recreate", &[("app.yaml", &own.replace("minReadySeconds: 1", "strategy: {type: Recreate}"))]);
    world.sync().exits(1).says("rollout.yaml:6").says("rules out batches");
}
