//! A GitSync outside the daemon's namespace gets no further than its ServiceAccount would.

use crate::modules;
use crate::remotes::{git_daemon, https_server};
use crate::support::manifests::*;
use crate::support::{Daemon, Json, Outcome, World, api, read, run, until, web};
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// A daemon with full rights, in a namespace of its own.
struct Landlord {
    home: World,
    _daemon: Daemon,
}

impl Landlord {
    fn new() -> Self {
        Self::allowing("127.0.0.1")
    }

    fn allowing(host: &str) -> Self {
        static ROLES: std::sync::Once = std::sync::Once::new();
        let (home, roles) = (World::new(), read("manifests/roles.yaml"));
        ROLES
            .call_once(|| drop(home.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &roles).ok()));
        let mut command = home.command(&["run", "--no-dashboard", "-l", &format!("home={}", home.namespace)]);
        Self { _daemon: Daemon::start(command.env("LOCKSTEP_ALLOW_HOSTS", host)), home }
    }

    fn admit(&self, tenant: &World, repo: &str) {
        let metadata = json!({"name": "app", "labels": {"home": self.home.namespace}});
        let spec = json!({"repo": repo, "pollSeconds": 1, "serviceAccountName": "deployer"});
        tenant.apply(
            &json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec})
                .to_string(),
        );
    }
}

fn may(world: &World, account: &str, action: &str) -> bool {
    let who = format!("--as=system:serviceaccount:{account}");
    world.kubectl(&[&["auth", "can-i", &who], &action.split(' ').collect::<Vec<_>>()[..]].concat(), "").code == 0
}

/// Binds a role in `world` to an account, given as `namespace:name`, and waits until it may do `action`.
fn grant(world: &World, account: &str, role: &str, action: &str) {
    world.kubectl(&["create", "rolebinding", &account.replace(':', "-"), role, "--serviceaccount", account], "").ok();
    until("the right", || may(world, account, action));
}

fn tenant() -> (World, String) {
    let world = World::new();
    let account = format!("{}:deployer", world.namespace);
    (world, account)
}

/// Pushes a commit on `base`, which must halt the queue with these words.
#[track_caller]
fn is_refused(world: &World, base: &str, files: &[(&str, &str)], words: &str) {
    world.repo.git(&["reset", "-q", "--hard", base]);
    let commit = world.push("Reach too far", files);
    let status = world.await_status("a halt", |it| it["openCommit"] == *commit && !it.list("problems").is_empty());
    assert!(status.to_string().contains(words) && !status.to_string().contains("hunter2"), "{status}");
}

#[test]
fn the_tenant_role_serves_every_feature_and_stops_at_the_namespace() {
    let (landlord, (world, account), (victim, _)) = (Landlord::new(), tenant(), tenant());
    grant(&world, &account, "--clusterrole=lockstep-tenant", "create opsrequests.lockstep.dev");
    victim.secret("s", json!({"k": "hunter2"}));
    let (rollout, module) =
        (batches("StatefulSet", "db", "batchCount: 2", ""), modules::module("app", "v1", 1, "", ""));
    let start = world.push(
        "Start",
        &[
            ("db.yaml", &db(2)),
            ("journal.yaml", JOURNAL),
            ("note.yaml", NOTE),
            ("rollout.yaml", &rollout),
            ("base.yaml", &modules::base(1)),
            ("module.yaml", &module),
        ],
    );
    landlord.admit(&world, &git_daemon(&world).0);
    world.await_synced(&start);
    let base = world.push(
        "Work",
        &[
            ("db.yaml", &db_at(2, V2)),
            ("a.yaml", &note("a", "exec")),
            ("b.yaml", &note_in_job("b", "job")),
            ("module.yaml", ""),
        ],
    );
    world.await_synced(&base);
    assert_eq!(world.journal(), ["exec", "job"]);

    let elsewhere =
        |manifest: &str| manifest.replacen("metadata:", &format!("metadata:\n  namespace: {}", victim.namespace), 1);
    let request = note(&format!("name: c, namespace: {}", victim.namespace), "c");
    let own = format!(
        "apiVersion: lockstep.dev/v1alpha1\nkind: GitSync\nmetadata: {{name: app}}\nspec: {{repo: {}}}\n",
        world.repo.url()
    );
    let ledger = "apiVersion: lockstep.dev/v1alpha1\nkind: Ledger\nmetadata: {name: head.app}\nspec: {format: 1}\n";
    for manifest in [&*elsewhere(&config("a", 1)), "apiVersion: v1\nkind: Namespace\nmetadata: {name: mine}\n", &own] {
        is_refused(&world, &base, &[("c.yaml", manifest)], "forbidden");
    }
    is_refused(&world, &base, &[("c.yaml", ledger)], "Git cannot hold a Ledger");
    is_refused(&world, &base, &[("c.yaml", &request)], "no OpsDefinition");
    is_refused(
        &world,
        &base,
        &[("c.yaml", &elsewhere("apiVersion: v1\nkind: Secret\nmetadata:\n  name: s\n"))],
        "forbidden",
    );
    world.plan(&[]).exits(1).says("forbidden").hides("hunter2");
    assert_eq!(victim.value("a"), "");
}

