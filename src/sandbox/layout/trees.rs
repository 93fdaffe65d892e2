//! The host's trees in a layout, and what a task gets of each file in them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Layout, system};
use crate::admit::policy::{BuiltIn, Origin, Priority};
use crate::paths::Within;
use crate::profiles::{Cleaned, Cleaner, Mount, MountKind, Right, roots};
use crate::sandbox::broker::Readable;

impl Layout {
    /// The trees that a grant lets the task change, the workspace and its git directory. Pinfold's
    /// caches are not among them.
    pub fn granted_trees(&self) -> Vec<PathBuf> {
        let writable = self.mounts.iter().filter(|mount| is_writable_tree(mount));
        let workspace = Some(&self.workspace).filter(|path| self.shows_host_file(path));
        let mut trees: Vec<_> = writable.map(|it| &it.path).chain(workspace).cloned().collect();
        if let Some(common) = self.git.as_ref().map(|git| &git.repository.common)
            && self.shows_host_file(common)
            && !trees.iter().any(|tree| common.is_within(tree))
        {
            trees.push(common.clone());
        }
        trees
    }

    /// The outermost tree around the mount at `index` that has the host's files at their own paths.
    pub fn top_above(&self, index: usize) -> Option<&Mount> {
        let holders =
            std::iter::successors(self.mounts[index].within, |at| self.mounts[*at].within);
        let of_host = holders.map(|at| &self.mounts[at]).take_while(|holder| {
            is_host_tree(holder)
                || matches!(
                    holder.kind,
                    MountKind::Protected | MountKind::Hidden | MountKind::Readable
                )
        });
        of_host.filter(|holder| is_host_tree(holder)).last()
    }

    /// The directories on the way from a tree's top to each mount that `is_chosen`. Their entries
    /// must be dealt with one by one.
    pub fn dirs_above(&self, is_chosen: impl Fn(&Mount) -> bool) -> BTreeSet<PathBuf> {
        let mut dirs = BTreeSet::new();
        for (index, mount) in self.mounts.iter().enumerate().filter(|(_, mount)| is_chosen(mount)) {
            if let Some(top) = self.top_above(index) {
                let above =
                    mount.path.ancestors().skip(1).take_while(|dir| dir.is_within(&top.path));
                dirs.extend(above.map(Path::to_owned));
            }
        }
        dirs
    }

    /// The directories at risk, and those on the way to them.
    pub fn dirs_at_risk(&self) -> impl Iterator<Item = PathBuf> {
        let of_git = self.git_copies().iter().filter_map(|file| file.parent());
        let dirs = self.at_risk.iter().map(PathBuf::as_path).chain(of_git);
        let above = dirs.flat_map(|dir| dir.ancestors().take_while(|at| self.shows_host_file(at)));
        above.map(Path::to_owned)
    }

    /// Whether the task may not see the host's own file at the path of `mount`.
    pub fn withholds(&self, mount: &Mount) -> bool {
        let is_in_hidden =
            || mount.within.is_some_and(|at| self.mounts[at].kind == MountKind::Hidden);
        match mount.kind {
            MountKind::Hidden => true,
            // These take the place of a file that has no secret, so a plain mount will do.
            MountKind::File(_) => ![system::ORIGIN, roots::ORIGIN].contains(&mount.origin),
            _ => is_in_hidden(),
        }
    }

    /// What the task gets now of the file `path`, which is in one of the host's trees.
    pub fn readable(&self, path: &Path, kind: FileType) -> Readable {
        if self.rules.hides(path) || self.is_pending_config(path) {
            return Readable::Absent;
        } else if kind != FileType::RegularFile {
            return Readable::Real;
        } else if let Some(copy) = self.git_copy(path) {
            return Readable::Copy(copy);
        }
        // A credential may be added in place, so even a clean file is shown as a copy.
        let copy = match self.cleaner(path).map(|cleaner| cleaner.clean(path)) {
            Some(Cleaned::Same(text) | Cleaned::Copy(text)) => text.into_bytes(),
            Some(Cleaned::Hidden(_)) => return Readable::Absent,
            None => match self.covering(path).map(|index| &self.mounts[index]) {
                Some(mount @ Mount { kind: MountKind::File(content), .. })
                    if self.withholds(mount) =>
                {
                    content.clone()
                }
                _ => return Readable::Real,
            },
        };
        Readable::Copy(copy)
    }

    /// The cleaned text of a settings file that lies outside the workspace and the task's own home.
    pub fn copy_outside(&self, path: &Path) -> Option<&[u8]> {
        let mount = &self.mounts[self.covering(path)?];
        let MountKind::File(content) = &mount.kind else { return None };
        let is_private = mount.within.is_some_and(|at| self.mounts[at].kind == MountKind::Private);
        let covers_hosts = mount.path == path && !is_private;
        (covers_hosts && !path.is_within(&self.workspace)).then_some(content)
    }

    fn cleaner(&self, path: &Path) -> Option<Cleaner> {
        if let Some((_, cleaner)) = self.cleaned.iter().find(|(cleaned, _)| cleaned == path) {
            return Some(*cleaner);
        }
        let cleaner = Cleaner::for_name(path.file_name()?.as_bytes())?;
        let is_granted = self.rules.at(path).iter().any(|rule| {
            rule.origin == Origin::Flag
                || rule.access.grants() && rule.priority == Priority::Consent
        });
        (path.is_within(&self.workspace) && !self.at_risk.is_empty() && !is_granted)
            .then_some(cleaner)
    }
}

/// Whether `mount` has the host's files at their own paths.
pub fn is_host_tree(mount: &Mount) -> bool {
    matches!(&mount.kind, MountKind::Host { source, right: Right::List | Right::Read | Right::Write } if *source == mount.path)
}

pub fn is_writable_tree(mount: &Mount) -> bool {
    is_host_tree(mount)
        && matches!(mount.kind, MountKind::Host { right: Right::Write, .. })
        && mount.origin != Origin::BuiltIn(BuiltIn::Caches)
}
