//! Applies a wave's objects, tier by tier.

use super::{Flow, Scratch, Wait};
use crate::api::Time;
use crate::engine::outgoing::Examined;
use crate::engine::worker::Worker;
use crate::engine::{Result, each};
use crate::object::Object;
use crate::plan::tier;
use std::sync::Arc;
use std::time::Duration;

/// How long the API server may take to act on a CRD or a role that an object of the same commit needs.
const GRACE_SECONDS: u64 = 5;

impl Worker {
    pub(super) async fn apply(&mut self, objects: &[Arc<Object>], scratch: &mut Scratch) -> Result<Flow> {
        for group in objects.chunk_by(|a, b| tier(&a.key) == tier(&b.key)) {
            let due: Vec<_> = group.iter().filter(|object| !scratch.done.contains(&object.key)).cloned().collect();
            let work: Vec<_> = due.iter().map(|object| (object.clone(), self.take_examined(object))).collect();
            let was_deferred = work.iter().any(|(_, examined)| examined.is_none());
            let (scope, approved) = (&self.scope, &self.approved());
            let results =
                each(work, |(object, examined)| async move { scope.apply(&object, examined, approved).await }).await;

            let (mut problems, mut trouble) = (Vec::new(), None);
            for (object, result) in due.iter().zip(results) {
                match result {
                    Ok(Ok(print)) => {
                        self.note_write(object, print);
                        if !object.is_assessed() {
                            self.settle(object);
                        }
                        scratch.done.insert(object.key.clone());
                    }
                    Ok(Err(refusal)) => problems.extend(refusal.problems(object)),
                    Err(error) => trouble = Some(error),
                }
            }
            if due.iter().any(|object| object.key.is_crd()) {
                self.scope.own.forget_kinds();
            }
            if let Some(error) = trouble {
                return Err(error.into());
            }
            if problems.is_empty() {
                continue;
            }
            let first_refusal = *scratch.first_refusal.get_or_insert(Time::now());
            if was_deferred && !self.clock.is_over(first_refusal, GRACE_SECONDS) {
                let look_again_in = Some(Duration::from_millis(50));
                return Ok(Flow::Wait(Wait {
                    on: problems,
                    look_again_in,
                    ..Wait::briefly("waiting for the API server")
                }));
            }
            return Ok(Flow::failed(problems));
        }
        Ok(Flow::done(""))
    }

    /// Returns the failure, if the API server refuses the object.
    pub(super) async fn apply_one(&mut self, object: &Object) -> Result<Option<Flow>> {
        let examined = self.take_examined(object);
        Ok(match self.scope.apply(object, examined, &self.approved()).await? {
            Ok(print) => {
                self.note_write(object, print);
                None
            }
            Err(refusal) => Some(Flow::failed(refusal.problems(object))),
        })
    }

    fn take_examined(&mut self, object: &Object) -> Option<Examined> {
        self.active.as_mut()?.examined.remove(&object.key)
    }

    pub(super) fn note_write(&mut self, object: &Object, print: Option<crate::digest::Digest>) {
        self.ledger.edit(&object.key, |entry| (entry.print, entry.api_version) = (print, object.api_version().into()));
        self.drift.note_kind(&object.key, object.api_version());
    }
}
