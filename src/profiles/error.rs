//! Why a sandbox cannot be laid out. Each error names what the user can change.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot look at {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{} is granted, but {} is a link that a task could have planted; grant its target, {}, by name",
        path.display(), link.display(), target.display()
    )]
    Link { path: PathBuf, link: PathBuf, target: PathBuf },
    #[error("{} is listed under `{key}` but is not one; start what provides it, or remove the line", path.display())]
    WrongKind { path: PathBuf, key: &'static str },
    #[error("{} leads to more than {most} {what}, which cannot all be protected; remove some", path.display())]
    TooMany { path: PathBuf, most: usize, what: &'static str },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}
