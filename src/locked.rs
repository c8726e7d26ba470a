//! A mutex for short sections of plain data, where poisoning has nothing to protect.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub struct Locked<T>(Mutex<T>);

impl<T> Locked<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
