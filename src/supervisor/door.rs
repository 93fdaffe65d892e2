//! A way into the supervisor that one run's sandbox is given.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;

use crate::profiles::Error;
use crate::profiles::ProfileContext;

/// The task's event loop watches it, so it costs no thread until someone knocks.
pub trait Door: Debug + Send + Sync {
    /// Adds it to what the profiles returned.
    fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error>;

    /// The sandbox is built, and the task has been told to start.
    fn mounted(&self);

    /// Readable when someone has knocked.
    fn waiting(&self) -> Option<BorrowedFd<'_>>;

    /// Must not block.
    fn answer(&self);
}
