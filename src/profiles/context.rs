//! What every profile is given, and the questions that it asks about the user's files.

use std::io;
use std::path::{Path, PathBuf};

use super::scan::WorkspaceScan;
use super::{Additions, Error, Placeholders, TaskDirs, toolchain};
use crate::admit::policy::{Access, Grants, Origin, Priority};
use crate::disk;
use crate::host::Host;
use crate::identity::Identity;
use crate::paths::Within;
use crate::resolve::Resolver;

pub struct ProfileContext<'a> {
    pub host: &'a Host,
    pub workspace: &'a Path,
    pub grants: &'a Grants,
    pub identity: Identity,
    pub dirs: TaskDirs,
    pub resolver: Resolver,
    pub scan: WorkspaceScan,
    pub(super) bounds: toolchain::Bounds,
    /// False once the cache directory has proved unusable.
    pub(super) has_caches: bool,
    /// The result is only to be explained, so nothing is remembered.
    pub(super) dry: bool,
    pub placeholders: Placeholders,
    pub out: Additions,
}

impl<'a> ProfileContext<'a> {
    pub fn new(
        host: &'a Host,
        workspace: &'a Path,
        grants: &'a Grants,
        identity: Identity,
        dirs: TaskDirs,
    ) -> Result<Self, Error> {
        let written = grants.paths.without_denials().filter(|rule| rule.access.writes());
        let written = written.map(|rule| rule.path.clone()).chain([host.cache.clone()]);
        Ok(Self {
            host,
            workspace,
            grants,
            identity,
            dirs,
            resolver: Resolver::new(workspace, written),
            scan: WorkspaceScan::of(&host.state, workspace, &grants.paths, false)?,
            bounds: toolchain::Bounds::on(host),
            has_caches: true,
            dry: false,
            placeholders: Placeholders::default(),
            out: Additions::default(),
        })
    }

    /// Gives each file that a pattern protects a rule of its own, as mounts, proofs and git's excludes
    /// need. The broker does not.
    pub fn find_protected(&mut self) -> Result<(), Error> {
        let rules = &self.grants.paths;
        if rules.names().patterns().iter().any(|it| it.rule.access == Access::Protect) {
            self.scan = WorkspaceScan::of(&self.host.state, self.workspace, rules, true)?;
        }
        Ok(())
    }

    /// [`Additions::expose`], which also returns where `path` really is.
    pub fn expose(&mut self, path: &Path, origin: Origin) -> Option<PathBuf> {
        let real = self.resolver.trusted_walk(path)?.path;
        self.out.expose(path, origin);
        Some(real)
    }

    /// Whether a rule keeps the task from reading `path`. The sandbox enforces that at the path
    /// itself, but cannot for a copy or a mount elsewhere.
    pub fn is_hidden(&self, path: &Path) -> bool {
        self.grants.paths.hides(path)
    }

    /// Whether the task was granted the host's own `path`, credentials and all. In the workspace,
    /// which a contract can grant by itself, that takes an exact rule that the operator named.
    pub fn is_granted(&self, path: &Path) -> bool {
        let Some(rule) = self.grants.paths.nearest(path) else { return false };
        if !path.is_within(self.workspace) {
            return rule.access.grants();
        }
        // Inside a writable tree, `--read` comes out as a protection.
        rule.path == path && (rule.origin == Origin::Flag || rule.priority == Priority::Consent)
    }

    /// Where a file or directory of the user's really is, unless it is absent or hidden, or a task
    /// could have chosen it.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        // Most paths that are tried are absent or hold no link, and one call tells both.
        let real = if disk::has_no_symlinks(path).ok()? {
            (!self.resolver.is_untrusted(path)).then(|| path.to_owned())?
        } else {
            self.resolver.trusted_walk(path)?.path
        };
        (!self.is_hidden(path) && !self.is_hidden(&real)).then_some(real)
    }

    /// A text file of the user's, and where it really is, on the terms of [`ProfileContext::locate`].
    pub fn read(&self, path: &Path) -> Option<(PathBuf, io::Result<String>)> {
        // Trying it at once spares the usual file a second look.
        let real = match disk::read_text(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Ok(text) if path.is_absolute() && disk::has_no_dotdot(path) => {
                let usable = !self.resolver.is_untrusted(path) && !self.is_hidden(path);
                return usable.then(|| (path.to_owned(), Ok(text)));
            }
            _ => self.locate(path).filter(|real| real.is_file())?,
        };
        let text = disk::read_text(&real);
        Some((real, text))
    }
}
