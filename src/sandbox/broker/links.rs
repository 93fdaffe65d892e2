//! Keeps a change from reaching a file's other hard links, which may lie in the user's package
//! store or under a protected name.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, Gid, Mode, OFlags, SeekFrom, Stat, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::proc::path_to;
use super::request::Request;
use super::resolve::{Place, inode, kind_of};
use crate::file_id::FileId;

/// A name that is forgotten costs only a copy.
const MAX_FILES: usize = 1 << 17;
const MAX_NAMES: usize = 64;

#[derive(Default)]
pub struct OwnLinks {
    /// The names that this broker has linked to each other. They are checked again before they count.
    names: HashMap<(u64, u64), Vec<PathBuf>>,
    /// The files that it has opened for the task in the host's `/tmp`.
    given: HashSet<FileId>,
}

impl OwnLinks {
    pub fn gave(&mut self, file: &OwnedFd) {
        if self.given.len() >= MAX_FILES {
            self.given.clear();
        }
        self.given.extend(FileId::of_open(file));
    }

    pub fn linked(&mut self, stat: &Stat, from: Option<&Place>, to: &Place) {
        if self.names.len() >= MAX_FILES {
            self.names.clear();
        }
        let names = self.names.entry(inode(stat)).or_default();
        if stat.st_nlink <= 1 {
            names.clear();
        }
        for place in from.into_iter().chain([to]) {
            if names.len() < MAX_NAMES && !names.contains(&place.path) {
                names.push(place.path.clone());
            }
        }
    }

    pub fn renamed(&mut self, from: &Place, to: &Place, exchange: bool) {
        let moved = |name: &Path, from: &Place, to: &Place| {
            let rest = name.strip_prefix(&from.path).ok()?;
            Some(to.path.components().chain(rest.components()).collect::<PathBuf>())
        };
        let update = |names: &mut Vec<PathBuf>| {
            for name in names {
                let back = if exchange { moved(name, to, from) } else { None };
                if let Some(new) = moved(name, from, to).or(back) {
                    *name = new;
                }
            }
        };
        let stats = [from.stat, to.stat.filter(|_| exchange)];
        if stats.iter().flatten().any(|stat| kind_of(stat).is_dir()) {
            return self.names.values_mut().for_each(update);
        }
        for stat in stats.iter().flatten() {
            self.names.get_mut(&inode(stat)).into_iter().for_each(update);
        }
    }
}

impl Request<'_> {
    /// Whether this broker knows every name that the file has.
    fn owns_every_name(&self, stat: &Stat) -> bool {
        let mut names = self.state.links.names.get(&inode(stat)).cloned().unwrap_or_default();
        names.sort();
        names.dedup();
        let found = names.into_iter().filter_map(|name| self.look(name).ok()?.stat);
        found.filter(|found| inode(found) == inode(stat)).count() == stat.st_nlink as usize
    }

    /// Whether a file that has lost its name in a tree, or never had one, is the task's to change.
    pub fn owns_unnamed(&self, file: &OwnedFd, stat: &Stat, last_name: &Path) -> bool {
        // In the host's `/tmp`, a name that is free now may have been anybody's.
        let was_given =
            || FileId::of_open(file).is_some_and(|it| self.state.links.given.contains(&it));
        self.state.regions.kind(last_name).is_tree()
            && (!self.state.regions.is_host_tmp(last_name) || was_given())
            && self.guard.may_write(last_name)
            && self.owns_every_name(stat)
    }

    /// Pins the file at `place`, after putting a copy there if it has a name elsewhere.
    pub fn pin_private(
        &self,
        place: &Place,
        writes: bool,
        keeps_content: bool,
    ) -> Result<(OwnedFd, Stat)> {
        let (file, stat) = place.pin()?;
        if stat.st_nlink <= 1 || !kind_of(&stat).is_file() || self.owns_every_name(&stat) {
            return Ok((file, stat));
        }
        // The copy would be the task's own, and so would allow what the file does not.
        if writes {
            place.allows(Access::WRITE_OK)?;
        } else if stat.st_uid != self.state.identity.user.outside {
            return Err(Errno::PERM);
        }
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let (dir, spare) = (&place.dir, format!(".pinfold-{:016x}", u64::from_ne_bytes(random)));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let copy = File::from(rustix::fs::openat(dir, &spare, flags, Mode::RUSR | Mode::WUSR)?);
        let placed = fill(&copy, &file, &stat, keeps_content)
            .and_then(|()| rustix::fs::renameat(dir, &spare, dir, &place.name));
        if placed.is_err() {
            rustix::fs::unlinkat(dir, &spare, AtFlags::empty())?;
        }
        placed?;
        let pinned =
            rustix::fs::open(path_to(&copy), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok((pinned, rustix::fs::fstat(&copy)?))
    }
}

fn fill(copy: &File, original: &OwnedFd, stat: &Stat, with_content: bool) -> Result<()> {
    let source = path_to(original);
    if with_content {
        File::open(&source)
            .and_then(|original| copy_with_holes(&original, copy))
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    }
    // As with `cp -a`, the group and the attributes are kept where the user may set them.
    let _ = rustix::fs::fchown(copy, None, Some(Gid::from_raw(stat.st_gid)));
    let (mut keys, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = rustix::fs::listxattr(&source, &mut keys[..]).unwrap_or(0);
    for key in keys[..length].split(|byte| *byte == 0).filter(|key| !key.is_empty()) {
        let _ = rustix::fs::getxattr(&source, key, &mut value[..]).and_then(|length| {
            rustix::fs::fsetxattr(copy, key, &value[..length], rustix::fs::XattrFlags::empty())
        });
    }
    rustix::fs::fchmod(copy, Mode::from_raw_mode(stat.st_mode & 0o1777))?;
    let times = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    rustix::fs::futimens(copy, &times)
}

/// A sparse file's zeros could fill the disk, and keep the broker at work after the task has gone.
fn copy_with_holes(mut from: &File, mut to: &File) -> io::Result<()> {
    let (length, mut end) = (from.metadata()?.len(), 0);
    while end < length {
        let start = match rustix::fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start)).and(to.seek(io::SeekFrom::Start(start)))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    to.set_len(length)
}
