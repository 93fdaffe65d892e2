//! The task's own process, from the spawn to `execve`. It shares init's memory until then.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pty::OpenptFlags;

use super::spawner;
use crate::profiles::Right;
use crate::sandbox::channel::{At, Channel, Descriptors, End, Event, Failure, Request, Stage};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe::{ProbeResults, ProbeRunner, Site};
use crate::sandbox::ruleset::LandlockRuleset;
use crate::sandbox::spec::{BorrowedCStr, CommandSpec, ExecSpec, List, Stream};
use crate::sandbox::traced::ROOM;
use crate::sandbox::{probe, seccomp};
use crate::sys::cpu::Pinned;
use crate::sys::memory::Mapping;
use crate::sys::seccomp::install_listening;
use crate::sys::{privilege, process, signal};

/// The task's standard streams and terminal.
pub struct Streams {
    fds: [Option<OwnedFd>; 3],
    terminal: Option<OwnedFd>,
}

impl Streams {
    pub fn take(stdio: [Stream; 3], passed: &mut Descriptors) -> Result<Self> {
        let mut fds = [None, None, None];
        for (slot, stream) in fds.iter_mut().zip(stdio) {
            if stream == Stream::Passed {
                *slot = Some(passed.take_one()?);
            }
        }
        Ok(Self { fds, terminal: None })
    }

    /// Opens the rest in the new root, so that no stream leads to a file of the host. Init leads
    /// the terminal's session: were the task to, the kernel would ignore its Ctrl-Z.
    pub fn complete(
        &mut self,
        exec: &ExecSpec<'_>,
        rules: &LandlockRuleset,
        channel: &Channel,
    ) -> Result<()> {
        if exec.terminal {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = rustix::pty::openpt(flags)?;
            rustix::pty::unlockpt(&master)?;
            let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
            rustix::process::ioctl_tiocsctty(&terminal)?;
            rules.allow(terminal.as_fd(), Right::Device)?;
            channel.send(&Event::Terminal, &[master.as_fd()])?;
            self.terminal = Some(terminal);
        }
        self.fill_nulls(exec.stdio, open_null)
    }

    fn fill_nulls(&mut self, stdio: [Stream; 3], null: impl Fn() -> Result<OwnedFd>) -> Result<()> {
        for (slot, stream) in self.fds.iter_mut().zip(stdio) {
            if stream == Stream::Null {
                *slot = Some(null()?);
            }
        }
        Ok(())
    }

    fn install(&self) -> Result<()> {
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &self.terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        self.replace_stdio()
    }

    /// For a session's command, which leads a session of its own and is passed its terminal.
    pub fn install_for(
        command: &CommandSpec<'_>,
        passed: &mut Descriptors,
        null: &OwnedFd,
    ) -> Result<()> {
        let mut streams = Self::take(command.stdio, passed)?;
        streams.terminal = command.terminal.then(|| passed.take_one()).transpose()?;
        streams.terminal.iter().try_for_each(rustix::process::ioctl_tiocsctty)?;
        streams.fill_nulls(command.stdio, || rustix::io::fcntl_dupfd_cloexec(null, 3))?;
        streams.replace_stdio()
    }

    fn replace_stdio(&self) -> Result<()> {
        for (target, fd) in (0..).zip(&self.fds) {
            let source = fd.as_ref().or(self.terminal.as_ref()).ok_or(Errno::BADF)?;
            process::replace_stdio(source.as_fd(), target)?;
        }
        Ok(())
    }
}

pub fn open_null() -> Result<OwnedFd> {
    rustix::fs::open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
}

/// Why the task's process ended before `execve`.
pub enum Unstarted {
    Failed(Failure),
    /// The supervisor said no, or there was no program.
    NotReleased,
    NotRun(End),
    /// The task is this other process, which tries a proof's probes or is a session's spawner.
    Forked(rustix::process::Pid),
}

