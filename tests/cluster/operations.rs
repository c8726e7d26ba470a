//! Operations: the three operators, parameters, variables, preconditions and ways to stop.

use crate::components;
use crate::support::manifests::*;
use crate::support::{Json, World, api, until};
use serde_json::{Value, json};

fn definition(name: &str, spec: &str) -> String {
    let spec: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    format!("apiVersion: lockstep.dev/v1alpha1\nkind: OpsDefinition\nmetadata: {{name: {name}}}\nspec:\n{spec}")
}

/// An action, as a list entry, that runs `script` in a Job or a Pod with the journal mounted.
fn in_workload(name: &str, fields: &str, script: &str) -> String {
    let container = json!({"name": "main", "image": V2, "command": ["sh", "-ec", script], "volumeMounts": [{"name": "j", "mountPath": "/journal"}]});
    let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": [{"name": "j", "persistentVolumeClaim": {"claimName": "journal"}}]});
    format!("- name: {name}\n  workload: {{{fields}, podSpec: {spec}}}\n")
}

fn in_pod(name: &str, fields: &str, script: &str) -> String {
    format!("- name: {name}\n  exec: {{{fields}command: {}}}\n", json!(["sh", "-ec", script]))
}

fn run(world: &World, spec: &str, parameters: &str, more: &str) -> String {
    let name = format!("op{}", world.records().len());
    world.push(&name, &[("def.yaml", &definition("def", spec)), ("op.yaml", &request(&name, "def", parameters, more))])
}

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: auth}\nstringData: {pass: hunter2}\n";

#[test]
fn a_value_stays_text_and_a_secret_stays_hidden() {
    let world = World::with_db(1, &[("secret.yaml", SECRET), ("map.yaml", &config("map", "mapped"))]);
    let (jobs, text) = (world.watch("jobs"), "$(KB_COMP_NAME) $HOME $$ 'a' \"b\" `c` \\n; é\nsecond line");
    let print = r#"printf '%s\n' "$text" "$size $list $mapped $pass" >>/journal/log; echo "the password is $pass""#;
    let spec = format!(
        "parametersSchema:\n  openAPIV3Schema:\n    properties:
      {{text: {{type: string}}, pass: {{type: string}}, mapped: {{type: string}}, size: {{type: integer, default: 3}},
       list: {{type: array, items: {{type: integer}}}}}}\nactions:\n{}{}{}{}  parameters: [size]
- name: argument\n  exec: {{command: [sh, -c, 'printf \"%s\\n\" \"$1\" >>/journal/log', sh, '<$(text)>']}}",
        in_workload("job", "type: Job", print),
        in_workload("pod", "type: Pod", print),
        in_pod("exec", "", print),
        in_pod("narrow", "", r#"echo "size=$size text=$text" >>/journal/log"#),
    );
    let parameters = format!(
        "{}, {{name: list, value: '1,2'}}, {{name: pass, valueFrom: {{secretKeyRef: {{name: auth, key: pass}}}}}},
          {{name: mapped, valueFrom: {{configMapKeyRef: {{name: map, key: value}}}}}}",
        json!({"name": "text", "value": text}),
    );
    let commit = run(&world, &spec, &parameters, "");
    world.sync().ok();
    let printed = format!("{text}\n3 1,2 mapped hunter2\n").repeat(3);
    assert_eq!(world.journal().join("\n"), format!("{printed}size=3 text=\n<{text}>"));
    world.ask("show", &[&commit]).ok().says("the password is ***").hides("hunter2");
    world.kubectl(&["get", "opsrequests.lockstep.dev,commitrecords,gitsyncs", "-o", "json"], "").ok().hides("hunter2");
    assert!(!Value::from(jobs.events()).to_string().contains("hunter2"));
}

#[test]
fn variables_come_from_the_target_pod_and_are_the_same_on_each_attempt() {
    let env = "          env: [{name: PLAIN, value: plain}, {name: JOINED, value: '$(PLAIN)-$(X_pass)'}]
          envFrom: [{prefix: X_, secretRef: {name: auth}}]\n";
    let db = workload("StatefulSet", "db", 2, V1, &format!("{env}{WITH_JOURNAL}      serviceAccountName: db\n"))
        .replace("metadata:\n  name: db", "metadata:\n  name: db\n  annotations: {lockstep.dev/component-definition: redis-7, lockstep.dev/service-version: 7.2.0}");
    let around = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: db}\n---
apiVersion: v1\nkind: Secret\nmetadata: {name: shop-db-account-admin}\nstringData: {username: root, password: toor}\n---
apiVersion: v1\nkind: Service\nmetadata: {name: shop-db-rw}\nspec: {ports: [{name: tcp-main, port: 6379}]}\n";
    let kind = [
        components::definition("redis-7", json!({})),
        components::versions("redis-7", &[("7.2.0", json!({"main": V1}))]),
    ];
    let world = World::with(&[
        ("db.yaml", &db),
        ("kind.yaml", &kind.join("\n---\n")),
        ("journal.yaml", JOURNAL),
        ("secret.yaml", SECRET),
        ("around.yaml", around),
    ]);
    world.patch("pods", "db-1", json!({"metadata": {"labels": {"kubeblocks.io/role": "primary"}}}));
    let pods = world.watch("pods");
    let script = "echo $POD $JOINED $KB_CLUSTER_NAME $KB_COMP_NAME $KB_CLUSTER_COMP_NAME $KB_COMP_REPLICAS $KB_COMP_HEADLESS_SVC_NAME \
        $KB_OPS_NAME $KB_COMP_SERVICE_VERSION $KB_ACCOUNT_USERNAME $KB_COMP_SVC_NAME $KB_COMP_SVC_PORT_TCP_MAIN >>/journal/log
        [ $(($(wc -l </journal/log) % 2)) = 0 ]";
    let spec = format!(
        "componentInfos:\n- {{componentDefinitionName: redis, accountName: admin, serviceName: rw,
   imageMappings: [{{serviceVersions: [7.2.0], images: {{main: '{V3}'}}}}]}}
