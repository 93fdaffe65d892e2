//! Reading and writing where a task may have planted a link, a pipe or a huge file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, RawDir, Uid};
use rustix::io::Errno;

use crate::digest::random_hex;
use crate::identity::Identity;

/// The most bytes of a settings file that are read.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;

/// Opens a regular file, by a path that holds no link.
pub fn open(path: &Path) -> io::Result<File> {
    open_sized(path).map(|(file, _)| file)
}

fn open_sized(path: &Path) -> io::Result<(File, u64)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = open_without_links(CWD, path, flags)?;
    let stat = fs::fstat(&file)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Ok((file.into(), stat.st_size as u64)),
        _ => Err(io::Error::other("not a regular file")),
    }
}

/// Whether an existing path is absolute and holds neither a link nor `..`.
pub fn has_no_symlinks(path: &Path) -> io::Result<bool> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match open_without_links(CWD, path, flags) {
        Ok(last) => {
            let is_link = FileType::from_raw_mode(fs::fstat(last)?.st_mode).is_symlink();
            Ok(!is_link && path.is_absolute() && has_no_dotdot(path))
        }
        Err(Errno::LOOP) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

pub fn kind_of(stat: &fs::Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn has_no_dotdot(path: &Path) -> bool {
    !path.as_os_str().as_bytes().split(|byte| *byte == b'/').any(|step| step == b"..")
}

pub fn open_without_links(
    from: impl AsFd,
    path: &Path,
    flags: OFlags,
) -> rustix::io::Result<OwnedFd> {
    rustix::path::Arg::into_with_c_str(path, |path| {
        crate::sys::open::without_links(from, path, flags)
    })
}

pub fn read(path: &Path, max: u64) -> io::Result<Vec<u8>> {
    let (file, size) = open_sized(path)?;
    if size > max {
        return Err(io::Error::other(format!("larger than {max} bytes")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read(path, MAX_TEXT_BYTES)?;
    if bytes.contains(&0) {
        return Err(io::Error::other("not UTF-8 text"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: OsString,
    pub kind: FileType,
}

/// An open directory. Nothing done through it follows a link.
#[derive(Debug)]
pub struct Dir {
    fd: OwnedFd,
    /// Who gets what is made here, when that is not the caller.
    owner: Option<(Uid, Gid)>,
}

impl Dir {
    const FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

    /// Only the last component of `path` is checked for a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { fd: fs::open(path, Self::FLAGS, Mode::empty())?, owner: None })
    }

    /// The directory that `handle` refers to.
    pub fn reopen(handle: impl AsFd) -> io::Result<Self> {
        Ok(Self { fd: fs::openat(handle, c".", Self::FLAGS, Mode::empty())?, owner: None })
    }

    /// The directory at the relative `path` from `top`.
    pub fn beneath(top: impl AsFd, path: &Path) -> io::Result<Self> {
        Ok(Self { fd: open_without_links(top, path, Self::FLAGS)?, owner: None })
    }

    /// What is made beneath it will belong to the user that the task runs as.
    pub fn filled_for(self, task: Identity) -> Self {
        let ids = (Uid::from_raw(task.user.outside), Gid::from_raw(task.group.outside));
        Self { owner: task.switched.then_some(ids), ..self }
    }

    pub fn child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        if name
            .as_ref()
            .components()
            .any(|step| matches!(step, Component::RootDir | Component::ParentDir))
        {
            return Err(Errno::XDEV.into());
        }
        let fd = open_without_links(self, name.as_ref(), Self::FLAGS)?;
        Ok(Self { fd, owner: self.owner })
    }

    /// The directory `name`, made if it is missing.
    pub fn make(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        let made = match fs::mkdirat(self, name.as_ref(), Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => false,
            outcome => outcome.map(|()| true)?,
        };
        let child = self.child(name.as_ref())?;
        if made {
            self.hand_over(&child)?;
        }
        Ok(child)
    }

    fn hand_over(&self, made: impl AsFd) -> io::Result<()> {
        let chown = |(uid, gid)| fs::fchown(made, Some(uid), Some(gid));
        Ok(self.owner.map_or(Ok(()), chown)?)
    }

    /// A new file. It fails when anything has that name.
    pub fn create(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(self, name.as_ref(), flags, Mode::from_raw_mode(0o666))?;
        self.hand_over(&file)?;
        Ok(file.into())
    }

    /// Replaces `name` in one step, so that no reader sees a part of the content.
    pub fn put(
        &self,
        name: impl AsRef<OsStr>,
        mut content: impl Read,
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let draft = format!(".draft-{}", random_hex::<8>());
        let mut file = self.create(&draft)?;
        let written = io::copy(&mut content, &mut file).and_then(|_| file.flush());
        let written = written.and_then(|()| modified.map_or(Ok(()), |at| file.set_modified(at)));
        let placed = written.and_then(|()| self.rename(&draft, name));
        placed.inspect_err(|_| drop(self.remove(&draft)))
    }

    pub fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub fn rename(&self, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::renameat(self, from.as_ref(), self, to.as_ref())?)
    }

    pub fn remove(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(self, name.as_ref(), AtFlags::empty())?)
    }

    pub fn stat(&self, name: impl AsRef<OsStr>) -> io::Result<fs::Stat> {
        Ok(fs::statat(self, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Up to `most` entries. A directory can be listed once.
    pub fn list(&self, max: usize) -> io::Result<Vec<DirEntry>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut dir = RawDir::new(self, &mut buffer);
        let mut entries = Vec::new();
        while entries.len() < max
            && let Some(entry) = dir.next()
        {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => self
                    .stat(name)
                    .map_or(FileType::Unknown, |s| FileType::from_raw_mode(s.st_mode)),
                kind => kind,
            };
            entries.push(DirEntry { name: name.to_owned(), kind });
        }
        Ok(entries)
    }

    pub fn entries(&self) -> io::Result<Vec<DirEntry>> {
        self.list(usize::MAX)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Takes a path that is absent, or closed to its user and so to every task, for an empty one.
pub fn default_if_missing<T: Default>(read: io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match read {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(T::default())
        }
        read => read,
    }
}

/// Every entry of the directory that `path` leads to, for a caller that must miss none.
pub fn entries(path: &Path) -> io::Result<Vec<DirEntry>> {
    let inside = path.join(".");
    match Dir::open(&inside).and_then(|dir| dir.entries()) {
        // What is in a directory that can be entered is within reach, listed or not.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && inside.exists() => {
            Err(error)
        }
        listed => default_if_missing(listed),
    }
}

/// Up to `most` entries of `path`, and none when it cannot be listed. It is for callers that only
/// show a task less when they miss one.
pub fn list_dir_best_effort(path: &Path, max: usize) -> Vec<DirEntry> {
    Dir::open(path).and_then(|dir| dir.list(max)).unwrap_or_default()
}
