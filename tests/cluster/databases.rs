//! Real databases under a client that writes all the time. With `--nocapture` each test prints what the client saw.

use crate::support::api::Watcher;
use crate::support::{Json, World, eventually, read, until};
use serde_json::json;
use std::collections::BTreeSet;

/// Runs `write` with `$i` counting up and `$host` one of the pods, and logs the time of each write that is acknowledged.
struct Client<'a> {
    world: &'a World,
    /// How many acknowledgements earlier reports have covered.
    reported: usize,
}

impl<'a> Client<'a> {
    fn start(world: &'a World, name: &str, image: &str, write: &str) -> Self {
        let script = format!(
            "PATH=$PATH:/usr/lib/postgresql/15/bin; i=0; pod=0; touch /tmp/acks
            while :; do i=$((i + 1)); host={name}-$pod.{name}
              if {write}; then read -r now _ </proc/uptime; echo $i $now >>/tmp/acks; else pod=$(((pod + 1) % 4)); fi; sleep 0.05
            done 2>/dev/null"
        );
        let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": image, "command": ["sh", "-c", script]}]});
        world
            .kubectl(
                &["create", "-f", "-"],
                &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec}).to_string(),
            )
            .ok();
        until("the client", || world.get("pods", "client").is_ready());
        let client = Self { world, reported: 0 };
        client.await_write();
        client
    }

    fn acks(&self) -> Vec<(String, f64)> {
        let ack = |line: &str| line.split_once(' ').map(|(id, time)| (id.into(), time.parse().unwrap()));
        self.world.exec("client", "cat /tmp/acks").lines().filter_map(ack).collect()
    }

    fn await_write(&self) {
        let before = self.acks().len();
        until("a write", || self.acks().len() > before);
    }

    /// Returns how many acknowledged writes `stored` does not list.
    fn report(&mut self, what: &str, stored: impl Fn() -> String) -> usize {
        self.await_write();
        let (acks, stored) = (self.acks(), stored());
        let stored: BTreeSet<_> = stored.lines().collect();
        let (lost, recent) =
            (acks.iter().filter(|(id, _)| !stored.contains(&**id)).count(), &acks[self.reported.saturating_sub(1)..]);
        let pause = recent.windows(2).map(|pair| pair[1].1 - pair[0].1).fold(0.0, f64::max);
        println!("{what}: {} writes, {lost} lost, longest pause {pause:.1} s", recent.len());
        self.reported = acks.len();
        lost
    }
}

/// Each pod that has had the primary's label, in turn. Never do two have it at once.
fn primaries(pods: &Watcher) -> Vec<String> {
    let mut all = Vec::new();
    for state in pods.states() {
        let labelled = state.iter().filter(|pod| pod["metadata"]["labels"]["kubeblocks.io/role"] == "primary");
        let labelled: Vec<String> = labelled.map(|pod| pod.text("metadata.name").into()).collect();
        assert!(labelled.len() < 2, "{labelled:?}");
        all.extend(labelled);
    }
    all.dedup();
    all
}

const REDIS_WRITE: &str = "[ \"$(timeout 1 redis-cli -h $host sadd writes $i)\" = 1 ]";

#[test]
fn redis_loses_no_write_in_an_upgrade_a_scale_out_and_a_scale_in() {
    let redis = read("examples/redis/redis.yaml");
    let world = World::with(&[("redis.yaml", &redis), ("component.yaml", &read("examples/redis/component.yaml"))]);
    let (pods, mut client) = (world.watch("pods"), Client::start(&world, "redis", "redis:7.2", REDIS_WRITE));
    let upgraded = redis.replace("service-version: \"7.2\"", "service-version: \"7.4\"");
    for (what, replicas, leaders) in [("upgrade", 3, 2), ("scale-out", 4, 2), ("scale-in", 1, 3)] {
        world.push(what, &[("redis.yaml", &upgraded.replace("replicas: 3", &format!("replicas: {replicas}")))]);
        world.sync().ok();
        let leaders = &["redis-0", "redis-1", "redis-0"][..leaders];
        assert_eq!(client.report(what, || world.exec(leaders[leaders.len() - 1], "redis-cli smembers writes")), 0);
        assert_eq!(primaries(&pods), leaders);
    }
    let steps = world.records()[1]["steps"].clone();
    assert!(
        steps.text("0.title").starts_with("switchover from redis-0 to redis-1")
            && steps.text("0.detail") == "in image redis:7.2",
        "{steps}"
    );
}

/// Deletes a pod, with its volume or without, and waits for the next of its name to run.
fn replace(world: &World, pod: &str, loses_volume: bool) {
    let old = world.get("pods", pod);
    if loses_volume {
        world.kubectl(&["delete", "pvc", &format!("data-{pod}"), "--wait=false"], "").ok();
    }
    world.delete("pods", pod);
    until("the next pod", || {
        let new = world.get("pods", pod);
        new.text("metadata.uid") != old.text("metadata.uid") && new.text("status.phase") == "Running"
    });
}

