//! Tells a file from a later one that got its name or its inode number.

use std::fmt;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: (u32, u32),
    inode: u64,
    birth: (i64, u32),
}

impl FileId {
    /// With the file's owner. No link is followed, and an empty name stands for `dir` itself.
    pub fn with_owner(dir: impl AsFd, name: impl AsRef<Path>) -> rustix::io::Result<(Self, u32)> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let wanted = StatxFlags::INO | StatxFlags::BTIME | StatxFlags::UID;
        let it = rustix::fs::statx(dir, name.as_ref(), flags, wanted)?;
        let (device, born) = ((it.stx_dev_major, it.stx_dev_minor), it.stx_btime);
        Ok((Self { device, inode: it.stx_ino, birth: (born.tv_sec, born.tv_nsec) }, it.stx_uid))
    }

    pub fn of(path: &Path) -> Option<Self> {
        Some(Self::with_owner(CWD, path).ok()?.0)
    }

    pub fn of_open(file: impl AsFd) -> Option<Self> {
        Some(Self::with_owner(file, "").ok()?.0)
    }
}

/// It leaves out the device, whose number can change at a reboot.
impl fmt::Display for FileId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}.{}", self.inode, self.birth.0, self.birth.1)
    }
}
