//! Pinfold runs a repository's declared tasks inside a kernel sandbox derived from the repository's
//! contract, and proves on every run that the sandbox was alive.
//!
//! # Running a task
//!
//! [`Project`] is the one way from a request to a [`Receipt`]. The command line takes it too, so a
//! program gets the same gate, sandbox, probes and ledger. A refusal is a receipt, not an [`Error`].
//!
//! ```no_run
//! use std::sync::Arc;
//! use pinfold::{Ask, Event, Host, Lane, Project, Request, Selection, Settings};
//!
//! # async fn verify() -> Result<(), Box<dyn std::error::Error>> {
//! let host = Host { cwd: "/srv/app".into(), ..Host::current()? };
//! let project = Arc::new(Project::open(host, Selection::default())?);
//!
//! let ask = Ask::Task("verify".into(), Request::new(Lane::Agent));
//! let show = |event: Event<'_>| eprintln!("{event:?}");
//! let receipt = project.start(ask, Settings::default(), show).await?;
//! match receipt.refusal {
//!     Some(refusal) => println!("refused; try {:?}", refusal.next),
//!     None => println!("exit {:?}", receipt.exit_code),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! [`Project::start`] returns a future for any executor, and [`Project::run`] blocks. Both may be
//! called from many threads at once. Neither changes the process's signal handlers or mask, its
//! directory or its environment, and each reaps the children that it makes.
//!
//! The program that calls them is the operator: the [`Selection`], the [`Lane`] and the flags of an
//! [`Ask::Command`] count as its consent. Never fill them from an agent's words.
//!
//! # Growth
//!
//! Later versions may add variants and fields. Build a [`Host`], [`Selection`], [`Request`],
//! [`Settings`], [`RunOptions`] or [`contract::SandboxKeys`] with `..` and its default, as above.

#[macro_use]
mod builtin;

mod address;
mod admit;
mod agent;
pub mod cli;
pub mod contract;
mod digest;
mod disk;
mod egress;
pub mod exit;
mod file_id;
mod file_lock;
#[cfg(test)]
mod fuzz;
mod glob;
pub mod guarantee;
mod host;
mod identity;
mod lock;
mod paths;
mod pattern;
mod profiles;
mod project;
pub mod receipt;
mod registries;
mod report;
mod resolve;
mod run;
mod sandbox;
mod scheduler;
mod supervisor;
mod sys;
mod tools;
mod variables;
pub mod verdict;

pub use admit::gate::{Admitted, Approved, Boundary, Reason, Refusal, State, Violation};
pub use contract::plan::{Lane, Plan, Request, Subject, UsageError};
pub use host::Host;
pub use project::session::{Session, SessionCommand, SessionError, SessionOptions};
pub use project::{Ask, Error, Event, Project, Running, Selection};
pub use receipt::{Receipt, Status};
pub use scheduler::{Progress, RunOptions};
pub use supervisor::job::{Output, Stream};
pub use supervisor::{Cancel, Settings, Spare};