fn await_waiting_for_a_primary(world: &World, pod: &str) {
    until("it to wait", || {
        assert!(!world.get("pods", pod).is_ready(), "{pod} has made itself the primary");
        world.kubectl(&["logs", pod], "").text.contains("waiting for a primary")
    });
}

#[test]
fn redis_starts_no_second_primary_whoever_is_silent_or_comes_back_first() {
    let world = World::with(&[
        ("redis.yaml", &read("examples/redis/redis.yaml")),
        ("component.yaml", &read("examples/redis/component.yaml")),
    ]);
    world.exec("redis-0", "redis-cli set order paid");
    let new = "ops new --type Switchover --cluster shop --component redis --set candidateName=redis-2";
    world.push("Switch", &[("request.yaml", &world.lockstep(&new.split(' ').collect::<Vec<_>>()).ok().stdout)]);
    world.sync().ok();
    let role = |pod: &str| {
        let ask = || world.kubectl(&["exec", pod, "--", "redis-cli", "role"], "");
        eventually("its role", || Some(ask()).filter(|it| it.code == 0)?.stdout.lines().next().map(String::from))
    };

    // Without their Service, none can reach another.
    world.delete("services", "redis");
    until("silence", || {
        world.kubectl(&["exec", "redis-0", "--", "redis-cli", "-h", "redis-2.redis", "ping"], "").code != 0
    });
    for (pod, was) in [("redis-0", "slave"), ("redis-2", "master")] {
        replace(&world, pod, false);
        assert_eq!(role(pod), was, "{pod}");
    }
    replace(&world, "redis-0", true);
    await_waiting_for_a_primary(&world, "redis-0");
    world.sync().ok();
    until("the copy", || world.get("pods", "redis-0").is_ready());
    assert_eq!(["redis-0", "redis-1", "redis-2"].map(role), ["slave", "slave", "master"]);
    assert_eq!(world.exec("redis-0", "redis-cli get order"), "paid");
}

/// The same upgrade without lockstep's help, for the docs to compare with.
#[test]
#[ignore = "it measures Kubernetes without lockstep, for the manual"]
fn a_plain_rolling_update_takes_the_primary_away() {
    let redis = read("examples/redis/redis.yaml").replace("lockstep.dev/", "example.com/");
    let world = World::with(&[("redis.yaml", &redis)]);
    let mut client = Client::start(&world, "redis", "redis:7.2", REDIS_WRITE);
    let before = world.exec("redis-0", "redis-cli info server | grep run_id");
    world.push("Upgrade", &[("redis.yaml", &redis.replace("redis:7.2", "redis:7.4"))]);
    world.sync().ok();
    client.report("plain rolling update", || world.exec("redis-0", "redis-cli smembers writes"));
    assert_ne!(world.exec("redis-0", "redis-cli info server | grep run_id"), before);
    assert!(world.exec("redis-0", "redis-cli role").starts_with("master"));
}

#[test]
fn postgres_loses_no_write_in_a_switchover_and_a_rolling_restart() {
    let world = World::with(&[("postgres.yaml", &read("examples/postgres/postgres.yaml"))]);
    world.exec("postgres-0", "psql -c 'create table writes (id int)'");
    let write = "PGCONNECT_TIMEOUT=2 psql -q -U postgres -h $host -c \"insert into writes values ($i)\"";
    let (pods, mut client) = (world.watch("pods"), Client::start(&world, "postgres", "postgres:15", write));
    let requests =
        [("Switchover", &["--set", "candidateName=postgres-2"][..], "postgres-2"), ("Restart", &[], "postgres-0")];
    for (kind, more, leader) in requests {
        let request = world.lockstep(
            &[&["ops", "new", "--type", kind, "--cluster", "shop", "--component", "postgres"], more].concat(),
        );
        world.push(kind, &[("request.yaml", &request.ok().stdout)]);
        world.sync().ok();
        assert_eq!(
            client.report(&format!("postgres {kind}"), || world.exec(leader, "psql -Atc 'select id from writes'")),
            0
        );
    }
    assert_eq!(primaries(&pods), ["postgres-0", "postgres-2", "postgres-0"]);
    assert_eq!(pods.events().iter().filter(|event| event["type"] == "DELETED").count(), 3);
    let standbys = "psql -h postgres-primary -Atc 'select count(*) from pg_stat_replication' || true";
    until("both standbys to follow", || world.exec("postgres-1", standbys) == "2");

    // The primary loses its volume. A new, empty database must not take its place.
    replace(&world, "postgres-0", true);
    await_waiting_for_a_primary(&world, "postgres-0");
}
