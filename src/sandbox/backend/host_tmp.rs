//! The names that a run has made in the host's own `/tmp` or `/dev/shm`. They are all that its
//! tasks can read or change there, and they go when the run ends.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::spares::{Size, Spares, remove_entry};
use super::temp_dir::{PREFIX, own_dir};
use crate::disk::{Dir, open_without_links};
use crate::file_id::FileId;
use crate::identity::Identity;
use crate::lock::locked;
use crate::profiles::Right;
use crate::sandbox::ruleset::LandlockRuleset;

const TOPS: [(&str, Size); 2] =
    [("/tmp", Size { files: 32, dirs: 32 }), ("/dev/shm", Size { files: 8, dirs: 4 })];

pub struct HostTmp {
    pub top: PathBuf,
    pub dir: Dir,
    pub spares: Arc<Spares>,
    owner: u32,
    /// Each name, with the stamp of the file that the run left there.
    names: Mutex<HashMap<OsString, PathBuf>>,
    /// The same as symlinks, so that the next run can clear up after one that was killed.
    records: Dir,
    has_records: AtomicBool,
}

impl HostTmp {
    /// One that the host lacks, or that this user cannot write, stays closed.
    pub fn take_all(uid: u32, owner: Identity) -> Vec<Arc<Self>> {
        let take = |(top, size): (&str, Size)| -> io::Result<_> {
            let top = std::fs::canonicalize(top)?;
            let spares = Arc::new(Spares::take(&own_dir(&top, uid), "names", size, owner)?);
            let (dir, records) = (Dir::open(&top)?, spares.dir().make("made")?);
            let (names, has_records, owner) = (Mutex::default(), false.into(), owner.user.outside);
            let this = Self { top, dir, spares, owner, names, records, has_records };
            this.clear()?;
            Ok(Arc::new(this))
        };
        TOPS.into_iter().flat_map(take).collect()
    }

    fn names(&self) -> MutexGuard<'_, HashMap<OsString, PathBuf>> {
        locked(&self.names)
    }

    fn stamp(&self, name: &OsStr) -> Result<PathBuf, Errno> {
        stamp(&self.dir, name, self.owner)
    }

    fn top_name<'a>(&self, path: &'a Path) -> Option<&'a OsStr> {
        path.strip_prefix(&self.top).ok()?.iter().next()
    }

    /// Whether `path` is, or is beneath, something that this run made.
    pub fn owns(&self, path: &Path) -> bool {
        self.top_name(path).is_some_and(|name| {
            self.names().get(name).is_some_and(|ours| self.stamp(name).as_ref() == Ok(ours))
        })
    }

    /// The names that the run has now.
    pub fn own_names(&self) -> Vec<OsString> {
        let names = self.names();
        let own = names.iter().filter(|(name, ours)| self.stamp(name).as_ref() == Ok(ours));
        own.map(|(name, _)| name.clone()).collect()
    }

    /// Whether `path` is a name directly in it that nobody has.
    pub fn is_free(&self, path: &Path) -> bool {
        let is_free = |name: &OsStr| {
            !name.as_bytes().starts_with(PREFIX.as_bytes()) && self.stamp(name) == Err(Errno::NOENT)
        };
        path.parent() == Some(&self.top) && path.file_name().is_some_and(is_free)
    }

    /// Call it when the run has just made, replaced or removed `path`.
    pub fn changed(&self, path: &Path, is_there: bool) -> io::Result<()> {
        let Some(name) = path.file_name().filter(|_| path.parent() == Some(&self.top)) else {
            return Ok(());
        };
        let mut names = self.names();
        if names.remove(name).is_some() {
            self.records.remove(name)?;
        }
        if is_there && let Ok(stamp) = self.stamp(name) {
            self.has_records.store(true, Ordering::Relaxed);
            self.records.link(name, &stamp)?;
            names.insert(name.to_owned(), stamp);
        }
        Ok(())
    }

    /// Lets one more task read what the run has made. What it will make is among the spares.
    pub fn add_rules(&self, ruleset: &LandlockRuleset) -> io::Result<()> {
        for (name, stamp) in self.names().iter() {
            if let Ok(own) = open_without_links(&self.dir, Path::new(name), OFlags::PATH)
                && self.stamp(name).as_ref() == Ok(stamp)
            {
                ruleset.allow(own.as_fd(), Right::Read)?;
            }
        }
        Ok(())
    }

    fn clear(&self) -> io::Result<()> {
        clear(&self.top, &self.dir, &self.records, self.owner)
    }
}

/// Tells a file from any other that may get its name, or its inode number.
fn stamp(dir: &Dir, name: &OsStr, owner: u32) -> Result<PathBuf, Errno> {
    let (id, found) = FileId::with_owner(dir, name)?;
    if found == owner { Ok(id.to_string().into()) } else { Err(Errno::PERM) }
}

fn clear(top: &Path, dir: &Dir, records: &Dir, owner: u32) -> io::Result<()> {
    for record in Dir::reopen(records)?.entries()? {
        let ours = rustix::fs::readlinkat(records, &record.name, Vec::new())?;
        let found = stamp(dir, &record.name, owner);
        if found.is_ok_and(|it| it.as_os_str().as_bytes() == ours.as_bytes()) {
            remove_entry(dir, top, &record.name)?;
        }
        records.remove(&record.name)?;
    }
    Ok(())
}

/// Removes the names in `top` that the last holder of a slot made, if it is such a slot.
pub(super) fn clear_slot(top: &Path, parent: &Path, slot: &str) -> io::Result<()> {
    let owner = slot.strip_prefix("names-").and_then(|rest| rest.split('-').next()?.parse().ok());
    let Some(owner) = owner else { return Ok(()) };
    clear(top, &Dir::open(top)?, &Dir::open(parent)?.child(Path::new(slot).join("made"))?, owner)
}

impl Drop for HostTmp {
    fn drop(&mut self) {
        if self.has_records.load(Ordering::Relaxed) {
            // The next run tries again.
            let _ = self.clear();
        }
    }
}