#[test]
fn what_a_tenant_may_no_longer_touch_is_not_repaired_shown_or_pruned() {
    let (landlord, (world, account), (victim, _)) = (Landlord::new(), tenant(), tenant());
    grant(&victim, &account, "--clusterrole=lockstep-tenant", "patch configmaps");
    let manifest = config("a", 1).replacen("metadata:", &format!("metadata:\n  namespace: {}", victim.namespace), 1);
    let base = world.push("Start", &[("a.yaml", &manifest), (".keep", "\n")]);
    landlord.admit(&world, &git_daemon(&world).0);
    world.await_synced(&base);
    victim.kubectl(&["delete", "rolebindings", "--all"], "").ok();
    until("the right to end", || !may(&victim, &account, "get configmaps"));
    victim.patch("configmaps", "a", json!({"data": {"value": "hunter2"}}));
    world.await_status("the drift", |status| status.text("drift.0").contains("forbidden"));
    world.ask("diff", &[]).exits(1).says("forbidden").hides("hunter2");
    world.push("Drop it", &[("a.yaml", "")]);
    world.await_phase("Waiting", "forbidden");
    world.ask("approve", &[]).ok();
    world.await_phase("Halted", "forbidden");
    assert_eq!(victim.value("a"), "hunter2");
}

#[test]
fn no_action_does_what_the_account_cannot() {
    let (landlord, (world, account)) = (Landlord::new(), tenant());
    let read_only = "pods,statefulsets,deployments,replicasets,services,serviceaccounts,configmaps,events,jobs";
    let rules = [
        ("", read_only, "get list watch"),
        ("apps", read_only, "get list watch"),
        ("batch", read_only, "get list watch"),
        ("lockstep.dev", "*", "*"),
        ("", "services", "*"),
    ];
    let rules = rules.map(|(group, kinds, verbs)| json!({"apiGroups": [group], "resources": kinds.split(',').collect::<Vec<_>>(), "verbs": verbs.split(' ').collect::<Vec<_>>()}));
    world.apply(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "narrow"}, "rules": rules}).to_string());
    grant(&world, &account, "--role=narrow", "list pods");
    world.apply(&[JOURNAL, &db(1), &modules::base(1), &config("target", 0)].join("\n---\n"));
    world.secret("s", json!({"k": "hunter2"}));
    until("the pods", || world.list("pods").iter().filter(|pod| pod.is_ready()).count() == 3);
    let patch = "apiVersion: lockstep.dev/v1alpha1\nkind: OpsDefinition\nmetadata: {name: patch}\nspec:\n  actions:\n    - name: patch\n      resourceModifier:
        resource: {kind: ConfigMap, name: target}\n        jsonPatches: [{op: add, path: /data/value, value: patched}]
        completionProbe: {initialDelaySeconds: 0, matchExpressions: {success: 'true'}}\n";
    let base = world.push("Start", &[("note.yaml", NOTE), ("patch.yaml", patch)]);
    landlord.admit(&world, &git_daemon(&world).0);
    world.await_synced(&base);

    let from_secret = request("d", "note-exec", "{name: text, valueFrom: {secretKeyRef: {name: s, key: k}}}", "");
    for (manifest, words) in [
        (note("a", "exec"), "pods/exec"),
        (note_in_job("b", "job"), "forbidden"),
        (request("c", "patch", "", ""), "forbidden"),
        (from_secret, "no Secret s"),
        (modules::module("app", "v1", 1, "", "  progressDeadlineSeconds: 2\n"), "forbidden"),
    ] {
        is_refused(&world, &base, &[("next.yaml", &manifest)], words);
    }
    assert_eq!(
        (world.journal(), world.value("target"), modules::active(&world)),
        (vec![], "0".into(), vec![String::new()])
    );
    world.configure(json!({"secretRef": {"name": "s"}}));
    world.await_phase("Halted", "secrets \"s\" is forbidden");
}

