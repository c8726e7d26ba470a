//! Real databases under a client that writes all the time. With `--nocapture` each test prints what the client saw.

use crate::support::api::Watcher;
use crate::support::resizer::Resizer;
use crate::support::{Daemon, Json, World, eventually, read, until};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// Runs `write` with `$i` counting up and `$host` one of the pods, and logs the time of each write that is acknowledged.
struct Client<'a> {
    world: &'a World,
    /// How many acknowledgements earlier reports have covered.
    reported: usize,
}

impl<'a> Client<'a> {
    fn start(world: &'a World, name: &str, image: &str, write: &str) -> Self {
        let pause = std::env::var("LOCKSTEP_TEST_WRITE_PAUSE").unwrap_or("0.25".into());
        let script = format!(
            "PATH=$PATH:/usr/lib/postgresql/15/bin; i=0; pod=0; touch /tmp/acks
            while :; do i=$((i + 1)); host={name}-$pod.{name}
              if {write}; then read -r now _ </proc/uptime; echo $i $now >>/tmp/acks; else pod=$(((pod + 1) % 4)); fi; sleep {pause}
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
        // One that was made while the old claim was still going may never get another.
        if new.text("status.phase") == "Pending"
            && world.get("persistentvolumeclaims", &format!("data-{pod}")).is_null()
        {
            world.delete("pods", pod);
        }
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
        let ask = || world.try_exec(pod, "redis-cli role");
        eventually("its role", || Some(ask()).filter(|it| it.code == 0)?.stdout.lines().next().map(String::from))
    };

    // Without their Service, none can reach another.
    world.delete("services", "redis");
    until("silence", || world.try_exec("redis-0", "redis-cli -h redis-2.redis ping").code != 0);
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

/// The PostgreSQL example, under a daemon that is killed at random.
struct Life<'a> {
    world: &'a World,
    resizer: Resizer<'a>,
    files: BTreeMap<String, String>,
    daemon: Daemon,
    dice: fastrand::Rng,
    kills: usize,
}

impl Life<'_> {
    /// Waits until the last commit is applied.
    fn settle(&mut self) {
        let (world, commit) = (self.world, self.world.repo.head());
        let (mut daemon_began, mut lifetime) = (std::time::Instant::now(), self.dice.u64(500..8000));
        until("the commit to be applied", || {
            self.resizer.work();
            // A successor first waits for the Lease to run out, and its time counts from then.
            if !world.is_writer(&self.daemon) {
                daemon_began = std::time::Instant::now();
            } else if daemon_began.elapsed().as_millis() > lifetime.into() {
                (self.daemon, lifetime) = (Daemon::start(&mut world.daemon_command()), self.dice.u64(2000..30_000));
                self.kills += 1;
            }
            let status = world.status();
            assert_ne!(status["phase"], "Halted");
            status["phase"] == "Synced" && status["appliedCommit"] == commit
        });
    }

    fn edit(&mut self, file: &str, old: &str, new: &str) {
        let text = self.files.get_mut(file).unwrap();
        assert!(text.contains(old), "{old}");
        *text = text.replace(old, new);
        self.world.push(new, &[(file, text)]);
        self.settle();
    }

    fn add(&mut self, file: &str, edit: impl Fn(String) -> String) {
        self.world.push(file, &[(file, &edit(read(&format!("examples/postgres-changes/{file}"))))]);
        self.settle();
    }

    fn on_each(&self, query: &str) -> [String; 3] {
        ["postgres-0", "postgres-1", "postgres-2"].map(|pod| self.world.exec(pod, &format!("psql -Atc '{query}'")))
    }
}

