//! YAML and JSON, read as kubectl reads them.

mod dialect;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned};
use std::io::Read;

const MAX_DEPTH: usize = 100;
const MAX_DOCUMENTS: usize = 100_000;
/// What aliases may add to a file.
const MAX_REPEATED_NODES: usize = 4_000_000;
const MAX_REPEATED_BYTES: usize = 64 << 20;
/// Each takes another reading of the file.
const MAX_RESPELLINGS: usize = 50;

pub struct Invalid {
    pub line: Option<u32>,
    pub message: String,
    pub hint: &'static str,
}

/// The documents of a file, without the empty ones.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<Spanned<T>>, Invalid> {
    read(bytes, DuplicateKeyPolicy::Error)
}

/// The same for what a tool printed or reads itself. Of a key that comes twice the last counts, as it does for Helm.
pub fn printed<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<Spanned<T>>, Invalid> {
    read(bytes, DuplicateKeyPolicy::LastWins)
}

/// The first document of what a tool reads itself. Null if there is none.
pub fn first(bytes: &[u8]) -> Result<Value, Invalid> {
    Ok(printed(bytes)?.into_iter().next().map(|document| document.value).unwrap_or_default())
}

pub fn decode(bytes: &[u8]) -> Option<String> {
    let mut text = String::new();
    DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes).read_to_string(&mut text).ok().map(|_| text)
}

fn read<T: DeserializeOwned>(bytes: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Spanned<T>>, Invalid> {
    let mut text = decode(bytes).ok_or_else(|| Invalid {
        line: None,
        message: "the file is neither UTF-8 nor UTF-16 with a byte-order mark".into(),
        hint: "Save it as UTF-8.",
    })?;
    let mut respellings = 0..MAX_RESPELLINGS;
    loop {
        let error = match parse(&dialect::with_huge_numbers_respelt(&text), duplicate_keys) {
            Ok(documents) => return Ok(documents),
            Err(error) => error,
        };
        let place = error.location().map(|place| (place.line(), place.column()));
        let respelt = || dialect::from_json_stream(&text).or_else(|| dialect::with_space_before_comment(&text, place?));
        text = respellings.next().and_then(|_| respelt()).ok_or_else(|| invalid(&error))?;
    }
}

fn parse<T: DeserializeOwned>(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Spanned<T>>, Box<Error>> {
    // What is written out is bounded by the file's size, so only what aliases repeat can pass these.
    let (nodes, bytes) = (text.len() + MAX_REPEATED_NODES, text.len() + MAX_REPEATED_BYTES);
    let options = serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        allow_numeric_underscores: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // A snippet could quote a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MAX_REPEATED_NODES,
            max_replay_stack_depth: MAX_DEPTH,
        },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: nodes,
            max_events: 2 * nodes,
            max_aliases: nodes,
            max_anchors: nodes,
            max_merge_keys: nodes,
            max_total_scalar_bytes: bytes,
            max_recorded_anchor_events: MAX_REPEATED_NODES,
            max_recorded_anchor_bytes: MAX_REPEATED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(Box::new)
}

fn invalid(error: &Error) -> Invalid {
    let too_deep = || (format!("it is nested more than {MAX_DEPTH} levels deep"), "Flatten it.");
    let (message, hint) = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            too_deep()
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            (format!("it has more than {MAX_DOCUMENTS} documents"), "Split the file.")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => (
            format!(
                "its anchors and aliases repeat more than {MAX_REPEATED_NODES} nodes or {} MiB",
                MAX_REPEATED_BYTES >> 20
            ),
            "Split the file, or use fewer aliases within anchors.",
        ),
        _ => {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            match message.split(" at line ").next().unwrap_or_default() {
                message if message.contains("recursion limit") => too_deep(),
                message => (message.into(), "Correct the syntax."),
            }
        }
    };
    Invalid { line: error.location().map(|location| line(&location)), message, hint }
}

pub fn line(location: &serde_saphyr::Location) -> u32 {
    u32::try_from(location.line()).unwrap_or(u32::MAX)
}

/// Quoted so that kubectl reads the same values: to it, a bare `yes` is a boolean.
pub fn write_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_default()
}
