use super::*;
use fastrand::Rng;

fn word(random: &mut Rng) -> String {
    std::iter::repeat_with(|| random.alphanumeric()).take(16).collect()
}

fn bytes(random: &mut Rng) -> String {
    BASE64_STANDARD.encode((0..random.usize(20..23)).map(|_| random.u8(..)).collect::<Vec<_>>())
}

/// A chart with each kind of random value, in each kind of place.
fn build(random: &mut Rng, host: &str, more: &str) -> Vec<Value> {
    let password = word(random);
    let ascii: String = std::iter::repeat_with(|| random.char('!'..='~')).take(12).collect();
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n{}\n-----END CERTIFICATE-----\n", bytes(random), bytes(random));
    let file = format!("host={host}\ntoken={}\n{more}key: \"{ascii}\"\n", word(random));
    let secret = json!({
        "kind": "Secret",
        "metadata": {"name": "db"},
        "data": {"password": BASE64_STANDARD.encode(&password), "raw": bytes(random), "tls.crt": BASE64_STANDARD.encode(pem)},
        "stringData": {"url": format!("postgres://app:{password}@{host}/db"), "file": file},
    });
    let pods = json!({
        "metadata": {"annotations": {"checksum/secret": sha256(&secret)}},
        "spec": {"containers": [{"name": "a", "envFrom": [{"secretRef": {"name": "db"}}]}]},
    });
    let job = json!({"kind": "Job", "metadata": {"name": format!("seed-{}", word(random))}, "spec": {"port": random.u32(..)}});
    vec![secret, json!({"kind": "Deployment", "metadata": {"name": "db"}, "spec": {"template": pods}}), job]
}

fn settle(random: &mut Rng, host: &str, more: &str, kept: &mut Kept, live: &[Value]) -> Vec<Value> {
    let builds: Vec<_> = (0..4).map(|_| build(random, host, more)).collect();
    let mut documents = builds[0].clone();
    let settled =
        Generated::among(&builds, None).unwrap().settle(&mut documents, kept, &(0..).zip(live.to_vec()).collect());
    assert_eq!(settled.warnings, BTreeMap::new());
    kept.update(&settled.kept);
    documents
}

#[test]
fn random_values_stay_while_the_text_around_them_follows_git() {
    for seed in 0..20 {
        let (random, kept) = (&mut Rng::with_seed(seed), &mut Kept::default());
        let first = settle(random, "one", "a=1\n", kept, &[]);
        assert_eq!(settle(random, "one", "a=1\n", kept, &[]), first, "seed {seed}");
        assert_eq!(settle(random, "one", "a=1\n", &mut Kept::default(), &first), first, "seed {seed}");

        let moved = settle(random, "two", "", kept, &[]);
        let expected =
            first[0].to_string().replace("@one/", "@two/").replace("=one\\n", "=two\\n").replace("\\na=1", "");
        assert_eq!((moved[0].to_string(), &moved[2]), (expected, &first[2]), "seed {seed}");
        assert_ne!(moved[1], first[1], "seed {seed}: the checksum must follow the Secret");
        assert_eq!(settle(random, "two", "", kept, &[]), moved, "seed {seed}");
        assert_eq!(settle(random, "one", "a=1\n", kept, &[]), first, "seed {seed}");
    }
}

#[test]
fn what_lookup_found_is_hidden_and_a_new_random_value_is_pointed_out() {
    let map = |values: Value| vec![json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": values})];
    let builds = ["x1", "x2"].map(|it| map(json!({"old": it, "new": format!("y{it}"), "found": "z", "plain": "p"})));
    let generated = Generated::among(&builds, Some(&map(json!({"found": "", "plain": "p"})))).unwrap();
    assert_eq!(generated.hidden[0], ["/data/found", "/data/new", "/data/old"].map(String::from).into());
    let live = (0..).zip(map(json!({"old": "x0"}))).collect();
    let settled = generated.settle(&mut builds[0].clone(), &mut Kept::default(), &live);
    assert!(settled.warnings[&0].contains("makes /data/new anew"));
}
