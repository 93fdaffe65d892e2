//! Finds the repository that a workspace belongs to.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::index::Index;
use crate::disk;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;

/// No path here holds a link.
#[derive(Clone, Debug)]
pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// Holds `HEAD` and `index`.
    pub private: PathBuf,
    /// Holds the objects, refs and configuration. Only in a linked worktree is it another directory.
    pub common: PathBuf,
    pub config: Config,
    /// The workspace from `top`: empty, or ending in a slash.
    pub prefix: Vec<u8>,
    /// Whether the user's git signs commits here.
    pub signs: bool,
    /// The address of each remote, also as `insteadOf` rewrites it.
    pub remotes: Vec<String>,
}

impl Repository {
    /// The repository of the workspace, when it can be shown that the workspace is part of it.
    pub fn around(ctx: &mut ProfileContext) -> Result<Option<Self>, Error> {
        let workspace = ctx.workspace;
        if ctx.scan.has(".git") {
            let found = Self::at(workspace)?.filter(Self::is_tied);
            if found.is_none() {
                let note = ".git leads to a folder that does not point back here, so git cannot \
                    read it; run `git worktree repair`, or grant the folder under `read`";
                ctx.out.notes.push(note.into());
            }
            return Ok(found.filter(|found| !ctx.is_hidden(&found.common)));
        }
        let user = ctx.identity.user.outside;
        // A repository of dotfiles at home has nothing to do with each project beneath it.
        let above = workspace.ancestors().skip(1);
        let mut above = above.take_while(|dir| !ctx.host.home.starts_with(dir));
        let nearest = above.find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)));
        let Some((top, dot_git)) = nearest else { return Ok(None) };
        let found = match Self::at(top) {
            // Git would not use it here either.
            Err(_) if dot_git.uid() != user => None,
            found => found?,
        };
        let holding_the_workspace = |found: Self| {
            let steps = workspace.strip_prefix(top).ok()?.iter();
            let prefix: Vec<_> = steps.flat_map(|step| [step.as_bytes(), b"/"].concat()).collect();
            let mut tracked = false;
            found.index().ok()?.visit(|entry| tracked |= entry.path.starts_with(&prefix))?;
            let mine = found.common.metadata().ok()?.uid() == user;
            (tracked && mine && !ctx.is_hidden(&found.common)).then_some(Self { prefix, ..found })
        };
        Ok(found.filter(Self::is_tied).and_then(holding_the_workspace))
    }

    fn is_tied(&self) -> bool {
        self.common.starts_with(&self.top) || self.points_back()
    }

    /// Whatever `top/.git` leads to. A task may have written that, so by itself it grants nothing.
    pub fn at(top: &Path) -> Result<Option<Self>, Error> {
        let dot_git = top.join(".git");
        let private = match dot_git.symlink_metadata().map(|found| found.file_type()) {
            Ok(kind) if kind.is_file() => named_in(&dot_git, "gitdir:", top)?,
            Ok(kind) if kind.is_dir() => Some(dot_git),
            _ => dot_git.canonicalize().ok(),
        };
        let Some(private) = private else { return Ok(None) };
        let common = named_in(&private.join("commondir"), "", &private)?.unwrap_or(private.clone());
        // They say which working tree it belongs to, so a link must not choose them.
        let file = common.join("config");
        let config = if file.is_symlink() { Config::default() } else { Config::read(&file)? };
        Ok(Some(Self {
            top: top.to_owned(),
            private,
            common,
            config,
            prefix: Vec::new(),
            signs: false,
            remotes: Vec::new(),
        }))
    }

    /// Whether the git directory names this working tree, which takes write access to that directory.
    fn points_back(&self) -> bool {
        if self.private == self.common {
            let named = self.config.all("core", "worktree").last();
            let named = named.and_then(|path| self.private.join(path).canonicalize().ok());
            return named.as_ref() == Some(&self.top) && self.private.join("HEAD").exists();
        }
        self.private.parent() == Some(&self.common.join("worktrees"))
            && named_in(&self.private.join("gitdir"), "", &self.private)
                .is_ok_and(|named| named == Some(self.top.join(".git")))
    }

    /// Whether `path` is in what a task sees of it.
    pub fn shows(&self, workspace: &Path, path: &Path) -> bool {
        path.starts_with(workspace) || path.starts_with(&self.common)
    }

    pub fn index(&self) -> io::Result<Index> {
        Index::read(&self.private.join("index"), self.config.hash())
    }
}

/// The path that `file` holds after `label`, resolved from `base`.
pub fn named_in(file: &Path, label: &str, base: &Path) -> Result<Option<PathBuf>, Error> {
    let bytes = disk::default_if_missing(disk::read(file, 8192).map(Some));
    let bytes = bytes.map_err(Error::at(file))?;
    let path = bytes.as_ref().and_then(|bytes| bytes.strip_prefix(label.as_bytes()));
    Ok(path.and_then(|path| base.join(OsStr::from_bytes(path.trim_ascii())).canonicalize().ok()))
}
