//! Opens a path without following any link, since a task may have planted one.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat, openat2};
use rustix::io::{Errno, Result};

/// With `O_PATH` a final link is opened itself; any other link is `ELOOP`. Does not allocate.
pub fn without_links(from: impl AsFd, path: &CStr, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match openat2(&from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // A Pinfold that is itself confined has no `openat2`.
        Err(Errno::NOSYS) => step_by_step(from.as_fd(), path.to_bytes(), flags),
        opened => opened,
    }
}

fn step_by_step(from: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let handle = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut dir =
        openat(from, if path.starts_with(b"/") { c"/" } else { c"." }, handle, Mode::empty())?;
    let mut names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let last = names.next_back().unwrap_or(b".");
    if path.is_empty() || names.clone().chain([last]).any(|name| name.len() > 255) {
        return Err(Errno::NOENT);
    }
    for name in names {
        dir = openat(&dir, name, handle, Mode::empty())?;
        if FileType::from_raw_mode(fstat(&dir)?.st_mode) == FileType::Symlink {
            return Err(Errno::LOOP);
        }
    }
    openat(&dir, last, flags, Mode::empty())
}
