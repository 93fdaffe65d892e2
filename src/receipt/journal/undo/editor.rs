//! Changes the workspace for an undo. Every change goes through the undo's own journal, and none
//! follows a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use crate::digest::random_hex;
use crate::receipt::journal::Journal;
use crate::receipt::journal::files::{self, Cursor, Handle};
use crate::receipt::journal::record::{Content, Old, Stamp};
use crate::receipt::journal::retimed::NewTime;
use crate::sandbox::broker::{Change, Entry};

pub struct Editor<'a> {
    pub cursor: Cursor<'a>,
    pub workspace: &'a Path,
    pub journal: &'a Journal,
    /// The directory of the journal that is being undone.
    pub kept: BorrowedFd<'a>,
    /// Goes on even when the journal cannot keep a file.
    pub force: bool,
    pub retimed: Vec<NewTime>,
}

pub fn temporary_name() -> String {
    format!(".pinfold-undo-{}", random_hex::<8>())
}

impl Editor<'_> {
    fn call<T>(&self, change: Change, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let outcome = match self.journal.before(&change) || self.force {
            true => act(),
            false => Err(io::Error::other("what is there now could not be kept")),
        };
        self.journal.after(&change, outcome.is_ok());
        outcome
    }

    fn at<T>(
        &mut self,
        path: &Path,
        act: impl FnOnce(&mut Self, Entry) -> io::Result<T>,
    ) -> io::Result<T> {
        let (dir, name) = self.cursor.parent(path)?;
        let (dir, path) = (dir.try_clone_to_owned()?, self.workspace.join(path));
        act(self, Entry { path: &path, dir: dir.as_fd(), name })
    }

    pub fn remove(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        let (kind, flags) = match is_dir {
            true => (FileType::Directory, AtFlags::REMOVEDIR),
            false => (FileType::RegularFile, AtFlags::empty()),
        };
        self.at(path, |this, at| {
            this.call(Change::Remove { at, kind }, || Ok(fs::unlinkat(at.dir, at.name, flags)?))
        })
    }

    /// Fails if `to` exists.
    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let renamed =
            self.at(from, |this, from| this.at(to, |this, to| this.rename_entry(from, to, false)));
        self.cursor.forget();
        renamed
    }

    fn rename_entry(&self, from: Entry, to: Entry, replace: bool) -> io::Result<()> {
        let kind = FileType::from_raw_mode(files::stat(from.dir, from.name)?.st_mode);
        let flags = if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        self.call(Change::Rename { from, to, kind, exchange: false }, || {
            Ok(match fs::renameat_with(from.dir, from.name, to.dir, to.name, flags) {
                // NFS knows no flags.
                Err(Errno::INVAL) if files::stat(to.dir, to.name).is_err() => {
                    fs::renameat(from.dir, from.name, to.dir, to.name)
                }
                renamed => renamed,
            }?)
        })
    }

    pub fn make_dir(&mut self, path: &Path) -> io::Result<()> {
        self.cursor.forget();
        self.at(path, |this, at| {
            let make = || Ok(fs::mkdirat(at.dir, at.name, Mode::RWXU)?);
            this.call(Change::Create { at, kind: FileType::Directory }, make)
        })
    }

    pub fn set_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        self.at(path, |this, at| {
            let dir = open_as(at, FileType::Directory)?;
            this.call(Change::Metadata { at }, || dir.set_mode(mode))
        })
    }

    pub fn restore_metadata(&mut self, path: &Path, old: &Old) -> io::Result<()> {
        self.at(path, |this, at| {
            let file = open_as(at, old.stamp.kind())?;
            this.call(Change::Metadata { at }, || set_metadata(&file, at, old, true))
        })
    }

    /// Puts back a file whose directories may be gone too, unless something has its name.
    pub fn rescue(&mut self, path: &Path, old: &Old) -> io::Result<()> {
        let is_absent =
            |path: &&Path| self.cursor.stat(path).is_err_and(|error| files::is_absent(&error));
        let absent: Vec<_> = path.ancestors().take_while(is_absent).collect();
        let Some((_, dirs)) = absent.split_first() else {
            let is_back = self.cursor.open(path)?.is_as(old, true, self.kept)?;
            return if is_back { Ok(()) } else { Err(Errno::EXIST.into()) };
        };
        for dir in dirs.iter().rev() {
            self.make_dir(dir)?;
            self.restore_metadata(dir, &Old::plain_dir(old.stamp.owner))?;
        }
        self.restore(path, old, false, true)
    }

    /// Puts back anything but a directory, in one step. A file that has other content now must not
    /// keep its time, or `make` and `cargo` would take what they built from that for fresh.
    pub fn restore(
        &mut self,
        path: &Path,
        old: &Old,
        replace: bool,
        keep_time: bool,
    ) -> io::Result<()> {
        let draft_path = path.with_file_name(temporary_name());
        let placed = self.at(&draft_path, |this, draft| {
            let kind = old.stamp.kind();
            let file = this.call(Change::Create { at: draft, kind }, || create(draft, old))?;
            if let (Some(mut file), Content::Kept(number)) = (file, &old.content) {
                io::copy(&mut files::read_kept(this.kept, *number)?, &mut file)?;
            }
            let made = open_as(draft, kind)?;
            this.call(Change::Metadata { at: draft }, || {
                set_metadata(&made, draft, old, keep_time)
            })?;
            if !keep_time {
                let Stamp { modified, size, .. } = Stamp::of(&made.stat);
                this.retimed.push((modified, size, old.stamp.modified));
            }
            this.at(path, |this, to| this.rename_entry(draft, to, replace))
        });
        if placed.is_err() {
            // There may be no draft, and the first error is the one to report.
            let _ = self.remove(&draft_path, false);
        }
        placed
    }
}

