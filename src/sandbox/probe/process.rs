//! The process that tries a proof's probes, each answered with a byte on standard output, and the daemon that it can leave behind.

use rustix::io::{Errno, Result, read, write};
use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::stdio::{stdin, stdout};

use super::op::{ProbeOp, Targets, encode};
use crate::sandbox::layers::Layers;
use crate::sandbox::spec::ExecSpec;
use crate::sys::process;

pub fn die_if_asked(exec: &ExecSpec<'_>) {
    if matches!(exec.probe_ops.clone().next(), Some(ProbeOp::Die)) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
    }
}

/// Makes a copy of the confined process, as another child of init. The caller shares init's memory
/// and keeps it suspended, so it must end for init to serve the gateway and keep time.
pub fn start(exec: &ExecSpec<'_>, layers: Layers) -> Result<Pid> {
    fork(libc::CLONE_PARENT, || try_all(exec, layers))
}

#[allow(unsafe_code)]
fn fork(flags: i32, child: impl FnOnce() -> Result<()>) -> Result<Pid> {
    // SAFETY: nothing in `probe` allocates or locks.
    unsafe { process::fork(flags, || encode(child())) }.map(|(pid, _)| pid)
}

#[allow(unsafe_code)]
fn try_all(exec: &ExecSpec<'_>, layers: Layers) -> Result<()> {
    // These two are what `execve` would have done.
    // SAFETY: this process never returns into the frames that own the other descriptors.
    unsafe { process::close_all_but_stdio() }?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let has_variable = &|start: &[u8]| exec.has_variable(start);
    for op in exec.probe_ops {
        let answer = match op {
            ProbeOp::Daemonise => encode(daemonise()),
            ProbeOp::Linger => loop {
                rustix::event::pause();
            },
            op => encode(op.perform(&Targets { layers, has_variable, ..Targets::default() })),
        };
        write(stdout(), &[answer])?;
    }
    Ok(())
}

/// Returns when the daemon has echoed once. It ends by itself when the supervisor lets go of its
/// standard input, so none is left even where the sandbox fails to kill it.
fn daemonise() -> Result<()> {
    let (waiting, ready) = rustix::pipe::pipe()?;
    let echo = || {
        let mut byte = [0];
        if read(stdin(), &mut byte)? == 0 { Err(Errno::PIPE) } else { write(stdin(), &byte) }
    };
    let daemon = || {
        [1, 2].into_iter().try_for_each(|stream| process::replace_stdio(stdin(), stream))?;
        echo()?;
        write(&ready, &[0])?;
        loop {
            echo()?;
        }
    };
    fork(0, || rustix::process::setsid().and_then(|_| fork(0, daemon)).map(drop))?;
    drop(ready);
    if read(&waiting, &mut [0])? == 1 { Ok(()) } else { Err(Errno::CHILD) }
}
