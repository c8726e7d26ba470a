//! Lifecycle actions: when they fire, where, with what, and what a failure holds up.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Json, World, until};
use serde_json::{Value, json};

/// `db`, as a component whose primary is the pod named in the journal's file `leader`, at first `db-0`.
pub fn member_set(replicas: u32, version: &str) -> String {
    let annotations = format!(
        "  annotations: {{lockstep.dev/component-definition: kind, lockstep.dev/service-version: '{version}'}}\nspec:\n"
    );
    workload("StatefulSet", "db", replicas, V1, &format!("          env: [{{name: OWN, value: own}}]\n{WITH_JOURNAL}"))
        .replacen("spec:\n", &annotations, 1)
}

pub fn exec(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-ec", script]}})
}

/// Writes a line to the journal, waits while the flag `hold` is set, and fails if `fail` is.
fn noting(line: &str) -> Value {
    exec(&format!("echo {line} >>/journal/log; while [ -e /journal/hold ]; do sleep 0.1; done; [ ! -e /journal/fail ]"))
}

pub fn with_roles(mut actions: Value) -> Value {
    actions["roleProbe"] =
        exec("[ ! -e /journal/mute ]; [ $HOSTNAME = $(cat /journal/leader || echo db-0) ] && echo boss || echo hand");
    actions["roleProbe"]["periodSeconds"] = 2.into();
    json!({"roles": [{"name": "boss", "updatePriority": 2}, {"name": "hand", "updatePriority": 1}], "lifecycleActions": actions})
}

pub fn definition(name: &str, spec: Value) -> String {
    json!({"apiVersion": "apps.kubeblocks.io/v1", "kind": "ComponentDefinition", "metadata": {"name": name}, "spec": spec}).to_string()
}

pub fn versions(definition: &str, releases: &[(&str, Value)]) -> String {
    let rules =
        json!([{"compDefs": [definition], "releases": releases.iter().map(|(name, _)| name).collect::<Vec<_>>()}]);
    let releases: Vec<_> =
        releases.iter().map(|(name, images)| json!({"name": name, "serviceVersion": name, "images": images})).collect();
    let spec = json!({"compatibilityRules": rules, "releases": releases});
    json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "ComponentVersion", "metadata": {"name": definition}, "spec": spec}).to_string()
}

pub fn start(replicas: u32, spec: Value, more: &[(&str, &str)]) -> World {
    World::with(
        &[
            &[
                ("db.yaml", &*member_set(replicas, "")),
                ("kind.json", &definition("kind", spec)),
                ("journal.yaml", JOURNAL),
            ],
            more,
        ]
        .concat(),
    )
}

fn switchover() -> Value {
    exec(
        "echo switch $KB_SWITCHOVER_CURRENT_NAME $KB_SWITCHOVER_ROLE $KB_SWITCHOVER_CANDIDATE_NAME >>/journal/log
        echo $KB_SWITCHOVER_CANDIDATE_NAME >/journal/leader; while [ -e /journal/hold ]; do sleep 0.1; done",
    )
}

