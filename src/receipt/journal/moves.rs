//! Files that a task moves to its private home or /tmp, which end with its sandbox. The rename
//! fails with `EXDEV`, so the journal sees only the removal that follows the copy.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::changes::{How, MAX_LISTED, shown};
use super::files;
use super::tree::Tree;
use crate::sandbox::broker::Entry;

/// Each holds a descriptor.
const MAX_FOLLOWED: usize = 32;

#[derive(Default)]
pub struct Moves {
    paths: Vec<PathBuf>,
    /// The moves of files that would not be kept otherwise: outputs, and the run's own.
    followed: Vec<Followed>,
}

struct Followed {
    path: PathBuf,
    dir: OwnedFd,
    name: OsString,
    /// It was still at its destination when a task ended. Installers such as pip move files there
    /// only to remove them.
    is_stranded: bool,
}

impl Moves {
    pub fn add(&mut self, path: &Path, to: &Entry, is_kept: bool) {
        // `mv` tries each entry of a directory in its turn.
        if self.is_followed(path) || self.paths.iter().any(|named| path.starts_with(named)) {
            return;
        }
        if is_kept && self.paths.len() < MAX_LISTED {
            self.paths.push(path.to_owned());
        } else if self.followed.len() < MAX_FOLLOWED
            && let Ok(dir) = to.dir.try_clone_to_owned()
        {
            let (path, name) = (path.to_owned(), to.name.to_owned());
            self.followed.push(Followed { path, dir, name, is_stranded: false });
        }
    }

    pub fn is_followed(&self, path: &Path) -> bool {
        self.followed.iter().any(|followed| path.starts_with(&followed.path))
    }

    pub fn find_stranded(&mut self) {
        for followed in &mut self.followed {
            followed.is_stranded |= files::stat(followed.dir.as_fd(), &followed.name).is_ok();
        }
    }

    /// Those that did happen, and that an undo of their path brings back.
    pub fn named(&self, tree: &Tree) -> Vec<String> {
        let mut named = Vec::new();
        if !self.paths.is_empty() {
            for (path, how, id) in tree.changes() {
                if how == How::Removed && self.paths.contains(&tree.path(id)) {
                    named.push(shown(&path, tree[id].is_dir));
                }
            }
        }
        for Followed { path, .. } in self.followed.iter().filter(|followed| followed.is_stranded) {
            if let Some((file, _)) = tree.rescued.iter().find(|(file, _)| file.starts_with(path)) {
                named.push(shown(path, file != path));
            }
        }
        named
    }
}
