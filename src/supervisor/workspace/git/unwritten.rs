//! The protected files that a checkout could not make in a working tree other than the workspace's.
//!
//! Git would take them for deleted, and `git commit -a` would be refused. So they have its
//! `skip-worktree` mark, but only until the sandbox ends: git overlooks a file that has it.

use std::collections::{BTreeMap, HashSet};
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::GitGuard;
use super::files::{self, exists};
use crate::identity::Identity;
use crate::profiles::git::{Entry, Hash, Index};

/// More protected files than any repository has.
const MAX_PENDING: usize = 4096;
/// With another git, such as an editor's, that has the lock.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Unwritten {
    /// Until the checkout installs its index.
    pending: HashSet<PathBuf>,
    /// For each index, its hash and the entries that have the mark.
    marked: BTreeMap<PathBuf, (Hash, HashSet<Vec<u8>>)>,
}

impl Unwritten {
    pub fn add(&mut self, path: &Path) {
        if self.pending.len() < MAX_PENDING {
            self.pending.insert(path.to_owned());
        }
    }

    pub fn moved(&mut self, from: &Path, to: &Path) {
        let follow = |(index, marks): (PathBuf, _)| {
            (index.strip_prefix(from).map(|rest| to.join(rest)).unwrap_or(index), marks)
        };
        self.marked = std::mem::take(&mut self.marked).into_iter().map(follow).collect();
    }
}

impl GitGuard {
    /// `entries` are about to be the index of `top`, which has the git directory `dir`.
    pub(super) fn mark_unwritten(
        &mut self,
        top: &Path,
        dir: &Path,
        hash: Hash,
        entries: &mut [Entry],
    ) {
        let pending: HashSet<_> =
            self.unwritten.pending.extract_if(|path| path.starts_with(top)).collect();
        if pending.is_empty() || self.repository().is_some_and(|it| it.top == top) {
            return;
        }
        for entry in entries.iter_mut().filter(|entry| !entry.marks.skip) {
            let path = top.join(entry.path());
            if pending.contains(&path) && !exists(&path) {
                entry.marks.skip = true;
                let marked = self.unwritten.marked.entry(dir.join("index"));
                marked.or_insert_with(|| (hash, HashSet::new())).1.insert(entry.path.clone());
                self.notes.checkouts.entry(top.to_owned()).or_default().skipped.insert(path);
            }
        }
    }

    /// Returns a line for each index that keeps its marks.
    pub(super) fn unmark(&self) -> Vec<String> {
        let marked = self.unwritten.marked.iter().filter(|(index, _)| exists(index));
        let failure = |(index, (hash, paths)): (&PathBuf, &(Hash, _))| {
            let unmarked = unmark(index, *hash, paths, self.layout.identity);
            self.replaced(index);
            unmarked.err().map(|error| format!(
                "{index:?} still marks protected files as `skip-worktree`, so git overlooks them: {error}"
            ))
        };
        marked.filter_map(failure).collect()
    }
}

/// Under git's own lock. The index keeps its time, by which git knows which entries to trust.
fn unmark(path: &Path, hash: Hash, marked: &HashSet<Vec<u8>>, owner: Identity) -> io::Result<()> {
    const LOCK: &str = "index.lock";
    let (dir, name) = files::parent(path)?;
    let dir = dir.filled_for(owner);
    let began = Instant::now();
    let mut lock = loop {
        match dir.create(LOCK) {
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists && began.elapsed() < PATIENCE =>
            {
                std::thread::sleep(PATIENCE / 100);
            }
            lock => break lock?,
        }
    };
    let mut install = || {
        let old = path.symlink_metadata()?;
        let mut entries = Index::read(path, hash)?.entries().ok_or(io::ErrorKind::InvalidData)?;
        entries.iter_mut().for_each(|entry| entry.marks.skip &= !marked.contains(&entry.path));
        lock.write_all(&Index::of(&entries, hash)?.bytes)?;
        lock.set_permissions(Permissions::from_mode(old.mode() & 0o666))?;
        lock.set_modified(old.modified()?)?;
        dir.rename(LOCK, name)
    };
    // The first error is the one to report.
    install().inspect_err(|_| drop(dir.remove(LOCK)))
}
