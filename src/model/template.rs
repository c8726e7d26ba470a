//! Conditions written as Go templates.

use gtmpl_ng::{Context, Template, Value as Go};
use serde_json::Value;

/// The parser recurses, so nesting is bounded by bounding what can nest.
const MAX_OPENINGS: usize = 100;

pub fn parse(expression: &str) -> Result<Template, String> {
    if expression.matches('(').count() + expression.matches("{{").count() > MAX_OPENINGS {
        return Err(format!("the template has more than {MAX_OPENINGS} actions and parentheses"));
    }
    // The braces may be left out around a single call.
    let is_bare = !expression.contains("{{") && expression.contains(" .");
    let expression = if is_bare { &format!("{{{{ {expression} }}}}") } else { expression };
    let mut template = Template::default();
    template.parse(expression).map_err(|error| error.to_string().lines().next().unwrap_or_default().to_string())?;
    Ok(template)
}

/// Whether the template prints `true`.
pub fn holds(expression: &str, data: &Value) -> Result<bool, String> {
    let output = parse(expression)?.render(&Context::from(convert(data))).map_err(|error| error.to_string())?;
    Ok(output.trim() == "true")
}

fn convert(value: &Value) -> Go {
    match value {
        Value::Null => Go::Nil,
        Value::Bool(flag) => Go::Bool(*flag),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Go::from),
        Value::String(text) => Go::String(text.clone()),
        Value::Array(items) => Go::Array(items.iter().map(convert).collect()),
        Value::Object(fields) => Go::Map(fields.iter().map(|(key, value)| (key.clone(), convert(value))).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_true_passes() {
        let data = json!({"status": {"phase": "Running", "ready": 3}});
        assert_eq!(holds(r#"{{ and (eq .status.phase "Running") (ge .status.ready 2) }}"#, &data), Ok(true));
        for other in ["{{ .status.phase }}", "", "yes", "{{ .status.missing }}", "{{ .a.b.c }}"] {
            assert_ne!(holds(other, &data), Ok(true), "{other}");
        }
        assert!(parse("{{ eq .a ").is_err());
        assert!(parse("{{ nosuch .a }}").is_err());
        assert!(parse(&format!("{{{{ {}", "(".repeat(100_000))).is_err());
    }
}
