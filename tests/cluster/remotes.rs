//! Remotes over the network, served by Git's own programs on loopback.

use crate::support::manifests::*;
use crate::support::{Daemon, World, eventually, project, run, until};
use serde_json::json;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// A `git://` URL, and a switch that takes the server away. It logs the protocol to the world's file `packets`.
pub fn git_daemon(world: &World) -> (String, Arc<AtomicBool>) {
    let (listener, is_away) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicBool::new(false)));
    let url = format!("git://{}/fleet.git", listener.local_addr().unwrap());
    let (base, switch) = (format!("--base-path={}", world.folder.path().display()), is_away.clone());
    let packets = world.folder.path().join("packets");
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().filter(|_| !is_away.load(SeqCst)).map(OwnedFd::from) {
            let mut git = Command::new("git");
            git.args(["daemon", "--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none", &base])
                .env("GIT_TRACE_PACKET", &packets)
                .stderr(Stdio::null());
            git.stdin(socket.try_clone().unwrap()).stdout(socket);
            std::thread::spawn(move || git.status());
        }
    });
    (url, switch)
}

#[test]
fn a_remote_is_fetched_on_refresh_and_by_polling_and_waited_out() {
    let world = World::new();
    let (url, is_away) = git_daemon(&world);
    let first = world.push("Start", &[("a.yaml", &config("a", 1))]);
    world.ask("sync", &["--repo", &url.replace("fleet", "nothing")]).exits(1).says("cannot read git://");
    world.ask("sync", &["--repo", &url, "--branch", "mian"]).exits(1).says("Did you mean main?");
    world.patch("gitsyncs", "app", json!({"spec": {"branch": "main", "pollSeconds": 9999}}));
    let _daemon = world.start(&mut world.command(&["run", "app", "--no-dashboard"]));
    world.await_synced(&first);
    let second = world.push("Refreshed", &[("a.yaml", &config("a", 2))]);
    world.patch("gitsyncs", "app", json!({"metadata": {"annotations": {"lockstep.dev/refresh": "now"}}}));
    world.await_synced(&second);

    is_away.store(true, SeqCst);
    world.patch("gitsyncs", "app", json!({"spec": {"pollSeconds": 1}}));
    world.await_phase("Applying", "cannot fetch");
    world.delete("configmaps", "a");
    until("the repair", || world.value("a") == "2");
    is_away.store(false, SeqCst);
    world.await_synced(&second);
    world.await_synced(&world.push("Polled", &[("a.yaml", &config("a", 3))]));
    assert_eq!(world.story(), ["Applied Refreshed", "Applied Polled"]);
}

#[test]
fn a_damaged_clone_is_cloned_again() {
    let world = World::new();
    let (url, _) = git_daemon(&world);
    world.push("Start", &[("a.yaml", &config("a", 0)), ("b.yaml", &config("b", 0))]);
    world.ask("sync", &["--repo", &url]).ok();
    let damages = [
        "rm objects/pack/*",
        "for f in objects/pack/*.pack; do chmod u+w $f; dd if=/dev/zero of=$f bs=1 seek=40 count=200 conv=notrunc; done",
        "for f in objects/pack/*.pack; do chmod u+w $f; truncate -s 30 $f; done",
        "echo nonsense >config; rm HEAD",
        "for f in $(find refs -type f); do echo nonsense >$f; done",
        "for f in $(find refs -type f); do touch $f.lock; done",
    ];
    for (i, damage) in damages.iter().enumerate() {
        run(
            Command::new("sh").args(["-ec", &format!("cd cache/*/0.git; {damage}")]).current_dir(world.folder.path()),
            "",
        )
        .ok();
        world.push("Next", &[("a.yaml", &config("a", i + 1))]);
        world.ask("sync", &[]).ok();
        assert_eq!((world.value("a"), world.value("b")), ((i + 1).to_string(), "0".into()), "{damage}");
    }
    assert_eq!(world.story(), ["Applied Next"; 6]);
}

/// Serves the world's repository to bot:hunter2. Its certificate comes from an intermediate authority. Returns the port, and
/// the root's certificate, which is also in `cert.pem`.
pub fn https_server(world: &World) -> (Daemon, String, String) {
    let ca = world.shell(
        "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -out $1.pem -subj /CN=$1 ${@:2}; }
        new cert; new middle -CA cert.pem -CAkey cert.key
        new leaf -CA middle.pem -CAkey middle.key -addext subjectAltName=IP:127.0.0.1,DNS:localhost
        cat leaf.pem middle.pem >chain.pem; cat cert.pem",
    );
    let listen = "OPENSSL-LISTEN:0,bind=127.0.0.1,fork,cert=chain.pem,key=leaf.key,verify=0";
    let server = Daemon::start(
        Command::new("socat")
            .args(["-d", "-d", listen, &format!("EXEC:{}", project("tests/fixtures/git-http").display())])
            .current_dir(world.folder.path()),
    );
    let port = eventually("the server", || {
        Some(server.log().split_once("listening on AF=2 127.0.0.1:")?.1.split_once('\n')?.0.to_string())
    });
    (server, port, ca)
}

