//! Which paths a journal covers.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::git;
use super::tree::{ROOT, Tree};
use crate::admit::policy::output_dirs;
use crate::paths::Within;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zone {
    Covered(PathBuf),
    /// A directory that is to be listed as an output, and is not yet.
    OutputDir(PathBuf),
    /// Beneath this output directory.
    InOutput(PathBuf),
    /// Of git's, and never put back.
    Skipped,
    /// In another tree that the task may write.
    Elsewhere,
}

impl Zone {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Covered(path) | Self::OutputDir(path) => Some(path),
            _ => None,
        }
    }
}

pub struct Scope {
    pub workspace: PathBuf,
    /// False for an undo, which keeps all that it removes.
    pub has_outputs: bool,
    /// The top of git's working tree.
    pub top: Option<PathBuf>,
    /// The directories that are named like outputs and hold tracked files.
    sources: Option<HashSet<PathBuf>>,
}

pub fn is_output_name(name: &OsStr) -> bool {
    output_dirs().iter().any(|output| name == *output)
}

impl Scope {
    pub fn new(workspace: &Path) -> Self {
        Self { workspace: workspace.to_owned(), has_outputs: true, top: None, sources: None }
    }

    /// As the journal spells it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.inside(&self.workspace).unwrap_or(path)
    }

    pub fn zone(&mut self, tree: &Tree, path: &Path, is_dir: impl Fn() -> bool) -> Zone {
        let path = self.relative(path);
        if let Some(dirs) = &tree.git
            && dirs.holds(path)
        {
            // `git rm --cached` would take the evidence with it.
            if path.ends_with("index") {
                self.sources(tree);
            }
            return if dirs.skips(path) { Zone::Skipped } else { Zone::Covered(path.to_owned()) };
        }
        if path.is_absolute() {
            return Zone::Elsewhere;
        }
        let (mut known, mut depth_known, mut names) = (ROOT, 0, path.iter().enumerate().peekable());
        while self.has_outputs
            && let Some((depth, name)) = names.next()
            && name != ".git"
        {
            let is_last = names.peek().is_none();
            let dir = || path.iter().take(depth + 1).collect::<PathBuf>();
            if depth == depth_known
                && let Some(child) = tree.child(known, name)
            {
                if tree[child].is_output && !is_last {
                    return Zone::InOutput(dir());
                }
                (known, depth_known) = (child, depth + 1);
            } else if is_output_name(name) && (!is_last || is_dir()) {
                let mut old_path = tree.old_path(known);
                old_path.extend(path.iter().take(depth + 1).skip(depth_known));
                if !self.sources(tree).contains(&old_path) {
                    return if is_last { Zone::OutputDir(dir()) } else { Zone::InOutput(dir()) };
                }
            }
        }
        Zone::Covered(path.to_owned())
    }

    fn sources(&mut self, tree: &Tree) -> &HashSet<PathBuf> {
        self.sources.get_or_insert_with(|| match (&tree.git, &self.top) {
            (Some(dirs), Some(top)) => git::tracked_outputs(dirs, top, &self.workspace),
            _ => HashSet::new(),
        })
    }
}
