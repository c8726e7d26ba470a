//! What the API server's answers mean to the engine.

use crate::model::Flaw;
use kube::core::Status;
use kube::runtime::watcher;
use regex::Regex;
use std::error::Error as _;
use std::sync::LazyLock;

/// Server-side apply reports a malformed object as HTTP 500, in these words.
const MALFORMED: [&str; 2] = ["failed to create typed patch object", "failed to convert new object"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again would change nothing.
    #[error(transparent)]
    Refused(Veto),
    /// Worth trying again.
    #[error("{0}")]
    Unavailable(String),
    #[error("another process has taken over")]
    Deposed,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Veto {
    /// The server understood, and said no.
    #[error("{}", .0.message)]
    Server(Box<Status>),
    /// lockstep will not go on with what it has found.
    #[error("{0}")]
    Own(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if is_transient(&status) => {
                Self::Unavailable(format!("the API server answers {}: {}", status.code, status.message.trim()))
            }
            kube::Error::Api(mut status) => {
                status.message += &missing_rule(&status.message).unwrap_or_default();
                Self::Refused(Veto::Server(status))
            }
            // A link to another cluster has said what is wrong already.
            kube::Error::Service(ref cause) if let Some(own) = cause.downcast_ref::<Self>() => own.clone(),
            other => Self::Unavailable(format!("cannot reach the API server: {}", cause_of(&other))),
        }
    }
}

/// The RBAC rule that would allow what the authorizer has refused in these words.
fn missing_rule(message: &str) -> Option<String> {
    const WORDS: &str = r#"cannot (\w+) resource "([^"]+)" in API group "([^"]*)" (?:in the namespace|at the cluster)"#;
    static REFUSAL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(WORDS).ok());
    let (whole, [verb, resource, group]) = REFUSAL.as_ref()?.captures(message)?.extract();
    let role = if whole.ends_with("cluster") { "ClusterRole" } else { "Role" };
    let verbs = if matches!(verb, "list" | "watch") { "list, watch" } else { verb };
    Some(format!(
        "; add to its {role} the rule {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verbs}]}}"
    ))
}

/// The server's words, if it is a lack of rights that fails a watch.
pub fn refusal_of_watch(error: &watcher::Error) -> Option<String> {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))) = error else {
        return None;
    };
    (status.code == 403).then(|| Error::from(kube::Error::Api(status.clone())).to_string())
}

pub(super) fn cause_of(error: &kube::Error) -> String {
    std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(error).to_string()
}

fn is_transient(status: &Status) -> bool {
    match status.code {
        401 | 408 | 410 | 429 => true,
        // The controller manager adds this account a moment after its namespace is made.
        403 => status.message.contains("serviceaccount \"default\" not found"),
        _ if ["request is too large", "larger than max"].iter().any(|words| status.message.contains(words)) => false,
        code => code >= 500 && !MALFORMED.iter().any(|words| status.message.starts_with(words)),
    }
}

impl Error {
    pub fn refusal(message: &str) -> Self {
        Self::Refused(Veto::Own(message.into()))
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(Veto::Server(status)) = self { Some(status.code) } else { None }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    /// A refusal that is no mere race with another writer.
    pub fn is_verdict(&self) -> bool {
        self.is_refusal() && !self.is_conflict()
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn lacks_rule(&self) -> bool {
        matches!(self, Self::Refused(Veto::Server(status)) if missing_rule(&status.message).is_some())
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// A refusal of an object, field by field. Anything else is handed back, to be waited out.
    /// For a `secret` object the server's words, which may quote values, are withheld.
    pub fn into_flaws(self, secret: bool) -> Result<Vec<Flaw>> {
        let status = match self {
            Self::Refused(Veto::Server(status)) if status.code != 409 => status,
            Self::Refused(Veto::Own(cause)) => return Ok(vec![Flaw::new("", cause, "Correct it in a new commit.")]),
            other => return Err(other),
        };
        let hint = match status.code {
            401 | 403 if !status.message.contains("denied the request") => "Grant the right, or change the object.",
            404 => "Add what is missing to the repository, or create it.",
            _ => "Correct it in a new commit.",
        };
        let causes = status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
        let mut flaws: Vec<_> =
            causes.map(|cause| Flaw::new(&cause.field, without_long_value(&cause.message), hint)).collect();
        if flaws.is_empty() {
            flaws.extend(type_errors(&status.message).map(|(field, message)| Flaw::new(field, message, hint)));
        }
        if flaws.is_empty() {
            let cause = status.message.split_once("unable to convert unstructured object").map(|(_, rest)| rest);
            let message = cause.and_then(|rest| rest.split_once(": ")).map_or(&*status.message, |(_, cause)| cause);
            flaws.push(Flaw::new("", message, hint));
        }
        if secret {
            flaws.iter_mut().for_each(|flaw| flaw.message = without_values(&flaw.message, status.code));
        }
        Ok(flaws)
    }
}

/// The server prints a whole pod template before it says that the field is immutable.
fn without_long_value(message: &str) -> &str {
    let cause = message.rsplit_once("}: ").filter(|_| message.starts_with("Invalid value: ") && message.len() > 300);
    cause.map_or(message, |(_, cause)| cause)
}

fn type_errors(message: &str) -> impl Iterator<Item = (&str, String)> {
    static ERROR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?m)(?:\): |^\s+)\.(\S+): (.*)$").ok());
    ERROR.iter().flat_map(|error| error.captures_iter(message)).map(|found| {
        let (_, [field, cause]) = found.extract();
        let cause = match cause.split(", got ").next().unwrap_or(cause) {
            "field not declared in schema" => "unknown field",
            "expected string" => "expected text; put the value in quotes",
            cause => cause,
        };
        (field, cause.into())
    })
}

fn without_values(message: &str, code: u16) -> String {
    let harmless = ["unknown field", "expected text", "Required value", "Forbidden: field is immutable", "Too long"];
    let about_access = code == 404 || (code == 403 && message.contains(" cannot "));
    match message {
        _ if about_access || harmless.iter().any(|start| message.starts_with(start)) => message.into(),
        _ if message.contains("illegal base64") => "a value under data is not base64; use stringData for text".into(),
        _ if message.ends_with("field is immutable") => "field is immutable".into(),
        _ => "the API server refused this; its words are withheld because they may quote a secret".into(),
    }
}
