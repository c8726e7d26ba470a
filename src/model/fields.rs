//! The fields that a rule of `ignoreDifferences` stands for.

use super::json::Json;
use super::views::View;
use jsonptr::{Pointer, Token};
use serde_json::Value;

/// The JSON pointers into `value` that a pattern matches. In a list, `*` is each entry and `key=text` those with that value.
pub fn matching(pattern: &str, value: &Value) -> Vec<String> {
    let mut found = vec![(String::new(), value)];
    for token in Pointer::parse(pattern).into_iter().flat_map(Pointer::tokens) {
        let wanted = token.decoded();
        let has = |item: &Value| wanted.split_once('=').is_some_and(|(key, text)| item[key] == text);
        let below = |(path, value): (String, _)| {
            let taken = children(value).into_iter().filter(|(key, it)| wanted == "*" || *key == wanted || has(it));
            taken.map(|(key, it)| (format!("{path}/{}", Token::new(key).encoded()), it)).collect::<Vec<_>>()
        };
        found = found.into_iter().flat_map(below).collect();
    }
    found.into_iter().map(|(path, _)| path).filter(|path| !path.is_empty()).collect()
}

fn children(value: &Value) -> Vec<(String, &Value)> {
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, it)| (index.to_string(), it));
    value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it)).chain(items).collect()
}

/// The JSON pointers into `written` of the values that this manager owns in `live`.
pub fn owned_by(manager: &str, live: &Value, written: &Value) -> Vec<String> {
    fn walk(owned: &Value, value: &Value, path: String, found: &mut Vec<String>) {
        let fields = owned.as_object().into_iter().flatten();
        for (name, below) in fields {
            let keys: Value = name.strip_prefix("k:").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
            let is_it = |(key, item): &(String, &Value)| match keys.as_object() {
                Some(keys) => keys.iter().all(|(key, it)| item[key] == *it || item[key].is_null()),
                None => name.strip_prefix("f:") == Some(key),
            };
            let Some((key, child)) = children(value).into_iter().find(is_it) else { continue };
            let path = format!("{path}/{}", Token::new(key).encoded());
            match below.as_object().is_some_and(|it| it.is_empty()) {
                true => found.push(path),
                false => walk(below, child, path, found),
            }
        }
    }
    let mut found = Vec::new();
    for entry in live.meta().managers().iter().filter(|it| it.text("manager") == manager) {
        walk(&entry["fieldsV1"], written, String::new(), &mut found);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn entries_of_lists_are_found_by_pattern_and_by_owner() {
        let written = json!({"env": [{"name": "a", "value": "1"}, {"name": "b", "value": "2"}], "a/b": 1});
        assert_eq!(matching("/env/*/value", &written), ["/env/0/value", "/env/1/value"]);
        assert_eq!(matching("/env/name=b/value", &written), ["/env/1/value"]);
        assert_eq!([matching("/a~1b", &written), matching("/absent", &written)], [vec!["/a~1b"], vec![]]);
        let owned = json!({"f:env": {r#"k:{"name":"b"}"#: {"f:value": {}}}, "f:other": {}});
        let live = json!({"metadata": {"managedFields": [{"manager": "them", "fieldsV1": owned}]}});
        assert_eq!(owned_by("them", &live, &written), ["/env/1/value"]);
    }
}
