//! Fills a view with what ordinary work needs: the environment, toolchains, caches and git.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::scan::WorkspaceScan;
use super::store::Store;
use super::{environment, git, secrets, toolchain};
use crate::admit::policy::{Access, Grants, Origin};
use crate::contract::Git;
use crate::disk;
use crate::host::Host;
use crate::paths::Within;
use crate::sandbox::view::{Error, View};

/// What must live as long as the task, and what is left to do once it has ended.
#[must_use]
pub struct PostRun {
    store: Option<Store>,
    git: Option<git::Mirror>,
    reads_git: bool,
}

/// Reads the disk and, unless `dry`, prepares the task's caches. It starts nothing.
pub fn furnish(view: &mut View, host: &Host, grants: &Grants, dry: bool) -> Result<PostRun, Error> {
    let scan = WorkspaceScan::of(&view.workspace)?;
    let bounds = &toolchain::Bounds::on(host);
    let ctx = &mut ProfileContext { view, host, grants, scan: &scan, bounds, dry };
    environment::furnish(ctx);
    let store = toolchain::furnish(ctx)?;
    let repository = git::Repository::around(ctx)?;
    secrets::hide(ctx, repository.as_ref())?;
    let git = git::furnish(ctx, repository.as_ref())?;
    Ok(PostRun { store, git, reads_git: repository.is_some() && grants.git == Git::Read })
}

impl PostRun {
    /// Call it when no process of the task is left. Returns what the user must be told.
    pub fn finish(self, argv: &[OsString], succeeded: bool) -> Vec<String> {
        let mut notes = self.git.map(git::Mirror::copy_back).unwrap_or_default();
        if self.reads_git && !succeeded {
            notes.extend(git::hint(argv));
        }
        if let Some(store) = self.store {
            store.finish(succeeded);
        }
        notes
    }
}

/// A view, with what it is filled from.
pub(super) struct ProfileContext<'a> {
    pub view: &'a mut View,
    pub host: &'a Host,
    pub grants: &'a Grants,
    pub scan: &'a WorkspaceScan,
    pub bounds: &'a toolchain::Bounds,
    /// The view is only to be explained, so nothing may be made or changed on the disk.
    pub dry: bool,
}

impl ProfileContext<'_> {
    /// Whether the task runs on the host's own tree, where nothing can be mounted.
    pub fn in_place(&self) -> bool {
        self.view.ground.in_place.is_some()
    }

    /// Whether a rule or the operator keeps the task from reading `path`. The view enforces that
    /// at the path itself, but cannot for a copy or a mount elsewhere.
    pub fn is_hidden(&self, path: &Path) -> bool {
        let mut denials = self.grants.denied_paths.iter();
        denials.any(|denial| denial.access == Access::Hide && path.is_within(&denial.path))
            || self.grants.rule(path).is_some_and(|rule| rule.access == Access::Hide)
    }

    /// Whether the task was granted the host's own `path`, credentials and all. In the workspace,
    /// which a contract can grant by itself, that takes an exact rule that the operator named.
    pub fn is_granted(&self, path: &Path) -> bool {
        self.grants.rule(path).is_some_and(|rule| match path.is_within(&self.view.workspace) {
            false => rule.access >= Access::Read,
            // Inside a writable tree, `--read` comes out as a protection.
            true if rule.origin == Origin::Flag => rule.path == path,
            true => self.grants.consented.iter().any(|it| it == path) && self.grants.unhides(path),
        })
    }

    /// Where a file or directory of the user's really is, unless it is absent or hidden, or a task
    /// could have chosen it.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        // Most paths that are tried are absent or hold no link, and one call tells both.
        let real = match disk::has_no_symlinks(path).ok()? {
            false => self.view.resolve(path)?,
            true => (!self.view.is_untrusted(path)).then(|| path.to_owned())?,
        };
        (!self.is_hidden(path) && !self.is_hidden(&real)).then_some(real)
    }

    /// A text file of the user's, and where it really is, on the terms of [`ProfileContext::locate`].
    pub fn read(&self, path: &Path) -> Option<(PathBuf, io::Result<String>)> {
        // Trying it at once spares the usual file a second look.
        let real = match disk::read_text(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Ok(text) if path.is_absolute() && disk::has_no_dotdot(path) => {
                let usable = !self.view.is_untrusted(path) && !self.is_hidden(path);
                return usable.then(|| (path.to_owned(), Ok(text)));
            }
            _ => self.locate(path).filter(|real| real.is_file())?,
        };
        let text = disk::read_text(&real);
        Some((real, text))
    }
}