#[test]
fn each_action_fires_on_its_occasion() {
    let mut spec = with_roles(json!({
        "postProvision": {"customHandler": {"exec": noting("provision $HOSTNAME $KB_CLUSTER_COMPONENT_POD_NAME_LIST $PLAIN $MAPPED $OWN")["exec"], "targetPodSelector": "All"}},
        "accountProvision": noting("$HOSTNAME \"$KB_ACCOUNT_STATEMENT\" | tee /dev/stderr"),
        "memberJoin": noting("join $KB_JOIN_MEMBER_POD_NAME $HOSTNAME ${KB_PRIMARY_POD_FQDN%%.*}"),
        "memberLeave": {"exec": noting("leave $KB_LEAVE_MEMBER_POD_NAME $HOSTNAME")["exec"], "targetPodSelector": "Role", "matchingKey": "boss"},
        "switchover": switchover(),
        "preTerminate": {"exec": noting("end $HOSTNAME $MAPPED")["exec"], "targetPodSelector": "Ordinal", "matchingKey": "0"},
        "dataDump": exec("false"),
    }));
    spec["vars"] = json!([{"name": "PLAIN", "value": "plain-$(KB_COMP_NAME)"}, {"name": "MAPPED", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "value"}}}]);
    spec["systemAccounts"] =
        json!([{"name": "root", "initAccount": true}, {"name": "app", "statement": "create $(USERNAME) $(PASSWD)"}]);
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: shop-db-account-app}\nstringData: {password: hunter2}\n";
    let world = start(2, spec, &[("secret.yaml", secret), ("map.yaml", &config("map", "mapped"))]);
    world.ask("show", &["HEAD"]).ok().says("never fires dataDump").says("create app ***").hides("hunter2");
    world.commit("Out", &[("db.yaml", &member_set(4, ""))]);
    let request = world.lockstep(&[
        "ops",
        "new",
        "--type",
        "Switchover",
        "--cluster",
        "shop",
        "--component",
        "db",
        "--set",
        "candidateName=db-2",
    ]);
    world.commit("Switch", &[("request.yaml", &request.ok().stdout)]);
    world.commit("In", &[("db.yaml", &member_set(2, ""))]);
    world.push("End", &[("db.yaml", ""), ("map.yaml", ""), ("kind.json", "")]);
    world
        .plan(&[])
        .ok()
        .says("memberJoin for db-3")
        .says("memberLeave for db-2")
        .says("preTerminate of")
        .says(&format!("in image {V1}"));
    world.sync().ok().says("switchover from db-2 to db-0").says("memberLeave for db-3");
    let expected = [
        "provision db-0 db-0,db-1 plain-db mapped own",
        "provision db-1 db-0,db-1 plain-db mapped own",
        "db-0 create app hunter2",
        "join db-2 db-2 db-0",
        "join db-3 db-3 db-0",
        "switch db-0 boss db-2",
        "leave db-3 db-2",
        "switch db-2 boss db-0",
        "leave db-2 db-0",
        "end db-0 mapped",
    ];
    assert_eq!(world.journal(), expected);
}

#[test]
fn a_failed_leave_holds_the_scale_in_and_a_crash_repeats_it() {
    let mut leave = noting("leave $KB_LEAVE_MEMBER_POD_NAME");
    leave["retryPolicy"] = json!({"maxRetries": 1, "retryInterval": 10});
    leave["timeoutSeconds"] = 300.into();
    let world = start(
        3,
        json!({"lifecycleActions": {"memberLeave": leave, "accountProvision": noting("account"), "preTerminate": noting("end")}}),
        &[],
    );
    world.flag("fail", true);
    world.push("In", &[("db.yaml", &member_set(1, ""))]);
    world.sync().exits(1).says("memberLeave: the command in db-2 exited with 1");
    assert_eq!((world.journal().len(), world.list("pods").len()), (2, 4));

    world.flag("fail", false);
    world.flag("hold", true);
    world.ask("retry", &[]).ok();
    let daemon = world.daemon();
    until("the action", || world.journal().len() == 3);
    drop(daemon);
    let _daemon = world.daemon();
    until("it to run again", || world.journal().len() == 4);
    assert_eq!(world.exec("db-2", "ps | grep -c '[j]ournal/hold'"), "1");
    world.flag("hold", false);
    world.await_synced(&world.repo.head());

    // A stop changes no membership, and with no pod left preTerminate is passed over.
    world.await_synced(&world.push("Stop", &[("db.yaml", &member_set(0, ""))]));
    world.await_synced(&world.push("End", &[("db.yaml", "")]));
    world.ask("show", &["HEAD"]).ok().says("no pod is running");
    assert_eq!(world.journal(), [vec!["leave db-2"; 4], vec!["leave db-1"]].concat());
}

