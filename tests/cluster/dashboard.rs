//! The dashboard, in a real browser.

use crate::support::browser::Browser;
use crate::support::manifests::*;
use crate::support::{Daemon, World, eventually, read, run, until, web};
use serde_json::{Value, json};

const NASTY: &str = "<img src=x onerror=alert(1)>";

/// Each page fits a phone and a desk, follows the colour scheme, and loads nothing from elsewhere.
fn check_looks(browser: &Browser, name: &str) {
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(360, "dark"), (1100, "light")] {
        browser.emulate(width, scheme);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width, "{name}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
        browser.picture(&format!("{name}-{scheme}"));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(
        browser.evaluate(
            "performance.getEntriesByType('resource').every(it => new URL(it.name).origin === location.origin)"
        ),
        true
    );
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
}

#[test]
fn an_operator_follows_an_upgrade_by_keyboard() {
    let (redis, gated) =
        (read("examples/redis/redis.yaml"), read("examples/redis/rollout.yaml") + "    needConfirm: true\n");
    let world = World::with(&[
        ("redis.yaml", &redis),
        ("component.yaml", &read("examples/redis/component.yaml")),
        ("rollout.yaml", &gated),
    ]);
    let calm = crate::support::Repo::new(world.folder.path(), "calm");
    calm.commit("Start", &[("a.yaml", &config("a", 1))]);
    calm.push();
    world.apply(&json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": "another"}, "spec": {"repo": calm.url()}}).to_string());
    world.lockstep(&["sync", "another"]).ok();
    world.shell("printf '#!/bin/sh\\necho \"$1\" >opened' >xdg-open; chmod +x xdg-open");
    let (_daemon, ui) = (world.daemon(), Daemon::start(world.command(&["ui"]).env("PATH", world.folder.path())));
    let browser = Browser::start();
    browser.emulate(1100, "light");
    // The token is in no program's arguments.
    let page = eventually("a page to open", || Some(world.shell("cat opened || true")).filter(|it| !it.is_empty()));
    browser.open(&format!("file://{page}"));
    browser.await_text("none needs a person");

    // Nothing is loaded again from here on, but by following a link.
    let upgrade = world.commit("Upgrade Redis to 7.4", &[("redis.yaml", &redis.replace("\"7.2\"", "\"7.4\""))]);
    let broken = world.push(NASTY, &[("b.yaml", &config("b", NASTY).replace("\ndata:", "\n<b>data</b>:"))]);
    browser.await_text(&format!("lockstep approve app -n {}", world.namespace));
    assert_eq!(browser.texts("a.name"), ["app", "another"].map(|name| format!("{} / {name}", world.namespace)));
    check_looks(&browser, "overview");
    browser.choose("/ app");
    browser.await_text("Not updated yet");
    assert_eq!(
        browser.texts(".timeline .subject")[..2],
        [format!("{} {NASTY}", &broken[..7]), format!("{} Upgrade Redis to 7.4", &upgrade[..7])]
    );
    until("the roles", || {
        browser.texts("figure")
            == ["Batch 1 redis-2 7.4 secondary", "Not updated yet redis-0 7.2 primary redis-1 7.2 secondary"]
    });
    check_looks(&browser, "queue");
    browser.choose("Copy");
    assert_eq!(browser.evaluate("getSelection().toString()"), format!("lockstep approve app -n {}", world.namespace));

    browser.choose("Upgrade Redis");
    browser.await_text("Changes");
    assert!(browser.texts(".added").concat().contains("redis:7.4"));
    for batch in 1..=2 {
        world.await_phase("Waiting", &format!("batch {batch} of 3"));
        world.ask("approve", &["--reason", NASTY]).ok();
    }
    browser.await_text("<b>data</b>: unknown field");
    browser.await_text("as record 2");
    assert_eq!(browser.texts("figcaption"), ["Batch 1", "Batch 2", "Batch 3"]);
    assert!(
        browser.texts("pre").concat().contains("batch 3 of 3: 3 of 3 updated")
            && browser.texts(".influences").concat().contains(NASTY)
    );
    check_looks(&browser, "commit");

    world.configure(json!({"selfHeal": false}));
    world.await_status("the setting", |status| {
        status["observedGeneration"] == world.get("gitsyncs", "app")["metadata"]["generation"]
    });
    world.delete("batchrollouts", "redis");
    browser.choose("Objects");
    browser.await_text("BatchRollout redis Missing");
    browser.await_text("drifted: it differs, and selfHeal is off");
    browser.await_text("StatefulSet redis Healthy");
    check_looks(&browser, "objects");
    ui.stop();
    browser.await_text("disconnected");
}

#[test]
fn it_answers_only_to_its_token_and_shows_no_secret() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}\n";
    let world = World::with(&[("s.yaml", secret)]);
    world.ask("run", &["--dashboard", "0.0.0.0:0"]).exits(2).says("LOCKSTEP_DASHBOARD_TOKEN");
    let command = || world.command(&["run", "app", "--dashboard", "127.0.0.1:0"]);
    let (open, guarded) =
        (Daemon::start(&mut command()), Daemon::start(command().env("LOCKSTEP_DASHBOARD_TOKEN", "sesame")));
    let page = |daemon: &Daemon, method, path: &str, headers: &[(&str, &str)]| {
        web::ask(
            method,
            &format!("{}/gitsyncs/{}/app{path}", daemon.url("dashboard is at"), world.namespace),
            headers,
            &Value::Null,
        )
    };
    let (code, text) = page(&open, "GET", &format!("/commits/{}", world.repo.head()), &[]);
    assert!(code == 200 && text.contains("(secret)") && !text.contains("hunter2"), "{text}");
    let ui = Daemon::start(&mut world.command(&["ui", "--no-open"]));
    for url in [&open, &ui].map(|it| it.url("dashboard is at")) {
        let stranger = format!("http://{}", url.rsplit(['@', '/']).next().unwrap());
        assert_eq!([web::get(&url).0, web::get(&stranger).0], [200, 401]);
    }
    assert!(!guarded.url("dashboard is at").contains("sesame"));
    assert_eq!((page(&open, "POST", "", &[]).0, page(&open, "GET", "/commits/a,b", &[]).0), (405, 404));
    assert_eq!(page(&open, "GET", "?page=4294967295", &[]).0, 200);
    for (given, code) in [("", 401), ("Bearer sesam", 401), ("Bearer sesame", 200), ("Basic YW55OnNlc2FtZQ==", 200)] {
        assert_eq!(page(&guarded, "GET", "/objects", &[("Authorization", given)]).0, code, "{given}");
    }
    run(&mut world.command(&["ui", "nothing", "--no-open"]), "").exits(1).says("no GitSync nothing");
}
