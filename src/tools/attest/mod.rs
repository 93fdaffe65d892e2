//! Provenance for what a run made: an in-toto Statement, from its receipt and its journal.

mod envelope;
mod provenance;
mod statement;
mod subjects;

use std::io;
use std::path::{Path, PathBuf};

pub use envelope::Envelope;
pub use provenance::{Weakness, check_run, provenance};
pub use statement::Statement;
pub use subjects::subjects;

use crate::admit::approval;
use crate::exit;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("run {id} {why}, so it cannot be attested")]
    Unfit { id: String, why: String },
    #[error("run {id} {how}; to accept that, add --allow {flag}")]
    Weak { id: String, how: String, flag: String },
    #[error("{0} has changed since the run; run it again, or name other files with --subject")]
    Changed(PathBuf),
    #[error("the run left no file at {0}: `pinfold changes` lists what it did")]
    NotMade(PathBuf),
    #[error("there are more than {0} subjects: name those that you ship with --subject")]
    TooMany(usize),
    #[error("the signature is not accepted: {0}")]
    Signature(String),
    #[error("{0} is not what was attested")]
    Differs(PathBuf),
    #[error("cannot read {file} as an attestation: {why}\n`pinfold attest` writes one.")]
    Unreadable { file: PathBuf, why: String },
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Keygen(#[from] approval::Error),
}

impl Error {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::TooMany(_) | Self::Unreadable { .. } | Self::Io { .. } | Self::Keygen(_) => {
                exit::USAGE
            }
            _ => exit::FINDING,
        }
    }
}
