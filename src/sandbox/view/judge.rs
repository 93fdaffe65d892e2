//! Says what a finished layout lets a task do with one path, and which item decides. It explains
//! and never enforces. It reads the disk only to follow links.

use std::io;
use std::path::{Path, PathBuf};

use super::resolve::{Found, walk_by};
use super::{Item, Layout, Mount, Right};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Read a file, run it, or list a directory.
    Read,
    /// Change, make or remove it.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathStatus {
    Allowed,
    /// The task has something of its own there, such as its home, in place of what the host has.
    Private,
    /// Nothing grants it.
    Outside,
    Hidden,
    /// Read-only inside a writable tree.
    Protected,
    ReadOnly,
}

#[derive(Clone, Debug)]
pub struct Decision<'a> {
    /// Where the path leads in the sandbox.
    pub path: PathBuf,
    pub ruling: PathStatus,
    /// The item that decides. Its origin is the line to change.
    pub by: Option<&'a Mount>,
}

impl Layout {
    /// Judges `deed` on the absolute `path`, following links as the sandbox would.
    pub fn judge(&self, path: &Path, deed: AccessKind) -> Decision<'_> {
        self.rule_on(self.follow(path), deed)
    }

    /// As [`Layout::judge`], for a call that acts on a final link itself, as `unlink` does.
    pub fn judge_name(&self, path: &Path, deed: AccessKind) -> Decision<'_> {
        match path.parent().zip(path.file_name()) {
            Some((dir, name)) => self.rule_on(self.follow(dir).join(name), deed),
            None => self.judge(path, deed),
        }
    }

    /// Whether `path` is a directory that the sandbox has only as the way to something beneath it.
    pub fn leads_through(&self, path: &Path) -> bool {
        let next = self.items.partition_point(|placed| placed.path.as_path() <= path);
        self.items.get(next).is_some_and(|placed| placed.path.starts_with(path))
    }

    fn follow(&self, path: &Path) -> PathBuf {
        let look = |path: &Path| {
            Ok(match self.link_at(path) {
                Ok(_) => Found::Link,
                Err(_) if !self.in_place && self.is_shut(path) => Found::Closed,
                Err(_) => Found::Dir,
            })
        };
        let walk = walk_by(Path::new("/"), path, look, |path| self.link_at(path));
        walk.map_or_else(|_| path.to_owned(), |walk| walk.path)
    }

    /// Whether the task cannot enter `dir`, and so cannot leave it by `..` either.
    fn is_shut(&self, dir: &Path) -> bool {
        let ruling = self.rule_on(dir.to_owned(), AccessKind::Read).ruling;
        matches!(ruling, PathStatus::Hidden | PathStatus::Outside) && !self.leads_through(dir)
    }

    fn link_at(&self, path: &Path) -> io::Result<PathBuf> {
        let covering = self.covering(path);
        match covering.map(|index| &self.items[index]) {
            Some(Mount { path: at, item: Item::Link(target), .. }) if at == path => {
                Ok(target.clone())
            }
            _ => {
                let source = self.tree(covering).and_then(|(tree, _)| self.source(tree, path));
                source.ok_or(io::ErrorKind::NotFound)?.read_link()
            }
        }
    }

    fn rule_on(&self, path: PathBuf, deed: AccessKind) -> Decision<'_> {
        let by = self.covering(&path).map(|index| &self.items[index]);
        let ruling = by.map_or(PathStatus::Outside, |placed| self.ruling(placed, &path, deed));
        Decision { path, ruling, by }
    }

    fn ruling(&self, placed: &Mount, path: &Path, deed: AccessKind) -> PathStatus {
        let holder = placed.within.map(|index| &self.items[index]);
        let unless_written =
            |ruling| if deed == AccessKind::Write { ruling } else { PathStatus::Allowed };
        match placed.item {
            Item::Host { right: Right::Write | Right::Device | Right::Socket, .. }
            | Item::Terminals => PathStatus::Allowed,
            Item::Host { right: Right::List, .. }
                if !path.is_dir() && !super::etc::is_listed(path) =>
            {
                PathStatus::Outside
            }
            Item::Host { .. } | Item::Readable | Item::Proc => unless_written(PathStatus::ReadOnly),
            Item::Protected => unless_written(PathStatus::Protected),
            Item::Hidden { .. } => PathStatus::Hidden,
            Item::Private => PathStatus::Private,
            Item::File(_) | Item::Link(_) | Item::Dir => {
                match holder.map(|holder| self.ruling(holder, path, AccessKind::Write)) {
                    Some(PathStatus::Private) => PathStatus::Private,
                    _ if placed.path != path => PathStatus::Outside,
                    _ if deed == AccessKind::Read => PathStatus::Private,
                    Some(PathStatus::Allowed | PathStatus::Protected) => PathStatus::Protected,
                    _ => PathStatus::ReadOnly,
                }
            }
        }
    }
}
