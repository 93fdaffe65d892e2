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
pub(crate) mod obeyed;
mod placeholders;
pub(crate) mod redact;
pub(crate) mod roots;
mod scan;
mod secrets;
pub(crate) mod settings;
pub mod store;
pub(crate) mod toolchain;
mod walk;

use std::sync::LazyLock;

pub use additions::{Additions, Mount, MountKind, Right};
pub use context::ProfileContext;
pub use dirs::TaskDirs;
pub use error::Error;
pub use placeholders::Placeholders;
pub use scan::WorkspaceScan;
pub use toolchain::{Cleaned, Cleaner};

use store::Store;

/// What must live as long as the task, and what is left to do once it has ended.
#[must_use]
#[derive(Default)]
pub struct PostRun {
    store: Option<Store>,
}

/// Reads the built-in data that nearly every task needs, for a caller with a core to spare.
pub fn preload() {
    LazyLock::force(&toolchain::TOOLCHAINS);
    LazyLock::force(&crate::variables::LISTS);
    LazyLock::force(&redact::RULES);
    LazyLock::force(&obeyed::OBEYED);
    LazyLock::force(&git::RULES);
}

impl ProfileContext<'_> {
    /// Runs every profile, and makes nothing on the disk. It is for explaining.
    pub fn resolve(&mut self) -> Result<(), Error> {
        self.dry = true;
        self.run_profiles()
    }

    /// Runs every profile, and gets the task's caches ready.
    pub fn prepare(&mut self) -> Result<PostRun, Error> {
        self.run_profiles()?;
        let Some(caches) = self.out.caches.take() else { return Ok(PostRun::default()) };
        match caches.apply(self) {
            Ok(store) => Ok(PostRun { store: Some(store) }),
            Err(error) => {
                let cache = self.host.cache.display();
                let note =
                    format!("downloads will not be kept, as {cache} cannot be used: {error}");
                self.out = Additions { notes: vec![note], ..Additions::default() };
                self.has_caches = false;
                self.run_profiles().map(|()| PostRun::default())
            }
        }
    }

    fn run_profiles(&mut self) -> Result<(), Error> {
        environment::add(self);
        toolchain::add(self)?;
        let repository = git::Repository::around(self)?;
        let shown = secrets::shown(self, repository.as_ref());
        named::add(self, shown)?;
        if !self.dry {
            self.scan.memory.get_mut().save();
        }
        git::add(self, repository)?;
        roots::add(self);
        Ok(())
    }
}

impl PostRun {
    /// Call it when no process of the task is left.
    pub fn finish(self, succeeded: bool) {
        if let Some(store) = self.store {
            store.finish(succeeded);
        }
    }
}
