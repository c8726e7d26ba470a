//! One history, played once in peace and once under faults. `LOCKSTEP_CHAOS_FAULTS` and `LOCKSTEP_CHAOS_SEED` vary it.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Daemon, Json, World, until};
use crate::{components, hooks, modules};
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Commits one round of every kind of step. Returns the operations' texts, in order.
fn commit_round(world: &World, round: u64) -> Vec<String> {
    let image = [V2, V3, V1][round as usize % 3];
    let version = format!("{}.0.0", (round + 1) % 3);
    let texts = ["job", "exec", "early"].map(|kind| format!("{kind}-{round}"));
    let early = note_in_job(&format!("name: {}, annotations: {{lockstep.dev/sync-wave: '-1'}}", texts[2]), &texts[2]);
    let restart = format!(
        "apiVersion: lockstep.dev/v1alpha1\nkind: OpsRequest\nmetadata: {{name: restart-{round}}}
spec: {{clusterName: shop, type: Restart, restart: [{{componentName: db}}]}}\n"
    );
    world.commit(
        "State",
        &[
            ("a.yaml", &config("a", 2 * round + 1)),
            ("passing.yaml", &config(&format!("passing-{round}"), "").replace("value", "other")),
        ],
    );
    world.commit("Job", &[("job.yaml", &note_in_job(&texts[0], &texts[0]))]);
    world.commit("Deployment", &[("web.yaml", &workload("Deployment", "web", 2, image, ""))]);
    world.commit("Exec", &[("exec.yaml", &note(&texts[1], &texts[1]))]);
    world.commit("Typo", &[("b.yaml", "b: [")]);
    world.commit("State", &[("a.yaml", &config("a", 2 * round + 2))]);
    world.commit("Correct the typo", &[("b.yaml", &config("b", "").replace("value", &format!("round{round}")))]);
    world.commit("Back up, then upgrade", &[("early.yaml", &early), ("db.yaml", &components::member_set(2, &version))]);
    world.commit("Module", &[("module.yaml", &modules::module("app", &format!("v{round}"), 2, "batchCount: 2", ""))]);
    world.commit("Scale out", &[("db.yaml", &components::member_set(3, &version))]);
    world.commit("Scale in", &[("db.yaml", &components::member_set(2, &version))]);
    let script = format!("echo {round} >>/journal/hooks");
    world.commit("A hook", &[("hook.yaml", &hooks::job("name: hook", "lockstep.dev/hook: PostSync", &script))]);
    world.commit("No more hook", &[("hook.yaml", "")]);
    world.commit("Restart", &[("restart.yaml", &restart)]);
    texts.into()
}

fn start() -> World {
    let rollouts = [("StatefulSet", "db"), ("Deployment", "web")]
        .map(|(kind, name)| batches(kind, name, "batchCount: 2", ""))
        .join("---\n");
    // These bear repeating, as lifecycle actions must.
    let actions = json!({
        "switchover": components::exec("echo $KB_SWITCHOVER_CANDIDATE_NAME >/journal/next; mv /journal/next /journal/leader"),
        "memberJoin": components::exec("touch /journal/member-$KB_JOIN_MEMBER_POD_NAME"),
        "memberLeave": components::exec("cd /journal; [ ! -e member-db-2 ] || mv member-db-2 left-$(wc -l <log)"),
    });
    let mut kind = components::with_roles(actions);
    kind["lifecycleActions"]["roleProbe"]["periodSeconds"] = 15.into();
    let releases = [("0.0.0", V1), ("1.0.0", V2), ("2.0.0", V3)].map(|(name, image)| (name, json!({"main": image})));
    World::with_db(
        2,
        &[
            ("web.yaml", &workload("Deployment", "web", 2, V1, "")),
            ("rollouts.yaml", &rollouts),
            ("a.yaml", &config("a", 0)),
            ("base.yaml", &modules::base(2)),
            ("db.yaml", &components::member_set(2, "0.0.0")),
            ("kind.json", &components::definition("kind", kind)),
            ("versions.json", &components::versions("kind", &releases)),
        ],
    )
}

/// All that Git decides, without what differs between two runs by nature.
fn state(world: &World) -> BTreeMap<String, Value> {
    let mut state = BTreeMap::new();
    for plural in ["configmaps", "deployments", "statefulsets", "opsrequests"] {
        for mut object in world.list(plural) {
            if let Some(stamp) = object.pointer_mut("/spec/template/metadata/annotations") {
                *stamp = json!("restarted");
            }
            state.insert(format!("{plural}/{}", object.text("metadata.name")), json!([object["spec"], object["data"]]));
        }
    }
    let pods = world.list("pods").into_iter().filter(|pod| pod.is_ready());
    state.insert("images".into(), pods.map(|pod| pod.at("spec.containers.0.image").clone()).collect());
    state.insert("members".into(), world.exec("journal", "ls /journal; cat /journal/leader /journal/hooks").into());
    state.insert("modules".into(), modules::active(world).into());
    state
}

struct Storm<'a> {
    world: &'a World,
    proxy: Proxy,
    daemons: Vec<Daemon>,
    random: fastrand::Rng,
    /// The most requests that the writer makes between two faults.
    longest_lull: usize,
    /// Operations whose outcome a fault hid, and that the queue halted on.
    unknown: Vec<String>,
}

