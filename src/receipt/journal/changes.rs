//! What a run made, changed and removed.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::tree::{Id, Tree};

/// The most paths that a receipt names.
pub const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Changes {
    pub made: usize,
    pub changed: usize,
    pub removed: usize,
    pub renamed: usize,
    /// Output directories, each counted once.
    pub outputs: usize,
    /// Whether git's refs, HEAD or index changed. They are in no count.
    pub git: bool,
    /// In the order of their paths. A receipt has the first hundred.
    pub paths: Vec<Changed>,
    /// What was moved to a private directory, which went with the sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changed {
    /// From the workspace. A directory's ends in a slash.
    pub path: String,
    pub how: How,
    /// Where it was, if it was renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Only from `pinfold changes --diff`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum How {
    Removed,
    Renamed,
    Made,
    Changed,
    Output,
    Git,
}

pub fn shown(path: &Path, is_dir: bool) -> String {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    format!("{}{}", path.display(), if is_dir { "/" } else { "" })
}

impl Tree {
    /// What became of one node of a folded tree, and its path.
    pub fn change(&self, id: Id) -> Option<(How, PathBuf)> {
        let node = &self[id];
        let how = match (node.attached, node.is_made()) {
            (false, true) => return None,
            _ if node.is_output => How::Output,
            (true, true) => How::Made,
            _ if node.old.is_none() && !node.touched => return None,
            (false, false) => How::Removed,
            _ if node.is_moved() => How::Renamed,
            _ if node.touched => How::Changed,
            _ => return None,
        };
        Some((how, if node.attached { self.path(id) } else { self.old_path(id) }))
    }

    pub fn is_gits(&self, path: &Path) -> bool {
        self.git.as_ref().is_some_and(|git| git.holds(path))
    }

    /// Every change, in order, without git's lock files and directories.
    pub fn changes(&self) -> Vec<(PathBuf, How, Id)> {
        let mut changes = Vec::new();
        for id in self.ids() {
            match self.change(id) {
                Some((how, path)) if !self.is_gits(&path) => changes.push((path, how, id)),
                Some((_, path)) if !self[id].is_dir && !is_lock(&path) => {
                    changes.push((path, How::Git, id))
                }
                _ => {}
            }
        }
        changes.sort_by(|a, b| crate::paths::order(&a.0, &b.0).then(a.1.cmp(&b.1)));
        changes
    }
}

pub fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}

impl Changes {
    pub(super) fn of(tree: &Tree, most: usize) -> Self {
        Self::with_diffs(tree, most, |_, _| None)
    }

    pub(super) fn with_diffs(
        tree: &Tree,
        most: usize,
        mut diff: impl FnMut(Id, &Path) -> Option<String>,
    ) -> Self {
        let mut changes = Self::default();
        for (path, how, id) in tree.changes() {
            match how {
                How::Made => changes.made += 1,
                How::Changed => changes.changed += 1,
                How::Removed => changes.removed += 1,
                How::Renamed => changes.renamed += 1,
                How::Output => changes.outputs += 1,
                How::Git => changes.git = true,
            }
            if changes.paths.len() < most {
                let is_dir = tree[id].is_dir;
                let from = if how == How::Renamed {
                    Some(shown(&tree.old_path(id), is_dir))
                } else {
                    None
                };
                let diff = if how == How::Git { None } else { diff(id, &path) };
                changes.paths.push(Changed { path: shown(&path, is_dir), how, from, diff });
            }
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.made + self.changed + self.removed + self.renamed + self.outputs == 0 && !self.git
    }
}
