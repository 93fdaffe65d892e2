//! A way into the supervisor that one session's sandbox is given.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use super::{SandboxHandle, Seal};
use crate::admit::policy::Grants;
use crate::sandbox::channel::Request;
use crate::sandbox::view::{Error, View};

/// The task's event loop watches it, so it costs no thread until someone knocks.
pub trait Door: Debug + Send + Sync {
    /// Adds it to a view that is otherwise complete.
    fn furnish(&self, view: &mut View, grants: &Grants) -> Result<(), Error>;

    /// The sandbox is built, and the task has been told to start.
    fn mounted(&self, guards: Guards);

    /// Readable when someone has knocked.
    fn waiting(&self) -> Option<BorrowedFd<'_>>;

    /// Must not block.
    fn answer(&self);
}

/// The watch that a running sandbox keeps on its protected paths.
#[derive(Debug)]
pub struct Guards {
    pub(super) remote: SandboxHandle,
    /// The path of each step of its programme.
    pub(super) step_paths: Vec<PathBuf>,
}

impl Guards {
    /// Keeps the sandbox from changing anything in `workspace`, for as long as the result lives.
    pub fn seal(&self, workspace: &Path) -> std::io::Result<Option<Seal>> {
        Seal::of(&self.remote, workspace)
    }

    /// While `path` is lent, what appears there is protected from then on, and not set aside.
    pub fn lend(&self, path: &Path, lent: bool) {
        for (step, _) in (0..).zip(&self.step_paths).filter(|(_, subject)| *subject == path) {
            let _ = self.remote.init.channel.send(&Request::Lend { step, lent }, &[]);
        }
    }
}
