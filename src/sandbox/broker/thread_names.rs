//! Opens the `comm` file by which a process names its threads, though `/proc` is read-only. The
//! kernel takes a write to one only from a thread of the same process.

use std::io::Read;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::call::Open;
use super::request::{ELSEWHERE, Reply, Request, Served};
use crate::disk::Dir;

impl Request<'_> {
    /// `None` when `path` is no such file.
    pub fn open_thread_name(&self, path: &[u8], open: Open) -> Option<Served<Reply>> {
        let inner = path.strip_prefix(b"/proc/")?.strip_suffix(b"/comm")?;
        let inner = str::from_utf8(inner).ok()?;
        Some(self.open_comm(inner, open).map_err(|_| ELSEWHERE))
    }

    fn open_comm(&self, inner: &str, open: Open) -> Result<Reply> {
        let process = self.state.proc.process(self.thread())?;
        let (owner, named) = inner.split_once("/task/").unzip();
        let thread = match (owner.unwrap_or(inner), named) {
            ("thread-self", None) => self.thread(),
            (owner, _) if owner != "self" && owner.parse() != Ok(self.inside(process)?) => {
                return Err(Errno::PERM);
            }
            (_, None) => process,
            (_, Some(named)) => self.thread_called(named.parse().map_err(|_| Errno::NOENT)?)?,
        };
        let access = open.flags & OFlags::ACCMODE;
        let file = self.state.proc.file(self.thread(), &format!("task/{thread}/comm"), access)?;
        self.still_waits()?;
        Ok(Reply::File { file, close_on_exec: open.has(OFlags::CLOEXEC), executable: false })
    }

    /// The host's number for the caller's thread that the task knows as `number`.
    fn thread_called(&self, number: u32) -> Result<u32> {
        let dir = self.state.proc.file(self.thread(), "task", OFlags::PATH)?;
        let entries = Dir::reopen(dir).and_then(|dir| dir.entries()).map_err(|_| Errno::NOENT)?;
        // It is usually the newest.
        let mut threads = entries.iter().rev().filter_map(|it| it.name.to_str()?.parse().ok());
        threads.find(|thread| self.inside(*thread) == Ok(number)).ok_or(Errno::NOENT)
    }

    /// A thread's number in its own PID namespace.
    fn inside(&self, thread: u32) -> Result<u32> {
        let mut status = Vec::new();
        let file = self.state.proc.file(thread, "status", OFlags::RDONLY)?;
        std::fs::File::from(file).read_to_end(&mut status).map_err(|_| Errno::SRCH)?;
        let status = String::from_utf8_lossy(&status);
        let numbers = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        numbers.and_then(|it| it.rsplit('\t').next()?.parse().ok()).ok_or(Errno::SRCH)
    }
}
