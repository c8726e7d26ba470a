//! Real files from other projects, unedited.

use crate::support::manifests::request;
use crate::support::{Json, World, corpus, read, read_corpus, run};
use crate::{components, modules};
use serde_json::json;
use std::process::Command;

#[test]
fn each_file_is_valid_on_its_own() {
    for folder in [
        "kubeblocks/OpsDefinition",
        "kubeblocks/OpsRequest",
        "kubeblocks/ComponentDefinition",
        "kubeblocks/ComponentVersion",
        "modules",
    ] {
        let files: Vec<_> = std::fs::read_dir(corpus(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!files.is_empty());
        for file in files {
            let lockstep =
                |verb| run(Command::new(crate::support::program()).args([verb, "-o", "json"]).arg(&file), "");
            lockstep("validate").ok();
            let (rendered, written) = (lockstep("render").ok().json(), std::fs::read_to_string(&file).unwrap());
            let written: serde_json::Value =
                serde::Deserialize::deserialize(serde_yaml::Deserializer::from_str(&written).next().unwrap()).unwrap();
            assert_eq!(rendered.text("0.apiVersion"), "lockstep.dev/v1alpha1", "{file:?}");
            assert_eq!(rendered.at("0.kind"), &written["kind"], "{file:?}");
            for path in [
                "metadata.name",
                "spec.baseDeploymentName",
                "spec.template.spec.module.url",
                "spec.custom.opsDefinitionName",
            ] {
                assert!(written.at(path).is_null() || rendered[0].at(path) == written.at(path), "{path} of {file:?}");
            }
            for (list, field) in [("spec.actions", "name"), ("spec.releases", "serviceVersion"), ("spec.roles", "name")]
            {
                assert_eq!(rendered[0].each(list, field), written.each(list, field), "{list} of {file:?}");
            }
        }
    }
}

#[test]
fn the_api_server_accepts_each_definition() {
    let world = World::new();
    let folders =
        ["OpsDefinition", "ComponentDefinition", "ComponentVersion"].map(|kind| corpus(&format!("kubeblocks/{kind}")));
    for file in folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path())
    {
        let name = file.file_stem().unwrap().to_str().unwrap();
        world.commit(name, &[("definition.yaml", &std::fs::read_to_string(&file).unwrap())]);
    }
    world.repo.push();
    world.sync_with(&["--from", "root"]).ok();
}

#[test]
fn the_switchover_moves_a_real_primary_once() {
    let definition = read_corpus("must-run/switchover-definition.yaml");
    let world = World::with(&[
        ("redis.yaml", &read("tests/fixtures/switchover-target.yaml")),
        ("definition.yaml", &definition),
    ]);
    let redis = |pod: u32, command: &str| {
        world
            .kubectl(
                &[
                    "exec",
                    &format!("mysql-mysql-{pod}"),
                    "-c",
                    "redis",
                    "--",
                    "sh",
                    "-c",
                    &format!("redis-cli {command} | head -1"),
                ],
                "",
            )
            .ok()
            .stdout
    };
    assert_eq!(redis(0, "role"), "master\n");
    let (jobs, request) = (world.watch("jobs"), read_corpus("must-run/switchover-request.yaml"));
    let commit = world.push("Switch over", &[("request.yaml", &request)]);
    world.sync().ok();
    world.ask("show", &[&commit]).ok().says("switchover successfully, mysql-mysql-2 is primary");
    assert_eq!((redis(0, "role"), redis(2, "role")), ("slave\n".into(), "master\n".into()));

    world.sync().ok();
    world.kubectl(&["delete", "jobs,opsrequests.lockstep.dev", "--all"], "").ok();
    world.push("Move the file", &[("request.yaml", ""), ("done/request.yaml", &request)]);
    world.sync().ok();
    assert_eq!(redis(2, "get switchovers"), "1\n");
    assert_eq!(jobs.events().iter().filter(|event| event["type"] == "ADDED").count(), 1);
}

