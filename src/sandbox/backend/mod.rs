//! The two ways to enforce a layout. Everything that differs between them starts here.

mod head_start;
mod host_tmp;
pub mod landlock;
pub mod mounts;
mod private_dirs;
pub mod spares;
pub mod split_dirs;
mod temp_dir;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

pub use head_start::HeadStart;
pub use host_tmp::HostTmp;
pub use private_dirs::{PrivateDirs, PrivateFiles, SharedTmp};
use rustix::fs::{CWD, Mode, OFlags};
use temp_dir::LockedTempDir;
pub use temp_dir::{clear_leftovers, may_be_a_tasks_own};

use super::Layout;
use super::layers::{Layer, Layers};
use super::layout::{etc, system};
use super::ruleset::LandlockRuleset;
use crate::admit::policy::Grants;
use crate::contract::Git;
use crate::disk::{Dir, DirEntry, open_without_links};
use crate::host::Host;
use crate::identity::Identity;
use crate::profiles::{Error, MountKind, ProfileContext, Right, TaskDirs};

pub enum Backend {
    /// A fresh root of mounts, with Landlock as a second layer where the kernel has it.
    Namespaces { layers: Layers, landlock: bool },
    /// The host's own tree, under Landlock rules alone.
    Landlock(Box<PrivateDirs>),
}

impl Backend {
    /// For a layout that is only to be read, as if these layers had namespaces.
    pub fn assuming(layers: Layers) -> Self {
        Self::Namespaces { layers, landlock: layers.abi() > 0 }
    }

    pub fn layers(&self) -> Layers {
        match self {
            Self::Namespaces { layers, .. } => *layers,
            Self::Landlock(private) => private.layers,
        }
    }

    /// What the profiles need to know of a task here.
    pub fn context<'a>(
        &self,
        host: &'a Host,
        workspace: &'a Path,
        grants: &'a Grants,
        identity: Identity,
    ) -> Result<ProfileContext<'a>, Error> {
        let own = self.private_dirs().map(|private| private.own().to_owned());
        let home = system::home(host, grants, own.as_ref().map(|own| own.join("home")));
        let mut ctx =
            ProfileContext::new(host, workspace, grants, identity, TaskDirs::new(home, own))?;
        if !self.layers().has(Layer::Broker) || grants.git == Git::Commit {
            ctx.find_protected()?;
        }
        Ok(ctx)
    }

    pub fn private_files(&self) -> std::io::Result<Option<PrivateFiles>> {
        self.private_dirs().map(PrivateDirs::files).transpose()
    }

    fn private_dirs(&self) -> Option<&PrivateDirs> {
        match self {
            Self::Namespaces { .. } => None,
            Self::Landlock(private) => Some(private),
        }
    }

    /// Adds the Landlock rules that need no mount of init's, so that they cost it no time.
    pub fn add_remaining_rules(
        &self,
        layout: &Layout,
        ruleset: &LandlockRuleset,
    ) -> Result<(), Error> {
        let allow = |file: OwnedFd| ruleset.allow_reading(file.as_fd());
        let allow_etc = |dir: OwnedFd| {
            // An entry that cannot be opened gets no rule, which is only stricter.
            let open = |entry: DirEntry| {
                rustix::fs::openat(&dir, entry.name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            };
            etc::entries().into_iter().flat_map(open).try_for_each(allow)
        };
        if let Self::Landlock(_) = self {
            return Ok(());
        }
        for mount in &layout.mounts {
            let open = || open_without_links(CWD, &mount.path, OFlags::PATH);
            let added = match mount.kind {
                MountKind::Readable => open().and_then(allow),
                MountKind::Host { right: Right::List, .. }
                    if mount.path.as_os_str() == etc::DIR =>
                {
                    open().and_then(allow_etc)
                }
                _ => continue,
            };
            added.map_err(|errno| Error::at(&mount.path)(errno.into()))?;
        }
        Ok(())
    }
}

/// Makes the `write` directories that are missing, for the user that the task runs as.
fn make_missing(layout: &Layout) -> Result<(), Error> {
    for path in &layout.missing {
        let existing = path.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("/"));
        let make = || {
            let top = Dir::reopen(open_without_links(CWD, existing, OFlags::PATH)?)?
                .filled_for(layout.identity);
            path.iter()
                .skip(existing.iter().count())
                .try_fold(top, |parent, name| parent.make(name))
        };
        make().map_err(Error::at(path))?;
    }
    Ok(())
}
