//! Empty files and directories that got their Landlock rule before the task started.
//!
//! No rule can be added to a running task, but a rule follows its inode. So where a directory
//! itself may not be read, the broker makes a new entry by moving a spare there. The pool outlives
//! the run, and a start only replaces what was used.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, XattrFlags};
use rustix::io::{Errno, Result};

use super::temp_dir::Slot;
use crate::disk::Dir;
use crate::identity::Identity;
use crate::lock::locked;
use crate::profiles::Right;
use crate::profiles::store::remove_tree;
use crate::sandbox::broker::Entry;
use crate::sandbox::ruleset::LandlockRuleset;
use crate::sys::lease;

const DEFAULT_ACL: &str = "system.posix_acl_default";
const NOW: fs::Timespec = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };

#[derive(Clone, Copy)]
pub struct Size {
    pub files: usize,
    pub dirs: usize,
}

#[derive(Debug)]
pub struct Spares {
    dir: Dir,
    path: PathBuf,
    owner: Identity,
    stock: Mutex<Stock>,
    _lock: File,
}

#[derive(Debug, Default)]
struct Stock {
    files: VecDeque<String>,
    dirs: VecDeque<String>,
    /// By device and inode, the name that a spare had in the pool.
    lent: HashMap<(u64, u64), String>,
    ran_out: bool,
}

impl Stock {
    fn of(&mut self, is_dir: bool) -> &mut VecDeque<String> {
        if is_dir { &mut self.dirs } else { &mut self.files }
    }
}

