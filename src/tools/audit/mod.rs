//! What a contract allows, and what a change to it widens. Everything here reads the policy that
//! the sandbox enforces, and nothing here runs a task.

mod analysis;
mod claims;
pub mod diff;
mod evidence;
pub mod explain;
mod findings;
pub mod fleet;
mod holders;
mod makefile;
mod page;
mod patterns;
mod prose;
mod reach;
mod review;
mod runs;
mod sarif;
mod shell;
mod texts;
mod tokens;
mod unused;

pub use findings::Severity;
pub use holders::{Holders, Query};
pub use page::page;
pub use review::review;
pub use sarif::sarif;

/// The version of every JSON document that is written here.
const VERSION: u32 = 1;