podInfoExtractors:\n- name: primary\n  podSelector: {{role: primary}}\n  env:
  - {{name: POD, valueFrom: {{fieldPath: {{fieldPath: .metadata.name}}}}}}
  - {{name: JOINED, valueFrom: {{envRef: {{envName: JOINED}}}}}}
  - {{name: ABSENT, optional: true, valueFrom: {{envRef: {{envName: ABSENT}}}}}}\nactions:\n{}{}{}",
        in_workload("pod", "type: Pod, backoffLimit: 1, podInfoExtractorName: primary", script),
        in_pod("exec", "backoffLimit: 1, podInfoExtractorName: primary, ", script),
        in_workload("job", "type: Job, backoffLimit: 1, podInfoExtractorName: primary", script),
    );
    run(&world, &spec, "", "");
    world.sync().ok();
    assert_eq!(world.journal(), ["db-1 plain-hunter2 shop db db 2 db op1 7.2.0 root shop-db-rw 6379"; 6]);
    let own: Vec<_> =
        pods.events().into_iter().filter(|it| it.text("object.metadata.name").starts_with("op1")).collect();
    assert!(
        !own.is_empty()
            && own.iter().all(|it| it.text("object.spec.serviceAccountName") == "db"
                && it.text("object.spec.containers.0.image") == V3)
    );

    run(&world, &spec.replace("optional: true, ", ""), "", "");
    world.sync().exits(1).says("pod db-1 has no variable ABSENT");
    world.ask("skip", &[]).ok();
    world.sync().ok();
    let elsewhere = request("no-account", "def", "", "")
        .replace("    components:", "    serviceAccountName: nobody\n    components:");
    world.push("No account", &[("def.yaml", &definition("def", &spec)), ("op.yaml", &elsewhere)]);
    world.sync().exits(1).says("has no ServiceAccount nobody");
    assert_eq!(world.journal().len(), 6);
}

