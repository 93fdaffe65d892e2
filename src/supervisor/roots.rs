//! Gives a task whose requests are read the roots that include the run's authority.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::CWD;

use super::build::Sandbox;
use super::error::SetupError;
use crate::disk::Dir;
use crate::profiles::{Error, MountKind};

impl Sandbox<'_> {
    /// Does a part of [`Self::write_roots`] ahead of time, and leaves any error to it.
    pub(super) fn prepare_roots(&self) {
        let roots = self.layout.as_ref().and_then(|layout| layout.roots.as_ref());
        if let Some((termination, roots)) = self.termination.as_ref().zip(roots) {
            // The broker's new thread may be waiting for this core.
            std::thread::yield_now();
            let _ = termination.authority.certificate().map(|authority| roots.prepare(authority));
        }
    }

    /// `lent` is their directory, where the task has a root of its own.
    pub(super) fn write_roots(&self, lent: Option<OwnedFd>) -> Result<(), SetupError> {
        let Some((termination, layout)) = self.termination.as_ref().zip(self.layout.as_ref())
        else {
            return Ok(());
        };
        let mount = layout.mounts.iter().find(|it| it.kind == MountKind::Roots);
        let Some((mount, roots)) = mount.zip(layout.roots.as_ref()) else { return Ok(()) };
        let write = || {
            let dir = match lent {
                Some(dir) => Dir::reopen(dir)?,
                None if layout.fresh_root => return Err(io::ErrorKind::NotFound.into()),
                None => Dir::beneath(CWD, &mount.path)?,
            };
            roots.write(termination.authority.certificate()?, &dir.filled_for(layout.identity))
        };
        Ok(write().map_err(Error::at(&mount.path))?)
    }
}
