//! The event loop of a running task.

use std::os::fd::AsFd;
use std::path::PathBuf;

use super::Finished;
use super::error::SetupError;
use super::job::Exec;
use super::pumps::Pumps;
use super::{RunContext, SandboxHandle, outcome};
use crate::egress::Gateway;
use crate::sandbox::channel::{End, Event, Request};
use crate::sandbox::layers::Layers;
use crate::sandbox::shadow::Shadows;

#[derive(Clone, Copy)]
enum Source {
    Init,
    Signals,
    Network,
    Door,
    Shadows,
}

pub struct EventLoop<'a> {
    pub run: &'a RunContext,
    pub exec: Exec<'a>,
    pub handle: SandboxHandle,
    pub pumps: Pumps<'a>,
    pub gateway: Option<Gateway>,
    /// Where there is no broker to keep them in step.
    pub shadows: Option<Shadows>,
}

impl EventLoop<'_> {
    /// Tells the task to start, or returns the signal that has ended the run.
    pub fn release(&self, request: Request) -> Result<(), i32> {
        self.run.signal_router.release(&self.handle, self.pumps.terminal.clone(), request)?;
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
        if end.is_ok() {
            self.handle.init.keep_off_this_cpu();
            self.handle.init.shutdown();
        }
        self.run.signal_router.forget(&self.handle);
        if end.is_err() {
            self.handle.init.finish();
            step.exit_code = Some(outcome::CANNOT_CONFINE);
        }
        let was_interrupted = matches!(end, Ok(End::Killed(libc::SIGINT) | End::Exited(130)));
        self.pumps.finish(was_interrupted, &self.run.signal_router);
        if let Some(report) = self.gateway.take().map(Gateway::finish) {
            done.reached = report.used.iter().cloned().collect();
            outcome::record_network(report, step);
        }
        outcome::record_end(end?, &self.exec, self.handle.init.claimed != Layers::NONE, step);
        if let Some(errno) = self.pumps.error() {
            step.lose_output(errno);
        }
        Ok(())
    }

    fn until_the_end(&mut self, step_paths: &[PathBuf]) -> Result<End, SetupError> {
        loop {
            for source in self.wait()? {
                match source {
                    Source::Signals => self.run.signal_router.dispatch(),
                    Source::Network => self.gateway.iter_mut().for_each(Gateway::start),
                    Source::Shadows => self
                        .shadows
                        .as_mut()
                        .map_or(Ok(()), Shadows::on_event)
                        .map_err(SetupError::Shadow)?,
                    Source::Door => self.run.door.iter().for_each(|door| door.answer()),
                    Source::Init => match self.handle.init.channel.receive()?.0 {
                        Event::Ended(end) => return Ok(end),
                        Event::Failed(failure) => {
                            return Err(SetupError::of_init(failure, step_paths));
                        }
                        Event::Reaped(pid, end) => {
                            self.run.live.iter().for_each(|live| live.reaped(pid, end))
                        }
                        Event::Stopped => self.suspend(),
                        _ => return Err(SetupError::Vanished),
                    },
                }
            }
        }
    }

    fn suspend(&mut self) {
        if let Some(terminal) = self.pumps.terminal.clone() {
            self.pumps.drain(&self.run.signal_router);
            self.run.signal_router.follow_into_suspension(&terminal);
        }
    }

    /// Carries the streams meanwhile.
    fn wait(&mut self) -> rustix::io::Result<Vec<Source>> {
        let network = self.gateway.iter().flat_map(Gateway::waiting);
        let door = self.run.door.as_ref().and_then(|door| door.waiting());
        let (sources, fds): (Vec<_>, Vec<_>) = network
            .map(|fd| (Source::Network, fd))
            .chain(self.shadows.as_ref().map(|it| (Source::Shadows, it.events())))
            .chain(door.map(|fd| (Source::Door, fd)))
            .chain(self.run.signal_router.events().map(|fd| (Source::Signals, fd)))
            .chain([(Source::Init, self.handle.init.channel.as_fd())])
            .unzip();
        let ready = self.pumps.turn(&fds, None, &self.run.signal_router)?;
        Ok(ready.into_iter().map(|place| sources[place]).collect())
    }
}
