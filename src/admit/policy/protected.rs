//! The built-in protections and output directories, from `policies/`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::BuiltIn;
use super::{Access, Grants, Origin, PathRule, Priority};
use crate::contract::plan::Plan;
use crate::paths::Within;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
struct Protected {
    protect: BTreeMap<&'static str, &'static str>,
    env_templates: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
struct Outputs {
    dirs: Vec<&'static str>,
}

static PROTECTED: LazyLock<Protected> = builtin!("protected");
static OUTPUTS: LazyLock<Outputs> = builtin!("outputs");

/// A path that only the operator can open to a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub path: PathBuf,
    pub reason: &'static str,
}

/// Whether a file of this name at the workspace root is hidden unless git tracks it.
pub fn is_env_secret(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let template =
        |part: &str| PROTECTED.env_templates.iter().any(|t| part.eq_ignore_ascii_case(t));
    name == ".env" || name.strip_prefix(".env.").is_some_and(|rest| !rest.split('.').any(template))
}

pub(super) fn is_root_secret(workspace: &Path, path: &Path) -> bool {
    path.file_name().is_some_and(is_env_secret) && path.parent() == Some(workspace)
}

/// The names of the directories that toolchains fill.
pub fn output_dirs() -> &'static [&'static str] {
    &OUTPUTS.dirs
}

/// The built-in protections of one workspace.
pub struct Protections<'a> {
    workspace: &'a Path,
    pub(super) read_only: Vec<Protection>,
}

impl<'a> Protections<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let listed = PROTECTED.protect.iter().map(|(path, reason)| (Path::new(path), *reason));
        let contracts =
            plan.contract_files.iter().map(|file| (file.as_path(), "part of the contract"));
        let protection = |(path, reason)| Protection { path: plan.workspace.join(path), reason };
        let read_only = listed.chain(contracts).map(protection).collect();
        Self { workspace: &plan.workspace, read_only }
    }

    /// The protections whose place a `hide` has taken, which would not keep a task from making them.
    pub(super) fn hidden_by(&self, grants: &Grants) -> Vec<PathRule> {
        let hides = grants.paths.stated().filter(|rule| rule.access == Access::Hide);
        let hidden = hides.flat_map(|hide| {
            let paths = self.read_only.iter().map(|protection| &protection.path);
            paths.filter(move |path| {
                path.starts_with(&hide.path) && grants.paths.nearest(path) == Some(hide)
            })
        });
        let origin = || Origin::BuiltIn(BuiltIn::Protected);
        hidden
            .map(|path| PathRule::new(path.clone(), Access::Protect, Priority::Operator, origin()))
            .collect()
    }

    /// The protection that a grant to read `path` would lift.
    pub fn against_reading(&self, path: &Path) -> Option<Protection> {
        is_root_secret(self.workspace, path)
            .then(|| Protection { path: path.to_owned(), reason: "it may hold secrets" })
    }

    /// The git directory that `path` is or lies in, the workspace's own or a nested one.
    pub fn repository(&self, path: &Path) -> Option<Protection> {
        let inside = path.strip_prefix(self.workspace).ok()?;
        let dir = inside.ancestors().filter(|dir| dir.ends_with(".git")).last()?;
        let reason = "git keeps credentials there, and runs its hooks";
        Some(Protection { path: self.workspace.join(dir), reason })
    }

    /// The protection that a grant to write `path` would lift.
    pub fn against_writing(&self, path: &Path) -> Option<Protection> {
        let read_only = self.read_only.iter().find(|protection| path.is_within(&protection.path));
        read_only.cloned().or_else(|| self.against_reading(path)).or_else(|| self.repository(path))
    }
}
