//! What becomes of old records.

use crate::api::GitSyncSpec;
use crate::destination::Result;
use crate::ledger::Ledger;

const KEPT_RECORDS: u64 = 1000;

pub struct Retention {
    /// How many stay objects of their own.
    pub kept: u64,
    /// Otherwise they are packed.
    pub leaves_old_ones_to_notes: bool,
}

impl Retention {
    pub fn of(spec: &GitSyncSpec) -> Self {
        let kept = Some(spec.keep_records.unwrap_or(KEPT_RECORDS)).filter(|kept| *kept > 0).unwrap_or(u64::MAX);
        Self { kept, leaves_old_ones_to_notes: spec.notes && spec.keep_records.is_some() }
    }

    /// It waits for a tenth more than are kept. A record that is left to the notes stays until it is `noted`.
    pub async fn tidy(&self, ledger: &mut Ledger, noted: u64) -> Result<()> {
        let (last, slack) = (ledger.head().sequence.saturating_sub(self.kept), self.kept / 10);
        if self.leaves_old_ones_to_notes {
            let is_due = last.min(noted) > ledger.head().expired.sequence.saturating_add(slack);
            return if is_due { ledger.expire(last.min(noted)).await } else { Ok(()) };
        }
        while last > ledger.head().packed.max(ledger.head().expired.sequence).saturating_add(slack) {
            ledger.pack(last).await?;
        }
        Ok(())
    }
}
