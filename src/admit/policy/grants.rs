//! The authority of one task, still symbolic: nothing here has looked at the disk.

use std::path::{Path, PathBuf};

use super::protected::is_root_secret;
use crate::contract::plan::{Node, NodeKind};
use crate::contract::{Destination, Git, Limits, Located, Location};
use crate::paths::Within;

/// Why a grant or a protection exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A default or a file of `policies/`, by name.
    BuiltIn(&'static str),
    /// A line of the contract or of an operator policy.
    Line(Location),
    /// A flag that the operator typed.
    Flag,
}

impl Origin {
    pub(super) fn of_policy(at: &Option<Location>) -> Self {
        at.clone().map_or(Self::BuiltIn("operator policy"), Self::Line)
    }
}

/// The origin of one of `node`'s keys.
pub(super) fn origin(node: &Node, at: &Option<Location>) -> Origin {
    match at {
        Some(at) => Origin::Line(at.clone()),
        None if node.kind == NodeKind::Command => Origin::Flag,
        None => Origin::BuiltIn("implied by the task"),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Granted<T> {
    pub value: T,
    pub origin: Origin,
}

/// What a task may do at a path and beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Cannot be read, changed, replaced or moved.
    Hide,
    /// Can be read where a wider rule allows it, and cannot be changed, replaced or moved.
    Protect,
    Read,
    /// Writable. A missing one is made as a directory.
    Write,
    /// From `effects.writes`: writable like `Write`, but never made in advance.
    Lift,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathRule {
    /// Absolute, with no `.` or `..`. Links are not resolved.
    pub path: PathBuf,
    pub access: Access,
    pub origin: Origin,
}

impl PathRule {
    pub(super) fn denial(access: Access) -> impl Fn(&Located<PathBuf>) -> Self {
        move |entry| Self {
            path: entry.value.clone(),
            access,
            origin: Origin::of_policy(&entry.at),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    /// `sandbox: off` or `--unconfined`. Only `limits` and `env` then apply.
    pub unconfined: bool,
    /// Holds something above the ceiling or runs under an approval, so it shares neither /tmp nor
    /// caches with other tasks.
    pub isolated: bool,
    /// Sorted by path, one rule for each: the workspace, the contract's keys, the built-in
    /// protections and the operator's denials. The most specific rule decides.
    pub paths: Vec<PathRule>,
    /// The granted paths that took the operator's consent, or that the operator typed. Only these
    /// lift a protection that is found on the disk.
    pub consented: Vec<PathBuf>,
    pub network: Vec<Granted<Destination>>,
    /// The operator's denials, which beat `network` at the moment of connecting.
    pub denied_network: Vec<Granted<Destination>>,
    /// Names for which the operator accepts a loopback, private or link-local answer.
    pub private_network: Vec<Destination>,
    pub listen: Vec<Granted<u16>>,
    pub sockets: Vec<Granted<PathBuf>>,
    pub devices: Vec<Granted<PathBuf>>,
    /// Host variables to pass in, beside the built-in harmless list.
    pub env: Vec<Granted<String>>,
    /// The operator's denials, which beat the harmless list too.
    pub denied_env: Vec<String>,
    /// The operator's `deny.read` (as `Hide`) and `deny.write` (as `Protect`). They beat every
    /// more specific rule, and bind system and toolchain directories too.
    pub denied_paths: Vec<PathRule>,
    pub git: Git,
    pub limits: Limits,
}

impl Grants {
    /// The most specific rule that covers `path`.
    pub fn rule(&self, path: &Path) -> Option<&PathRule> {
        crate::paths::nearest(&self.paths, |rule| &rule.path, path).map(|index| &self.paths[index])
    }

    /// Whether a grant names exactly `path`, which lifts the hiding of a `.env` file. A rule that
    /// only protects it does not.
    pub fn unhides(&self, path: &Path) -> bool {
        self.rule(path).is_some_and(|rule| rule.path == path && rule.access >= Access::Read)
    }

    /// Whether the supervisor may read a file on this task's behalf. `path` holds no links.
    /// `is_tracked` is asked only about a `.env` file, which git's tracking leaves readable.
    pub fn lets_read(
        &self,
        workspace: &Path,
        path: &Path,
        is_tracked: impl FnOnce() -> bool,
    ) -> bool {
        let denies = |rule: &PathRule| rule.access == Access::Hide && path.is_within(&rule.path);
        if !path.is_within(workspace) || self.denied_paths.iter().any(denies) {
            return false;
        }
        self.unconfined
            || self.rule(path).is_some_and(|rule| rule.access != Access::Hide)
                && (!is_root_secret(workspace, path) || self.unhides(path) || is_tracked())
    }
}
