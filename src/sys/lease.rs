//! Asks the kernel whether anyone has a file open for writing.

use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_int;
use rustix::io::{Errno, Result};

use super::checked;

const F_SETSIG: c_int = 10;

/// A read lease is refused while a file has a writer, a shared mapping included. `file` must be
/// open for reading only, and the caller must own it.
pub fn has_writer(file: BorrowedFd<'_>) -> Result<bool> {
    is_refused(file, libc::F_RDLCK)
}

/// A write lease is refused while a file is open or mapped in any other way than as `file`.
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> Result<bool> {
    is_refused(file, libc::F_WRLCK)
}

fn is_refused(file: BorrowedFd<'_>, lease: c_int) -> Result<bool> {
    let control = |command: c_int, value: c_int| {
        // SAFETY: both commands take an integer and touch no memory, and `file` is borrowed.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) }.into())
    };
    // A writer that comes while the lease is held sends its holder SIGIO, which would kill it.
    // SIGURG is ignored by default.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, lease) {
        Ok(_) => control(libc::F_SETLEASE, libc::F_UNLCK).map(|_| false),
        Err(Errno::AGAIN) => Ok(true),
        Err(error) => Err(error),
    }
}
