//! Finds the line of a field. This parses a file again, so it runs only for errors and lists.

use super::{Blobs, yaml};
use crate::api::upstream;
use crate::model::Problem;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use std::collections::HashMap;

/// Moves each problem from its object's first line to its field's, or to the nearest parent that the file has.
pub fn locate(problems: &mut [Problem], blobs: &dyn Blobs) {
    let mut files = HashMap::new();
    for problem in problems {
        let (Some(blob), Some(line), Some(field)) = (problem.blob, problem.line, &problem.field) else {
            continue;
        };
        let documents =
            files.entry(blob).or_insert_with(|| parse(&blobs.read(blob).ok().flatten().unwrap_or_default()));
        let mut objects = documents.iter().flat_map(|document| document.value.items().iter().chain([document]));
        if let Some(object) = objects.find(|object| yaml::line(&object.referenced) == line) {
            problem.line = Some(object.value.line_of(field).unwrap_or(line));
        }
    }
}

/// The first line of each item of each list, by the list's own.
pub fn item_lines(bytes: &[u8]) -> HashMap<u32, Vec<u32>> {
    let line = |node: &Spanned<Node>| yaml::line(&node.referenced);
    parse(bytes).iter().map(|list| (line(list), list.value.items().iter().map(line).collect())).collect()
}

fn parse(bytes: &[u8]) -> Vec<Spanned<Node>> {
    yaml::printed(bytes).unwrap_or_default()
}

enum Node {
    Scalar(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn get(&self, field: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(key, _)| key.value == field).map(|(_, node)| node)
    }

    fn items(&self) -> &[Spanned<Self>] {
        if let Self::List(items) = self.get("items").unwrap_or(self) { items } else { &[] }
    }

    /// Takes paths as the API server writes them: `a.b[0].c`, `a[name="x"].b` and `a[some.key]`.
    fn line_of(&self, path: &str) -> Option<u32> {
        let path = path.trim_start_matches('.');
        let bracket = path.strip_prefix('[').and_then(|inner| inner.split_once(']'));
        let (place, node, rest) = match self {
            Self::Scalar(_) => return None,
            Self::List(items) => {
                let (selector, rest) = bracket?;
                let item = match selector.parse::<usize>() {
                    Ok(index) => items.get(index)?,
                    Err(_) => items.iter().find(|item| item.value.matches(selector))?,
                };
                (&item.referenced, &item.value, rest)
            }
            Self::Map(entries) => {
                let (first, rest) = bracket.unwrap_or(path.split_at(path.find(['.', '[']).unwrap_or(path.len())));
                let respelled = |key: &str| upstream::spellings(first).any(|name| name == key).then_some(rest);
                let dotted = |key: &str| path.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with('.'));
                entries.iter().find_map(|(key, node)| {
                    Some((&key.referenced, node, respelled(&key.value).or(dotted(&key.value))?))
                })?
            }
        };
        node.line_of(rest).or(Some(yaml::line(place)))
    }

    fn matches(&self, selector: &str) -> bool {
        selector.split(',').filter_map(|pair| pair.split_once('=')).all(|(field, wanted)| match self.get(field) {
            Some(Self::Scalar(value)) => value == wanted.trim_matches('"'),
            _ => true,
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, value: $scalar) -> Result<Node, E> {
            Ok(Node::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any YAML")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(String::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
