//! What profiles return: rules, mounts, variables and effects, all as data.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::roots::Roots;
use super::toolchain::{CachePlan, Cleaner};
use crate::admit::policy::{Access, NameRules, Origin, PathRule, Priority};
use crate::host::Env;

/// What a task may do with a path that it can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Right {
    /// See names only.
    List,
    Read,
    Write,
    Device,
    Socket,
}

/// What stands at a path in the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountKind {
    /// A file or tree of the host.
    Host {
        source: PathBuf,
        right: Right,
    },
    /// Readable, in a tree where only names are.
    Readable,
    /// An empty writable directory that ends with the run.
    Private,
    Proc,
    Terminals,
    /// Generated. Inside a host tree it covers the host's file.
    File(Vec<u8>),
    /// The directory of [`Roots`], which the supervisor fills before the program starts.
    Roots,
    Link(PathBuf),
    Dir,
    /// Read-only inside a writable tree.
    Protected,
    Hidden,
}

impl MountKind {
    /// As `explain` and the log name it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Host { right: Right::Write, .. } => "write",
            Self::Host { right: Right::Read, .. } | Self::Readable => "read",
            Self::Host { right: Right::List, .. } => "list",
            Self::Host { right: Right::Device, .. } => "device",
            Self::Host { right: Right::Socket, .. } => "socket",
            Self::Protected => "protect",
            Self::Hidden => "hide",
            Self::Private | Self::Proc | Self::Terminals => "private",
            Self::File(_) | Self::Roots => "generated",
            Self::Link(_) => "link",
            Self::Dir => "directory",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub path: PathBuf,
    pub kind: MountKind,
    pub origin: Origin,
    /// In a layout, the index of the nearest mount that holds this one.
    pub within: Option<usize>,
}

impl Mount {
    pub fn new(path: PathBuf, kind: MountKind, origin: Origin) -> Self {
        Self { path, kind, origin, within: None }
    }
}

/// Calls may come in any order. Of two mounts at one path, the later counts.
#[derive(Default)]
pub struct Additions {
    /// Their links are not resolved yet.
    pub rules: Vec<PathRule>,
    /// The grants' rules by name, as the disk qualifies them. Each match that exists is in `rules`.
    pub names: NameRules,
    /// The workspace's settings files that the task gets without credentials, whether or not they
    /// have any now. No path holds a symlink.
    pub cleaned: Vec<(PathBuf, Cleaner)>,
    /// The directories that hold a secret or are likely to get one, sorted. The workspace is one.
    pub at_risk: Vec<PathBuf>,
    /// The workspace's.
    pub repository: Option<super::git::Repository>,
    /// Directories above the workspace that git lists. A task with a root of its own can already.
    pub listed: Vec<PathBuf>,
    /// Caches that a variable puts in the workspace.
    pub(super) caches_inside: Vec<PathBuf>,
    /// Put in place of what the host has.
    pub mounts: Vec<Mount>,
    pub variables: Env,
    /// Variables for a task that cannot make files at the top of the workspace.
    pub fallback_variables: Env,
    /// Output directories to make first, if the task may fill them but could not make them.
    pub make_first: Vec<PathBuf>,
    pub caches: Option<CachePlan>,
    /// Files and directories of CA certificates that the user's variables and settings name.
    pub certificates: Vec<PathBuf>,
    pub roots: Option<Arc<Roots>>,
    /// For the receipt.
    pub notes: Vec<String>,
    /// For the summary too, even of a task that succeeds.
    pub warnings: Vec<String>,
}

impl Additions {
    /// Makes a host path readable, with the links that lead to it, unless it is absent or a task
    /// could have chosen it.
    pub fn expose(&mut self, path: &Path, origin: Origin) {
        self.rules.push(PathRule::new(path.into(), Access::Read, Priority::Profile, origin));
    }

    /// A protection found on the disk, which only the operator's consent lifts.
    pub fn protect(&mut self, path: &Path, origin: Origin) {
        self.rules.push(PathRule::new(path.into(), Access::Protect, Priority::Consent, origin));
    }

    /// As [`Additions::protect`], and unreadable too.
    pub fn hide(&mut self, path: &Path, origin: Origin) {
        self.rules.push(PathRule::new(path.into(), Access::Hide, Priority::Consent, origin));
    }

    pub fn put(&mut self, at: &Path, kind: MountKind, origin: Origin) {
        self.mounts.push(Mount::new(at.to_owned(), kind, origin));
    }

    /// Shows the host's `source`, which holds no link, at `at`. Inside a host tree, `at` must exist.
    pub fn mount(&mut self, source: &Path, at: &Path, right: Right, origin: Origin) {
        self.put(at, MountKind::Host { source: source.to_owned(), right }, origin);
    }

    /// A file with this content. In home it is the task's own to change. Inside a host tree it
    /// covers an existing file, read-only.
    pub fn file(&mut self, at: &Path, content: impl Into<Vec<u8>>, origin: Origin) {
        self.put(at, MountKind::File(content.into()), origin);
    }

    /// A link in home or elsewhere outside the host's trees.
    pub fn link(&mut self, at: &Path, target: &Path, origin: Origin) {
        self.put(at, MountKind::Link(target.to_owned()), origin);
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }
}
