//! Says what a layout lets a task do with one path, and why. It reads the disk only to follow links.

use std::io;
use std::path::{Path, PathBuf};

use super::{Layout, etc};
use crate::admit::policy::{AccessKind, Origin, PathStatus};
use crate::profiles::{Mount, MountKind, Right};
use crate::resolve::{Found, walk_by};

#[derive(Clone, Debug)]
pub struct PathCheck<'a> {
    /// Where the path leads in the sandbox.
    pub path: PathBuf,
    pub status: PathStatus,
    /// The path of the rule or mount that decides, and the line to change.
    pub by: Option<(&'a Path, &'a Origin)>,
}

impl Layout {
    /// Checks the absolute `path`, following links as the sandbox would.
    pub fn check(&self, path: &Path, kind: AccessKind) -> PathCheck<'_> {
        self.check_resolved(self.follow(path), kind)
    }

    /// As [`Layout::check`], for a call that acts on a final link itself, as `unlink` does.
    pub fn check_name(&self, path: &Path, kind: AccessKind) -> PathCheck<'_> {
        match path.parent().zip(path.file_name()) {
            Some((dir, name)) => self.check_resolved(self.follow(dir).join(name), kind),
            None => self.check(path, kind),
        }
    }

    /// As [`Layout::check`] for a path that holds no link on the host, but allowed only where the
    /// task would get the host's very file: not in its own /proc, a cache, or a cleaned copy.
    pub fn check_on_host(&self, path: &Path, kind: AccessKind) -> PathCheck<'_> {
        let mut checked = self.check(path, kind);
        if checked.status == PathStatus::Allowed && !self.shows_host_file(path) {
            checked.status = PathStatus::Private;
        }
        checked
    }

    /// What a grant must name for the task to find something at `path`, which may be in its home.
    pub fn to_grant(&self, path: &Path) -> PathBuf {
        let [own, callers] = &self.homes;
        let meant = path.strip_prefix(own).ok().map(|rest| callers.iter().chain(rest).collect());
        meant.filter(|it: &PathBuf| !it.starts_with(&self.workspace)).unwrap_or_else(|| path.into())
    }

    /// Whether the sandbox has the host's own file at `path`.
    pub fn shows_host_file(&self, path: &Path) -> bool {
        self.tree(self.covering(path)).is_some_and(|(tree, right)| {
            matches!(right, Right::Read | Right::Write)
                && self.source(tree, path).is_some_and(|at| at == path)
        })
    }

    /// The first thing beneath `dir` that exists on the host and that the task could not read.
    pub fn withheld_beneath(&self, dir: &Path) -> Option<&Mount> {
        self.beneath(dir).find(|mount| {
            matches!(mount.kind, MountKind::Hidden | MountKind::File(_))
                && mount.path.symlink_metadata().is_ok()
        })
    }

    /// Whether `path` is a directory that the sandbox has only as the way to something beneath it.
    pub fn leads_through(&self, path: &Path) -> bool {
        self.beneath(path).next().is_some()
    }

    fn beneath(&self, dir: &Path) -> impl Iterator<Item = &Mount> {
        let rest = &self.mounts[self.mounts.partition_point(|mount| mount.path.as_path() <= dir)..];
        rest[..rest.partition_point(|mount| mount.path.starts_with(dir))].iter()
    }

    fn follow(&self, path: &Path) -> PathBuf {
        let look = |path: &Path| {
            Ok(match self.link_at(path) {
                Ok(_) => Found::Link,
                Err(_) if self.fresh_root && self.is_shut(path) => Found::Closed,
                Err(_) => Found::Dir,
            })
        };
        let walk = walk_by(Path::new("/"), path, look, |path| self.link_at(path));
        walk.map_or_else(|_| path.to_owned(), |walk| walk.path)
    }

    /// Whether the task cannot enter `dir`, and so cannot leave it by `..` either.
    fn is_shut(&self, dir: &Path) -> bool {
        let status = self.check_resolved(dir.to_owned(), AccessKind::Read).status;
        matches!(status, PathStatus::Hidden | PathStatus::Outside) && !self.leads_through(dir)
    }

    fn link_at(&self, path: &Path) -> io::Result<PathBuf> {
        let covering = self.covering(path);
        match covering.map(|index| &self.mounts[index]) {
            Some(Mount { path: at, kind: MountKind::Link(target), .. }) if at == path => {
                Ok(target.clone())
            }
            // Read here, they would lead to the supervisor's own files.
            _ if path.starts_with("/proc") => Err(io::ErrorKind::NotFound.into()),
            // Landlock lets a task follow any link of the host's.
            None if !self.fresh_root => path.read_link(),
            _ => {
                let source = self.tree(covering).and_then(|(tree, _)| self.source(tree, path));
                source.ok_or(io::ErrorKind::NotFound)?.read_link()
            }
        }
    }

    fn check_resolved(&self, path: PathBuf, kind: AccessKind) -> PathCheck<'_> {
        let Some(mount) = self.covering(&path).map(|index| &self.mounts[index]) else {
            return PathCheck { path, status: PathStatus::Outside, by: None };
        };
        match self.own_status(mount, &path, kind) {
            Some(status) => PathCheck { path, status, by: Some((&mount.path, &mount.origin)) },
            None => {
                let decision = self.rules.decide(&path, kind);
                let by = decision.by.map(|rule| (rule.path.as_path(), &rule.origin));
                PathCheck { path, status: decision.status, by }
            }
        }
    }

    /// The answer in a mount that is not simply the host's files. For those, the rules decide.
    fn own_status(&self, mount: &Mount, path: &Path, kind: AccessKind) -> Option<PathStatus> {
        use PathStatus::{Allowed, Outside, Private, Protected, ReadOnly};
        let read_only = if kind == AccessKind::Write { ReadOnly } else { Allowed };
        Some(match &mount.kind {
            MountKind::Host { right: Right::List, .. } if path.is_dir() || etc::is_listed(path) => {
                read_only
            }
            MountKind::Host { right: Right::List, .. } => Outside,
            MountKind::Host { right: Right::Device | Right::Socket, .. } | MountKind::Terminals => {
                Allowed
            }
            MountKind::Host { source, .. } if *source == mount.path => return None,
            MountKind::Readable | MountKind::Protected | MountKind::Hidden => return None,
            MountKind::Host { right: Right::Write, .. } => Allowed,
            MountKind::Host { .. } | MountKind::Proc => read_only,
            MountKind::Private => Private,
            MountKind::File(_) | MountKind::Roots | MountKind::Link(_) | MountKind::Dir => {
                let holder = mount.within.map(|index| {
                    self.check_resolved(self.mounts[index].path.clone(), AccessKind::Write)
                });
                match holder.map(|holder| holder.status) {
                    Some(Private) => Private,
                    _ if mount.path != path && mount.kind != MountKind::Roots => Outside,
                    _ if kind == AccessKind::Read => Private,
                    Some(Allowed | Protected) => Protected,
                    _ => ReadOnly,
                }
            }
        })
    }
}
