//! What the daemon's operator lets a kubeconfig do.

use super::error::{Error, Result};

/// A proxy that connects only where a tenant may.
pub trait Passage: Send + Sync {
    fn url(&self) -> &str;

    /// Why it last could not connect.
    fn take_failure(&self) -> Option<String>;
}

type OpenPassage = Box<dyn Fn() -> std::io::Result<Box<dyn Passage>> + Send + Sync>;

#[derive(Default)]
pub struct Permissions {
    /// A trusted GitSync's kubeconfig may run a program and name files.
    pub allows_programs: bool,
    /// Without it a tenant reaches no other cluster.
    pub open_passage: Option<OpenPassage>,
}

impl Permissions {
    pub(super) fn passage(&self) -> Result<Box<dyn Passage>> {
        let open = self.open_passage.as_ref().ok_or_else(|| Error::refusal("a tenant may reach no other cluster"))?;
        open().map_err(|error| Error::Unavailable(error.to_string()))
    }
}
