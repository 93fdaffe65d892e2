//! Passes the supervisor's own signals on to every running task.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use libc::{SIGCONT, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

use super::pumps::Pumps;
use super::terminal::Terminal;
use super::{SandboxHandle, locked};
use crate::sandbox::channel::Request;
use crate::sys::signal::{self, INTERRUPTS, Set};

/// What `kill` takes for the caller's process group.
const OWN_JOB: i32 = 0;

/// The process's signals, as events. A program that embeds Pinfold keeps its own and has none.
#[derive(Debug)]
pub struct Signals(OwnedFd);

impl Signals {
    /// Threads inherit the mask, so any that has started already must block every signal itself.
    pub fn take_over() -> io::Result<Self> {
        let wanted = INTERRUPTS.into_iter().chain([SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH]);
        // Under nohup, a hang-up is meant to reach nobody.
        let set = Set::of(wanted.filter(|number| !signal::is_ignored(*number)));
        set.block()?;
        Ok(Self(set.events()?))
    }
}

/// The tasks that are running, and whether the run has been interrupted.
#[derive(Debug, Default)]
pub struct SignalRouter {
    signals: Option<Signals>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    running: Vec<(SandboxHandle, Option<Arc<Terminal>>)>,
    /// A command that another process supervises.
    remote: Option<(Forward, Option<Arc<Terminal>>)>,
    interrupted: Option<i32>,
}

struct Forward(Box<dyn Fn(i32) + Send>);

impl std::fmt::Debug for Forward {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Forward")
    }
}

impl SignalRouter {
    pub fn new(signals: Option<Signals>) -> Self {
        Self { signals, state: Mutex::default() }
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.signals.as_ref().map(|signals| signals.0.as_fd())
    }

    /// The signal that ended the run, if one has.
    pub fn interrupted(&self) -> Option<i32> {
        self.dispatch();
        locked(&self.state).interrupted
    }

    fn note_interrupt(&self, number: i32) {
        locked(&self.state).interrupted.get_or_insert(number);
    }

    /// Stops every running task, and lets no other start.
    pub fn cancel(&self) {
        self.note_interrupt(SIGTERM);
        locked(&self.state).running.iter().for_each(|(handle, _)| handle.stop());
    }

    /// Tells a probed task to start, unless the run has been interrupted. The lock keeps any
    /// signal from being sent to it first.
    pub fn release(
        &self,
        handle: &SandboxHandle,
        terminal: Option<Arc<Terminal>>,
        request: Request,
    ) -> Result<(), i32> {
        self.dispatch();
        let mut state = locked(&self.state);
        state.interrupted.map_or(Ok(()), Err)?;
        handle.init.channel.try_send(&request);
        state.running.push((handle.clone(), terminal));
        Ok(())
    }

    /// Passes each signal to `send`, for a session's command whose streams are `pumps`.
    pub fn forward(&self, pumps: &Pumps<'_>, send: impl Fn(i32) + Send + 'static) {
        locked(&self.state).remote = Some((Forward(Box::new(send)), pumps.terminal.clone()));
    }

    pub fn forget(&self, handle: &SandboxHandle) {
        locked(&self.state).running.retain(|(other, _)| !Arc::ptr_eq(&other.init, &handle.init));
    }

    /// Acts on every pending signal.
    pub fn dispatch(&self) {
        while let Some(number) = self.events().and_then(signal::next) {
            let mut state = locked(&self.state);
            match number {
                SIGTSTP => state.suspend(std::process::id() as i32),
                SIGCONT => state.resume(),
                SIGWINCH => state.terminals().for_each(Terminal::synchronise),
                _ => state.broadcast(number),
            }
            if INTERRUPTS.contains(&number) {
                state.interrupted.get_or_insert(number);
                state.broadcast(SIGCONT);
            }
        }
    }

    /// A task on a terminal has stopped, so the shell that started Pinfold gets the terminal back.
    pub fn follow_into_suspension(&self, terminal: &Terminal) {
        if self.signals.is_none() {
            return locked(&self.state).broadcast(SIGCONT);
        }
        // A real Ctrl-Z stops the whole job. A task that stopped itself stops nothing but Pinfold.
        let whom = if terminal.was_typed(SIGTSTP) { OWN_JOB } else { std::process::id() as i32 };
        locked(&self.state).suspend(whom);
    }

    /// A task has died of an interrupt. If that was Ctrl-C, which only the task's terminal saw, it
    /// was also meant for the rest of the run and for a script or `make` that started Pinfold.
    pub fn follow_into_interruption(&self, terminal: &Terminal) {
        if terminal.was_typed(SIGINT) {
            self.note_interrupt(SIGINT);
            if self.signals.is_some() {
                let _ = signal::send(OWN_JOB, SIGINT);
            }
        }
    }
}

impl State {
    fn broadcast(&self, number: i32) {
        self.running.iter().for_each(|(handle, _)| handle.signal(number));
        self.send_remote(number);
    }

    fn send_remote(&self, number: i32) {
        self.remote.iter().for_each(|(Forward(send), _)| send(number));
    }

    fn terminals(&self) -> impl Iterator<Item = &Terminal> {
        let remote = self.remote.iter().map(|(_, terminal)| terminal);
        self.running.iter().map(|(_, terminal)| terminal).chain(remote).filter_map(Option::as_deref)
    }

    /// Stops by SIGTSTP rather than SIGSTOP, which the kernel ignores when no shell is there to resume.
    fn suspend(&self, whom: i32) {
        self.running.iter().for_each(|(handle, _)| handle.init.channel.try_send(&Request::Pause));
        self.send_remote(libc::SIGSTOP);
        self.terminals().for_each(Terminal::restore);
        let stop = Set::of([SIGTSTP]);
        let _ = signal::send(whom, SIGTSTP).and(stop.unblock()).and(stop.block());
        // The SIGCONT that woke this process would resume it again, and could undo the next Ctrl-Z.
        let _ = Set::of([SIGCONT]).events().map(|events| signal::next(events.as_fd()));
        self.resume();
    }

    fn resume(&self) {
        self.terminals().for_each(Terminal::synchronise);
        self.running.iter().for_each(|(handle, _)| handle.init.channel.try_send(&Request::Resume));
        self.send_remote(SIGCONT);
    }
}
