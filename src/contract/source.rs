//! Where a contract's files come from: the disk, or anything else that can supply them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use crate::pattern::{self, Pattern};

use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use super::yaml::MAX_BYTES;
use crate::digest::hex;
use crate::sys::open::without_links;

/// Supplies the files of a workspace, as they are on disk or in some revision.
pub trait Source {
    /// Reads a regular file. `workspace` is absolute and `path` is beneath it, with no `..`. An
    /// absent file is [`io::ErrorKind::NotFound`]. More than [`MAX_BYTES`] + 1 need not be read.
    fn read(&self, workspace: &Path, path: &Path) -> io::Result<Contents>;

    /// What a directory beneath the workspace holds, as far as that can be told.
    fn names(&self, _workspace: &Path, _dir: &Path) -> Vec<OsString> {
        Vec::new()
    }
}

pub struct Contents {
    pub bytes: Vec<u8>,
    /// Where the file really is, relative to the workspace. It differs from the path after a link.
    pub path: PathBuf,
}

/// The files as they are now.
pub struct Disk;

impl Source for Disk {
    fn read(&self, workspace: &Path, path: &Path) -> io::Result<Contents> {
        let (file, path) = open_beneath(workspace, path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let max = MAX_BYTES as u64 + 1;
        let mut bytes = Vec::with_capacity(metadata.len().min(max) as usize + 1);
        file.take(max).read_to_end(&mut bytes)?;
        Ok(Contents { bytes, path })
    }

    fn names(&self, workspace: &Path, dir: &Path) -> Vec<OsString> {
        let entries =
            open_beneath(workspace, dir).and_then(|(_, real)| workspace.join(real).read_dir());
        entries.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
    }
}

/// Opens `path` to read, and says where it really is. `workspace` must have its links resolved.
/// A link is followed only when it ends beneath the workspace.
pub fn open_beneath(workspace: &Path, path: &Path) -> io::Result<(File, PathBuf)> {
    let outside = || io::Error::other("it leads out of the workspace");
    let path = inside(path).ok_or_else(outside)?;
    match open_plainly(workspace, &path) {
        Err(Errno::NOTDIR) => Err(io::ErrorKind::NotFound.into()),
        Err(Errno::LOOP) => {
            let real = workspace.join(path).canonicalize().map_err(|_| outside())?;
            let path = real.strip_prefix(workspace).map_err(|_| outside())?;
            Ok((open_plainly(workspace, path)?.into(), path.to_owned()))
        }
        opened => Ok((opened?.into(), path)),
    }
}

/// Follows no link, so the answer is true whatever changed meanwhile.
fn open_plainly(workspace: &Path, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    workspace.join(path).into_with_c_str(|whole| without_links(CWD, whole, flags))
}

/// `path` with no `.` or `..`, unless it is absolute or climbs out. Links are not looked at.
pub fn inside(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) => plain.push(name),
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

/// Whether an entry, which may be a pattern, covers `path`. Both are as written.
pub fn covers(entry: &Path, path: &Path) -> bool {
    let (base, pattern) = Pattern::parse(entry).ok().flatten().unzip();
    let Some((base, path)) = inside(base.unwrap_or(entry)).zip(inside(path)) else {
        return entry == path;
    };
    path.strip_prefix(base).map(pattern::names).is_ok_and(|names| {
        pattern.is_none_or(|it| (1..=names.len()).any(|depth| it.matches(&names[..depth])))
    })
}

/// `sha256:` and a digest in hexadecimal.
pub fn identity(digest: &[u8]) -> String {
    format!("sha256:{}", hex(digest))
}
