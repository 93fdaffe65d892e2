//! Enforces a layout with no mounts. The task runs on the host's own tree under Landlock, and what
//! would have been private lives in a temporary directory.
//!
//! Landlock cannot take a right away beneath a directory that has it. So a directory that holds a
//! restricted path, or may get a secret, is split: it gets no such right, and each of its other
//! entries gets its own.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;

use super::split_dirs::{Listed, SplitDirs};
use super::{HostTmp, PrivateDirs};
use crate::admit::policy::{Access, AccessKind};
use crate::disk::{self, Dir, DirEntry, open_without_links};
use crate::host::Host;
use crate::profiles::{Error, MountKind, Right};
use crate::sandbox::Layout;
use crate::sandbox::broker::Readable;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::layout::{etc, is_host_tree, is_writable_tree};
use crate::sandbox::ruleset::LandlockRuleset;

struct Splitter<'a> {
    layout: &'a Layout,
    ruleset: &'a LandlockRuleset,
    split_for_read: BTreeSet<PathBuf>,
    split_for_write: BTreeSet<PathBuf>,
    brokered: bool,
    listed: Listed,
}

/// What the rules leave to the broker, since they miss whatever is made later in a directory that
/// has no rule itself.
#[derive(Default)]
pub struct Gaps {
    pub split: SplitDirs,
    pub host_tmps: Vec<Arc<HostTmp>>,
}

/// Fills the task's home and adds its rules.
pub fn apply(
    host: &Host,
    layout: &Layout,
    ruleset: &LandlockRuleset,
    private: &PrivateDirs,
) -> Result<Gaps, Error> {
    super::make_missing(layout)?;
    let brokered = private.layers.has(Layer::Broker);
    let mut splitter = Splitter::new(layout, ruleset, brokered);
    for mount in &layout.mounts {
        let granted = match &mount.kind {
            MountKind::Host { source, .. } if brokered && layout.is_brokered(mount) => {
                Some((source, Right::Read))
            }
            MountKind::Host { source, right } => Some((source, *right)),
            MountKind::Readable => Some((&mount.path, Right::Read)),
            // The host's own, for a process that the broker cannot serve.
            MountKind::File(_)
                if !layout.withholds(mount) && layout.tree(mount.within).is_some() =>
            {
                Some((&mount.path, Right::Read))
            }
            MountKind::Private => Some((&mount.path, Right::Write)),
            _ => None,
        };
        if let Some((path, right)) = granted {
            let is_split = is_host_tree(mount) || mount.kind == MountKind::Readable;
            splitter.allow(path, right, is_split).map_err(Error::at(path))?;
        }
        if let Some(holder) = mount.within.map(|index| &layout.mounts[index])
            && holder.kind == MountKind::Private
        {
            let home = Dir::open(&holder.path).map_err(Error::at(&holder.path))?;
            let inside = mount.path.strip_prefix(&holder.path).unwrap_or(&mount.path);
            populate(home.filled_for(layout.identity), inside, &mount.kind, ruleset)
                .map_err(Error::at(&mount.path))?;
        }
    }
    Dir::open(private.own())
        .and_then(|own| free_later(own, ruleset))
        .map_err(Error::at(private.own()))?;
    let (mut gaps, of_own) = (Gaps::default(), Error::at(private.own()));
    if brokered {
        let (mut split, fixtures) = (splitter.split_for_read, private.fixtures().map_err(of_own)?);
        split.retain(|dir| !dir.starts_with(fixtures));
        let spares = private.spares().map_err(of_own)?;
        gaps.split = SplitDirs::new(host, layout, split, splitter.listed, spares, ruleset)
            .map_err(Error::at(&layout.workspace))?;
    }
    for tmp in private.host_tmps().map_err(of_own)? {
        if layout.rules.nearest(&tmp.top).is_none_or(|rule| rule.access == Access::Read) {
            if !private.is_alone {
                tmp.spares.add_rules(ruleset).map_err(Error::at(&tmp.top))?;
            }
            tmp.add_rules(ruleset).map_err(Error::at(&tmp.top))?;
            gaps.host_tmps.push(Arc::clone(tmp));
        }
    }
    Ok(gaps)
}

/// Adds the rules that [`apply`] leaves out, for the entries of /etc that root's task may read.
pub fn allow_etc(layout: &Layout, ruleset: &LandlockRuleset, layers: Layers) -> Result<(), Error> {
    if layout.etc.is_empty() {
        return Ok(());
    }
    let dir = Path::new(etc::DIR);
    let allow = || {
        let handle = open_without_links(CWD, dir, OFlags::PATH)?;
        let mut splitter = Splitter::new(layout, ruleset, layers.has(Layer::Broker));
        splitter.allow_entries(&handle, dir, &layout.etc, Right::Read)
    };
    allow().map_err(Error::at(dir))
}

