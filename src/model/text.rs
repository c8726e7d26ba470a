//! Small helpers for messages.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::time::Duration;

pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Up to five items, then how many more there are.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The start of `text`, at most about `limit` bytes.
pub fn head(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]) }
}

/// The end of `text`, at most about `limit` bytes.
pub fn tail(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.into()
    } else {
        format!("…{}", &text[text.ceil_char_boundary(text.len() - limit)..])
    }
}

/// Advice for a name that matched nothing: the nearest candidate, or all of them.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    let distance = |candidate: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), &candidate.to_lowercase());
    match candidates.iter().copied().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= 1 + name.len() / 3 => format!("Did you mean {nearest}?"),
        Some(_) => format!("Choose from: {}.", list(candidates)),
        None => "There are none to choose from.".into(),
    }
}

/// A commit id as Git abbreviates it.
pub fn short(commit: &str) -> &str {
    commit.get(..7).unwrap_or(commit)
}

/// Upstream's way to name definitions: a prefix, or an unanchored regular expression.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let is_regex = pattern.contains(|c| r"\.+*?()|[]{}^$".contains(c));
    let as_regex = || regex::Regex::new(pattern).is_ok_and(|regex| regex.is_match(name));
    !name.is_empty() && (name.starts_with(pattern) || (is_regex && as_regex()))
}

/// The start of `name`, in the characters that any object's name may have.
pub fn slug(name: &str, limit: usize) -> String {
    let letters = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    letters.take(limit).collect::<String>().trim_matches('-').into()
}

/// Argo CD's `normalize`: a name in the characters of a DNS subdomain.
pub fn normal_name(name: &str) -> String {
    let letters =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' });
    letters.take(253).collect::<String>().trim_matches(['-', '.']).into()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// Users' names stay one segment of a URL's path, or one value of its query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Without the characters that would steer a terminal.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
