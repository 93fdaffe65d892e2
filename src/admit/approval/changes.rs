//! How a snapshot differs from its commit. The index and git's filters have no say in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::snapshot::Entry;
use super::{Blob, Error, Snapshot};
use crate::admit::policy::is_secret;

/// Past either, a change is named and its content is not shown.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 16 << 20;
/// After this, diffs are still true but no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Change {
    pub path: PathBuf,
    pub how: How,
    /// Git's modes, before and after.
    pub modes: [Option<u32>; 2],
    /// `None` when it is binary, large, a secret or a submodule.
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Added,
    Changed,
    Removed,
    /// Its files are bound, but not compared with anything.
    Submodule,
}

/// `read` gives the content of committed blobs, in order.
pub fn changes(
    snapshot: &Snapshot,
    read: impl FnOnce(&[&str]) -> io::Result<Vec<Vec<u8>>>,
) -> Result<Vec<Change>, Error> {
    let tree = &snapshot.committed.tree;
    let is_submodule = |path: &Path| tree.get(path).is_some_and(|blob| blob.size.is_none());
    let (mut differing, mut budget) = (Vec::new(), MAX_BYTES);
    for path in BTreeSet::from_iter(tree.keys().chain(snapshot.files.keys())) {
        let (old, new) = (tree.get(path), snapshot.files.get(path));
        if old.zip(new).is_some_and(is_same) || path.ancestors().skip(1).any(is_submodule) {
            continue;
        }
        let size = old.and_then(|old| old.size).unwrap_or(0) + new.map_or(0, |new| new.size);
        let is_shown =
            size <= MAX_FILE_BYTES.min(budget) && !is_submodule(path) && !is_secret(path);
        budget -= if is_shown { size } else { 0 };
        differing.push((path, old, new, is_shown));
    }
    let shown = differing.iter().filter(|(.., is_shown)| *is_shown);
    let ids: Vec<_> = shown.filter_map(|(_, old, ..)| Some((*old)?.id.as_str())).collect();
    let mut blobs = read(&ids).map_err(Error::Git)?.into_iter();
    let (mut changes, deadline) = (Vec::new(), Instant::now() + TIMEOUT);
    for (path, old, new, is_shown) in differing {
        let mut diff = None;
        if is_shown {
            let before = old.and_then(|_| blobs.next()).unwrap_or_default();
            let after = new.map(|new| snapshot.content(path, new)).transpose()?;
            diff = unified(&before, &after.unwrap_or_default(), deadline);
        }
        let how = match (old, new) {
            _ if is_submodule(path) => How::Submodule,
            (None, _) => How::Added,
            (_, None) => How::Removed,
            _ => How::Changed,
        };
        let modes = [old.map(|old| old.mode), new.map(|new| new.mode)];
        changes.push(Change { path: path.clone(), how, modes, diff });
    }
    Ok(changes)
}

fn is_same((old, new): (&Blob, &Entry)) -> bool {
    old.mode == new.mode && (old.id == new.sha1 || old.id == new.sha256)
}

/// `None` if either is binary.
pub fn unified(before: &[u8], after: &[u8], deadline: Instant) -> Option<String> {
    let text = |bytes: &[u8]| (!bytes.contains(&0)).then(|| String::from_utf8_lossy(bytes).into());
    let (before, after): (String, String) = (text(before)?, text(after)?);
    let lines = similar::TextDiff::configure().deadline(deadline).diff_lines(&before, &after);
    Some(lines.unified_diff().to_string())
}