fn open_as(at: Entry, kind: FileType) -> io::Result<Handle> {
    let file = Handle::open(at.dir, at.name)?;
    if file.kind() == kind { Ok(file) } else { Err(io::Error::other("it was replaced meanwhile")) }
}

fn create(at: Entry, old: &Old) -> io::Result<Option<File>> {
    let private = Mode::RUSR | Mode::WUSR;
    match (&old.content, old.stamp.kind()) {
        (Content::Target(target), _) => fs::symlinkat(target, at.dir, at.name)?,
        (_, kind @ (FileType::Fifo | FileType::Socket)) => {
            fs::mknodat(at.dir, at.name, kind, private, 0)?
        }
        _ => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            return Ok(Some(fs::openat(at.dir, at.name, flags, private)?.into()));
        }
    }
    Ok(None)
}

fn set_metadata(file: &Handle, at: Entry, old: &Old, with_time: bool) -> io::Result<()> {
    let Stamp { mut mode, owner: (uid, gid), modified, .. } = old.stamp;
    if (file.stat.st_uid, file.stat.st_gid) != (uid, gid) {
        match fs::chownat(
            file,
            c"",
            Some(Uid::from_raw(uid)),
            Some(Gid::from_raw(gid)),
            AtFlags::EMPTY_PATH,
        ) {
            // An ordinary user could remove another's file, and cannot give one away.
            Err(Errno::PERM) => {}
            changed => changed?,
        }
        if file.kind().is_file() {
            mode &= !(libc::S_ISUID | libc::S_ISGID);
        }
    }
    if with_time && !file.kind().is_dir() {
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            last_modification: Timespec { tv_sec: modified.0, tv_nsec: modified.1.into() },
        };
        fs::utimensat(at.dir, at.name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    if file.kind().is_symlink() {
        return Ok(());
    }
    let attributes = file.attributes()?;
    if attributes != old.attributes {
        file.set_mode(file.stat.st_mode | 0o200)?;
        for (name, _) in attributes {
            fs::removexattr(file.proc_path(), name)?;
        }
        // Access lists sort first, and may take the right to write away again.
        for (name, value) in old.attributes.iter().rev() {
            fs::setxattr(file.proc_path(), OsStr::new(name), value, XattrFlags::empty())?;
        }
    }
    file.set_mode(mode)
}
