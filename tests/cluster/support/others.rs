//! The clusters of a fleet. Two of them have no kubelet.

use super::{Outcome, World, api, project, run};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::process::Command;

/// One cluster, seen in a test's namespace.
pub struct Cluster {
    pub kubeconfig: String,
    namespace: String,
    _claim: Option<Claim>,
}

/// The one that all other tests use, and then the two others.
pub fn clusters(world: &World) -> [Cluster; 3] {
    let given = std::env::var("LOCKSTEP_TEST_OTHERS").ok();
    let others = match &given {
        Some(paths) => <[&str; 2]>::from(paths.split_once(':').unwrap()).map(String::from),
        None => [1, 2].map(|number| format!("{}/kubeconfig", folder(number))),
    };
    let [first, second] = others;
    [api::kubeconfig(), first, second].map(|kubeconfig| Cluster {
        kubeconfig,
        namespace: world.namespace.clone(),
        _claim: given.is_none().then(Claim::new),
    })
}

/// Keeps two more sandboxes up. They run only while a test needs them, since even an idle one slows the other tests.
struct Claim;

static CLAIMS: Mutex<usize> = Mutex::new(0);

impl Claim {
    fn new() -> Self {
        let mut claims = CLAIMS.lock();
        if *claims == 0 {
            in_both_sandboxes(&["down"]);
            in_both_sandboxes(&["up", "--no-node"]);
        }
        *claims += 1;
        Self
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock();
        *claims -= 1;
        if *claims == 0 {
            in_both_sandboxes(&["down"]);
        }
    }
}

fn folder(number: u16) -> String {
    format!("/tmp/lockstep-tests-{number}")
}

fn in_both_sandboxes(arguments: &[&str]) {
    for number in [1, 2] {
        let mut sandbox = Command::new(project("tests/sandbox"));
        sandbox.args(arguments).env("SANDBOX_DIR", folder(number)).env("SANDBOX_PORT", (16450 + number).to_string());
        run(&mut sandbox, "").ok();
    }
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