impl<'a> Splitter<'a> {
    fn new(layout: &'a Layout, ruleset: &'a LandlockRuleset, brokered: bool) -> Self {
        let mut split_for_read = layout.dirs_above(|mount| layout.withholds(mount));
        if brokered || split_for_read.contains(&layout.workspace) {
            split_for_read.extend(layout.dirs_at_risk());
        }
        let mut split_for_write = layout.dirs_above(|mount| !is_writable_tree(mount));
        if !brokered {
            split_for_write.extend(layout.dirs_at_risk());
        }
        Self {
            layout,
            ruleset,
            split_for_read,
            split_for_write,
            brokered,
            listed: Listed::default(),
        }
    }

    /// Grants `right` on `path`, and beneath it wherever the rules do.
    fn allow(&mut self, path: &Path, right: Right, may_split: bool) -> io::Result<()> {
        let top = open_without_links(CWD, path, OFlags::PATH)?;
        if !may_split || !matches!(right, Right::Read | Right::Write) {
            return Ok(self.ruleset.allow(top.as_fd(), right)?);
        }
        if self.split_for_read.contains(path) {
            self.ruleset.allow(top.as_fd(), Right::List)?;
        }
        self.allow_or_split(&top, path, Right::Read)?;
        if right == Right::Write { self.allow_or_split(&top, path, Right::Write) } else { Ok(()) }
    }

    fn allow_or_split(&mut self, handle: &OwnedFd, path: &Path, right: Right) -> io::Result<()> {
        if !self.split_for_read.contains(path)
            && (right == Right::Read || !self.split_for_write.contains(path))
        {
            let found = rustix::fs::fstat(handle)?;
            self.listed.ruled.insert((found.st_dev, found.st_ino));
            let is_dir = FileType::from_raw_mode(found.st_mode).is_dir();
            return Ok(self.ruleset.allow_known(handle.as_fd(), right, is_dir)?);
        }
        let entries = match Dir::reopen(handle).and_then(|dir| dir.entries()) {
            // What cannot be listed gets no rule, which is only stricter.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::NotADirectory
                ) =>
            {
                return Ok(());
            }
            entries => entries?,
        };
        self.allow_entries(handle, path, &entries, right)
    }

    fn allow_entries(
        &mut self,
        handle: &OwnedFd,
        path: &Path,
        entries: &[DirEntry],
        right: Right,
    ) -> io::Result<()> {
        for entry in entries.iter().filter(|entry| entry.kind != FileType::Symlink) {
            let child = path.join(&entry.name);
            if entry.kind.is_file() {
                self.listed.files.insert(child.clone());
            }
            if !self.is_open(&child, entry.kind, right) {
                continue;
            }
            match open_without_links(handle, Path::new(&entry.name), OFlags::PATH) {
                Ok(handle) => self.allow_or_split(&handle, &child, right)?,
                Err(Errno::NOENT | Errno::ACCESS) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn is_open(&self, path: &Path, kind: FileType, right: Right) -> bool {
        let is_readable = match self.layout.readable(path, kind) {
            _ if !self.brokered && self.layout.git_copies().iter().any(|it| it == path) => true,
            Readable::Real => true,
            // With no broker to hand out the copy, a file that has no credential is read as it is.
            Readable::Copy(copy) => {
                !self.brokered && disk::read(path, copy.len() as u64).is_ok_and(|real| real == copy)
            }
            _ => false,
        };
        is_readable && (right == Right::Read || self.layout.rules.allows(path, AccessKind::Write))
    }
}

/// A rule holds its inode until the kernel frees the task's domain, in the background. The end of a run
/// then need not wait for a removed directory's block, which takes long on a disk that discards them.
fn free_later(dir: Dir, ruleset: &LandlockRuleset) -> io::Result<Dir> {
    Ok(ruleset.allow_known(dir.as_fd(), Right::List, true).map(|()| dir)?)
}

/// A link stands in for each mount.
fn populate(home: Dir, path: &Path, item: &MountKind, ruleset: &LandlockRuleset) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let make = |parent: Dir, name: &OsStr| free_later(parent.make(name)?, ruleset);
    let names = parent.components().filter(|step| matches!(step, Component::Normal(_)));
    let parent = names.map(Component::as_os_str).try_fold(home, make)?;
    match item {
        MountKind::File(content) => parent.create(name)?.write_all(content),
        MountKind::Link(target) | MountKind::Host { source: target, .. } => {
            parent.link(name, target)
        }
        MountKind::Dir | MountKind::Roots => make(parent, name).map(drop),
        _ => Ok(()),
    }
}
