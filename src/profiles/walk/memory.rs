//! What earlier walks saw, kept in the state directory, where no task can write. A memory that is
//! missing, damaged or of another version is an empty one, and only costs time.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::{Stamp, Wanted};
use crate::admit::policy::PatternRule;
use crate::disk::{self, Dir};
use crate::{digest, host, paths};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;
/// Beyond this many memories, the older half goes.
const MAX_FILES: usize = 512;
/// Reading fewer entries than this again is quicker than writing the memory.
const WORTH_SAVING: usize = 400;

/// The wanted entries of one directory.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listing<'a> {
    #[serde(borrow, serialize_with = "as_bytes")]
    pub path: Cow<'a, [u8]>,
    pub stamp: Option<Stamp>,
    /// For each, a byte with its kind and what is wanted, its name, and a NUL.
    #[serde(borrow, serialize_with = "as_bytes")]
    entries: Cow<'a, [u8]>,
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

const REPORT: u8 = 0x10;
const ENTER: u8 = 0x20;

impl<'a> Listing<'a> {
    pub fn new(
        path: Cow<'a, [u8]>,
        stamp: Option<Stamp>,
        kept: &[(&[u8], FileType, Wanted)],
    ) -> Self {
        let mut entries = Vec::new();
        for (name, kind, wanted) in kept {
            let wanted = (u8::from(wanted.report) * REPORT) | (u8::from(wanted.enter) * ENTER);
            entries.push((kind.as_raw_mode() >> 12) as u8 | wanted);
            entries.extend_from_slice(name);
            entries.push(0);
        }
        Self { path, stamp, entries: entries.into() }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&[u8], FileType, Wanted)> {
        self.entries.split(|byte| *byte == 0).filter_map(<[u8]>::split_first).map(|(mark, name)| {
            let wanted = Wanted { report: mark & REPORT != 0, enter: mark & ENTER != 0 };
            (name, FileType::from_raw_mode(u32::from(mark & 0xf) << 12), wanted)
        })
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }
}

/// The listings of a memory, in the order of their paths.
pub(super) struct Listings<'a> {
    all: Vec<Listing<'a>>,
    next: usize,
}

impl<'a> Listings<'a> {
    pub fn of(memory: &'a Memory) -> Self {
        Self { all: postcard::from_bytes(&memory.listings).unwrap_or_default(), next: 0 }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&mut self, dir: &Path) -> Option<Listing<'a>> {
        if self.all.get(self.next).is_none_or(|next| *next.path != *dir.as_os_str().as_bytes()) {
            self.next = self.all.binary_search_by(|it| paths::order(it.path(), dir)).ok()?;
        }
        self.next += 1;
        Some(self.all[self.next - 1].clone())
    }
}

/// The memory of one tree under one filter.
pub struct Memory {
    file: PathBuf,
    listings: Vec<u8>,
    /// One more thing that is known while a file keeps its stamp.
    note: Option<(Stamp, Vec<u8>)>,
    is_new: bool,
    changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    version: u32,
    #[serde(serialize_with = "as_bytes")]
    listings: &'a [u8],
    note: Option<(Stamp, Vec<u8>)>,
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish().to_le_bytes()
}

impl Memory {
    /// `key` and `patterns` are all that the filter depends on.
    pub fn load(state: &Path, root: &Path, key: &[&[u8]], patterns: &[PatternRule]) -> Self {
        let patterns = patterns.iter().map(PatternRule::key).collect::<String>();
        let version = env!("CARGO_PKG_VERSION");
        let ours = [version.as_bytes(), root.as_os_str().as_bytes(), patterns.as_bytes()];
        let name = digest::sha256(&[&ours, key].concat().join(&0));
        let file = state.join("listings").join(&name[..32]);
        let bytes = disk::read(&file, MAX_BYTES).unwrap_or_default();
        let whole = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum);
        let stored = whole.and_then(|(body, _)| postcard::from_bytes::<Stored>(body).ok());
        let (listings, note) = match stored {
            Some(Stored { version: VERSION, listings, note }) => (listings.to_vec(), note),
            _ => Default::default(),
        };
        Self { file, listings, note, is_new: bytes.is_empty(), changed: false }
    }

    /// `cost` is the work that these listings would spare the next walk.
    pub(super) fn encode_if_worth(&self, listings: &[Listing], cost: usize) -> Option<Vec<u8>> {
        if cost < WORTH_SAVING + listings.len() {
            return None;
        }
        postcard::to_allocvec(listings).ok()
    }

    pub(super) fn set_listings(&mut self, encoded: Vec<u8>) {
        (self.listings, self.changed) = (encoded, true);
    }

    pub fn note(&self, stamp: Stamp) -> Option<&[u8]> {
        self.note.as_ref().filter(|(then, _)| *then == stamp).map(|(_, note)| note.as_slice())
    }

    pub fn set_note(&mut self, stamp: Stamp, note: Vec<u8>) {
        (self.note, self.changed) = (Some((stamp, note)), true);
    }

    pub fn save(&mut self) {
        if std::mem::take(&mut self.changed) {
            // Without it the next walk is as right, and slower.
            let _ = self.write();
        }
    }

    fn write(&self) -> io::Result<()> {
        let (Some(dir), Some(name)) = (self.file.parent(), self.file.file_name()) else {
            return Ok(());
        };
        if self.is_new {
            host::make_private(dir)?;
            prune(dir)?;
        }
        let stored = Stored { version: VERSION, listings: &self.listings, note: self.note.clone() };
        let mut bytes = postcard::to_allocvec(&stored).map_err(io::Error::other)?;
        bytes.extend(checksum(&bytes));
        Dir::open(dir)?.put(name, bytes.as_slice(), None)
    }
}

fn prune(dir: &Path) -> io::Result<()> {
    let dir = Dir::open(dir)?;
    let mut files = dir.entries()?;
    if files.len() >= MAX_FILES {
        files.sort_by_cached_key(|file| dir.stat(&file.name).map_or(0, |stat| stat.st_mtime));
        files[..MAX_FILES / 2].iter().try_for_each(|file| dir.remove(&file.name))?;
    }
    Ok(())
}
