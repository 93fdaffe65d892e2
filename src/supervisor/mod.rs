//! Takes what the gate admitted, and forks, waits and records.

mod attend;
mod blueprint;
mod broker;
mod cancel;
mod door;
pub mod job;
mod launch;
mod limits;
mod outcome;
mod premises;
pub mod registry;
mod relay;
mod remote;
mod run;
mod seal;
mod session;
mod signals;
mod streams;
mod terminal;
mod trace;
mod trouble;
mod walk;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cancel::Cancel;
pub use door::{Door, Guards};
pub(crate) use launch::HOST_PROC;
pub use remote::Remote;
pub use run::{RunOptions, Unrecorded, run};
pub use seal::Seal;
pub use session::{Session, Settings, Spare, Warm};
pub use signals::Signals;
pub use walk::{Progress, is_single};

/// Every value behind these locks is whole between statements, so a poisoned one is still usable.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
