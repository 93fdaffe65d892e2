//! The directories under `Host::cache`: one that lasts for each workspace, and scratch ones that end
//! with their task. A task sees only the `data` directory of a store.

mod prune;

pub(crate) use prune::remove as remove_tree;

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use prune::{CacheEntry, clear, list, prune};

use super::context::ProfileContext;
use crate::digest::{random_hex, sha256};
use crate::disk::{self, Dir};
use crate::host::make_private;
use crate::identity::Identity;
use crate::sandbox::in_place::LockedTempDir;

/// Names the layout, so that another one starts afresh beside it.
const LAYOUT: &str = "stores-1";
/// Holds the workspace's path. Users of the store lock it shared, and its time is the last use.
const LEASE: &str = "workspace";
const SCRATCH: &str = "scratch-";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Store {
    root: PathBuf,
    identity: Identity,
    lease: File,
    scratch: bool,
    slot: Option<LockedTempDir>,
    /// Whether its task can download.
    pub grows: bool,
    /// Stamps that a change on the host may leave looking fresh.
    pub doubtful: Vec<PathBuf>,
}

impl Store {
    /// Where the lasting store of a workspace is, or would be. Its links lead to other paths with
    /// mounts than without, so each way has its own.
    pub fn place(ctx: &ProfileContext) -> PathBuf {
        let user = ctx.view.identity.user.outside.to_le_bytes();
        let workspace = ctx.view.workspace.as_os_str().as_bytes();
        let key = [&user, &[u8::from(ctx.in_place())][..], workspace].concat();
        ctx.host.cache.join(LAYOUT).join(&sha256(&key)[..32])
    }

    pub fn scratch(ctx: &ProfileContext) -> io::Result<Self> {
        let (host, identity) = (ctx.host, ctx.view.identity);
        // With no mounts the task must be able to walk there, whichever user it runs as.
        let slot = ctx.in_place().then(|| LockedTempDir::take(host, ctx.grants, "store", identity));
        let slot = slot.transpose()?;
        let root = match &slot {
            Some(slot) => slot.path().to_owned(),
            None => host.cache.join(LAYOUT).join(format!("{SCRATCH}{}", random_hex::<8>())),
        };
        let mut store = Self::open(root, Path::new(""), identity)?;
        (store.scratch, store.slot) = (true, slot);
        Ok(store)
    }

    /// Takes a lease on the store at `root`, making it if need be.
    pub fn open(root: PathBuf, workspace: &Path, identity: Identity) -> io::Result<Self> {
        let path = root.join(LEASE);
        // Pruning may take the store away between opening the lease and locking it.
        for _ in 0..3 {
            // The cache directory may lie in a checkout, which then chose what is in it.
            match disk::has_no_symlinks(&root.join("data")) {
                Ok(true) => {}
                Ok(false) => return Err(io::Error::other("it holds a link")),
                Err(_) => {
                    make_private(&root)?;
                    Dir::open(&root)?.filled_for(identity).make("data")?;
                }
            }
            let lease = open_own(&path)?;
            lease.lock_shared()?;
            let held = lease.metadata()?;
            if !path.metadata().is_ok_and(|current| current.ino() == held.ino()) {
                continue;
            }
            if held.len() == 0 {
                lease.write_all_at(workspace.as_os_str().as_bytes(), 0)?;
            } else if age(&held) > DAY {
                lease.set_modified(SystemTime::now())?;
            }
            let (scratch, grows, doubtful) = (false, false, Vec::new());
            return Ok(Self { root, identity, lease, scratch, slot: None, grows, doubtful });
        }
        Err(io::Error::other("it keeps being removed"))
    }

    /// A path in the store that no task sees.
    pub fn private(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn data_path(&self) -> PathBuf {
        self.root.join("data")
    }

    pub fn data(&self) -> io::Result<Dir> {
        Ok(Dir::open(&self.data_path())?.filled_for(self.identity))
    }

    pub fn finish(self, succeeded: bool) {
        for stamp in self.doubtful.iter().filter(|_| !succeeded) {
            // Failing to remove it only leaves the cache as it was.
            let _ = fs::remove_file(stamp);
        }
        if let Some(stores) = self.root.parent().filter(|_| self.grows && self.slot.is_none()) {
            prune::daily(stores);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.scratch {
            // What is left is found by the next pruning.
            let _ = prune::remove(&self.root);
        }
        // A sandbox forked meanwhile may hold a copy of the descriptor.
        let _ = self.lease.unlock();
    }
}

/// Opens one of the supervisor's own files in the cache directory, making it if it is missing.
pub(super) fn open_own(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)
}

fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default()
}
