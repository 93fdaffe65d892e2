//! Where the journals are, and their bound.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Saved;
use crate::{digest, disk};

pub const LOG: &str = "log";
/// How many bytes a journal holds. Pruning writes it, to measure each only once.
const SIZE: &str = "size";
const LAST_PRUNED: &str = "pruned";

/// Past any of these, the oldest journals go.
const MAX_BYTES: u64 = 16 << 30;
const MAX_JOURNALS: usize = 2000;
const MAX_AGE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
/// A run that kept this much prunes at once.
const LARGE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot use the journal at {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("run {0} is still going on or being undone: wait for it, or name an earlier one")]
    Running(String),
    #[error("several ids begin with `{0}`: give more of it")]
    Ambiguous(String),
    #[error("run {id} changed nothing at {path}: `pinfold changes {id}` lists what it did")]
    NoSuchPath { id: String, path: PathBuf },
}

impl JournalError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// Every workspace's journals. Each is named for its workspace and its run.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) state: PathBuf,
    dir: PathBuf,
}

fn prefix(workspace: &Path) -> String {
    format!("{}-", &digest::sha256(workspace.as_os_str().as_bytes())[..16])
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or(Duration::ZERO)
}

impl Store {
    pub fn under(state: &Path) -> Self {
        Self { state: state.to_owned(), dir: state.join("journals") }
    }

    pub(super) fn dir_of(&self, workspace: &Path, id: &str) -> PathBuf {
        self.dir.join(prefix(workspace) + id)
    }

    /// The journals whose names `wanted` picks, each with its last sign of life, newest first.
    fn list(&self, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<(SystemTime, PathBuf)>> {
        let mut found = Vec::new();
        for entry in disk::entries(&self.dir)? {
            if entry.kind.is_dir() && entry.name.to_str().is_some_and(&wanted) {
                let dir = self.dir.join(entry.name);
                // Another run may have pruned it since.
                if let Ok(metadata) = dir.join(LOG).metadata().or_else(|_| dir.metadata()) {
                    found.push((metadata.modified()?, dir));
                }
            }
        }
        found.sort_unstable_by(|a, b| b.cmp(a));
        Ok(found)
    }

    pub(super) fn dirs_of(&self, workspace: &Path) -> Result<Vec<PathBuf>, JournalError> {
        let prefix = prefix(workspace);
        let found =
            self.list(|name| name.starts_with(&prefix)).map_err(JournalError::at(&self.dir))?;
        Ok(found.into_iter().map(|(_, dir)| dir).collect())
    }

    /// The journal of the workspace's last run that changed something.
    pub fn last(&self, workspace: &Path) -> Result<Option<Saved>, JournalError> {
        for dir in self.dirs_of(workspace)? {
            if let Some(saved) = Saved::open(self, &dir)?
                && saved.has_changes()
            {
                return Ok(Some(saved));
            }
        }
        Ok(None)
    }

    /// The journal of the run whose id begins with `id`.
    pub fn find(&self, id: &str) -> Result<Option<Saved>, JournalError> {
        let matches = |name: &str| name.split_once('-').is_some_and(|(_, run)| run.starts_with(id));
        match self.list(matches).map_err(JournalError::at(&self.dir))?.as_slice() {
            [] => Ok(None),
            [(_, dir)] => Saved::open(self, dir),
            _ => Err(JournalError::Ambiguous(id.to_owned())),
        }
    }

    /// For the end of a run that left a journal with `kept_bytes` in it.
    pub(super) fn prune_if_due(&self, kept_bytes: u64) {
        let marker = self.dir.join(LAST_PRUNED);
        let pruned = marker.metadata().and_then(|marker| marker.modified());
        if kept_bytes >= LARGE_BYTES || !pruned.is_ok_and(|at| age(at) < PRUNE_INTERVAL) {
            // What cannot be pruned must not fail a run, and the next one tries again.
            let _ = self.prune(MAX_BYTES, MAX_JOURNALS).and_then(|()| fs::write(marker, "\n"));
        }
    }

    pub(super) fn prune(&self, max_bytes: u64, max_journals: usize) -> io::Result<()> {
        let mut bytes = 0_u64;
        for (newer, (time, dir)) in self.list(|_| true)?.into_iter().enumerate() {
            let log = File::open(dir.join(LOG));
            if log.as_ref().is_ok_and(|log| log.try_lock_shared().is_err()) {
                continue;
            }
            // One with no log yet is being made, or was left by a kill.
            if log.is_ok() {
                bytes = bytes.saturating_add(size(&dir).unwrap_or(0));
            }
            if bytes > max_bytes || newer >= max_journals || age(time) > MAX_AGE {
                // The log goes first, so that nobody takes a part of a journal for the whole.
                let removed = disk::default_if_missing(fs::remove_file(dir.join(LOG)));
                removed.and_then(|()| disk::default_if_missing(fs::remove_dir_all(&dir)))?;
            }
        }
        Ok(())
    }
}

fn size(dir: &Path) -> io::Result<u64> {
    let noted = dir.join(SIZE);
    if let Ok(Ok(bytes)) = fs::read_to_string(&noted).map(|text| text.parse()) {
        return Ok(bytes);
    }
    let mut bytes = 0;
    for entry in fs::read_dir(dir)? {
        bytes += entry?.metadata()?.len();
    }
    // On a full disk it is measured again next time.
    let _ = fs::write(noted, bytes.to_string());
    Ok(bytes)
}