impl Storm<'_> {
    fn spawn(&self) -> Daemon {
        let flags = ["run", "app", "--lease-seconds", "2"];
        Daemon::start(self.world.command(&flags).env("KUBECONFIG", &self.proxy.kubeconfig))
    }

    fn writer(&self) -> usize {
        crate::support::eventually("a writer", || self.daemons.iter().position(|daemon| self.world.is_writer(daemon)))
    }

    /// Does what a person would: looks at the journal, and has the operation run again only if it left no mark there.
    fn answer_halt(&mut self) {
        let status = self.world.status();
        if status["phase"] != "Halted" || !status["requests"].as_object().is_none_or(|requests| requests.is_empty()) {
            return;
        }
        assert!(status.text("problems.0.hint").contains("may or may not"), "{status}");
        let name = status.text("problems.0.object").rsplit('/').next().unwrap().to_string();
        // The command may still be on its way, and the journal says how it ended only once it cannot go on.
        for pod in ["db-0", "db-1"] {
            let stop = "while found=$(ps | grep -E '[-]s exec-|[/]journal/hold'); do
                echo \"$found\" | while read pid _; do kill -9 $pid || true; done; done";
            self.world.exec(pod, stop);
        }
        let verb = if self.world.journal().contains(&name) { "skip" } else { "retry" };
        self.world.ask(verb, &[]);
        self.unknown.push(name);
    }

    /// Returns once the writer has made a random number of requests, or has nothing left to do.
    fn let_it_work(&mut self, head: &str) -> bool {
        let (mut left, mut is_done) = (self.random.usize(1..self.longest_lull), false);
        self.proxy.requests();
        until("some work", || {
            self.answer_halt();
            is_done = self.world.status()["appliedCommit"] == head;
            left = left
                .saturating_sub(self.proxy.requests().iter().filter(|request| !request.contains("/leases")).count());
            is_done || left == 0
        });
        !is_done
    }

    fn strike(&mut self) {
        let writer = self.writer();
        match self.random.u32(..5) {
            0 => self.daemons[writer] = self.spawn(),
            1 => {
                self.proxy.shut(true);
                let complaints = |daemon: &Daemon| daemon.log().matches("cannot re").count();
                let (before, is_long) = (complaints(&self.daemons[writer]), self.random.bool());
                until("the cut to be felt", || !is_long || complaints(&self.daemons[writer]) > before);
                self.proxy.shut(false);
            }
            2 => {
                self.daemons[writer].signal("STOP");
                until("the other copy to take over", || self.world.is_writer(&self.daemons[1 - writer]));
                self.daemons[writer].signal("CONT");
            }
            3 => {
                let mut left = self.random.u32(1..8);
                self.proxy.rule(move |request| {
                    let is_lost = left > 0 && !request.starts_with("GET") && !request.contains("/leases");
                    left -= u32::from(is_lost);
                    if is_lost { Fate::Unanswered } else { Fate::Pass }
                });
            }
            _ => {
                let new = self.spawn();
                std::mem::replace(&mut self.daemons[writer], new).stop();
            }
        }
    }
}

#[test]
fn faults_change_nothing() {
    let (wanted, seed) = (setting("LOCKSTEP_CHAOS_FAULTS", 12), setting("LOCKSTEP_CHAOS_SEED", 1));
    let (world, calm) = (start(), start());
    let (values, _calm_daemon) = (world.watch("configmaps"), calm.daemon());
    let mut storm = Storm {
        world: &world,
        proxy: Proxy::start(&world),
        daemons: Vec::new(),
        random: fastrand::Rng::with_seed(seed),
        // A round has about 1,800 requests, and is to be enough for a few faults.
        longest_lull: (1800 / wanted as usize).max(60),
        unknown: Vec::new(),
    };
    storm.daemons = vec![storm.spawn(), storm.spawn()];
    let (mut faults, mut rounds, mut operations) = (0, 0, Vec::new());
    while faults < wanted {
        operations.extend(commit_round(&world, rounds));
        commit_round(&calm, rounds);
        [&world, &calm].iter().for_each(|world| world.repo.push());
        rounds += 1;
        while storm.let_it_work(&world.repo.head()) {
            storm.strike();
            faults += 1;
        }
    }
    calm.await_synced(&calm.repo.head());
    world.await_synced(&world.repo.head());
    storm.unknown.dedup();
    println!(
        "seed {seed}: {faults} faults, {} operations, {} halts for an unknown outcome",
        operations.len(),
        storm.unknown.len()
    );

    assert_eq!((world.journal(), calm.journal()), (operations.clone(), operations));
    assert_eq!(
        values.writes_up_to(&format!("a={}", 2 * rounds)),
        (0..=2 * rounds).map(|i| format!("a={i}")).collect::<Vec<_>>()
    );
    assert_eq!(state(&world), state(&calm));
    world.ask("verify", &[]).ok();
    let finished = |world: &World| {
        let story = world.story().into_iter().filter(|line| !line.starts_with("Failed"));
        story.map(|line| line.replace("Skipped", "Applied")).collect::<Vec<_>>()
    };
    assert_eq!(finished(&world), finished(&calm));
}
