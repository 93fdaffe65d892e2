//! The layout's rules, with what has changed since it was made.

use std::path::PathBuf;
use std::sync::Arc;

use super::release_trees::ReleaseTrees;
use super::rules;
use crate::admit::policy::{Access, AccessKind, BuiltIn, Origin, PathRule, PathRules};
use crate::sandbox::Layout;
use crate::sandbox::broker::Change;

pub struct LiveRules {
    layout: Arc<Layout>,
    /// Those that a session has gained.
    protections: Vec<PathRule>,
    pub release_trees: ReleaseTrees,
    /// `None` while the layout's rules hold as they are.
    merged: Option<PathRules>,
}

impl LiveRules {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self {
            layout,
            protections: Vec::new(),
            release_trees: ReleaseTrees::default(),
            merged: None,
        }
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

    /// The error is the path that may not be changed.
    pub fn check(&mut self, change: &Change) -> Result<(), PathBuf> {
        if self.release_trees.forget_replaced(change) {
            self.merge();
        }
        loop {
            match rules::check(self.get(), change) {
                Err(refused) if self.release_trees.open_for(&refused, &self.layout) => self.merge(),
                checked => return checked,
            }
        }
    }

    fn merge(&mut self) {
        let differs = !self.protections.is_empty() || !self.release_trees.is_empty();
        self.merged = differs.then(|| {
            let mut rules = self.layout.rules.clone();
            rules.extend(self.protections.iter().cloned());
            self.release_trees.lift(rules.names_mut());
            rules
        });
    }
}
