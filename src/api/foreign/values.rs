//! A HelmRelease's values, put together as Flux does it.

use crate::model::Json;
use serde_json::Value;

/// Helm's limit.
const LAST_INDEX: usize = 65_536;
const DEEPEST: usize = 30;

#[derive(Debug, PartialEq)]
enum Segment {
    Key(String),
    Index(usize),
}

pub struct Assembly {
    result: Value,
    inline: Value,
}

fn merge(below: &mut Value, above: &Value) {
    for (key, value) in above.as_object().into_iter().flatten() {
        match below.get_mut(key).filter(|old| old.is_object() && value.is_object()) {
            Some(old) => merge(old, value),
            None => *slot(below, &[Segment::Key(key.clone())]) = value.clone(),
        }
    }
}

/// Splits at a character, unless a backslash is before it.
fn split(text: &str, at: char) -> Vec<String> {
    let (mut parts, mut part, mut letters) = (Vec::new(), String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => part.extend(letters.next()),
            _ if letter == at => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter),
        }
    }
    parts.into_iter().chain([part]).collect()
}

fn segments(path: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    for part in split(path, '.') {
        let mut pieces = part.split('[');
        segments.push(Segment::Key(pieces.next().filter(|it| !it.is_empty())?.into()));
        for index in pieces {
            segments.push(Segment::Index(index.strip_suffix(']')?.parse().ok().filter(|it| *it <= LAST_INDEX)?));
        }
    }
    (segments.len() <= DEEPEST).then_some(segments)
}

fn slot<'a>(value: &'a mut Value, path: &[Segment]) -> &'a mut Value {
    path.iter().fold(value, |value, segment| match segment {
        Segment::Key(key) => {
            if !value.is_object() {
                *value = Value::Object(Default::default());
            }
            &mut value[key]
        }
        Segment::Index(index) => {
            let mut items = value.as_array_mut().map(std::mem::take).unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *value = items.into();
            &mut value[index]
        }
    })
}

/// As `--set` reads it. `None` for a comma outside a list, which would begin another assignment.
fn typed(text: &str) -> Option<Value> {
    let quote = ['"', '\''].into_iter().find(|it| text.starts_with(*it) && text.ends_with(*it));
    let text = if quote.is_some() { text.trim_matches(['"', '\'']) } else { text };
    let scalar = |text: String| match (&*text.to_lowercase(), text.parse::<i64>()) {
        _ if quote.is_some() => text.into(),
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => number.into(),
        _ => text.into(),
    };
    match text.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        Some(items) => Some(split(items, ',').into_iter().map(scalar).collect()),
        None => <[String; 1]>::try_from(split(text, ',')).ok().map(|[only]| scalar(only)),
    }
}

impl Assembly {
    pub fn new(inline: Value) -> Self {
        Self { result: Value::Null, inline }
    }

    pub fn add_file(&mut self, values: &Value) {
        merge(&mut self.result, values);
    }

    pub fn set(&mut self, path: &str, text: &str, is_literal: bool) -> Result<(), &'static str> {
        let path = segments(path).ok_or("targetPath is not a path such as a.b[0].c")?;
        let value = if is_literal { Some(text.into()) } else { typed(text) };
        let value = value.ok_or("the value has a comma; put a backslash before it, or set literal")?;
        // Flux shares with the inline values each list, and each map that nothing before had. There they change too.
        let (mut before, mut inline, mut is_shared) = (&self.result, &self.inline, false);
        for segment in &path[..path.len() - 1] {
            let Segment::Key(key) = segment else { break };
            (before, inline) = (&before[key], &inline[key]);
            is_shared |= inline.is_array() || (inline.is_object() && !before.is_object());
        }
        if is_shared {
            *slot(&mut self.inline, &path) = value.clone();
        }
        merge(&mut self.result, &self.inline);
        *slot(&mut self.result, &path) = value;
        Ok(())
    }

    pub fn finish(mut self) -> Value {
        merge(&mut self.result, &self.inline);
        self.result
    }
}

/// The entries of a ConfigMap or a Secret, whether it is from Git or from the cluster.
pub fn entries(object: &Value) -> std::collections::BTreeMap<String, String> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let is_secret = object.kind() == "Secret";
    let read = |field: &'static str| {
        object[field].as_object().into_iter().flatten().filter_map(move |(key, value)| {
            let text = match value.as_str()? {
                text if is_secret && field == "data" => {
                    String::from_utf8(BASE64_STANDARD.decode(text.replace('\n', "")).ok()?).ok()?
                }
                text => text.into(),
            };
            Some((key.clone(), text))
        })
    };
    read("data").chain(read("stringData")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_target_path_keeps_an_inline_list_and_loses_to_an_inline_scalar() {
        let mut values = Assembly::new(json!({"top": 1, "env": [{"name": "a"}], "db": {"user": "u"}}));
        values.add_file(&json!({"top": 0, "db": {"user": "old", "port": 1}}));
        for (path, text) in [("env[0].value", "007"), ("top", "2"), ("db.port", "5432"), (r"a\.b", "'true'")] {
            values.set(path, text, false).unwrap();
        }
        assert_eq!(
            values.finish(),
            json!({"top": 1, "env": [{"name": "a", "value": "007"}], "db": {"user": "u", "port": 5432}, "a.b": "true"})
        );
        assert!(Assembly::new(Value::Null).set("a[99999999]", "", false).is_err());
        assert!(Assembly::new(Value::Null).set("a", "b,c", false).is_err());
    }
}
