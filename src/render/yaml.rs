//! YAML and JSON, read as kubectl reads them.

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};
use std::io::Read;

pub struct Invalid {
    pub line: Option<u32>,
    pub message: String,
    pub hint: &'static str,
}

/// The documents of a file, without the empty ones.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<Spanned<T>>, Invalid> {
    let mut text = String::new();
    DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes).read_to_string(&mut text).map_err(|_| Invalid {
        line: None,
        message: "the file is neither UTF-8 nor UTF-16 with a byte-order mark".into(),
        hint: "Save it as UTF-8.",
    })?;
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        allow_numeric_underscores: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // A snippet could quote a Secret.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 100,
            max_documents: 100_000,
            max_nodes: 4_000_000,
            max_events: 8_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        Invalid {
            line: error.location().map(|location| line(&location)),
            message: message.split(" at line ").next().unwrap_or_default().into(),
            hint: match error.budget_breach() {
                Some(_) => "Split the file, or flatten its nesting and aliases.",
                None => "Correct the syntax.",
            },
        }
    })
}

pub fn line(location: &serde_saphyr::Location) -> u32 {
    u32::try_from(location.line()).unwrap_or(u32::MAX)
}

/// Text that reads back as the same value. serde_yaml leaves `yes` unquoted, as YAML 1.2 may; such a document is JSON.
pub fn write_yaml(value: &Value) -> String {
    let plain = serde_yaml::to_string(value).unwrap_or_default();
    let reads_back = documents::<Value>(plain.as_bytes()).is_ok_and(|read| read.iter().map(|it| &it.value).eq([value]));
    if reads_back { plain } else { serde_json::to_string_pretty(value).unwrap_or_default() }
}