impl From<Failure> for Unstarted {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct Task<'a> {
    pub layers: Layers,
    pub exec: &'a ExecSpec<'a>,
    pub streams: &'a Streams,
    pub rules: &'a LandlockRuleset,
    pub runner: Option<&'a mut ProbeRunner>,
    pub channel: &'a Channel,
    pub pinned: Option<&'a Pinned>,
}

impl Task<'_> {
    pub fn start(&mut self) -> std::result::Result<Infallible, Unstarted> {
        let exec = self.exec;
        self.streams.install().at(Stage::Streams)?;
        if let Some(runner) = &mut self.runner {
            runner.twins(Site::Task);
        }
        self.confine()?;
        if let Some(runner) = &mut self.runner {
            runner.try_walls();
        }
        self.install_filter()?;
        probe::die_if_asked(exec);
        match &mut self.runner {
            Some(runner) => runner.report(exec, self.channel),
            None => self.channel.send(&Event::Probed(ProbeResults::default()), &[]),
        }
        .at(Stage::Channel)?;
        // Only afterwards, or it could be woken behind the supervisor.
        let request = self.channel.receive();
        self.pinned.map_or(Ok(()), Pinned::release).at(Stage::Spawn)?;
        let forked = match request {
            Ok((Request::Start, _)) => {
                return Err(Unstarted::NotRun(execute(exec.cwd, exec.argv, exec.envp, &mut None)?));
            }
            Ok((Request::TryProbes, _)) => probe::start(exec, self.layers),
            Ok((Request::Serve, _)) => spawner::start(exec, self.runner.as_deref()),
            _ => return Err(Unstarted::NotReleased),
        };
        Err(Unstarted::Forked(forked.at(Stage::Spawn)?))
    }

    /// None of these can be undone. The filter comes last, so that it need not allow the others.
    fn confine(&self) -> std::result::Result<(), Failure> {
        let layers = self.layers;
        if layers.has(Layer::Descriptors) {
            process::inherit_only_stdio().at(Stage::Streams)?;
        }
        if layers.has(Layer::NoCapabilities) {
            privilege::drop_capabilities().at(Stage::Capabilities)?;
        }
        if layers != Layers::NONE {
            rustix::thread::set_no_new_privs(true).at(Stage::Capabilities)?;
        }
        self.rules.enforce().at(Stage::Landlock)?;
        Ok(())
    }

    fn install_filter(&self) -> std::result::Result<(), Failure> {
        let (&ExecSpec { shown_root, setgid_workspace, traced, .. }, mut room) = (self.exec, ROOM);
        let variant = seccomp::Variant { shown_root, setgid_workspace, traced };
        let Some(filter) = seccomp::join(self.layers, variant, &mut room) else { return Ok(()) };
        if !seccomp::has_listener(self.layers, traced) {
            return seccomp::install(filter).at(Stage::Seccomp);
        }
        let listener = match install_listening(filter) {
            failed @ Err(_) if traced => failed.at(Stage::Trace),
            // Loading it with no listener shows which of the two the host lacks.
            failed @ Err(_) => {
                seccomp::install(filter).at(Stage::Seccomp).and(failed.at(Stage::Listener))
            }
            Ok(listener) => Ok(listener),
        }?;
        let granted = self.runner.as_ref().map_or(listener.as_fd(), |it| it.granted.as_fd());
        let event = Event::Listener(self.pinned.map(|it| it.core));
        self.channel.send(&event, &[listener.as_fd(), granted]).at(Stage::Channel)
    }
}

/// Becomes the program, or returns why it could not.
pub fn execute<'a>(
    cwd: BorrowedCStr<'a>,
    argv: List<'a, BorrowedCStr<'a>>,
    envp: List<'a, BorrowedCStr<'a>>,
    table: &mut Option<Mapping>,
) -> std::result::Result<End, Failure> {
    if let Err(errno) = rustix::process::chdir(cwd.0) {
        return Ok(End::not_run(true, errno));
    }
    crate::sys::descriptors::restore_limit().at(Stage::Spawn)?;
    signal::Set::ALL.unblock().at(Stage::Spawn)?;
    Ok(End::not_run(false, process::exec(argv.map(|text| text.0), envp.map(|text| text.0), table)))
}