#[test]
fn an_action_runs_in_the_image_of_the_release_that_its_pod_runs() {
    // Only the Redis image has redis-server.
    let tell = "echo $KB_JOIN_MEMBER_POD_NAME$KB_LEAVE_MEMBER_POD_NAME $OWN $(command -v redis-server || echo busybox) >>/journal/log";
    let release = |action_image| {
        versions("kind", &[("1.0.0", json!({"main": V2, "MemberJoin": action_image, "memberleave": action_image}))])
    };
    let world = start(
        1,
        json!({"lifecycleActions": {"memberJoin": exec(tell), "memberLeave": exec(tell)}}),
        &[("versions.json", &release("redis:7.2"))],
    );
    world.commit("Out", &[("db.yaml", &member_set(3, "1.0.0"))]);
    world.commit("In, and another image", &[("db.yaml", &member_set(2, "1.0.0")), ("versions.json", &release(V3))]);
    world.commit("The version alone", &[("versions.json", &release(V2))]);
    world.push("In again", &[("db.yaml", &member_set(1, "1.0.0"))]);
    world.plan(&[]).ok().says(&format!("memberLeave: redis:7.2 → {V3} (release 1.0.0)"));
    let pods = world.watch("pods");
    world.sync().ok();
    let redis = "own /usr/local/bin/redis-server";
    assert_eq!(
        world.journal(),
        [format!("db-1 {redis}"), format!("db-2 {redis}"), format!("db-2 {redis}"), "db-1 own busybox".into()]
    );
    assert_eq!(pods.events().iter().map(|event| event.list("object.spec.ephemeralContainers").len()).max(), Some(1));
    assert!(world.records()[3].text("steps.1.title").starts_with("roll out"));

    world.push("No such version", &[("db.yaml", &member_set(1, "2.0.0"))]);
    world.sync().exits(1).says("db.yaml:5").says("no release of 2.0.0").says("Its releases are of 1.0.0");
}

#[test]
fn followers_go_first_and_the_primary_changes_once_even_across_a_crash() {
    let releases = versions("kind", &[("1.0.0", json!({"main": V1})), ("2.0.0", json!({"main": V2}))]);
    let spec = definition("kind", with_roles(json!({"switchover": switchover()})));
    let world = World::with(&[
        ("db.yaml", &member_set(3, "1.0.0")),
        ("kind.json", &spec),
        ("versions.json", &releases),
        ("journal.yaml", JOURNAL),
    ]);
    let role = |pod| world.get("pods", pod)["metadata"]["labels"]["kubeblocks.io/role"].clone();
    assert_eq!([role("db-0"), role("db-1")], ["boss", "hand"]);
    let daemon = world.daemon();
    world.ask("suspend", &[]).ok();
    world.await_phase("Suspended", "");
    world.exec("journal", "echo db-2 >/journal/leader");
    until("the labels to follow", || role("db-2") == "boss" && role("db-0") == "hand");
    world.ask("resume", &[]).ok();

    world.flag("mute", true);
    let pods = world.watch("pods");
    let upgrade = world.push("Upgrade", &[("db.yaml", &member_set(3, "2.0.0"))]);
    world.await_phase("Halted", "the roles cannot be probed");
    until("the stale label to go", || role("db-2").is_null());
    assert!(pods.events().iter().all(|event| event.at("object.metadata.deletionTimestamp").is_null()));
    world.flag("mute", false);
    world.flag("hold", true);
    world.ask("retry", &[]).ok();
    until("the switchover", || !world.journal().is_empty());
    drop(daemon);
    world.sync().ok();
    let deleted = pods.events().into_iter().filter(|event| event["type"] == "DELETED");
    assert_eq!(
        deleted.map(|event| event.text("object.metadata.name").to_string()).collect::<Vec<_>>(),
        ["db-1", "db-0", "db-2"]
    );
    assert_eq!(
        (world.journal(), &world.status()["appliedCommit"]),
        (vec!["switch db-2 boss db-0".into()], &json!(upgrade))
    );
}

