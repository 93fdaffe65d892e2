//! The granted directories whose read rules go around a hidden file, and the spares that let a
//! task run what it makes in them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::spares::{Size, Spares};
use super::temp_dir::own_dir;
use crate::admit::policy::AccessKind;
use crate::host::Host;
use crate::identity::Identity;
use crate::paths::Within;
use crate::profiles::store::remove_tree;
use crate::sandbox::Layout;
use crate::sandbox::ruleset::LandlockRuleset;

const SIZE: Size = Size { files: 48, dirs: 32 };
/// Files that are not made executable leave this many spares to those that are.
pub const FOR_PROGRAMS: usize = 16;

/// What the split directories held at the start.
#[derive(Default)]
pub struct Listed {
    pub files: HashSet<PathBuf>,
    /// The device and inode of each entry that got a rule. A rule keeps its inode's number taken.
    pub ruled: HashSet<(u64, u64)>,
}

#[derive(Default)]
pub struct SplitDirs {
    /// The split directories that the task may write.
    dirs: BTreeSet<PathBuf>,
    all: BTreeSet<PathBuf>,
    listed: Listed,
    /// One for each mount, since a spare cannot be moved to another.
    pub pools: Vec<Pool>,
    /// Pools that had no place but in a granted tree itself.
    temporary: Vec<PathBuf>,
}

fn mount_of(path: &Path) -> Option<u64> {
    let stat = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    Some(stat.stx_mnt_id)
}

/// Spares, and the mount that they are on.
pub type Pool = (u64, Arc<Spares>);

/// A pool with its rules, in the first of `places` that is on `mount` and has room for one.
fn take_pool<'a>(
    host: &Host,
    owner: Identity,
    mount: u64,
    places: impl IntoIterator<Item = &'a Path>,
    ruleset: &LandlockRuleset,
) -> io::Result<Option<Pool>> {
    let mut places = places.into_iter().filter(|place| mount_of(place) == Some(mount));
    let take = |place| Spares::take(&own_dir(place, host.uid), "entries", SIZE, owner).ok();
    let Some(pool) = places.find_map(take) else { return Ok(None) };
    pool.add_rules(ruleset)?;
    Ok(Some((mount, Arc::new(pool))))
}

/// The pool for `dir`, if there can be one outside every grant.
pub fn pool_outside(
    host: &Host,
    owner: Identity,
    dir: &Path,
    ruleset: &LandlockRuleset,
) -> io::Result<Option<Pool>> {
    let Some(mount) = mount_of(dir) else { return Ok(None) };
    take_pool(host, owner, mount, [Path::new("/tmp"), &host.state], ruleset)
}

impl SplitDirs {
    /// `ready` is a pool that has its rules already.
    pub fn new(
        host: &Host,
        layout: &Layout,
        all: BTreeSet<PathBuf>,
        listed: Listed,
        ready: Option<Pool>,
        ruleset: &LandlockRuleset,
    ) -> io::Result<Self> {
        let git = layout.git.as_ref().map(|git| git.repository.common.as_path());
        let mut dirs = all.clone();
        dirs.retain(|dir| {
            layout.rules.allows(dir, AccessKind::Write)
                && !git.is_some_and(|git| dir.is_within(git))
        });
        let mut this = Self::default();
        this.pools.extend(ready);
        // The outermost directory of a mount comes first.
        for (dir, mount) in dirs.iter().filter_map(|dir| Some((dir, mount_of(dir)?))) {
            if this.pools.iter().any(|(known, _)| *known == mount) {
                continue;
            }
            let mut pool = pool_outside(host, layout.identity, dir, ruleset)?;
            if pool.is_none() {
                let places = git.into_iter().chain([dir.as_path()]);
                pool = take_pool(host, layout.identity, mount, places, ruleset)?;
                this.temporary.extend(pool.iter().map(|(_, it)| it.path().to_owned()));
            }
            this.pools.extend(pool);
        }
        (this.dirs, this.all, this.listed) = (dirs, all, listed);
        Ok(this)
    }

    /// Whether `path` is in a split directory, which did not have such a file at the start.
    pub fn is_new(&self, path: &Path) -> bool {
        path.parent().is_some_and(|dir| self.all.contains(dir)) && !self.listed.files.contains(path)
    }

    /// Whether `path` is, or is beneath, an entry of a split directory that has a rule. The
    /// host's files directly in one never count: a save outside could replace the file, and so its
    /// rule, between this answer and the kernel's open.
    pub fn has_rule(&self, path: &Path) -> bool {
        if self.listed.files.contains(path) {
            return false;
        }
        let dir = self.all.iter().rfind(|dir| path != *dir && path.is_within(dir));
        let entry = dir.and_then(|dir| path.ancestors().find(|at| at.parent() == Some(dir)));
        entry.and_then(|entry| rustix::fs::lstat(entry).ok()).is_some_and(|found| {
            self.listed.ruled.contains(&(found.st_dev, found.st_ino))
                || self.pools.iter().any(|(_, pool)| pool.has_lent(&found))
        })
    }

    /// The pool for a new entry of `dir`.
    pub fn spares(&self, dir: &Path) -> Option<&Arc<Spares>> {
        let mount = mount_of(self.dirs.get(dir)?)?;
        self.pools.iter().find(|(known, _)| *known == mount).map(|(_, pool)| pool)
    }
}

impl Drop for SplitDirs {
    /// What cannot be removed now is taken over by the next run.
    fn drop(&mut self) {
        for pool in &self.temporary {
            let _ = remove_tree(pool);
            let _ = std::fs::remove_file(pool.with_extension("lock"));
            let _ = pool.parent().map(std::fs::remove_dir);
        }
    }
}
