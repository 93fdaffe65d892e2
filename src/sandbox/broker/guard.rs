//! What the broker asks before and after each change. The supervisor answers.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::resolve::inode;
use crate::sandbox::backend::spares::Spares;

/// A name in a real directory of the host. `path` is absolute and holds no symlink, and `dir` is
/// its parent, opened with `O_PATH`. For the top of a tree, `dir` is that directory and `name` is `.`.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub path: &'a Path,
    pub dir: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// The name is absent.
    Create {
        at: Entry<'a>,
        kind: FileType,
    },
    /// An existing file is opened for writing, or truncated.
    Write {
        at: Entry<'a>,
    },
    /// Mode, owner, times or attributes.
    Metadata {
        at: Entry<'a>,
    },
    Remove {
        at: Entry<'a>,
        kind: FileType,
    },
    Rename {
        from: Entry<'a>,
        to: Entry<'a>,
        kind: FileType,
        exchange: bool,
    },
    /// `from` is `None` for an unnamed file, or one from a private cache.
    Link {
        from: Option<Entry<'a>>,
        to: Entry<'a>,
    },
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Allow,
    Deny(Errno),
    /// Report success and change nothing. An open gets an unnamed file.
    Discard,
    /// The guard has made the change itself.
    Done,
    /// Act on the same name in this private directory. A rename finds both of its names there.
    Redirect(Arc<OwnedFd>),
}

pub enum Readable {
    Real,
    Absent,
    Copy(Vec<u8>),
    Denied,
}

/// The thread whose call is waiting.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// As the supervisor numbers it.
    pub thread: u32,
}

impl Caller {
    /// The file name of the program that it runs. It costs a system call, and the task chooses it.
    pub fn program(&self) -> Option<String> {
        let program = fs::read_link(format!("/proc/{}/exe", self.thread)).ok()?;
        Some(program.file_name()?.to_string_lossy().into_owned())
    }

    /// Whether it runs another program than this one. The task's first process does not, until its
    /// `execve` has succeeded.
    pub fn has_started(&self) -> bool {
        let program = |of: &str| rustix::fs::stat(format!("/proc/{of}/exe")).map(|it| inode(&it));
        matches!((program(&self.thread.to_string()), program("self")), (Ok(a), Ok(b)) if a != b)
    }
}

pub trait Guard: Send {
    /// Just before the call.
    fn check(&mut self, change: &Change, caller: &Caller) -> Verdict;
    /// Whether `check` may take long, and itself keeps other sandboxes from the names in `change`.
    /// Other brokers then go on meanwhile.
    fn is_slow(&self, _change: &Change) -> bool {
        false
    }
    /// Just after a call that `check` neither denied nor discarded, and before the task resumes.
    /// After a `Write` or `Metadata` the name may hold a new inode: a private copy of a linked file.
    fn done(&mut self, change: &Change, succeeded: bool);
    /// Has no effects. It answers `access(W_OK)`.
    fn may_write(&self, path: &Path) -> bool;
    /// Whether the task has a name of its own in place of `path`, whatever the host has there.
    fn is_private(&self, _path: &Path) -> bool {
        false
    }
    /// Whether `path` may be a link to a file in a cache, through which any task could change it.
    fn may_share(&self, path: &Path) -> bool;
    /// The pool from which a new entry at `path` must come for the task to read or run it, and how
    /// many spares a plain file should leave there.
    fn spares(&self, _path: &Path) -> Option<(Arc<Spares>, usize)> {
        None
    }
    /// Only when the broker serves reads.
    fn read(&mut self, path: &Path) -> Readable;
    /// Whether the task can read `path` by itself, which is quicker than being handed the file.
    fn has_rule(&self, path: &Path) -> bool;
    /// Whether the file that was opened at `path` may be a secret that is being saved.
    fn is_settling(&self, path: &Path, file: &fs::File) -> bool;
    /// What stands in for a file outside the trees, when the broker serves reads.
    fn copy_outside(&self, path: &Path) -> Option<&[u8]>;
    /// Before an `execve` goes on.
    fn starting_program(&mut self, caller: &Caller);
    /// Polled beside the listener.
    fn events(&self) -> Option<BorrowedFd<'_>>;
    fn on_event(&mut self);
    /// A rename to a private directory fails with `EXDEV`, so `mv` will copy and remove it.
    fn moving_out(&mut self, _from: &Entry, _to: &Entry) {}
    /// A change was refused because something else holds its path still.
    fn held(&mut self, _change: &Change, _caller: &Caller, _why: &'static str) {}
}
