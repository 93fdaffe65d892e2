//! A journal, read back.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::changes::Changes;
use super::files::{self, Cursor};
use super::finish::find_unchanged;
use super::history::History;
use super::record::{self, Op, Record, Time};
use super::settle::GRACE;
use super::store::{JournalError, LOG, Store};
use super::tree::Tree;
use crate::disk::Dir;

pub struct Saved {
    /// Its run's.
    pub id: String,
    pub workspace: PathBuf,
    pub(super) store: Store,
    pub(super) path: PathBuf,
    pub(super) dir: Dir,
    pub(super) log: File,
    pub(super) root: OwnedFd,
    pub(super) tree: Tree,
    pub(super) history: History,
    /// The run changed nothing later than this.
    pub(super) ended: Time,
    pub(super) is_running: bool,
}

/// Whether the disk shows that a call with no recorded outcome was made.
pub fn took_effect(op: &Op, cursor: &mut Cursor) -> bool {
    let mut stat = |path| cursor.stat(Path::new(path));
    match op {
        Op::Write { .. } | Op::Metadata { .. } => true,
        Op::Create { path, .. } => !stat(path).is_err_and(|error| files::is_absent(&error)),
        Op::Remove { path } => stat(path).is_err_and(|error| files::is_absent(&error)),
        Op::Rename { from, to, inode, .. } => {
            stat(to).is_ok_and(|stat| stat.st_ino == *inode)
                || stat(from).is_err_and(|error| files::is_absent(&error))
        }
    }
}

/// False if the log stays locked. A fork of a supervisor that has just gone holds it a moment longer.
pub fn lock(attempt: impl Fn() -> Result<(), TryLockError>) -> io::Result<bool> {
    for _ in 0..50 {
        match attempt() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            locked => return Ok(locked.map(|()| true)?),
        }
    }
    Ok(false)
}

impl Saved {
    /// `None` if its run recorded nothing.
    pub(super) fn open(store: &Store, path: &Path) -> Result<Option<Self>, JournalError> {
        match File::open(path.join(LOG)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            log => log.and_then(|log| Self::read(store, path, log)).map_err(JournalError::at(path)),
        }
    }

    fn read(store: &Store, path: &Path, mut log: File) -> io::Result<Option<Self>> {
        let is_running = !lock(|| log.try_lock_shared())?;
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        let mut records = record::decode(&bytes)?.into_iter();
        let Some(Record::Start { workspace }) = records.next() else { return Ok(None) };
        let workspace = PathBuf::from(workspace);
        let root = files::open_root(&workspace).map_err(|error| {
            io::Error::other(format!("cannot open its workspace, {}: {error}", workspace.display()))
        })?;
        let (dir, mut cursor, mut tree) =
            (Dir::open(path)?, Cursor::new(root.as_fd()), Tree::default());
        for record in records {
            tree.apply(record);
        }
        let mut history = History::load(path)?;
        if let Some(op) = &tree.pending {
            let succeeded =
                history.last_call_succeeded.get_or_insert_with(|| took_effect(op, &mut cursor));
            tree.apply(Record::Done(*succeeded));
        }
        tree.fold();
        let ended = match &tree.end {
            Some(end) => end.at,
            None => {
                for id in find_unchanged(&tree, &mut cursor, dir.as_fd()) {
                    tree.mark_unchanged(id);
                }
                (log.metadata()?.modified()? + GRACE).into()
            }
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let id = name.split_once('-').map_or(&*name, |(_, id)| id).to_owned();
        let (store, path) = (store.clone(), path.to_owned());
        Ok(Some(Self {
            id,
            workspace,
            store,
            path,
            dir,
            log,
            root,
            tree,
            history,
            ended,
            is_running,
        }))
    }

    /// False for a run that goes on, was killed, or could not record all that it did.
    pub fn has_ended(&self) -> bool {
        self.tree.end.is_some()
    }

    /// When the run changed files. The start is by the file system's own, coarser clock.
    pub fn period(&self) -> io::Result<RangeInclusive<SystemTime>> {
        let ended = SystemTime::UNIX_EPOCH + Duration::new(self.ended.0 as u64, self.ended.1);
        Ok(self.log.metadata()?.created()?..=ended)
    }

    /// Whether a file outside the output directories is as the run, and the run alone, left it.
    pub fn is_as_left(&self, path: &Path, stat: &rustix::fs::Stat) -> bool {
        let node = self.tree.find(path).map(|id| &self.tree[id]);
        node.is_some_and(|node| !node.foreign && node.end == Some(record::Stamp::of(stat)))
    }

    /// The run changed more than its log holds.
    pub(super) fn was_cut_short(&self) -> bool {
        self.log.metadata().is_ok_and(|log| log.permissions().readonly())
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.tree.changes().is_empty() || self.was_cut_short()
    }

    pub fn changes(&self) -> Changes {
        Changes::of(&self.tree, usize::MAX)
    }
}
