//! Which built-in protection a grant would lift. Such a grant is above the ceiling.

use std::path::{Path, PathBuf};

use super::{Access, NameRules, builtin_names};
use crate::contract::plan::Plan;
use crate::paths::Within;
use crate::pattern;

/// A path that only the operator can open to a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub path: PathBuf,
    pub reason: &'static str,
}

/// Whether this path, from the workspace, is hidden unless git tracks it.
pub fn is_secret(path: &Path) -> bool {
    let names = pattern::names(path);
    (1..=names.len()).any(|depth| builtin_names::hiding(&names[..depth]).is_some())
}

/// The built-in protections of one workspace.
pub struct Protections<'a> {
    workspace: &'a Path,
    pub(super) names: NameRules,
    pub(super) contract_files: Vec<PathBuf>,
}

impl<'a> Protections<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let workspace = &plan.workspace;
        let contract_files = plan.contract_files.iter().map(|file| workspace.join(file)).collect();
        Self { workspace, names: NameRules::builtin(workspace), contract_files }
    }

    /// The nearest built-in name of this kind at or above `path`.
    fn named(&self, path: &Path, access: Access) -> Option<Protection> {
        let mut covering = self.names.covering(path).into_iter();
        let (path, found) = covering.find(|(_, found)| found.rule.access == access)?;
        Some(Protection { path: path.to_owned(), reason: found.builtin?.reason })
    }

    /// The protection that a grant to read `path` would lift.
    pub fn against_reading(&self, path: &Path) -> Option<Protection> {
        self.named(path, Access::Hide)
    }

    /// The git directory that `path` is or lies in, the workspace's own or a nested one.
    pub fn repository(&self, path: &Path) -> Option<Protection> {
        let inside = path.strip_prefix(self.workspace).ok()?;
        let dir = inside.ancestors().filter(|dir| dir.ends_with(".git")).last()?;
        let reason = "git keeps credentials there, and runs its hooks";
        Some(Protection { path: self.workspace.join(dir), reason })
    }

    /// The protection that a grant to write `path` would lift. Consent must name the deepest.
    pub fn against_writing(&self, path: &Path) -> Option<Protection> {
        let contract = self.contract_files.iter().find(|file| path.is_within(file));
        let contract =
            contract.map(|file| Protection { path: file.clone(), reason: "part of the contract" });
        let named = self.named(path, Access::Protect);
        // Of several at one path, the last is taken.
        let all = [self.repository(path), self.against_reading(path), contract, named];
        all.into_iter().flatten().max_by_key(|protection| protection.path.as_os_str().len())
    }
}
