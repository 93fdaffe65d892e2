//! Finds the descendants of one process in the host's `/proc`.
//!
//! The sandbox's own `/proc` hides a process that runs an unreadable program, and some sandboxes
//! have none. Init adopts every orphan, so no process leaves the tree.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind::PermissionDenied};
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::Status;
use rustix::process::{Pid, Signal, kill_process};

pub struct ProcessTree {
    head: Pid,
    /// Every process whose descent is known. A number that is used again comes with a new inode.
    known: HashMap<i32, Known>,
}

#[derive(Clone, Copy)]
struct Known {
    inode: u64,
    is_member: bool,
}

pub struct ProcessInfo {
    pub pid: Pid,
    pub parent: i32,
    pub threads: u64,
    /// A thread that is alive. The first can end before the others.
    pub thread: i32,
    /// Bytes in memory or in swap that no file backs, whether shared or not.
    pub resident: u64,
}

impl ProcessTree {
    pub fn of(head: Pid) -> Self {
        Self { head, known: HashMap::new() }
    }

    /// The descendants that exist now.
    pub fn scan(&mut self) -> io::Result<Vec<ProcessInfo>> {
        self.try_scan().map_err(|error| io::Error::other(format!("cannot scan /proc: {error}")))
    }

    /// Kills the descendants. If `/proc` cannot be read, those are the ones that it last showed.
    pub fn kill(&mut self) {
        let _ = self.scan();
        let members = self.known.iter().filter(|(_, known)| known.is_member);
        for pid in members.filter_map(|(pid, _)| Pid::from_raw(*pid)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    fn try_scan(&mut self) -> io::Result<Vec<ProcessInfo>> {
        let listed = numbered_entries("/proc")?;
        self.known.retain(|pid, known| listed.get(pid) == Some(&known.inode));
        let mut pending = Vec::new();
        for &pid in listed.keys() {
            let is_member = self.known.get(&pid).map(|known| known.is_member);
            if is_member == Some(false) {
                continue;
            }
            match unless_gone(ProcessInfo::read(pid)) {
                // Another user's, under `hidepid`.
                Err(error) if error.kind() == PermissionDenied && is_member.is_none() => {}
                read => pending.extend(read?),
            }
        }
        let mut members = Vec::new();
        // Numbers wrap round, so a child can come before its parent.
        loop {
            let count = pending.len();
            for process in std::mem::take(&mut pending) {
                let Some(is_member) = self.is_member(&process) else {
                    pending.push(process);
                    continue;
                };
                let pid = process.pid.as_raw_pid();
                self.known.insert(pid, Known { inode: listed[&pid], is_member });
                if is_member {
                    members.push(process);
                }
            }
            if pending.len() == count {
                return Ok(members);
            }
        }
    }

    fn is_member(&self, process: &ProcessInfo) -> Option<bool> {
        let known = |pid| self.known.get(&pid).map(|known| known.is_member);
        known(process.pid.as_raw_pid()).or_else(|| match process.parent {
            parent if parent == self.head.as_raw_pid() => Some(true),
            0 => Some(false),
            parent => known(parent),
        })
    }
}

impl ProcessInfo {
    fn read(pid: i32) -> io::Result<Self> {
        let first = status(pid, pid)?;
        let (mut thread, mut bytes) = (pid, resident(&first));
        if bytes.is_none() && first.threads > 1 {
            for other in numbered_entries(&format!("/proc/{pid}/task"))?.into_keys() {
                if let Some(found) = unless_gone(status(pid, other))?.as_ref().and_then(resident) {
                    (thread, bytes) = (other, Some(found));
                    break;
                }
            }
        }
        let pid = Pid::from_raw(pid).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self {
            pid,
            parent: first.ppid,
            threads: first.threads,
            thread,
            resident: bytes.unwrap_or(0),
        })
    }

    /// One of its files in `/proc`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{name}", self.pid.as_raw_pid(), self.thread).into()
    }
}

/// The inode of each entry whose name is a number.
fn numbered_entries(dir: &str) -> io::Result<BTreeMap<i32, u64>> {
    let mut entries = BTreeMap::new();
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        if let Ok(number) = entry.file_name().to_string_lossy().parse() {
            entries.insert(number, entry.ino());
        }
    }
    Ok(entries)
}

fn status(pid: i32, thread: i32) -> io::Result<Status> {
    // A process chooses its own name, and `procfs` fails on one that is not UTF-8.
    let bytes = std::fs::read(format!("/proc/{pid}/task/{thread}/status"))?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

fn resident(status: &Status) -> Option<u64> {
    Some((status.rssanon? + status.rssshmem? + status.vmswap?) << 10)
}

/// `None` when the process has ended.
pub fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        read => read.map(Some),
    }
}
