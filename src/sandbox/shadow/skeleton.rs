//! The private directory behind a shadow, as it is on the host. Nothing is mounted on its entries
//! there, so no call in this file can reach a real file.
//!
//! A skeleton lasts from one run to the next, in a slot that one sandbox has at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use super::Shown;
use super::protocol::{STAGE, VIEW, timestamps};
use crate::admit::policy::AccessKind;
use crate::digest::sha256;
use crate::disk::{Dir, open_without_links};
use crate::host::{Host, make_private};
use crate::identity::Identity;
use crate::profiles::store::{self, SHADOWS, remove_tree};
use crate::sandbox::Layout;

/// Removing a placeholder detaches its mount, and a reader that has just looked it up would then
/// open the empty placeholder. So it waits in the stage this long, or until so many others do.
const RETIRED_FOR: Duration = Duration::from_secs(1);
const MAX_RETIRED: usize = 512;

pub struct Skeleton {
    pub slot: PathBuf,
    pub view: Dir,
    stage: Dir,
    /// Who gets what is made here, when that is not the caller.
    owner: Option<(Uid, Gid)>,
    staged: u64,
    retired: VecDeque<(Instant, PathBuf)>,
    lease: File,
}

/// Where skeletons may be, the best first. No task may reach one that is in use, since a skeleton
/// can hold another task's private files.
pub fn places(host: &Host) -> impl Iterator<Item = PathBuf> + Clone {
    let temporary = host.variable("TMPDIR").map(Path::new).filter(|dir| dir.is_absolute());
    let temporary = temporary.into_iter().chain(["/var/tmp", "/tmp", "/dev/shm"].map(Path::new));
    let temporary = temporary.map(|dir| dir.join(format!("pinfold-shadows-{}", host.uid)));
    [host.state.clone(), host.cache.clone()].into_iter().chain(temporary).map(|it| it.join(SHADOWS))
}

impl Skeleton {
    /// Prefers the file system of `top`, so that a task finds one device throughout the tree.
    pub fn take(host: &Host, layout: &Layout, top: &Path, device: u64) -> io::Result<Self> {
        let bases = places(host).filter(|dir| !layout.rules.allows(dir, AccessKind::Read));
        let is_near = |base: &PathBuf| {
            base.ancestors()
                .find_map(|dir| dir.metadata().ok())
                .is_some_and(|it| it.dev() == device)
        };
        let mut first_error = None;
        for base in bases.clone().filter(is_near).chain(bases) {
            match Self::take_in(&base, host, layout.identity, top) {
                Ok(skeleton) => return Ok(skeleton),
                Err(error) => first_error.get_or_insert(format!("{}: {error}", base.display())),
            };
        }
        let (why, fix) =
            (first_error.unwrap_or_default(), "set TMPDIR to a folder on a local disk");
        Err(io::Error::other(format!("no folder can hold its private view ({why}); {fix}")))
    }

