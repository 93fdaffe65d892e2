//! Gives a task whose requests are read the roots that include the run's authority.

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::CWD;

use super::build::Sandbox;
use super::error::SetupError;
use crate::disk::Dir;
use crate::egress::Termination;
use crate::profiles::{Error, MountKind};
use crate::sandbox::Layout;

/// Each file's name and content. They are made once.
pub(super) fn files<'a>(
    termination: &Termination,
    layout: &'a Layout,
) -> io::Result<Vec<(&'static str, &'a [u8])>> {
    let Some(roots) = &layout.roots else { return Ok(Vec::new()) };
    Ok(roots.files(termination.authority.certificate()?))
}

impl Sandbox<'_> {
    /// Does a part of [`Self::write_roots`] ahead of time, and leaves any error to it.
    pub(super) fn prepare_roots(&self) {
        let roots = self.layout.as_ref().and_then(|layout| layout.roots.as_ref());
        if let Some((termination, roots)) = self.termination.as_ref().zip(roots) {
            // The broker's new thread may be waiting for this core.
            std::thread::yield_now();
            let _ = termination.authority.certificate().map(|authority| roots.in_pem(authority));
        }
    }

    /// `lent` is their directory, where the task has a root of its own.
    pub(super) fn write_roots(&self, lent: Option<OwnedFd>) -> Result<(), SetupError> {
        let Some((termination, layout)) = self.termination.as_ref().zip(self.layout.as_ref())
        else {
            return Ok(());
        };
        let Some(mount) = layout.mounts.iter().find(|it| it.kind == MountKind::Roots) else {
            return Ok(());
        };
        let write = || {
            let dir = match lent {
                Some(dir) => Dir::reopen(dir)?,
                None if layout.fresh_root => return Err(io::ErrorKind::NotFound.into()),
                None => Dir::beneath(CWD, &mount.path)?,
            };
            let dir = dir.filled_for(layout.identity);
            let mut files = files(termination, layout)?.into_iter();
            files.try_for_each(|(name, content)| dir.create(name)?.write_all(content))
        };
        Ok(write().map_err(Error::at(&mount.path))?)
    }
}
