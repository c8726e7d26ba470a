//! The functions of Sprig and of Argo CD that templates of names and paths use. None reads anything outside its arguments.

use gtmpl_ng::{Func, FuncError, Value as Go};
use serde_json::Value;

type Outcome = Result<Go, FuncError>;

pub const ALL: &[(&str, Func)] = &[
    ("lower", |it| with(it, |[text]| text.to_lowercase())),
    ("upper", |it| with(it, |[text]| text.to_uppercase())),
    ("trim", |it| with(it, |[text]| text.trim().to_string())),
    ("toString", |it| with(it, |[text]| text)),
    ("quote", |it| with(it, |[text]| Value::from(text).to_string())),
    ("normalize", |it| with(it, |[text]| crate::model::text::normal_name(&text))),
    ("base", |it| with(it, |[path]| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_string())),
    ("dir", |it| with(it, |[path]| path.rsplit_once('/').map_or(".", |it| it.0).to_string())),
    ("trimPrefix", |it| with(it, |[start, text]| text.strip_prefix(&start).unwrap_or(&text).to_string())),
    ("trimSuffix", |it| with(it, |[end, text]| text.strip_suffix(&end).unwrap_or(&text).to_string())),
    ("hasPrefix", |it| with(it, |[start, text]| text.starts_with(&start))),
    ("hasSuffix", |it| with(it, |[end, text]| text.ends_with(&end))),
    ("contains", |it| with(it, |[part, text]| text.contains(&part))),
    ("replace", replace),
    ("splitList", |it| with(it, |[mark, text]| text.split(&mark).map(String::from).collect::<Vec<_>>())),
    ("trunc", |it| with(it, |[count, text]| trunc(count.parse().unwrap_or(0), &text))),
    ("toJson", |it| exactly(it).map(|[value]| json(value).to_string().into())),
    ("empty", |it| exactly(it).map(|[value]| is_empty(value).into())),
    ("default", |it| exactly(it).map(|[other, value]| if is_empty(value) { other } else { value }.clone())),
    ("coalesce", |it| Ok(it.iter().find(|it| !is_empty(it)).cloned().unwrap_or(Go::Nil))),
    ("ternary", |it| exactly(it).map(|[yes, no, test]| if is_empty(test) { no } else { yes }.clone())),
    ("hasKey", |it| exactly(it).map(|[map, key]| field(map, key).is_some().into())),
    ("dig", dig),
    ("list", |it| Ok(Go::Array(it.into()))),
    ("first", |it| exactly(it).map(|[list]| items(list).first().cloned().unwrap_or(Go::Nil))),
    ("last", |it| exactly(it).map(|[list]| items(list).last().cloned().unwrap_or(Go::Nil))),
    ("has", |it| exactly(it).map(|[item, list]| items(list).contains(item).into())),
    ("join", |it| {
        let [mark, list] = exactly(it)?;
        Ok(items(list).iter().map(Go::to_string).collect::<Vec<_>>().join(&mark.to_string()).into())
    }),
];

fn exactly<const N: usize>(arguments: &[Go]) -> Result<&[Go; N], FuncError> {
    arguments.try_into().map_err(|_| FuncError::ExactlyXArgs("the function".into(), N))
}

fn with<const N: usize, T: Into<Go>>(arguments: &[Go], work: impl FnOnce([String; N]) -> T) -> Outcome {
    Ok(work(exactly(arguments)?.each_ref().map(Go::to_string)).into())
}

fn replace(arguments: &[Go]) -> Outcome {
    let [old, new, text] = exactly(arguments)?.each_ref().map(Go::to_string);
    match text.matches(&old).count().saturating_mul(new.len()) {
        ..=super::MAX_OUTPUT_BYTES => Ok(text.replace(&old, &new).into()),
        _ => Err(FuncError::Generic("replace would make too long a text".into())),
    }
}

/// A negative count keeps the end.
fn trunc(count: isize, text: &str) -> String {
    let skipped = if count < 0 { text.chars().count().saturating_sub(count.unsigned_abs()) } else { 0 };
    text.chars().skip(skipped).take(count.unsigned_abs()).collect()
}

fn items(list: &Go) -> &[Go] {
    if let Go::Array(items) = list { items } else { &[] }
}

fn field<'a>(map: &'a Go, key: &Go) -> Option<&'a Go> {
    if let Go::Map(fields) | Go::Object(fields) = map { fields.get(&key.to_string()) } else { None }
}

fn dig(arguments: &[Go]) -> Outcome {
    let [keys @ .., otherwise, map] = arguments else { return Err(FuncError::AtLeastXArgs("dig".into(), 3)) };
    Ok(keys.iter().try_fold(map, field).unwrap_or(otherwise).clone())
}

fn json(value: &Go) -> Value {
    match value {
        Go::String(text) => text.as_str().into(),
        Go::Array(items) => items.iter().map(json).collect(),
        Go::Map(fields) | Go::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), json(it))).collect(),
        other => other.to_string().parse().unwrap_or_default(),
    }
}

fn is_empty(value: &Go) -> bool {
    ["null", "false", "0", "\"\"", "[]", "{}"].contains(&&*json(value).to_string())
}
