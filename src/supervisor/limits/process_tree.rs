//! Finds the descendants of one process in the host's `/proc`.
//!
//! The sandbox's own `/proc` hides a process that runs an unreadable program, and some sandboxes
//! have none. Init adopts every orphan, so no process leaves its family.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;

use rustix::process::Pid;

use super::parse_field;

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
        let numbered = |entry: std::fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse::<i32>().ok()?, entry.ino()))
        };
        let listed: BTreeMap<_, _> =
            std::fs::read_dir("/proc")?.flatten().filter_map(numbered).collect();
        self.known.retain(|pid, known| listed.get(pid) == Some(&known.inode));
        let wanted =
            listed.keys().filter(|pid| self.known.get(pid).is_none_or(|known| known.is_member));
        let mut pending: Vec<_> = wanted.filter_map(|pid| ProcessInfo::read(*pid)).collect();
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
                members.extend(is_member.then_some(process));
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
    fn read(pid: i32) -> Option<Self> {
        let status = |thread| table(format!("/proc/{pid}/task/{thread}/status").into());
        let first = status(pid)?;
        let (parent, threads) =
            (parse_field(&first, "PPid:")? as i32, parse_field(&first, "Threads:")?);
        let of_another = || {
            let names = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
            let mut ids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            ids.find_map(|thread| Some((thread, resident(&status(thread)?)?)))
        };
        let own = resident(&first).map(|bytes| (pid, bytes));
        let (thread, resident) =
            own.or_else(|| (threads > 1).then(of_another)?).unwrap_or((pid, 0));
        Some(Self { pid: Pid::from_raw(pid)?, parent, threads, thread, resident })
    }

    /// One of its files in `/proc`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{name}", self.pid.as_raw_pid(), self.thread).into()
    }
}

fn resident(status: &str) -> Option<u64> {
    ["RssAnon:", "RssShmem:", "VmSwap:"]
        .map(|key| Some(parse_field(status, key)? << 10))
        .into_iter()
        .sum()
}

/// A process chooses its own name, which need not be text.
pub fn table(path: PathBuf) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