#[test]
fn components_run_side_by_side_up_to_the_limit_and_a_retry_repeats_only_what_failed() {
    let others = ["b", "c"].map(|name| workload("StatefulSet", name, 1, V1, WITH_JOURNAL)).join("---\n");
    let world = World::with_db(1, &[("others.yaml", &others)]);
    let first =
        in_pod("first", "", "echo first $KB_COMP_NAME >>/journal/log; while [ -e /journal/hold ]; do sleep 0.1; done");
    let second = in_pod("second", "", "[ ! -e /journal/fail-$KB_COMP_NAME ]; echo second $KB_COMP_NAME >>/journal/log");
    let all = request(
        "all",
        "def",
        "",
        "      - componentName: b\n      - componentName: c\n    maxConcurrentComponents: 2\n",
    );
    world.flag("hold", true);
    world.flag("fail-c", true);
    let _daemon = world.daemon();
    let commit = world
        .push("All", &[("def.yaml", &definition("def", &format!("actions:\n{first}{second}"))), ("op.yaml", &all)]);
    until("two to start", || world.journal().len() == 2);
    let summary =
        "db: first=Processing second=Pending; b: first=Processing second=Pending; c: first=Pending second=Pending";
    until("the status", || world.get("opsrequests", "all").text("status.summary") == summary);
    world.flag("hold", false);
    world.await_phase("Halted", "component c, action second");
    assert_eq!(world.get("opsrequests", "all").text("status.phase"), "Failed");
    world.flag("fail-c", false);
    world.ask("retry", &[]).ok();
    world.await_synced(&commit);
    let mut journal = world.journal();
    journal.sort();
    assert_eq!(journal, ["first b", "first c", "first db", "second b", "second c", "second db"]);
}

#[test]
fn preconditions_wait_fail_or_are_forced_and_a_late_request_lapses() {
    let probe = "          readinessProbe: {exec: {command: [sh, -c, '[ ! -e /journal/sick-$HOSTNAME ]']}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}\n";
    let world = World::with(&[
        ("db.yaml", &workload("StatefulSet", "db", 2, V1, &format!("{probe}{WITH_JOURNAL}"))),
        ("journal.yaml", JOURNAL),
    ]);
    let _daemon = world.daemon();
    world.flag("sick-db-0", true);
    until("the pod to be unready", || !world.get("pods", "db-0").is_ready());
    let spec = format!(
        "preConditions: [{{rule: {{expression: '{{{{ eq .component.status.phase \"Running\" }}}}', message: all must be well}}}}]
podInfoExtractors: [{{name: ready, podSelector: {{availability: Available, multiPodSelectionPolicy: All}}}}]\nactions:\n{}",
        in_pod("write", "podInfoExtractorName: ready, ", "echo $KB_OPS_NAME $HOSTNAME >>/journal/log"),
    );
    run(&world, &spec, "", "");
    world.await_phase("Halted", "all must be well");
    world.await_synced(&world.push("Force", &[("op.yaml", &request("op1", "def", "", "  force: true\n"))]));
    assert_eq!(world.journal(), ["op1 db-1"]);

    // Its timeout is shorter than this wait, and counts from the real start.
    world.commit(
        "Patient",
        &[("op.yaml", &request("patient", "def", "", "  preConditionDeadlineSeconds: 600\n  timeoutSeconds: 15\n"))],
    );
    let last = world.push("Late", &[("late.yaml", &request("late", "def", "", "  notAfter: 2020-01-01T00:00:00Z\n"))]);
    world.await_phase("Applying", "all must be well");
    assert_eq!(world.get("opsrequests", "patient").at("status.startTimestamp"), &Value::Null);
    world.flag("sick-db-0", false);
    world.await_synced(&last);
    assert_eq!((world.journal().len(), world.story().pop().unwrap()), (3, "Skipped Late".into()));
    assert!(world.get("opsrequests", "late").text("status.message").starts_with("lapsed"));
}

