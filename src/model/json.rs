//! Reading and editing Kubernetes objects held as JSON. A missing field reads as empty.

use serde_json::{Map, Value};

pub trait Json {
    /// The value at a dotted path such as `spec.template`, or null.
    fn at(&self, path: &str) -> &Value;
    /// Sets a dotted path, making the maps on the way.
    fn set(&mut self, path: &str, value: impl Into<Value>);
    fn unset(&mut self, path: &str) -> Option<Value>;
    /// Sets one key of the map at `path`. Unlike a path, the key may hold dots.
    fn put(&mut self, path: &str, key: &str, value: impl Into<Value>);
    /// Appends to the list at `path`.
    fn push(&mut self, path: &str, value: Value);

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn int(&self, path: &str) -> Option<i64> {
        self.at(path).as_i64()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// The entry of the list at `path` that has this name.
    fn named(&self, path: &str, name: &str) -> Option<&Value> {
        self.list(path).iter().find(|entry| entry.text("name") == name)
    }

    fn api_version(&self) -> &str {
        self.text("apiVersion")
    }

    fn kind(&self) -> &str {
        self.text("kind")
    }

    fn name(&self) -> &str {
        self.text("metadata.name")
    }

    fn uid(&self) -> &str {
        self.text("metadata.uid")
    }

    fn version(&self) -> &str {
        self.text("metadata.resourceVersion")
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels").get(key)?.as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations").get(key)?.as_str()
    }

    fn is_terminating(&self) -> bool {
        !self.at("metadata.deletionTimestamp").is_null()
    }

    /// The status condition of this type, if it has this status.
    fn condition(&self, kind: &str, status: &str) -> Option<&Value> {
        self.list("status.conditions").iter().find(|c| c.text("type") == kind && c.text("status") == status)
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        *slot(self, path) = value.into();
    }

    fn unset(&mut self, path: &str) -> Option<Value> {
        let mut keys = path.split('.');
        let last = keys.next_back()?;
        keys.try_fold(self, |value, key| value.get_mut(key))?.as_object_mut()?.remove(last)
    }

    fn put(&mut self, path: &str, key: &str, value: impl Into<Value>) {
        *child(slot(self, path), key) = value.into();
    }

    fn push(&mut self, path: &str, value: Value) {
        match slot(self, path) {
            Value::Array(items) => items.push(value),
            other => *other = Value::Array(vec![value]),
        }
    }
}

fn slot<'a>(value: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(value, child)
}

fn child<'a>(value: &'a mut Value, key: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    &mut value[key]
}

/// The entries of the list at `path`, to edit in place.
pub fn entries_mut<'a>(value: &'a mut Value, path: &str) -> &'a mut [Value] {
    let list = path.split('.').try_fold(value, |value, key| value.get_mut(key));
    list.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Our own types have string keys and no fallible fields, so this cannot fail.
pub fn to_json(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// Visits each scalar with its path. An entry of a list is known by its name where it has one, so that the path
/// outlasts an insertion before it.
pub fn each_leaf(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    fn walk(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
        match value {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, value)| walk(value, &format!("{path}/{name}"), visit))
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let name = item["name"].as_str().map_or(index.to_string(), |name| format!("[{name}]"));
                    walk(item, &format!("{path}/{name}"), visit);
                }
            }
            leaf => visit(path, leaf),
        }
    }
    walk(value, "", visit);
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
