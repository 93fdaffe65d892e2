//! What one agent keeps for one workspace, in the state directory. No agent outside a sandbox reads
//! it, so nothing that is planted here runs unconfined.
//!
//! `home` holds the agent's directories, and is the sandbox's to write: nothing in it is trusted, and
//! no link in it is followed. `logins` holds those that were made inside, and `copied` has an empty
//! file for each login in `home` that is only a copy with placeholders.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use crate::digest::sha256;
use crate::disk::{self, Dir};
use crate::host::{Host, make_private};
use crate::profiles::settings;

/// Names the format.
const DIR: &str = "agents-1";

pub struct Store {
    top: PathBuf,
    /// Shared by every sandbox that uses the store.
    in_use: OnceLock<File>,
}

/// The right to fill the store, which one start has at a time.
pub struct Filling {
    _lock: File,
    /// No other sandbox has it now.
    pub is_alone: bool,
}

impl Store {
    pub fn of(host: &Host, workspace: &Path, profile: &str) -> Self {
        let workspace = &sha256(workspace.as_os_str().as_bytes())[..16];
        Self { top: host.state.join(DIR).join(workspace).join(profile), in_use: OnceLock::new() }
    }

    pub fn home(&self) -> PathBuf {
        self.top.join("home")
    }

    pub fn login(&self, name: &str) -> PathBuf {
        self.top.join("logins").join(name)
    }

    fn mark(&self, name: impl AsRef<Path>) -> PathBuf {
        self.top.join("copied").join(name)
    }

    /// The file as the agent last left it.
    pub fn last(&self, dir: &Path, name: &str) -> Option<Value> {
        settings::read_without_links(&self.home().join(dir).join(name), name.as_ref()).ok()
    }

    pub fn new_login(&self, dir: &Path, name: &str) -> Option<Value> {
        if self.mark(name).exists() { None } else { self.last(dir, name) }
    }

    /// Whether `login` was made inside, and the agent has since removed its copy.
    pub fn has_logged_out(&self, dir: &Path, login: &Path) -> bool {
        let name = login.file_name().unwrap_or_default();
        login.starts_with(&self.top)
            && self.mark(name).exists()
            && self.home().join(dir).join(name).symlink_metadata().is_err()
    }

    pub fn fill(&self) -> io::Result<Filling> {
        ["home", "logins", "copied"].iter().try_for_each(|it| make_private(&self.top.join(it)))?;
        let lock = File::open(&self.top)?;
        lock.lock()?;
        let in_use = File::open(self.home())?;
        let is_alone = in_use.try_lock().is_ok();
        in_use.lock_shared()?;
        let _ = self.in_use.set(in_use);
        Ok(Filling { _lock: lock, is_alone })
    }

    pub fn adopt(&self, name: &str, login: &Value) -> io::Result<()> {
        let text = settings::text(login, name.as_ref())?;
        Dir::open(&self.top.join("logins"))?.put(name, text.as_bytes(), None)
    }

    /// Records whether the agent is given a copy of the login `name`.
    pub fn set_copied(&self, name: &str, is_copied: bool) -> io::Result<()> {
        if is_copied {
            return fs::write(self.mark(name), "");
        }
        disk::default_if_missing(fs::remove_file(self.login(name)))?;
        disk::default_if_missing(fs::remove_file(self.mark(name)))
    }
}
