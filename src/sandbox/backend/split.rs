//! Landlock cannot take a right away beneath a directory that has it. So a directory that holds a
//! restricted path gets no such right, and each of its other entries gets its own.

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;

use crate::disk::{Dir, open_without_links};
use crate::profiles::MountKind;
use crate::profiles::Right;
use crate::sandbox::Layout;
use crate::sandbox::ruleset::LandlockRuleset;

/// The paths that must be left out of a right.
#[derive(Default)]
pub struct Exclusions {
    unreadable: BTreeSet<PathBuf>,
    unwritable: BTreeSet<PathBuf>,
}

impl Exclusions {
    pub fn of(layout: &Layout, carving: bool) -> Self {
        let kept = |path: &Path| carving || !path.starts_with(&layout.workspace);
        let mut exclusions = Self::default();
        for mount in layout.mounts.iter().filter(|mount| kept(&mount.path)) {
            let (unreadable, unwritable) = match &mount.kind {
                _ if layout.tree(mount.within).is_none() => continue,
                // A file that cannot be covered by its cleaned copy is hidden.
                MountKind::Hidden | MountKind::File(_) => (true, true),
                MountKind::Protected => (false, true),
                MountKind::Host { source, right, .. } => {
                    (false, *right != Right::Write || *source != mount.path)
                }
                _ => continue,
            };
            exclusions.unreadable.extend(unreadable.then(|| mount.path.clone()));
            exclusions.unwritable.extend(unwritable.then(|| mount.path.clone()));
        }
        // The directories among the pins are carved already, for what they lead to.
        let pins = layout.pins.values().flatten().filter(|pin| kept(pin));
        let ends = pins.filter(|pin| layout.pins.values().all(|others| !holds_any(others, pin)));
        let ends: Vec<_> =
            ends.filter(|pin| !holds_any(&exclusions.unwritable, pin)).cloned().collect();
        exclusions.unwritable.extend(ends);
        exclusions
    }

    pub fn unwritable(&self) -> impl Iterator<Item = &Path> {
        self.unwritable.iter().map(PathBuf::as_path)
    }

    /// Whether nothing can be made or removed directly in `dir`.
    pub fn freezes(&self, dir: &Path) -> bool {
        holds_any(&self.unwritable, dir)
    }

    /// Grants `right` on `path`, and beneath it wherever there is no hole.
    pub fn allow(&self, rules: &LandlockRuleset, path: &Path, right: Right) -> io::Result<()> {
        let top = open_without_links(CWD, path, OFlags::PATH)?;
        if !matches!(right, Right::Read | Right::Write) || !holds_any(&self.unwritable, path) {
            return Ok(rules.allow(top.as_fd(), right)?);
        }
        rules.allow(top.as_fd(), Right::List)?;
        around(rules, &top, path, Right::Read, &self.unreadable)?;
        if right == Right::Write {
            around(rules, &top, path, Right::Write, &self.unwritable)?;
        }
        Ok(())
    }
}

fn holds_any(paths: &BTreeSet<PathBuf>, dir: &Path) -> bool {
    paths
        .range::<Path, _>((Excluded(dir), Unbounded))
        .next()
        .is_some_and(|next| next.starts_with(dir))
}

fn around(
    rules: &LandlockRuleset,
    handle: &OwnedFd,
    path: &Path,
    right: Right,
    exclusions: &BTreeSet<PathBuf>,
) -> io::Result<()> {
    if !holds_any(exclusions, path) {
        return Ok(rules.allow(handle.as_fd(), right)?);
    }
    let entries = match Dir::reopen(handle).and_then(|dir| dir.entries()) {
        // What cannot be listed gets no rule, which is only stricter.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(());
        }
        entries => entries?,
    };
    for entry in entries.iter().filter(|entry| entry.kind != FileType::Symlink) {
        let child = path.join(&entry.name);
        match open_without_links(handle, Path::new(&entry.name), OFlags::PATH) {
            Ok(_) if exclusions.contains(&child) => {}
            Ok(handle) => around(rules, &handle, &child, right, exclusions)?,
            Err(Errno::NOENT | Errno::ACCESS) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
