//! Judges a path that a program outside the sandbox is about to open on a task's behalf.

use std::io;
use std::path::{Path, PathBuf};

use super::resolve::walk;
use super::{AccessKind, Decision, Item, Layout, Mount, PathStatus, Right};

/// Where the absolute `path` leads on the host, whether or not anything is there. `None` when that
/// depends on which process asks.
pub fn on_host(path: &Path) -> io::Result<Option<PathBuf>> {
    let walk = walk(Path::new("/"), path)?;
    Ok(walk.links.iter().all(|link| !link.path.starts_with("/proc")).then_some(walk.path))
}

impl Layout {
    /// As [`Layout::judge`] for a path from [`on_host`], but allowed only where the task would get
    /// the host's very file: not in its own /proc, a cache, or a copy without credentials.
    pub fn judge_on_host(&self, path: &Path, deed: AccessKind) -> Decision<'_> {
        let mut judged = self.judge(path, deed);
        let is_hosts = self.tree(self.covering(path)).is_some_and(|(tree, right)| {
            matches!(right, Right::Read | Right::Write)
                && self.source(tree, path).is_some_and(|source| source == path)
        });
        if judged.ruling == PathStatus::Allowed && !is_hosts {
            judged.ruling = PathStatus::Private;
        }
        judged
    }

    /// The first thing beneath `dir` that exists on the host and that the task could not read.
    pub fn withheld_beneath(&self, dir: &Path) -> Option<&Mount> {
        let first = self.items.partition_point(|placed| placed.path.as_path() <= dir);
        let mut beneath = self.items[first..].iter().take_while(|it| it.path.starts_with(dir));
        beneath.find(|placed| {
            matches!(placed.item, Item::Hidden { .. } | Item::File(_))
                && placed.path.symlink_metadata().is_ok()
        })
    }
}
