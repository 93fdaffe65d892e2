//! Keeps the user's brokers out of each other's way, by locks on the bytes of one file.
//!
//! | byte | shared by | exclusive for |
//! |---|---|---|
//! | `NAMES` | making anything but a file | a rename, so that its source stays what the guard saw |
//! | `PATHS` | every change | renaming a directory, which changes the paths beneath it |
//! | a path's first | every change beneath that path | a [`Hold`] on it |
//! | a path's second | a [`Hold`] beneath that path | moving or removing it |
//!
//! While nothing is exclusive, one lock on the whole range does for all of these. What the file
//! holds is for [`super::reserved`].

use std::cell::Cell;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, Result};
use sha2::{Digest, Sha256};

use crate::sys::lock::{self, Kind};

const FILE: &str = "brokers.lock";
const NAMES: i64 = 0;
const PATHS: i64 = 1;
/// Where the second byte of each path lies.
const SECOND: i64 = 1 << 62;
/// Another supervisor may have been suspended with a lock, so a call gives up with EBUSY.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What a call is about to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Nothing,
    File,
    NewName,
    Rename,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    /// The call has come upon no tree that another broker could change.
    Nothing,
    /// There is no hold anywhere.
    Everything,
    Part,
}

pub struct Lock {
    file: File,
    own: Option<Arc<Hold>>,
    taken: Cell<Taken>,
}

/// Until this is dropped or its process dies, only brokers that were given it change the workspace.
#[derive(Debug)]
pub struct Hold {
    _file: File,
    workspace: PathBuf,
}

fn open(state_dir: &Path) -> io::Result<File> {
    let path = state_dir.join(FILE);
    let open = || {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
    };
    open()
        .or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(state_dir).and_then(|()| open())
        })
        .map_err(|error| {
            io::Error::new(error.kind(), format!("cannot open {}: {error}", path.display()))
        })
}

fn first_byte(path: &Path) -> i64 {
    let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
    PATHS + 1 + digest[..7].iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
}

impl Hold {
    /// Waits for the changes in flight, and for an earlier hold on the same workspace.
    pub fn take(state_dir: &Path, workspace: &Path) -> io::Result<Self> {
        let file = open(state_dir)?;
        lock::wait(file.as_fd(), Kind::Exclusive, first_byte(workspace))?;
        for dir in workspace.ancestors().skip(1) {
            lock::wait(file.as_fd(), Kind::Shared, SECOND + first_byte(dir))?;
        }
        Ok(Self { _file: file, workspace: workspace.to_owned() })
    }
}

impl Lock {
    /// With no `state_dir` it is shared with nobody.
    pub fn open(state_dir: Option<&Path>, own: Option<Arc<Hold>>) -> io::Result<Self> {
        let alone = || Ok(rustix::fs::memfd_create(c"lock", MemfdFlags::CLOEXEC)?.into());
        Ok(Self {
            file: state_dir.map_or_else(alone, open)?,
            own,
            taken: Cell::new(Taken::Nothing),
        })
    }

    pub fn is_empty(state_dir: &Path) -> bool {
        !state_dir.join(FILE).metadata().is_ok_and(|it| it.len() > 0)
    }

    /// The file, unless the call is about no tree that others share.
    pub fn entered(&self) -> Option<&File> {
        (self.taken.get() != Taken::Nothing).then_some(&self.file)
    }

    /// Comes before the first look at a tree, and lasts until [`Self::leave`].
    pub fn enter(&self, scope: Scope) -> Result<()> {
        if scope == Scope::Nothing || self.taken.get() != Taken::Nothing {
            return Ok(());
        }
        if scope == Scope::Rename {
            self.wait(Kind::Exclusive, NAMES, 1)?;
        }
        let first = if scope == Scope::NewName { NAMES } else { PATHS };
        let taken = match lock::attempt(self.file.as_fd(), Kind::Shared, first, SECOND - first) {
            Ok(true) => Ok(Taken::Everything),
            Ok(false) => self.wait(Kind::Shared, first, PATHS + 1 - first).map(|()| Taken::Part),
            Err(errno) => Err(errno),
        };
        self.taken.set(taken.inspect_err(|_| self.unlock())?);
        Ok(())
    }

    /// Waits until no other broker is at work. Only [`Scope::Rename`] may, so no two wait for each
    /// other.
    pub fn exclude_all(&self) -> Result<()> {
        if self.taken.get() == Taken::Nothing {
            Ok(())
        } else {
            self.wait(Kind::Exclusive, PATHS, 1)
        }
    }

    /// Whether another run holds `path` still, or something that would go with it if it `moves`.
    pub fn is_held(&self, path: &Path, moves: bool) -> Result<bool> {
        if self.taken.get() != Taken::Part {
            return Ok(false);
        }
        let is_free = |kind, byte| lock::attempt(self.file.as_fd(), kind, byte, 1);
        for dir in path.ancestors() {
            let is_own = self.own.as_ref().is_some_and(|own| own.workspace == dir);
            if !is_own && !is_free(Kind::Shared, first_byte(dir))? {
                return Ok(true);
            }
        }
        Ok(moves && !is_free(Kind::Exclusive, SECOND + first_byte(path))?)
    }

    pub fn leave(&self) {
        if self.taken.replace(Taken::Nothing) != Taken::Nothing {
            self.unlock();
        }
    }

    fn unlock(&self) {
        // Unlocking a whole file splits no range, and so cannot fail.
        let _ = lock::attempt(self.file.as_fd(), Kind::Unlocked, 0, 0);
    }

    fn wait(&self, kind: Kind, first: i64, count: i64) -> Result<()> {
        let mut began = None;
        while !lock::attempt(self.file.as_fd(), kind, first, count)? {
            let waited = began.get_or_insert_with(Instant::now).elapsed();
            if waited > TIMEOUT {
                return Err(Errno::BUSY);
            }
            std::thread::sleep(
                (waited / 16).min(Duration::from_millis(10)) + Duration::from_micros(10),
            );
        }
        Ok(())
    }
}
