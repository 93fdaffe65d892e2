//! Inherited descriptors, and the limit on open files, which
//! the relay needs high and tasks expect as the caller had it.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit as far as it goes, and gives the new one.
pub fn raise_limit() -> u64 {
    let Rlimit { maximum, .. } = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Grows the table of descriptors to what a start needs. Once there is a second thread, each growth
/// waits milliseconds for the kernel's readers.
pub fn make_room() {
    // Without it a start is only slower.
    let _ = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stderr(), 255);
}

/// Undoes [`raise_limit`] in a forked child. Neither allocates nor waits.
pub fn restore_limit() -> rustix::io::Result<()> {
    ORIGINAL.get().map_or(Ok(()), |original| setrlimit(Resource::Nofile, *original))
}

/// A copy of a descriptor that the caller named by its number.
pub fn duplicate(number: RawFd) -> rustix::io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and leaves the original as it is.
    let copy = super::checked(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) }.into())?;
    // SAFETY: the kernel has just made this descriptor, and nothing else holds it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy as RawFd) })
}