#[test]
fn a_timeout_and_cancel_stop_the_work_itself_and_keep_its_output() {
    let world = World::with_db(1, &[]);
    let _daemon = world.daemon();
    let script = "echo busy with $KB_OPS_NAME; echo started >>/journal/log; sleep 7777 & sleep 7777";
    for action in
        [in_pod("work", "", script), in_workload("work", "type: Job", script), in_workload("work", "type: Pod", script)]
    {
        for (more, phase) in [("", "Cancelled"), ("  timeoutSeconds: 2\n", "Aborted")] {
            let started = world.journal().len();
            let commit = run(&world, &format!("actions:\n{action}"), "", more);
            if phase == "Cancelled" {
                until("the work to start", || world.journal().len() > started);
                world.await_phase("Applying", "work=Processing");
                until("its log to be served", || world.list("pods").iter().all(Json::is_ready));
                world.ask("cancel", &[]).ok();
                world.await_phase("Halted", "cancelled by");
                world.ask("show", &[&commit]).ok().says("busy with op");
            } else {
                world.await_phase("Halted", "timed out after 2 s");
            }
            assert!(world.list("opsrequests").iter().any(|request| request.text("status.phase") == phase));
            assert_eq!(world.exec("db-0", "ps | grep -c '[s]leep 7777' || true"), "0");
            assert!(world.list("jobs").is_empty());
            until("its pods to go", || world.list("pods").len() == 2);
            world.ask("skip", &[]).ok();
            world.await_synced(&commit);
        }
    }
}

#[test]
fn an_outcome_outlasts_kubernetes_own_clean_up_and_a_sidecar_takes_an_exec() {
    let sidecar = format!(
        "      initContainers: [{{name: side, image: {V2}, restartPolicy: Always, env: [{{name: WHO, value: sidecar}}],
        command: [sh, -c, 'trap exit TERM; sleep 9999 & wait']}}]\n"
    );
    let world = World::with_db(1, &[("db.yaml", &(db(1) + &sidecar))]);
    run(&world, &format!("actions:\n{}", in_pod("ask", "containerName: side, ", "echo in the $WHO")), "", "");
    world.sync().ok();
    world.ask("show", &["HEAD"]).ok().says("in the sidecar");

    for (kind, plural, code) in [("Pod", "pods", 0), ("Job", "jobs", 0), ("Job", "jobs", 3)] {
        world.flag("hold", true);
        let (daemon, started) = (world.daemon(), world.journal().len());
        let script =
            format!("echo started >>/journal/log; while [ -e /journal/hold ]; do sleep 0.1; done; exit {code}");
        run(&world, &format!("actions:\n{}", in_workload("work", &format!("type: {kind}"), &script)), "", "");
        until("the work to start", || world.journal().len() > started);
        let work = || world.list(plural).into_iter().find(|it| it.text("metadata.name").contains("-work-")).unwrap();
        let name = work().text("metadata.name").to_string();
        if kind == "Job" {
            world.patch(plural, &name, json!({"spec": {"ttlSecondsAfterFinished": 0}}));
        }
        until("it to be kept", || !work().list("metadata.finalizers").is_empty());
        daemon.stop();
        world.flag("hold", false);
        if kind == "Pod" {
            // As the collector of finished pods would, in a later second.
            let ended = |pod: Value| pod.text("status.containerStatuses.0.state.terminated.finishedAt").parse().ok();
            until("its end", || {
                ended(work()).is_some_and(|at: jiff::Timestamp| at.as_second() < jiff::Timestamp::now().as_second())
                    && work().text("status.phase") == "Succeeded"
            });
            world.delete(plural, &name);
        }
        until("the clean-up", || {
            work()["metadata"]["deletionTimestamp"].is_string() && (kind == "Pod" || world.list("pods").len() == 2)
        });
        match code {
            0 => world.sync().ok(),
            _ => world.sync().exits(1).says("exit code 3").hides("may or may not"),
        };
        until("it to go", || world.list("jobs").is_empty() && world.list("pods").len() == 2);
    }
}

