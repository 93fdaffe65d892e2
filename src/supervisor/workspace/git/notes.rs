//! What the user is told about git when a task has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::history::Version;
use crate::admit::gate::quoted;

const MAX_NAMED: usize = 10;

#[derive(Default)]
pub struct Notes {
    /// By the top of each working tree.
    pub checkouts: BTreeMap<PathBuf, Checkout>,
    pub unstaged: BTreeSet<PathBuf>,
    /// Files that stayed empty, and why.
    pub empty: BTreeMap<PathBuf, String>,
    pub dropped_hooks: bool,
    pub committed: bool,
}

/// The protected files that git could not write in one working tree.
#[derive(Default)]
pub struct Checkout {
    /// With the version that the index had at first and the one that it has now.
    pub stale: BTreeMap<PathBuf, (Option<Version>, Option<Version>)>,
    /// Absent, and marked so in the index.
    pub skipped: BTreeSet<PathBuf>,
}

impl Checkout {
    fn lines(&self, workspace: &Path, top: &Path) -> Vec<String> {
        let (git, base) = match top.strip_prefix(workspace).map(Path::to_string_lossy) {
            Ok(inside) if !inside.is_empty() => (quoted(["git", "-C", &inside]), top),
            _ => ("git".to_owned(), workspace),
        };
        let stale = |is_tracked: bool| {
            self.stale.iter().filter_map(move |(path, (first, now))| {
                let is_stale = first != now && !self.skipped.contains(path);
                (is_stale && now.is_some() == is_tracked).then_some(path)
            })
        };
        let mut lines = Vec::new();
        lines.extend(list(base, stale(true)).map(|paths| {
            format!(
                "git has checked out another version of protected files, which stay as they were; \
                 review it outside with `{git} diff -R`, and refresh them with `{git} restore -- {paths}`"
            )
        }));
        lines.extend(list(workspace, stale(false)).map(|paths| {
            format!("git no longer tracks these protected files, which stay until you remove them: {paths}")
        }));
        lines.extend(list(base, self.skipped.iter()).map(|paths| {
            format!(
                "git's checkout left out protected files, which count as deleted once this sandbox ends; \
                 get them outside with `{git} restore --ignore-skip-worktree-bits -- {paths}`"
            )
        }));
        lines
    }
}

impl Notes {
    pub fn lines(&self, workspace: &Path, signs: bool) -> Vec<String> {
        let checkouts = self.checkouts.iter().filter(|(top, _)| top.is_dir());
        let mut lines = Vec::from_iter(checkouts.flat_map(|(top, it)| it.lines(workspace, top)));
        lines.extend(list(workspace, self.unstaged.iter()).map(|paths| {
            format!(
                "a task cannot stage a protected path or a new submodule, so git left out {paths}"
            )
        }));
        lines
            .extend(self.empty.iter().map(|(path, why)| format!("{path:?} was left empty: {why}")));
        if self.dropped_hooks {
            lines.push("the task's git hooks were not installed; to have them, run their installer outside".into());
        }
        if self.committed && signs {
            lines.push("the task's commits are not signed; `git commit --amend --no-edit` outside signs the last one".into());
        }
        lines
    }
}

/// The paths as words for a shell, or `None` if there are none.
fn list<'a>(workspace: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> Option<String> {
    let paths: Vec<_> = paths.map(|it| it.strip_prefix(workspace).unwrap_or(it)).collect();
    let named: Vec<_> = paths.iter().take(MAX_NAMED).map(|it| it.to_string_lossy()).collect();
    let named = quoted(named.iter().map(AsRef::as_ref));
    match paths.len() {
        0 => None,
        1..=MAX_NAMED => Some(named),
        count => Some(format!("{named} # and {} more", count - MAX_NAMED)),
    }
}
