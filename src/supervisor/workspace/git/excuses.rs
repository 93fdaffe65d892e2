//! Refused changes that are reported to the task as done, because failing would break ordinary work:
//! an installer's hooks, and git's checkout of a protected file.

use std::path::Path;

use rustix::fs::FileType;

use super::files::FileId;
use super::rules::{is_listed, rules};
use super::{After, GitGuard};
use crate::admit::policy::{PathRule, Priority};
use crate::glob::matches_any;
use crate::sandbox::broker::{Caller, Change, Verdict};

impl GitGuard {
    /// Call it for a change that is about to be denied. What it allows is an empty directory or
    /// file, which goes again when the task ends.
    pub fn excuse(&mut self, change: &Change, caller: &Caller) -> Option<Verdict> {
        if let Change::Remove { at, kind: FileType::Directory } = change
            && let Some(id) = FileId::of(at.path)
            && self.placeholders.contains(&(at.path.to_owned(), id))
        {
            return Some(Verdict::Allow);
        }
        let paths = super::paths(change);
        let installs = paths.iter().all(|path| is_listed(&rules().hook_paths, path))
            && arguments(caller).iter().take(3).any(|it| matches_any(&rules().installers, it));
        if !installs && !self.checks_out(change, paths[0], caller) {
            return None;
        }
        let is_operators = |rule: &&PathRule| rule.priority == Priority::Operator;
        if paths.iter().any(|path| self.layout.restrictions(path).iter().any(is_operators))
            || !self.is_writable(&self.layout.workspace)
        {
            return None;
        }
        self.notes.dropped_hooks |= installs;
        match change {
            // The caller goes on to make files in the one, and to look at the other.
            Change::Create { kind: FileType::Directory, .. } => {}
            Change::Create { kind: FileType::RegularFile, .. } if installs => {}
            Change::Create { at, .. } => {
                self.unwritten.add(at.path);
                return Some(Verdict::Discard);
            }
            _ => return Some(Verdict::Discard),
        }
        self.after = After::Placeholder;
        Some(Verdict::Allow)
    }

    /// Git writes the working tree while it holds the lock of the index.
    fn checks_out(&self, change: &Change, path: &Path, caller: &Caller) -> bool {
        let holds_lock =
            |it: &super::Made| it.thread == caller.thread && it.path.ends_with("index.lock");
        matches!(change, Change::Create { .. } | Change::Remove { .. } | Change::Write { .. })
            && self.made.values().any(holds_lock)
            && self.place(path).is_none()
            && self.layout.is_restricted(path)
    }
}

/// The task chooses them, so they may only soften a denial.
pub fn arguments(caller: &Caller) -> Vec<Vec<u8>> {
    let line = std::fs::read(format!("/proc/{}/cmdline", caller.thread)).unwrap_or_default();
    line.split(|byte| *byte == 0).map(Vec::from).collect()
}
