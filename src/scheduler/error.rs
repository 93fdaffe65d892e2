//! Why a node could not start. No message holds a variable's value.

use std::io;
use std::path::PathBuf;

use super::{Outcome, Scheduler};
use crate::contract::plan::{NodeId, UsageError};
use crate::exit::{CANNOT_CONFINE, INVALID, USAGE};
use crate::receipt::Step;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Usage(UsageError),
    #[error("the variable {0} is required: set it, or put it in a file of `env.sources`")]
    Unset(String),
    #[error("the variable {name} must be one of: {}", .allowed.join(", "))]
    NotAllowed { name: String, allowed: Vec<String> },
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error(
        "{0} is hidden: add `read: [{0}]` under `sandbox`, or list it in `effects.writes` to change it"
    )]
    Hidden(String),
    #[error("{}: {why}", .path.display())]
    Malformed { path: PathBuf, why: String },
    #[error("{} is {found}, not its `expected_identity`: restore the file, or update the contract", .path.display())]
    Changed { path: PathBuf, found: String },
    #[error("the artifact {} is missing: list its producer in `depends_on`", .0.display())]
    NoArtifact(PathBuf),
    #[error("it needs a terminal of its own (`interaction: required`)")]
    NoTerminal,
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The sandbox that was to read a file did not start. The step says why.
    #[error("the sandbox did not start")]
    Sandbox(Box<Step>),
}

impl Scheduler<'_> {
    /// Records that a node did not start.
    pub(super) fn blocked(&self, id: NodeId, error: &StartError) -> Outcome {
        let message = Some(error.to_string());
        let step = Step { task: self.plan.nodes[id].label(), error: message, ..Step::default() };
        let (step, code) = match error {
            StartError::Sandbox(step) => (Step::clone(step), self.not_started_code()),
            StartError::Usage(_) => (step, USAGE),
            StartError::Thread(_) => (step, CANNOT_CONFINE),
            _ => (step, INVALID),
        };
        self.record(step);
        Outcome::Blocked(code)
    }

    /// The code for a job that has none of its own.
    pub(super) fn not_started_code(&self) -> u8 {
        self.run_context.interrupted().map_or(CANNOT_CONFINE, |signal| 128 + signal as u8)
    }
}
