//! Flux's `${variables}`, which are a part of Bash's.

use std::collections::{BTreeMap, BTreeSet};

const DEEPEST: usize = 20;
/// An object is far smaller.
const MAX_BYTES: usize = 32 << 20;

pub struct Substituted {
    pub text: String,
    /// The variables that have no value. They stand in the text as they were written.
    pub unset: BTreeSet<String>,
}

struct Reader<'a> {
    rest: &'a str,
    values: &'a BTreeMap<String, String>,
    unset: BTreeSet<String>,
}

pub fn substitute(text: &str, values: &BTreeMap<String, String>) -> Result<Substituted, String> {
    let (mut reader, mut result) = (Reader { rest: text, values, unset: BTreeSet::new() }, String::new());
    while let Some((before, after)) = reader.rest.split_once('$') {
        (reader.rest, _) = (after, result.push_str(before));
        if !reader.take("{") {
            reader.take("$");
            result.push('$');
            continue;
        }
        let start: String = after.chars().take_while(|it| !it.is_whitespace()).take(40).collect();
        result +=
            &reader.expression(0).filter(|_| result.len() < MAX_BYTES).ok_or(format!("cannot substitute ${start}"))?;
    }
    Ok(Substituted { text: result + reader.rest, unset: reader.unset })
}

impl Reader<'_> {
    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Reads up to one of `ends`.
    fn argument(&mut self, ends: &str, has_escapes: bool, depth: usize) -> Option<String> {
        let mut text = String::new();
        while !self.rest.starts_with(|it| ends.contains(it)) {
            if self.take("${") {
                text += &self.expression(depth + 1)?;
                continue;
            }
            let is_escape = has_escapes && [r"\/", r"\\", "$$"].iter().any(|it| self.rest.starts_with(it));
            let mut letters = self.rest.chars();
            text.push(letters.nth(usize::from(is_escape))?);
            self.rest = letters.as_str();
        }
        Some(text)
    }

    /// Reads what follows a `${`.
    fn expression(&mut self, depth: usize) -> Option<String> {
        let (whole, is_length) = (self.rest, self.take("#"));
        let (name, rest) = self.rest.split_at(self.rest.find(|it: char| !it.is_alphanumeric() && it != '_')?);
        self.rest = Some(rest).filter(|_| !name.is_empty() && depth < DEEPEST)?;
        let operators =
            [":=", ":-", ":+", ":?", "=", ":", ",,", ",", "^^", "^", "//", "/#", "/%", "/", "##", "#", "%%", "%"];
        let operator = operators.into_iter().find(|it| !is_length && self.take(it)).unwrap_or_default();
        let (first, second) = match operator {
            "" | "," | ",," | "^" | "^^" => Default::default(),
            ":" => {
                (self.argument(":}", false, depth)?, self.take(":").then(|| self.argument("}", false, depth)).flatten())
            }
            "/" | "//" | "/#" | "/%" => {
                let old = self.argument("/", true, depth)?;
                self.rest = self.rest.trim_start_matches('/');
                (old, Some(self.argument("}", true, depth)?))
            }
            _ => (self.argument("}", false, depth)?, None),
        };
        self.take("}").then_some(())?;
        let value = self.values.get(name);
        if [":=", ":-", ":+", ":?", "="].contains(&operator) {
            return Some(value.filter(|it| !it.is_empty()).cloned().unwrap_or(first));
        }
        let Some(value) = value else {
            self.unset.insert(name.into());
            return Some(format!("${{{}", &whole[..whole.len() - self.rest.len()]));
        };
        let is_bounded = value.len().saturating_mul(second.as_ref().map_or(1, String::len)) < MAX_BYTES;
        is_bounded.then(|| if is_length { value.len().to_string() } else { change(value, operator, &first, second) })
    }
}

fn change(value: &str, operator: &str, first: &str, second: Option<String>) -> String {
    let (head, tail) = value.split_at(value.ceil_char_boundary(1));
    let new = second.as_deref().unwrap_or_default();
    match operator {
        "," => head.to_lowercase() + tail,
        "^" => head.to_uppercase() + tail,
        ",," => value.to_lowercase(),
        "^^" => value.to_uppercase(),
        ":" => slice(value, first, second.as_deref()).unwrap_or(value).into(),
        "/" => value.replacen(first, new, 1),
        "//" => value.replace(first, new),
        "/#" => {
            value.strip_prefix(first).filter(|_| !new.is_empty()).map_or(value.into(), |rest| format!("{new}{rest}"))
        }
        "/%" => {
            value.strip_suffix(first).filter(|_| !new.is_empty()).map_or(value.into(), |rest| format!("{rest}{new}"))
        }
        "#" | "##" | "%" | "%%" => trim(value, operator, first).unwrap_or(value).into(),
        _ => value.into(),
    }
}

fn slice<'a>(value: &'a str, start: &str, length: Option<&str>) -> Option<&'a str> {
    let start: isize = start.parse().ok()?;
    let start = usize::try_from(start).unwrap_or(value.len().saturating_add_signed(start)).min(value.len());
    let length = length.map_or(Ok(usize::MAX), str::parse).ok()?;
    value.get(start..start.saturating_add(length).min(value.len()))
}

fn trim<'a>(value: &'a str, operator: &str, pattern: &str) -> Option<&'a str> {
    let glob = globset::Glob::new(pattern).ok()?.compile_matcher();
    let cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let cuts = cuts.map(|(head, tail)| if operator.starts_with('#') { (head, tail) } else { (tail, head) });
    let rests = cuts.filter(|(gone, _)| !gone.is_empty() && glob.is_match(gone)).map(|(_, rest)| rest);
    if operator.len() == 1 { rests.max_by_key(|it| it.len()) } else { rests.min_by_key(|it| it.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn run(text: &str) -> Result<Substituted, String> {
        substitute(text, &[("a".into(), "ab.cd.ef".into()), ("empty".into(), String::new())].into())
    }

    #[test]
    fn each_form_gives_what_flux_gives() {
        for (text, expected) in [
            (r"$a $$ $${a} \n\\ ${a}$", r"$a $ ${a} \n\\ ab.cd.ef$"),
            ("${x:=1} ${empty:-2} ${a:+3} ${x=${a}-}", "1 2 ab.cd.ef ab.cd.ef-"),
            ("${#a} ${a^} ${a^^} ${a:3} ${a:3:2}", "8 Ab.cd.ef AB.CD.EF cd.ef cd"),
            (r"${a/./-} ${a//./\/} ${a#*.} ${a##*.} ${a%.*} ${a%%.*}", "ab-cd.ef ab/cd/ef cd.ef ef ab.cd ab"),
        ] {
            assert_eq!(run(text).unwrap().text, expected);
        }
        assert_eq!(Vec::from_iter(run("${HOME} ${x^^}").unwrap().unset), ["HOME", "x"]);
        assert!(run("${a-b}").is_err() && run("${a").is_err() && run(&"${a:=".repeat(9999)).is_err());
    }

    proptest! {
        #![proptest_config(crate::model::seeded(2000))]
        #[test]
        fn no_text_panics(text in r"(\$\{|[aé:/#%^,=\\*\[}$1-]){0,12}") {
            drop(run(&text));
        }
    }
}
