//! One journal's directory while it is written: the log, and the kept files beside it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, CWD, FlockOperation, Gid, Mode, OFlags, Uid};

use super::files::Handle;
use super::record::{HEADER, Record};
use super::store::LOG;
use crate::disk::Dir;
use crate::host::make_private;

/// No copy takes the last of a disk, which the log and the run's receipt need.
const RESERVE: u64 = 1 << 20;
/// The log looks at the disk each time it has grown by this much, and leaves the receipt a few of them.
const LOG_STEP: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// All the old files of one run.
    pub kept_bytes: u64,
    /// Those among them that could be neither linked nor cloned.
    pub copied_bytes: u64,
    pub log_bytes: u64,
    pub paths: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { kept_bytes: 8 << 30, copied_bytes: 1 << 30, log_bytes: 256 << 20, paths: 1_000_000 }
    }
}

pub struct Writer {
    dir: Dir,
    log: File,
    unwritten: Vec<u8>,
    bounds: Bounds,
    log_bytes: u64,
    copied_bytes: u64,
    pub kept_bytes: u64,
    next_number: u32,
}

fn over(what: &str, bytes: u64) -> io::Error {
    io::Error::other(format!("one run's {what} at most {}", bytesize::ByteSize(bytes)))
}

impl Writer {
    /// `owner` is who will write it, when that is not the caller. The directory above stays closed
    /// to that user, so only these descriptors lead there.
    pub fn create(path: &Path, owner: Option<(u32, u32)>, bounds: Bounds) -> io::Result<Self> {
        make_private(path)?;
        let dir = Dir::open(path)?;
        let log = create_file(&dir, LOG)?;
        // Tells a reader that the run goes on. A reader that looks just now holds it for a moment.
        fs::flock(&log, FlockOperation::LockExclusive)?;
        if let Some((uid, gid)) = owner {
            for made in [dir.as_fd(), log.as_fd()] {
                fs::fchown(made, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
            }
        }
        let unwritten = HEADER.to_vec();
        let (log_bytes, copied_bytes, kept_bytes, next_number) = (0, 0, 0, 0);
        Ok(Self { dir, log, unwritten, bounds, log_bytes, copied_bytes, kept_bytes, next_number })
    }

    pub fn dir(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }

    pub fn push(&mut self, record: &Record) {
        record.encode(&mut self.unwritten);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let steps = self.log_bytes / LOG_STEP;
        self.log_bytes += self.unwritten.len() as u64;
        if self.log_bytes / LOG_STEP > steps {
            self.ensure_room(4 * LOG_STEP + self.unwritten.len() as u64)?;
        }
        if self.log_bytes > self.bounds.log_bytes {
            return Err(over("record of calls is", self.bounds.log_bytes));
        }
        let written = self.log.write_all(&self.unwritten);
        self.unwritten.clear();
        written
    }

    /// Says that the run went on past the log's end. A read-only mode needs no room on the disk.
    pub fn mark_cut_short(&self) {
        // The run's own warning says so too.
        let _ = fs::fchmod(&self.log, Mode::RUSR);
    }

    /// The log's time is the run's last sign of life.
    pub fn touch(&self) -> io::Result<()> {
        self.log.set_modified(SystemTime::now())
    }

    /// Keeps a regular file's content, and returns its number. `link` says that nothing will be
    /// able to write this inode again.
    pub fn keep(&mut self, file: &Handle, link: bool) -> io::Result<u32> {
        let (size, number) = (file.stat.st_size as u64, self.next_number);
        if self.kept_bytes.saturating_add(size) > self.bounds.kept_bytes {
            return Err(over("old files are", self.bounds.kept_bytes));
        }
        self.next_number += 1;
        let name = number.to_string();
        let linked = link
            && fs::linkat(CWD, file.proc_path(), &self.dir, &name, AtFlags::SYMLINK_FOLLOW).is_ok();
        if !linked && let Err(error) = self.copy(file, &name) {
            self.discard(number, 0);
            return Err(error);
        }
        self.kept_bytes += size;
        Ok(number)
    }

    fn copy(&mut self, file: &Handle, name: &str) -> io::Result<()> {
        let (source, mut copy) = (file.read()?, create_file(&self.dir, name)?);
        let size = file.stat.st_size as u64;
        if size == 0 || fs::ioctl_ficlone(&copy, &source).is_ok() {
            return Ok(());
        }
        if self.copied_bytes + size > self.bounds.copied_bytes {
            return Err(over("copies are", self.bounds.copied_bytes));
        }
        // The task may need the same disk for its new version.
        self.ensure_room(2 * size + RESERVE)?;
        self.copied_bytes += io::copy(&mut source.take(size), &mut copy)?;
        Ok(())
    }

    fn ensure_room(&self, bytes: u64) -> io::Result<()> {
        let disk = fs::fstatvfs(&self.log)?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes {
            return Err(io::Error::other("the state folder's disk is nearly full"));
        }
        Ok(())
    }

    pub fn discard(&mut self, number: u32, size: u64) {
        if self.dir.remove(number.to_string()).is_ok() {
            self.kept_bytes = self.kept_bytes.saturating_sub(size);
        }
    }
}

fn create_file(dir: &Dir, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::RUSR | Mode::WUSR;
    let file = fs::openat(dir, name, flags, mode)?;
    // The broker's thread has the task's umask.
    fs::fchmod(&file, mode)?;
    Ok(file.into())
}
