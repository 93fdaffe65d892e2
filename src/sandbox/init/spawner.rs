//! The task of a session: a confined process that spawns another for each command.
//!
//! They share one Landlock domain and one listener, so a command can signal what an earlier
//! one left running. That also lets a command take the spawner over. So the spawner has no more
//! rights than any command, holds nothing of init's, and had the supervisor's memory wiped from it.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Result;
use rustix::process::Pid;
use rustix::stdio::{stderr, stdin};

use super::task::{Streams, execute, open_null};
use super::{decode, request, sealed};
use crate::sandbox::channel::{At, Channel, Event, Request, Stage};
use crate::sandbox::probe::{ProbeResults, ProbeRunner};
use crate::sandbox::spec::{CommandSpec, ExecSpec};
use crate::sys::memory::Mapping;
use crate::sys::{process, signal};

/// The supervisor's requests arrive on standard input. Every signal stays blocked.
#[allow(unsafe_code)]
pub fn start(exec: &ExecSpec<'_>, runner: Option<&ProbeRunner>) -> Result<Pid> {
    let serve = || u8::from(serve(exec, runner).is_err());
    // SAFETY: nothing in `init` or `probe` allocates or locks.
    unsafe { process::fork(libc::CLONE_PARENT, serve) }.map(|(pid, _)| pid)
}

/// Each command's process is init's child, so it is init that says how it ended. Until it becomes
/// its program it borrows this one's memory, which then need be neither copied nor taken down.
#[allow(unsafe_code)]
fn serve(exec: &ExecSpec<'_>, runner: Option<&ProbeRunner>) -> Result<()> {
    // SAFETY: this process never returns into the frames that own the other descriptors.
    unsafe { process::close_all_but_stdio() }?;
    let supervisor = Channel(rustix::io::fcntl_dupfd_cloexec(stdin(), 3)?);
    process::replace_stdio(stderr(), 0)?;
    // Opening it is a call to the broker, which no command need wait for.
    let null = open_null()?;
    while let Ok((Request::Fork, mut passed)) = supervisor.receive() {
        let (channel, target) = (Channel(passed.take_one()?), passed.take_one()?);
        let tell = |event| channel.send(&event, &[]).is_ok();
        let mut mapped = [None, None];
        let spawned = process::spawn_sibling(&mut || {
            let probe = || runner.map(|runner| runner.again(exec, target.as_fd()));
            tell(command(probe, &channel, &null, &mut mapped).unwrap_or_else(Event::Failed));
            125
        });
        if let Err(failure) = spawned.at(Stage::Spawn) {
            tell(Event::Failed(failure));
        }
    }
    Ok(())
}

/// Tries the probes, waits for a program, and returns only if it does not become that. What it maps
/// is left for the spawner to drop.
fn command(
    probe: impl FnOnce() -> Option<ProbeResults>,
    channel: &Channel,
    null: &OwnedFd,
    [bytes, table]: &mut [Option<Mapping>; 2],
) -> super::Result<Event> {
    let pid = rustix::process::setsid().at(Stage::Spawn)?;
    let forked = Event::Forked(pid.as_raw_pid(), probe().unwrap_or_default());
    channel.send(&forked, &[]).at(Stage::Channel)?;
    // A session that ends does not wait for it.
    signal::Set::of([libc::SIGTERM]).unblock().at(Stage::Spawn)?;

    let Some((Request::Start, mut passed)) = request(channel)? else { return Ok(Event::Stopped) };
    let spec: CommandSpec<'_> = decode(bytes.insert(sealed(&mut passed)?))?;
    Streams::install_for(&spec, &mut passed, null).at(Stage::Streams)?;
    execute(spec.cwd, spec.argv, spec.envp, table).map(Event::Ended)
}