#[test]
fn a_patch_has_typed_values_and_is_probed() {
    let world = World::with_db(1, &[("web.yaml", &web(V1).replace("  replicas: 1\n", ""))]);
    let spec = |path: &str, probe: &str| {
        format!(
            "parametersSchema: {{openAPIV3Schema: {{properties: {{n: {{type: integer}}}}}}}}
actions:\n- name: scale\n  resourceModifier:\n    resource: {{apiGroup: apps, kind: Deployment, name: web}}
    jsonPatches:\n    - {{op: replace, path: {path}, value: $(n)}}\n    - {{op: add, path: /spec/minReadySeconds, value: $(n)}}
    - {{op: add, path: /metadata/annotations/note, value: 'now $(n)'}}
    completionProbe: {{initialDelaySeconds: 0, periodSeconds: 1, {probe}}}"
        ).replace("{n:", "{'n':")
    };
    let two = "{name: 'n', value: '2'}";
    run(&world, &spec("/spec/replicas", "matchExpressions: {success: '{{ eq .status.readyReplicas 2 }}'}"), two, "");
    world.sync().ok();
    let web = world.get("deployments", "web");
    assert_eq!((web.at("status.readyReplicas"), web.at("spec.minReadySeconds")), (&json!(2), &json!(2)));
    assert_eq!(web.text("metadata.annotations.note"), "now 2");

    for (path, probe, cause) in [
        (
            "/spec/replicas",
            "matchExpressions: {success: 'false', failure: '{{ eq .spec.replicas 2 }}'}",
            "failure expression is true",
        ),
        (
            "/spec/replicas",
            "timeoutSeconds: 1, matchExpressions: {success: '{{ .spec.replicas }}'}",
            "not true within 1 s",
        ),
        (
            "/spec/template/spec/terminationGracePeriodSeconds",
            "matchExpressions: {success: 'true'}",
            "drift repair would undo it",
        ),
    ] {
        run(&world, &spec(path, probe), two, "");
        world.sync().exits(1).says(cause);
        world.ask("skip", &[]).ok();
        world.sync().ok();
    }
}

#[test]
fn a_bad_template_schema_reference_or_parameter_rejects_the_commit() {
    let world = World::with_db(1, &[]);
    let start = world.repo.head();
    let good = in_pod("a", "", "true");
    let bad_definition = |spec: &str| definition("def", &format!("{spec}\nactions:\n{good}"));
    let no_secret = "{name: text, valueFrom: {secretKeyRef: {name: none, key: k}}}";
    for (content, line, cause) in [
        (bad_definition("preConditions:\n- rule:\n    expression: '{{ eq .a'"), 7, "Go template"),
        (bad_definition("parametersSchema:\n  openAPIV3Schema:\n    type: objekt"), 7, "not a valid schema"),
        (
            definition("def", &format!("actions:\n{}", in_pod("a", "podInfoExtractorName: none, ", "true"))),
            7,
            "no extractor none",
        ),
        (
            definition(
                "def",
                &format!("actions:\n{}", in_workload("a", "type: Job", "true").replace("\"main\"", "\"Main\"")),
            ),
            7,
            "RFC 1123",
        ),
        (request("op", "note-exek", "", ""), 7, "Did you mean note-exec?"),
        (request("op", "note", "", ""), 10, "\"text\" is a required property"),
        (request("op", "note", "{name: text, value: a}, {name: txet, value: b}", ""), 10, "no parameter txet"),
        (request("op", "note", no_secret, ""), 10, "no Secret none"),
        (note("op", "a").replace("componentName: db", "componentName: dc"), 9, "it has shop/db"),
        (note("op", "a").replace("  custom:", "  type: HorizontalScaling\n  custom:"), 6, "Change spec.replicas"),
        (note("op", "a").replace("  custom:", "  type: Backup\n  custom:"), 6, "requests of type Backup"),
    ] {
        world.repo.git(&["reset", "-q", "--hard", &start]);
        world.push("Bad", &[("a-first.yaml", &note("first", "first")), ("bad.yaml", &content)]);
        world
            .sync()
            .exits(1)
            .says("is rejected")
            .says(&format!("bad.yaml:{line}:"))
            .says(cause)
            .hides("a-first.yaml")
            .hides("note.yaml");
    }
    assert!(world.journal().is_empty());
}

#[test]
fn a_request_in_the_wave_of_its_targets_change_is_warned_of() {
    let world = World::with_db(1, &[]);
    world.push("Both", &[("db.yaml", &db_at(1, V2)), ("op.yaml", &note("op", "a"))]);
    world.plan(&[]).ok().says("give it sync-wave -1").says("note-exec on shop/db text=\"a\"");
}

