//! What ordinary work needs beside its grants: the environment, toolchains, caches and git.
//!
//! A profile reads the disk and returns [`Additions`]. It touches no sandbox, and changes nothing
//! until [`ProfileContext::prepare`] carries out its effects.

mod additions;
mod context;
mod dirs;
pub mod environment;
mod error;
pub(crate) mod git;
mod named;
mod obeyed;
pub(crate) mod redact;
mod scan;
mod secrets;
pub mod store;
pub(crate) mod toolchain;
mod walk;

use std::ffi::OsString;

pub use additions::{Additions, Mount, MountKind, Right};
pub use context::ProfileContext;
pub use dirs::TaskDirs;
pub use error::Error;
pub use toolchain::{Cleaned, Cleaner};

use crate::contract::Git;
use store::Store;

/// What must live as long as the task, and what is left to do once it has ended.
#[must_use]
#[derive(Default)]
pub struct PostRun {
    store: Option<Store>,
    git: Option<git::Mirror>,
    reads_git: bool,
    pub repository: Option<git::Repository>,
}

impl ProfileContext<'_> {
    /// Runs every profile, and makes nothing on the disk. It is for explaining.
    pub fn resolve(&mut self) -> Result<(), Error> {
        self.dry = true;
        self.run_profiles().map(drop)
    }

    /// Runs every profile, and gets the task's caches ready.
    pub fn prepare(&mut self) -> Result<PostRun, Error> {
        let post_run = self.run_profiles()?;
        let Some(caches) = self.out.caches.take() else { return Ok(post_run) };
        match caches.apply(self) {
            Ok(store) => Ok(PostRun { store: Some(store), ..post_run }),
            Err(error) => {
                drop(post_run);
                let cache = self.host.cache.display();
                let note =
                    format!("downloads will not be kept, as {cache} cannot be used: {error}");
                self.out = Additions { notes: vec![note], ..Additions::default() };
                self.has_caches = false;
                self.run_profiles()
            }
        }
    }

    fn run_profiles(&mut self) -> Result<PostRun, Error> {
        environment::add(self);
        toolchain::add(self)?;
        let repository = git::Repository::around(self)?;
        let shown = secrets::shown(self, repository.as_ref());
        named::add(self, shown)?;
        if !self.dry {
            self.scan.memory.get_mut().save();
        }
        let git = git::add(self, repository.as_ref())?;
        let reads_git = repository.is_some() && self.grants.git == Git::Read;
        Ok(PostRun { store: None, git, reads_git, repository })
    }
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