    fn take_in(slots: &Path, host: &Host, identity: Identity, top: &Path) -> io::Result<Self> {
        let open = || open_without_links(fs::CWD, slots, OFlags::PATH | OFlags::DIRECTORY);
        let dir = open().or_else(|_| make_private(slots).and_then(|()| Ok(open()?)))?;
        for (name, closed) in [(".", 0o077), ("..", 0o002)] {
            let found = fs::statat(&dir, name, AtFlags::empty())?;
            if found.st_uid != host.uid || found.st_mode & closed != 0 {
                return Err(io::Error::other("it is not this user's alone"));
            }
        }
        let Identity { user, group, switched } = identity;
        let ids = [user.outside, group.outside].map(u32::to_le_bytes).concat();
        let key = sha256(&[&ids, top.as_os_str().as_bytes()].concat());
        let mut number = 0;
        let (slot, lease) = loop {
            let slot = slots.join(format!("{}-{number}", &key[..32]));
            match store::try_lease(&slot, top)? {
                Some(lease) => break (slot, lease),
                None => number += 1,
            }
        };
        let dir = Dir::open(&slot)?.filled_for(identity);
        let [view, stage] = [VIEW, STAGE].map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
        let owner = switched.then(|| (Uid::from_raw(user.outside), Gid::from_raw(group.outside)));
        if dir.stat(stage).is_err() {
            // The stage comes last, and only on a file system that can exchange two names.
            for name in [view, "new".as_ref()] {
                remove(&dir, name.as_ref())?;
                fs::fchmod(dir.make(name)?, Mode::RWXU)?;
            }
            fs::renameat_with(&dir, view, &dir, "new", RenameFlags::EXCHANGE)?;
            fs::fchown(&dir, owner.map(|it| it.0), owner.map(|it| it.1))?;
            dir.rename("new", stage)?;
            store::prune_daily(slots);
        }
        let (view, stage, retired) = (dir.child(view)?, dir.child(stage)?, VecDeque::new());
        let skeleton = Self { slot, view, stage, owner, staged: 0, retired, lease };
        skeleton.empty_stage()?;
        Ok(skeleton)
    }

    /// Makes `path` what it should be before the task starts. `found` is what an earlier run left.
    pub fn reuse(
        &self,
        path: &Path,
        found: Option<FileType>,
        real: &Stat,
        shown: &Shown,
    ) -> io::Result<()> {
        let fits = found == Some(placeholder_kind(real))
            && match shown {
                Shown::Copy(content) => self.holds(path, content),
                _ => true,
            };
        if !fits {
            self.remove(path)?;
            self.make(&self.view, path, real, shown)?;
        }
        Ok(())
    }

    fn holds(&self, path: &Path, content: &[u8]) -> bool {
        let Ok(file) = open_without_links(&self.view, path, OFlags::RDONLY) else { return false };
        let mut found = Vec::with_capacity(content.len() + 1);
        let read = File::from(file).take(content.len() as u64 + 1).read_to_end(&mut found);
        read.is_ok() && found == content
    }

