//! What it takes to run lockstep in a pod of the sandbox.

use super::{Daemon, World, api, project, run, web};
use std::path::Path;
use std::process::Command;

pub fn sandbox(arguments: &[&str]) -> Command {
    let mut command = Command::new(project("tests/sandbox"));
    command.args(arguments).env("SANDBOX_DIR", Path::new(&api::kubeconfig()).parent().unwrap());
    command
}

impl World {
    /// Loads an image that has little but this lockstep, and returns its name.
    pub fn bare_image(&self, binary: &str, tag: &str) -> String {
        let (image, folder) =
            (format!("sandbox.local/lockstep:{}-{tag}", self.namespace), self.folder.path().join(tag));
        std::fs::create_dir(&folder).unwrap();
        std::os::unix::fs::symlink(binary, folder.join("lockstep")).unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        run(sandbox(&["image", &image, "lockstep"]).env("PATH", path), "").ok();
        image
    }

    /// Serves the repository to pods, and returns its URL.
    pub fn serve_to_pods(&self) -> (Daemon, String) {
        let (program, port) = (format!("{}/git-daemon", self.repo.git(&["--exec-path"])), web::free_port());
        let (base, listen) = (format!("--base-path={}", self.folder.path().display()), format!("--port={port}"));
        let server =
            Daemon::start(&mut sandbox(&["enter", &program, "--listen=10.244.0.1", &listen, "--export-all", &base]));
        (server, format!("git://10.244.0.1:{port}/fleet.git"))
    }

    /// Makes a ServiceAccount with these rules in the namespace, and returns its token.
    pub fn person(&self, name: &str, rules: serde_json::Value) -> String {
        let role = serde_json::json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules});
        self.apply(&role.to_string());
        self.kubectl(&["create", "serviceaccount", name], "").ok();
        let account = format!("{}:{name}", self.namespace);
        self.kubectl(&["create", "rolebinding", name, "--role", name, "--serviceaccount", &account], "").ok();
        self.kubectl(&["create", "token", name], "").ok().stdout.trim().into()
    }
}
