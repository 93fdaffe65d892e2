//! Tells a sandbox's processes from the host's where they share one set of numbers.
//!
//! Init is a subreaper, so they are exactly its descendants. Init uses this too, so nothing here
//! allocates.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, getpgid, pidfd_open, waitid};

use crate::sys::signal;

/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: i32 = 1 << 22;
const MAX_REAPED: usize = 4096;

/// Those of one init, which is not among them.
#[derive(Clone, Copy)]
pub struct Descendants(pub Pid);

impl Descendants {
    /// Fails with EPERM for any other process or thread, and with ESRCH when there is none.
    pub fn check(self, thread: Pid) -> Result<()> {
        if thread == self.0 {
            return Err(Errno::PERM);
        }
        'again: loop {
            let mut stat = Stat::open(thread).map_err(|_| Errno::SRCH)?;
            let mut parent = stat.parent()?;
            while parent != self.0.as_raw_pid() {
                let above = Stat::open(Pid::from_raw(parent).ok_or(Errno::PERM)?);
                // The parent may have ended, and its number have passed on, before it was opened.
                if stat.parent() != Ok(parent) {
                    continue 'again;
                }
                stat = above.map_err(|_| Errno::PERM)?;
                let Ok(next) = stat.parent() else { continue 'again };
                parent = next;
            }
            return Ok(());
        }
    }

    /// The descriptor comes first. If the number then passes to another process, it leads nowhere.
    pub fn open(self, process: Pid) -> Result<OwnedFd> {
        let pidfd = pidfd_open(process, PidfdFlags::empty())?;
        self.check(process).map(|()| pidfd)
    }

    /// A group lies within one session, and the sandbox shares none with the host. So one member
    /// answers for all.
    pub fn check_group(self, group: Pid) -> Result<()> {
        let is_in_group =
            |process| Stat::open(process).and_then(|stat| stat.group()) == Ok(group.as_raw_pid());
        let mut found = self.check(group);
        if found == Err(Errno::SRCH) {
            each_process(|process| {
                if found == Err(Errno::SRCH) && is_in_group(process) {
                    found = self.check(process);
                }
            })?;
        }
        found
    }

    /// As `kill` of -1 in a PID namespace.
    pub fn signal_all(self, number: i32, except: Option<Pid>) -> Result<()> {
        let mut sent = Err(Errno::SRCH);
        each_process(|process| {
            if Some(process) != except
                && let Ok(pidfd) = self.open(process)
            {
                sent = sent.or(signal::send_to(pidfd.as_fd(), number, None));
            }
        })?;
        sent
    }
}

/// Kills and reaps the caller's children, and those that it inherits from them, until none is left.
/// A child keeps its number until it is reaped here, so no other process can be hit.
pub fn kill_children() {
    let ended = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    let peek = ended | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let own = rustix::process::getpid();
    let kill_if_child = |process: Pid| {
        let is_child = waitid(WaitId::Pid(process), peek).is_ok();
        if is_child {
            let _ = signal::send(process.as_raw_pid(), libc::SIGKILL);
            // No fork escapes a signal to its group, as it could a search of `/proc`.
            if let Ok(group) = getpgid(Some(process))
                && group != own
            {
                let _ = signal::send(-group.as_raw_pid(), libc::SIGKILL);
            }
        }
        is_child
    };
    // Not every kernel has `/proc/PID/task/TID/children`.
    while waitid(WaitId::All, peek).is_ok() {
        let mut found = false;
        let _ = each_process(|process| found |= kill_if_child(process));
        if !found {
            // With `hidepid`, `/proc` does not list a process that runs an unreadable program.
            (1..=MAX_PID).filter_map(Pid::from_raw).for_each(|it| found |= kill_if_child(it));
        }
        let _ = waitid(WaitId::All, ended);
        // Bounded, or a process that forks and ends without pause would keep this from killing it.
        for _ in 0..MAX_REAPED {
            if !matches!(waitid(WaitId::All, ended | WaitIdOptions::NOHANG), Ok(Some(_))) {
                break;
            }
        }
    }
}

fn each_process(mut visit: impl FnMut(Pid)) -> Result<()> {
    let dir = rustix::fs::open(c"/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(dir, &mut buffer);
    while let Some(entry) = entries.next() {
        if let Some(process) = number(entry?.file_name().to_bytes()).and_then(Pid::from_raw) {
            visit(process);
        }
    }
    Ok(())
}

fn number(digits: &[u8]) -> Option<i32> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// A thread's `stat`, which stays that thread's whatever becomes of its number.
struct Stat(OwnedFd);

impl Stat {
    fn open(thread: Pid) -> Result<Self> {
        let mut path = [0; 32];
        write!(&mut path[..], "/proc/{}/stat", thread.as_raw_pid()).map_err(|_| Errno::INVAL)?;
        let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::INVAL)?;
        rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    fn parent(&self) -> Result<i32> {
        self.field(2)
    }

    /// 0 for a thread of the kernel, which rustix's `getpgid` cannot return.
    fn group(&self) -> Result<i32> {
        self.field(3)
    }

    /// Counted from the thread's name, which may hold any byte.
    fn field(&self, index: usize) -> Result<i32> {
        let mut text = [0; 256];
        let length = rustix::io::pread(&self.0, &mut text, 0)?;
        let fields = text[..length].rsplit(|byte| *byte == b')').next().unwrap_or_default();
        fields.split(|byte| *byte == b' ').nth(index).and_then(number).ok_or(Errno::SRCH)
    }
}
