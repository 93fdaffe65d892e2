//! Which contract the operator last accepted for a workspace's hooks.

use std::fs::{self};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Blocked, trust_command};
use crate::digest::{random_hex, sha256};
use crate::host::{Host, make_private};
use crate::project::{Error, Project};

/// Names the format: one file for each workspace, which holds the contract's hash.
const DIR: &str = "hooks-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// No hook has been installed or called here.
    Absent,
    Holds,
    /// Also for a record that cannot be read.
    Changed,
}

impl Pin {
    pub fn of(project: &Project) -> Result<Self, Error> {
        Ok(match fs::read(path(project.host(), project.workspace())) {
            Ok(hash) if hash == project.contract()?.hash.as_bytes() => Self::Holds,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Absent,
            _ => Self::Changed,
        })
    }

    /// Records the contract as the project has it.
    pub fn accept(project: &Project) -> Result<(), Blocked> {
        let (path, hash) = (path(project.host(), project.workspace()), &project.contract()?.hash);
        let draft = path.with_extension(random_hex::<8>());
        let write = || {
            let dir = project.host().state.join(DIR);
            make_private(&dir)?;
            fs::write(&draft, hash)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|source| Blocked::Pin { path: path.clone(), source })
    }

    pub(super) fn require(self, project: &Project) -> Result<(), Blocked> {
        let workspace = project.workspace().to_owned();
        let changed = || Blocked::Changed { workspace, trust: trust_command(project) };
        if self == Self::Holds { Ok(()) } else { Err(changed()) }
    }

    /// The highest workspace with a record, at or above `dir`.
    pub(super) fn outermost<'a>(host: &Host, dir: &'a Path) -> Option<&'a Path> {
        dir.ancestors().filter(|workspace| path(host, workspace).exists()).last()
    }
}

fn path(host: &Host, workspace: &Path) -> PathBuf {
    host.state.join(DIR).join(sha256(workspace.as_os_str().as_bytes()))
}
