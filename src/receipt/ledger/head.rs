//! The `head` file: where the chain begins and ends, and the lock on the whole ledger.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::line::VERSION;
use super::{At, Ledger, LedgerError, open_at_once, open_private};
use crate::file_lock;

/// The head is rewritten in place by one write of less than a page, which a signal cannot tear.
const SIZE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    version: u32,
    /// The oldest record that has not been pruned.
    pub first: u64,
    pub next: u64,
    /// Of the newest record.
    pub hash: String,
    /// The open segment, and how much of it is counted.
    pub segment: u64,
    pub length: u64,
}

impl Default for Head {
    fn default() -> Self {
        Self { version: VERSION, first: 1, next: 1, hash: "0".repeat(64), segment: 1, length: 0 }
    }
}

impl Head {
    pub fn advance(&mut self, hash: String, bytes: usize) {
        self.hash = hash;
        self.next += 1;
        self.length += bytes as u64;
    }

    fn is_consistent(&self) -> bool {
        self.first.max(self.segment) <= self.next
            && self.next.max(self.length) < u64::MAX / 2
            && self.hash.len() == 64
            && self.hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

pub struct Locked<'a> {
    ledger: &'a Ledger,
    file: File,
}

impl<'a> Locked<'a> {
    pub fn exclusive(ledger: &'a Ledger) -> Result<Self, LedgerError> {
        let path = ledger.dir.join("head");
        let file = open_private(&path).at(&path)?;
        file_lock::take(&file, &path, File::try_lock).at(&path)?;
        Ok(Self { ledger, file })
    }

    /// The head under a reader's lock, or `None` when nothing was ever recorded.
    pub fn shared(ledger: &'a Ledger) -> Result<Option<(Self, Head)>, LedgerError> {
        let path = ledger.dir.join("head");
        let file = match open_at_once(File::options().read(true), &path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let first_run_began = || path.exists();
                return match ledger.dir.exists() && !ledger.segments()?.is_empty() {
                    true if !first_run_began() => {
                        Err(LedgerError::Head { dir: ledger.dir.clone() })
                    }
                    _ => Ok(None),
                };
            }
            opened => opened.at(&path)?,
        };
        file_lock::take(&file, &path, File::try_lock_shared).at(&path)?;
        let locked = Self { ledger, file };
        Ok(locked.read()?.map(|head| (locked, head)))
    }

    /// `None` for a new ledger.
    pub fn read(&self) -> Result<Option<Head>, LedgerError> {
        let dir = || self.ledger.dir.clone();
        let mut bytes = [0; SIZE];
        let length = self.file.read_at(&mut bytes, 0).at(&self.ledger.dir)?;
        if length == 0 && self.ledger.segments()?.is_empty() {
            return Ok(None);
        }
        match serde_json::from_slice::<Head>(&bytes[..length]) {
            Ok(Head { version, .. }) if version != VERSION => {
                Err(LedgerError::Version { dir: dir(), version })
            }
            Ok(head) if head.is_consistent() => Ok(Some(head)),
            _ => Err(LedgerError::Head { dir: dir() }),
        }
    }

    pub fn write(&self, head: &Head) -> Result<(), LedgerError> {
        let mut bytes = [b' '; SIZE];
        bytes[SIZE - 1] = b'\n';
        serde_json::to_writer(&mut bytes[..], head)
            .map_err(io::Error::from)
            .and_then(|()| self.file.write_all_at(&bytes, 0))
            .at(&self.ledger.dir)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Closing is not enough: a sandbox forked by another thread may hold a copy of the descriptor.
        let _ = self.file.unlock();
    }
}
