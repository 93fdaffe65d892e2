//! Takes what the gate admitted, and forks, waits and records.

mod attend;
mod broker;
mod cancel;
mod door;
mod error;
pub mod job;
mod launch;
mod limits;
mod outcome;
mod prepared;
mod private_dirs;
pub mod registry;
pub(crate) mod relay;
mod remote;
mod seal;
mod session;
pub(crate) mod signals;
mod streams;
mod terminal;
mod trace;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cancel::Cancel;
pub use door::{Door, Guards};
pub(crate) use launch::HOST_PROC;
pub use remote::SandboxHandle;
pub use seal::Seal;
pub use session::{RunContext, Settings, Spare, Warm};
pub use signals::Signals;

/// Every value behind these locks is whole between statements, so a poisoned one is still usable.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
