//! Fills a workspace's cache from the host's: archives as links to the read-only originals, and
//! what tools rewrite as copies. Tasks may be changing the cache meanwhile, so every step goes
//! through an open directory and follows no link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use super::profile::Seed;
use crate::disk::{self, Dir, DirEntry};
use crate::glob::matches_any;
use crate::profiles::context::ProfileContext;
use crate::profiles::store::{Store, open_own};

/// Deeper than any real cache. A task could make its own as deep as it likes.
const MAX_DEPTH: usize = 24;
/// How many subdirectories of a watched directory are watched too.
const MAX_WATCHED: usize = 256;

impl Seed {
    pub fn links(&self) -> bool {
        self.git || !self.link.is_empty() || self.link_at_depth.is_some()
    }
}

pub struct Job<'a> {
    pub name: &'a str,
    pub rules: &'a Seed,
    pub hosts: Option<&'a Path>,
    /// Where a task sees `hosts`.
    pub host_cache: &'a Path,
    pub markers: &'a [&'a str],
}

/// How the files of a directory are brought over.
#[derive(Clone, Copy, PartialEq)]
enum SeedMode {
    ByName,
    Link,
    Copy,
}

impl Job<'_> {
    /// Seeds the cache, unless the host's has not changed since that was last done.
    pub fn refresh(
        &self,
        ctx: &ProfileContext,
        store: &mut Store,
        emptied: bool,
    ) -> io::Result<()> {
        let file = format!("{}.stamp", self.name);
        let path = store.private(&file);
        let stamp = self.stamp(ctx);
        if self.rules.watch.is_empty() {
            store.stale_on_failure.push(path.clone());
        }
        let fresh = || match disk::read_text(&path) {
            Ok(last) => last == stamp && !emptied,
            Err(_) => self.hosts.is_none(),
        };
        if fresh() {
            return Ok(());
        }
        let turn = open_own(&store.private("seeding"))?;
        turn.lock()?;
        let mut outcome = Ok(());
        if !fresh() {
            let hosts = self.hosts.filter(|hosts| self.rules.most.is_none_or(|n| fits(hosts, n)));
            if hosts.is_some() || self.hosts.is_none() {
                let own = store.data()?.make(self.name)?;
                outcome = self.merge(&own, Path::new(""), SeedMode::ByName);
            }
            outcome = outcome
                .and_then(|()| Dir::open(&store.private(""))?.put(file, stamp.as_bytes(), None));
        }
        turn.unlock().and(outcome)
    }

    /// Changes when the host downloads. Where no directory shows that, the project's files stand in.
    fn stamp(&self, ctx: &ProfileContext) -> String {
        let mut watched: Vec<PathBuf> = Vec::new();
        for dir in self.rules.watch.iter().map(|place| place.on(ctx.host)) {
            let entries = disk::list_dir_best_effort(&dir, MAX_WATCHED).into_iter();
            let dirs = entries.filter(|entry| entry.kind == FileType::Directory);
            watched.extend(dirs.map(|entry| dir.join(entry.name)));
            watched.push(dir);
        }
        if self.rules.watch.is_empty() {
            watched.extend(self.markers.iter().map(|name| ctx.workspace.join(name)));
            watched.extend(self.hosts.map(Path::to_owned));
        }
        let mut stamp = format!("{:?}", self.hosts);
        for changed in watched.iter().filter_map(|path| path.symlink_metadata().ok()) {
            let _ = write!(stamp, " {}.{}", changed.ctime(), changed.ctime_nsec());
        }
        stamp
    }

    fn merge(&self, own: &Dir, relative: &Path, mode: SeedMode) -> io::Result<()> {
        let depth = relative.components().count() + 1;
        let theirs =
            self.hosts.map(|hosts| disk::list_dir_best_effort(&hosts.join(relative), usize::MAX));
        let theirs = theirs.unwrap_or_default();
        let beside = |name| theirs.iter().any(|entry| entry.name == name);
        let mode = if self.rules.copy_beside.is_some_and(beside) { SeedMode::Copy } else { mode };
        let mut ours: BTreeMap<OsString, FileType> =
            own.entries()?.into_iter().map(|entry| (entry.name, entry.kind)).collect();

        for DirEntry { name, kind } in &theirs {
            let (have, path) = (ours.remove(name), relative.join(name));
            let named = mode == SeedMode::ByName && matches_any(&self.rules.link, name.as_bytes());
            let is_one_of = |patterns| matches_any(patterns, name.as_bytes());
            let whole = self.rules.link_at_depth == Some(depth) && !is_one_of(&self.rules.copy);
            let outcome = match (*kind, have) {
                _ if is_one_of(&self.rules.skip) => Ok(()),
                _ if depth == 1 && !self.rules.only.is_empty() && !is_one_of(&self.rules.only) => {
                    Ok(())
                }
                (_, None) if whole => own.link(name, &self.host_cache.join(&path)),
                _ if whole => Ok(()),
                (FileType::Directory, _) if self.rules.git && name == "objects" && depth == 2 => {
                    borrow_objects(own, &self.host_cache.join(&path))
                }
                (FileType::Directory, None | Some(FileType::Directory)) if depth < MAX_DEPTH => {
                    let mode = if named { SeedMode::Link } else { mode };
                    own.make(name).and_then(|child| self.merge(&child, &path, mode))
                }
                (FileType::RegularFile, _) if !named && mode != SeedMode::Link => {
                    self.copy_if_newer(own, name, &path)
                }
                (FileType::RegularFile, None) => own.link(name, &self.host_cache.join(&path)),
                _ => Ok(()),
            };
            tolerate_races(outcome)?;
        }
        ours.into_iter().try_for_each(|(name, kind)| {
            let path = relative.join(&name);
            let within = depth < self.rules.link_at_depth.unwrap_or(MAX_DEPTH);
            tolerate_races(match kind {
                FileType::Symlink => self.unlink_if_ours(own, &name, &path),
                FileType::Directory if within && self.rules.links() => {
                    own.child(&name).and_then(|child| self.merge(&child, &path, mode))
                }
                _ => Ok(()),
            })
        })
    }

    /// A link to what the host has removed would stop the tool from downloading it again.
    fn unlink_if_ours(&self, own: &Dir, name: &OsStr, relative: &Path) -> io::Result<()> {
        let target = rustix::fs::readlinkat(own, name, Vec::new())?;
        let ours = target.as_bytes() == self.host_cache.join(relative).as_os_str().as_bytes();
        if ours { own.remove(name) } else { Ok(()) }
    }

    fn copy_if_newer(&self, own: &Dir, name: &OsStr, relative: &Path) -> io::Result<()> {
        let Some(hosts) = self.hosts else { return Ok(()) };
        let path = hosts.join(relative);
        let theirs = path.symlink_metadata()?;
        let current = own.stat(name).is_ok_and(|ours| {
            let ours_at = (ours.st_mtime, ours.st_mtime_nsec as i64);
            FileType::from_raw_mode(ours.st_mode) != FileType::Symlink
                && ours_at >= (theirs.mtime(), theirs.mtime_nsec())
        });
        if current {
            return Ok(());
        }
        own.put(name, disk::open(&path)?, theirs.modified().ok())?;
        if theirs.mode() & 0o100 != 0 {
            let copy =
                disk::open_without_links(own, name.as_ref(), OFlags::NONBLOCK | OFlags::CLOEXEC)?;
            rustix::fs::fchmod(copy, Mode::from_raw_mode(0o755))?;
        }
        Ok(())
    }
}

/// Cargo's git library leaves links out when it clones, but honours an alternate object store.
fn borrow_objects(repository: &Dir, host_cache: &Path) -> io::Result<()> {
    let objects = repository.make("objects")?;
    objects.make("pack")?;
    objects.make("info")?.put("alternates", host_cache.as_os_str().as_bytes(), None)
}

/// A task or the host's tool got there first, or a task has put something in the way.
fn tolerate_races(outcome: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{AlreadyExists, IsADirectory, NotADirectory, NotFound, PermissionDenied};
    outcome.or_else(|error| match error.kind() {
        AlreadyExists | IsADirectory | NotADirectory | NotFound | PermissionDenied => Ok(()),
        _ => Err(error),
    })
}

/// Whether a tree has at most `most` entries.
fn fits(root: &Path, mut most: usize) -> bool {
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        let entries = disk::list_dir_best_effort(&dir, most + 1);
        let Some(left) = most.checked_sub(entries.len()) else { return false };
        most = left;
        let dirs = entries.into_iter().filter(|entry| entry.kind == FileType::Directory);
        pending.extend(dirs.map(|entry| dir.join(entry.name)));
    }
    true
}