#[test]
fn a_tenant_gets_neither_anothers_clone_nor_the_daemons_disk() {
    let (landlord, (first, first_account), (second, second_account)) = (Landlord::new(), tenant(), tenant());
    grant(&first, &first_account, "--clusterrole=lockstep-tenant", "patch configmaps");
    grant(&second, &second_account, "--clusterrole=lockstep-tenant", "patch configmaps");
    let ((url, is_away), commit) = (git_daemon(&first), first.push("Start", &[("a.yaml", &config("a", 1))]));
    landlord.admit(&first, &url);
    first.await_synced(&commit);
    is_away.store(true, SeqCst);
    landlord.admit(&second, &url);
    second.await_phase("Applying", "cannot fetch");
    let clone = landlord.home.shell("ls -d $PWD/cache/*/0.git | head -1");
    for repo in [clone.clone(), format!("file://{clone}"), first.repo.url().into()] {
        second.configure(json!({"repo": repo}));
        let generation = second.get("gitsyncs", "app")["metadata"]["generation"].take();
        second.await_status("the change to be seen", |status| status["observedGeneration"] == generation);
        second.await_phase("Halted", "may name a local path");
    }
    assert_eq!(second.value("a"), "");
}

#[test]
fn a_tenant_reaches_no_inner_address_and_hears_no_answer() {
    let (landlord, (world, account)) = (Landlord::allowing("localhost"), tenant());
    grant(&world, &account, "--clusterrole=lockstep-tenant", "patch configmaps");
    let visits = Arc::new(AtomicUsize::new(0));
    let count = visits.clone();
    let inner = web::serve(move |_, _| count.fetch_add(1, SeqCst).to_string());
    let target = inner.clone();
    let allowed = web::serve(move |request, _| match request.uri.path() {
        path if path.starts_with("/away") => Redirect::temporary(&format!("{target}{path}")).into_response(),
        path if path.starts_with("/secure") => Redirect::temporary(&target.replace("http:", "https:")).into_response(),
        path if path.starts_with("/odd") => ([("content-type", "text/hunter2")], "hunter2").into_response(),
        _ => (http::StatusCode::FORBIDDEN, r#"{"message": "hunter2"}"#).into_response(),
    })
    .replace("127.0.0.1", "localhost");
    let shows = |place: &str, words: &str| {
        let status = world.await_status(words, |status| status.text(place).contains(words));
        assert!(!status.to_string().contains("hunter2") && visits.load(SeqCst) == 0, "{status}");
    };
    let change = |spec: Value| {
        world.configure(spec);
        let generation = world.get("gitsyncs", "app")["metadata"]["generation"].take();
        world.await_status("the change to be seen", |status| status["observedGeneration"] == generation);
    };
    let refusal = "--allow-host 127.0.0.1";
    let commit = world.push("Start", &[("a.yaml", &config("a", 1))]);
    landlord.admit(&world, &inner);
    shows("message", refusal);
    for (repo, words) in [
        (format!("{allowed}/away"), "the daemon's log"),
        (inner.replace("http:", "https:"), refusal),
        (format!("{allowed}/odd"), "the daemon's log"),
        (inner.replace("http://127.0.0.1", "git://127.1") + "/a.git", "--allow-host 127.1"),
        (format!("FILE://{}", world.repo.url()), "write it as"),
        (inner.replace("http:", "ssh:") + "/a.git", refusal),
    ] {
        change(json!({"repo": repo}));
        shows("message", words);
    }

    let (_server, port, ca) = https_server(&world);
    world.secret(
        "git",
        json!({"username": "bot", "password": "hunter2", "ca.crt": ca, "url": format!("{allowed}/secure")}),
    );
    change(json!({"repo": format!("https://localhost:{port}/fleet.git"), "secretRef": {"name": "git"}}));
    world.await_synced(&commit);
    for (url, words) in [
        (inner.clone(), refusal),
        (allowed.clone(), "answers 403"),
        (format!("{allowed}/away"), "another host"),
        (format!("{allowed}/secure"), refusal),
    ] {
        change(json!({"forge": {"kind": "Gitea", "url": url}}));
        shows("reports.forge.error", words);
    }
    change(json!({"forge": null, "notify": {"secretRef": {"name": "git"}}}));
    for (repository, words) in [
        (inner.clone(), refusal),
        (format!("{allowed}/odd"), "its index.yaml cannot be read"),
        (inner.replace("http:", "oci:"), refusal),
    ] {
        let chart = json!({"apiVersion": "v2", "name": "a", "version": "1.0.0", "dependencies": [{"name": "b", "version": "1.0.0", "repository": repository}]});
        world.repo.git(&["reset", "-q", "--hard", &commit]);
        let chart = world.push("A chart", &[("Chart.yaml", &chart.to_string())]);
        world.await_status("the chart", |status| status["openCommit"] == *chart);
        shows("message", words);
    }
    shows("reports.notify.error", refusal);
}

#[test]
fn a_tenants_kubeconfig_or_check_reaches_nothing_that_only_the_daemon_can() {
    let (landlord, (world, account)) = (Landlord::allowing("localhost"), tenant());
    grant(&world, &account, "--clusterrole=lockstep-tenant", "patch configmaps");
    let visits = Arc::new(AtomicUsize::new(0));
    let count = visits.clone();
    let inner = web::serve(move |_, _| count.fetch_add(1, SeqCst).to_string());
    let shows = |words: &str| {
        let status = world.await_status(words, |status| status.to_string().contains(words));
        assert_eq!(visits.load(SeqCst), 0, "{status}");
    };
    let push = |prometheus: Value, image| {
        let checks = json!([{"name": "a", "max": 1, "intervalSeconds": 1, "prometheus": prometheus}]);
        let rollout = batches("StatefulSet", "db", "batchCount: 1", &format!("  checks: {checks}\n"));
        let db = workload("StatefulSet", "db", 1, image, "");
        let message = format!("Check\n\nLockstep-Fixes: {}", world.repo.head());
        world.push(&message, &[("db.yaml", &db), ("rollout.yaml", &rollout)])
    };
    world.push("Start", &[("db.yaml", &workload("StatefulSet", "db", 1, V1, ""))]);
    let (url, _) = git_daemon(&world);
    landlord.admit(&world, &url.replace("127.0.0.1", "localhost"));
    world.await_synced(&world.repo.head());
    push(json!({"url": inner, "query": "up"}), V2);
    shows("--allow-host 127.0.0.1");
    push(json!({"service": {"namespace": landlord.home.namespace, "name": "a", "port": 80}, "query": "up"}), V2);
    shows("services/proxy");

    world.delete("gitsyncs", "app");
    let kubeconfig = |cluster: Value, user: Value| {
        let context = json!({"name": "a", "context": {"cluster": "a", "user": "a"}});
        let (clusters, users) = (json!([{"name": "a", "cluster": cluster}]), json!([{"name": "a", "user": user}]));
        let all = json!({"current-context": "a", "contexts": [context], "clusters": clusters, "users": users});
        json!({"kubeconfig": all.to_string()})
    };
    landlord.home.secret("there", kubeconfig(json!({"server": inner}), json!({})));
    landlord.admit(&world, &url);
    world.configure(json!({"cluster": {"secretRef": {"name": "there", "namespace": landlord.home.namespace}}}));
    shows("forbidden");
    let outside = json!({"server": "https://localhost:1"});
    for (name, cluster, user, words) in [
        ("inner", json!({"server": inner}), json!({}), "--allow-host 127.0.0.1"),
        ("file", outside.clone(), json!({"tokenFile": "/etc/hostname"}), "has tokenFile"),
        ("program", outside, json!({"exec": {"command": "true"}}), "has exec"),
    ] {
        world.secret(name, kubeconfig(cluster, user));
        world.configure(json!({"cluster": {"secretRef": {"name": name, "namespace": null}}}));
        shows(words);
    }
}

#[test]
fn a_viewer_looks_and_an_approver_acts_in_their_own_name() {
    let (_landlord, world) = (Landlord::new(), World::with(&[("a.yaml", &config("a", 1))]));
    let as_role = |role: &str| {
        let (account, file) = (format!("{}:{role}", world.namespace), world.folder.path().join(role));
        grant(&world, &account, &format!("--clusterrole=lockstep-{role}"), "list commitrecords");
        let mut config: Value = serde_yaml::from_str(&std::fs::read_to_string(api::kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"]["as"] = format!("system:serviceaccount:{account}").into();
        std::fs::write(&file, config.to_string()).unwrap();
        let world = &world;
        move |verb: &str| -> Outcome { run(world.command(&[verb, "app"]).env("KUBECONFIG", &file), "") }
    };
    let (viewer, approver) = (as_role("viewer"), as_role("approver"));
    ["status", "log", "verify"].into_iter().for_each(|verb| drop(viewer(verb).ok()));
    viewer("suspend").exits(1).says("forbidden");
    approver("suspend").ok();
    world.sync().exits(3).says(&format!("suspended by system:serviceaccount:{}:approver", world.namespace));
    assert!(!may(&world, &format!("{}:approver", world.namespace), "patch gitsyncs"));

    let forged = json!({"status": {"requests": {"a": {"ticket": 0, "intervention": {"action": "resume", "by": "another", "at": "2030-01-01T00:00:00Z"}}}}});
    let forge = || api::try_send("PATCH", &world.path("gitsyncs", "app/status?dryRun=All"), &forged);
    until("the policy", || forge().is_err_and(|error| error.to_string().contains("in the name of the user")));
    let start = |by: &str| {
        let request =
            format!(r#"{{"intervention":{{"action":"start","at":"2030-01-01T00:00:00Z","by":"{by}"}},"ticket":0}}"#);
        let patch = json!({"metadata": {"annotations": {"lockstep.dev/start": request}}});
        api::try_send("PATCH", &world.path("gitsyncs", "app?dryRun=All"), &patch).is_ok()
    };
    let own = world.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"], "").ok().stdout;
    assert_eq!([start(&own), start("another"), start(&format!("{own}2"))], [true, false, false]);
}
