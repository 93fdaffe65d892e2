//! Finds the git directory that a path is in, by name.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::GitGuard;
use super::files::{self, FileId, exists};
use super::rules::{Kind, is_listed, rules};
use crate::paths::Within;
use crate::sandbox::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Workspace,
    /// The task made it.
    Task,
    Other,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub owner: Owner,
    pub common: PathBuf,
    /// `common`, or the directory of one of its linked worktrees.
    pub private: PathBuf,
    /// From `private`. It is empty for that directory itself.
    pub name: PathBuf,
}

impl Place {
    pub fn new(owner: Owner, common: &Path, path: &Path) -> Option<Self> {
        let name = path.strip_prefix(common).ok()?;
        let is_linked = is_listed(&["worktrees/*", "worktrees/*/**"], name);
        let depth = if is_linked { 2 } else { 0 };
        let private = common.iter().chain(name.iter().take(depth)).collect();
        let name = name.iter().skip(depth).collect();
        Some(Self { owner, common: common.to_owned(), private, name })
    }

    pub fn path(&self) -> PathBuf {
        self.private.iter().chain(&self.name).collect()
    }

    pub fn kind(&self) -> Kind {
        rules().kind(&self.name, self.owner == Owner::Task)
    }

    pub fn is_linked(&self) -> bool {
        self.private != self.common
    }

    /// The `.git` file that a linked worktree's directory names.
    pub fn dot_git(&self) -> Option<PathBuf> {
        path_in(&files::read(&self.private.join("gitdir")).ok()?, &self.private)
    }
}

/// What `git: commit` lets git change at a path that the rule tree protects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByCommit {
    Nothing,
    /// Only settings that run nothing, such as a branch's upstream.
    Settings,
    Content,
}

impl ByCommit {
    /// A directory stands for all that it holds.
    pub fn at(layout: &Layout, path: &Path) -> Self {
        let common = layout.git.as_ref().filter(|git| git.commits).map(|it| &it.repository.common);
        let Some(place) = common.and_then(|dir| Place::new(Owner::Workspace, dir, path)) else {
            return Self::Nothing;
        };
        let holds_some = place.name == Path::new("")
            || is_listed(&rules().dirs, &place.name)
            || is_listed(&rules().kept_dirs, &place.name);
        match place.kind() {
            _ if holds_some && path.is_dir() => Self::Content,
            Kind::Never => Self::Nothing,
            Kind::Config => Self::Settings,
            Kind::Object | Kind::LfsObject | Kind::Pack | Kind::PackIndex if exists(path) => {
                Self::Nothing
            }
            _ => Self::Content,
        }
    }
}

/// The path that a `gitdir` file in `dir` holds.
pub fn path_in(content: &[u8], dir: &Path) -> Option<PathBuf> {
    let named = std::ffi::OsStr::from_bytes(content.trim_ascii());
    if named.is_empty() {
        return None;
    }
    Some(crate::host::canonicalize_existing(&dir.join(named)))
}

/// Whether git takes a directory for a repository, if it `has` these names.
pub fn is_git_dir(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

impl GitGuard {
    /// `None` when `path` is in no git directory, or in one that is granted whole.
    pub(super) fn place(&self, path: &Path) -> Option<Place> {
        let workspace = &self.layout.workspace;
        if let Some(it) = self.repository()
            && path.is_within(&it.common)
        {
            let place = Place::new(Owner::Workspace, &it.common, path);
            return if self.is_writable(path) { None } else { place };
        }
        let (inside, mut dir) =
            (path.inside(workspace)?, PathBuf::with_capacity(path.as_os_str().len()));
        dir.push(workspace);
        for name in inside {
            // The root's is protected even while it is absent.
            if name.eq_ignore_ascii_case(".git") && dir != *workspace {
                return self.nested(&dir, &dir.join(name), path);
            }
            if is_listed(&rules().bare_names, name) && is_git_dir(|it| exists(&dir.join(it))) {
                return self.nested(&dir, &dir, path);
            }
            dir.push(name);
        }
        None
    }

    /// `dir` is the git directory of a repository at `top`.
    fn nested(&self, top: &Path, dir: &Path, path: &Path) -> Option<Place> {
        if !self.guards(top) || self.is_granted(dir, path) {
            return None;
        }
        let is_own = FileId::of(dir).is_none_or(|id| self.made.contains_key(&id));
        let is_own = is_own && self.is_writable(path);
        Place::new(if is_own { Owner::Task } else { Owner::Other }, dir, path)
    }

    /// Whether repositories in the directory `dir` are guarded.
    pub(super) fn guards(&self, dir: &Path) -> bool {
        self.layout.rules.names().hold_in(dir)
    }

    /// The working tree that `place` belongs to, if it is the workspace's or lies in it.
    pub(super) fn worktree(&self, place: &Place) -> Option<PathBuf> {
        let top = match self.repository() {
            Some(it) if it.private == place.private => return Some(it.top.clone()),
            _ if place.is_linked() => place.dot_git()?.parent()?.to_owned(),
            _ => place.common.parent()?.to_owned(),
        };
        top.is_within(&self.layout.workspace).then_some(top)
    }
}
