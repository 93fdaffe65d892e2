//! Keeps the stores within their bound.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{DAY, LAYOUT, LEASE, SCRATCH, SHADOWS, age, of_others, open_own};
use crate::digest::random_hex;
use crate::disk;
use crate::host::Host;

/// Past this total, the stores that were used longest ago go.
const MAX_BYTES: u64 = 10 << 30;
const UNUSED_DAYS: u64 = 30;
/// A store this young may not have been locked yet.
const SETTLING: Duration = Duration::from_secs(60);

/// One store on the disk.
#[derive(Debug, Serialize)]
pub struct CacheEntry {
    /// Empty for what a killed run left behind.
    pub workspace: String,
    pub bytes: u64,
    pub unused_days: u64,
    #[serde(skip)]
    root: PathBuf,
    #[serde(skip)]
    unused: Duration,
    #[serde(skip)]
    orphan: bool,
}

/// Every store, the most recently used first.
pub fn list(host: &Host) -> Vec<CacheEntry> {
    let mut all = measure(&host.cache.join(LAYOUT));
    if host.uid == 0 {
        all.extend(measure(&of_others(host)));
        all.sort_by_key(|kept| kept.unused);
    }
    all
}

/// Removes what is stale or over the bound, and returns it. A store in use stays.
pub fn prune(host: &Host) -> io::Result<Vec<CacheEntry>> {
    remove_idle(excess(skeletons(host)))?;
    remove_idle(excess(list(host)))
}

/// Removes every store that is not in use, and returns them.
pub fn clear(host: &Host) -> io::Result<Vec<CacheEntry>> {
    remove_idle(skeletons(host))?;
    remove_idle(list(host))
}

fn skeletons(host: &Host) -> Vec<CacheEntry> {
    [&host.cache, &host.state].iter().flat_map(|base| measure(&base.join(SHADOWS))).collect()
}

/// Measuring walks every store, so a run does it at most once a day.
pub fn daily(stores: &Path) {
    let Ok(stamp) = open_own(&stores.with_extension("pruned")) else { return };
    let due = stamp.metadata().is_ok_and(|stamp| age(&stamp) > DAY);
    if due && stamp.set_modified(SystemTime::now()).is_ok() {
        // A store that cannot be removed must not fail a task. `pinfold cache prune` reports it.
        let _ = remove_idle(excess(measure(stores)));
    }
}

fn measure(stores: &Path) -> Vec<CacheEntry> {
    let describe = |entry: disk::DirEntry| {
        let root = entry.kind.is_dir().then(|| stores.join(&entry.name))?;
        let lease = root.join(LEASE);
        let unused = age(&lease.metadata().or_else(|_| root.metadata()).ok()?);
        let workspace = disk::read(&lease, 8192).unwrap_or_default();
        let workspace = Path::new(OsStr::from_bytes(&workspace));
        let orphan = !workspace.exists() && (unused > SETTLING || workspace.is_absolute());
        let mut bytes = 0;
        visit(&root, |_, metadata| bytes += metadata.blocks() * 512);
        let (workspace, unused_days) =
            (workspace.display().to_string(), unused.div_duration_f64(DAY));
        Some(CacheEntry { workspace, bytes, unused_days: unused_days as u64, root, unused, orphan })
    };
    let mut all: Vec<_> =
        disk::list_dir_best_effort(stores, usize::MAX).into_iter().filter_map(describe).collect();
    all.sort_by_key(|kept| kept.unused);
    all
}

fn excess(mut all: Vec<CacheEntry>) -> Vec<CacheEntry> {
    let mut total = 0;
    all.retain(|kept| {
        let stale = kept.orphan || kept.unused_days >= UNUSED_DAYS;
        total += if stale { 0 } else { kept.bytes };
        stale || total > MAX_BYTES
    });
    all
}

fn remove_idle(stores: Vec<CacheEntry>) -> io::Result<Vec<CacheEntry>> {
    let mut removed = Vec::new();
    for kept in stores {
        let lease = open_own(&kept.root.join(LEASE));
        if lease.as_ref().map_or(kept.orphan, |lease| lease.try_lock().is_ok()) {
            // Moved away first, so that a run that starts now makes a new one.
            let away = kept.root.with_file_name(format!("{SCRATCH}{}", random_hex::<8>()));
            match fs::rename(&kept.root, &away) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                moved => moved.and_then(|()| remove(&away))?,
            }
            removed.push(kept);
        }
    }
    Ok(removed)
}

/// Removes a tree that no task is using. Go, for one, leaves its directories read-only.
pub fn remove(root: &Path) -> io::Result<()> {
    fs::remove_dir_all(root).or_else(|_| {
        visit(root, |path, metadata| {
            if metadata.is_dir() {
                let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
        fs::remove_dir_all(root)
    })
}

/// Shows each entry before going into it, and follows no link.
fn visit(root: &Path, mut each: impl FnMut(&Path, &fs::Metadata)) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        each(&path, &metadata);
        if metadata.is_dir() {
            pending.extend(
                disk::list_dir_best_effort(&path, usize::MAX).iter().map(|e| path.join(&e.name)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_stores_go_and_then_the_oldest_over_the_bound() {
        let kept = |name: &str, gigabytes: u64, unused_days, orphan| CacheEntry {
            workspace: name.into(),
            bytes: gigabytes << 30,
            unused_days,
            root: PathBuf::new(),
            unused: Duration::ZERO,
            orphan,
        };
        let all = vec![
            kept("gone", 9, 0, true),
            kept("new", 6, 1, false),
            kept("fits", 4, 2, false),
            kept("over", 1, 3, false),
            kept("old", 0, 30, false),
        ];
        let names: Vec<_> = excess(all).into_iter().map(|kept| kept.workspace).collect();
        assert_eq!(names, ["gone", "over", "old"]);
    }
}
