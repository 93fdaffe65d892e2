//! The directories under `Host::cache`: one that lasts for each workspace, and scratch ones that end
//! with their task. A task sees only the `data` directory of a store.

mod prune;

pub(crate) use prune::{daily as prune_daily, remove as remove_tree};

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Mode;
use rustix::io::Errno;

pub use prune::{CacheEntry, clear, list, prune};

use super::context::ProfileContext;
use crate::digest::{random_hex, sha256};
use crate::disk::{self, Dir};
use crate::host::Host;
use crate::host::make_private;
use crate::identity::Identity;

/// Names the layout, so that another one starts afresh beside it.
const LAYOUT: &str = "stores-1";
/// Holds the skeletons of shadow directories, which are leased and pruned as stores are.
pub(crate) const SHADOWS: &str = "shadows-1";
/// Holds the workspace's path. Users of the store lock it shared, and its time is the last use.
const LEASE: &str = "workspace";
const FOR_OTHERS: &str = "/var/cache/pinfold";
const SCRATCH: &str = "scratch-";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Store {
    root: PathBuf,
    identity: Identity,
    lease: File,
    scratch: bool,
    /// Whether its task can download.
    pub grows: bool,
    /// Stamps that a change on the host may leave looking fresh.
    pub stale_on_failure: Vec<PathBuf>,
}

impl Store {
    /// Where the lasting store of a workspace is, or would be. Its links lead to other paths with
    /// mounts than without, so each way has its own.
    pub fn place(ctx: &ProfileContext) -> PathBuf {
        let user = ctx.identity.user.outside.to_le_bytes();
        let workspace = ctx.workspace.as_os_str().as_bytes();
        let key = [
            &user,
            &[u8::from(ctx.dirs.shown_at(&ctx.host.cache, "".as_ref()) == ctx.host.cache)][..],
            workspace,
        ]
        .concat();
        let for_another = ctx.dirs.walks_as_another(ctx.identity);
        let stores = if for_another { of_others(ctx.host) } else { ctx.host.cache.join(LAYOUT) };
        stores.join(&sha256(&key)[..32])
    }

    /// Makes a store beneath [`FOR_OTHERS`]. Its user can pass through, and has only its data.
    pub fn make_for_another(root: &Path, identity: Identity) -> io::Result<()> {
        if root.join("data").exists() {
            return Ok(());
        }
        let base = Path::new(FOR_OTHERS).parent().ok_or(Errno::INVAL)?;
        let mut dir = Dir::open(&base.join("."))?;
        for name in root.iter().skip(base.iter().count()) {
            dir = dir.make(name)?;
            rustix::fs::fchmod(&dir, Mode::from_raw_mode(0o711))?;
        }
        Ok(rustix::fs::fchmod(dir.filled_for(identity).make("data")?, Mode::RWXU)?)
    }

    /// Takes a lease on the store at `root`, making it if need be. One that belongs to no
    /// `workspace` ends with its task.
    pub fn open(root: PathBuf, workspace: Option<&Path>, identity: Identity) -> io::Result<Self> {
        let (scratch, workspace) = (workspace.is_none(), workspace.unwrap_or(Path::new("")));
        let path = root.join(LEASE);
        // Pruning may take the store away between opening the lease and locking it.
        for _ in 0..3 {
            // The cache directory may lie in a checkout, which then chose what is in it.
            match disk::has_no_symlinks(&root.join("data")) {
                Ok(true) => {}
                Ok(false) => return Err(io::Error::other("it holds a link")),
                Err(_) => {
                    let (parent, name) = root.parent().zip(root.file_name()).ok_or(Errno::INVAL)?;
                    make_private(parent)?;
                    Dir::open(parent)?.filled_for(identity).make(name)?.make("data")?;
                }
            }
            let lease = open_own(&path)?;
            lease.lock_shared()?;
            if !renew(&lease, &path, workspace)? {
                continue;
            }
            let (grows, stale_on_failure) = (false, Vec::new());
            return Ok(Self { root, identity, lease, scratch, grows, stale_on_failure });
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
        if !succeeded {
            for stamp in &self.stale_on_failure {
                // Failing to remove it only leaves the cache as it was.
                let _ = fs::remove_file(stamp);
            }
        }
        if self.grows
            && let Some(stores) = self.root.parent().filter(|dir| dir.ends_with(LAYOUT))
        {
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

/// Root's stores for tasks that run as another user with no mounts, and so cannot enter its home.
fn of_others(host: &Host) -> PathBuf {
    Path::new(FOR_OTHERS).join(&sha256(host.cache.as_os_str().as_bytes())[..16]).join(LAYOUT)
}

pub(super) fn scratch_path(host: &Host) -> PathBuf {
    host.cache.join(LAYOUT).join(format!("{SCRATCH}{}", random_hex::<8>()))
}

/// Takes the only lease on the directory `root`, making it if need be. `None` when it is in use.
pub(crate) fn try_lease(root: &Path, workspace: &Path) -> io::Result<Option<File>> {
    let path = root.join(LEASE);
    let lease = open_own(&path).or_else(|_| make_private(root).and_then(|()| open_own(&path)))?;
    match lease.try_lock() {
        Ok(()) => Ok(renew(&lease, &path, workspace)?.then_some(lease)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// Records the use of a locked lease. Returns false when pruning took it away before the lock.
fn renew(lease: &File, path: &Path, workspace: &Path) -> io::Result<bool> {
    let held = lease.metadata()?;
    if !path.metadata().is_ok_and(|current| current.ino() == held.ino()) {
        return Ok(false);
    }
    if held.len() == 0 {
        lease.write_all_at(workspace.as_os_str().as_bytes(), 0)?;
    } else if age(&held) > DAY {
        lease.set_modified(SystemTime::now())?;
    }
    Ok(true)
}

/// Opens one of the supervisor's own files in the cache directory, making it if it is missing.
pub(super) fn open_own(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)
}

fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default()
}
