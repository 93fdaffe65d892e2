//! Signals as events, by number.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Result;
use rustix::process::Pid;

use super::checked;

/// These end a run: no further task starts.
pub const INTERRUPTS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// A set of signals in the kernel's own form, which unlike the C library's can hold all 64.
#[derive(Clone, Copy)]
pub struct Set(u64);

impl Set {
    pub const ALL: Self = Self(u64::MAX);

    pub fn of(signals: impl IntoIterator<Item = i32>) -> Self {
        Self(signals.into_iter().fold(0, |set, signal| set | 1 << (signal - 1)))
    }

    pub fn block(self) -> Result<()> {
        self.mask(libc::SIG_BLOCK).map(drop)
    }

    pub fn unblock(self) -> Result<()> {
        self.mask(libc::SIG_UNBLOCK).map(drop)
    }

    /// Blocks these during `act`. A thread that it starts keeps them blocked.
    pub fn blocked_during<T>(self, act: impl FnOnce() -> T) -> Result<T> {
        let (before, result) = (self.mask(libc::SIG_BLOCK)?, act());
        before.mask(libc::SIG_SETMASK).map(|_| result)
    }

    /// Whether one of these has arrived while it was blocked.
    pub fn is_pending(self) -> bool {
        let mut pending = 0u64;
        // SAFETY: the kernel writes one set of the size that is passed.
        unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8usize) };
        pending & self.0 != 0
    }

    /// Returns what was blocked before.
    fn mask(self, how: i32) -> Result<Self> {
        let mut old = 0u64;
        // SAFETY: both sets are as long as the size that is passed.
        checked(unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const self.0, &raw mut old, 8usize)
        })?;
        Ok(Self(old))
    }

    /// A descriptor that is readable while one of these signals is blocked and pending.
    pub fn events(self) -> Result<OwnedFd> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is as long as the size that is passed, and the descriptor is new.
        unsafe {
            let fd =
                checked(libc::syscall(libc::SYS_signalfd4, -1, &raw const self.0, 8usize, flags))?;
            Ok(OwnedFd::from_raw_fd(fd as i32))
        }
    }
}

/// Takes one pending signal from a descriptor of [`Set::events`].
pub fn next(events: BorrowedFd<'_>) -> Option<i32> {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(events, &mut info).ok()?;
    info.first_chunk().map(|number| i32::from_ne_bytes(*number))
}

/// Gives every signal its default action. An ignored one would stay ignored across `execve`.
pub fn reset_actions() {
    let default = [0usize; 4];
    for signal in 1..=64 {
        // SAFETY: the kernel's `sigaction` is four words, and all zero is SIG_DFL with no flags.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, 8usize) };
    }
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: no action is set, and a zeroed `sigaction` is valid whether or not it is overwritten.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// `kill(2)`, with its meanings for zero and negative numbers.
pub fn send(pid: i32, signal: i32) -> Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::kill(pid, signal) }.into()).map(drop)
}

/// The bytes of a `siginfo_t`.
pub type Info = [u8; size_of::<libc::siginfo_t>()];

/// Signals the process behind `pidfd`. Signal 0 only checks that it could be signalled.
pub fn send_to(pidfd: BorrowedFd<'_>, signal: i32, info: Option<&Info>) -> Result<()> {
    let (pidfd, info) = (pidfd.as_raw_fd(), info.map_or(std::ptr::null(), |info| info.as_ptr()));
    // SAFETY: the one pointer is null, or to a whole `siginfo_t` that is only read.
    checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, info, 0) }).map(drop)
}

pub fn send_to_thread(process: Pid, thread: Pid, signal: i32, info: Option<&Info>) -> Result<()> {
    let (process, thread) = (process.as_raw_pid(), thread.as_raw_pid());
    let call = if info.is_some() { libc::SYS_rt_tgsigqueueinfo } else { libc::SYS_tgkill };
    let info = info.map_or(std::ptr::null(), |info| info.as_ptr());
    // SAFETY: the call that takes a pointer gets one to a whole `siginfo_t`, and only reads it.
    checked(unsafe { libc::syscall(call, process, thread, signal, info) }).map(drop)
}