#[test]
fn https_needs_a_trusted_certificate_and_shows_no_password() {
    let world = World::new();
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    let (folder, (_server, port, ca)) = (world.folder.path(), https_server(&world));
    let sync = |password: &str| {
        world.command(&["sync", "app", "--repo", &format!("https://bot:{password}@127.0.0.1:{port}/fleet.git")])
    };

    run(&mut sync("hunter2"), "").exits(1).says("is Halted").says("certificate").says("ca.crt").hides("hunter");
    run(sync("hunter3").env("SSL_CERT_FILE", folder.join("cert.pem")), "")
        .exits(1)
        .says("authentication")
        .hides("hunter");
    run(sync("hunter2").env("SSL_CERT_FILE", folder.join("cert.pem")), "").ok().hides("hunter");
    assert_eq!(world.value("a"), "1");
    world.ask("status", &["-o", "json"]).ok().hides("hunter");

    let from_secret =
        || world.ask("sync", &["--repo", &format!("https://127.0.0.1:{port}/fleet.git"), "--secret", "git"]);
    from_secret().exits(1).says("no Secret git");
    world.secret("git", json!({"username": "bot", "password": "hunter2\n"}));
    from_secret().exits(1).says("certificate");
    let stranger = world.shell("openssl req -x509 -newkey ed25519 -nodes -keyout other.key -subj /CN=cert");
    world.secret("git", json!({"ca.crt": stranger}));
    from_secret().exits(1).says("certificate");
    world.secret("git", json!({"ca.crt": ca}));
    from_secret().ok().hides("hunter");

    let helper = "[credential]\nhelper = \"!f() { echo username=bot; echo password=hunter2; }; f\"\n";
    std::fs::write(folder.join(".gitconfig"), helper).unwrap();
    run(
        world
            .command(&["sync", "app", "--secret", ""])
            .env("HOME", folder)
            .env("SSL_CERT_FILE", folder.join("cert.pem")),
        "",
    )
    .ok();
}

#[test]
fn ssh_takes_a_key_from_a_secret_or_an_agent_and_checks_the_host() {
    let world = World::new();
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    let folder = world.folder.path().to_owned();
    let shell = |script: &str| {
        world.shell(script)
            + "
"
    };
    shell("mkdir -p /run/sshd .ssh; for key in host user other; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
    let settings = format!(
        "HostKey {0}/host\nAuthorizedKeysFile {0}/user.pub\nStrictModes no\nPasswordAuthentication no\n",
        folder.display()
    );
    std::fs::write(folder.join("sshd_config"), settings).unwrap();
    let (listener, settings) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.join("sshd_config"));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().map(OwnedFd::from) {
            let mut sshd = Command::new("/usr/sbin/sshd");
            sshd.args(["-i", "-f"])
                .arg(&settings)
                .stdin(socket.try_clone().unwrap())
                .stdout(socket)
                .stderr(Stdio::null());
            std::thread::spawn(move || sshd.status());
        }
    });
    let url = format!("ssh://{}@127.0.0.1:{port}{}", shell("id -un").trim(), world.repo.url());
    let known = |key: &str| {
        shell(&format!(
            "echo \"[127.0.0.1]:{port} $(cat {key}.pub)\" >.ssh/known_hosts; ssh-keygen -qHf .ssh/known_hosts >/dev/null 2>&1; cat .ssh/known_hosts"
        ))
    };
    for (host, user, code, words) in
        [("other", "user", 1, "known_hosts"), ("host", "other", 1, "authentication"), ("host", "user", 0, "is Synced")]
    {
        world.secret("git", json!({"identity": shell(&format!("cat {user}")), "known_hosts": known(host)}));
        world.ask("sync", &["--repo", &url, "--secret", "git"]).exits(code).says(words);
    }

    let socket = folder.join("agent");
    let _agent = Daemon::start(Command::new("ssh-agent").arg("-Da").arg(&socket));
    until("the agent", || {
        run(Command::new("ssh-add").arg(folder.join("user")).env("SSH_AUTH_SOCK", &socket), "").code == 0
    });
    let own =
        || run(world.command(&["sync", "app", "--secret", ""]).env("HOME", &folder).env("SSH_AUTH_SOCK", &socket), "");
    world.push("Next", &[("a.yaml", &config("a", 2))]);
    known("other");
    own().exits(1).says("known_hosts");
    known("host");
    own().ok();
    assert_eq!(world.value("a"), "2");
}
