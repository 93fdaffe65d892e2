//! Locks on a file's bytes that belong to an open file, and so end with its last descriptor.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::{Errno, Result};

#[derive(Clone, Copy)]
pub enum Kind {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Unlocked = libc::F_UNLCK as isize,
}

/// False when someone else's lock is in the way. A `count` of 0 means all that follow.
pub fn attempt(file: BorrowedFd<'_>, kind: Kind, first: i64, count: i64) -> Result<bool> {
    match set(file, libc::F_OFD_SETLK, kind, first, count) {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        locked => locked.map(|()| true),
    }
}

pub fn wait(file: BorrowedFd<'_>, kind: Kind, byte: i64) -> Result<()> {
    rustix::io::retry_on_intr(|| set(file, libc::F_OFD_SETLKW, kind, byte, 1))
}

fn set(file: BorrowedFd<'_>, command: i32, kind: Kind, l_start: i64, l_len: i64) -> Result<()> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let lock = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    // SAFETY: both commands only read one `flock`.
    super::checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw const lock) }.into())
        .map(drop)
}
