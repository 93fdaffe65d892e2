//! Looks at files in the workspace, following no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::record::{Content, Old, Stamp};
use crate::disk::{self, Dir};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// The kernel's limit on a list of attribute names, and on a value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

pub fn open_root(workspace: &Path) -> io::Result<OwnedFd> {
    Ok(disk::open_without_links(CWD, workspace, HANDLE | OFlags::DIRECTORY)?)
}

pub fn stat(dir: BorrowedFd<'_>, name: &OsStr) -> io::Result<Stat> {
    Ok(fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Whether the same call may work a moment later, when descriptors have been closed.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Opens the parents of a journal's paths, and remembers the last.
pub struct Cursor<'a> {
    root: BorrowedFd<'a>,
    last: Option<(PathBuf, OwnedFd)>,
}

impl<'a> Cursor<'a> {
    pub fn new(root: BorrowedFd<'a>) -> Self {
        Self { root, last: None }
    }

    /// After a directory has moved or gone.
    pub fn forget(&mut self) {
        self.last = None;
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'p>(&mut self, path: &'p Path) -> io::Result<(BorrowedFd<'_>, &'p OsStr)> {
        let dir = path.parent().unwrap_or(path);
        let name = path.file_name().unwrap_or(OsStr::new("."));
        if dir.as_os_str().is_empty() {
            return Ok((self.root, name));
        }
        let last = match self.last.take() {
            Some(last) if last.0.as_os_str() == dir.as_os_str() => last,
            _ => (
                dir.to_owned(),
                disk::open_without_links(self.root, dir, HANDLE | OFlags::DIRECTORY)?,
            ),
        };
        Ok((self.last.insert(last).1.as_fd(), name))
    }

    pub fn stat(&mut self, path: &Path) -> io::Result<Stat> {
        self.parent(path).and_then(|(dir, name)| stat(dir, name))
    }

    pub fn open(&mut self, path: &Path) -> io::Result<Handle> {
        self.parent(path).and_then(|(dir, name)| Handle::open(dir, name))
    }
}

/// One inode, which stays the same whatever happens to its name.
pub struct Handle {
    fd: OwnedFd,
    pub stat: Stat,
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Handle {
    pub fn open(dir: BorrowedFd<'_>, name: &OsStr) -> io::Result<Self> {
        let fd = fs::openat(dir, name, HANDLE, Mode::empty())?;
        Ok(Self { stat: fs::fstat(&fd)?, fd })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// For the calls that take no `O_PATH` descriptor.
    pub fn proc_path(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fs::chmod(self.proc_path(), Mode::from_raw_mode(mode))?)
    }

    /// Its owner can read it even when its mode says otherwise.
    pub fn read(&self) -> io::Result<File> {
        if !self.kind().is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        self.with_access(0o400, || File::open(self.proc_path()))
    }

    fn with_access<T>(&self, bits: u32, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match act() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.set_mode(self.stat.st_mode | bits).map_err(|_| error)?;
                let outcome = act();
                self.set_mode(self.stat.st_mode).and(outcome)
            }
            outcome => outcome,
        }
    }

    pub fn entries(&self) -> io::Result<Vec<disk::DirEntry>> {
        Dir::reopen(self)?.entries()
    }

    /// The user's extended attributes and the access lists. The others are not a task's to change.
    pub fn attributes(&self) -> io::Result<Vec<(OsString, Vec<u8>)>> {
        let path = self.proc_path();
        if !self.kind().is_file() && !self.kind().is_dir() {
            return Ok(Vec::new());
        }
        if matches!(fs::listxattr_query(&path), Ok(0) | Err(Errno::NOTSUP)) {
            return Ok(Vec::new());
        }
        let mut buffer = vec![0; MAX_ATTRIBUTE_BYTES];
        let length = fs::listxattr(&path, &mut buffer[..])?;
        let mut attributes = Vec::new();
        for name in buffer[..length].split(|byte| *byte == 0) {
            if name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_") {
                let value = self.with_access(0o400, || {
                    let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
                    let length = fs::getxattr(&path, name, &mut value[..])?;
                    Ok(value[..length].to_vec())
                })?;
                attributes.push((OsStr::from_bytes(name).to_owned(), value));
            }
        }
        attributes.sort();
        Ok(attributes)
    }

    /// All but a regular file's content.
    pub fn describe(&self) -> io::Result<Old> {
        let content = match self.kind() {
            FileType::Symlink => {
                let target = fs::readlinkat(self, c"", Vec::new())?;
                Content::Target(OsString::from_vec(target.into_bytes()))
            }
            _ => Content::None,
        };
        let (stamp, inode) = (Stamp::of(&self.stat), self.stat.st_ino);
        Ok(Old { stamp, inode, attributes: self.attributes()?, content })
    }

    /// Whether it differs from `old` in nothing but its times. `kept` is the journal's directory.
    pub fn is_as(&self, old: &Old, written: bool, kept: BorrowedFd<'_>) -> io::Result<bool> {
        let stamp = Stamp::of(&self.stat);
        if (Stamp { modified: old.stamp.modified, ..stamp }) != old.stamp {
            return Ok(false);
        }
        let now = self.describe()?;
        Ok(now.attributes == old.attributes
            && match old.content {
                Content::Kept(number) => same_bytes(self.read()?, read_kept(kept, number)?)?,
                Content::Target(_) => now.content == old.content,
                Content::None => !written || !self.kind().is_file() || stamp == old.stamp,
            })
    }
}

pub fn read_kept(dir: BorrowedFd<'_>, number: u32) -> io::Result<File> {
    Handle::open(dir, number.to_string().as_ref())?.read()
}

fn same_bytes(one: File, other: File) -> io::Result<bool> {
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(64 << 10, file));
    loop {
        let (a, b) = (one.fill_buf()?, other.fill_buf()?);
        let length = a.len().min(b.len());
        if length == 0 || a[..length] != b[..length] {
            return Ok(a.is_empty() && b.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
