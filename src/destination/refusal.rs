//! Why the API server will not take an object.

use super::error::{Error, Result};
use crate::model::{Flaw, Object, Problem, Suspect};

pub struct Refusal {
    /// The API server's HTTP status. `None` if it does not serve the kind, or if the refusal is lockstep's own.
    pub code: Option<u16>,
    pub is_unserved: bool,
    pub flaws: Vec<Flaw>,
}

impl Refusal {
    pub fn problems(self, object: &Object) -> Vec<Problem> {
        let suspect = |flaw: &Flaw| match self.code {
            _ if !flaw.field.is_empty() => Suspect::Field(flaw.field.clone()),
            // A right, a quota or a namespace.
            Some(403 | 404) if !flaw.message.contains("denied") => Suspect::Needs,
            _ => Suspect::Anything,
        };
        self.flaws.iter().map(|flaw| object.problem(flaw.clone()).suspecting(suspect(flaw))).collect()
    }

    pub fn words(&self) -> String {
        self.flaws.iter().map(|it| &*it.message).collect::<Vec<_>>().join("; ")
    }

    /// Hands back an error that is no refusal.
    pub fn of(error: Error, object: &Object) -> Result<Self> {
        let (code, lacks_rule) = (error.code(), error.lacks_rule());
        let mut flaws = error.into_flaws(object.has_secrets())?;
        // The API server names one verb at a time.
        for flaw in flaws.iter_mut().filter(|_| lacks_rule) {
            flaw.hint =
                "To apply, repair and prune a kind, lockstep needs get, list, watch, create, patch and delete.".into();
        }
        Ok(Self { code, is_unserved: false, flaws })
    }
}
