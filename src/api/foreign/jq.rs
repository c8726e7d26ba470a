//! The paths of jq that people write in `ignoreDifferences`, as JSON pointers with `*` and `name=value` for list entries.

use regex::Regex;

const SEGMENT: &str = r#"(?x) ^ [\s|?]* (?:
    \.? \[ (?<all>) \]  |  \.? \[ (?<index>\d+) \]  |  \.? \[? "(?<quoted>[^"\\]*)" \]?  |  \. (?<key>[A-Za-z_]\w*)
  | select \( \s* \.(?<field>\w+) \s*==\s* "(?<value>[^"\\]*)" \s* \)
) [\s?]*"#;

/// `None` for any other expression.
pub fn pointer(expression: &str) -> Option<String> {
    let (segment, mut rest, mut parts) = (Regex::new(SEGMENT).ok()?, expression, Vec::<String>::new());
    while !rest.is_empty() {
        let found = segment.captures(rest)?;
        let part = match found.name("field").zip(found.name("value")) {
            Some((field, value)) => {
                parts.pop_if(|it| it == "*").map(|_| format!("{}={}", field.as_str(), value.as_str()))?
            }
            None => {
                ["index", "quoted", "key"].iter().find_map(|it| found.name(it)).map_or("*", |it| it.as_str()).into()
            }
        };
        parts.push(part);
        rest = &rest[found.get_match().end()..];
    }
    Some(jsonptr::PointerBuf::from_tokens(parts).to_string()).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_paths_are_read_and_no_others() {
        assert_eq!(pointer(".webhooks[]?.clientConfig.caBundle").unwrap(), "/webhooks/*/clientConfig/caBundle");
        assert_eq!(pointer(r#".data["a/b"]"#).unwrap(), "/data/a~1b");
        assert_eq!(pointer(r#".env[] | select(.name == "A") | .value"#).unwrap(), "/env/name=A/value");
        assert_eq!([pointer(".a | length"), pointer(".."), pointer("")], [None, None, None]);
    }
}
