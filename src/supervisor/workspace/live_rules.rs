//! The layout's rules, with what has changed since it was made.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use crate::admit::policy::{
    Access, AccessKind, BuiltIn, Origin, PathRule, PathRules, builtin_names,
};
use crate::sandbox::Layout;
use crate::sandbox::broker::Change;

/// Each one lengthens every decision. Beyond this many, the built-in names hold in a new one.
const MAX_RELEASE_TREES: usize = 64;

pub struct LiveRules {
    layout: Arc<Layout>,
    /// Those that a session has gained.
    protections: Vec<PathRule>,
    /// Directories such as `app-1.0` that the task has made, to pack a project or unpack one.
    release_trees: Vec<PathBuf>,
    /// `None` while the layout's rules hold as they are.
    merged: Option<PathRules>,
}

impl LiveRules {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self { layout, protections: Vec::new(), release_trees: Vec::new(), merged: None }
    }

    pub fn get(&self) -> &PathRules {
        self.merged.as_ref().unwrap_or(&self.layout.rules)
    }

    /// Also protects what the host runs by the settings that `now` was made from.
    pub fn protect_as(&mut self, now: &Layout) {
        let is_new = |rule: &&PathRule| {
            // A task may make repositories of its own, and git's guard sees to those.
            let is_gits = rule.path.iter().any(|name| name == ".git" || name == ".gitmodules");
            rule.access == Access::Protect
                && matches!(rule.origin, Origin::BuiltIn(BuiltIn::Obeyed | BuiltIn::Git))
                && !is_gits
                && !now.rules.allows(&rule.path, AccessKind::Write)
                && self.layout.rules.allows(&rule.path, AccessKind::Write)
        };
        self.protections = now.rules.all().iter().filter(is_new).cloned().collect();
        self.merge();
    }

    /// Takes note of a change that has been made.
    pub fn follow(&mut self, change: &Change) {
        match *change {
            Change::Create { at, kind: FileType::Directory }
                if builtin_names::is_release_tree(at.name.as_encoded_bytes())
                    && self.release_trees.len() < MAX_RELEASE_TREES
                    && self.get().names().protect_in(at.path) =>
            {
                self.release_trees.push(at.path.to_owned());
            }
            Change::Remove { at, kind: FileType::Directory }
            | Change::Rename { from: at, kind: FileType::Directory, .. }
                if self.release_trees.iter().any(|tree| tree.starts_with(at.path)) =>
            {
                self.release_trees.retain(|tree| !tree.starts_with(at.path));
            }
            _ => return,
        }
        self.merge();
    }

    /// Whether `path` has the name of a secret, and is a release tree's copy of a tracked file.
    pub fn is_tracked_copy(&self, path: &Path) -> bool {
        !self.release_trees.is_empty()
            && self.layout.rules.hides(path)
            && self.get().allows(path, AccessKind::Read)
    }

    fn merge(&mut self) {
        let differs = !self.protections.is_empty() || !self.release_trees.is_empty();
        self.merged = differs.then(|| {
            let mut rules = self.layout.rules.clone();
            rules.extend(self.protections.iter().cloned());
            self.release_trees.iter().for_each(|tree| rules.names_mut().add_release_tree(tree));
            rules
        });
    }
}
