//! Real repositories of charts on loopback, and files that sops has encrypted.

use super::{Daemon, World, run, until, web};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub fn write(folder: &Path, files: &[(impl AsRef<str>, impl AsRef<str>)]) {
    for (name, content) in files {
        let path = folder.join(name.as_ref());
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, content.as_ref())).unwrap();
    }
}

/// Returns the archive.
fn pack(world: &World, name: &str, version: &str, files: &[(&str, &str)]) -> PathBuf {
    let (chart, folder) = (format!("apiVersion: v2\nname: {name}\nversion: {version}\n"), format!("{name}-{version}"));
    write(&world.folder.path().join(&folder), &[files, &[("Chart.yaml", &chart)]].concat());
    world.shell(&format!("helm package {folder} -d site"));
    world.folder.path().join(format!("site/{folder}.tgz"))
}

/// An `index.yaml` and its archives. It wants the user `bot` with the password `hunter2`, if it is private.
pub struct Site {
    pub url: String,
    pub is_away: Arc<AtomicBool>,
    pub downloads: Arc<AtomicUsize>,
}

impl Site {
    pub fn start(world: &World, is_private: bool) -> Self {
        let (is_away, downloads) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (away, count, folder) = (is_away.clone(), downloads.clone(), world.folder.path().join("site"));
        let url = web::serve(move |request, _| match std::fs::read(folder.join(&request.uri.path()[1..])) {
            _ if away.load(SeqCst) => (http::StatusCode::SERVICE_UNAVAILABLE, Vec::new()),
            _ if is_private && request.headers.get("authorization").is_none_or(|it| it != "Basic Ym90Omh1bnRlcjI=") => {
                (http::StatusCode::UNAUTHORIZED, Vec::new())
            }
            Ok(bytes) => {
                count.fetch_add(request.uri.path().ends_with(".tgz").into(), SeqCst);
                (http::StatusCode::OK, bytes)
            }
            Err(_) => (http::StatusCode::NOT_FOUND, Vec::new()),
        });
        Self { url, is_away, downloads }
    }

    pub fn publish(&self, world: &World, name: &str, version: &str, files: &[(&str, &str)]) {
        pack(world, name, version, files);
        world.shell("helm repo index site");
    }
}

/// It wants the same password.
pub struct Registry {
    pub host: String,
    _server: Daemon,
}

impl Registry {
    pub fn start(world: &World) -> Self {
        let (host, folder) = (format!("127.0.0.1:{}", web::free_port()), world.folder.path());
        let hashing =
            [("Chart.yaml", "name: a\nversion: 1.0.0\n"), ("templates/a.yaml", "a: {{ htpasswd `bot` `hunter2` }}")];
        write(&folder.join("hashing"), &hashing);
        world.shell("helm template hashing | sed -n 's/^a: //p' >htpasswd");
        let auth = "auth: {htpasswd: {realm: test, path: htpasswd}}";
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: blobs}}}}\nhttp: {{addr: '{host}'}}\n{auth}\n"
        );
        write(folder, &[("registry.yaml", config)]);
        let server =
            Daemon::start(Command::new("docker-registry").args(["serve", "registry.yaml"]).current_dir(folder));
        until("the registry", || web::get(&format!("http://{host}/v2/")).0 == 401);
        Self { host, _server: server }
    }

    pub fn publish(&self, world: &World, name: &str, version: &str, files: &[(&str, &str)]) {
        let archive = pack(world, name, version, files);
        world.shell(&format!(
            "helm push {} oci://{}/charts --plain-http --username bot --password hunter2",
            archive.display(),
            self.host
        ));
    }
}

pub struct Age {
    pub key: String,
}

impl Age {
    pub fn new() -> Self {
        Self { key: run(&mut Command::new("age-keygen"), "").ok().stdout }
    }

    /// Of a manifest, only the data.
    pub fn encrypt(&self, plain: &str, format: &str) -> String {
        let recipient = self.key.split_once("public key: ").unwrap().1.lines().next().unwrap();
        let mut sops = Command::new("sops");
        sops.args(["--encrypt", "--age", recipient, "--input-type", format, "--output-type", format]);
        sops.args(plain.contains("apiVersion").then_some("--encrypted-regex=^(data|stringData)$"));
        run(sops.arg("/dev/stdin").env("SOPS_DISABLE_VERSION_CHECK", "1"), plain).ok().stdout
    }
}
