//! File and mount operations that follow no link, since a task may have planted one.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::sys::calls::restrict_mount;

/// Room for one path.
pub struct Buffer([u8; libc::PATH_MAX as usize]);

impl Buffer {
    pub fn new() -> Self {
        Self([0; _])
    }

    /// `bytes` and then `more`, as a C string.
    pub fn join(&mut self, bytes: &[u8], more: std::fmt::Arguments<'_>) -> Result<&CStr> {
        let mut rest = &mut self.0[..];
        let written = rest.write_all(bytes).and_then(|()| write!(rest, "{more}\0"));
        written.map_err(|_| Errno::NAMETOOLONG)?;
        CStr::from_bytes_until_nul(&self.0).map_err(|_| Errno::NAMETOOLONG)
    }
}

/// A handle on `path`, which may itself be a link. `ELOOP` means that a directory above it is one.
pub fn open_path_nofollow(from: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    crate::sys::open::without_links(from, path, OFlags::PATH)
}

/// Calls `make` with the directory that holds `path` and the last name.
pub fn in_parent(
    from: BorrowedFd<'_>,
    path: &CStr,
    make: impl FnOnce(BorrowedFd<'_>, &CStr) -> Result<()>,
) -> Result<()> {
    match path.to_bytes().iter().rposition(|byte| *byte == b'/') {
        None => make(from, path),
        Some(slash) => {
            let mut buffer = Buffer::new();
            let parent = open_path_nofollow(
                from,
                buffer.join(&path.to_bytes()[..=slash], format_args!("."))?,
            )?;
            make(parent.as_fd(), &path[slash + 1..])
        }
    }
}

pub fn make_node(dir: impl AsFd, name: &CStr, kind: FileType, mode: u32) -> Result<()> {
    rustix::fs::mknodat(dir, name, kind, Mode::from_raw_mode(mode), 0)
}

/// An unattached copy of the mounts at `source`.
pub fn copy_tree(source: impl AsFd) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    rustix::mount::open_tree(source, c"", flags)
}

pub fn attach(tree: impl AsFd, point: impl AsFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, c"", point, c"", flags)
}

/// Mounts `source` on `point`. The restrictions are in place before the mount can be seen.
pub fn bind(source: impl AsFd, point: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd> {
    let tree = copy_tree(source)?;
    restrict_mount(tree.as_fd(), flags, true)?;
    attach(&tree, point)?;
    Ok(tree)
}
