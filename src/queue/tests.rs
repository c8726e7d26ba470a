//! Cases that are too rare for the simulator to meet reliably.

use super::delta::ChangedFile;
use super::*;
use crate::api::GitSyncSpec;
use crate::model::{Commit, CommitId, Key, Object, Objects, Origin, Time};
use crate::state::{Config, Content, Entry, Head, Pin, Pins, Restored, Until};
use serde_json::json;
use std::sync::Arc;

fn commit(number: usize) -> Commit {
    let id: CommitId = format!("{number:040x}").try_into().unwrap();
    Commit {
        id,
        parent: None,
        subject: String::new(),
        author: String::new(),
        authored_at: 0,
        committed_at: Time::default(),
        ids: vec![id],
        reverts: Vec::new(),
        fixes: Vec::new(),
    }
}

#[test]
fn a_jump_trusts_no_entry_of_a_restored_inventory() {
    let key = Key::new("", "ConfigMap", "shop", "a");
    let is_dirty_after_a_jump = |restored| {
        let config = Arc::new(Config::of_set("shop", "shop", "app", GitSyncSpec::default()));
        let mut queue =
            Queue::new(config, Head { restored, ..Head::default() }, [(key.clone(), Entry::default())].into());
        let jump =
            Jump { target: commit(1), is_vetted: false, requests: Vec::new(), choice: None, is_applied_kept: true };
        jumps::jump(&mut queue, jump, Time::default());
        queue.inventory()[&key].dirty
    };
    assert_eq!([Some(Restored::Unexamined), None].map(is_dirty_after_a_jump), [true, false]);
}

#[test]
fn an_object_carries_an_earlier_commit_in_which_its_file_did_not_parse() {
    let breaking = |number, file: &str| {
        let files = [(file.into(), ChangedFile { is_broken: true, ..ChangedFile::default() })].into();
        Later { commit: commit(number), delta: Arc::new(Delta { files, ..Delta::default() }) }
    };
    let queue = [breaking(1, "a.yaml"), breaking(2, "b.yaml"), Later { commit: commit(3), delta: Arc::default() }];
    let objects = [(Key::new("", "ConfigMap", "shop", "a"), true)].into();
    let lift = Lift { objects, origins: ["a.yaml".into()].into(), ..Lift::default() };
    assert_eq!(carried(&queue, 2, &lift, &Pins::default()), [(commit(1).id, "a.yaml".to_string())]);
}

#[test]
fn a_workload_comes_back_with_its_batches() {
    let body = json!({
        "apiVersion": crate::api::API_VERSION, "kind": "BatchRollout", "metadata": {"name": "db"},
        "spec": {"workloadRef": {"kind": "StatefulSet", "name": "db"}},
    });
    let rollout = Arc::new(Object::new(body, "shop", Origin { file: "db.yaml".into(), line: 1, blob: None }));
    let tree: Objects = [(rollout.key.clone(), rollout.clone())].into();
    let has_batches_after = |(workload, is_held)| {
        let mut pins = Pins::default();
        pins.objects.insert(rollout.key.clone(), Pin { content: Content::Absent, until: Until::Reached(commit(1).id) });
        let objects = [(Key::new("apps", "StatefulSet", "shop", workload), is_held)].into();
        safeguards::bring_back_batches(&mut pins, &tree, &Lift { objects, ..Lift::default() });
        pins.objects.is_empty()
    };
    assert_eq!([("db", true), ("db", false), ("other", true)].map(has_batches_after), [true, false, false]);
}
