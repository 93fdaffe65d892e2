//! The workspace's own caches, from which an installer may link files into an output directory.
//!
//! Such a file can be changed through its name in the cache. So a task that may not change every
//! output directory changes the cache through the broker, which copies a linked file first.

use std::path::{Path, PathBuf};

use super::{Layout, is_writable_tree};
use crate::admit::policy::{AccessKind, BuiltIn, Origin, builtin_names};
use crate::paths::Within;
use crate::pattern;
use crate::profiles::{Mount, MountKind, Right};

#[derive(Clone, Debug)]
pub struct Cache {
    /// Where the task sees it.
    pub top: PathBuf,
    pub on_host: PathBuf,
    pub is_guarded: bool,
}

fn source(mount: &Mount) -> Option<&PathBuf> {
    match &mount.kind {
        MountKind::Host { source, right: Right::Write }
            if mount.origin == Origin::BuiltIn(BuiltIn::Caches) =>
        {
            Some(source)
        }
        _ => None,
    }
}

impl Layout {
    pub(super) fn find_caches(&self) -> Vec<Cache> {
        let is_open = |name: &&str| {
            let dir = self.workspace.join(name);
            self.rules.allows(&dir, AccessKind::Write) && !self.rules.restricts_beneath(&dir)
        };
        let cache = |mount: &Mount| {
            let on_host = source(mount)?.clone();
            let top = if self.fresh_root { &mount.path } else { &on_host }.clone();
            let is_guarded = !builtin_names::output_dirs().iter().all(is_open);
            Some(Cache { top, on_host, is_guarded })
        };
        self.mounts.iter().filter_map(cache).collect()
    }

    /// Whether the task changes what `mount` holds only through the broker, if there is one.
    pub fn is_brokered(&self, mount: &Mount) -> bool {
        let is_guarded = |source: &PathBuf| {
            self.caches.iter().any(|cache| cache.is_guarded && cache.on_host == *source)
        };
        is_writable_tree(mount) || source(mount).is_some_and(is_guarded)
    }

    pub fn is_in_guarded_cache(&self, path: &Path) -> bool {
        self.caches.iter().any(|cache| cache.is_guarded && path.is_within(&cache.top))
    }

    /// Only the output directories at the root count, since only those decide what is guarded.
    pub fn may_link_from_cache(&self, to: &Path) -> bool {
        let names = to.inside(&self.workspace).map(pattern::names);
        matches!(names.as_deref(), Some([top, _, ..]) if builtin_names::is_output(top))
    }
}
