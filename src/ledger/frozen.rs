//! `tests/frozen` holds all that the first release had stored in the middle of a commit, a rollout and an operation. Every later
//! release must read it whole, and come to the same identities and digests.

use super::encoding::decode;
use super::memory::name_of;
use super::notes::Notes;
use super::records;
use super::stored::Root;
use crate::api::{Fate, GitSyncSpec, OpsDefinitionSpec};
use crate::model::{Json, Rendered, Time, to_json};
use crate::plan::native_request;
use crate::source::git::History;
use crate::source::render::tests::render_in;
use crate::state::{Config, Operation, Run, chain};
use serde_json::{Value, json};

struct Frozen {
    stored: Value,
    root: Root,
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().unwrap().iter()
}

fn all() -> [Frozen; 3] {
    let files = [
        include_str!("../../tests/frozen/halt.json"),
        include_str!("../../tests/frozen/operation.json"),
        include_str!("../../tests/frozen/rollout.json"),
    ];
    files.map(|text| text.parse::<Value>().unwrap()).map(|stored| Frozen { root: head(&stored), stored })
}

fn head<T: serde::de::DeserializeOwned>(stored: &Value) -> T {
    decode(&json!({"spec": stored["ledgers"]["head.app"]})).unwrap()
}

impl Frozen {
    fn trees(&self) -> impl Iterator<Item = Rendered> {
        let render = |files| {
            render_in(self.stored.text("namespace"), entries(files).map(|(name, text)| (name, text.as_str().unwrap())))
        };
        entries(&self.stored["commits"]).map(move |(_, files)| render(files))
    }
}

/// A later release may add fields.
pub fn assert_holds(read: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(field, value)| assert_holds(&read[field], value)),
        Value::Array(items) => items.iter().enumerate().for_each(|(i, item)| assert_holds(&read[i], item)),
        scalar => assert_eq!(read, scalar),
    }
}

#[test]
fn heads_and_records_open_whole_and_their_chain_holds() {
    for Frozen { stored, root } in all() {
        assert_holds(&to_json(&root), &head(&stored));
        let specs: Vec<_> = entries(&stored["records"]).map(|(_, spec)| spec.clone()).collect();
        specs.iter().for_each(|spec| assert_eq!(to_json(&records::parse(spec).unwrap()), *spec));
        assert_eq!(chain::check_chain(&specs, &root.head.expired, &root.head.end()), Ok(()));
    }
}

#[test]
fn objects_and_settings_have_the_digests_that_they_had() {
    for frozen in all() {
        let objects: Vec<_> =
            frozen.trees().flat_map(|tree| tree.objects.values().cloned().collect::<Vec<_>>()).collect();
        for (key, entry) in frozen.root.overlay.iter().filter_map(|(key, entry)| Some((key, entry.as_ref()?))) {
            let is_it = |it: &std::sync::Arc<crate::model::Object>| {
                it.key == *key
                    && entry.digest.is_none_or(|digest| (digest, entry.template) == (it.digest, it.template_digest()))
            };
            assert!(objects.iter().any(is_it), "{key}");
        }
        for (key, rolling) in &frozen.root.head.releases {
            assert!(objects.iter().any(|it| it.key == *key && it.template_digest() == Some(rolling.release.goal)));
        }
        let namespace = frozen.stored.text("namespace").to_string();
        let config = Config {
            name: "app".into(),
            home: namespace.clone(),
            namespace,
            spec: GitSyncSpec::default(),
            labels: Default::default(),
        };
        assert_eq!(frozen.root.head.settings, Some(config.settings().digest()));
        assert_eq!(frozen.root.head.open.as_ref().unwrap().admitted, Some(config.spec.policy.rules()));
    }
}

#[test]
fn operations_keep_their_identities_so_that_a_retry_repeats_no_finished_action() {
    let mut compared = 0;
    for frozen in all() {
        for (name, spec) in entries(&frozen.stored["ledgers"]).filter(|(name, _)| name.starts_with("operation.")) {
            assert_eq!(*name, name_of(spec.text("operation.namespace"), spec.text("operation.name")));
        }
        for (key, operation) in &frozen.root.head.operations {
            let tree = frozen.trees().find(|tree| tree.objects.contains_key(key)).unwrap();
            let definition: OpsDefinitionSpec =
                tree.objects[&key.sibling(key.group(), "OpsDefinition", "note")].spec().unwrap();
            assert_eq!(operation.content, Operation::content_of(&tree.objects[key], Some(&definition)));
            let fresh =
                Run::bare(0, Time::default()).of(&native_request(&tree.objects[key]).unwrap(), Some(&definition));
            assert_eq!(fresh.components[0].actions[0].content, operation.run.components[0].actions[0].content);
            compared += 1;
        }
    }
    assert_eq!(compared, 2);
}

#[test]
fn notes_verify_and_their_records_alone_tell_what_has_run() {
    let mut finished = Vec::new();
    for Frozen { stored, .. } in all() {
        let folder = tempfile::tempdir().unwrap();
        let (repository, known) = (git2::Repository::init_bare(&folder).unwrap(), Default::default());
        let files: Vec<_> =
            entries(&stored["notes"]).map(|(path, text)| (path.clone(), text.as_str().unwrap().into())).collect();
        let history = History(&repository, &known);
        let mut notes =
            Notes::read(&history, history.commit_files(None, "Notes", &files, Time::default()).unwrap()).unwrap();
        assert_eq!(notes.check(), Ok(()));
        notes.state.operations.clear();
        notes.add_recorded_operations();
        finished.extend(notes.state.operations.into_iter().map(|it| (it.name, it.state)));
    }
    assert_eq!(finished, [("first-4931a64ed2".into(), Fate::Succeeded)]);
}
