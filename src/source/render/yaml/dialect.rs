//! What kubectl takes and a YAML 1.2 parser does not is respelt. Lines keep their numbers.

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use std::borrow::Cow;

/// JSON values one after another become documents. `None` unless the text is such JSON, and this changes it.
pub fn from_json_stream(text: &str) -> Option<String> {
    let (mut values, mut yaml, mut end) =
        (serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>(), String::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let spaced = &text[end..values.byte_offset()];
        let (space, json) = spaced.split_at(spaced.len() - spaced.trim_start().len());
        json.starts_with(['{', '[']).then_some(())?;
        yaml += space.trim_end_matches([' ', '\t']);
        if end > 0 {
            yaml += if yaml.ends_with('\n') { "--- " } else { "\n--- " };
        }
        for c in json.chars() {
            match c {
                // A JSON string may hold these as they are.
                '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                    yaml += &format!("\\u{:04x}", u32::from(c))
                }
                c => yaml.push(c),
            }
        }
        end = values.byte_offset();
    }
    (yaml != text.trim_end()).then_some(yaml)
}

/// For a comment right after a quote or a bracket, as a template's `-}}` leaves it. `None` if there is none at that place.
pub fn with_space_before_comment(text: &str, (line, column): (u64, u64)) -> Option<String> {
    let index = |number: u64| usize::try_from(number).ok()?.checked_sub(1);
    let start: usize = text.split_inclusive('\n').take(index(line)?).map(str::len).sum();
    let (before, rest) = text.split_at(start + text[start..].char_indices().nth(index(column)?)?.0);
    (rest.starts_with('#') && before.ends_with(['"', '\'', ']', '}', '|', '>', '-', '+']))
        .then(|| format!("{before} {rest}"))
}

/// kubectl reads a number that it cannot hold as text, and prints such text without quotes: the commit `12e4567`, say.
pub fn with_huge_numbers_respelt(text: &str) -> Cow<'_, str> {
    let mut words = text.split(|c: char| c.is_ascii_whitespace() || matches!(c, '[' | ']' | '{' | '}' | ',' | ':'));
    if words.all(|word| huge_number(word).is_none()) {
        return text.into();
    }
    let (mut respelt, mut end) = (String::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. } = event
            && let Some((other, range)) = huge_number(&value).zip(span.byte_range())
            && let Some(before) = text.get(end..range.start).filter(|_| text.get(range.clone()) == Some(&value))
        {
            respelt += before;
            respelt += &other;
            end = range.end;
        }
    }
    (respelt + &text[end..]).into()
}

fn huge_number(plain: &str) -> Option<String> {
    let digits = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    let overflows = |prefix, radix| {
        let digits = digits.strip_prefix(prefix).filter(|it| !it.is_empty() && it.chars().all(|c| c.is_digit(radix)));
        digits.is_some_and(|digits| u64::from_str_radix(digits, radix).is_err())
    };
    let is_infinite =
        digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') && plain.parse().is_ok_and(f64::is_infinite);
    if is_infinite || overflows("0x", 16) || overflows("0b", 2) {
        return Some(format!("\"{plain}\""));
    }
    (overflows("", 10) && !digits.starts_with('0')).then(|| format!("{plain}.0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_number_is_found_wherever_a_value_can_stand() {
        for place in ["a: N", "a: [1,N]", "- N\r\n", "{a: N}", r#"{"a":N}"#] {
            let respelt = place.replace('N', "\"12e4567\"");
            assert_eq!(with_huge_numbers_respelt(&place.replace('N', "12e4567")), respelt);
        }
        let harmless = "a: 1e100\nb: at 12e4567\nc: '12e4567'";
        assert_eq!(with_huge_numbers_respelt(harmless), harmless);
    }
}
