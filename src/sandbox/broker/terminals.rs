//! Gives the task pseudo-terminals where it has no `/dev/pts` of its own. Landlock could only open
//! all of the host's to it, so the broker opens both ends, and only those of the task's own.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

use super::proc::path_to;
use super::request::Request;

const MULTIPLEXERS: [&str; 2] = ["/dev/ptmx", "/dev/pts/ptmx"];
/// As many as the `/dev/pts` of a fresh root holds.
const MAX_TERMINALS: usize = 256;

/// The far end of each, pinned and not open. When its master closes, the kernel unlinks it, and a
/// terminal that gets the same number later is another file.
#[derive(Default)]
pub struct Terminals(HashMap<PathBuf, OwnedFd>);

fn is_linked(terminal: &OwnedFd) -> bool {
    fstat(terminal).is_ok_and(|stat| stat.st_nlink > 0)
}

impl Request<'_> {
    /// `None` when `path` is neither the multiplexer nor a terminal that the task got from it.
    pub fn open_terminal(&mut self, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
        let kept = OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::APPEND;
        let flags = flags & kept | OFlags::NOCTTY | OFlags::CLOEXEC;
        if MULTIPLEXERS.iter().any(|known| path == Path::new(known)) {
            return Some(self.open_master(path.to_owned(), flags));
        }
        let pinned = self.state.terminals.0.get(path).filter(|it| is_linked(it))?;
        let reopen =
            |pinned| self.act(move || rustix::fs::open(path_to(&pinned), flags, Mode::empty()));
        Some(fcntl_dupfd_cloexec(pinned, 0).and_then(reopen))
    }

    fn open_master(&mut self, multiplexer: PathBuf, flags: OFlags) -> Result<OwnedFd> {
        self.state.terminals.0.retain(|_, terminal| is_linked(terminal));
        if self.state.terminals.0.len() >= MAX_TERMINALS {
            return Err(Errno::NOSPC);
        }
        let master = self.act(move || rustix::fs::open(multiplexer, flags, Mode::empty()))?;
        let name = PathBuf::from(&*rustix::pty::ptsname(&master, [])?.to_string_lossy());
        let pinned = rustix::fs::open(&name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.state.terminals.0.insert(name, pinned);
        Ok(master)
    }
}
