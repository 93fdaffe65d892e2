//! The hash-chained record of every run and refusal.
//!
//! Records are lines in segment files, each file named for the number of its first record. A small
//! `head` file says where the chain ends, which makes an append cost the same at any length and
//! makes truncation visible. A record is written before the head that counts it, so a writer that
//! is killed leaves at most one line, whole or torn, beyond the head.

mod bundle;
mod head;
mod line;
mod prune;
mod read;
mod skim;
mod verify;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use bundle::{Bundle, BundleError};
use head::{Head, Locked};
use line::Line;
pub use verify::{Damage, Verified};

use super::Receipt;
use crate::host::make_private;

/// A segment is closed once it is this long.
const SEGMENT_BYTES: u64 = 8 << 20;
/// The oldest segment is dropped beyond this many, which bounds the ledger at about 1 GiB.
const SEGMENTS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(
        "cannot use the ledger at {path}: {cause}\nMake it usable, or set XDG_STATE_HOME to a writable folder."
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "the ledger's head is missing or damaged, so nothing can be chained to it\nMove {dir} aside to keep it as evidence and start a new ledger."
    )]
    Head { dir: PathBuf },
    #[error("the ledger in {dir} has format {version}, which this Pinfold does not know")]
    Version { dir: PathBuf, version: u32 },
}

trait At<T> {
    fn at(self, path: &Path) -> Result<T, LedgerError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, LedgerError> {
        self.map_err(|cause| LedgerError::Io { path: path.to_owned(), cause })
    }
}

#[derive(Clone, Debug)]
pub struct Ledger {
    dir: PathBuf,
    segment_bytes: u64,
}

impl Ledger {
    /// The ledger under a state directory. Nothing is opened or made until it is used.
    pub fn under(state: &Path) -> Self {
        Self { dir: state.join("ledger"), segment_bytes: SEGMENT_BYTES }
    }

    /// Adds one record. A run has two: one from before it starts, and one from when it has ended.
    pub fn append(&self, receipt: &Receipt) -> Result<(), LedgerError> {
        let record = serde_json::to_vec(receipt).map_err(io::Error::from).at(&self.dir)?;
        let (locked, mut head) = self.lock_for_writing()?;
        let mut segment = self.open_segment(head.segment)?;
        if !self.recover(&segment, &locked, &mut head)? || head.length >= self.segment_bytes {
            // A damaged segment is left as it is, for `verify` to show.
            self.close_segment(&locked, &mut head)?;
            segment = self.open_segment(head.segment)?;
        }
        let (line, hash) = line::seal(head.next, &head.hash, &record);
        segment.write_all_at(&line, head.length).at(&self.segment_path(head.segment))?;
        head.advance(hash, line.len());
        locked.write(&head)
    }

    fn lock_for_writing(&self) -> Result<(Locked<'_>, Head), LedgerError> {
        let locked = Locked::exclusive(self)?;
        let head = match locked.read()? {
            Some(head) => head,
            None => {
                locked.write(&Head::default())?;
                Head::default()
            }
        };
        Ok((locked, head))
    }

    /// Counts or cuts off what a killed writer left. False when the segment is damaged instead.
    fn recover(
        &self,
        segment: &File,
        locked: &Locked,
        head: &mut Head,
    ) -> Result<bool, LedgerError> {
        let path = self.segment_path(head.segment);
        let length = segment.metadata().at(&path)?.len();
        if length <= head.length {
            return Ok(length == head.length);
        }
        let bytes = fs::read(&path).at(&path)?;
        let tail = bytes.get(head.length as usize..).unwrap_or_default();
        if !tail.contains(&b'\n') {
            segment.set_len(head.length).at(&path)?;
            return Ok(true);
        }
        let Some(line) = Line::parse(tail).filter(|line| line.follows(head.next, &head.hash))
        else {
            return Ok(false);
        };
        head.advance(line.hash.to_owned(), tail.len());
        locked.write(head).map(|()| true)
    }

    fn close_segment(&self, locked: &Locked, head: &mut Head) -> Result<(), LedgerError> {
        if head.segment == head.next {
            // No record of it was counted, so the next segment needs its name.
            let path = self.segment_path(head.segment);
            fs::rename(&path, path.with_extension("damaged")).at(&path)?;
        }
        (head.segment, head.length) = (head.next, 0);
        let segments = self.segments()?;
        if let Some(oldest_kept) = segments.iter().rev().nth(SEGMENTS - 2) {
            head.first = head.first.max(*oldest_kept);
        }
        locked.write(head)?;
        self.remove_pruned(head)
    }

    fn segment_path(&self, first: u64) -> PathBuf {
        self.dir.join(format!("{first:012}.jsonl"))
    }

    fn open_segment(&self, first: u64) -> Result<File, LedgerError> {
        let path = self.segment_path(first);
        open_private(&path).at(&path)
    }

    /// The number of each segment's first record, in order.
    fn segments(&self) -> Result<Vec<u64>, LedgerError> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.dir).at(&self.dir)? {
            let name = entry.at(&self.dir)?.file_name();
            found.extend(
                name.to_str().and_then(|name| name.strip_suffix(".jsonl")?.parse::<u64>().ok()),
            );
        }
        found.sort_unstable();
        Ok(found)
    }
}

/// Opens a file that only its owner can read, making it and its directories when they are missing.
fn open_private(path: &Path) -> io::Result<File> {
    let open =
        || open_at_once(File::options().read(true).write(true).create(true).mode(0o600), path);
    match (open(), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == io::ErrorKind::NotFound => {
            make_private(dir)?;
            open()
        }
        (opened, _) => opened,
    }
}

/// A pipe in a file's place then fails at the first read or write, and holds nobody up.
fn open_at_once(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags(libc::O_NONBLOCK).open(path)
}

#[cfg(test)]
mod tests;