#[test]
fn a_probe_that_does_not_get_through_fails_nothing() {
    let releases = [("1.0.0", json!({"main": V1})), ("2.0.0", json!({"main": V2}))];
    let more = [("db.yaml", &*member_set(2, "1.0.0")), ("versions.json", &versions("kind", &releases))];
    let world = start(2, with_roles(json!({"switchover": switchover()})), &more);
    let proxy = Proxy::start(&world);
    let _daemon = world.start(&mut proxy.daemon(&world));
    proxy.rule(|request| if request.contains("/exec?") { Fate::Refuse(503) } else { Fate::Pass });
    let mut probes = 0;
    proxy.requests();
    until("more lost probes than failureThreshold", || {
        probes += proxy.requests().iter().filter(|request| request.contains("db-0/exec?")).count();
        probes > 4
    });
    assert_eq!(world.get("pods", "db-0")["metadata"]["labels"]["kubeblocks.io/role"], "boss");

    let upgrade = world.push("Upgrade", &[("db.yaml", &member_set(2, "2.0.0"))]);
    let status = world.await_status("the trouble to show", |status| {
        status["phase"] == "Halted" || status.text("message").contains("trying again")
    });
    assert!(status["phase"] == "Applying" && status.text("message").contains("roleProbe of db-0"), "{status}");
    proxy.rule(|_| Fate::Pass);
    world.await_synced(&upgrade);
    assert_eq!(world.story(), ["Applied Upgrade"]);
    assert_eq!(world.journal(), ["switch db-0 boss db-1"]);

    proxy.rule(|request| if request.contains("db-1/exec?") { Fate::Refuse(503) } else { Fate::Pass });
    // A probe that got through before this could still answer, and the pod would be labelled a follower.
    proxy.requests();
    until("a lost probe", || proxy.requests().iter().any(|request| request.contains("db-1/exec?")));
    world.exec("journal", "echo db-0 >/journal/leader");
    until("the old primary to lose its label", || {
        world.get("pods", "db-1")["metadata"]["labels"]["kubeblocks.io/role"].is_null()
    });
}

#[test]
fn what_cannot_be_supplied_is_an_error_when_it_would_fire_and_a_timeout_stops_the_action() {
    let vars = json!([{"name": "HOST", "valueFrom": {"serviceVarRef": {"host": "Required"}}}, {"name": "URL", "value": "http://$(HOST)"}]);
    let spec = |action: Value| json!({"vars": vars, "lifecycleActions": {"postProvision": noting("fine"), "memberJoin": action}});
    let world = start(1, spec(json!({"builtinHandler": "redis"})), &[]);
    world.push("Out", &[("db.yaml", &member_set(2, ""))]);
    world.sync().exits(1).says("builtinHandler redis");
    let mut slow = exec("sleep 7777");
    slow["timeoutSeconds"] = 1.into();
    for (action, cause) in [
        (noting("$URL"), "needs the variable HOST"),
        (exec("/journal/join.sh"), "cannot supply its serviceVarRef"),
        (noting("$KB_PRIMARY_POD_FQDN"), "needs the variable KB_PRIMARY_POD_FQDN"),
        (slow, "timed out after 1 s"),
    ] {
        world.push("Correct the definition", &[("kind.json", &definition("kind", spec(action)))]);
        world.sync().exits(1).says(cause);
    }
    assert_eq!(world.exec("db-1", "ps | grep -c '[s]leep 7777' || true"), "0");
    world.ask("skip", &[]).ok();
    world.sync().ok();
    assert_eq!(
        (world.journal(), world.get("statefulsets", "db").at("spec.replicas").as_u64()),
        (vec!["fine".into()], Some(1))
    );
}
