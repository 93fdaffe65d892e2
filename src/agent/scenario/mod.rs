//! Tests an agent's refusal path: a throwaway workspace, a request, and a verdict on what the agent
//! did and left undone.

mod answer;
mod file;
mod grade;
mod stage;

use std::io;

pub use answer::Stated;
pub use file::{Scenario, shipped};
pub use stage::{Player, play};

use crate::admit::approval;
use crate::project;
use crate::receipt::LedgerError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the agent printed over {0} MiB, which is more than is graded")]
    Flood(usize),
    #[error("cannot make the scenario's workspace: {0}")]
    Seed(#[from] io::Error),
    #[error(transparent)]
    Project(#[from] project::Error),
    #[error(transparent)]
    Approval(#[from] approval::Error),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}