#[test]
fn a_whole_life_of_postgres_loses_no_write_while_the_daemon_is_killed_at_random() {
    let world = &World::new();
    let resizer = Resizer::new(world);
    let file = |name: &str| (name.to_string(), resizer.serve(&read(&format!("examples/postgres/{name}"))));
    let files = BTreeMap::from(["postgres.yaml", "parameters.yaml", "component.yaml", "backup.yaml"].map(file));
    world.push("Start", &files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>());
    world.sync().ok();
    let seed = std::env::var("LOCKSTEP_CHAOS_SEED").map_or(1, |it| it.parse().unwrap());
    let mut life =
        Life { world, resizer, files, daemon: world.daemon(), dice: fastrand::Rng::with_seed(seed), kills: 0 };
    let ask = |query: &str| world.exec("postgres-1", &format!("psql \"$PRIMARY\" -Atc \"{query}\""));
    ask("create table writes (id int)");
    let write = "PGCONNECT_TIMEOUT=2 psql -q -U postgres -h $host -c \"insert into writes values ($i)\"";
    let (pods, mut client) = (world.watch("pods"), Client::start(world, "postgres", "postgres:15.14", write));
    let mut check = |what: &str| assert_eq!(client.report(what, || ask("select id from writes")), 0, "{what}");
    let restarts = || {
        let is_restart = |it: &&serde_json::Value| it["type"] == "DELETED" && !it.at("object.spec.subdomain").is_null();
        pods.events().iter().filter(is_restart).count()
    };

    life.add("switchover.yaml", |request| request);
    check("switchover");
    life.edit("postgres.yaml", "service-version: \"15.13\"", "service-version: \"15.14\"");
    check("upgrade");
    world
        .ask("show", &[&world.repo.head()])
        .ok()
        .says("run postgres-backup before the rollout")
        .says("a restore reaches back to");
    assert_eq!((restarts(), world.image("pods", "postgres-2")), (3, "postgres:15.14".into()));
    life.edit("backup.yaml", "0 3 * * *", "* * * * *");
    life.edit("parameters.yaml", "work_mem = 4MB", "work_mem = 8MB");
    check("reload");
    let moment = ask("select to_char(now() at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')").replace(' ', "T");
    life.edit("postgres.yaml", "storage: 1Gi", "storage: 2Gi");
    check("a bigger volume");
    assert_eq!((life.on_each("show work_mem"), restarts()), (["8MB"; 3].map(String::from), 3));
    assert_eq!(world.get("persistentvolumeclaims", "data-postgres-2").text("status.capacity.storage"), "2Gi");
    life.edit("parameters.yaml", "shared_buffers = 32MB", "shared_buffers = 48MB");
    check("restart");
    assert_eq!((life.on_each("show shared_buffers"), restarts()), (["48MB"; 3].map(String::from), 6));
    life.edit("postgres.yaml", "replicas: 3", "replicas: 4");
    assert_eq!(world.exec("postgres-3", "psql -Atc 'select count(*) > 0 from writes'"), "t");
    life.edit("postgres.yaml", "replicas: 4", "replicas: 3");
    check("scale out and in");
    life.add("restore.yaml", |restore| restore.replace("2030-01-31T12:00:00", &moment));
    check("restore");
    let expected =
        ask(&format!("select id from writes where pg_xact_commit_timestamp(xmin) <= '{moment}Z' order by id"));
    assert!(expected.lines().count() > 10 && expected != ask("select id from writes order by id"));
    assert_eq!(world.exec("postgres-restored-0", "psql -Atc 'select id from writes order by id'"), expected);
    let nightly = eventually("a nightly backup", || {
        world.status().at("schedules.0.runs").as_array().filter(|it| !it.is_empty()).cloned()
    });
    assert!(nightly.iter().all(|run| run["phase"] == "Succeed") && life.kills >= 3, "{nightly:?}");
    assert_eq!(primaries(&pods), ["postgres-0", "postgres-2", "postgres-0", "postgres-1"]);
    drop(life.daemon);

    // Without their Services, none can reach another. A standby stays one, and the primary that loses its volume
    // starts no empty database.
    ["postgres", "postgres-primary"].iter().for_each(|service| world.delete("services", service));
    replace(world, "postgres-0", false);
    replace(world, "postgres-1", true);
    await_waiting_for_a_primary(world, "postgres-1");
    let role = || world.try_exec("postgres-0", "psql -Atc 'select pg_is_in_recovery()'");
    assert_eq!(eventually("its role", || Some(role()).filter(|it| it.code == 0)).stdout, "t\n");
    replace(world, "postgres-0", true);
    await_waiting_for_a_primary(world, "postgres-0");
}
