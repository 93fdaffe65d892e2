//! Why a request got no receipt.

use crate::admit::policy::TrustError;
use crate::contract::plan::UsageError;
use crate::contract::{Diagnostics, LoadError};
use crate::exit;
use crate::receipt::LedgerError;

#[derive(Debug, thiserror::Error)]
pub enum Unrecorded {
    #[error("nothing ran, because the run could not be recorded: {0}")]
    Start(LedgerError),
    #[error("the tasks ended with exit {0}, but their receipt could not be recorded: {1}")]
    End(u8, LedgerError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Contract(LoadError),
    /// Faults in the contract or a policy.
    #[error(transparent)]
    Invalid(#[from] Diagnostics),
    #[error("cannot read the contract from `{name}`: {why}")]
    Revision { name: String, why: String },
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Approval(#[from] crate::admit::approval::Error),
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error(transparent)]
    Unrecorded(#[from] Unrecorded),
    #[error(transparent)]
    Session(#[from] super::session::SessionError),
    #[error("the run's thread failed: {0}")]
    Thread(std::io::Error),
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Invalid(faults) => Self::Invalid(faults),
            other => Self::Contract(other),
        }
    }
}

impl Error {
    /// The exit code of `run`, `up` and `exec`.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Approval(error) => error.exit_code(),
            Self::Session(error) => error.exit_code(),
            Self::Usage(_) | Self::Contract(LoadError::UnknownMember { .. }) => exit::USAGE,
            Self::Contract(_) | Self::Invalid(_) | Self::Revision { .. } => exit::INVALID,
            Self::Trust(_) | Self::Unrecorded(_) | Self::Thread(_) => exit::CANNOT_CONFINE,
        }
    }
}
