//! A journal's log as stored: a header line, then records in postcard, each after its length.
//!
//! Postcard goes by position, so a change to the order of any field or variant here is a new
//! version. A path is relative to the workspace, or absolute for a git directory outside it.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

pub const HEADER: &[u8] = b"pinfold journal 1\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Start {
        workspace: OsString,
    },
    Git(GitDirs),
    /// How a file was before the run touched it. A second one adds its content.
    Old {
        path: OsString,
        old: Old,
    },
    /// Written before the call is made.
    Begin(Op),
    /// Whether that call succeeded. It is written late, so a kill can lose the last one.
    Done(bool),
    /// Nothing beneath this directory is recorded.
    Output {
        path: OsString,
    },
    /// How the run left a file that it no longer has open.
    Settled {
        path: OsString,
        stamp: Stamp,
    },
    /// Not all of this file is the run's work.
    Foreign {
        path: OsString,
    },
    End(End),
    /// A file that is kept only because it was moved to a private directory.
    Rescued {
        path: OsString,
        old: Old,
    },
    /// Pinfold has replaced a file on the task's behalf, so its stamp no longer holds.
    Unsettled {
        path: OsString,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// It takes the place of whatever has the name.
    Create {
        path: OsString,
        is_dir: bool,
    },
    Write {
        path: OsString,
    },
    Metadata {
        path: OsString,
    },
    Remove {
        path: OsString,
    },
    Rename {
        from: OsString,
        to: OsString,
        exchange: bool,
        inode: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitDirs {
    pub private: OsString,
    pub common: OsString,
    pub sha256: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub at: Time,
    /// Touched, and yet as they were.
    pub unchanged: Vec<OsString>,
    /// Digests of what was checked out and of what was staged, if the run changed git's files.
    pub head: Option<Vec<u8>>,
    pub staged: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Old {
    pub stamp: Stamp,
    pub inode: u64,
    pub attributes: Vec<(OsString, Vec<u8>)>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// It has none, or none was kept.
    None,
    /// The name of a file beside the log.
    Kept(u32),
    Target(OsString),
}

/// What tells one state of a file from another. The inode and the change time are left out, so
/// that a file which a later run changed is recognized once that run is undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub modified: Time,
}

/// Seconds and nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64, pub u32);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO);
        Self(since.as_secs() as i64, since.subsec_nanos())
    }
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (mode, owner) = (stat.st_mode, (stat.st_uid, stat.st_gid));
        if FileType::from_raw_mode(mode).is_dir() {
            return Self { mode, owner, size: 0, modified: Time(0, 0) };
        }
        let modified = Time(stat.st_mtime, stat.st_mtime_nsec as u32);
        Self { mode, owner, size: stat.st_size as u64, modified }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }
}

impl Op {
    /// The names that it changes.
    pub fn paths(&self) -> [&OsString; 2] {
        match self {
            Self::Rename { from, to, .. } => [from, to],
            Self::Create { path, .. }
            | Self::Write { path }
            | Self::Metadata { path }
            | Self::Remove { path } => [path, path],
        }
    }
}

impl Old {
    /// For a directory that must be made, and whose own state is not known.
    pub fn plain_dir(owner: (u32, u32)) -> Self {
        let stamp = Stamp { mode: libc::S_IFDIR | 0o755, owner, size: 0, modified: Time(0, 0) };
        Self { stamp, inode: 0, attributes: Vec::new(), content: Content::None }
    }

    /// Whether it can be made again.
    pub fn is_whole(&self) -> bool {
        match self.stamp.kind() {
            FileType::RegularFile | FileType::Symlink => self.content != Content::None,
            FileType::Directory | FileType::Fifo | FileType::Socket => true,
            _ => false,
        }
    }
}

impl Record {
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len() + 4;
        bytes.resize(start, 0);
        *bytes = postcard::to_extend(self, std::mem::take(bytes)).expect("a Vec takes any record");
        let length = (bytes.len() - start) as u32;
        bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    fn has_plain_paths(&self) -> bool {
        let is_plain =
            |path: &OsString| Path::new(path).components().all(|c| c != Component::ParentDir);
        let is_entry = |path: &OsString| is_plain(path) && Path::new(path).file_name().is_some();
        match self {
            Self::Begin(Op::Rename { from, to, .. }) => is_entry(from) && is_entry(to),
            Self::Begin(Op::Create { path, .. } | Op::Remove { path }) => is_entry(path),
            Self::Begin(Op::Write { path } | Op::Metadata { path })
            | Self::Old { path, .. }
            | Self::Rescued { path, .. }
            | Self::Output { path }
            | Self::Settled { path, .. }
            | Self::Unsettled { path }
            | Self::Foreign { path } => is_plain(path),
            Self::Start { .. } | Self::Git(_) | Self::Done(_) | Self::End(_) => true,
        }
    }
}

/// Every whole record. A kill or a full disk can tear the last one, or the header.
pub fn decode(bytes: &[u8]) -> io::Result<Vec<Record>> {
    let Some(mut rest) = bytes.strip_prefix(HEADER) else {
        if HEADER.starts_with(bytes) {
            return Ok(Vec::new());
        }
        return Err(io::Error::other("it has a format that this Pinfold does not know"));
    };
    let mut records = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((record, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        match postcard::from_bytes::<Record>(record) {
            Ok(record) if record.has_plain_paths() => records.push(record),
            _ => return Err(io::Error::other(format!("record {} is damaged", records.len() + 1))),
        }
        rest = after;
    }
    Ok(records)
}
