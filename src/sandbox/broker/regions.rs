//! Which part of the task's view a path lies in.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;

use super::Config;
use crate::disk::open_without_links;
use crate::sandbox::backend::HostTmp;
use crate::sandbox::layout::Cache;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The trees are numbered.
    Tree(usize),
    /// A cache that the task writes by itself.
    Cache,
    /// One that is served as a tree is.
    GuardedCache,
    Private,
    Other,
}

pub struct Region {
    pub top: PathBuf,
    pub kind: Kind,
    /// Other brokers may change it too.
    pub is_shared: bool,
    /// A directory of the host at or above `top`, and its path in the view.
    pub base: Option<(Arc<OwnedFd>, PathBuf)>,
    /// It holds only what this run made or can make there.
    only: Option<Arc<HostTmp>>,
}

pub struct Regions {
    regions: Vec<Region>,
    /// The task's root, which none of its processes can change.
    pub root: OnceLock<Arc<OwnedFd>>,
}

impl Kind {
    pub fn is_tree(self) -> bool {
        matches!(self, Self::Tree(_) | Self::GuardedCache)
    }

    pub fn is_cache(self) -> bool {
        matches!(self, Self::Cache | Self::GuardedCache)
    }
}

impl Regions {
    pub fn open(config: &mut Config) -> io::Result<Self> {
        let mut all = Self { regions: Vec::new(), root: OnceLock::new() };
        let open = |path: &Path| open_without_links(CWD, path, OFlags::PATH | OFlags::DIRECTORY);
        for top in config.private.drain(..) {
            all.regions.push(Region {
                top,
                kind: Kind::Private,
                is_shared: false,
                base: None,
                only: None,
            });
        }
        for Cache { top, on_host, is_guarded } in config.caches.drain(..) {
            // Without its directory, links from it fail as they do between file systems.
            let Ok(dir) = open(&on_host) else { continue };
            let kind = if is_guarded { Kind::GuardedCache } else { Kind::Cache };
            let base = Some((Arc::new(dir), top.clone()));
            all.regions.push(Region { top, kind, is_shared: false, base, only: None });
        }
        config.trees.sort();
        for top in config.trees.drain(..) {
            // A descriptor would follow the inner tree when the task renames a directory above it.
            if all.kind(&top).is_tree() {
                continue;
            }
            let base = match (open(&top), top.parent()) {
                (Err(Errno::NOTDIR), Some(parent)) => open(parent).map(|dir| (dir, parent)),
                (dir, _) => dir.map(|dir| (dir, top.as_path())),
            };
            let (dir, path) = base.map_err(|errno| {
                io::Error::new(errno.kind(), format!("cannot open {}: {errno}", top.display()))
            })?;
            all.add_tree(top.clone(), dir, path.to_owned(), true);
        }
        for tmp in config.host_tmps.drain(..) {
            let (top, kind) = (tmp.top.clone(), Kind::Tree(all.regions.len()));
            let base = Some((Arc::new(open(&top)?), top.clone()));
            all.regions.push(Region { top, kind, is_shared: true, base, only: Some(tmp) });
        }
        Ok(all)
    }

    pub fn add_tree(&mut self, top: PathBuf, dir: OwnedFd, path: PathBuf, is_shared: bool) {
        let kind = Kind::Tree(self.regions.len());
        self.regions.push(Region {
            top,
            kind,
            is_shared,
            base: Some((Arc::new(dir), path)),
            only: None,
        });
    }

    /// The innermost that holds `path`, which is spelt with no spare slash or dot.
    pub fn find(&self, whole: &Path) -> Option<&Region> {
        let path = whole.as_os_str().as_encoded_bytes();
        let holds = |region: &&Region| {
            let top = region.top.as_os_str().as_encoded_bytes();
            path.strip_prefix(top)
                .is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || top == b"/")
        };
        let region = self.regions.iter().filter(holds).max_by_key(|it| it.top.as_os_str().len())?;
        let is_ours =
            |tmp: &Arc<HostTmp>| whole == tmp.top || tmp.owns(whole) || tmp.is_free(whole);
        region.only.as_ref().is_none_or(is_ours).then_some(region)
    }

    pub fn kind(&self, path: &Path) -> Kind {
        self.find(path).map_or(Kind::Other, |region| region.kind)
    }

    pub fn is_host_tmp(&self, path: &Path) -> bool {
        self.find(path).is_some_and(|region| region.only.is_some())
    }

    /// Whether `path` is, or is beneath, something that this run made in the host's `/tmp`.
    pub fn owns_in_host_tmp(&self, path: &Path) -> bool {
        self.regions.iter().flat_map(|region| &region.only).any(|tmp| tmp.owns(path))
    }

    pub fn trees(&self) -> impl Iterator<Item = &Path> {
        self.regions.iter().filter(|region| region.kind.is_tree()).map(|tree| tree.top.as_path())
    }
}