    fn make(&self, dir: &Dir, path: &Path, real: &Stat, shown: &Shown) -> io::Result<()> {
        match (placeholder_kind(real), shown) {
            (FileType::Directory, _) => fs::mkdirat(dir, path, Mode::RWXU)?,
            (FileType::Symlink, _) => fs::symlinkat("placeholder", dir, path)?,
            (_, Shown::Copy(content)) => dir.create(path)?.write_all(content)?,
            (kind, _) => fs::mknodat(dir, path, kind, Mode::RUSR | Mode::WUSR, 0)?,
        }
        if let Some((uid, gid)) = self.owner {
            fs::chownat(dir, path, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    /// Gives a copy or a shadow the mode and times of the real one, and its owner what this file needs.
    pub fn mirror(&self, path: &Path, real: &Stat) -> io::Result<()> {
        mirror(&self.view, path, real)
    }

    /// Makes an entry out of the task's sight, and returns its name in the stage.
    pub fn stage(&mut self, real: &Stat, shown: &Shown) -> io::Result<PathBuf> {
        let name = self.next_name();
        self.make(&self.stage, &name, real, shown)?;
        if !matches!(shown, Shown::Real { .. }) {
            mirror(&self.stage, &name, real)?;
        }
        Ok(name)
    }

    fn next_name(&mut self) -> PathBuf {
        self.staged += 1;
        self.staged.to_string().into()
    }

    /// Shows a staged entry, in one step for readers.
    pub fn install(&mut self, staged: PathBuf, path: &Path) -> io::Result<()> {
        if swap(&self.stage, &staged, &self.view, path)? {
            self.discard(staged);
        }
        Ok(())
    }

    /// Moves an entry with its mounts. What had the new name gets the old one.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        swap(&self.view, from, &self.view, to).map(drop)
    }

    pub fn retire(&mut self, path: &Path) -> io::Result<()> {
        let name = self.next_name();
        match fs::renameat(&self.view, path, &self.stage, &name) {
            Err(Errno::NOENT) => {}
            moved => moved.map(|()| self.discard(name))?,
        }
        Ok(())
    }

    pub fn discard(&mut self, staged: PathBuf) {
        self.retired.push_back((Instant::now() + RETIRED_FOR, staged));
    }

    /// Removes the retired entries whose time has come, and returns when the next one's does.
    pub fn collect(&mut self, now: Instant) -> io::Result<Option<Instant>> {
        while let Some((due, name)) = self.retired.front() {
            if *due > now && self.retired.len() <= MAX_RETIRED {
                return Ok(Some(*due));
            }
            remove(&self.stage, name)?;
            self.retired.pop_front();
        }
        Ok(None)
    }

    /// A write to a mounted file is reported to watchers of the real directory. This repeats it to
    /// those of the shadow.
    pub fn report_write(&self, path: &Path, real: &Stat, closed: bool) -> io::Result<()> {
        // With the access time left out, the event is IN_MODIFY.
        let mut times = timestamps(real);
        times.last_access.tv_nsec = fs::UTIME_OMIT;
        fs::utimensat(&self.view, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        if closed {
            // Only the event is lost if an earlier run left a placeholder that cannot be written.
            let _ = open_without_links(&self.view, path, OFlags::WRONLY | OFlags::NONBLOCK);
        }
        Ok(())
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        remove(&self.view, path)
    }

    pub fn empty_stage(&self) -> io::Result<()> {
        let entries = Dir::reopen(&self.stage)?.entries()?;
        entries.iter().try_for_each(|entry| remove(&self.stage, entry.name.as_ref()))
    }
}

impl Drop for Skeleton {
    fn drop(&mut self) {
        // A sandbox forked meanwhile may hold a copy of the descriptor.
        let _ = self.lease.unlock();
    }
}

/// A device cannot be made without privileges.
fn placeholder_kind(real: &Stat) -> FileType {
    match FileType::from_raw_mode(real.st_mode) {
        FileType::BlockDevice | FileType::CharacterDevice => FileType::RegularFile,
        kind => kind,
    }
}

fn mirror(dir: &Dir, path: &Path, real: &Stat) -> io::Result<()> {
    let needed = if placeholder_kind(real).is_dir() { 0o700 } else { 0o400 };
    let (mode, found) = (real.st_mode & 0o1777 | needed, dir.stat(path)?);
    if found.st_mode & 0o7777 != mode {
        fs::chmodat(dir, path, Mode::from_raw_mode(mode), AtFlags::empty())?;
    }
    if timestamps(&found).last_modification != timestamps(real).last_modification {
        // A wrong time only makes a build tool look again.
        let _ = fs::utimensat(dir, path, &timestamps(real), AtFlags::SYMLINK_NOFOLLOW);
    }
    Ok(())
}

/// Returns whether `to` existed. A plain rename would detach the mount on it before the name is
/// replaced. In this order of operands, a watcher of `to` hears of the arrival last.
fn swap(from_dir: &Dir, from: &Path, to_dir: &Dir, to: &Path) -> io::Result<bool> {
    match fs::renameat_with(to_dir, to, from_dir, from, RenameFlags::EXCHANGE) {
        Err(Errno::NOENT) => Ok(fs::renameat(from_dir, from, to_dir, to).map(|()| false)?),
        exchanged => Ok(exchanged.map(|()| true)?),
    }
}

fn remove(dir: &Dir, path: &Path) -> io::Result<()> {
    match fs::unlinkat(dir, path, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => remove_tree(&path_of(dir).join(path)),
        removed => Ok(removed?),
    }
}

/// A path that works for a thread which may not walk to the directory.
pub fn path_of(dir: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", dir.as_fd().as_raw_fd()).into()
}
