//! A look at the top of the workspace, at a cost that does not grow with its depth.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::git;
use crate::admit::policy::output_dirs;
use crate::disk::{Dir, DirEntry};
use crate::glob::matches_any;
use crate::profiles::Error;

/// How many directories below the root are listed, and how far each.
const LISTINGS: usize = 4;
const ENTRIES: usize = 64;
/// How many directories are asked whether they hold a `.git`.
const LOOKS: usize = 48;

pub struct WorkspaceScan {
    /// Every entry of the root.
    pub root: Vec<DirEntry>,
    /// Entries of the few directories that were listed.
    below: Vec<DirEntry>,
    /// Directories that hold a `.git`, relative to the workspace.
    pub repositories: Vec<PathBuf>,
}

impl WorkspaceScan {
    pub fn of(workspace: &Path) -> Result<Self, Error> {
        let failed = Error::at(workspace);
        let top = Dir::open(workspace).map_err(failed)?;
        let root = top.entries().map_err(failed)?;
        let mut pending = VecDeque::from(subdirs(Path::new(""), &root));
        let (mut below, mut repositories) = (Vec::new(), Vec::new());
        for looked in 0..LOOKS {
            let Some(dir) = pending.pop_front() else { break };
            if top.stat(dir.join(".git")).is_ok() {
                repositories.push(dir);
            } else if looked - repositories.len() < LISTINGS {
                let listed = top.child(&dir).and_then(|open| open.list(ENTRIES));
                let listed = listed.unwrap_or_default();
                pending.extend(subdirs(&dir, &listed));
                below.extend(listed);
            }
        }
        Ok(Self { root, below, repositories })
    }

    pub fn has(&self, name: impl AsRef<OsStr>) -> bool {
        self.root.iter().any(|entry| entry.name == name.as_ref())
    }

    /// Whether any entry that was seen matches one of `patterns`.
    pub fn saw(&self, patterns: &[&str]) -> bool {
        self.root.iter().chain(&self.below).any(|e| matches_any(patterns, e.name.as_bytes()))
    }
}

/// In a fixed order. Clones inside output directories are left alone, so that those can be removed.
fn subdirs(parent: &Path, entries: &[DirEntry]) -> Vec<PathBuf> {
    let dirs = entries.iter().filter(|entry| entry.kind == FileType::Directory);
    let mut names: Vec<_> = dirs.map(|entry| entry.name.as_os_str()).collect();
    names.retain(|name| *name != ".git" && !output_dirs().iter().any(|output| name == output));
    names.sort_by_cached_key(|name| {
        (!git::often_holds_repositories(name), name.as_bytes().starts_with(b"."), *name)
    });
    names.into_iter().take(LOOKS).map(|name| parent.join(name)).collect()
}
