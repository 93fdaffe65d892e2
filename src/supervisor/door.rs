//! A way into the supervisor that one run's sandbox is given.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;

use crate::egress::secrets::oauth::Oauth;
use crate::profiles::Error;
use crate::profiles::ProfileContext;

/// The task's event loop watches it, so it costs no thread until someone knocks.
pub trait Door: Debug + Send + Sync {
    /// Adds it to what the profiles returned.
    fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error>;

    /// The user's logins that the relay is to keep fresh for this sandbox.
    fn logins(&self) -> &[Oauth] {
        &[]
    }

    /// The sandbox is built, and the task has been told to start.
    fn mounted(&self);

    /// Readable when someone has knocked.
    fn waiting(&self) -> Option<BorrowedFd<'_>>;

    /// Must not block.
    fn answer(&self);
}
