//! Takes what the gate admitted, and forks, waits and records.

mod brokered;
mod build;
mod cancel;
mod causes;
pub(crate) mod confined_git;
mod context;
mod door;
mod error;
mod event_loop;
mod execute;
mod handle;
pub mod job;
mod launch;
mod limits;
mod outcome;
mod pumps;
pub mod registry;
pub(crate) mod relay;
mod roots;
pub(crate) mod secrets;
mod secrets_probe;
pub(crate) mod session;
pub(crate) mod signals;
mod streams;
mod terminal;
mod trace;
mod workspace;

pub use cancel::Cancel;
pub use context::{RunContext, Settings, Spare, Warm};
pub use door::Door;
pub use execute::Finished;
pub use handle::SandboxHandle;
pub(crate) use launch::HOST_PROC;
pub(crate) use pumps::Pumps;
pub use signals::Signals;
pub use workspace::ByCommit;

pub(crate) use crate::lock::locked;
