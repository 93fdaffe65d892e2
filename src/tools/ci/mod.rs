//! The checks that CI should require of a contract, and a GitHub workflow that runs them.

pub mod github;
mod managed;
mod projection;
pub mod setup;

use std::path::PathBuf;

pub use managed::Managed;
pub use projection::{Check, Options, Projection};

use crate::admit::gate::Refusal;
use crate::{exit, project};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Project(#[from] project::Error),
    #[error(
        "the workflow `{0}` has no `run.task`, so there is nothing to verify: add `workflows: {{ci: {{run: {{task: NAME}}}}}}` to the contract, and pass --workflow ci"
    )]
    NoRunTask(String),
    #[error("agents are refused this workflow: `{}` {}", .0.blocked_task, .0.obstacles[0].why)]
    Refused(Box<Refusal>),
    #[error("`{0}` and `{1}` would share the check `{2}`: rename one")]
    SameId(String, String, String),
    #[error("the checks have changed to {0}: run `pinfold ci github sync` and commit the result")]
    Identity(String),
    #[error(
        "{0} is missing or out of date: run `pinfold ci github sync`, with the flags that it was written with"
    )]
    Stale(PathBuf),
    #[error("{0} is not a file that Pinfold wrote: move it away, or pass another --output")]
    Unowned(PathBuf),
    #[error("no job of {caller} has `uses: {reference}`")]
    Caller { caller: PathBuf, reference: String },
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
}

impl Error {
    /// The name that programs know it by.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Project(_) => "contract_unusable",
            Self::NoRunTask(_) => "workflow_has_no_run_task",
            Self::Refused(_) => "agent_admission_refused",
            Self::SameId(..) => "merge_check_id_collision",
            Self::Identity(_) => "projection_identity_mismatch",
            Self::Stale(_) => "managed_output_stale",
            Self::Unowned(_) => "managed_output_unowned",
            Self::Caller { .. } => "caller_projection_reference_mismatch",
            Self::Io { .. } => "file_unusable",
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Project(_) | Self::Io { .. } => exit::USAGE,
            _ => exit::FINDING,
        }
    }
}
