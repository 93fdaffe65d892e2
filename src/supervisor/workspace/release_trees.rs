//! Directories such as `app-1.0` that the task has made, to pack a project or unpack one.
//!
//! Each is known by its identity as well as its path, so one that someone else puts there is no tree.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::rules;
use crate::admit::policy::{NameRules, builtin_names};
use crate::file_id::FileId;
use crate::paths::Within;
use crate::pattern;
use crate::profiles::git::Repository;
use crate::sandbox::Layout;
use crate::sandbox::broker::Change;

/// Beyond this many, the earlier ones become ordinary directories.
const MAX_MADE: usize = 1 << 16;
/// Each lengthens every decision. One that gives way is opened again when it is needed.
const MAX_OPEN: usize = 64;

#[derive(Default)]
pub struct ReleaseTrees {
    made: HashMap<PathBuf, FileId>,
    /// Those in which the built-in protections are lifted.
    open: VecDeque<PathBuf>,
    /// The task's copies of tracked files that have the name of a secret. `None` while absent.
    copies: HashMap<PathBuf, Option<FileId>>,
}

impl ReleaseTrees {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.copies.is_empty()
    }

    pub fn lift(&self, names: &mut NameRules) {
        self.open.iter().for_each(|tree| names.unprotect(tree));
        names.show(self.copies.keys().cloned());
    }

    pub fn is_copy(&self, path: &Path) -> bool {
        self.copies.get(path).is_some_and(|id| id.is_some() && *id == FileId::of(path))
    }

    /// Takes note of a change that has been made.
    pub fn follow(&mut self, change: &Change) {
        if let Change::Create { at, kind: FileType::Directory } = *change
            && builtin_names::is_release_tree(&pattern::names(at.path))
            && let Ok((id, _)) = FileId::with_owner(at.dir, at.name)
        {
            if self.made.len() == MAX_MADE {
                self.made.clear();
            }
            self.made.insert(at.path.to_owned(), id);
        }
        for (path, id) in &mut self.copies {
            if path.is_within(rules::target(change).path) {
                *id = FileId::of(path);
            }
        }
    }

    /// Forgets what the change touches and is no longer the task's. Returns whether there was any.
    pub fn forget_replaced(&mut self, change: &Change) -> bool {
        let count = self.open.len() + self.copies.len();
        for at in [rules::source(change), Some(rules::target(change))].into_iter().flatten() {
            let is_apart = |path: &Path| !path.is_within(at.path) && !at.path.is_within(path);
            self.open.retain(|tree| is_apart(tree) || is_made(&self.made, tree));
            self.copies.retain(|path, id| is_apart(path) || *id == FileId::of(path));
        }
        count != self.open.len() + self.copies.len()
    }

    /// Returns whether a tree has lifted one more rule for the `refused` path.
    pub fn open_for(&mut self, refused: &Path, layout: &Layout) -> bool {
        let above = refused.ancestors().skip(1).filter(|dir| dir.is_within(&layout.workspace));
        let Some(tree) = above.filter(|dir| is_made(&self.made, dir)).last() else { return false };
        if self.open.iter().any(|open| open == tree) {
            let inside = refused.strip_prefix(tree).unwrap_or(refused);
            return layout.rules.names().shows(&tree.with_file_name(inside))
                && FileId::of(refused).is_none()
                && self.copies.insert(refused.to_owned(), None).is_none();
        }
        // The task could have put its own in the place of one that the user works in.
        if may_be_tracked(tree, layout) {
            self.made.remove(tree);
            return false;
        }
        self.open.truncate(MAX_OPEN - 1);
        self.open.push_front(tree.to_owned());
        true
    }
}

fn is_made(made: &HashMap<PathBuf, FileId>, dir: &Path) -> bool {
    made.get(dir).is_some_and(|id| FileId::of(dir) == Some(*id))
}

fn may_be_tracked(dir: &Path, layout: &Layout) -> bool {
    let mut above = dir.ancestors().skip(1).take_while(|top| *top != layout.workspace);
    let nested =
        |top| Repository::at(top).map_or(true, |it| it.is_some_and(|it| may_track(&it, dir)));
    above.any(nested) || layout.git.as_ref().is_some_and(|git| may_track(&git.repository, dir))
}

fn may_track(repository: &Repository, dir: &Path) -> bool {
    let Ok(dir) = dir.strip_prefix(&repository.top) else { return false };
    let mut tracks = false;
    match repository.index() {
        Ok(index) => index.visit(|it| tracks |= it.path().starts_with(dir)).is_none() || tracks,
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}
