//! Keeps tracing from changing what a shell script does.
//!
//! A signal can interrupt a reported call until the listener has taken it, and the call then fails
//! with EINTR unless the handler has `SA_RESTART`. The small shells handle SIGCHLD without it, so
//! `[ -e file ]` would now and then be false beside a background job. They wait for children in
//! `sigsuspend`, which the flag does not affect.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use super::operands;
use crate::sys::notify::{Listener, Notification};

const SHELLS: [&str; 4] = ["dash", "ash", "busybox", "sh"];
/// In the kernel's `struct sigaction`, the flags follow the handler.
const FLAGS: u64 = 8;

/// If the call is a shell's that sets its SIGCHLD handler, adds `SA_RESTART` to its argument.
pub fn after_children(listener: &Listener, notification: &Notification) -> Option<()> {
    let action = notification.arguments[1];
    if notification.call != libc::SYS_rt_sigaction || action == 0 {
        return None;
    }
    operands::program(notification).filter(|program| SHELLS.contains(&program.as_str()))?;
    let path = format!("/proc/{}/mem", notification.thread);
    let memory = OpenOptions::new().read(true).write(true).open(path).ok()?;
    // Otherwise the number may have passed to a process of the host before the file was opened.
    listener.id_valid(notification).then_some(())?;
    let (at, mut flags) = (action.checked_add(FLAGS)?, [0; 8]);
    memory.read_exact_at(&mut flags, at).ok()?;
    memory
        .write_all_at(&(u64::from_ne_bytes(flags) | libc::SA_RESTART as u64).to_ne_bytes(), at)
        .ok()
}
