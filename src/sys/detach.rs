//! Leaves a copy of this process running on its own.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions};

use super::{checked, process};

/// Runs `body` in a process that is not the caller's child, in a session of its own, and has no
/// descriptor but `kept`. Its standard streams are `/dev/null`. If it is killed, its parent calls
/// `after_kill` once all of its processes have gone. Neither closure may own another descriptor.
pub fn detach(
    kept: OwnedFd,
    body: impl FnOnce(OwnedFd) -> u8,
    after_kill: impl FnOnce(),
) -> io::Result<()> {
    wait_until_alone()?;
    // SAFETY: this is the only thread, so the child can find no lock taken.
    let fork = || checked(unsafe { libc::fork() }.into()).map(|pid| Pid::from_raw(pid as i32));
    if let Some(child) = fork()? {
        // It ends at once. Where SIGCHLD is ignored there is nothing to reap.
        let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
        return Ok(());
    }
    let leave = || {
        rustix::process::setsid()?;
        if fork()?.is_some() {
            process::exit(0);
        }
        // SAFETY: this process never returns into the frames that own the other descriptors.
        unsafe { process::close_all_but(kept.as_fd()) }?;
        for _ in 0..3 {
            std::mem::forget(rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty())?);
        }
        rustix::process::chdir(c"/")?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // SAFETY: the default action runs no code. Were it ignored, no child could be waited for.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        fork()
    };
    let left = leave();
    let run = std::panic::AssertUnwindSafe(|| match left {
        Ok(None) => body(kept),
        Ok(Some(child)) => {
            drop(kept);
            outlive(child, after_kill)
        }
        Err(_) => 125,
    });
    process::exit(std::panic::catch_unwind(run).unwrap_or(125))
}

fn outlive(child: Pid, after_kill: impl FnOnce()) -> u8 {
    let all = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let mut was_killed = false;
    while let Ok(Some((pid, status))) = rustix::io::retry_on_intr(|| rustix::process::wait(all)) {
        if pid == child && status.exited() {
            return 0;
        }
        was_killed |= pid == child;
    }
    if was_killed {
        after_kill();
    }
    0
}

/// A thread that has just been joined may still be listed.
fn wait_until_alone() -> io::Result<()> {
    for _ in 0..1000 {
        if std::fs::read_dir("/proc/self/task")?.count() == 1 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("this process has other threads"))
}