#[test]
fn a_restart_goes_in_batches_and_leaves_the_spec_as_git_has_it() {
    let world = World::with_db(3, &[("web.yaml", &web(V1))]);
    world.patch("pods", "db-2", json!({"metadata": {"labels": {"kubeblocks.io/role": "primary"}}}));
    let (pods, before) = (world.watch("pods"), world.get("statefulsets", "db"));
    let new = world
        .lockstep(&["ops", "new", "--type", "Restart", "--cluster", "shop", "--component", "db", "--component", "web"])
        .ok();
    world.push("Restart", &[("restart.yaml", &new.stdout)]);
    world.sync().ok();
    let deleted = || {
        pods.events()
            .into_iter()
            .filter(|it| it["type"] == "DELETED")
            .map(|it| it.text("object.metadata.name")[..4].to_string())
            .collect::<Vec<_>>()
    };
    until("the old pods to go", || deleted().len() == 4);
    assert_eq!(deleted(), ["db-1", "db-0", "db-2", "web-"]);
    let ready = |pods: &Vec<Value>| {
        pods.iter().filter(|pod| pod.is_ready() && pod.text("metadata.name").starts_with("db-")).count()
    };
    assert_eq!(pods.states().iter().skip(4).map(ready).min(), Some(2));
    assert_eq!(world.get("statefulsets", "db").at("spec.updateStrategy"), before.at("spec.updateStrategy"));
    world.lockstep(&["ops", "list"]).ok().says("note-exec   write    text").says("Restart  shop     Succeed  2/2");
    world
        .lockstep(&["ops", "new", "note", "--cluster", "shop", "--component", "db"])
        .exits(1)
        .says("\"text\" is a required");
}

#[test]
fn upstreams_own_controller_gets_a_request_once_in_its_turn() {
    // No other test uses this group, so serving it disturbs none.
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "opsrequests.operations.kubeblocks.io"},
        "spec": {"group": "operations.kubeblocks.io", "scope": "Namespaced", "names": {"kind": "OpsRequest", "plural": "opsrequests"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]},
    });
    let world = World::with_db(1, &[]);
    world.kubectl(&["apply", "-f", "-"], &crd.to_string()).ok();
    let path = format!("/apis/operations.kubeblocks.io/v1alpha1/namespaces/{}/opsrequests", world.namespace);
    until("the kind to be served", || !api::send("GET", &path, &Value::Null).is_null());
    let theirs = api::Watcher::start(path.clone());
    let upstream = |request: String| request.replace("lockstep.dev/", "operations.kubeblocks.io/");
    world.push("Native", &[("op.yaml", &upstream(note("native", "native")))]);
    world.sync().exits(1).says("PassThrough");
    world.sync_with(&["--upstream", "Native"]).ok();

    let backup = "apiVersion: operations.kubeblocks.io/v1alpha1\nkind: OpsRequest\nmetadata: {name: backup}\nspec: {clusterName: pg, type: Backup}\n";
    world.sync_with(&["--upstream", "PassThrough"]).ok();
    let _daemon = world.daemon();
    let report = |phase: &str| {
        world.await_phase("Applying", "reports nothing yet");
        api::send("PATCH", &format!("{path}/backup/status"), &json!({"status": {"phase": phase}}));
    };
    world.commit("Theirs", &[("op.yaml", backup)]);
    let after = world.push("After", &[("a.yaml", &config("a", 1))]);
    report("Failed");
    world.await_phase("Halted", "reports Failed");
    assert_eq!(world.value("a"), "");
    world.ask("retry", &[]).ok();
    report("Succeed");
    world.await_synced(&after);
    api::send("DELETE", &format!("{path}/backup"), &Value::Null);
    world.await_synced(&world.push("Edited", &[("op.yaml", &backup.replace("pg", "other"))]));
    assert_eq!(theirs.events().iter().filter(|event| event["type"] == "ADDED").count(), 2);
    assert_eq!(world.journal(), ["native"]);
}
