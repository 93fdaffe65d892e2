//! A way into the supervisor that one run's sandbox is given.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use super::{SandboxHandle, Seal};
use crate::profiles::Error;
use crate::profiles::ProfileContext;
use crate::sandbox::channel::Request;

/// The task's event loop watches it, so it costs no thread until someone knocks.
pub trait Door: Debug + Send + Sync {
    /// Adds it to what the profiles returned.
    fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error>;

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
    pub(super) handle: SandboxHandle,
    /// The path of each step of its spec.
    pub(super) step_paths: Vec<PathBuf>,
}

impl Guards {
    /// Keeps the sandbox from changing anything in `workspace`, for as long as the result lives.
    pub fn seal(&self, workspace: &Path) -> std::io::Result<Option<Seal>> {
        Seal::of(&self.handle, workspace)
    }

    /// While `path` is lent, what appears there is protected from then on, and not set aside.
    pub fn lend(&self, path: &Path, lent: bool) {
        for (step, _) in (0..).zip(&self.step_paths).filter(|(_, subject)| *subject == path) {
            let _ = self.handle.init.channel.send(&Request::Lend { step, lent }, &[]);
        }
    }
}
