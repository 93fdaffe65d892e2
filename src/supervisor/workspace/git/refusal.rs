//! Why a change is refused, in the words of the receipt.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::receipt::NEEDS_COMMIT;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Git has another way, or was only trying.
    #[error("")]
    Quiet(Errno),
    /// The rule tree says by which rule.
    #[error("it is protected")]
    Restricted,
    #[error("{NEEDS_COMMIT}")]
    ReadOnly,
    #[error("it is in a repository that this task did not make; name its git folder under `write`")]
    Nested,
    #[error("no task may make this change to a git folder; run that command outside")]
    NotListed,
    #[error("another git process made it; if none is running, remove it outside")]
    NotOwn,
    #[error("it belongs to a worktree outside the workspace; make worktrees inside it")]
    OtherWorktree,
    #[error("git obeys this file, so it can only be replaced whole, as git and `sed -i` do")]
    InPlace,
    #[error("that would make {0:?} a repository with files that git would obey")]
    Bare(PathBuf),
    #[error("a task cannot change git's setting `{0}`; change it outside")]
    Setting(String),
    #[error("git outside would obey the line `{0}`")]
    Line(String),
    #[error("a commit cannot change {0:?}, which is protected; commit that change outside")]
    Commit(PathBuf),
    #[error("git outside would obey the settings of a repository at {0:?}")]
    Gitlink(PathBuf),
    #[error("that would cut off history that a branch holds")]
    Shallow,
    #[error("the index is split or damaged; run `git update-index --no-split-index` outside")]
    Index,
    #[error("its content is not what git writes there")]
    Malformed,
    #[error("it could not be checked: {0}")]
    Io(#[from] io::Error),
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl Refusal {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Quiet(errno) => *errno,
            Self::Io(error) => Errno::from_io_error(error).unwrap_or(Errno::ACCESS),
            _ => Errno::ACCESS,
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Quiet(_) | Self::Restricted => None,
            _ => Some(self.to_string()),
        }
    }
}

/// Fails with `refusal` unless `holds`.
pub fn ensure(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal) }
}
