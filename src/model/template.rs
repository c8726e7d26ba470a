//! Go templates: conditions, queries and the members of a set.

mod functions;

use gtmpl_ng::{Context, Limits, Template, Value as Go};
use serde_json::Value;

/// The parser recurses, so nesting is bounded by bounding what can nest.
const MAX_OPENINGS: usize = 100;
const MAX_OUTPUT_BYTES: usize = 1 << 20;

fn parse_into(mut template: Template, text: &str) -> Result<Template, String> {
    if text.matches('(').count() + text.matches("{{").count() > MAX_OPENINGS {
        return Err(format!("the template has more than {MAX_OPENINGS} actions and parentheses"));
    }
    template.parse(text).map_err(first_line)?;
    Ok(template)
}

fn first_line(error: impl ToString) -> String {
    super::text::head(error.to_string().lines().next().unwrap_or_default(), 200)
}

pub fn parse(expression: &str) -> Result<Template, String> {
    // The braces may be left out around a single call.
    let is_bare = !expression.contains("{{") && expression.contains(" .");
    let expression = if is_bare { &format!("{{{{ {expression} }}}}") } else { expression };
    parse_into(Template::default(), expression)
}

/// What a key that the data lacks comes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Error,
    /// Go's `<no value>`.
    Nothing,
}

pub fn render(text: &str, data: &Value, missing: Missing) -> Result<String, String> {
    if !text.contains("{{") {
        return Ok(text.into());
    }
    let mut template = Template::with_limits(Limits::DEFAULT.with_output_bytes(MAX_OUTPUT_BYTES));
    template.add_funcs(functions::ALL);
    parse_into(template, text)?.render(&Context::from(convert(data, missing))).map_err(|error| {
        // The library gives this cause only as text, which goes on to print all the data.
        let error = first_line(error);
        let field = error.split_once("no field `").and_then(|(_, rest)| rest.split_once('`'));
        field.map_or_else(|| error.clone(), |(field, _)| format!("there is no value for .{field}"))
    })
}

/// Whether the template prints `true`.
pub fn holds(expression: &str, data: &Value) -> Result<bool, String> {
    let output = parse(expression)?
        .render(&Context::from(convert(data, Missing::Nothing)))
        .map_err(|error| error.to_string())?;
    Ok(output.trim() == "true")
}

fn convert(value: &Value, missing: Missing) -> Go {
    match value {
        Value::Null => Go::Nil,
        Value::Bool(flag) => Go::Bool(*flag),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Go::from),
        Value::String(text) => Go::String(text.clone()),
        Value::Array(items) => Go::Array(items.iter().map(|it| convert(it, missing)).collect()),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), convert(value, missing))).collect();
            if missing == Missing::Error { Go::Object(fields) } else { Go::Map(fields) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_template_has_the_usual_functions_and_names_a_missing_key() {
        let data = json!({"env": "Prod_EU", "labels": {"a/b": "c"}, "parts": ["x", "y"], "none": ""});
        let render = |text| render(text, &data, Missing::Error);
        for (text, expected) in [
            ("{{ .env | normalize }} {{ .env | lower | replace \"_\" \".\" | trunc 6 }}", "prod-eu prod.e"),
            (r#"{{ index .labels "a/b" }}{{ index .parts 1 }}{{ range $k, $v := .labels }}{{ $k }}{{ end }}"#, "cya/b"),
            (r#"{{ .none | default "d" }} {{ dig "labels" "z" "e" . }} {{ hasKey . "z" }}"#, "d e false"),
            (r#"{{ join "-" .parts }} {{ splitList "_" .env | last }} {{ toJson .labels }}"#, r#"x-y EU {"a/b":"c"}"#),
        ] {
            assert_eq!(render(text).as_deref(), Ok(expected));
        }
        assert_eq!(render("a-{{ .evn }}"), Err("there is no value for .evn".into()));
        assert!(render("{{ env \"HOME\" }}").is_err());
        assert!(render("{{ define \"a\" }}{{ template \"a\" }}{{ end }}{{ template \"a\" }}").is_err());
    }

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
