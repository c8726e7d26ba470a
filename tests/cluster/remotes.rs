//! Remotes over the network, served by Git's own programs on loopback.

use crate::support::manifests::*;
use crate::support::{Daemon, World, eventually, project, run, until};
use serde_json::json;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A `git://` URL, and a switch that takes the server away.
pub fn git_daemon(world: &World) -> (String, Arc<AtomicBool>) {
    let (listener, is_away) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicBool::new(false)));
    let url = format!("git://{}/fleet.git", listener.local_addr().unwrap());
    let (base, switch) = (format!("--base-path={}", world.folder.path().display()), is_away.clone());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().filter(|_| !is_away.load(SeqCst)).map(OwnedFd::from) {
            let mut git = Command::new("git");
            git.args(["daemon", "--inetd", "--export-all", "--log-destination=none", &base]).stderr(Stdio::null());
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
    let _daemon = world.start(&mut world.command(&["run", "app"]));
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
    assert_eq!(world.story(), ["Applied Next"; 5]);
}

#[test]
fn https_needs_a_trusted_certificate_and_shows_no_password() {
    let world = World::new();
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    let folder = world.folder.path();
    let certify = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=git -addext subjectAltName=IP:127.0.0.1";
    run(Command::new("openssl").args(certify.split(' ')).current_dir(folder), "").ok();
    let listen = "OPENSSL-LISTEN:0,bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0";
    let server = Daemon::start(
        Command::new("socat")
            .args(["-d", "-d", listen, &format!("EXEC:{}", project("tests/fixtures/git-http").display())])
            .current_dir(folder),
    );
    let port = eventually("the server", || {
        Some(server.log().split_once("listening on AF=2 127.0.0.1:")?.1.split_once('\n')?.0.to_string())
    });
    let sync = |password: &str| {
        world.command(&["sync", "app", "--repo", &format!("https://bot:{password}@127.0.0.1:{port}/fleet.git")])
    };

    run(&mut sync("hunter2"), "").exits(1).says("certificate").hides("hunter");
    run(sync("hunter3").env("SSL_CERT_FILE", folder.join("cert.pem")), "")
        .exits(1)
        .says("authentication")
        .hides("hunter");
    run(sync("hunter2").env("SSL_CERT_FILE", folder.join("cert.pem")), "").ok().hides("hunter");
    assert_eq!(world.value("a"), "1");
    world.ask("status", &["-o", "json"]).ok().hides("hunter");
}
