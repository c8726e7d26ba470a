//! The dashboard, in a real browser.

use crate::support::browser::{Browser, ENTER};
use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, eventually, read, run, until, web};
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
    browser.choose("Approve");
    browser.await_text("What runs next");
    browser.submit("reason", NASTY);
    browser.await_text("batch 2 of 3");
    browser.choose("Upgrade Redis");
    browser.await_text("Changes");
    world.await_phase("Waiting", "batch 2 of 3");
    world.ask("approve", &[]).ok();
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
    browser.choose("StatefulSet redis");
    browser.await_text("The commits that changed it");
    browser.await_text("Healthy");
    ui.stop();
    browser.await_text("disconnected");
}

fn approvers_rules() -> Value {
    json!([
        {"apiGroups": ["", "apps", "lockstep.dev"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": ["lockstep.dev"], "resources": ["gitsyncs/status"], "verbs": ["patch"]},
    ])
}

#[test]
fn two_people_sign_in_and_each_sees_and_does_only_what_they_may() {
    // The pod breaks down once the flag is set.
    let script = format!(
        "while [ ! -e /journal/broken ]; do sleep 0.1; done; printf \"\\033[31m{NASTY} disk full\\033[0m\"; exit 1"
    );
    let container = json!({"name": "main", "image": V1, "command": ["sh", "-c", script], "volumeMounts": [{"name": "journal", "mountPath": "/journal"}]});
    let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [container], "volumes": [{"name": "journal", "persistentVolumeClaim": {"claimName": "journal"}}]});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}});
    let fragile =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string();
    let world = World::with_db(1, &[("web.json", &fragile), ("old.yaml", &config("old", 1))]);
    world.configure(json!({"pruneLimit": 0}));
    let (ada, bob) = (world.person("ada", approvers_rules()), world.person("bob", json!([])));
    let daemon = world.start(&mut world.command(&["run", "app", "--dashboard", "127.0.0.1:0"]));
    world.commit(NASTY, &[("old.yaml", "")]);
    world.flag("hold", true);
    world.push("Maintain", &[("op.yaml", &note("op", &format!("\"bad \\e[1m{NASTY}\"")))]);
    world.await_phase("Waiting", "");
    let (site, browser) = (daemon.url("dashboard is at"), Browser::start());
    let page = format!("{site}/gitsyncs/{}/app", world.namespace);

    browser.open(&page);
    check_looks(&browser, "sign-in");
    browser.submit("token", "a guess");
    browser.await_text("does not accept this token");
    browser.submit("token", &bob);
    browser.await_text("no such GitSync, or you may not read it");
    assert_eq!(browser.evaluate("document.cookie"), "");
    let post = format!(
        "fetch('{page}/act/approve', {{method: 'POST', body: new URLSearchParams('seen=&reason=')}}).then(it => it.status)"
    );
    assert_eq!(browser.evaluate(&post), 404);
    browser.open(&site);
    browser.await_text("There is no GitSync that you may list");
    browser.choose("Sign out");
    browser.await_text("Your Kubernetes token");

    browser.submit("token", &ada);
    browser.await_text("1 needs a person");
    browser.press(&format!("/nothing{ENTER}"));
    browser.await_text("0 found for “nothing”");
    browser.press(&format!("/waiting {}{ENTER}", &world.repo.head()[..7]));
    browser.await_text("1 found for");
    browser.choose("/ app");
    browser.await_text("Repository");
    browser.choose("Approve");
    browser.await_text("prune ConfigMap");
    browser.await_text("Maintain");
    check_looks(&browser, "approve");
    browser.submit("reason", "it is unused");
    browser.await_text(&format!("approve by system:serviceaccount:{}:ada", world.namespace));
    let asked = world.records()[1].at("interventions.0").clone();
    assert!(asked.text("by").ends_with(":ada") && asked["reason"] == "it is unused", "{asked}");

    // The output of a failure unfolds as it arrives.
    browser.await_text("Cancel");
    world.flag("hold", false);
    until("the output", || {
        browser.texts(".steps details[open] pre").concat().contains(&format!("no good: bad {NASTY}"))
    });
    check_looks(&browser, "failure");
    browser.choose("Skip…");
    browser.await_text("What runs next");
    let ticket = world.status()["ticket"].take();
    world.ask("retry", &[]).ok();
    world.await_status("the next failure", |it| it["phase"] == "Halted" && it["ticket"] != ticket);
    browser.submit("reason", "too late");
    browser.await_text("It has moved on since you looked");
    for (verb, next) in [("Go back", "Retry"), ("Skip…", "What runs next")] {
        browser.choose(verb);
        browser.await_text(next);
    }
    browser.submit("reason", "");
    world.await_phase("Synced", "");

    world.flag("broken", true);
    browser.open(&site);
    browser.await_text("1 stuck");
    browser.await_text("1 needs a person");
    world.ask("status", &[]).says("Stuck:");
    browser.choose("Deployment");
    until("the pod's log", || browser.texts("pre").concat() == format!("{NASTY} disk full"));
    browser.await_text("BackOff");
    check_looks(&browser, "object");
    browser.choose("The commits that changed it");
    browser.await_text("What changed");
    assert_eq!(browser.texts(".history .subject").len(), 1);
    check_looks(&browser, "history");
    for (verb, phase) in [("Suspend", "Suspended"), ("Resume", "Synced")] {
        browser.choose(verb);
        browser.await_text("It is recorded under");
        browser.submit("reason", "a look at it");
        world.await_phase(phase, "");
        browser.await_text("Repository");
    }
}

