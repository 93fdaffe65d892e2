//! The task of a session: a confined process that copies itself once for each command.
//!
//! The copies share one Landlock domain and one listener, so a command can signal what an earlier
//! one left running. That also lets a command take the spawner over. So the spawner has no more
//! rights than any command, holds nothing of init's, and had the supervisor's memory wiped from it.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Result;
use rustix::process::Pid;
use rustix::stdio::{stderr, stdin};

use super::task::{Streams, execute, open_null};
use super::{decode, request, sealed};
use crate::sandbox::channel::{At, Channel, Descriptors, Event, Request, Stage};
use crate::sandbox::probe::ProbeRunner;
use crate::sandbox::spec::{CommandSpec, ExecSpec};
use crate::sys::{process, signal};

/// The supervisor's requests arrive on standard input. Every signal stays blocked.
pub fn start(exec: &ExecSpec<'_>, runner: Option<&ProbeRunner>) -> Result<Pid> {
    fork(|| u8::from(serve(exec, runner).is_err()))
}

/// The new process is init's child, so it is init that says how it ended.
#[allow(unsafe_code)]
fn fork(child: impl FnOnce() -> u8) -> Result<Pid> {
    // SAFETY: nothing in `init` or `probe` allocates or locks.
    unsafe { process::fork(libc::CLONE_PARENT, child) }.map(|(pid, _)| pid)
}

#[allow(unsafe_code)]
fn serve(exec: &ExecSpec<'_>, runner: Option<&ProbeRunner>) -> Result<()> {
    // SAFETY: this process never returns into the frames that own the other descriptors.
    unsafe { process::close_all_but_stdio() }?;
    let mut supervisor = Some(Channel(rustix::io::fcntl_dupfd_cloexec(stdin(), 3)?));
    process::replace_stdio(stderr(), 0)?;
    // Opening it is a call to the broker, which no command need wait for.
    let null = open_null()?;
    while let Some(Ok((Request::Fork, mut passed))) = supervisor.as_ref().map(Channel::receive) {
        let channel = Channel(passed.take_one()?);
        let tell = |event| channel.send(&event, &[]).is_ok();
        let forked = fork(|| {
            supervisor = None;
            tell(command(exec, runner, &channel, passed, &null).unwrap_or_else(Event::Failed));
            125
        });
        if let Err(failure) = forked.at(Stage::Spawn) {
            tell(Event::Failed(failure));
        }
    }
    Ok(())
}

/// Tries the probes, waits for a program, and returns only if it does not become that.
fn command(
    exec: &ExecSpec<'_>,
    runner: Option<&ProbeRunner>,
    channel: &Channel,
    mut passed: Descriptors,
    null: &OwnedFd,
) -> super::Result<Event> {
    let pid = rustix::process::setsid().at(Stage::Spawn)?;
    let supervisor = passed.take_one().at(Stage::Fixtures)?;
    let seen = runner.map(|runner| runner.again(exec, supervisor.as_fd()));
    drop(supervisor);
    let forked = Event::Forked(pid.as_raw_pid(), seen.unwrap_or_default());
    channel.send(&forked, &[]).at(Stage::Channel)?;
    // A session that ends does not wait for it.
    signal::Set::of([libc::SIGTERM]).unblock().at(Stage::Spawn)?;

    let Some((Request::Start, mut passed)) = request(channel)? else { return Ok(Event::Stopped) };
    let bytes = sealed(&mut passed)?;
    let spec: CommandSpec<'_> = decode(&bytes)?;
    Streams::install_for(&spec, &mut passed, null).at(Stage::Streams)?;
    execute(spec.cwd, spec.argv, spec.envp).map(Event::Ended)
}