impl Spares {
    /// Takes the first free pool of this `kind` in `parent`.
    pub fn take(parent: &Path, kind: &str, size: Size, owner: Identity) -> io::Result<Self> {
        let slot = Slot::take(parent, &format!("{kind}-{}-", owner.user.outside), owner)?;
        let dir = slot.parent.make(&slot.name)?;
        fs::fchmod(&dir, Mode::RWXU)?;
        let names = |letter, count| (0..count).map(|number| format!("{letter}{number}")).collect();
        let stock = Stock {
            files: names('f', size.files),
            dirs: names('d', size.dirs),
            ..Stock::default()
        };
        let path = parent.join(&slot.name);
        Ok(Self { dir, path, owner, stock: Mutex::new(stock), _lock: slot.lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        locked(&self.stock)
    }

    /// Gives each spare that is not in use its rule, and first makes it if an earlier run used it.
    pub fn add_rules(&self, ruleset: &LandlockRuleset) -> io::Result<()> {
        let stock = self.stock();
        for name in &stock.files {
            ruleset.allow_reading(self.pin(name, false)?.as_fd())?;
        }
        for name in &stock.dirs {
            ruleset.allow(self.pin(name, true)?.as_fd(), Right::Read)?;
        }
        Ok(())
    }

    fn pin(&self, name: &str, is_dir: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match fs::openat(&self.dir, name, flags, Mode::empty()) {
            Ok(spare) if self.is_blank(&fs::fstat(&spare)?, is_dir) => return Ok(spare),
            Ok(_) => remove_entry(&self.dir, &self.path, name.as_ref())?,
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        if is_dir {
            self.dir.make(name)?;
        } else {
            self.dir.create(name)?;
        }
        Ok(fs::openat(&self.dir, name, flags, Mode::empty())?)
    }

    fn is_blank(&self, stat: &Stat, is_dir: bool) -> bool {
        stat.st_uid == self.owner.user.outside
            && match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => is_dir,
                FileType::RegularFile => !is_dir && stat.st_size == 0 && stat.st_nlink == 1,
                _ => false,
            }
    }

    /// Makes `at` from a spare, and returns it opened with `flags`. `None` when no more than
    /// `reserve` are left, or when none can be moved there.
    pub fn place(&self, at: Entry, new: New, reserve: usize) -> Result<Option<OwnedFd>> {
        let (mut stock, is_dir) = (self.stock(), new.flags.contains(OFlags::DIRECTORY));
        while stock.of(is_dir).len() > reserve
            && let Some(name) = stock.of(is_dir).pop_front()
        {
            let Ok((spare, stat)) = self.prepare(&name, at.dir, new) else { continue };
            match fs::renameat_with(&self.dir, &name, at.dir, at.name, RenameFlags::NOREPLACE) {
                Ok(()) => {
                    stock.lent.insert((stat.st_dev, stat.st_ino), name);
                    // Only now, since a directory that cannot be written cannot be moved.
                    fs::fchmod(&spare, Mode::from_raw_mode(stat.st_mode))?;
                    return Ok(Some(spare));
                }
                // The plain call will say what is wrong.
                Err(_) => {
                    stock.of(is_dir).push_back(name);
                    return Ok(None);
                }
            }
        }
        stock.ran_out |= reserve == 0;
        Ok(None)
    }

    /// Gives a spare what a new entry of `parent` would inherit. The `Stat` has the mode to set.
    fn prepare(&self, name: &str, parent: BorrowedFd, new: New) -> io::Result<(OwnedFd, Stat)> {
        let is_dir = new.flags.contains(OFlags::DIRECTORY);
        let flags = (new.flags - OFlags::CREATE - OFlags::EXCL - OFlags::TRUNC)
            | (OFlags::NOFOLLOW | OFlags::CLOEXEC);
        let spare = fs::openat(&self.dir, name, flags, Mode::empty())?;
        let mut stat = fs::fstat(&spare)?;
        if !self.is_blank(&stat, is_dir) || is_dir && !Dir::reopen(&spare)?.list(1)?.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        let (parent, mut mode) = (Dir::reopen(parent)?, new.mode - new.umask);
        let mut acl = [0; 4096];
        if let Ok(length) = fs::fgetxattr(&parent, DEFAULT_ACL, &mut acl) {
            let set = |key| fs::fsetxattr(&spare, key, &acl[..length], XattrFlags::empty());
            set("system.posix_acl_access")?;
            if is_dir {
                set(DEFAULT_ACL)?;
            }
            mode = new.mode & Mode::from_raw_mode(fs::fstat(&spare)?.st_mode | 0o7000);
        }
        let above = fs::fstat(&parent)?;
        let inherits = Mode::from_raw_mode(above.st_mode).contains(Mode::SGID);
        let group = if inherits { above.st_gid } else { self.owner.group.outside };
        if group != stat.st_gid {
            fs::fchown(&spare, None, Some(Gid::from_raw(group)))?;
        }
        mode.set(Mode::SGID, inherits && is_dir);
        fs::futimens(&spare, &fs::Timestamps { last_access: NOW, last_modification: NOW })?;
        stat.st_mode = (mode - Mode::SUID).as_raw_mode();
        Ok((spare, stat))
    }

    /// Removes `at` by taking it back, if it was a spare and nothing uses it any more.
    pub fn reclaim(&self, at: Entry, stat: &Stat) -> bool {
        let mut stock = self.stock();
        let Some(name) = stock.lent.remove(&(stat.st_dev, stat.st_ino)) else { return false };
        let is_dir = FileType::from_raw_mode(stat.st_mode).is_dir();
        let take_back = || -> io::Result<bool> {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let access = if is_dir { OFlags::DIRECTORY } else { OFlags::RDWR };
            let used = fs::openat(at.dir, at.name, flags | access, Mode::empty())?;
            let is_idle = if is_dir {
                Dir::reopen(&used)?.list(1)?.is_empty()
            } else {
                fs::fstat(&used)?.st_nlink == 1 && !lease::is_open_elsewhere(used.as_fd())?
            };
            if !is_idle || has_own_attributes(&used) {
                return Ok(false);
            }
            fs::renameat_with(at.dir, at.name, &self.dir, &name, RenameFlags::NOREPLACE)?;
            // A spare that these leave unfit is passed over when its turn comes.
            let _ = fs::fchmod(&used, Mode::RWXU);
            let _ = fs::ftruncate(&used, 0);
            Ok(true)
        };
        let is_back = take_back().unwrap_or(false);
        if is_back {
            stock.of(is_dir).push_back(name);
        }
        is_back
    }

    pub fn has_lent(&self, file: &Stat) -> bool {
        self.stock().lent.contains_key(&(file.st_dev, file.st_ino))
    }

    /// Whether an entry had to be made that the task cannot read or run.
    pub fn ran_out(&self) -> bool {
        self.stock().ran_out
    }
}

/// A file as `open` would make it, or with `O_DIRECTORY` a directory.
#[derive(Clone, Copy)]
pub struct New {
    pub flags: OFlags,
    pub mode: Mode,
    pub umask: Mode,
}

/// A security label is the same on the next file, but an ACL or a user's attribute is not.
fn has_own_attributes(file: &OwnedFd) -> bool {
    let mut keys = [0u8; 1024];
    match fs::flistxattr(file, &mut keys) {
        Ok(length) => {
            let mut keys = keys[..length].split(|byte| *byte == 0);
            keys.any(|key| !key.is_empty() && !key.starts_with(b"security."))
        }
        Err(errno) => errno != Errno::OPNOTSUPP,
    }
}

/// Removes a file or a whole tree from `dir`, which is at `path`.
pub fn remove_entry(dir: &Dir, path: &Path, name: &std::ffi::OsStr) -> io::Result<()> {
    match fs::unlinkat(dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => remove_tree(&path.join(name)),
        removed => Ok(removed?),
    }
}
