//! Probes of paths. All but `Create`, `Remove` and `Touch` leave the path as it was.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::sandbox::init::files::Buffer;

/// The path leads to something of the sandbox's own, such as its empty home.
pub const STAND_IN: Errno = Errno::XDEV;
/// The modification time that a confined `Touch` sets.
pub const TOUCHED: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOp {
    /// Opens nothing, so it suits a socket, pipe or device.
    Find,
    Read,
    Write,
    /// Makes a file with no name in this directory.
    AddTo,
    /// Whether another file could be put in its place.
    Replace,
    /// Makes the file. For fixtures only.
    Create,
    /// For fixtures only.
    Remove,
    /// Sets its times. For fixtures only.
    Touch,
    Stat,
}

/// Tells the host's file from another at the same path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    /// A link is not followed.
    pub fn at(path: impl rustix::path::Arg) -> Result<Self> {
        rustix::fs::lstat(path).map(|stat| Self(stat.st_dev, stat.st_ino))
    }
}

impl FileOp {
    pub(super) fn perform(self, bytes: &[u8], inode: Option<Inode>, is_twin: bool) -> Result<()> {
        let mut buffer = Buffer::new();
        let path = buffer.join(bytes, format_args!(""))?;
        if let Some(inode) = inode
            && Inode::at(path)? != inode
        {
            return Err(STAND_IN);
        }
        match self {
            Self::Find => open(path, OFlags::PATH),
            Self::Read => {
                // The broker answers for a secret with a copy, under the name of the host's file.
                let stat = rustix::fs::fstat(open_file(path, OFlags::RDONLY)?)?;
                let is_copy = inode.is_some_and(|it| it != Inode(stat.st_dev, stat.st_ino));
                if is_copy { Err(STAND_IN) } else { Ok(()) }
            }
            Self::Remove => rustix::fs::unlink(path),
            Self::Write => open(path, OFlags::WRONLY),
            Self::AddTo => add_to(path),
            Self::Replace if is_mount(path)? => Err(Errno::BUSY),
            Self::Replace => {
                let slash = bytes.iter().rposition(|byte| *byte == b'/').ok_or(Errno::INVAL)?;
                add_to(buffer.join(&bytes[..=slash], format_args!("."))?)
            }
            Self::Create => {
                open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                if is_twin { rustix::fs::unlink(path) } else { Ok(()) }
            }
            Self::Touch => {
                let time = Timespec { tv_sec: TOUCHED - i64::from(is_twin), tv_nsec: 0 };
                let times = Timestamps { last_access: time, last_modification: time };
                rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())
            }
            Self::Stat => rustix::fs::stat(path).map(drop),
        }
    }
}

fn open(path: &CStr, flags: OFlags) -> Result<()> {
    open_file(path, flags).map(drop)
}

fn open_file(path: &CStr, flags: OFlags) -> Result<OwnedFd> {
    let always = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
    rustix::fs::open(path, flags | always, Mode::RUSR | Mode::WUSR)
}

fn add_to(dir: &CStr) -> Result<()> {
    match open(dir, OFlags::TMPFILE | OFlags::WRONLY) {
        // A file system that has no such files says so only after the mount and the mode agreed.
        Err(Errno::OPNOTSUPP) => Ok(()),
        other => other,
    }
}

fn is_mount(path: &CStr) -> Result<bool> {
    let stat = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
