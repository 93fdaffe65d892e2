//! Requests for approval, the signed statements that grant them, and each actor's count of
//! refusals. All are kept under the state directory, which no sandbox shows.

mod changes;
mod record;
mod refusal_counter;
mod signature;
mod snapshot;
mod store;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use changes::{Change, changes, unified};
pub use record::{Closing, Filed, Record, Statement, Status};
pub use refusal_counter::RefusalCounter;
pub use signature::Keygen;
pub use snapshot::{Blob, Committed, Snapshot};
pub use store::Store;

use crate::exit;

/// Of every record here.
pub const VERSION: u32 = 1;
pub const MAX_REASON_BYTES: usize = 4096;
/// The most requests of one actor that may wait in one workspace.
pub const MAX_PENDING: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("no request `{0}`: `pinfold requests` lists them")]
    Unknown(String),
    #[error("several ids begin with `{0}`: give more of it")]
    Ambiguous(String),
    #[error("request {id} is {status}")]
    Settled { id: String, status: Status },
    #[error("`{0}` needs no approval: run it")]
    Needless(String),
    #[error("give a reason, in at most {MAX_REASON_BYTES} bytes")]
    Reason,
    #[error("ask for a duration of at least one second")]
    TooShort,
    #[error(
        "the contract allows an approval of at most {}: ask for no more",
        humantime::format_duration(*.0)
    )]
    TooLong(Duration),
    #[error("{MAX_PENDING} of your requests are waiting: the operator must settle some first")]
    TooMany,
    #[error("request {id} was made in another workspace, or with other flags. Type: {command}")]
    Elsewhere { id: String, command: String },
    #[error("the contract has changed since request {0} was made: it takes a new request")]
    Outdated(String),
    #[error(
        "no operator policy names the approvers `{0}`: add `approvers: {{{0}: ALLOWED_SIGNERS_FILE}}`"
    )]
    NoGroup(String),
    #[error("the key {} is in the workspace, where an agent can read it: use another", .0.display())]
    ExposedKey(PathBuf),
    #[error("ssh-keygen is not on PATH outside the workspace: install OpenSSH 8.7 or later")]
    NoKeygen,
    #[error("ssh-keygen did not sign with {}", .0.display())]
    Unsigned(PathBuf),
    #[error("the approvers `{group}` do not accept the signature: {why}")]
    Signature { group: String, why: String },
    #[error("cannot bind {}: {cause}\nRemove it, or commit a rule that ignores it.", path.display())]
    Unbound { path: PathBuf, cause: io::Error },
    #[error(
        "an approved task runs only while the agent cannot change the workspace, and {0}. Nothing \
         ran, and the approval stands: end that first, and run it again"
    )]
    WorkspaceBusy(String),
    #[error("cannot read the repository: {0}")]
    Git(io::Error),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Io { .. } | Self::Unbound { .. } | Self::WorkspaceBusy(_) | Self::Git(_) => {
                exit::CANNOT_CONFINE
            }
            Self::Settled { .. } | Self::Outdated(_) | Self::Signature { .. } => exit::FINDING,
            Self::NoGroup(_) => exit::INVALID,
            _ => exit::USAGE,
        }
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}