#[test]
fn it_takes_no_request_of_another_site_shows_no_secret_and_shares_a_sign_in_among_replicas() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}\n";
    let world = World::with(&[("s.yaml", secret)]);
    let start = || {
        Daemon::start(&mut world.command(&["run", "app", "--dashboard", "127.0.0.1:0", "--dashboard-secret", "tls"]))
    };
    let (daemon, replica) = (start(), start());
    let reads = json!([{"apiGroups": ["lockstep.dev"], "resources": ["*"], "verbs": ["get", "list"]}]);
    let (ada, eve) = (world.person("ada", approvers_rules()), world.person("eve", reads));
    let (site, path) = (daemon.url("dashboard is at"), format!("/gitsyncs/{}/app", world.namespace));
    let ask = |token: &str, rest: &str, form: Value, more: (&str, &str)| {
        let method = if form.is_null() { "GET" } else { "POST" };
        web::ask(method, &format!("{site}{path}{rest}"), &[("Authorization", &format!("Bearer {token}")), more], &form)
    };
    let get = |token: &str, rest: &str| ask(token, rest, Value::Null, ("Accept", "*/*"));
    let (code, text) = get(&eve, &format!("/commits/{}", world.repo.head()));
    assert!(code == 200 && text.contains("(secret)") && !text.contains("hunter2") && !text.contains("/act/"), "{text}");
    // She may read the GitSync, and not its objects.
    assert!(get(&eve, "/objects").1.contains("Unknown") && get(&ada, "/objects").1.contains("Healthy"));
    let codes = [
        ("", ""),
        ("sesame", ""),
        (&eve, "/act/suspend"),
        (&ada, "/act/approve"),
        (&ada, "/commits/a,b"),
        (&ada, "?page=4294967295"),
    ];
    assert_eq!(codes.map(|(token, rest)| get(token, rest).0), [401, 401, 403, 409, 404, 200]);

    let form = get(&ada, "/act/suspend").1;
    let form = json!(format!(
        "reason=&seen={}",
        form.split("name=\"seen\" value=\"").nth(1).unwrap().split('"').next().unwrap()
    ));
    for header in [
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
        ("Origin", "https://example.com"),
        ("Origin", "null"),
    ] {
        assert_eq!(ask(&ada, "/act/suspend", form.clone(), header).0, 403, "{header:?}");
    }
    assert_eq!(ask(&eve, "/act/suspend", form.clone(), ("Origin", &site)).0, 403);
    assert_eq!(world.status()["phase"], "Synced");
    assert_eq!(ask(&ada, "/act/suspend", form, ("Origin", &site)).0, 200);
    world.await_phase("Suspended", ":ada");

    world.shell(&format!(
        "kubectl --kubeconfig {} -n {} get secret tls -o jsonpath='{{.data.tls\\.crt}}' | base64 -d >ca.pem",
        crate::support::api::kubeconfig(),
        world.namespace
    ));
    let curl = |words: String| world.shell(&format!("curl -s --cacert ca.pem -b jar -c jar {words}"));
    assert_eq!(
        curl(format!("-w '%{{redirect_url}}' -d token={ada} -d next=//example.com {site}/sign-in")),
        format!("{site}/")
    );
    assert!(curl(format!("{}{path}", replica.url("dashboard is at"))).contains("app is Suspended"));
    assert!(!world.shell("cat jar").contains(&ada) && !daemon.log().contains(&ada));

    let ui = Daemon::start(&mut world.command(&["ui", "--no-open"]));
    let url = ui.url("dashboard is at");
    let stranger = format!("http://{}", url.rsplit(['@', '/']).next().unwrap());
    assert_eq!([web::get(&format!("{url}{path}")).0, web::get(&stranger).0], [200, 401]);
    run(&mut world.command(&["ui", "nothing", "--no-open"]), "").exits(1).says("no GitSync nothing");
}
