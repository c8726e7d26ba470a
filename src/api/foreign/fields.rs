//! Reads another tool's spec by taking each field out of it, so that what lockstep does not understand is left over.

use crate::model::{Flaw, Json};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Fields {
    /// Where these fields are in their object.
    place: String,
    left: Value,
    pub flaws: Vec<Flaw>,
}

impl Fields {
    pub fn of(place: &str, value: &Value) -> Self {
        Self { place: place.into(), left: value.clone(), flaws: Vec::new() }
    }

    pub fn value(&mut self, path: &str) -> Value {
        self.left.unset(path).unwrap_or_default()
    }

    pub fn take<T: DeserializeOwned + Default>(&mut self, path: &str) -> T {
        match self.value(path) {
            Value::Null => T::default(),
            value => serde_json::from_value(value).unwrap_or_else(|error| {
                // Its first words quote the value.
                let error = error.to_string();
                let expected = error.split_once(", expected ").map_or("something else", |it| it.1);
                self.refuse(path, &format!("expected {expected}"), "Correct the value. Text may need quotes.");
                T::default()
            }),
        }
    }

    pub fn text(&mut self, path: &str) -> String {
        self.take(path)
    }

    pub fn flag(&mut self, path: &str) -> bool {
        self.take(path)
    }

    pub fn seconds(&mut self, path: &str) -> Option<u64> {
        humantime::parse_duration(&self.text(path)).ok().map(|it| it.as_secs())
    }

    /// Reads each entry of a list in the same way.
    pub fn each<T>(&mut self, path: &str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut entries = Vec::new();
        for (index, entry) in self.take::<Vec<Value>>(path).iter().enumerate() {
            let mut fields = Self::of(&format!("{}.{path}[{index}]", self.place), entry);
            entries.push(read(&mut fields));
            self.flaws.extend(fields.finish());
        }
        entries
    }

    /// Drops the fields, given with spaces between them, that only tune the other tool.
    pub fn pass_over(&mut self, paths: &str) {
        paths.split_whitespace().for_each(|path| drop(self.left.unset(path)));
    }

    /// Drops a field that has the value which lockstep behaves as anyway.
    pub fn expect(&mut self, path: &str, value: impl Into<Value>) {
        if *self.left.at(path) == value.into() {
            self.left.unset(path);
        }
    }

    pub fn refuse(&mut self, path: &str, message: &str, hint: &str) {
        self.flaws.push(Flaw::new(format!("{}.{path}", self.place), message, hint));
    }

    pub fn finish(self) -> Vec<Flaw> {
        self.finish_with("Remove it, or leave this object to the other tool.")
    }

    /// `hint` is for each field that is left over.
    pub fn finish_with(mut self, hint: &str) -> Vec<Flaw> {
        fn unread(value: &Value, path: String, found: &mut Vec<String>) {
            match value {
                Value::Object(fields) => {
                    fields.iter().for_each(|(name, it)| unread(it, format!("{path}.{name}"), found))
                }
                Value::Null | Value::Bool(false) => {}
                Value::Array(items) if items.is_empty() => {}
                Value::String(text) if text.is_empty() => {}
                _ => found.push(path),
            }
        }
        let mut left = Vec::new();
        unread(&self.left, self.place, &mut left);
        self.flaws.extend(left.into_iter().map(|field| Flaw::new(field, "lockstep does not support this field", hint)));
        self.flaws
    }
}