#[test]
fn the_account_operation_reaches_every_replica() {
    let env = "          env:
            - {name: CLUSTER_NAME, valueFrom: {fieldRef: {fieldPath: \"metadata.labels['app.kubernetes.io/instance']\"}}}
            - {name: CLUSTER_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: REDIS_POD_FQDN_LIST, value: 'redis-0.redis.$(CLUSTER_NAMESPACE),redis-1.redis,redis-2.redis'}
            - {name: SERVICE_PORT, value: '6379'}
          envFrom: [{prefix: REDIS_DEFAULT_, secretRef: {name: account}}]
          readinessProbe:";
    let account =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: account}\nstringData: {USER: keeper, PASSWORD: hunter2}\n";
    let users = "echo 'user keeper on >hunter2 ~* +@all' >/data/users.acl\n              exec redis-server $conf --aclfile /data/users.acl";
    let redis = read("examples/redis/redis.yaml")
        .replace("lockstep.dev/", "example.com/")
        .replace("          readinessProbe:", env)
        .replace("exec redis-server $conf", users);
    let definition = read_corpus("kubeblocks/OpsDefinition/main--redis-master-account-ops.yaml");
    let world = World::with(&[("redis.yaml", &redis), ("account.yaml", account), ("definition.yaml", &definition)]);
    let parameters = "{name: ACL_COMMAND, value: 'ACL SETUSER alice on >wonder +@all'}, {name: REPLICAS, value: '3'}";
    let request = request("alice", "redis-master-account-ops", parameters, "")
        .replace("componentName: db", "componentName: redis");
    let commit = world.push("Add an account", &[("request.yaml", &request)]);
    world.sync().ok();
    world.ask("show", &[&commit]).ok().says("ALL HOSTS SUCCESS").hides("hunter2");
    for pod in ["redis-0", "redis-1", "redis-2"] {
        assert_eq!(world.exec(pod, "redis-cli --user alice --pass wonder acl whoami"), "alice");
    }
}

#[test]
fn the_module_deployment_goes_in_three_batches_as_upstreams_does() {
    let (world, sample) =
        (World::with(&[("base.yaml", &modules::base(3))]), read_corpus("must-run/moduledeployment.yaml"));
    world.push("Install", &[("module.yaml", &sample)]);
    for batch in 1..3 {
        world.sync().exits(3).hides("does not use");
        assert_eq!(modules::active(&world), [vec![""; 3 - batch], vec!["dynamic-provider:1.0.0"; batch]].concat());
        world.ask("approve", &[]).ok();
    }
    world.sync().ok();

    world.push(
        "Upgrade",
        &[("module.yaml", &sample.replace("1.0.0", "1.0.1").replace("needConfirm: true", "needConfirm: false"))],
    );
    world.sync().ok();
    assert_eq!(modules::active(&world), ["dynamic-provider:1.0.1"; 3]);
    let status = world.get("moduledeployments", "moduledeployment-sample")["status"].take();
    let batches = (1..=3).map(|batch| format!("deployment release: curbatch {batch}, batchCount 3"));
    assert_eq!(
        status.each("conditions", "message"),
        batches.chain(["deployment release progress completed".into()]).collect::<Vec<_>>()
    );
    assert_eq!(status.each("conditions", "type"), ["Progressing", "Progressing", "Progressing", "Available"]);
    world
        .kubectl(&["describe", "moduledeployment"], "")
        .ok()
        .says("Current Batch:         4")
        .says("Progress:              Completed");
    let sets = world
        .list("modulereplicasets")
        .into_iter()
        .map(|set| format!("{} {}", set.text("metadata.name"), set.at("spec.replicas")));
    assert_eq!(
        sets.collect::<Vec<_>>(),
        ["moduledeployment-sample-replicas-1 0", "moduledeployment-sample-replicas-2 3"]
    );
    let selector = "serverless.alipay.com/module-version=1.0.1,serverless.alipay.com/module-name=dynamic-provider";
    let listed =
        world.kubectl(&["get", "module", "-l", selector], "").ok().says("Available").says(modules::BASE).stdout;
    assert_eq!(
        (listed.matches("moduledeployment-sample-replicas-2-dynamic-provider-").count(), world.list("modules").len()),
        (3, 3)
    );
}

#[test]
fn the_service_version_sets_the_images_of_starrocks_actions() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &str| std::fs::write(folder.path().join(name), content).unwrap();
    let release = |version| json!({"fe": format!("fe:{version}"), "memberLeave": format!("leave:{version}"), "accountProvision": format!("account:{version}")});
    write("definition.yaml", &read_corpus("must-run/starrocks-definition.yaml"));
    write("versions.json", &components::versions("starrocks-fe", &["3.2.2", "3.3.0"].map(|it| (it, release(it)))));
    for version in ["3.2.2", "3.3.0"] {
        write(
            "fe.yaml",
            &components::member_set(1, version)
                .replace(": kind,", ": starrocks-fe-sd,")
                .replace("name: main", "name: fe"),
        );
        let rendered =
            run(Command::new(crate::support::program()).args(["render", "-o", "json"]).arg(folder.path()), "");
        let pod = rendered
            .ok()
            .says(&format!("fe-ubuntu:3.2.2 → leave:{version} (release {version})"))
            .json()
            .at("1.spec.template")
            .clone();
        let images =
            json!({"memberLeave": format!("leave:{version}"), "accountProvision": format!("account:{version}")});
        assert_eq!(pod["metadata"]["annotations"]["lockstep.dev/action-images"], images.to_string());
        assert_eq!(pod.text("spec.containers.0.image"), format!("fe:{version}"));
    }
}
