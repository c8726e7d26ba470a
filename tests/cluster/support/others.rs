//! The clusters of a fleet. Two of them have no kubelet.

use super::{Outcome, World, api, run};
use serde_json::{Value, json};
use std::process::Command;

/// One cluster, seen in a test's namespace.
pub struct Cluster {
    pub kubeconfig: String,
    namespace: String,
}

/// The one that all other tests use, and then the two others.
pub fn clusters(world: &World) -> [Cluster; 3] {
    let others =
        std::env::var("LOCKSTEP_TEST_OTHERS").expect("there are no other clusters; run the tests with tests/run");
    let (first, second) = others.split_once(':').unwrap();
    [api::kubeconfig(), first.into(), second.into()]
        .map(|kubeconfig| Cluster { kubeconfig, namespace: world.namespace.clone() })
}

/// The tests' own kubeconfig, with nothing left in files.
pub fn flat_kubeconfig(path: &str) -> Value {
    run(
        Command::new("kubectl").args([
            "--kubeconfig",
            path,
            "config",
            "view",
            "--raw",
            "--flatten",
            "--minify",
            "-o",
            "json",
        ]),
        "",
    )
    .ok()
    .json()
}

impl Cluster {
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Outcome {
        run(
            Command::new("kubectl").args(["--kubeconfig", &self.kubeconfig, "-n", &self.namespace]).args(arguments),
            input,
        )
    }

    /// Null if there is no such object.
    pub fn get(&self, object: &str) -> Value {
        self.kubectl(&["get", object, "-o", "json"], "").stdout.parse().unwrap_or_default()
    }

    pub fn flat(&self) -> Value {
        flat_kubeconfig(&self.kubeconfig)
    }

    /// Makes it able to manage the others.
    pub fn prepare(&self, world: &World) {
        self.kubectl(
            &["apply", "-f", "-"],
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}).to_string(),
        )
        .ok();
        self.lockstep(world, &["install", "--crds"]).ok();
    }

    pub fn secret(&self, name: &str, values: Value) {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
        self.kubectl(&["apply", "-f", "-"], &secret.to_string()).ok();
    }

    pub fn command(&self, world: &World, arguments: &[&str]) -> Command {
        let mut command = world.command(arguments);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn lockstep(&self, world: &World, arguments: &[&str]) -> Outcome {
        run(&mut self.command(world, arguments), "")
    }
}
