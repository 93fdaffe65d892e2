//! Where a task finds the directories that Pinfold gives it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store;
use crate::host::Host;
use crate::identity::Identity;

/// The backend makes it, and profiles only ask it for paths.
#[derive(Clone, Debug)]
pub struct TaskDirs {
    /// It has the host's path where that is usable, and starts empty.
    pub home: PathBuf,
    /// Where nothing can be mounted, a directory of the host that is the task's alone.
    on_host: Option<PathBuf>,
}

impl TaskDirs {
    pub fn new(home: PathBuf, on_host: Option<PathBuf>) -> Self {
        Self { home, on_host }
    }

    /// Where the task finds the host's `source`, once that is mounted at `at`.
    pub fn shown_at<'a>(&self, source: &'a Path, at: &'a Path) -> &'a Path {
        if self.on_host.is_some() { source } else { at }
    }

    /// Where the task finds `name`, a link or a directory of links that Pinfold gives it.
    pub fn own(&self, name: &str) -> PathBuf {
        self.on_host
            .as_ref()
            .map_or("/run/pinfold".into(), |dir| dir.join("home/.pinfold"))
            .join(name)
    }

    /// A directory of the host for a socket that no other sandbox may see.
    pub fn sockets(&self, host: &Host) -> PathBuf {
        self.on_host.as_ref().map_or_else(|| host.state.join("channels"), |dir| dir.join("home"))
    }

    /// A place on the host for a store that ends with the task.
    pub(super) fn scratch(&self, host: &Host, name: &str) -> PathBuf {
        self.on_host.as_ref().map_or_else(|| store::scratch_path(host), |dir| dir.join(name))
    }

    /// Whether the task walks the host's own tree as another user than root, who started it.
    pub(super) fn walks_as_another(&self, identity: Identity) -> bool {
        self.on_host.is_some() && identity.switched
    }

    /// Whether the modes on the way let the task into a directory that the caller can enter.
    pub(super) fn can_walk_to(&self, dir: &Path, identity: Identity) -> bool {
        let is_open = |dir: &Path| {
            dir.metadata().is_ok_and(|it| it.uid() == identity.user.outside || it.mode() & 1 != 0)
        };
        !self.walks_as_another(identity) || dir.ancestors().all(is_open)
    }
}
