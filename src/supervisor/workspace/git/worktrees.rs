//! The three files that tie a linked worktree to its repository. Git writes them in place, where
//! their content cannot be checked first, so Pinfold writes them instead.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;

use super::files;
use super::place::{Owner, Place, path_in};
use super::refusal::{Refusal, ensure};
use super::rules::Kind;
use super::{After, GitGuard};
use crate::sandbox::broker::{Change, Verdict};

impl GitGuard {
    /// `gitdir` stays empty until the `.git` file that it names is made. `commondir` comes last.
    pub(super) fn link_file(&self, place: &Place) -> Result<After, Refusal> {
        // The task could swap a repository of its own for a link, and so redirect the `.git` file.
        ensure(place.owner == Owner::Workspace, Refusal::NotListed)?;
        ensure(place.is_linked() && self.is_own(&place.private), Refusal::NotListed)?;
        if place.kind() == Kind::Gitdir {
            return Ok(After::Defer(place.clone()));
        }
        ensure(self.worktree(place).is_some(), Refusal::OtherWorktree)?;
        Ok(After::Fill(b"../..\n".to_vec()))
    }

    /// Decides the making or removing of a worktree's `.git` file.
    pub(super) fn dot_git(&mut self, change: &Change) -> Option<Result<Verdict, Refusal>> {
        match *change {
            Change::Create { at, kind: FileType::RegularFile } if at.name == ".git" => {
                let index = self.deferred.iter().position(|(place, file)| {
                    let named =
                        files::read_unnamed(file).ok().filter(|_| place.kind() == Kind::Gitdir);
                    named
                        .and_then(|it| path_in(&it, &place.private))
                        .is_some_and(|it| it == at.path)
                })?;
                let top = at.path.parent()?;
                if !self.is_beneath_workspace(top) || !self.is_writable(top) {
                    return None;
                }
                let (place, _) = self.deferred.swap_remove(index);
                self.after = After::Fill(line("gitdir: ", &place.private));
                let named = files::replace(&place.path(), line("", at.path).as_slice(), None);
                self.replaced(&place.path());
                Some(named.map(|()| Verdict::Allow).map_err(Refusal::from))
            }
            Change::Remove { at, kind: FileType::RegularFile } if at.name == ".git" => {
                let top = at.path.parent()?;
                let content = files::read(at.path).ok()?;
                let place = self.place(&path_in(content.strip_prefix(b"gitdir:")?, top)?)?;
                let is_tied = place.is_linked() && place.dot_git()? == at.path;
                let is_free = self.is_beneath_workspace(top) && self.is_writable(top);
                (is_tied && is_free).then(|| self.open(&place).map(|()| Verdict::Allow))
            }
            _ => None,
        }
    }

    fn is_beneath_workspace(&self, dir: &Path) -> bool {
        dir.parent().is_some_and(|parent| parent.starts_with(&self.layout.workspace))
    }
}

fn line(label: &str, path: &Path) -> Vec<u8> {
    [label.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
}
