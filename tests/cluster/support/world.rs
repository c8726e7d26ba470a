//! One test's namespace, repository and GitSync, which is named `app`.

use super::api::{self, Watcher};
use super::{Daemon, Json, Outcome, Repo, eventually, manifests, run, until};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::Once;
use tempfile::TempDir;

pub struct World {
    pub namespace: String,
    pub repo: Repo,
    pub folder: TempDir,
}

impl World {
    pub fn new() -> Self {
        let test = std::thread::current().name().unwrap_or_default().rsplit("::").next().unwrap().replace('_', "-");
        let namespace =
            format!("t{:06x}-{}", fastrand::u32(..1 << 24), test[..test.len().min(24)].trim_end_matches('-'));
        api::send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
        let folder = TempDir::new().unwrap();
        let world = Self { namespace, repo: Repo::new(folder.path(), "fleet"), folder };
        static CRDS: Once = Once::new();
        CRDS.call_once(|| drop(world.lockstep(&["install", "--crds"]).ok()));
        world
    }

    /// A world whose first commit, of these files, is synced.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let world = Self::new();
        world.push("Start", files);
        world.sync().ok();
        world
    }

    /// The same, with a component `shop/db` of this many pods, and a journal that operations write to.
    pub fn with_db(replicas: u32, files: &[(&str, &str)]) -> Self {
        let (db, journal, note) = (manifests::db(replicas), manifests::JOURNAL, manifests::NOTE);
        Self::with(&[&[("db.yaml", &*db), ("journal.yaml", journal), ("note.yaml", note)], files].concat())
    }

    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        self.repo.commit(message, files)
    }

    pub fn push(&self, message: &str, files: &[(&str, &str)]) -> String {
        let commit = self.commit(message, files);
        self.repo.push();
        commit
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(crate::support::program());
        command.args(arguments).args(["-n", &self.namespace]).current_dir(self.folder.path());
        if arguments[0] == "sync" && !arguments.contains(&"--timeout") {
            command.arg(format!("--timeout={}s", super::patience().as_secs()));
        }
        // Reading the machine's certificates takes longer than most commands do.
        command.env("SSL_CERT_FILE", "/dev/null");
        command.env("KUBECONFIG", api::kubeconfig()).env("LOCKSTEP_CACHE_DIR", self.folder.path().join("cache"));
        command
    }

    pub fn lockstep(&self, arguments: &[&str]) -> Outcome {
        run(&mut self.command(arguments), "")
    }

    /// A command that takes the GitSync's name.
    pub fn ask(&self, verb: &str, arguments: &[&str]) -> Outcome {
        self.lockstep(&[&[verb, "app"], arguments].concat())
    }

    pub fn sync(&self) -> Outcome {
        self.sync_with(&[])
    }

    pub fn sync_with(&self, flags: &[&str]) -> Outcome {
        self.ask("sync", &[&["--repo", self.repo.url()], flags].concat())
    }

    pub fn plan(&self, flags: &[&str]) -> Outcome {
        self.ask("plan", &[&["--repo", self.repo.url()], flags].concat())
    }

    pub fn daemon_command(&self) -> Command {
        self.command(&["run", "app", "--repo", self.repo.url(), "--lease-seconds", "4", "--no-dashboard"])
    }

    pub fn daemon(&self) -> Daemon {
        self.start(&mut self.daemon_command())
    }

    /// Starts a daemon, and waits until it writes.
    pub fn start(&self, command: &mut Command) -> Daemon {
        let daemon = Daemon::start(command);
        until("the daemon to take over", || self.is_writer(&daemon));
        daemon
    }

    pub fn is_writer(&self, daemon: &Daemon) -> bool {
        let lease = self.get("leases", self.status().text("holder").rsplit('/').next().unwrap());
        lease.text("spec.holderIdentity").ends_with(&format!(":{}", daemon.id()))
    }

    pub fn status(&self) -> Value {
        self.get("gitsyncs", "app")["status"].take()
    }

    #[track_caller]
    pub fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.status()).filter(&holds))
    }

    #[track_caller]
    pub fn await_synced(&self, commit: &str) {
        self.await_status("the commit to be applied", |it| it["phase"] == "Synced" && it["appliedCommit"] == commit);
    }

    /// Waits until the queue is in this phase, with these words in its message.
    #[track_caller]
    pub fn await_phase(&self, phase: &str, words: &str) -> Value {
        self.await_status(&format!("{phase}: {words}"), |it| it["phase"] == phase && it.text("message").contains(words))
    }

    /// Waits until the set `app` is in this phase, with these words in its message.
    #[track_caller]
    pub fn await_set(&self, phase: &str, words: &str) -> Value {
        let holds = |it: &Value| it["phase"] == phase && it.text("message").contains(words);
        eventually(&format!("{phase}: {words}"), || Some(self.get("gitsyncsets", "app")["status"].take()).filter(holds))
    }

    /// A daemon for the set `app` and its members.
    pub fn set_daemon(&self) -> Daemon {
        Daemon::start(&mut self.command(&["run", "app", "--lease-seconds", "4", "--no-dashboard"]))
    }

    pub fn records(&self) -> Vec<Value> {
        self.ask("log", &["-o", "json"]).ok().json().as_array().unwrap().clone()
    }

    /// Each record after the first, as `Outcome subject`, without drift repairs.
    pub fn story(&self) -> Vec<String> {
        self.records()
            .iter()
            .skip(1)
            .filter(|it| it["outcome"] != "Repaired")
            .map(|it| format!("{} {}", it.text("outcome"), it.text("subject")))
            .collect()
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Outcome {
        run(
            Command::new("kubectl").args(["--kubeconfig", &api::kubeconfig(), "-n", &self.namespace]).args(arguments),
            input,
        )
    }

    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.try_exec(pod, script).ok().stdout.trim().into()
    }

    pub fn try_exec(&self, pod: &str, script: &str) -> Outcome {
        api::exec(&self.namespace, pod, script)
    }

    pub fn path(&self, plural: &str, name: &str) -> String {
        format!("{}/{name}", api::collection(&self.namespace, plural))
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        self.kubectl(&["apply", "-f", "-"], manifests).ok();
    }

    pub fn secret(&self, name: &str, values: Value) {
        let secret = json!({"metadata": {"name": name}, "stringData": values});
        match self.get("secrets", name) {
            Value::Null => drop(api::send("POST", &api::collection(&self.namespace, "secrets"), &secret)),
            _ => self.patch("secrets", name, secret),
        }
    }

    /// Makes an object that belongs to no namespace, for as long as the result is kept.
    pub fn cluster_wide(&self, collection: &str, object: &Value) -> ClusterWide {
        api::send("POST", collection, object);
        ClusterWide(format!("{collection}/{}", object.text("metadata.name")))
    }

    /// A custom kind `Database` in the group that [`Self::database`] writes, with no controller.
    pub fn define_databases(&self) -> ClusterWide {
        let group = format!("{}.example.com", self.namespace);
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "metadata": {"name": format!("databases.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": "Database", "plural": "databases"},
                "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
            },
        });
        let defined = self.cluster_wide("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
        until("the kind", || api::send("GET", &format!("/apis/{group}/v1"), &Value::Null).is_object());
        defined
    }

    pub fn database(&self, name: &str, version: u32) -> String {
        format!(
            "apiVersion: {}.example.com/v1\nkind: Database\nmetadata:\n  name: {name}\nspec: {{version: {version}}}\n",
            self.namespace
        )
    }

    pub fn database_path(&self, name: &str) -> String {
        format!("/apis/{0}.example.com/v1/namespaces/{0}/databases/{name}", self.namespace)
    }

    /// The image of a pod, or of a workload's template. Empty if there is no such object.
    pub fn image(&self, plural: &str, name: &str) -> String {
        let path = if plural == "pods" { "spec.containers.0.image" } else { "spec.template.spec.containers.0.image" };
        self.get(plural, name).text(path).into()
    }

    /// Merges these fields into the GitSync's spec.
    pub fn configure(&self, spec: Value) {
        self.patch("gitsyncs", "app", json!({"spec": spec}));
    }

    /// Runs a script in the test's folder.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        run(Command::new("bash").args(["-ec", script]).current_dir(self.folder.path()), "").ok().stdout.trim().into()
    }

    pub fn get(&self, plural: &str, name: &str) -> Value {
        api::send("GET", &self.path(plural, name), &Value::Null)
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.get(plural, "").list("items").to_vec()
    }

    pub fn patch(&self, plural: &str, name: &str, patch: Value) {
        api::send("PATCH", &self.path(plural, name), &patch);
    }

    pub fn delete(&self, plural: &str, name: &str) {
        api::send("DELETE", &self.path(plural, name), &json!({"propagationPolicy": "Background"}));
    }

    pub fn watch(&self, plural: &str) -> Watcher {
        Watcher::start(api::collection(&self.namespace, plural))
    }

    /// The value of a ConfigMap made by [`manifests::config`]; empty if there is none.
    pub fn value(&self, name: &str) -> String {
        self.get("configmaps", name).text("data.value").into()
    }

    /// What operations have written, a line each.
    pub fn journal(&self) -> Vec<String> {
        let path = self.path("pods", "journal:8080/proxy/log");
        eventually("the journal", || api::try_send("GET", &path, &Value::Null).ok()).lines().map(Into::into).collect()
    }

    /// Makes or removes a file beside the journal, which operations and pods look at.
    pub fn flag(&self, name: &str, is_set: bool) {
        self.exec("journal", &format!("{} /journal/{name}", if is_set { "touch" } else { "rm -f" }));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.ask("status", &[]).text, self.ask("log", &[]).text);
            eprintln!("{}", self.kubectl(&["get", "pods,jobs"], "").text);
        }
        let delete = |path: String| drop(api::try_send("DELETE", &path, &Value::Null));
        if std::env::var_os("LOCKSTEP_TEST_THROWAWAY").is_none() {
            return delete(format!("/api/v1/namespaces/{}", self.namespace));
        }
        // Deleting a namespace takes hundreds of requests. Only what runs or listens is in the way of other tests.
        for (group, kinds) in [
            ("apis/lockstep.dev/v1alpha1", &["gitsyncsets", "gitsyncs"][..]),
            ("apis/apps/v1", &["deployments", "statefulsets", "daemonsets", "replicasets"]),
            ("apis/autoscaling/v2", &["horizontalpodautoscalers"]),
            ("apis/batch/v1", &["cronjobs", "jobs"]),
            ("api/v1", &["pods", "services", "persistentvolumeclaims"]),
        ] {
            kinds.iter().for_each(|kind| delete(format!("/{group}/namespaces/{}/{kind}", self.namespace)));
        }
    }
}

/// Its path in the API.
pub struct ClusterWide(pub String);

impl Drop for ClusterWide {
    fn drop(&mut self) {
        drop(api::try_send("DELETE", &self.0, &Value::Null));
    }
}
