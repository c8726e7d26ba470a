//! What a commit changes, as people read it.

use super::following::{SECRET_DIGEST, template_annotations};
use super::{Facts, Input};
use crate::api::{Change, ChangeAction};
use crate::model::{Json, Object, Role, each_leaf};
use serde_json::Value;
use similar::TextDiff;
use std::sync::Arc;
use std::time::Duration;

const MASK: &str = "(secret)";

/// The manifest with a Secret's values hidden. A value that differs from the one in `before` is marked as changed.
pub fn masked(object: &Object, before: Option<&Object>) -> Value {
    let mut manifest = object.manifest();
    if object.role == Role::Child && !object.is_child() {
        manifest.unset("spec.applicationSet.heritage");
    } else if object.is_child() {
        // The rest follows from this, or from the parent's own spec, which may have a password in its URL.
        manifest.set("spec", object.body.at("spec.parent.definition.spec").clone());
    }
    // A short secret could be guessed from its digest.
    if let Some(digest) = template_annotations(&mut manifest).and_then(|it| it.get_mut(SECRET_DIGEST)) {
        let old = before.and_then(|it| it.body.at("spec.template").annotation(SECRET_DIGEST));
        *digest = if old.is_some_and(|old| digest != old) { "(secret, changed)" } else { MASK }.into();
    }
    if !object.hidden.is_empty() {
        each_leaf(&mut manifest, &mut |path, value| {
            if object.hidden.iter().any(|hidden| hidden == path) && !(object.is_secret() && path.starts_with("/data/"))
            {
                *value = MASK.into();
            }
        });
    }
    for field in ["data", "stringData"].into_iter().filter(|_| object.is_secret()) {
        match manifest.get_mut(field) {
            Some(Value::Object(values)) => {
                for (name, value) in values {
                    let changed = before.and_then(|it| it.body[field].get(name)).is_some_and(|old| old != value);
                    *value = if changed { "(secret, changed)" } else { MASK }.into();
                }
            }
            Some(other) => *other = MASK.into(),
            None => {}
        }
    }
    if object.is_secret() {
        // Whatever else a Secret holds is a misspelt `data`, and what was encrypted may be anywhere.
        let is_plain = |field: &str| {
            ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"].contains(&field)
        };
        let fields = manifest.as_object_mut().into_iter().flatten();
        fields.filter(|(field, _)| !is_plain(field)).for_each(|(_, value)| *value = MASK.into());
        let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut).into_iter().flatten();
        let is_plain =
            |field: &str| ["name", "generateName", "namespace", "labels", "annotations", "finalizers"].contains(&field);
        metadata.filter(|(field, _)| !is_plain(field)).for_each(|(_, value)| *value = MASK.into());
    }
    for field in ["labels", "annotations", "finalizers"].into_iter().filter(|_| object.is_decrypted) {
        if let Some(values) = manifest["metadata"].get_mut(field) {
            each_leaf(values, &mut |_, value| *value = MASK.into());
        }
    }
    manifest
}

pub fn diff(before: Option<&Object>, after: &Object) -> String {
    let text = |manifest: Option<Value>| manifest.and_then(|it| serde_yaml::to_string(&it).ok()).unwrap_or_default();
    // What is secret on one side is so on both.
    let hiding = |object: &Object| Object {
        is_decrypted: before.into_iter().chain([after]).any(|it| it.is_decrypted),
        hidden: before.into_iter().chain([after]).flat_map(|it| it.hidden.clone()).collect(),
        ..object.clone()
    };
    let (old, new) = (text(before.map(|it| masked(&hiding(it), None))), text(Some(masked(&hiding(after), before))));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
    diff.unified_diff().context_radius(3).to_string()
}

/// Deletions first, since they matter most if the list is cut.
pub fn changes(input: &Input, facts: &Facts, changed: &[Arc<Object>]) -> Vec<Change> {
    let is_kept = |key| facts.keeps(key) || input.previous.get(key).is_some_and(|it| it.is_never_pruned());
    let deletions = input.dropped().filter(|(key, _)| !is_kept(key)).map(|(key, _)| Change {
        action: ChangeAction::Delete,
        object: key.to_string(),
        file: input.previous.get(key).map(|object| object.origin.file.to_string()).unwrap_or_default(),
        ..Change::default()
    });
    let writes = changed.iter().enumerate().map(|(index, object)| {
        let before = input.previous.get(&object.key).map(Arc::as_ref);
        let is_new = input.inventory.get(&object.key).is_none_or(|entry| entry.digest.is_none());
        Change {
            action: if is_new { ChangeAction::Create } else { ChangeAction::Update },
            object: object.key.to_string(),
            file: object.origin.file.to_string(),
            images: object
                .component
                .iter()
                .filter(|_| !object.is_decrypted)
                .flat_map(|it| it.describe_images(before.and_then(|it| it.component.as_deref())))
                .collect(),
            diff: if index < input.diffs { diff(before, object) } else { String::new() },
            ..Change::default()
        }
    });
    deletions.chain(writes).collect()
}
