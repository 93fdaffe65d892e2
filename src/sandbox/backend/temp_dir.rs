//! An empty directory on the host that one holder has at a time.
//!
//! They are numbered, and the lowest free one is taken. Runs that follow each other therefore get
//! the same paths, which keeps builds that record them incremental, and whatever a killed run left
//! is cleared by the next.

use std::fs::File;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags, openat};
use rustix::io::Errno;

use crate::admit::policy::{Access, AccessKind, Grants, PathStatus};
use crate::disk::Dir;
use crate::host::{Host, canonicalize_existing};
use crate::identity::Identity;
use crate::profiles::store::remove_tree;

pub const PREFIX: &str = "pinfold-";
const IN_MEMORY: &str = "/dev/shm";

/// Where this user's Pinfold keeps its directories in `top`.
pub fn own_dir(top: &Path, uid: u32) -> PathBuf {
    top.join(format!("{PREFIX}{uid}"))
}

/// A name in a directory of this user's, which nobody else has while the lock is open.
pub struct Slot {
    pub parent: Dir,
    pub name: String,
    pub lock: File,
}

impl Slot {
    pub fn take(parent_dir: &Path, kind: &str, owner: Identity) -> io::Result<Self> {
        // Others may pass through, since root's tasks can run as them, but only into their own directory.
        let made = std::fs::DirBuilder::new().mode(0o711).create(parent_dir);
        let found = parent_dir.symlink_metadata().map_err(|absent| made.err().unwrap_or(absent))?;
        if !is_private(&found) {
            let fix = "remove it, or set TMPDIR to another folder";
            return Err(io::Error::other(format!(
                "{} is not this user's alone; {fix}",
                parent_dir.display()
            )));
        }
        let parent = Dir::open(parent_dir)?.filled_for(owner);
        if owner.switched {
            // The umask may have closed it.
            rustix::fs::fchmod(&parent, Mode::from_raw_mode(0o711))?;
        }
        for number in 0.. {
            let name = format!("{kind}{number}");
            match lock(&parent, &name) {
                Err(Errno::WOULDBLOCK) => {}
                locked => return Ok(Self { parent, name, lock: locked? }),
            }
        }
        Err(Errno::MFILE.into())
    }

    /// Calls `visit` with the name of each slot that nobody has, and holds the slot meanwhile.
    fn each_free(parent_dir: &Path, mut visit: impl FnMut(&str)) -> io::Result<()> {
        if is_private(&parent_dir.symlink_metadata()?) {
            let parent = Dir::open(parent_dir)?;
            for entry in crate::disk::entries(parent_dir)? {
                if let Some(name) = entry.name.to_str().and_then(|it| it.strip_suffix(".lock"))
                    && let Ok(_held) = lock(&parent, name)
                {
                    visit(name);
                }
            }
        }
        Ok(())
    }
}

fn is_private(dir: &std::fs::Metadata) -> bool {
    dir.is_dir() && dir.uid() == rustix::process::geteuid().as_raw() && dir.mode() & 0o022 == 0
}

fn lock(parent: &Dir, name: &str) -> Result<File, Errno> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let lock = openat(parent, format!("{name}.lock"), flags, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive).map(|()| lock.into())
}

/// Where this user's directories can be, the best first.
fn tops(host: &Host) -> impl Iterator<Item = PathBuf> {
    let temporary = host.variable("TMPDIR").map(Path::new).filter(|path| path.is_absolute());
    let dirs = temporary.into_iter().chain(["/tmp", "/var/tmp", IN_MEMORY].map(Path::new));
    dirs.map(canonicalize_existing).filter(|dir| dir.is_dir())
}

/// Whether `path` is where some task may change names with no word to the other brokers.
pub fn may_be_a_tasks_own(path: &Path, host: &Host) -> bool {
    let own = own_dir("".as_ref(), host.uid);
    path.starts_with(&host.state)
        || path.starts_with(&host.cache)
        || path.iter().any(|name| name == own)
}

/// Clears what this user's killed runs have left. What cannot be cleared is left to a later run.
pub fn clear_leftovers(host: &Host) {
    for top in tops(host) {
        let parent = own_dir(&top, host.uid);
        let _ = Slot::each_free(&parent, |name| match name.trim_end_matches(char::is_numeric) {
            "task" | "tmp" | "probes" => drop(remove_tree(&parent.join(name))),
            _ => drop(super::host_tmp::clear_slot(&top, &parent, name)),
        });
    }
}

#[derive(Debug)]
pub struct LockedTempDir {
    path: PathBuf,
    _lock: File,
}

impl LockedTempDir {
    /// The directory of this user's directories, where the task's own grants do not reach if that can be helped.
    pub fn parent_dir(host: &Host, grants: &Grants) -> PathBuf {
        let ungranted = |dir: &PathBuf| {
            grants.paths.nearest(dir).is_none_or(|rule| rule.access < Access::Write)
        };
        own_dir(&tops(host).find(ungranted).unwrap_or_else(|| "/tmp".into()), host.uid)
    }

    /// Another such directory, which spares a few empty files the disk, unless the task's rules
    /// speak of it. It may prove unusable.
    pub fn parent_in_memory(host: &Host, grants: &Grants) -> Option<PathBuf> {
        let (top, dir) = (Path::new(IN_MEMORY), own_dir(IN_MEMORY.as_ref(), host.uid));
        let is_ruled = grants.paths.decide(&dir, AccessKind::Read).status != PathStatus::Outside
            || grants.devices.iter().any(|granted| dir.starts_with(&granted.value));
        (!is_ruled && canonicalize_existing(top) == top).then_some(dir)
    }

    pub fn take(parent_dir: &Path, kind: &str, owner: Identity) -> io::Result<Self> {
        let Slot { parent, name, lock } = Slot::take(parent_dir, kind, owner)?;
        // Landlock's rules are on inodes, so a straggler of the last holder has none on the new directory.
        let path = parent_dir.join(&name);
        if path.symlink_metadata().is_ok() {
            remove_tree(&path)?;
        }
        rustix::fs::fchmod(parent.make(&name)?, Mode::RWXU)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for LockedTempDir {
    fn drop(&mut self) {
        if !matches!(rustix::fs::rmdir(&self.path), Ok(()) | Err(Errno::NOENT)) {
            let _ = remove_tree(&self.path);
        }
    }
}
