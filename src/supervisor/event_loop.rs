//! The event loop of a running task.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Finished;
use super::error::SetupError;
use super::job::Exec;
use super::relay::{InputPipe, OutputPipe, Sink};
use super::streams::Streams;
use super::terminal::Terminal;
use super::{RunContext, SandboxHandle, outcome};
use crate::egress::Gateway;
use crate::sandbox::channel::{End, Event, Request};
use crate::sandbox::layers::Layers;
use crate::sandbox::shadow::Shadows;

/// How often to see whether the keyboard has become the task's, which no event announces.
const KEYBOARD_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Clone, Copy)]
enum Source {
    Init,
    Signals,
    Network,
    Door,
    Shadows,
    InputPipe(usize),
    OutputPipe(usize),
}

pub struct EventLoop<'a> {
    run: &'a RunContext,
    exec: Exec<'a>,
    handle: SandboxHandle,
    taps: Vec<OutputPipe<'a>>,
    feeds: Vec<InputPipe>,
    terminal: Option<Arc<Terminal>>,
    gateway: Option<Gateway>,
    /// Where there is no broker to keep them in step.
    shadows: Option<Shadows>,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        run: &'a RunContext,
        exec: Exec<'a>,
        handle: SandboxHandle,
        streams: Streams<'a>,
        master: Option<OwnedFd>,
        gateway: Option<Gateway>,
        shadows: Option<Shadows>,
    ) -> io::Result<Self> {
        let Streams { mut taps, feed, terminal, .. } = streams;
        let mut feeds = Vec::from_iter(feed);
        let terminal = terminal.zip(master).map(|(outer, master)| Terminal::new(outer, master));
        let terminal = terminal.transpose()?.map(Arc::new);
        if let Some(terminal) = &terminal {
            taps.push(OutputPipe::new(
                terminal.master.try_clone()?,
                Sink::Screen(Arc::clone(terminal)),
            )?);
            feeds.push(InputPipe::from_keyboard(Arc::clone(terminal))?);
        }
        Ok(Self { run, exec, handle, taps, feeds, terminal, gateway, shadows })
    }

    /// Tells the task to start, or returns the signal that has ended the run.
    pub fn release(&self, request: Request) -> Result<(), i32> {
        self.run.signal_router.release(&self.handle, self.terminal.clone(), request)?;
        if let Some(started) = self.exec.started {
            started(self.handle.clone());
        }
        Ok(())
    }

    /// Returns when no process of the task is left.
    pub fn run(&mut self, step_paths: &[PathBuf], done: &mut Finished) -> Result<(), SetupError> {
        let step = &mut done.step;
        if let Some(door) = &self.run.door {
            door.mounted();
        }
        let end = self.until_the_end(step_paths);
        self.run.signal_router.forget(&self.handle);
        if end.is_err() {
            self.handle.init.finish();
            step.exit_code = Some(outcome::CANNOT_CONFINE);
        }
        self.taps.iter_mut().for_each(|tap| tap.drain(&self.run.signal_router));
        if let Some(terminal) = &self.terminal {
            terminal.restore();
            if matches!(end, Ok(End::Killed(libc::SIGINT) | End::Exited(130))) {
                self.run.signal_router.follow_into_interruption(terminal);
            }
        }
        if let Some(report) = self.gateway.take().map(Gateway::finish) {
            done.reached = report.used.into_iter().collect();
            step.denials.extend(report.denials);
            step.notes.extend(report.notes);
            step.warnings.extend(report.warnings);
            step.connections = report.connections;
        }
        outcome::record_end(end?, &self.exec, self.handle.init.claimed != Layers::NONE, step);
        if let Some(errno) = self.taps.iter().find_map(|tap| tap.error) {
            step.lose_output(errno);
        }
        Ok(())
    }

    fn until_the_end(&mut self, step_paths: &[PathBuf]) -> Result<End, SetupError> {
        loop {
            for (source, events) in self.wait()? {
                match source {
                    Source::Signals => self.run.signal_router.dispatch(),
                    Source::Network => self.gateway.iter_mut().for_each(Gateway::start),
                    Source::Shadows => self
                        .shadows
                        .as_mut()
                        .map_or(Ok(()), Shadows::on_event)
                        .map_err(SetupError::Shadow)?,
                    Source::Door => self.run.door.iter().for_each(|door| door.answer()),
                    Source::InputPipe(index) => self.feeds[index].pump(events),
                    Source::OutputPipe(index) => {
                        self.taps[index].pump(&self.run.signal_router);
                    }
                    Source::Init => match self.handle.init.channel.receive()?.0 {
                        Event::Ended(end) => return Ok(end),
                        Event::Failed(failure) => {
                            return Err(SetupError::of_init(failure, step_paths));
                        }
                        Event::Stopped => self.suspend(),
                        _ => return Err(SetupError::Vanished),
                    },
                }
            }
        }
    }

    fn suspend(&mut self) {
        if let Some(terminal) = &self.terminal {
            self.taps.iter_mut().for_each(|tap| tap.drain(&self.run.signal_router));
            self.run.signal_router.follow_into_suspension(terminal);
        }
    }

    fn wait(&self) -> rustix::io::Result<Vec<(Source, PollFlags)>> {
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let feeds = self.feeds.iter().enumerate();
        let feeds =
            feeds.filter_map(|(index, feed)| Some((Source::InputPipe(index), feed.waiting()?)));
        let timeout = self.terminal.is_some().then_some(&KEYBOARD_CHECK);
        let taps = self
            .taps
            .iter()
            .enumerate()
            .filter_map(|(index, tap)| Some((Source::OutputPipe(index), tap.waiting()?)));
        let network = self.gateway.iter().flat_map(Gateway::waiting);
        let door = self.run.door.as_ref().and_then(|door| door.waiting());
        let (sources, mut fds): (Vec<_>, Vec<_>) = taps
            .chain(feeds)
            .chain(network.map(|fd| (Source::Network, readable(fd))))
            .chain(self.shadows.as_ref().map(|it| (Source::Shadows, readable(it.events()))))
            .chain(door.map(|fd| (Source::Door, readable(fd))))
            .chain(self.run.signal_router.events().map(|fd| (Source::Signals, readable(fd))))
            .chain([(Source::Init, PollFd::new(&self.handle.init.channel, PollFlags::IN))])
            .unzip();
        match poll(&mut fds, timeout) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
        let events = sources.into_iter().zip(fds.iter().map(PollFd::revents));
        Ok(events.filter(|(_, events)| !events.is_empty()).collect())
    }
}
